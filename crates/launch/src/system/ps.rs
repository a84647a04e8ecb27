//! How `tutti ps` finds a user's jobs on a host, and asks them where their ranks are.
//!
//! Each `mpirun` listens on an abstract socket, so there is no file to clean up. Both ends check the other's user.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};
use rustix::process::geteuid;
use tutti_codec::{FRAME_LIMIT, GREETING_LIMIT, Inbox, Message, frame, std_types};
use tutti_diagnosis::RankSnapshot;
use tutti_os::secret::{Secret, to_hex};
use tutti_os::socket::is_ours;
use tutti_pmi::Program;
use tutti_pmi::native::protocol::VERSION;

use super::channel::Channel;
use super::poller::{Owner, Poller};
use crate::logic::{Head, Monitor, Survey};
use crate::monitors::{ask_status, command_line, snapshots};

const LISTENER: u32 = 0;
/// With more callers than this, the oldest is dropped.
const MOST_CALLERS: usize = 16;

/// A running job in a line.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Summary {
    /// The process of `mpirun`.
    pub pid: u32,
    /// How many ranks have not ended.
    pub ranks: u32,
    /// How many hosts it has.
    pub hosts: u32,
    /// For how long it has run.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub time: Duration,
    /// Its programs, with their arguments.
    pub command: String,
}

fn prefix() -> String {
    format!("tutti-ps-{VERSION}-{}-", geteuid().as_raw())
}

/// The surveys that callers wait for, with their results once there are any.
type Wanted = Rc<RefCell<BTreeMap<u64, (u32, Option<Vec<RankSnapshot>>)>>>;

struct Collector(Wanted);

impl Monitor for Collector {
    fn surveyed(&mut self, head: &mut Head, survey: &Survey) {
        if let Some((_, result)) = self.0.borrow_mut().get_mut(&survey.number) {
            *result = Some(snapshots(head, survey));
        }
    }
}

/// The side of `mpirun`.
pub(crate) struct PsServer {
    name: String,
    summary: Summary,
    start: Instant,
    listener: Option<UnixListener>,
    callers: BTreeMap<u32, Channel>,
    last_caller: u32,
    wanted: Wanted,
}

impl PsServer {
    /// For a job that the user knows by `pid`: that of `mpirun`, or under another launcher that of rank 0.
    pub(crate) fn new(pid: u32, secret: &Secret, programs: &[Program], hosts: usize) -> Self {
        let command = command_line(programs);
        Self {
            name: format!("{}{pid}-{}", prefix(), to_hex(&secret.derive("inquiries")[..8])),
            summary: Summary { pid, ranks: 0, hosts: hosts as u32, time: Duration::ZERO, command },
            start: Instant::now(),
            listener: None,
            callers: BTreeMap::new(),
            last_caller: LISTENER,
            wanted: Wanted::default(),
        }
    }

    /// What the head needs among its monitors.
    pub(crate) fn monitor(&self) -> Box<dyn Monitor> {
        Box::new(Collector(Rc::clone(&self.wanted)))
    }

    /// A job that cannot be listed still runs.
    pub(super) fn listen(&mut self, poller: &Poller) {
        let listen = || {
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&self.name)?)?;
            listener.set_nonblocking(true)?;
            poller.watch(&listener, (Owner::PsClient, LISTENER)).map(|()| listener)
        };
        self.listener = listen().ok();
    }

    fn accept(&mut self, poller: &Poller, head: &Head) -> io::Result<()> {
        let Some(listener) = &self.listener else { return Ok(()) };
        let (stream, _) = listener.accept()?;
        if is_ours(&stream) {
            self.last_caller += 1;
            let mut channel = Channel::new(stream, poller, (Owner::PsClient, self.last_caller))?;
            let (ranks, time) = (head.running().count() as u32, self.start.elapsed());
            channel.send(&Summary { ranks, time, ..self.summary.clone() });
            self.callers.insert(self.last_caller, channel);
            if self.callers.len() > MOST_CALLERS {
                self.callers.pop_first();
            }
        }
        Ok(())
    }

    pub(super) fn ready(&mut self, number: u32, poller: &Poller, head: &mut Head) {
        if number == LISTENER {
            // After any other failure the socket would stay readable.
            if self.accept(poller, head).is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
                self.listener = None;
            }
        } else if let Some(channel) = self.callers.get_mut(&number) {
            channel.flush();
            match channel.receive::<bool>(GREETING_LIMIT) {
                Ok(None) => {}
                Ok(Some(_)) => drop(self.wanted.borrow_mut().insert(ask_status(head), (number, None))),
                Err(_) => drop(self.callers.remove(&number)),
            }
        }
    }

    /// Passes on the surveys that are complete.
    pub(super) fn reply(&mut self) {
        for (_, (caller, result)) in
            self.wanted.borrow_mut().extract_if(.., |_, (_, result)| result.is_some())
        {
            self.callers
                .get_mut(&caller)
                .into_iter()
                .zip(result)
                .for_each(|(caller, result)| caller.send(&result));
        }
    }
}

/// The side of `tutti ps`: one of the user's jobs.
pub struct PsClient {
    /// The process of its `mpirun`.
    pub pid: u32,
    name: String,
}

impl PsClient {
    /// The jobs that the user has started on this host.
    pub fn all() -> io::Result<Vec<Self>> {
        let sockets =
            std::fs::read("/proc/net/unix").map_err(super::context("cannot read /proc/net/unix"))?;
        let (sockets, prefix) = (String::from_utf8_lossy(&sockets), prefix());
        let job = |line: &str| {
            let name = line.rsplit_once(" @")?.1;
            Some((name.strip_prefix(&prefix)?.split_once('-')?.0.parse().ok()?, name.to_owned()))
        };
        let jobs: BTreeSet<(u32, String)> = sockets.lines().filter_map(job).collect();
        Ok(jobs.into_iter().map(|(pid, name)| Self { pid, name }).collect())
    }

    /// Connects, and gives a reader of messages.
    fn call(&self, timeout: Duration) -> io::Result<(UnixStream, Inbox)> {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.name)?)?;
        if !is_ours(&stream) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        stream.set_read_timeout(Some(timeout))?;
        Ok((stream, Inbox::default()))
    }

    fn receive<T: Message>((stream, inbox): &mut (UnixStream, Inbox)) -> io::Result<T> {
        inbox.receive(&*stream, 16 * FRAME_LIMIT)
    }

    /// The job in a line. An `mpirun` that is stopped gives an error of the kind `WouldBlock`.
    pub fn summary(&self) -> io::Result<Summary> {
        Self::receive(&mut self.call(Duration::from_secs(3))?)
    }

    /// The job in a line, and where each rank is.
    pub fn ranks(&self) -> io::Result<(Summary, Vec<RankSnapshot>)> {
        let mut call = self.call(Duration::from_secs(10))?;
        let summary = Self::receive(&mut call)?;
        call.0.write_all(&frame(&true))?;
        Ok((summary, Self::receive(&mut call)?))
    }
}
