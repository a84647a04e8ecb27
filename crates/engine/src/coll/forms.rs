//! The four ways in which a communicator takes a collective operation.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::shared::Stream;
use super::{Call, Collective};
use crate::task::NO_WAKER;
use crate::{Comm, Job, Phase, RequestId, Result, Runner, Status, Tag};

/// A persistent operation.
struct Prepared<C> {
    operation: C,
    comm: Arc<Comm>,
    /// The communicator whose messages it uses.
    carrier: Arc<Comm>,
    tag: Tag,
    stream: Stream,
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
    #[inline(always)]
    pub fn perform<C: Collective>(&self, operation: &C) -> Result<()> {
        let mut call = Call::new::<C>(self, &self.collectives, self.collectives.next_tag());
        (call.blocking, call.stream) = (true, Some(&self.collectives.blocking));
        let Poll::Ready(result) = pin!(operation.run(&call)).poll(&mut Context::from_waker(&NO_WAKER)) else {
            unreachable!("a blocking call does its waiting itself");
        };
        call.conclude(result)
    }

    /// The nonblocking form.
    #[inline]
    pub fn start<C: Collective>(self: &Arc<Self>, operation: C) -> Result<RequestId> {
        let (tag, request) = (self.collectives.next_nonblocking_tag(), self.request(Phase::Active)?);
        let (comm, runner, barrier) =
            (Arc::clone(self), operation.runner(), self.number_barrier::<C>(request)?);
        let job = async move {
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
        };
        self.launch(request, runner, Box::pin(job));
        Ok(request)
    }

    /// The persistent form. Ranks may start their persistent requests in different orders, so each has collective
    /// buffers of its own.
    pub fn prepare<C: Collective>(self: &Arc<Self>, operation: C) -> Result<RequestId> {
        let (comm, (lap, tag)) = (Arc::clone(self), self.collectives.next_persistent_tag());
        // An older request may still have this tag, so each later lap of the tags has contexts of its own.
        let carrier =
            if lap == 0 { Arc::clone(self) } else { self.twin(&[b"persistent", &lap.to_le_bytes()]) };
        let prepared = Arc::new(Prepared { operation, comm, carrier, tag, stream: Stream::persistent() });
        self.persistent(move |request| {
            let (runner, barrier) =
                (prepared.operation.runner(), prepared.comm.number_barrier::<C>(request)?);
            let own = Arc::clone(&prepared);
            let job = async move {
                let mut call = Call::new::<C>(&own.comm, &own.carrier.collectives, own.tag);
                call.stream = (runner == Runner::Anyone).then_some(&own.stream);
                let result = own.operation.run(&call).await;
                own.comm.conclude(call.conclude(result), barrier)
            };
            prepared.comm.launch(request, runner, Box::pin(job));
            Ok(())
        })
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

    #[inline(always)]
    fn launch(&self, request: RequestId, runner: Runner, job: Job) {
        match runner {
            Runner::Anyone => self.engine().run_polled(request, job),
            Runner::Caller => self.engine().run_as(request, runner, job),
        }
    }
}
