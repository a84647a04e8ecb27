//! The families of `MPI_Wait`, `MPI_Test` and `MPI_Request_get_status`.

use std::cell::Cell;

use tutti_engine::{Attachment, Completion, Engine, Error, Phase, RequestId, Result, Status, error};

use super::generalized::Generalized;
use crate::arguments::{Lazy, Ptr, StatusPtr};
use crate::errors::{blame_label, codes};
use crate::instance::engine;

type Array = Ptr<Option<RequestId>>;

/// A longer array than this is searched from where its last search ended, so that a loop over it takes linear time.
const SHORT_ARRAY: usize = 64;

thread_local! {
    /// Where the last search ended, by a hash of the array's address. Any value is correct.
    static CURSORS: [Cell<usize>; 16] = const { [const { Cell::new(0) }; _] };
}

/// Whether a call ends the requests that are complete, or only looks at them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    End,
    Look,
}

/// Hands the result of a request to the user.
#[inline(always)]
fn deliver(completion: Completion, status: Option<StatusPtr>, manner: Manner) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn unusual(
        attachment: Option<Attachment>,
        error: Option<Error>,
        label: u32,
        status: Option<StatusPtr>,
        manner: Manner,
    ) -> Result<()> {
        match Generalized::of(&attachment) {
            Some(generalized) if manner == Manner::End => generalized.query(status).and(generalized.free()),
            Some(generalized) => generalized.query(status),
            None => error.map_or(Ok(()), Err).inspect_err(|_| blame_label(label)),
        }
    }

    if let Some(status) = status {
        status.write(completion.outcome.status);
    }
    if completion.attachment.is_none() && completion.outcome.error.is_none() {
        return Ok(());
    }
    unusual(completion.attachment, completion.outcome.error, completion.label, status, manner)
}

/// The status of a null request.
fn deliver_nothing(status: Option<StatusPtr>) {
    if let Some(status) = status {
        status.write(Status::EMPTY);
        status.set_error(0);
    }
}

/// The statuses of a call that completes several requests. Their error fields are set even if none fails:
/// the vendors do that, and programs read them.
struct Statuses {
    first: Option<StatusPtr>,
    filled: usize,
    failure: Option<Error>,
}

impl Statuses {
    #[inline(always)]
    fn new(statuses: &Lazy<Option<StatusPtr>>, count: usize) -> Result<Self> {
        Ok(Self { first: if count == 0 { None } else { statuses.get()? }, filled: 0, failure: None })
    }

    #[inline(always)]
    fn next(&self) -> Option<StatusPtr> {
        self.first.map(|first| first.at(self.filled))
    }

    /// Notes how the request at `index` ended, once its status is in [`next`](Self::next).
    #[inline(always)]
    fn push(&mut self, index: usize, result: Result<()>) {
        #[cold]
        #[inline(never)]
        fn in_status(index: usize, error: Error) -> (i32, Error) {
            (codes::of_error(&error), error!(InStatus, "the request at index {index} failed: {error}"))
        }

        let code = result.err().map_or(0, |error| {
            let (code, failure) = in_status(index, error);
            self.failure.get_or_insert(failure);
            code
        });
        if let Some(status) = self.next() {
            status.set_error(code);
        }
        self.filled += 1;
    }

    #[inline(always)]
    fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }
}

/// The user's array of requests.
#[derive(Clone, Copy)]
struct Requests {
    engine: &'static Engine,
    array: Array,
    count: usize,
    manner: Manner,
}

/// What a search for complete requests finds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    /// The index of one.
    At(usize),
    /// None yet.
    Pending,
    /// All are null or inactive.
    NoneActive,
}

impl Requests {
    #[inline(always)]
    fn new(array: Array, count: usize, manner: Manner) -> Result<Self> {
        array.require(count)?;
        Ok(Self { engine: engine()?, array, count, manner })
    }

    #[inline(always)]
    fn phase(&self, index: usize) -> Result<Phase> {
        self.array.get_at(index)?.map_or(Ok(Phase::Inactive), |request| self.engine.phase(request))
    }

