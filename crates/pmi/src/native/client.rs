//! A rank's side of Tutti's own launch protocol.

use std::io::{self, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Mutex;

use borsh::BorshDeserialize;
use tutti_os::sync::lock;

use super::connection::{Connection, authenticate, dial};
use super::protocol::{Call, Contact, Entry, Reply, Welcome, job_id, network_namespace};
use super::table::Table;
use super::{Events, names};
use crate::NodeMap;
use crate::job::{Error, Job, JobInfo, Program, Result, Spawned};

/// A rank that has claimed its place.
pub(crate) struct Client {
    contact: Contact,
    connection: Connection,
    info: JobInfo,
    parent: Option<Vec<u8>>,
    /// What was put since the last fence.
    unsent: Mutex<Vec<Entry>>,
    /// One for each fence in which anything was published.
    tables: Mutex<Vec<Table>>,
}

fn lost(error: io::Error) -> Error {
    Error(format!("lost the connection to mpirun: {error}"))
}

fn unexpected(reply: Reply) -> Error {
    match reply {
        Reply::Failed { reason } => Error(reason),
        other => Error(format!("mpirun gave an answer that does not fit the question: {other:?}")),
    }
}

fn out_of_reach(contact: &Contact, error: &io::Error) -> Error {
    let advice = match contact.file.as_deref().and_then(|file| file.parent()?.parent()) {
        Some(folder) => format!("must share the folder {0} with it (-v {0}:{0})", folder.display()),
        None => "must share with it either the network (--net=host) or a folder \
                 (mpirun --mca tmpdir_base DIR, and -v DIR:DIR)"
            .into(),
    };
    Error(format!("{} cannot reach mpirun: {error}. A rank in a container {advice}", contact.id))
}

fn refused(contact: &Contact, error: &io::Error) -> Error {
    Error(format!("mpirun did not admit {}: {error}; a rank must run as mpirun's user", contact.id))
}

/// Keeps the launcher's PMI socket, which is there for other MPIs, from the programs that this rank runs.
fn hide_pmi_socket() {
    let Some(number) = std::env::var("PMI_FD").ok().and_then(|text| text.parse::<RawFd>().ok()) else {
        return;
    };
    if number > 2 {
        // SAFETY: the descriptor is only borrowed for two calls that fail harmlessly if it is not open.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        if rustix::net::sockopt::socket_domain(socket) == Ok(rustix::net::AddressFamily::UNIX) {
            let _ = rustix::io::fcntl_setfd(socket, rustix::io::FdFlags::CLOEXEC);
        }
    }
}

impl Client {
    /// Claims the rank in `contact`, or gives `None` if another process did so first.
    pub(crate) fn join(contact: Contact) -> Result<Option<Self>> {
        let stream = match dial(&contact) {
            Ok(connected) => connected,
            // Ranks do not outlive their launcher, so this is a program that one of them left behind.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound)
                    && contact.network != 0
                    && contact.network == network_namespace() =>
            {
                return Ok(None);
            }
            Err(error) => return Err(out_of_reach(&contact, &error)),
        };
        let welcome = authenticate(&stream, &contact, false)
            .and_then(|reply| Option::<Welcome>::try_from_slice(&reply))
            .map_err(|error| refused(&contact, &error))?;
        let Some(welcome) = welcome else { return Ok(None) };
        hide_pmi_socket();
        let info = JobInfo {
            rank: contact.id.rank,
            nodes: NodeMap::parse(&welcome.nodes, welcome.size)
                .filter(|map| contact.id.rank < map.size())
                .ok_or_else(|| Error("mpirun sent a malformed map of the job's nodes".into()))?,
            appnum: welcome.appnum,
            universe_size: welcome.universe_size,
            host: welcome.host,
            secret: contact.secret.clone(),
            id: job_id(&contact.secret, contact.id.job),
            node_cpus: Some(welcome.node_cpus),
        };
        Ok(Some(Self {
            contact,
            connection: Connection::new(stream),
            info,
            parent: welcome.parent,
            unsent: Mutex::default(),
            tables: Mutex::default(),
        }))
    }

    /// Tells a launcher that is not this process's parent that the process is about to exit.
    pub(crate) fn leave(&self) {
        self.connection.finish();
    }

    /// Has a daemon that only watches the job show its reports and end, and waits for that for at most `limit`.
    pub(crate) fn end_watching(&self, limit: std::time::Duration) {
        if self.connection.tell(Call::Abort { code: 0, message: String::new() }).is_ok() {
            self.connection.await_close(limit);
        }
    }

