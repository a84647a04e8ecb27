//! The launcher's dealings with Linux: processes, pipes and sockets, in the service of [`crate::logic`].
//!
//! On each host there are two processes. The [`watchdog`] is the one that the user or the agent started. Its
//! child, the [`supervisor`], starts the ranks and runs the event loop. Whichever outlives the other cleans up.

mod agent;
pub(crate) mod attached;
mod binding;
mod calls;
mod channel;
pub(crate) mod console;
mod environment;
pub(crate) mod handshake;
pub(crate) mod head_driver;
mod image;
mod input;
pub(crate) mod limits;
mod links;
pub(crate) mod mpir;
pub(crate) mod network;
mod output;
mod pmi;
mod poller;
mod process;
pub(crate) mod ps;
mod ranks;
mod signals;
pub(crate) mod slurm;
pub(crate) mod supervisor;
pub(crate) mod terminal;
pub(crate) mod watchdog;

use std::fmt::Display;
use std::io;

/// Puts what was being done in front of an error.
pub(crate) fn context(doing: impl Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{doing}: {}", plain(&error)))
}

/// An error's text, without the number that Rust appends, and with the limit that caused it.
pub(crate) fn plain(error: &io::Error) -> String {
    limits::explain(&error.to_string())
}
