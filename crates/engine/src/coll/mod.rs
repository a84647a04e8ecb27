//! Collective operations.
//!
//! Each is a struct of its arguments, such as [`Bcast`], that a communicator takes in one of four ways:
//! [`Comm::run`] as a future, [`Comm::perform`] blocking, [`Comm::start`] nonblocking and [`Comm::prepare`]
//! persistent.
//!
//! Its folder has a file for each algorithm, with its cost. In its `mod.rs`, `offer` lists those for `choice` to pick
//! from, and `among` runs the one that is picked in a `team`. A team is a whole group, or one level of its `layout`.
//! Within a node, a small team works through the buffers in `shared` and sends no messages.
//!
//! Costs are for `p` ranks and `n` bytes.

mod allgather;
mod allreduce;
mod alltoall;
mod arena;
mod arrangement;
mod barrier;
mod bcast;
mod blocks;
mod call;
mod choice;
mod cost;
mod device;
mod explain;
mod forms;
mod gather;
mod layout;
mod levels;
mod machine;
mod neighbours;
mod operator;
mod pieces;
mod plan;
mod reduce;
mod reduce_scatter;
mod scan;
mod scatter;
mod settings;
mod shared;
mod team;
mod tree;
mod values;

use std::pin::Pin;

pub use allgather::Allgather;
pub use allreduce::Allreduce;
pub use alltoall::Alltoall;
pub use barrier::Barrier;
pub use bcast::Bcast;
pub use blocks::{Blocks, Shares};
pub(crate) use call::Collectives;
pub use call::{Call, Root};
pub use explain::explain;
pub use gather::Gather;
pub use machine::{Costs, Level, LinkCosts, Location, Machine};
pub use neighbours::{NeighbourExchange, Neighbours};
pub use operator::{Operands, Operator, UserFunction};
pub use reduce::Reduce;
pub use reduce_scatter::ReduceScatter;
pub use scan::Scan;
pub use scatter::Scatter;
pub use settings::SETTINGS;

#[cfg(doc)]
use crate::Comm;
use crate::{Result, Runner};

/// Work that is kept off the short path, whose future would otherwise have to have room for it.
type Boxed<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

/// A collective operation, with this rank's arguments.
pub trait Collective: Send + Sync + 'static {
    /// Whether it is `MPI_Barrier`, whose nonblocking forms [order probes](crate::barrier_order).
    #[doc(hidden)]
    const IS_BARRIER: bool = false;

    /// Whether it combines data, so that its result depends on its algorithm.
    #[doc(hidden)]
    const IS_REDUCTION: bool = false;

    /// Does this rank's part.
    fn run(&self, call: &Call<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Which threads may do it.
    fn runner(&self) -> Runner {
        Runner::Anyone
    }
}
