//! Sends, receives and probes, and the calls on requests.

use tutti_engine::{Mode, Rank, RequestId, Status, Tag};
use tutti_observer::{Ending, Items, Usage};

use super::Watch;
use crate::abi::constants::{F_SOURCE, F_TAG, PROC_NULL};
use crate::abi::{Kind, Word};
use crate::arguments::{Decode, Passing, Ptr, StatusPtr};
use crate::call::Role;

#[derive(Default)]
pub struct Requests {
    /// How many the call was given.
    count: usize,
    /// In place of statuses that the user ignores.
    statuses: Vec<[u64; StatusPtr::ROOM / 2]>,
}

impl Watch<'_> {
    /// Adds the buffer at `index` to the call's operations. The logic gets its shadow, if it has one.
    pub(super) fn use_buffer(
        &mut self,
        index: usize,
        blocks: Vec<(isize, Items)>,
        usage: Usage,
        may_shadow: bool,
    ) {
        let shadow = self
            .reader
            .buffer(index, blocks)
            .and_then(|buffer| self.call.use_buffer(buffer, usage, may_shadow));
        shadow.inspect(|&shadow| self.words[index] = shadow as Word);
    }

    fn status_position(&self) -> Option<usize> {
        self.reader.position("status").or_else(|| self.reader.position("array_of_statuses"))
    }

    /// Gives the logic room for its statuses, if the user ignores them.
    pub(super) fn provide_statuses(&mut self) {
        if let Some(index) = self.status_position()
            && let Some(None) = self.reader.at::<Option<StatusPtr>>(index)
        {
            self.requests.statuses.resize(self.requests.count.max(1), Default::default());
            self.words[index] = self.requests.statuses.as_mut_ptr() as Word;
        }
    }

    /// The status at `place` among those that the call has written.
    pub(super) fn status(&self, place: usize) -> Option<Status> {
        let status = StatusPtr::decode(self.reader.0.with_words(&self.words).raw(self.status_position()?))
            .ok()?
            .at(place);
        let ((bytes, cancelled), source) = (status.outcome(), status.field(F_SOURCE));
        let source = if Word::from(source) == PROC_NULL.get() { Rank::NULL } else { Rank(source as u32) };
        Some(Status { source, tag: Tag(status.field(F_TAG) as u32), bytes, cancelled })
    }

    fn message_key(&self) -> Option<u64> {
        self.reader.0.raw(self.reader.position("message")?).pointee().map(|word| word as u64)
    }

    pub(super) fn transfer(&mut self, mode: Option<Mode>) -> Option<()> {
        self.provide_statuses();
        let reader = self.reader;
        let side = |buffer, peer| {
            let index = reader.position(buffer).or_else(|| reader.position("buf"))?;
            let peer =
                reader.position(peer).map(|peer| reader.at::<Rank>(peer).zip(reader.at::<Tag>(peer + 1)));
            Some((index, reader.items_after(index)?, peer))
        };
        let (send, receive) = (side("sendbuf", "dest")?, side("recvbuf", "source")?);
        let replaces = send.0 == receive.0 && send.2.is_some() && receive.2.is_some();
        let is_receiving = match (receive.2, self.message_key()) {
            (Some(peer), _) => {
                peer.inspect(|&(source, tag)| self.call.receive(receive.1.clone(), source, tag))?.0
                    != Rank::NULL
            }
            (None, Some(key)) => {
                self.call.receive_reserved(receive.1.clone(), key);
                Kind::Message.id(key as Word).is_some_and(|id| id >= crate::abi::FIRST_DYNAMIC)
            }
            (None, None) => false,
        };
        is_receiving.then(|| self.use_buffer(receive.0, vec![(0, receive.1)], Usage::Receive, !replaces));
        let (dest, tag) = send.2??;
        self.call.send(send.1.clone(), dest, tag, mode);
        (dest != Rank::NULL && !(replaces && is_receiving))
            .then(|| self.use_buffer(send.0, vec![(0, send.1)], Usage::Read, false))
    }

    pub(super) fn probed(&mut self, reserves: bool) -> Option<()> {
        let found = self.reader.is_flagged().then(|| self.status(0))??;
        let wanted = (self.reader.get("source")?, self.reader.get("tag")?);
        self.call.probed(
            wanted,
            found,
            self.reader.position("flag").is_some(),
            self.message_key().filter(|_| reserves),
        )
    }

    /// The requests that the call is given, as they are now. One that is not valid is none.
    fn given(&self) -> Option<Vec<Option<RequestId>>> {
        let index = self.reader.handle(Kind::Request, false)?;
        let count = match self.reader.0.call().params[index].passing {
            Passing::Value => return Some(vec![self.reader.at(index)?]),
            Passing::Array => self.reader.at(index - 1)?,
            Passing::InOut | Passing::Out => 1,
        };
        let requests =
            self.reader.at::<Ptr<Option<RequestId>>>(index).filter(|it| it.require(count).is_ok())?;
        Some((0..count).map(|index| requests.get_at(index).ok().flatten()).collect())
    }

    /// If the result is true, the observer has taken the request that was to be freed.
    pub(super) fn before_requests(&mut self) -> bool {
        let Some(requests) = self.given() else { return false };
        self.call.given(&requests);
        self.requests.count = requests.len();
        match self.reader.0.call().role {
            Role::Start => (0..requests.len()).for_each(|index| self.call.start(index)),
            Role::Completion { needs_all } => {
                self.provide_statuses();
                needs_all.then(|| self.call.await_all());
            }
            Role::Cancel => self.call.cancel(0),
            Role::FreeRequest if self.call.free(0) => {
                return self
                    .reader
                    .at::<Ptr<Option<RequestId>>>(0)
                    .is_some_and(|request| request.set(None).is_ok());
            }
            _ => {}
        }
        false
    }

    /// The indices of the requests that the call has completed, in the order of its statuses.
    fn completed(&self) -> Option<Vec<usize>> {
        let read =
            |name| self.reader.get::<Ptr<Option<usize>>>(name).map(|number| number.get().ok().flatten());
        Some(match (read("outcount"), read("index")) {
            (Some(count), _) => self.reader.get::<Ptr<usize>>("array_of_indices")?.read(count?).ok()?,
            (_, Some(index)) => Vec::from_iter(index),
            _ => (0..self.requests.count).filter(|_| self.reader.is_flagged()).collect(),
        })
    }

    pub(super) fn after_requests(&mut self, has_outputs: bool, truncated: bool) {
        let Role::Completion { needs_all: needed } = self.reader.0.call().role else {
            return (0..self.requests.count).for_each(|index| self.call.inspect(index));
        };
        let told = has_outputs.then(|| self.completed()).flatten();
        if told.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        let now = self.given().unwrap_or_default();
        let is_gone = |index| now.get(index) == Some(&None);
        for (place, &index) in told.iter().flatten().enumerate() {
            self.call.complete(
                index,
                Ending { status: self.status(place), needed, truncated },
                is_gone(index),
            );
        }
        for index in (0..self.requests.count).filter(|&index| told.is_none() && is_gone(index)) {
            self.call.complete(index, Ending { status: None, needed: false, truncated }, true);
        }
    }
}
