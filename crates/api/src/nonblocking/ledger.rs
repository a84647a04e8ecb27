//! The operations that a scope, or the process, must wait for before it ends.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use tutti_engine::{Channel, Class, Completion, Error, Pending, Phase, RequestId, Result, Runner, Status};
use tutti_os::sync::lock;

use crate::process::engine;

/// What was started outside any scope, and dropped.
pub static DETACHED: Ledger = Ledger::new();

/// Up to this many dropped operations are all looked at whenever there is another.
const FEW: usize = 64;

/// The buffers of an operation, if they must be dropped.
pub type Remains = Option<Box<dyn Send>>;

/// Boxes `buffers` without telling the compiler that nothing else uses their memory.
///
/// # Safety
/// They must be initialised, and the box be dropped before whatever they borrow.
pub unsafe fn keep<B: Send>(buffers: MaybeUninit<B>) -> Box<dyn Send> {
    struct Kept<B>(MaybeUninit<B>);

    impl<B> Drop for Kept<B> {
        fn drop(&mut self) {
            // SAFETY: it is made only from buffers that are there.
            unsafe { self.0.assume_init_drop() }
        }
    }

    // SAFETY: this changes only a lifetime, which the caller answers for.
    unsafe { std::mem::transmute::<Box<dyn Send + '_>, Box<dyn Send>>(Box::new(Kept(buffers))) }
}

pub struct Ledger(Mutex<Entries>);

struct Entries {
    /// The operations that have a `Request`. Each is struck off before its number can be used again.
    held: BTreeSet<u32>,
    /// Those whose `Request` was dropped.
    adopted: Vec<(RequestId, Remains)>,
    /// How many of those there may be before the finished ones are sought again.
    next_sweep: usize,
    /// The first error among those.
    failure: Option<Error>,
}

pub fn is_active(request: RequestId) -> bool {
    engine().phase(request) == Ok(Phase::Active)
}

/// Makes progress, and says whether a wait for `request` would return at once.
pub fn is_done(request: RequestId) -> bool {
    if is_active(request) {
        engine().poll();
    }
    !is_active(request)
}

/// The result that `completion` stands for. After the death of a rank, a wildcard receive can have an error and yet
/// stay posted, to be resumed. It is withdrawn here, since its buffer is about to be used.
#[inline(always)]
pub fn result_of(request: RequestId, completion: Completion) -> Result<Status> {
    #[cold]
    fn withdraw(request: RequestId) -> Result<Status> {
        engine().block_on(Pending::new(engine(), Ok(request)))
    }

    match completion.outcome.error {
        Some(error) if error.class() == Class::ProcFailedPending => withdraw(request),
        Some(error) => Err(error),
        None => Ok(completion.outcome.status),
    }
}

/// As [`is_active`], after withdrawing a receive that only seems to be over: see [`result_of`].
fn uses_its_buffers(request: RequestId) -> bool {
    is_active(request) || (engine().cancel(request).is_ok() && is_active(request))
}

/// Takes the result of an operation that is over, and returns whether it was.
fn collect(request: RequestId, failure: &mut Option<Error>) -> bool {
    let ended = match crate::process::is_admitted() {
        true => engine().collect(request).transpose(),
        false => (!is_active(request))
            .then(|| crate::observe::completing("Request::drop", request, false, || engine().wait(request))),
    };
    let Some(ended) = ended else { return false };
    *failure = failure.take().or(ended.and_then(|completion| result_of(request, completion)).err());
    true
}

impl Ledger {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Entries { held: BTreeSet::new(), adopted: Vec::new(), next_sweep: 0, failure: None }))
    }

    pub fn enter(&self, request: RequestId) {
        lock(&self.0).held.insert(request.0);
    }

    /// Forgets an operation, whose holder is about to wait for it.
    pub fn strike(&self, request: RequestId) {
        lock(&self.0).held.remove(&request.0);
    }

    /// Takes over an operation. Its `remains` are kept only while it is active, so never past [`Ledger::settle`].
    pub fn adopt(&self, request: RequestId, remains: Remains) {
        let Entries { held, adopted, next_sweep, failure } = &mut *lock(&self.0);
        held.remove(&request.0);
        if adopted.len() < FEW || adopted.len() >= *next_sweep {
            adopted.retain(|&(request, _)| !collect(request, failure));
            *next_sweep = 2 * adopted.len();
        }
        if !collect(request, failure) {
            adopted.push((request, remains));
        }
    }

    pub fn cancel_all(&self) {
        let entries = lock(&self.0);
        for request in
            entries.held.iter().copied().map(RequestId).chain(entries.adopted.iter().map(|it| it.0))
        {
            // It fails only for a request that is gone.
            let _ = engine().cancel(request);
        }
    }

    /// Waits until no operation is active, and gives the first error that nobody else has been given.
    pub fn settle(&self) -> Result<()> {
        // The search starts at the operation that was active last time, and only then goes back to those before it.
        let mut active = Some(0);
        engine().wait_until(|| {
            let Entries { held, adopted, failure, .. } = &mut *lock(&self.0);
            while adopted.pop_if(|(request, _)| collect(*request, failure)).is_some() {}
            let is_over = adopted.is_empty() && {
                let start = active.unwrap_or(0);
                active = held
                    .range(start..)
                    .chain(held.range(..start))
                    .copied()
                    .find(|&id| uses_its_buffers(RequestId(id)));
                active.is_none()
            };
            is_over.then(|| failure.take().map_or(Ok(()), Err))
        })
    }
}

/// Does collective `work` for a destructor, which must not wait: its rank may be on the way out with an error,
/// while the others wait for a message from it.
pub fn in_background(channel: &Channel, work: impl Future<Output = Result<()>> + Send + 'static) {
    match channel.spawn(Runner::Anyone, Box::pin(async { work.await.map(|()| Status::EMPTY) })) {
        Ok(request) => DETACHED.adopt(request, None),
        Err(error) => crate::abort(1, &error.to_string()),
    }
}
