//! Tutti's OpenSHMEM, in bytes. The crate `shmem-capi` adds C's types and names.
//!
//! A [`Pe`] is one process's part. Its symmetric memory, which is a heap and the program's globals, lies in the node's
//! [`Segment`](tutti_rma::Segment), where its neighbours load and store. Other PEs go through an
//! [`Endpoint`](tutti_engine::one_sided::Endpoint). Teams are communicators, and their collectives are the engine's.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod aligned;
mod allocation;
mod atomics;
mod barrier;
mod collectives;
mod conditions;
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

pub use atomics::{Operand, Update};
pub use conditions::{Comparison, Condition, Expected, Mode};
pub use environment::{Environment, SETTINGS};
pub use fork::Snapshot;
pub use local::Local;
pub use pe::{Pe, Setup};
pub use teams::{ContextId, Span, Team, TeamId};
pub use transfers::{Completion, Strides, Target};
