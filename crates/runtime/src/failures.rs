//! Going on without ranks that die, under `mpirun --with-ft ulfm`. The launcher alone says who has.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tutti_engine::{Comm, Engine, Phase, Result, Runner, Status};
use tutti_os::sync::lock;
use tutti_params::Registry;
use tutti_pmi::Job;
use tutti_transport::Identity;

/// Whether the job goes on when a rank dies.
pub fn are_tolerated(registry: &Registry, job: &dyn Job) -> bool {
    registry.get(&tutti_pmi::native::SURVIVE) && job.protocol() == "tutti"
}

/// The launcher's news of other ranks, which may come before there is an engine to take it.
#[derive(Default)]
pub struct FailureNews(Mutex<Known>);

#[derive(Default)]
struct Known {
    engine: Weak<Engine>,
    dead: Vec<Identity>,
    /// Whether a rank of this job has finalized and exited.
    has_one_left: bool,
}

impl FailureNews {
    fn update(&self, change: impl FnOnce(&mut Known)) {
        let known = &mut *lock(&self.0);
        change(known);
        if let Some(engine) = known.engine.upgrade() {
            known.dead.drain(..).for_each(|dead| engine.report_failure(engine.directory().intern(dead)));
            engine.bell().ring();
        }
    }

    /// Passes the news to `engine` from now on, if the job tolerates failures.
    pub fn deliver_to(&self, engine: &Arc<Engine>, job: &dyn Job) -> Result<()> {
        let registry = engine.registry();
        if are_tolerated(registry, job) {
            let timeout = registry.get(&tutti_transport::tcp::settings::TIMEOUT) as u64;
            engine.tolerate_failures(Duration::from_secs(timeout))?;
            self.update(|known| known.engine = Arc::downgrade(engine));
        } else if registry.get(&tutti_pmi::native::SURVIVE)
            && job.info().rank == 0
            && job.info().nodes.size() > 1
        {
            job.notice(
                "mpi_ft_enable needs Tutti's mpirun; under this launcher a rank's death still ends the job",
            );
        }
        Ok(())
    }

    pub fn hear_of_death(&self, dead: Identity) {
        self.update(|known| known.dead.push(dead));
    }

    pub fn hear_of_departure(&self) {
        self.update(|known| known.has_one_left = true);
    }

    /// Waits until every rank of the job has called this, or has died.
    pub fn await_all_ranks(&self, engine: &Arc<Engine>) -> Result<()> {
        // `MPI_COMM_WORLD` may be revoked, and there this would pass for a collective call that this rank has skipped.
        let all = Comm::world(engine, "finalize");
        if !engine.tolerates_failures() {
            return engine.block_on(all.barrier());
        }
        let agreement = all.agree(0);
        let job = async {
            // Failures no longer matter.
            let _ = agreement.await;
            Ok(Status::EMPTY)
        };
        let request = all.spawn(Runner::Anyone, Box::pin(job))?;
        // A rank that has exited cannot help to finish the agreement, but it proves that all have entered it.
        let is_over = || engine.phase(request) != Ok(Phase::Active) || lock(&self.0).has_one_left;
        engine.wait_until(|| is_over().then_some(()));
        engine.free(request)
    }
}
