//! Sessions: holds on the instance that come and go, each with the job's process sets.

use tutti_engine::{Group, PeerId, Result, error};

use crate::finalize_barriers::FinalizeBarriers;
use crate::{Runtime, ThreadLevel};

/// One session. Any number of threads may use it.
pub struct Session {
    /// Whom it waits for when it ends.
    pub finalize_barriers: FinalizeBarriers,
    /// The hold.
    pub runtime: Runtime,
}

impl Session {
    /// The names of the process sets: the job, this process, and the job's ranks on this node.
    pub const PROCESS_SETS: [&str; 3] = ["mpi://WORLD", "mpi://SELF", "mpix://SHARED"];

    /// `MPI_Session_init`.
    pub fn init() -> Result<Self> {
        // SAFETY: at this level there is nothing to promise.
        let runtime = unsafe { Runtime::acquire(ThreadLevel::Multiple) }?;
        Ok(Self { finalize_barriers: FinalizeBarriers::new(runtime.engine()), runtime })
    }

    /// The members of the process set `name`.
    pub fn process_set(&self, name: &str) -> Result<Group> {
        let directory = self.runtime.engine().directory();
        let (me, job) = (directory.me(), (0..directory.job_size() as u32).map(PeerId));
        match Self::PROCESS_SETS.map(|known| known.eq_ignore_ascii_case(name)) {
            [true, _, _] => Ok(job.collect()),
            [_, true, _] => Ok([me].into_iter().collect()),
            [_, _, true] => Ok(directory.on_node().iter().copied().collect()),
            _ => {
                Err(error!(Arg, "pset_name is `{name}`, which is none of {}", Self::PROCESS_SETS.join(", ")))
            }
        }
    }

    /// `MPI_Session_finalize`. It waits until the other members of its communicators have let go of them. Dropping
    /// the session then ends its hold.
    pub fn finalize(&self) {
        self.finalize_barriers.wait_all();
    }
}
