//! Collective operations.
//!
//! Each is a struct of its arguments, such as [`Bcast`], that a communicator takes in one of four ways:
//! [`Comm::run`] as a future, [`Comm::perform`] blocking, [`Comm::start`] nonblocking and [`Comm::prepare`]
//! persistent. Its folder has a file for each algorithm, and chooses among them by what all ranks know alike: the
//! packed length, the group, its nodes and the settings.
//!
//! Costs are for `p` ranks and `n` bytes.

mod allgather;
mod allreduce;
mod alltoall;
mod arena;
mod barrier;
mod bcast;
mod blocks;
mod call;
mod gather;
mod machine;
mod multicast;
mod neighbours;
mod nodes;
mod operator;
mod pieces;
mod reduce;
mod reduce_scatter;
mod rounds;
mod scan;
mod scatter;
mod settings;
mod team;
mod tree;
mod values;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

pub use allgather::Allgather;
pub use allreduce::Allreduce;
pub use alltoall::Alltoall;
pub use barrier::Barrier;
pub use bcast::Bcast;
pub use blocks::Blocks;
pub(crate) use call::Collectives;
pub use call::{Call, Root};
pub use gather::Gather;
pub use machine::{Costs, Level, LinkCosts, Location, Machine};
pub use neighbours::{NeighbourExchange, Neighbours};
pub use operator::{Operands, Operator, UserFunction};
pub use reduce::Reduce;
pub use reduce_scatter::ReduceScatter;
pub use scan::Scan;
pub use scatter::Scatter;
pub use settings::SETTINGS;

use crate::{Comm, Phase, RequestId, Result, Runner, Status, Tag};

/// A collective operation, with this rank's arguments.
pub trait Collective: Send + Sync + 'static {
    /// Whether it is `MPI_Barrier`, whose nonblocking forms [order probes](crate::barrier_order).
    #[doc(hidden)]
    const IS_BARRIER: bool = false;

    /// Does this rank's part.
    fn run(&self, call: &Call<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Which threads may do it.
    fn runner(&self) -> Runner {
        Runner::Anyone
    }
}

impl Comm {
    /// Runs `operation` as a future. It takes its place in the communicator's order when it is first polled.
    pub async fn run(&self, operation: &impl Collective) -> Result<()> {
        self.run_tagged(operation, self.collectives.next_tag()).await
    }

    async fn run_tagged(&self, operation: &impl Collective, tag: Tag) -> Result<()> {
        let mut call = Call::new(self, tag, false);
        let result = operation.run(&call).await;
        call.conclude(result)
    }

    /// The blocking form. It is quicker than blocking on [`Comm::run`], as short receives need no requests.
    #[inline(always)]
    pub fn perform(&self, operation: &impl Collective) -> Result<()> {
        let mut call = Call::new(self, self.collectives.next_tag(), true);
        let Poll::Ready(result) = pin!(operation.run(&call)).poll(&mut Context::from_waker(Waker::noop()))
        else {
            unreachable!("a blocking call does its waiting itself");
        };
        call.conclude(result)
    }

    /// The nonblocking form.
    pub fn start(self: &Arc<Self>, operation: impl Collective) -> Result<RequestId> {
        let (tag, request) = (self.collectives.next_nonblocking_tag(), self.request(Phase::Active)?);
        self.start_as(request, Arc::clone(self), Arc::new(operation), tag).map(|()| request)
    }

    /// The persistent form. Ranks may start their persistent requests in different orders.
    pub fn prepare(self: &Arc<Self>, operation: impl Collective) -> Result<RequestId> {
        let (comm, (lap, tag)) = (Arc::clone(self), self.collectives.next_persistent_tag());
        // An older request may still have this tag, so each later lap of the tags has contexts of its own.
        let carrier =
            if lap == 0 { Arc::clone(self) } else { self.twin(&[b"persistent", &lap.to_le_bytes()]) };
        let operation = Arc::new(operation);
        self.persistent(move |request| {
            comm.start_as(request, Arc::clone(&carrier), Arc::clone(&operation), tag)
        })
    }

    /// Runs `operation` behind an active `request`, with the messages of `carrier`.
    fn start_as<C: Collective>(
        self: &Arc<Self>,
        request: RequestId,
        carrier: Arc<Self>,
        operation: Arc<C>,
        tag: Tag,
    ) -> Result<()> {
        let barrier = C::IS_BARRIER.then(|| self.barrier_order.start(self.engine(), request)).transpose()?;
        let (runner, barrier) = (operation.runner(), barrier.map(|number| (Arc::clone(self), number)));
        let job = async move {
            carrier.run_tagged(&*operation, tag).await?;
            barrier.inspect(|(comm, number)| comm.barrier.store(*number, Relaxed));
            Ok(Status::EMPTY)
        };
        self.engine().run_as(request, runner, Box::pin(job));
        Ok(())
    }
}
