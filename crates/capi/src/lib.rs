//! Tutti's C interface. `README.md` beside this crate explains how a call gets from C to its logic.

// The standard fixes the number of parameters.
#![allow(clippy::too_many_arguments)]

mod abi;
pub mod entry;
mod export;
pub mod fortran;
#[rustfmt::skip]
pub mod generated;
pub mod handle;
pub mod holder;
mod observe;

pub mod attributes;
pub mod buffers;
pub mod collectives;
pub mod communicators;
pub mod constructors;
pub mod conversions;
pub mod cxx;
pub mod datatypes;
pub mod environment;
pub mod errors;
pub mod failures;
pub mod files;
pub mod groups;
pub mod info;
pub mod messages;
pub mod operations;
pub mod processes;
pub mod requests;
pub mod tools;
pub mod topologies;
pub mod windows;

pub use abi::{Abi, PerAbi};
pub use attributes::callbacks;
pub use handle::Kind;

#[global_allocator]
static ALLOCATOR: tutti_os::limits::Allocator = tutti_os::limits::Allocator;
