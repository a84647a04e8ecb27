//! Where the ranks of a job run.
//!
//! The hosts come from the user ([`hosts`]) or from a scheduler ([`Allocation`]). A [`Policy`] then works in
//! two steps: the launcher gives each rank a host, and each host gives its ranks their CPUs from its own
//! [`Topology`]. Nothing here starts or binds a process.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

#![forbid(unsafe_code)]

mod allocation;
mod assign;
mod bind;
mod gpus;
pub mod hosts;
mod listing;
mod node_map;
mod pinning;
mod policy;
mod ranges;
mod rankfile;
mod topology;

pub use allocation::{Allocation, Scheduler, SlurmComponent, slurm_components, slurm_step_tasks};
pub use bind::report_binding;
pub use gpus::Gpus;
pub use hosts::Host;
pub use listing::{Dialect, HostList, Listing, Order};
pub use node_map::NodeMap;
pub use policy::{Mapper, Policy};
pub use ranges::{expand_counts, expand_hosts};
pub use rankfile::{Rankfile, parse_rankmap};
pub use topology::{Level, Topology};

/// The most hosts that a list may name.
pub const MAX_HOSTS: usize = 1 << 20;
/// The most ranks in a job, and so the most slots on a host.
pub const MAX_RANKS: u32 = 1 << 24;

/// A bad list, file or option, or a request that the machine cannot meet. The text names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl Error {
    /// Says where the fault is.
    fn within(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {self}"))
    }
}

/// The result of placing ranks.
pub type Result<T> = std::result::Result<T, Error>;

/// Reads a count from `least` to [`MAX_RANKS`].
fn parse_count(text: &str, least: u32) -> Result<u32> {
    let count = text.trim().parse().ok().filter(|count| (least..=MAX_RANKS).contains(count));
    count.ok_or_else(|| Error(format!("expected a number from {least} to {MAX_RANKS}, not {text:?}")))
}
