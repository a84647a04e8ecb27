//! Tutti's one-sided communication.
//!
//! There are two ways to another rank's memory. If it lies in the node's [`Segment`], the origin does the work
//! itself, with loads, stores and CPU atomics. Otherwise it goes through the engine's
//! [`Endpoint`](tutti_engine::one_sided::Endpoint), which uses remote memory or frames. A [`Window`] chooses the way for
//! each target, and adds MPI's epochs. OpenSHMEM is built on the same two pieces.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod access;
mod atomics;
mod backoff;
mod control;
mod epochs;
mod locks;
mod network_atomics;
mod segment;
mod share;
mod window;

pub use access::Target;
pub use backoff::Backoff;
pub use segment::{Needs, Segment, exchange};
pub use tutti_engine::one_sided::Lock;
use tutti_params::{Setting, Spec};
pub use window::{Flavor, Memory, Part, Window};

/// See the help.
pub static SHARED_MEMORY: Setting<bool> = Setting::flag(
    "rma_shared_memory",
    true,
    "Whether one-sided and OpenSHMEM calls reach the ranks on this node with loads, stores, CPU atomics and \
     cross-memory copy. \
     If not, or if `btl` leaves out `sm`, they send messages.",
);

/// See the help.
pub static REMOTE_MEMORY: Setting<bool> = Setting::flag(
    "rma_remote_memory",
    true,
    "Whether one-sided and OpenSHMEM calls use cross-memory copy and a network's RDMA, which need no help from the \
     target. If not, they send messages.",
);

/// See the help.
pub static NETWORK_ATOMICS: Setting<bool> = Setting::flag(
    "rma_network_atomics",
    true,
    "Whether one-sided locks and atomics on integers use the network's own atomics, where it has them. Ranks on one \
     node must then use the network for those too. If not, the target's processor carries them out.",
);

/// The settings of this crate.
pub static SETTINGS: &[&Spec] = &[NETWORK_ATOMICS.spec(), REMOTE_MEMORY.spec(), SHARED_MEMORY.spec()];
