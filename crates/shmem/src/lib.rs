//! Tutti's OpenSHMEM, in bytes. The crate `shmem-capi` adds C's types and names.
//!
//! A [`Pe`] is one process's part. Its symmetric memory, which is a heap and the program's globals, lies in the node's
//! [`Segment`](tutti_rma::Segment), where its neighbours load and store. Other PEs send commands to a
//! [`Remote`](tutti_rma::Remote). Teams are communicators, and their collectives are the engine's.

mod aligned;
mod allocation;
mod atomics;
mod barrier;
mod collectives;
mod environment;
mod fork;
mod globals;
mod heap;
mod local;
mod locks;
mod memory;
mod pe;
mod teams;
mod transfers;
mod watch;

pub use atomics::{Operand, Update};
pub use environment::{Environment, SETTINGS};
pub use fork::Snapshot;
pub use local::Local;
pub use pe::{Pe, Setup};
pub use teams::{ContextId, Span, Team, TeamId};
pub use transfers::{Completion, Strides, Target};
pub use watch::{Comparison, Expected, Patience, Watch};
