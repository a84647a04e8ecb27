//! Tutti's parallel file access.
//!
//! To follow a write, read `operation`, then `two_phase` if it is collective, then `sieve` and `storage`.
//! Whatever involves other ranks is an `async fn`, so one body serves the blocking, nonblocking and split calls.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod agreement;
mod atomicity;
mod beegfs;
mod coverage;
mod domains;
mod failure;
mod file;
mod filesystem;
mod hints;
mod lustre;
mod memory;
mod mode;
mod operation;
mod pointers;
mod representation;
mod shared;
mod sieve;
mod storage;
mod two_phase;
mod view;
mod worker;

pub use file::{File, delete};
pub use hints::{Info, SETTINGS};
pub use memory::Memory;
pub use mode::Mode;
pub use operation::{Operation, Place};
pub use pointers::Whence;
pub use representation::{Conversion, Representation};
pub use storage::Direction;
pub use view::View;
