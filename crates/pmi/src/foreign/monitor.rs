//! Diagnosis under another launcher. The first rank of each node starts `tutti daemon --attach`, and these daemons form
//! the tree that `mpirun`'s would. They start no rank and signal none, and the job runs on if one fails.
//!
//! No rank waits for that tree. It waits only for its own node's daemon to listen.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use tutti_codec::{FRAME_LIMIT, encode, receive_one};

use super::Launcher;
use crate::native::client::Client;
use crate::native::connection::send;
use crate::native::own_launcher::tutti_program;
use crate::native::protocol::{Attach, Contact, Listening, Outcome, RankId, VERSION};
use crate::{Error, JobInfo, Result};

/// The [`Listening::address`] of a node's daemon, or nothing.
const KEY: &str = "job.monitor";
/// How long a daemon gets to listen.
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// The daemon that this rank has started.
pub(super) struct Daemon {
    socket: UnixStream,
    listening: Listening,
    outcome: OnceLock<Outcome>,
}

impl Daemon {
    /// Starts this node's daemon if it `is_wanted`, and publishes where it listens. For the node's first rank.
    pub fn start(launcher: &dyn Launcher, info: &JobInfo, is_wanted: bool) -> Result<io::Result<Self>> {
        let daemon = if is_wanted { Self::spawn(info) } else { Err(io::Error::other("pmi_monitor is off")) };
        let address = daemon.as_ref().ok().map(|daemon| daemon.listening.address.clone());
        launcher.put(KEY, &encode(&address))?;
        Ok(daemon)
    }

    fn spawn(info: &JobInfo) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let program = tutti_program();
        let mut command = Command::new(&program);
        command.args(["daemon", "--attach"]).env_remove("LD_PRELOAD").env_remove("LD_AUDIT");
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        command.stderr(if info.rank == 0 { Stdio::inherit() } else { Stdio::null() });
        let child = command.spawn();
        drop(command);
        // It forks and exits at once, so that the program has no child. The program's own handler may reap it first.
        let _ = child
            .map_err(|error| io::Error::other(format!("cannot start {}: {error}", program.display())))?
            .wait();
        tutti_os::fork::withhold(&socket);
        let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        let attach = Attach {
            secret: *info.secret.as_bytes(),
            size: info.nodes.size(),
            nodes: info.nodes.to_string(),
            node: info.node(),
            host: info.host.clone(),
            pid: std::process::id(),
            command: words.join(" "),
        };
        send(&socket, &VERSION)?;
        send(&socket, &attach)?;
        socket.set_read_timeout(Some(START_TIMEOUT))?;
        let listening = receive_one::<std::result::Result<Listening, String>>(&socket, FRAME_LIMIT)?;
        socket.set_read_timeout(None)?;
        Ok(Self { socket, listening: listening.map_err(io::Error::other)?, outcome: OnceLock::new() })
    }

    /// Tells it where its parent listens. A fence must come first.
    pub fn introduce_parent(&self, launcher: &dyn Launcher) -> Result<()> {
        if let Some(rank) = self.listening.parent {
            // If it has died, the job does without.
            let _ = send(&self.socket, &launcher.get(rank, KEY)?.unwrap_or_default());
        }
        Ok(())
    }

    /// Waits for it to end, and gives what it then says.
    pub fn outcome(&self) -> Outcome {
        *self.outcome.get_or_init(|| receive_one(&self.socket, FRAME_LIMIT).unwrap_or_default())
    }

    /// Says that this rank is exiting. The launcher would then kill the daemon, so this waits for any report that is due.
    pub fn leave(&self) -> Outcome {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
        if self.listening.has_final_report { self.outcome() } else { Outcome::default() }
    }
}

/// Connects this rank to its node's daemon. A fence must come between that daemon's start and this.
pub(super) fn connect(info: &JobInfo) -> Result<Client> {
    let id = RankId { job: 0, rank: info.rank };
    let contact = Contact { id, node: info.node(), network: 0, file: None, secret: info.secret.clone() };
    Client::join(contact)?.ok_or_else(|| Error("the rank is taken".into()))
}
