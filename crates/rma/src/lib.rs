//! Tutti's one-sided communication.
//!
//! There are two ways to another rank's memory. If it lies in the node's [`Segment`], the origin does the work
//! itself, with loads, stores and CPU atomics. Otherwise [`Remote`] asks a task on the target to do the same work,
//! and the target's progress thread runs that task while the user computes. A [`Window`] chooses the way for each
//! target, and adds MPI's epochs. OpenSHMEM is built on the same two pieces.

mod access;
mod atomics;
mod backoff;
mod control;
mod epochs;
mod operation;
mod remote;
mod segment;
mod share;
mod window;

pub use access::Target;
pub use atomics::copy;
pub use backoff::Backoff;
pub use control::Lock;
pub use operation::{Action, Operation, Place};
pub use remote::Remote;
pub use segment::{Needs, Segment, exchange};
use tutti_params::{Setting, Spec};
pub use window::{Flavor, Memory, Part, Window};

/// See the help.
pub static SHARED_MEMORY: Setting<bool> = Setting::flag(
    "rma_shared_memory",
    true,
    "Whether one-sided and OpenSHMEM calls reach the ranks on this node with loads, stores and CPU atomics. \
     If not, or if `btl` leaves out `sm`, they send messages.",
);

/// The settings of this crate.
pub static SETTINGS: &[&Spec] = &[SHARED_MEMORY.spec()];
