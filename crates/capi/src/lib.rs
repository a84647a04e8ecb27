//! Tutti's C interface. `README.md` beside this crate explains how a call gets from C to its logic.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

// The standard fixes the number of parameters.
#![allow(clippy::too_many_arguments)]

pub mod abi;
pub mod arguments;
pub mod attributes;
pub mod buffers;
pub mod call;
pub mod collectives;
pub mod communicators;
pub mod constructors;
pub mod conversions;
pub mod cxx;
pub mod datatypes;
mod duties;
pub mod entry;
pub mod environment;
pub mod errors;
mod export;
pub mod failures;
pub mod files;
mod forked;
pub mod fortran;
#[rustfmt::skip]
pub mod generated;
pub mod groups;
pub mod handle;
pub mod holder;
pub mod info;
pub mod instance;
pub mod languages;
pub mod messages;
pub mod objects;
mod observe;
pub mod operations;
pub mod processes;
pub mod requests;
pub mod send_buffer;
pub mod tools;
pub mod topologies;
pub mod windows;

pub use abi::{Abi, Kind, PerAbi};
pub use attributes::callbacks;
pub use export::{is_loaded, load, report_panics, size_of_open_mpi_object};
pub use tutti_os::limits::Allocator;
