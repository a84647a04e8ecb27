//! Noticing a crash where the launcher does not: `srun --mpi=pmi2` lets the other tasks run on, and so does
//! `srun --mpi=pmix` if the task was the last on its node.
//!
//! Each rank keeps a socket open to the next on its node, which ends the job if that closes while MPI is in use. A
//! rank that is alone on its node opens its network connection to the next rank instead, whose end does the same.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use tutti_engine::{Buf, Comm, Engine, Rank, Result, Tag};
use tutti_os::reactor::Reactor;
use tutti_os::secret::to_hex;
use tutti_os::socket::{Connection, Listener};
use tutti_pmi::{Job, JobInfo};

/// If the launcher is ending the job already, it does so within this time, and knows better why.
const GRACE: Duration = Duration::from_millis(300);

/// This rank's connection to the one that watches it, if any does.
pub struct CrashWatch(Option<Connection>);

fn is_needed(job: &dyn Job) -> bool {
    job.protocol().starts_with("PMI") && job.info().nodes.size() > 1
}

fn socket_name(info: &JobInfo, rank: u32) -> String {
    format!("tutti-crash-watch-{}-{rank}", to_hex(&info.id))
}

/// The other ranks on the node of `rank`, round the ring from it.
fn neighbours(info: &JobInfo, rank: u32) -> impl DoubleEndedIterator<Item = u32> {
    let mut beside = info.nodes.ranks_beside(rank);
    let own = beside.partition_point(|&other| other < rank);
    beside.rotate_left(own);
    beside.into_iter().skip(1)
}

fn watch(reactor: &Reactor, connection: Connection, watched: u32) {
    let mut is_active = false;
    let _ = reactor.watch(connection, move |_, connection| match connection.receive(&mut [0]) {
        Ok((said, _)) => {
            is_active = said == [1];
            Continue(())
        }
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => Continue(()),
        Err(_) if is_active => {
            std::thread::sleep(GRACE);
            crate::abort(1, &format!("rank {watched} has ended without calling MPI_Finalize"))
        }
        Err(_) => Break(()),
    });
}

impl CrashWatch {
    /// The step before the job's fence. A job runs unwatched where its ranks cannot have these sockets.
    pub fn listen(job: &dyn Job, reactor: &Reactor) {
        let info = job.info();
        if let Some(watched) = neighbours(info, info.rank).next_back().filter(|_| is_needed(job))
            && let Ok(listener) = Listener::bind(&socket_name(info, info.rank), None)
        {
            let _ = reactor.watch(listener, move |reactor, listener| match listener.accept() {
                Ok(connection) if matches!(connection.peer(), Ok((true, _))) => {
                    watch(reactor, connection, watched);
                    Break(())
                }
                Ok(_) => Continue(()),
                Err(_) => Break(()),
            });
        }
    }

    /// The step after that fence.
    pub fn begin(job: &dyn Job, engine: &Arc<Engine>) -> Result<Self> {
        if !is_needed(job) {
            return Ok(Self(None));
        }
        let (info, size) = (job.info(), job.info().nodes.size());
        let (next, previous) = ((info.rank + 1) % size, (info.rank + size - 1) % size);
        let if_alone = |rank, peer| neighbours(info, rank).next().map_or(Rank(peer), |_| Rank::NULL);
        let side = |peer| (&Buf::EMPTY, peer, Tag(0));
        let greeting = Comm::world(engine, "crash-watch")
            .sendrecv(side(if_alone(info.rank, next)), side(if_alone(previous, previous)));
        greeting.into_result()?;
        let watcher = neighbours(info, info.rank).next();
        let connection = watcher.and_then(|watcher| Connection::open(&socket_name(info, watcher), None).ok());
        Ok(Self(connection.inspect(|connection| tutti_os::fork::withhold(connection))))
    }

    /// Says whether an exit of this process would fail the job.
    pub fn set_active(&self, active: bool) {
        // A watcher that has left has no use for the news.
        let _ = self.0.as_ref().map(|connection| connection.send(&[active.into()], None));
    }
}
