//! Jobs under another project's launcher: `srun`, Hydra, or Open MPI's `mpirun`.
//!
//! [`detect`] works out from the environment which launcher there is. [`pmi`] and [`pmix`] speak the protocols,
//! each behind [`Launcher`], and [`job`] builds a [`crate::Job`] on that.

mod claim;
mod detect;
mod job;
mod link;
mod monitor;
mod pmi;
mod pmix;
mod slurm;

use tutti_params::{Component, Framework, Setting};

pub(crate) use detect::join;
pub use detect::predict;

use crate::{NodeMap, Result};

/// The protocols by which a rank may join.
pub(crate) static PMI: Framework = Framework::new(
    "pmi",
    "The protocols by which a process may join a job that Tutti's mpirun did not start.",
    &[
        Component::new("pmi2", 30, "PMI-2, as under `srun --mpi=pmi2`."),
        Component::new("pmi1", 20, "PMI-1, as under the Hydra launcher of MPICH and Intel MPI."),
        Component::new("pmix", 10, "PMIx, as under `srun --mpi=pmix` and Open MPI's mpirun."),
    ],
);

pub(crate) static TASK_FARM: Setting<bool> = Setting::flag(
    "pmi_task_farm",
    false,
    "Makes each process that another launcher starts, such as each task of `srun`, a one-rank job of its own.",
);

pub(crate) static MONITOR: Setting<bool> = Setting::flag(
    "pmi_monitor",
    true,
    "Whether a job of another launcher, such as `srun`, starts a daemon on each node for diagnosis and `tutti ps`.",
);

pub(crate) static PMIX_LIBRARY: Setting<String> =
    Setting::text("pmi_pmix_library", "libpmix.so.2", "The PMIx library to load: a name or a path.");

/// What a launcher says of a process when it connects.
struct Identity {
    rank: u32,
    size: u32,
    appnum: u32,
    universe_size: u32,
    /// Either every rank of a job is told this, or none is.
    nodes: Option<NodeMap>,
}

/// A protocol's operations. Any thread may call them, also while another is in a fence.
trait Launcher: Send + Sync {
    fn protocol(&self) -> &'static str;

    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    fn fence(&self) -> Result<()>;

    fn get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>>;

    /// The nodes of all `size` ranks, if the launcher can be asked for them. That may be slow, so only rank 0 does.
    fn find_nodes(&self, _size: u32) -> Option<NodeMap> {
        None
    }

    /// Asks for the end of the job. It may return.
    fn abort(&self, status: i32);

    /// Says that this process will exit, and that the job should go on.
    fn finalize(&self);

    /// Whether the launcher fails the job by itself when a process exits without [`Launcher::finalize`].
    fn notices_early_exit(&self) -> bool;
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}
