//! Requests: a shard's table of operations that someone may wait for, and what they end with.

mod parts;

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

pub(crate) use parts::PartPhase;

use crate::engine::Fatal;
use crate::persistent::Starter;
use crate::slab::NONE;
use crate::task::NO_WAKER;
use crate::{Class, Error, Rank, Result, Tag, error};

/// How many bits of a request's or message's number name its shard.
pub(crate) const SHARD_BITS: u32 = 2;
const _: () = assert!(tutti_transport::sm::MAX_SHARDS <= 1 << SHARD_BITS);

/// Names a request. It fits [`RequestId::BITS`] bits, so that a handle can hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u32);

impl RequestId {
    /// The width of the number.
    pub const BITS: u32 = 26;

    #[inline(always)]
    pub(crate) fn shard(self) -> usize {
        self.0 as usize % (1 << SHARD_BITS)
    }

    #[inline(always)]
    fn index(self) -> usize {
        (self.0 >> SHARD_BITS) as usize
    }
}

/// What a finished operation has to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Who sent the message.
    pub source: Rank,
    /// Its tag.
    pub tag: Tag,
    /// How many bytes were moved.
    pub bytes: usize,
    /// Whether the operation was cancelled instead.
    pub cancelled: bool,
}

impl Status {
    /// The standard's empty status.
    pub const EMPTY: Self = Self { source: Rank::ANY, tag: Tag::ANY, bytes: 0, cancelled: false };
    /// That of a receive from `MPI_PROC_NULL`.
    pub const NULL: Self = Self { source: Rank::NULL, ..Self::EMPTY };
    /// That of a cancelled operation.
    pub const CANCELLED: Self = Self { cancelled: true, ..Self::EMPTY };
}

/// How an operation ended. A receive that was truncated has both a status and an error.
#[derive(Clone, Debug)]
#[must_use]
pub struct Outcome {
    /// The status.
    pub status: Status,
    /// What went wrong, if anything did.
    pub error: Option<Error>,
}

impl Outcome {
    /// The status, unless there is an error.
    #[inline]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

impl From<Status> for Outcome {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Self { status, error: None }
    }
}

impl From<Result<Status>> for Outcome {
    #[inline]
    fn from(result: Result<Status>) -> Self {
        result.map_or_else(|error| Self { status: Status::EMPTY, error: Some(error) }, Self::from)
    }
}

/// Something that the maker of a request keeps with it.
pub type Attachment = Arc<dyn Any + Send + Sync>;

/// What waiting for a request gives.
#[must_use]
pub struct Completion {
    /// The status and error.
    pub outcome: Outcome,
    /// The label of the channel that it was made on.
    pub label: u32,
    /// Whether the request lives on: inactive, or with [`Class::ProcFailedPending`](crate::Class), active.
    pub persistent: bool,
    /// What was attached to it.
    pub attachment: Option<Attachment>,
}

/// Where a request is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is persistent, and has not been started.
    Inactive,
    /// Its operation goes on.
    Active,
    /// Its operation is over, and nobody has waited for it yet.
    Complete,
}

/// Where a cancellation finds a request's operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    /// It cannot be cancelled.
    Committed,
    Posted(u32),
    Sending(u32),
    /// There is no request here. This is the next such place.
    Vacant(u32),
}

#[derive(Default)]
pub(crate) struct Extra {
    pub starter: Option<Starter>,
    pub attachment: Option<Attachment>,
    parts: parts::Parts,
}

/// Who has a request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    /// Its maker, and it has nothing but a status: the usual case, which needs no other check.
    Plain,
    /// Its maker, and it has nothing but a status and what starts it.
    Persistent,
    /// Its maker, and it may have an error, a waker or extras.
    Special,
    /// Another request, of which it is a [part](parts). Its label says which.
    Whole,
    /// Nobody: it goes when it completes, or is gone.
    Nobody,
}

pub(crate) struct Request {
    pub phase: Phase,
    holder: Holder,
    pub activity: Activity,
    pub label: u32,
    pub outcome: Outcome,
    /// The request that it is a part of, if that is its holder.
    whole: RequestId,
    waker: Option<Waker>,
    extra: Option<Box<Extra>>,
}

impl Request {
    fn make_special(&mut self) {
        if matches!(self.holder, Holder::Plain | Holder::Persistent) {
            self.holder = Holder::Special;
        }
    }

