//! The four ways in which a communicator takes a collective operation.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::shared::Stream;
use super::{Call, Collective};
use crate::persistent::Restartable;
use crate::task::NO_WAKER;
use crate::{Comm, Engine, Job, Phase, RequestId, Result, Runner, Status, Tag};

/// A persistent operation.
struct Prepared<C> {
    operation: C,
    comm: Arc<Comm>,
    /// The communicator whose messages it uses.
    carrier: Arc<Comm>,
    tag: Tag,
    stream: Stream,
}

/// Makes a job in its box. `Box::pin` would copy all of the future's state, of which little is set as yet.
#[inline(always)]
fn boxed<F: Future<Output = Result<Status>> + Send + 'static>(make: impl FnOnce() -> F) -> Job {
    Box::<F>::into_pin(Box::write(Box::new_uninit(), make()))
}

impl<C: Collective> Restartable for Prepared<C> {
    fn start(self: Arc<Self>, engine: &Engine, request: RequestId) -> Result<()> {
        let (runner, barrier) = (self.operation.runner(), self.comm.number_barrier::<C>(request)?);
        let job = boxed(|| async move {
            let mut call = Call::new::<C>(&self.comm, &self.carrier.collectives, self.tag);
            call.stream = (runner == Runner::Anyone).then_some(&self.stream);
            let result = self.operation.run(&call).await;
            self.comm.conclude(call.conclude(result), barrier)
        });
        launch(engine, request, runner, job);
        Ok(())
    }
}

impl Comm {
    /// Runs `operation` as a future. It takes its place in the communicator's order when it is first polled. It may be
    /// dropped or overtaken, so it uses no collective buffers.
    pub async fn run<C: Collective>(&self, operation: &C) -> Result<()> {
        let mut call = Call::new::<C>(self, &self.collectives, self.collectives.next_tag());
        let result = operation.run(&call).await;
        call.conclude(result)
    }

    /// The blocking form. It is quicker than blocking on [`Comm::run`].
    #[inline(never)]
    pub fn perform<C: Collective>(&self, operation: &C) -> Result<()> {
        let mut call = Call::new::<C>(self, &self.collectives, self.collectives.next_tag());
        (call.blocking, call.stream) = (true, Some(&self.collectives.blocking));
        let Poll::Ready(result) = pin!(operation.run(&call)).poll(&mut Context::from_waker(&NO_WAKER)) else {
            unreachable!("a blocking call does its waiting itself");
        };
        call.conclude(result)
    }

    /// The nonblocking form.
    #[inline(never)]
    pub fn start<C: Collective>(self: &Arc<Self>, operation: C) -> Result<RequestId> {
        let (tag, request) = (self.collectives.next_nonblocking_tag(), self.request(Phase::Active)?);
        let (comm, runner, barrier) =
            (Arc::clone(self), operation.runner(), self.number_barrier::<C>(request)?);
        let job = boxed(|| async move {
            let mut call = Call::new::<C>(&comm, &comm.collectives, tag);
            // An operation that only runs inside MPI calls must not hold up the others.
            if call.plan.shares_nonblocking && runner == Runner::Anyone {
                let ticket = comm.collectives.order.ticket();
                (call.ticket, call.stream) = (Some(ticket), Some(&comm.collectives.nonblocking));
                ticket.begin().await;
            }
            let result = operation.run(&call).await;
            if let Some(ticket) = call.ticket {
                ticket.stop_posting();
                ticket.become_oldest().await;
                ticket.end();
            }
            comm.conclude(call.conclude(result), barrier)
        });
        launch(self.engine(), request, runner, job);
        Ok(request)
    }

    /// The persistent form. Ranks may start their persistent requests in different orders, so each has collective
    /// buffers of its own.
    #[inline(never)]
    pub fn prepare<C: Collective>(self: &Arc<Self>, operation: C) -> Result<RequestId> {
        let (comm, (lap, tag)) = (Arc::clone(self), self.collectives.next_persistent_tag());
        // An older request may still have this tag, so each later lap of the tags has contexts of its own.
        let carrier =
            if lap == 0 { Arc::clone(self) } else { self.twin(&[b"persistent", &lap.to_le_bytes()]) };
        self.restartable(Arc::new(Prepared { operation, comm, carrier, tag, stream: Stream::persistent() }))
    }

    /// If `request` is for a barrier, notes that for the sake of probes, and gives its number.
    #[inline(always)]
    fn number_barrier<C: Collective>(&self, request: RequestId) -> Result<Option<u8>> {
        C::IS_BARRIER.then(|| self.barrier_order.start(self.engine(), request)).transpose()
    }

    #[inline(always)]
    fn conclude(&self, result: Result<()>, barrier: Option<u8>) -> Result<Status> {
        result?;
        barrier.inspect(|&number| self.barrier.store(number, Relaxed));
        Ok(Status::EMPTY)
    }
}

#[inline(always)]
fn launch(engine: &Engine, request: RequestId, runner: Runner, job: Job) {
    match runner {
        Runner::Anyone => engine.run_polled(request, job),
        Runner::Caller => engine.run_as(request, runner, job),
    }
}
