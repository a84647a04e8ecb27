//! Safe MPI for Rust, with no C library behind it.
//!
//! A program runs as one rank by itself, and as many under `mpirun` or `srun`.
//!
//! ```
//! use tutti_mpi::op::Sum;
//!
//! fn main() -> tutti_mpi::Result<()> {
//! #   tutti_mpi::testing::on_ranks(4);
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
//! | persistent and partitioned requests | [`PersistentRequest`], [`PartitionedSend`] |
//! | matched probes | [`Message`] |
//! | memory on a GPU, and `ndarray` with that feature | [`Device`], [`Readable`] |
//! | any `serde` value, with that feature | `Comm::send_value` |
//! | topologies | [`Cart`], [`Graph`] |
//! | two groups, and other jobs | [`InterComm`], [`Comm::spawn`], [`Port`] |
//! | communicators without a world | [`Session`] |
//! | outliving a dead rank | [`Comm::revoke`] |
//! | one-sided access, and shared memory | [`Window`], [`SharedWindow`] |
//! | a C library in the same process, with the feature `c` | the module `c` |
//! | parallel files | [`File`] |
//! | a test on several ranks | [`macro@test`], which needs the default feature `launcher` |
//!
#![doc = include_str!("refused.md")]

mod buffers;
#[cfg(feature = "c")]
pub mod c;
mod collectives;
mod comm;
mod data;
mod dynamic;
mod failures;
mod file;
pub mod forms;
mod group;
mod inter;
mod messages;
mod nonblocking;
mod observe;
pub mod op;
mod probe;
mod process;
#[cfg(feature = "launcher")]
#[doc(hidden)]
pub mod testing;
mod topology;
#[cfg(feature = "serde")]
mod values;
mod window;

pub use buffers::{Device, DeviceBuffer, DeviceBufferMut, Readable, Source, Target, Writable};
pub use comm::Comm;
pub use data::{Data, Field, Number};
pub use dynamic::{Port, Program};
pub use failures::Agreement;
pub use file::{File, Part};
pub use forms::start::Start;
pub use group::{Group, Session};
pub use inter::{InterComm, Root};
pub use messages::{ANY_SOURCE, ANY_TAG, Peer, Status};
pub use nonblocking::{Cancelled, Partition, PartitionedRecv, PartitionedSend, PersistentRequest, Request};
pub use probe::Message;
pub use process::{abort, init, init_for_threads, parent};
pub use topology::{Cart, Edge, Graph};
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
pub use window::{Epoch, SharedParts, SharedWindow, Window};

/// Keeps other crates from implementing a trait.
mod sealed {
    pub trait Sealed<T = ()> {}
}