    /// Makes a name known to the launcher's ranks, and says whether it was free there.
    pub(super) fn tell_name(&self, service: &str, port: &str) -> Result<bool> {
        Ok(self.port(Call::Publish { service: service.into(), port: port.into() })?.is_none())
    }

    fn port(&self, call: Call) -> Result<Option<String>> {
        match self.connection.ask(call).map_err(lost)? {
            Reply::Port { port } => Ok(port),
            other => Err(unexpected(other)),
        }
    }
}

impl Job for Client {
    fn protocol(&self) -> &'static str {
        "tutti"
    }

    fn info(&self) -> &JobInfo {
        &self.info
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        lock(&self.unsent).push(Entry { rank: self.info.rank, key: key.into(), value: value.into() });
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        let entries = std::mem::take(&mut *lock(&self.unsent));
        // The kernel would drop a descriptor for which there is no room, so room is made first.
        drop(tutti_os::descriptors::reserve());
        let table = match self.connection.ask(Call::Fence { entries }).map_err(lost)? {
            Reply::Done => return Ok(()),
            Reply::Table { bytes } => Table(Box::new(bytes)),
            Reply::SharedTable => {
                let sealed = self.connection.take_memory().and_then(|memory| memory.map_sealed());
                Table(Box::new(
                    sealed.map_err(|error| Error(format!("cannot map the job's addresses: {error}")))?,
                ))
            }
            other => return Err(unexpected(other)),
        };
        lock(&self.tables).push(table);
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let value = lock(&self.tables).iter().rev().find_map(|table| table.get(rank, key));
        value.ok_or_else(|| Error(format!("rank {rank} has not published `{key}`")))
    }

    fn set_active(&self, active: bool) -> Result<()> {
        self.connection.tell(Call::Active { active }).map(drop).map_err(lost)
    }

    fn notice(&self, message: &str) {
        if self.connection.tell(Call::Notice { message: message.into() }).is_err() {
            let _ = writeln!(io::stderr(), "{message}");
        }
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        // Waiting for the reply keeps peers from seeing this rank die, and reporting that as the cause.
        if self.connection.ask(Call::Abort { code, message: message.into() }).is_err() {
            let _ = writeln!(io::stderr(), "{message}");
        }
        // SAFETY: `_exit` has no preconditions. Exit handlers are skipped because they may call MPI.
        unsafe { libc::_exit(code) }
    }

    fn disconnect(&self) {
        // The launcher sees the exit itself, and later exit handlers may still have something to say.
    }

    fn parent(&self) -> Option<&[u8]> {
        self.parent.as_deref()
    }

    fn spawn(&self, programs: &[Program], parent: &[u8]) -> Result<Spawned> {
        let here = std::env::current_dir().unwrap_or_default();
        let anchor = |program: &Program| Program {
            wdir: Some(program.wdir.as_ref().map_or_else(|| here.clone(), |wdir| here.join(wdir))),
            ..program.clone()
        };
        let call = Call::Spawn { programs: programs.iter().map(anchor).collect(), parent: parent.into() };
        match self.connection.ask(call).map_err(lost)? {
            Reply::Spawned { job } => Ok(job),
            other => Err(unexpected(other)),
        }
    }

    fn publish(&self, service: &str, port: &str) -> Result<()> {
        if !self.tell_name(service, port)? {
            return Err(names::taken(service));
        }
        // An unrelated job may use the same name. It then keeps it for outsiders, and each job finds its own.
        let _ = names::publish(service, port);
        Ok(())
    }

    fn lookup(&self, service: &str) -> Result<Option<String>> {
        Ok(self.port(Call::Lookup { service: service.into() })?.or_else(|| names::lookup(service)))
    }

    fn unpublish(&self, service: &str) -> Result<bool> {
        Ok(names::unpublish(service) | self.port(Call::Unpublish { service: service.into() })?.is_some())
    }

    fn events(&self) -> Result<Option<Events>> {
        Events::open(&self.contact).map(Some).map_err(|error| out_of_reach(&self.contact, &error))
    }

    fn monitoring(&self) -> Result<()> {
        Ok(())
    }

    fn report(&self, report: &[u8]) -> bool {
        self.connection.tell(Call::Report { report: report.into() }).is_ok()
    }
}
