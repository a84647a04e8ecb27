//! The one instance of Tutti in a process: start-up, the service thread, and the end.
//!
//! MPI's world model, each session and OpenSHMEM each hold a [`Runtime`]. The first starts the instance. It lasts
//! until the process ends, because joining a job is collective and a later session must not need that again.

mod catalogue;
mod clock;
mod copies;
mod dynamic;
mod failures;
mod instance;
mod lifetime;
mod lookout;
mod service;
mod session;
mod stdio;
mod ties;
mod transports;
mod witness;
mod world;

pub use catalogue::{Frameworks, initial_errhandler, registry, settings};
pub use dynamic::Program;
pub use instance::Instance;
pub use lifetime::{Runtime, ThreadLevel, abort, after_stop, before_exit, fail_alone, instance, stay_loaded};
pub use session::Session;
pub use ties::{Tie, Ties, disconnect};
pub use transports::foresee_fabric;
pub use witness::{Informant, Reporter};
pub use world::World;
