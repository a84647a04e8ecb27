//! How a Tutti process finds its job: who it is, who else there is, and a small key-value store.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod agreement;
mod foreign;
mod job;
mod local;
pub mod native;
pub mod server;
mod singleton;
pub mod wire;

use tutti_params::{Registry, Spec};

use native::Starter;

pub use agreement::first_objection;
pub use foreign::predict;
pub use job::{Error, Job, JobInfo, Program, Result, Spawned};
pub use singleton::Singleton;
pub use tutti_placement::NodeMap;

/// The settings of this crate.
pub static SETTINGS: &[&Spec] = &[
    native::SURVIVE.spec(),
    native::TMPDIR_BASE.spec(),
    foreign::PMI.spec(),
    foreign::MONITOR.spec(),
    foreign::TASK_FARM.spec(),
    foreign::PMIX_LIBRARY.spec(),
];

/// Finds the launcher that started this process, and joins its job. Call it once in a process.
pub fn join(registry: &Registry) -> Result<Box<dyn Job>> {
    if let Some(job) = native::join(registry)? {
        return Ok(job);
    }
    // Whatever else the environment says under Tutti's launcher describes that launcher's own place.
    if !native::launched()
        && let Some(job) = foreign::join(registry)?
    {
        return Ok(native::with_own_launcher(job, Starter::Task));
    }
    Ok(native::with_own_launcher(Box::new(Singleton::new()?), Starter::Singleton))
}
