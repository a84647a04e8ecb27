//! The world model: `MPI_Init` and `MPI_Finalize`, which a process goes through once.

use std::sync::Arc;

use tutti_engine::{Comm, Result};

use crate::{FinalizeBarriers, Runtime, ThreadLevel};

/// The world model's hold on the instance, and its two communicators.
pub struct World {
    /// `MPI_COMM_WORLD`.
    pub world: Arc<Comm>,
    /// `MPI_COMM_SELF`.
    pub own: Arc<Comm>,
    /// The communicator to this job's parents, if it was spawned. Whoever takes it must add a finalize barrier for it.
    pub parent: Option<Arc<Comm>>,
    /// Whom it waits for when it ends, besides the job's own ranks.
    pub finalize_barriers: FinalizeBarriers,
    /// The hold.
    pub runtime: Runtime,
}

impl World {
    /// `MPI_Init_thread`. Every level is provided as asked.
    ///
    /// # Safety
    /// As for [`Runtime::acquire`].
    pub unsafe fn init(threads: ThreadLevel) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        let runtime = unsafe { Runtime::acquire(threads) }?;
        let world = Comm::world(runtime.engine(), "world");
        let (parent, finalize_barriers) =
            (runtime.meet_parents(&world)?, FinalizeBarriers::new(runtime.engine()));
        Ok(Self { world, own: runtime.own().dup(), parent, finalize_barriers, runtime })
    }

    /// `MPI_Finalize`. It waits for every connected process, so that none leaves while another still needs it.
    pub fn finalize(self) -> Result<()> {
        self.finalize_barriers.wait_all();
        self.runtime.failure_news.await_all_ranks(self.runtime.engine())
    }
}
