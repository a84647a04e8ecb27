//! The one instance of Tutti in a process: start-up, the progress thread, and the end.
//!
//! MPI's world model, each session and OpenSHMEM each hold a [`Runtime`]. The first starts the instance. It lasts
//! until the process ends, because joining a job is collective and a later session must not need that again.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod catalogue;
mod clock;
mod copies;
mod crash_report;
mod crash_watch;
mod dynamic;
mod failures;
mod finalize_barriers;
mod instance;
mod lifetime;
mod machine;
mod progress_thread;
mod responder;
mod session;
mod stdio;
mod transports;
mod world;

pub use catalogue::{Frameworks, initial_errhandler, registry, settings};
pub use dynamic::Program;
pub use finalize_barriers::{FinalizeBarrier, FinalizeBarriers, disconnect};
pub use instance::Instance;
pub use lifetime::{Runtime, ThreadLevel, abort, after_stop, before_exit, fail_alone, instance, stay_loaded};
pub use machine::explain_collectives;
pub use responder::InterfaceHooks;
pub use session::Session;
pub use transports::{Foreseen, predict_fabric};
pub use world::World;
