//! Dynamic processes. Spawning, ports and joining each give two leaders a `leader_socket`, over which their groups meet as in
//! `MPI_Intercomm_create` and exchange `addresses`.

mod addresses;
mod leader_socket;
mod name;
mod open_port;
mod ports;
mod spawn;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use addresses::AddressBook;
pub(crate) use ports::Ports;
use tutti_engine::{Comm, Engine, Rank, Result, Signal, error};
use tutti_params::{Setting, Spec};
pub use tutti_pmi::Program;

use crate::Instance;
use leader_socket::LeaderSocket;

static TIMEOUT: Setting<i64> = Setting::integer(
    "dpm_timeout",
    180,
    "How many seconds `MPI_Comm_connect` waits to be accepted, and `MPI_Comm_spawn` for the new processes to call \
     `MPI_Init`. With 0 there is no limit.",
)
.range(0, 1 << 30);

pub(crate) static SETTINGS: &[&Spec] = &[TIMEOUT.spec()];

/// Runs `work`, which blocks, on a thread of its own, so that this one can go on serving its peers.
async fn on_helper_thread<T: Send + 'static>(
    engine: &Engine,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let result = Arc::new(Signal::new(engine, None));
    let (slot, _busy) = (Arc::clone(&result), engine.suppress_deadlock_verdict());
    let thread = tutti_os::thread::spawn_quiet("tutti-meet", move || {
        let value = work();
        slot.update(|slot| *slot = Some(value));
    });
    let thread = thread.map_err(|cause| error!(Other, "cannot start a thread: {cause}"))?;
    let value = result.until(Option::take).await;
    // A panic on that thread has ended the job already.
    let _ = thread.join();
    Ok(value)
}

/// Joins `comm` to the group at the other end of the socket that its `root` makes with `open`.
fn connect_groups(comm: &Comm, root: Rank, open: impl FnOnce() -> Result<LeaderSocket>) -> Result<Arc<Comm>> {
    comm.require_intra()?;
    comm.group().member(root).map_err(|error| error!(Root, "root: {}", error.cause()))?;
    let leader_socket = (comm.rank() == root).then(open);
    let leader_link = || leader_socket.expect("only the root is asked for its socket");
    comm.engine().block_on(comm.intercomm_create(root, leader_link))
}

impl Instance {
    /// How long to wait for another job, if the caller has no limit of its own.
    fn timeout(&self) -> Option<Duration> {
        let seconds = self.engine().registry().get(&TIMEOUT);
        (seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs()))
    }

    /// `MPI_Comm_join`. Nothing is left unread in `socket`, and its flags are not changed.
    pub fn join(&self, socket: std::os::fd::BorrowedFd<'_>) -> Result<Arc<Comm>> {
        let open = || {
            let copy = socket.try_clone_to_owned();
            let copy = copy.map_err(|cause| error!(Arg, "fd cannot be used: {cause}"))?;
            rustix::net::getpeername(&copy)
                .map_err(|cause| error!(Arg, "fd is no connected socket: {cause}"))?;
            Ok(LeaderSocket::plain(self.engine(), copy))
        };
        connect_groups(self.own(), Rank(0), open)
    }
}
