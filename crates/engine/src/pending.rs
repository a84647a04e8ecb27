//! A send or a receive as a future.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use crate::{Engine, Outcome, RequestId, Result, Status};

/// An operation that is under way, whether or not anyone awaits it.
///
/// Dropping one cancels the operation and waits for its end, so that it cannot outlive its buffer.
#[must_use]
pub struct Pending<'a> {
    engine: &'a Engine,
    /// The request, until there is a result.
    stage: Result<Option<RequestId>>,
}

impl<'a> Pending<'a> {
    /// Takes over a request that is not persistent.
    #[inline]
    pub fn new(engine: &'a Engine, request: Result<RequestId>) -> Self {
        Self { engine, stage: request.map(Some) }
    }

    /// A send that is complete already.
    #[inline]
    pub(crate) fn done(engine: &'a Engine) -> Self {
        Self { engine, stage: Ok(None) }
    }

    /// Cancels the operation if it is not too late. The result says which it was.
    pub fn cancel(&self) {
        if let Ok(Some(request)) = self.stage {
            // It fails only if the engine has been closed, which ends every operation.
            let _ = self.engine.cancel(request);
        }
    }

    /// Takes the result if there is one, and otherwise leaves `waker` to be woken when there is.
    #[inline]
    pub fn poll_outcome(&mut self, waker: &Waker) -> Poll<Outcome> {
        let request = match std::mem::replace(&mut self.stage, Ok(None)) {
            Ok(Some(request)) => request,
            Ok(None) => return Poll::Ready(Status::EMPTY.into()),
            Err(error) => return Poll::Ready(Err(error).into()),
        };
        crate::sim::if_modelled!(model => {
            let outcome = model.poll(request);
            self.stage = Ok(outcome.is_pending().then_some(request));
            return outcome;
        });
        let mut shard = self.engine.shards[request.shard()].lock();
        match shard.state.requests.collect(request) {
            Ok(Some(stalled)) if stalled.persistent => {
                drop(shard);
                Poll::Ready(self.engine.give_up(request, stalled.outcome))
            }
            Ok(Some(completion)) => Poll::Ready(completion.outcome),
            Err(error) => Poll::Ready(Err(error).into()),
            Ok(None) => {
                let former = shard.state.requests.at(request).set_waker(waker);
                drop(shard);
                drop(former);
                self.stage = Ok(Some(request));
                Poll::Pending
            }
        }
    }

    #[cold]
    fn abandon(&self, request: RequestId) {
        if !self.engine.closed.load(Relaxed) {
            self.cancel();
            // Whoever dropped the operation has no use for its result.
            let _ = self.engine.wait(request);
        }
    }
}

impl Future for Pending<'_> {
    type Output = Result<Status>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_outcome(context.waker()).map(Outcome::into_result)
    }
}

impl Drop for Pending<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Ok(Some(request)) = self.stage {
            self.abandon(request);
        }
    }
}
