//! Safe MPI for Rust, with no C library behind it.
//!
//! A program runs as one rank by itself, and as many under `mpirun` or `srun`.
//!
//! ```
//! use tutti_mpi::op::Sum;
//!
//! fn main() -> tutti_mpi::Result<()> {
//!     let world = tutti_mpi::init()?;
//!     let total = world.allreduce_one(world.rank() + 1, Sum)?;
//!     assert_eq!(total, world.size() * (world.size() + 1) / 2);
//!     Ok(())
//! }
//! ```
//!
//! | For | See |
//! |---|---|
//! | messages and collectives | [`Comm`] |
//! | your own types | [`Data`](trait@Data) |
//! | reductions, and closures as reductions | [`op`] |
//! | nonblocking calls, and `await` | [`Start`], [`Request`] |
//! | topologies | [`Cart`], [`Graph`] |
//! | one-sided access | [`Window`] |
//! | parallel files | [`File`] |
//! | a test on several ranks | [`macro@test`], which needs the default feature `launcher` |
//!
#![doc = include_str!("refused.md")]

mod collectives;
mod comm;
mod data;
mod file;
mod messages;
mod nonblocking;
mod observe;
pub mod op;
mod process;
#[cfg(feature = "launcher")]
#[doc(hidden)]
pub mod testing;
mod topology;
mod window;

pub use comm::Comm;
pub use data::{Data, Field, Number};
pub use file::{File, Part};
pub use messages::{ANY_SOURCE, ANY_TAG, Peer, Status};
pub use nonblocking::{Cancelled, Request, Source, Start, Target};
pub use process::{abort, init, init_for_threads};
pub use topology::{Cart, Graph};
pub use tutti_engine::{Class, Error, Result};
pub use tutti_io::Mode;
pub use tutti_macros::Data;
/// Runs a test on several ranks, under plain `cargo test`.
///
/// ```
/// use tutti_mpi::{Comm, Result, op::Max};
///
/// #[tutti_mpi::test(ranks = [1, 4])]
/// fn the_last_rank_is_the_greatest(world: &Comm) -> Result<()> {
///     assert_eq!(world.allreduce_one(world.rank(), Max)?, world.size() - 1);
///     Ok(())
/// }
/// ```
///
/// `ranks` is a number, or a list with a job for each. The test fails if any rank panics or returns an error, or if
/// a job takes over 60 s. `mpirun = "--timeout 300 --mca btl tcp,self"` gives the launcher options.
///
#[cfg(feature = "launcher")]
pub use tutti_macros::test;
#[cfg(not(feature = "launcher"))]
pub use tutti_macros::test_without_launcher as test;
pub use tutti_rma::Lock;
pub use window::{Epoch, Window};

/// Keeps other crates from implementing a trait.
mod sealed {
    pub trait Sealed<T = ()> {}
}
