//! Explains a job from what its ranks have said. It runs in `mpirun` and `tutti ps`, and never in a rank.

mod check;
mod cycle;
pub mod elf;
mod picture;
mod profile;
mod proof;
mod sites;
mod symbols;
pub mod words;

pub use check::Checker;
pub use picture::{Detail, Picture, Seen, Sighting};
pub use profile::Study;
pub use proof::{Finding, Proof};
