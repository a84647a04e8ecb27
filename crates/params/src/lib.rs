//! Tutti's typed settings and component lifetimes.
//!
//! A crate declares each of its tunables as a static [`Setting`], and lists them in `SETTINGS`. A
//! [`Registry`] keeps what the user said and where. It keeps that apart from the declarations, so no order
//! of registering and deregistering can lose a value or move an index.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

#![forbid(unsafe_code)]

mod counted;
mod file;
mod framework;
#[cfg(test)]
mod fuzz;
mod handover;
pub mod launcher;
mod open_mpi;
mod registry;
pub mod report;
mod setting;
mod source;
pub mod text;
mod value;
pub mod verbose;

pub use counted::{Counted, Reference};
pub use framework::{Component, Framework, Selection};
pub use registry::{Description, Registry, Undeclared};
pub use setting::{Kind, Setting, Spec, Typed};
pub use source::Source;
pub use value::{Value, parse_flag};

/// See the help. Both the launcher and the library read it.
pub static ENCRYPT: Setting<bool> = Setting::flag(
    "mpi_encrypt",
    false,
    "Whether all that Tutti sends between hosts is encrypted and authenticated. Only TCP can be used then.",
);

/// The settings of this crate. [`Registry::from_environment`] registers them.
pub static SETTINGS: &[&Spec] = &[ENCRYPT.spec(), report::SHOW.spec(), verbose::VERBOSE.spec()];

/// A bad value or file. The text says where it came from and what is allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The result of reading settings.
pub type Result<T> = std::result::Result<T, Error>;