    #[inline(always)]
    fn search(&self) -> Result<Found> {
        self.search_among(0..self.count)
    }

    #[inline(always)]
    fn search_among(&self, indices: impl Iterator<Item = usize>) -> Result<Found> {
        let mut any_active = false;
        let first = self.engine.first_complete(
            indices,
            #[inline(always)]
            |index| self.array.get_at(index),
            &mut any_active,
        );
        Ok(match first? {
            Some(index) => Found::At(index),
            None if any_active => Found::Pending,
            None => Found::NoneActive,
        })
    }

    fn with_cursor<R>(&self, work: impl FnOnce(&Cell<usize>) -> R) -> R {
        let hash = (self.array.address().0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        CURSORS.with(|cursors| work(&cursors[hash as usize % cursors.len()]))
    }

    /// Searches a long array outwards from the cursor, since requests tend to complete in order or in reverse.
    fn search_nearby(&self, most: usize) -> Result<Found> {
        let start = self.with_cursor(Cell::get) % self.count;
        let ahead = |step: usize| if step % 2 == 1 { step.div_ceil(2) } else { self.count - step / 2 };
        let found = self.search_among((0..most).map(|step| (start + ahead(step)) % self.count))?;
        if let Found::At(index) = found {
            self.with_cursor(|cursor| cursor.set(index));
        }
        Ok(found)
    }

    /// Finds any complete request, and not always the first. If there is none it makes progress, or `waits` for one.
    #[inline(always)]
    fn find_any(&self, waits: bool) -> Result<Found> {
        if self.count <= SHORT_ARRAY {
            return if waits { self.wait_for_one() } else { self.poll_for_one() };
        }
        self.find_any_of_many(waits)
    }

    /// It takes a copy, so that only this path needs the fields in memory.
    #[inline(never)]
    fn find_any_of_many(self, waits: bool) -> Result<Found> {
        // The next in order is probably on its way. Polling for it costs less than a search of the whole array.
        for _ in 0..if waits { self.count / SHORT_ARRAY } else { 1 } {
            match self.search_nearby(8)? {
                Found::Pending => self.engine.poll(),
                Found::NoneActive => break,
                found => return Ok(found),
            }
        }
        let search = || Some(self.search_nearby(self.count)).filter(|found| *found != Ok(Found::Pending));
        if waits {
            return self.engine.wait_until(search);
        }
        search().unwrap_or_else(|| {
            self.engine.poll();
            Ok(Found::Pending)
        })
    }

    #[inline(always)]
    fn poll_for_one(&self) -> Result<Found> {
        let mut has_polled = false;
        loop {
            match self.search()? {
                Found::Pending if !std::mem::replace(&mut has_polled, true) => self.engine.poll(),
                found => return Ok(found),
            }
        }
    }

    #[inline(always)]
    fn wait_for_one(&self) -> Result<Found> {
        match self.search()? {
            Found::Pending => self.await_one(),
            found => Ok(found),
        }
    }

    #[inline(never)]
    fn await_one(self) -> Result<Found> {
        self.engine.wait_until(|| Some(self.search()).filter(|found| *found != Ok(Found::Pending)))
    }

    #[inline(always)]
    fn poll_for_all(&self) -> Result<bool> {
        let mut polled = false;
        for index in 0..self.count {
            while self.phase(index)? == Phase::Active {
                if std::mem::replace(&mut polled, true) {
                    return Ok(false);
                }
                self.engine.poll();
            }
        }
        Ok(true)
    }

    /// As [`poll_for_all`](Self::poll_for_all), starting with the request that was active the last time.
    #[inline(never)]
    fn poll_for_all_of_many(self) -> Result<bool> {
        self.engine.poll();
        let start = self.with_cursor(Cell::get) % self.count;
        for index in (start..self.count).chain(0..start) {
            if self.phase(index)? == Phase::Active {
                self.with_cursor(|cursor| cursor.set(index));
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits for the request at `index` if need be. The inner result is the operation's own.
    #[inline(always)]
    fn conclude(&self, index: usize, status: Option<StatusPtr>) -> Result<Result<()>> {
        let Some(request) = self.array.get_at(index)? else {
            deliver_nothing(status);
            return Ok(Ok(()));
        };
        let completion = match self.manner {
            Manner::End => self.engine.wait(request)?,
            Manner::Look => self.engine.inspect(request)?.1,
        };
        if self.manner == Manner::End && !completion.persistent {
            self.array.set_at(index, None)?;
        }
        Ok(deliver(completion, status, self.manner))
    }

    #[inline(always)]
    fn conclude_all(&self, statuses: &Lazy<Option<StatusPtr>>) -> Result<()> {
        let mut statuses = Statuses::new(statuses, self.count)?;
        if self.manner == Manner::End && self.engine.is_threaded() {
            return self.conclude_in_runs(statuses);
        }
        for index in 0..self.count {
            statuses.push(index, self.conclude(index, statuses.next())?);
        }
        statuses.finish()
    }

    /// Where threads share the engine a lock is dear, so the requests that follow one take it once between them.
    #[inline(never)]
    fn conclude_in_runs(self, mut statuses: Statuses) -> Result<()> {
        while statuses.filled < self.count {
            statuses.push(statuses.filled, self.conclude(statuses.filled, statuses.next())?);
            let rest = (statuses.filled..self.count).map_while(|index| self.array.get_at(index).ok()?);
            self.engine.collect_run(rest, |status, is_persistent| {
                statuses.next().inspect(|slot| slot.write(status));
                let cleared = if is_persistent { Ok(()) } else { self.array.set_at(statuses.filled, None) };
                statuses.push(statuses.filled, cleared);
            });
        }
        statuses.finish()
    }

    /// The outputs are set before a request's error is returned, so that the user can tell whose it is.
    #[inline(always)]
    fn conclude_any(&self, found: Found, index: Ptr<Option<usize>>, status: Option<StatusPtr>) -> Result<()> {
        match found {
            Found::At(at) => {
                index.set(Some(at))?;
                return self.conclude(at, status)?;
            }
            Found::NoneActive => deliver_nothing(status),
            Found::Pending => {}
        }
        index.set(None)
    }

    #[inline(always)]
    fn conclude_some(
        &self,
        found: Found,
        outcount: Ptr<Option<usize>>,
        indices: Ptr<usize>,
        statuses: &Lazy<Option<StatusPtr>>,
    ) -> Result<()> {
        outcount.set((found != Found::NoneActive).then_some(0))?;
        if !matches!(found, Found::At(_)) {
            return Ok(());
        }
        let (mut statuses, mut next) = (Statuses::new(statuses, self.count)?, found);
        while let Found::At(index) = next {
            indices.set_at(statuses.filled, index)?;
            statuses.push(index, self.conclude(index, statuses.next())?);
            outcount.set(Some(statuses.filled))?;
            next = self.search_among(index + 1..self.count)?;
        }
        statuses.finish()
    }

    #[inline(always)]
    fn test_all(&self, flag: Ptr<bool>, statuses: &Lazy<Option<StatusPtr>>) -> Result<()> {
        let done = if self.count <= SHORT_ARRAY { self.poll_for_all() } else { self.poll_for_all_of_many() }?;
        flag.set(done)?;
        if done { self.conclude_all(statuses) } else { Ok(()) }
    }

    #[inline(always)]
    fn test_any(&self, index: Ptr<Option<usize>>, flag: Ptr<bool>, status: Option<StatusPtr>) -> Result<()> {
        let found = self.find_any(false)?;
        flag.set(found != Found::Pending)?;
        self.conclude_any(found, index, status)
    }
}

/// `MPI_Wait`.
#[inline(always)]
pub fn wait(request: Array, status: Option<StatusPtr>) -> Result<()> {
    Requests::new(request, 1, Manner::End)?.conclude(0, status)?
}

/// `MPI_Waitall`.
#[inline(always)]
pub fn waitall(count: usize, requests: Array, statuses: Lazy<Option<StatusPtr>>) -> Result<()> {
    Requests::new(requests, count, Manner::End)?.conclude_all(&statuses)
}

/// `MPI_Waitany`.
#[inline(always)]
pub fn waitany(
    count: usize,
    requests: Array,
    index: Ptr<Option<usize>>,
    status: Option<StatusPtr>,
) -> Result<()> {
    let requests = Requests::new(requests, count, Manner::End)?;
    requests.conclude_any(requests.find_any(true)?, index, status)
}

/// `MPI_Waitsome`.
#[inline(always)]
pub fn waitsome(
    incount: usize,
    requests: Array,
    outcount: Ptr<Option<usize>>,
    indices: Ptr<usize>,
    statuses: Lazy<Option<StatusPtr>>,
) -> Result<()> {
    let requests = Requests::new(requests, incount, Manner::End)?;
    requests.conclude_some(requests.wait_for_one()?, outcount, indices, &statuses)
}

/// `MPI_Test`.
#[inline(always)]
pub fn test(request: Array, flag: Ptr<bool>, status: Option<StatusPtr>) -> Result<()> {
    let requests = Requests::new(request, 1, Manner::End)?;
    let done = requests.poll_for_all()?;
    flag.set(done)?;
    let is_stalled = |error: &Error| error.class() == tutti_engine::Class::ProcFailedPending;
    if done {
        requests.conclude(0, status)?.or_else(|error| flag.set(!is_stalled(&error)).and(Err(error)))
    } else {
        Ok(())
    }
}

/// `MPI_Testall`.
#[inline(always)]
pub fn testall(
    count: usize,
    requests: Array,
    flag: Ptr<bool>,
    statuses: Lazy<Option<StatusPtr>>,
) -> Result<()> {
    Requests::new(requests, count, Manner::End)?.test_all(flag, &statuses)
}

/// `MPI_Testany`.
#[inline(always)]
pub fn testany(
    count: usize,
    requests: Array,
    index: Ptr<Option<usize>>,
    flag: Ptr<bool>,
    status: Option<StatusPtr>,
) -> Result<()> {
    Requests::new(requests, count, Manner::End)?.test_any(index, flag, status)
}

/// `MPI_Testsome`.
#[inline(always)]
pub fn testsome(
    incount: usize,
    requests: Array,
    outcount: Ptr<Option<usize>>,
    indices: Ptr<usize>,
    statuses: Lazy<Option<StatusPtr>>,
) -> Result<()> {
    let requests = Requests::new(requests, incount, Manner::End)?;
    requests.conclude_some(requests.poll_for_one()?, outcount, indices, &statuses)
}

/// `MPI_Request_get_status`.
pub fn request_get_status(
    request: Option<RequestId>,
    flag: Ptr<bool>,
    status: Option<StatusPtr>,
) -> Result<()> {
    let Some(request) = request else {
        deliver_nothing(status);
        return flag.set(true);
    };
    let engine = engine()?;
    if engine.phase(request)? == Phase::Active {
        engine.poll();
    }
    let (phase, completion) = engine.inspect(request)?;
    flag.set(phase != Phase::Active)?;
    if phase == Phase::Active { Ok(()) } else { deliver(completion, status, Manner::Look) }
}

/// `MPI_Request_get_status_all`.
pub fn request_get_status_all(
    count: usize,
    requests: Array,
    flag: Ptr<bool>,
    statuses: Lazy<Option<StatusPtr>>,
) -> Result<()> {
    Requests::new(requests, count, Manner::Look)?.test_all(flag, &statuses)
}

/// `MPI_Request_get_status_any`.
pub fn request_get_status_any(
    count: usize,
    requests: Array,
    index: Ptr<Option<usize>>,
    flag: Ptr<bool>,
    status: Option<StatusPtr>,
) -> Result<()> {
    Requests::new(requests, count, Manner::Look)?.test_any(index, flag, status)
}

/// `MPI_Request_get_status_some`.
pub fn request_get_status_some(
    incount: usize,
    requests: Array,
    outcount: Ptr<Option<usize>>,
    indices: Ptr<usize>,
    statuses: Lazy<Option<StatusPtr>>,
) -> Result<()> {
    let requests = Requests::new(requests, incount, Manner::Look)?;
    requests.conclude_some(requests.poll_for_one()?, outcount, indices, &statuses)
}
