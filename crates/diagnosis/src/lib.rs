//! Explains a job from what its ranks have said. It runs in `mpirun` and `tutti ps`, and never in a rank.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod check;
pub mod crash;
mod cycle;
pub mod elf;
mod profile;
mod proof;
mod sites;
mod snapshot;
mod symbols;
pub mod words;

pub use check::Checker;
pub use profile::JobProfile;
pub use proof::{Finding, Proof};
pub use snapshot::{Detail, RankSnapshot, RankState, Snapshot};