    /// Whether it waits for frames, and not for a task.
    #[inline(always)]
    pub fn is_message(&self) -> bool {
        let has_parts = || self.extra().is_some_and(|extra| !extra.parts.phases.is_empty());
        self.phase == Phase::Active
            && (matches!(self.activity, Activity::Posted(_) | Activity::Sending(_)) || has_parts())
    }

    pub fn extra(&self) -> Option<&Extra> {
        self.extra.as_deref()
    }

    pub fn extra_mut(&mut self) -> &mut Extra {
        self.make_special();
        self.extra.get_or_insert_default()
    }

    /// Leaves `waker` to be woken at completion. Gives the one that it replaces, to be dropped with no lock held.
    #[inline]
    pub fn set_waker(&mut self, waker: &Waker) -> Option<Waker> {
        if waker.will_wake(self.waker.as_ref().unwrap_or(&NO_WAKER)) {
            return None;
        }
        self.make_special();
        self.waker.replace(waker.clone())
    }

    /// Everything that its completion says, but for an error, which is the caller's to add.
    pub fn completion(&self, error: Option<Error>) -> Completion {
        Completion {
            outcome: Outcome { status: self.outcome.status, error },
            label: self.label,
            persistent: self.extra().is_some_and(|extra| extra.starter.is_some()),
            attachment: self.extra().and_then(|extra| extra.attachment.clone()),
        }
    }
}

/// One shard's requests. A vacant place has no error, waker or extras, so reusing it writes only a few fields.
pub(crate) struct Requests {
    table: Vec<Request>,
    vacant: u32,
    shard: u32,
    /// Parts of requests that are gone, kept until they can be dropped with no lock held.
    #[allow(clippy::vec_box, reason = "they are boxed already")]
    pub garbage: Vec<Box<Extra>>,
    /// Whether the program goes on when a peer dies.
    pub tolerates_failures: bool,
    fatal: Fatal,
}

#[cold]
pub(crate) fn stale(id: RequestId) -> Error {
    error!(Request, "request {} does not exist: it was completed or freed, or never made", id.0)
}

impl Requests {
    pub fn new(shard: usize, fatal: Fatal) -> Self {
        let (table, garbage) = (Vec::new(), Vec::new());
        Self { table, vacant: NONE, shard: shard as u32, garbage, tolerates_failures: false, fatal }
    }

    pub fn len(&self) -> usize {
        self.table.iter().filter(|request| !matches!(request.activity, Activity::Vacant(_))).count()
    }

