//! What the launcher decides, with no I/O and no clock, so that a test can run thousands of ranks.
//!
//! Every host has a [`Node`], and the nodes form a [`Tree`]. Node 0 is in `mpirun` itself, under the one
//! [`Head`], which knows the whole run and says when and how it ends. [`Monitor`]s watch it from there.

mod gather;
mod head;
pub mod message;
mod monitor;
mod node;
#[cfg(test)]
mod simulation;
mod tree;
pub(crate) mod verdict;

pub use head::{Effect, Head, Planner, Policy, Role};
pub use monitor::{Answer, Monitor, Survey};
pub use node::{Action, Node};
pub use tree::Tree;
pub use tutti_pmi::native::protocol::RankId;
pub(crate) use verdict::{ENDING_SIGNALS, signal_name};
