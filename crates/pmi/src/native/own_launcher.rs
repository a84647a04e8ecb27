//! A process that Tutti's launcher did not start, and that starts one of its own when it first spawns a job.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, OnceLock};

use tutti_os::secret::Secret;
use tutti_os::sync::lock;

use super::Events;
use super::client::Client;
use super::connection::send;
use super::protocol::{Contact, RankId, TASK_VARIABLE, VERSION};
use crate::job::{Error, Job, JobInfo, Program, Result, Spawned};

/// What a process is that starts its own launcher.
#[derive(Clone, Copy, PartialEq)]
pub enum Starter {
    /// The one rank of a job that no launcher started.
    Singleton,
    /// A rank under another project's launcher. Each such rank that spawns has a launcher to itself.
    Task,
}

/// Gives `job` the ability to spawn.
pub fn with_own_launcher(job: Box<dyn Job>, starter: Starter) -> Box<dyn Job> {
    let (client, launcher, names) = Default::default();
    Box::new(WithOwnLauncher { job: job.into(), starter, client, launcher, names })
}

struct WithOwnLauncher {
    job: Arc<dyn Job>,
    starter: Starter,
    client: OnceLock<Client>,
    launcher: Mutex<Option<Child>>,
    /// The names that were published before there was a launcher to tell.
    names: Mutex<HashMap<String, String>>,
}

/// The `tutti` program that was installed with this library, or else the one in `PATH`.
pub(crate) fn tutti_program() -> PathBuf {
    let here = tutti_program as *const () as usize;
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let library = maps.lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&here).then_some(Path::new(&line[line.find('/')?..]))
    });
    let mut beside = library.into_iter().flat_map(Path::ancestors).map(|folder| folder.join("bin/tutti"));
    beside.find(|program| program.is_file()).unwrap_or_else(|| "tutti".into())
}

impl WithOwnLauncher {
    fn launcher(&self) -> Result<&Client> {
        let mut launcher = lock(&self.launcher);
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        // The ids of the launcher's jobs and sockets come from its secret, so no two ranks may give the same.
        let JobInfo { secret, rank, .. } = self.info();
        let secret = match self.starter {
            Starter::Singleton => secret.clone(),
            Starter::Task => Secret::from_bytes(secret.prove(&[b"own launcher", &rank.to_le_bytes()])),
        };
        let program = tutti_program();
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            send(&ours, &(VERSION, *secret.as_bytes()))?;
            let mut command = Command::new(&program);
            command
                .args(["daemon", "--adopt"])
                .envs((self.starter == Starter::Task).then_some((TASK_VARIABLE, "1")));
            io::Result::Ok((ours, command.stdin(OwnedFd::from(theirs)).spawn()?))
        };
        let (mut ours, mut child) = start().map_err(|error| {
            Error(format!(
                "cannot start {} to launch the new processes: {error}; put Tutti's bin folder in PATH, \
                 or start this program with mpirun",
                program.display()
            ))
        })?;
        // It sends one byte when it is ready.
        if ours.read_exact(&mut [0]).is_err() {
            let _ = child.wait();
            return Err(Error(
                "the launcher of the new processes has failed, and says why on standard error".into(),
            ));
        }
        *launcher = Some(child);
        if self.starter == Starter::Task {
            self.abort_on_failure(ours)?;
        }
        let contact = Contact { id: RankId { job: 0, rank: 0 }, node: 0, network: 0, file: None, secret };
        let client =
            Client::join(contact)?.ok_or_else(|| Error("the new launcher refused its starter".into()))?;
        let mut names = lock(&self.names);
        names.drain().try_for_each(|(service, port)| client.tell_name(&service, &port).map(drop))?;
        Ok(self.client.get_or_init(|| client))
    }

    /// Ends this job when a spawned one has failed, for which the launcher sends the exit status on `socket`.
    fn abort_on_failure(&self, mut socket: UnixStream) -> Result<()> {
        let job = Arc::clone(&self.job);
        let watch = move || {
            let mut status = [0];
            if socket.read_exact(&mut status).is_ok() {
                job.abort(status[0].into(), "");
            }
        };
        let thread = tutti_os::thread::spawn_quiet("tutti-spawner", watch);
        thread.map(drop).map_err(|error| Error(format!("cannot start a thread: {error}")))
    }

    /// Whoever ends every process that there is. The launcher of a task ends its own when the task is gone.
    fn widest(&self) -> &dyn Job {
        self.client.get().filter(|_| self.starter == Starter::Singleton).map_or(&*self.job, |client| client)
    }

    /// Whoever knows the most names.
    fn name_server(&self) -> &dyn Job {
        self.client.get().map_or(&*self.job, |client| client)
    }
}

impl Job for WithOwnLauncher {
    fn protocol(&self) -> &'static str {
        self.job.protocol()
    }

    fn info(&self) -> &JobInfo {
        self.job.info()
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.job.put(key, value)
    }

    fn fence(&self) -> Result<()> {
        self.job.fence()
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        self.job.get(rank, key)
    }

    fn set_active(&self, active: bool) -> Result<()> {
        self.job.set_active(active)?;
        self.client.get().map_or(Ok(()), |client| client.set_active(active))
    }

    fn notice(&self, message: &str) {
        self.widest().notice(message);
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        self.widest().abort(code, message)
    }

    fn disconnect(&self) {
        // As under mpirun, the command is over only when the spawned processes have ended too.
        if let (Some(client), Some(mut launcher)) = (self.client.get(), lock(&self.launcher).take()) {
            client.leave();
            let _ = launcher.wait();
        }
        self.job.disconnect();
    }

    fn appnum(&self) -> u32 {
        self.job.appnum()
    }

    fn node_cpus(&self) -> Option<u32> {
        self.job.node_cpus()
    }

    fn spawner_node(&self) -> u32 {
        0
    }

    fn publish(&self, service: &str, port: &str) -> Result<()> {
        let mut names = lock(&self.names);
        self.name_server().publish(service, port)?;
        names.extend(self.client.get().is_none().then(|| (service.to_owned(), port.to_owned())));
        Ok(())
    }

    fn lookup(&self, service: &str) -> Result<Option<String>> {
        self.name_server().lookup(service)
    }

    fn unpublish(&self, service: &str) -> Result<bool> {
        lock(&self.names).remove(service);
        self.name_server().unpublish(service)
    }

    fn events(&self) -> Result<Option<Events>> {
        self.job.events()
    }

    fn lose_events(&self) {
        self.job.lose_events();
    }

    fn monitoring(&self) -> Result<()> {
        self.job.monitoring()
    }

    fn report(&self, report: &[u8]) -> bool {
        self.job.report(report)
    }

    fn await_reports(&self) {
        self.job.await_reports();
    }

    fn spawn(&self, programs: &[Program], parent: &[u8]) -> Result<Spawned> {
        self.launcher()?.spawn(programs, parent)
    }
}