    /// Gives up every request, leaving the table empty.
    pub fn clear(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.shard as usize, Arc::clone(&self.fatal)))
    }

    #[inline(always)]
    pub fn make(&mut self, phase: Phase, label: u32) -> Result<RequestId> {
        if self.vacant as usize >= self.table.len() {
            self.grow()?;
        }
        let (index, request) = (self.vacant, &mut self.table[self.vacant as usize]);
        self.vacant = if let Activity::Vacant(next) = request.activity { next } else { NONE };
        (request.phase, request.holder, request.activity) = (phase, Holder::Plain, Activity::Committed);
        (request.label, request.outcome.status) = (label, Status::EMPTY);
        Ok(RequestId(index << SHARD_BITS | self.shard))
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let count = self.table.len();
        if count >> (RequestId::BITS - SHARD_BITS) != 0 || self.table.try_reserve(1).is_err() {
            return Err(error!(NoMem, "{count} requests are outstanding, and there is no room for more"));
        }
        self.vacant = count as u32;
        self.table.push(Request {
            phase: Phase::Inactive,
            holder: Holder::Nobody,
            activity: Activity::Vacant(NONE),
            label: 0,
            outcome: Status::EMPTY.into(),
            whole: RequestId(0),
            waker: None,
            extra: None,
        });
        Ok(())
    }

    /// A request that its holder names.
    #[inline(always)]
    pub fn find(&mut self, id: RequestId) -> Result<&mut Request> {
        self.table
            .get_mut(id.index())
            .filter(|request| matches!(request.holder, Holder::Plain | Holder::Persistent | Holder::Special))
            .ok_or_else(|| stale(id))
    }

    /// A request that an operation names, which therefore exists.
    #[inline(always)]
    pub fn at(&mut self, id: RequestId) -> &mut Request {
        &mut self.table[id.index()]
    }

    /// Ends the operation of an active request.
    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, outcome: Outcome) {
        let request = self.at(id);
        (request.phase, request.activity) = (Phase::Complete, Activity::Committed);
        request.outcome.status = outcome.status;
        if !matches!(request.holder, Holder::Plain | Holder::Persistent) || outcome.error.is_some() {
            self.complete_special(id, outcome.error);
        }
    }

    #[inline(never)]
    fn complete_special(&mut self, id: RequestId, error: Option<Error>) {
        let request = self.at(id);
        if request.holder == Holder::Whole {
            let (whole, index) = (request.whole, request.label as usize);
            self.vacate(id);
            return self.end_part(whole, index, error);
        }
        request.make_special();
        request.outcome.error = error;
        if let Some(waker) = request.waker.take() {
            waker.wake();
        }
        if request.holder == Holder::Nobody {
            if let Some(error) = request.outcome.error.take() {
                self.report_unclaimed(&error);
            }
            self.remove(id);
        }
    }

    /// The standard makes an error fatal if its request has been freed. The program hears of failures and revocations
    /// in other ways.
    #[cold]
    fn report_unclaimed(&self, error: &Error) {
        let is_told_otherwise =
            error.class() == Class::Revoked || (error.is_peer_failure() && self.tolerates_failures);
        (!is_told_otherwise)
            .then(|| (self.fatal)(&format!("an operation that nothing waits for has failed: {error}")));
    }

    /// Makes a receive that stays posted look complete with `error`, to each wait until it is matched or resumed.
    pub fn stall(&mut self, id: RequestId, error: Error) {
        if self.at(id).holder != Holder::Nobody {
            self.at(id).phase = Phase::Complete;
            self.complete_special(id, Some(error));
        }
    }

    /// Undoes [`Requests::stall`], for a request whose receive is posted.
    pub fn resume(&mut self, id: RequestId) {
        let request = self.at(id);
        (request.phase, request.outcome.error) = (Phase::Active, None);
    }

    /// Gives up a request: now, or if it is active, when it completes.
    pub fn free(&mut self, id: RequestId) -> Result<()> {
        let request = self.find(id)?;
        request.holder = Holder::Nobody;
        if let Activity::Posted(_) = request.activity {
            self.resume(id);
        } else if request.phase != Phase::Active {
            self.remove(id);
        }
        Ok(())
    }

    pub fn remove(&mut self, id: RequestId) {
        self.garbage.extend(self.table[id.index()].extra.take());
        self.at(id).outcome.error = None;
        self.vacate(id);
    }

    #[inline(always)]
    fn vacate(&mut self, id: RequestId) {
        let request = &mut self.table[id.index()];
        (request.holder, request.activity) = (Holder::Nobody, Activity::Vacant(self.vacant));
        self.vacant = id.index() as u32;
    }

    /// The usual case of [`Requests::collect`]: a request that is complete, and has only a status.
    #[inline(always)]
    pub fn collect_plain(&mut self, id: RequestId) -> Option<Completion> {
        let request = self.table.get_mut(id.index())?;
        let persistent = match (request.phase, request.holder) {
            (Phase::Complete, Holder::Plain) => false,
            (Phase::Complete, Holder::Persistent) => true,
            _ => return None,
        };
        let (outcome, label) = (request.outcome.status.into(), request.label);
        if persistent {
            (request.phase, request.outcome.status) = (Phase::Inactive, Status::EMPTY);
        } else {
            self.vacate(id);
        }
        Some(Completion { outcome, label, persistent, attachment: None })
    }

    /// Takes the result of a request that is not active. Unless it is persistent, it is then gone.
    #[inline]
    pub fn collect(&mut self, id: RequestId) -> Result<Option<Completion>> {
        if let Some(completion) = self.collect_plain(id) {
            return Ok(Some(completion));
        }
        Ok((self.find(id)?.phase != Phase::Active).then(|| self.collect_special(id)))
    }

    #[inline(never)]
    fn collect_special(&mut self, id: RequestId) -> Completion {
        let request = self.at(id);
        if let Activity::Posted(_) = request.activity {
            return Completion { persistent: true, ..request.completion(request.outcome.error.clone()) };
        }
        let error = request.outcome.error.take();
        let completion = request.completion(error);
        (request.phase, request.outcome.status) = (Phase::Inactive, Status::EMPTY);
        if !completion.persistent {
            // Its attachment outlives the lock in the completion.
            request.extra = None;
            self.vacate(id);
        } else if completion.attachment.is_none() && request.waker.is_none() {
            request.holder = Holder::Persistent;
        }
        completion
    }
}
