//! An operation under way, and the ways to its end.

use std::fmt;
use std::mem::{self, MaybeUninit};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tutti_engine::{RequestId, Result, Status, error};

use super::driver::Awaiting;
use super::ledger::{DETACHED, Ledger, is_active, is_done, keep, result_of};
use crate::observe;
use crate::process::engine;

/// An operation under way, which holds its buffers `B` until it gives the result `R`. See [`Start`](crate::Start).
///
/// [Wait](Self::wait) for it, or `await` it under any executor. The operation goes on either way, and also if this
/// is dropped, except that dropping a receive outside a scope cancels it.
pub struct Request<B: Send, R = B> {
    /// `None` once the buffers have been taken.
    id: Option<RequestId>,
    /// Hidden from the compiler, to which moving a reference would mean that nothing else uses its memory.
    buffers: MaybeUninit<B>,
    ending: Ending<B, R>,
    scope: Option<Arc<Ledger>>,
    awaiting: Awaiting,
}

/// What becomes of an operation.
pub struct Ending<B, R> {
    pub result: fn(B, Status) -> Result<R>,
    /// Whether the operation is good for nothing but its result.
    pub is_receive: bool,
}

impl<B> Ending<B, B> {
    pub const BUFFERS: Self = Self { result: |buffers, _| Ok(buffers), is_receive: false };
}

/// What [`Request::cancel`] achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancelled<B, R> {
    /// Nothing was sent or received. These are the buffers.
    InTime(B),
    /// The operation was carried out, with this result.
    TooLate(R),
}

impl<B: Send, R> Request<B, R> {
    /// Starts an operation on `buffers`.
    ///
    /// # Safety
    /// Whatever they borrow must outlive the settling of `scope`, or the process if there is none.
    #[inline]
    pub(crate) unsafe fn new(
        buffers: B,
        scope: Option<&Arc<Ledger>>,
        ending: Ending<B, R>,
        begin: impl FnOnce(&mut B) -> Result<RequestId>,
    ) -> Result<Self> {
        let mut buffers = MaybeUninit::new(buffers);
        // SAFETY: they have just been put there, and are dropped only if no operation has them.
        let id = unsafe { begin(buffers.assume_init_mut()).inspect_err(|_| buffers.assume_init_drop()) }?;
        scope.inspect(|scope| scope.enter(id));
        Ok(Self { id: Some(id), buffers, ending, scope: scope.cloned(), awaiting: Awaiting::NotYet })
    }

    /// Waits for the operation, and takes the buffers back.
    #[inline]
    fn conclude(&mut self) -> Result<(B, Status)> {
        let id = self.id.take().ok_or_else(|| error!(Request, "the request has given its result already"))?;
        self.scope.as_ref().inspect(|scope| scope.strike(id));
        // One that is found complete by a test, or among several, might as well not have been.
        let is_needed = matches!(self.awaiting, Awaiting::NotYet);
        let status =
            result_of(id, observe::completing("Request::wait", id, is_needed, || engine().wait(id))?);
        // SAFETY: they were there for as long as `id` was, and the operation is over.
        let buffers = unsafe { self.buffers.assume_init_read() };
        Ok((buffers, status?))
    }

    #[inline]
    fn result(&mut self) -> Result<R> {
        match self.conclude()? {
            (_, Status { cancelled: true, .. }) => Err(error!(Request, "its scope cancelled the operation")),
            (buffers, status) => (self.ending.result)(buffers, status),
        }
    }

    /// Waits for the operation to end.
    #[inline]
    pub fn wait(mut self) -> Result<R> {
        self.result()
    }

    /// Waits for one of `requests` and removes it. Gives its former index and its result, unless there are none.
    pub fn wait_any(requests: &mut Vec<Self>) -> Option<(usize, Result<R>)> {
        requests.first()?;
        let first = || Ok(engine().wait_until(|| requests.iter().position(|request| !request.is_active())));
        let index = observe::blocking("Request::wait_any", |_| {}, first).ok()?;
        let mut request = requests.remove(index);
        request.awaiting = Awaiting::AmongOthers;
        Some((index, request.wait()))
    }

    /// Waits for all of `requests`, and gives their results in order, or else the first error.
    pub fn wait_all(requests: impl IntoIterator<Item = Self>) -> Result<Vec<R>> {
        let results: Vec<_> = Vec::from_iter(requests).into_iter().map(Self::wait).collect();
        results.into_iter().collect()
    }

    fn is_active(&self) -> bool {
        self.id.is_some_and(is_active)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.id.is_none_or(is_done)
    }

    /// Withdraws a send or a receive that has not been matched, and otherwise waits for the operation.
    pub fn cancel(mut self) -> Result<Cancelled<B, R>> {
        self.id.map_or(Ok(()), |id| engine().cancel(id))?;
        match self.conclude()? {
            (buffers, Status { cancelled: true, .. }) => Ok(Cancelled::InTime(buffers)),
            (buffers, status) => (self.ending.result)(buffers, status).map(Cancelled::TooLate),
        }
    }

    #[inline(never)]
    fn abandon(&mut self, id: RequestId) {
        if self.ending.is_receive && self.scope.is_none() {
            // Whoever dropped the receive has no use for its result.
            let _ = engine().cancel(id).and_then(|()| self.conclude());
            return;
        }
        // SAFETY: they are there, and the ledger drops them before what they borrow can go.
        let remains = mem::needs_drop::<B>()
            .then(|| unsafe { keep(mem::replace(&mut self.buffers, MaybeUninit::uninit())) });
        self.scope.as_deref().unwrap_or(&DETACHED).adopt(id, remains);
    }
}

impl<B: Send, R> Drop for Request<B, R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.abandon(id);
        }
    }
}

impl<B: Send, R> Unpin for Request<B, R> {}

impl<B: Send, R> Future for Request<B, R> {
    type Output = Result<R>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        if let Some(id) = self.id {
            ready!(self.awaiting.poll(id, context));
        }
        Poll::Ready(self.result())
    }
}

impl<B: Send, R> fmt::Debug for Request<B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("active", &self.is_active()).finish_non_exhaustive()
    }
}
