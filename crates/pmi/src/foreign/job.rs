//! What Tutti needs of a job and another launcher does not give: a secret, and messages shown once.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{stderr, stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};
use rustix::io::ioctl_fionread;
use tutti_os::secret::{Secret, to_hex};
use tutti_os::sync::lock;

use super::claim::{Claim, claim, digest};
use super::detect::is_under_srun;
use super::monitor::{self, Daemon};
use super::{Identity, Launcher, slurm};
use crate::local::{self, Notices};
use crate::native::Events;
use crate::native::client::Client;
use crate::native::protocol::job_id;
use crate::{Error, Job, JobInfo, NodeMap, Result};

const SECRET_KEY: &str = "job.secret";
const HOST_KEY: &str = "job.host";
const NODES_KEY: &str = "job.nodes";
const NODES_BY_HOST_KEY: &str = "job.hosts";
const AFFINITY_KEY: &str = "job.affinity";
const NODE_CPUS_KEY: &str = "job.cpus";
const NOTICES_KEY: &str = "job.notices";
/// How long a launcher gets to act on an abort. An exit before that would look to it like a crash.
const ABORT_GRACE: Duration = Duration::from_secs(1);
/// `srun` drops the output that is on its way to it when a task is killed, and acknowledges none. So the message that
/// explains an abort gets this long.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);
/// How long the daemons get to show their reports, before the launcher hears of a failure and kills them.
const REPORT_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Foreign {
    launcher: Box<dyn Launcher>,
    info: JobInfo,
    /// The daemon that this rank has started, or why it could not, if it is its node's first.
    daemon: Option<std::io::Result<Daemon>>,
    /// The connection to the node's daemon, from the first fence on.
    monitor: OnceLock<Result<Client>>,
    /// Under `srun` it takes many look-ups, so it is worked out only for a program that asks.
    appnum: OnceLock<u32>,
    /// The process that joined. Its forks must leave the connection alone.
    process: u32,
    active: AtomicBool,
    disconnected: AtomicBool,
    notices: Notices,
    /// The notices from before the first fence, which shows whether rank 0 has given the same.
    early_notices: Mutex<Option<Vec<String>>>,
    /// The rank's place, and each message that this rank has shown for its node.
    claims: Mutex<Vec<Claim>>,
}

impl Foreign {
    /// Agrees on the secret and the nodes with the other ranks, which takes one fence.
    pub fn start(
        launcher: Box<dyn Launcher>,
        identity: Identity,
        place: Option<Claim>,
        is_monitored: bool,
    ) -> Result<Self> {
        let Identity { rank, size, appnum, universe_size, nodes } = identity;
        if rank >= size {
            return Err(Error(format!("the launcher calls this process rank {rank} of a job of {size}")));
        }
        let host = tutti_os::host::name();
        if rank == 0 {
            launcher.put(SECRET_KEY, local::draw_secret()?.as_bytes())?;
        }
        if nodes.is_none() {
            launcher.put(HOST_KEY, host.as_bytes())?;
            if rank == 0 {
                launcher.put(
                    NODES_KEY,
                    launcher.find_nodes(size).map_or("?".into(), |map| map.to_string()).as_bytes(),
                )?;
            }
        }
        launcher.put(AFFINITY_KEY, &tutti_os::cpus::allowed_mask())?;
        let is_under_srun = is_under_srun();
        if is_under_srun {
            slurm::describe_task(&*launcher, rank, size)?;
        }
        launcher.fence()?;
        let secret = require(&*launcher, 0, SECRET_KEY)?.try_into().map(Secret::from_bytes);
        let secret = secret.map_err(|_| Error("the launcher damaged the job's secret".to_owned()))?;
        let nodes = nodes.map_or_else(|| nodes_from_rank_0(&*launcher, rank, size), Ok)?;
        let beside = nodes.ranks_beside(rank);
        if beside[0] == rank {
            launcher.put(NODE_CPUS_KEY, &count_cpus(&*launcher, beside.into_iter())?.to_le_bytes())?;
        }
        let slots = if is_under_srun { slurm::slots() } else { 0 };
        let (id, universe_size) = (job_id(&secret, 0), universe_size.max(size).max(slots));
        let info = JobInfo { rank, nodes, appnum, universe_size, host, secret, id, node_cpus: None };
        let daemon = (info.first_on_node() == rank).then(|| Daemon::start(&*launcher, &info, is_monitored));
        Ok(Self {
            daemon: daemon.transpose()?,
            monitor: OnceLock::new(),
            launcher,
            info,
            appnum: if is_under_srun && appnum == 0 { OnceLock::new() } else { appnum.into() },
            process: std::process::id(),
            active: AtomicBool::new(false),
            disconnected: AtomicBool::new(false),
            notices: Notices::default(),
            early_notices: Mutex::new(Some(Vec::new())),
            claims: Mutex::new(place.into_iter().collect()),
        })
    }

    fn daemon(&self) -> Option<&Daemon> {
        self.daemon.as_ref()?.as_ref().ok()
    }

    fn client(&self) -> Option<&Client> {
        self.monitor.get()?.as_ref().ok()
    }

    /// These launchers merge no messages, so the first rank of a node to claim one shows it.
    fn show_once_per_node(&self, message: &str) {
        if let Some(claim) = claim(&format!("{} {message}", to_hex(&self.info.id))) {
            lock(&self.claims).push(claim);
            self.notices.show(message);
        }
    }

    fn end_job(&self, status: i32) {
        // Hydra drops what it has not read by the time of an abort.
        let is_unread = |stream: BorrowedFd| {
            fstat(stream).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo())
                && ioctl_fionread(stream).is_ok_and(|bytes| bytes > 0)
        };
        let deadline = Instant::now() + ABORT_GRACE / 2;
        while (is_unread(stdout().as_fd()) || is_unread(stderr().as_fd())) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(OUTPUT_GRACE);
        self.launcher.abort(status);
        std::thread::sleep(ABORT_GRACE);
    }

    fn show_early_notices(&self) {
        let early = lock(&self.early_notices).take();
        early.iter().flatten().for_each(|message| self.show_once_per_node(message));
    }
}

impl Job for Foreign {
    fn protocol(&self) -> &'static str {
        self.launcher.protocol()
    }

    fn info(&self) -> &JobInfo {
        &self.info
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.launcher.put(key, value)
    }

    fn fence(&self) -> Result<()> {
        let Some(early) = lock(&self.early_notices).take() else { return self.launcher.fence() };
        if self.info.rank == 0 {
            self.put(
                NOTICES_KEY,
                early.iter().map(|message| digest(message)).collect::<String>().as_bytes(),
            )?;
        }
        self.launcher.fence()?;
        self.daemon().map(|daemon| daemon.introduce_parent(&*self.launcher)).transpose()?;
        self.monitor.get_or_init(|| match &self.daemon {
            Some(Err(why)) => Err(Error(format!("host {} has no daemon for them: {why}", self.info.host))),
            _ => monitor::connect(&self.info).map_err(|_| Error("some ranks have no daemon for them".into())),
        });
        if self.info.rank != 0 && !early.is_empty() {
            let shown = self.get(0, NOTICES_KEY)?;
            let is_news = |message: &&String| !String::from_utf8_lossy(&shown).contains(&digest(message));
            early.iter().filter(is_news).for_each(|message| self.show_once_per_node(message));
        }
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        require(&*self.launcher, rank, key)
    }

    fn appnum(&self) -> u32 {
        let JobInfo { rank, nodes, .. } = &self.info;
        *self.appnum.get_or_init(|| {
            slurm::appnum(&*self.launcher, *rank, nodes.size()).unwrap_or_else(|error| {
                self.notice(&format!("MPI_APPNUM is not known, and reads as 0: {error}"));
                0
            })
        })
    }

    fn node_cpus(&self) -> Option<u32> {
        let first = self.info.first_on_node();
        let count = u32::from_le_bytes(self.get(first, NODE_CPUS_KEY).ok()?.try_into().ok()?);
        Some(count).filter(|&count| count > 0)
    }

    fn set_active(&self, active: bool) -> Result<()> {
        self.active.store(active, Relaxed);
        // The job does not depend on the daemon.
        let _ = self.client().map(|client| client.set_active(active));
        Ok(())
    }

    fn notice(&self, message: &str) {
        let is_early =
            lock(&self.early_notices).as_mut().map(|early| early.push(message.to_owned())).is_some();
        if !is_early || self.info.rank == 0 {
            self.show_once_per_node(message);
        }
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        if self.process == std::process::id() && !self.disconnected.swap(true, Relaxed) {
            local::flush_output();
            self.show_early_notices();
            // Ranks often fail together. The first of a node speaks, and the others give it time to end them.
            let first = claim(&format!("{} aborts", to_hex(&self.info.id)));
            if first.is_none() {
                std::thread::sleep(ABORT_GRACE);
            }
            self.notices.show(message);
            self.client().inspect(|client| client.end_watching(REPORT_GRACE));
            self.end_job(local::exit_status(code));
        }
        self.notices.show(message);
        local::exit(code)
    }

    fn disconnect(&self) {
        if self.process != std::process::id() || self.disconnected.swap(true, Relaxed) {
            return;
        }
        self.show_early_notices();
        if !self.active.load(Relaxed) {
            self.client().inspect(|client| client.leave());
            let status = self.daemon().map_or(0, |daemon| daemon.leave().status);
            self.launcher.finalize();
            if status != 0 {
                local::exit(status.into());
            }
            return;
        }
        local::flush_output();
        let JobInfo { rank, host, .. } = &self.info;
        self.notices.show(&format!("rank {rank} on {host} exited without calling MPI_Finalize"));
        self.client().inspect(|client| client.end_watching(REPORT_GRACE));
        if !self.launcher.notices_early_exit() {
            self.end_job(1);
        }
    }

    fn events(&self) -> Result<Option<Events>> {
        Ok(self.client().and_then(|client| client.events().ok()?))
    }

    fn lose_events(&self) {
        if let Some(outcome) = self.daemon().map(Daemon::outcome).filter(|outcome| outcome.ends_the_job) {
            self.abort(outcome.status.into(), "");
        }
    }

    fn monitoring(&self) -> Result<()> {
        match self.monitor.get() {
            Some(Err(why)) => Err(Error(why.0.clone())),
            _ => Ok(()),
        }
    }

    fn report(&self, report: &[u8]) -> bool {
        self.client().is_some_and(|client| client.report(report))
    }

    fn await_reports(&self) {
        if let Some(client) = self.client() {
            client.end_watching(REPORT_GRACE);
            std::thread::sleep(OUTPUT_GRACE);
        }
    }
}

fn require(launcher: &dyn Launcher, rank: u32, key: &str) -> Result<Vec<u8>> {
    launcher.get(rank, key)?.ok_or_else(|| local::not_published(rank, key))
}

/// The nodes as rank 0 found them. If the launcher did not tell it, it compares host names, which takes a fence.
fn nodes_from_rank_0(launcher: &dyn Launcher, rank: u32, size: u32) -> Result<NodeMap> {
    let read = |key| Ok(NodeMap::parse(&String::from_utf8_lossy(&require(launcher, 0, key)?), size));
    if let Some(map) = read(NODES_KEY)? {
        return Ok(map);
    }
    if rank == 0 {
        let hosts = (0..size).map(|it| require(launcher, it, HOST_KEY)).collect::<Result<_>>()?;
        launcher.put(NODES_BY_HOST_KEY, number_from_zero(hosts).to_string().as_bytes())?;
    }
    launcher.fence()?;
    read(NODES_BY_HOST_KEY)?
        .ok_or_else(|| Error("the launcher damaged the map of the job's nodes".to_owned()))
}

/// How many CPUs `ranks` have between them.
fn count_cpus(launcher: &dyn Launcher, ranks: impl Iterator<Item = u32>) -> Result<u32> {
    let mut all = Vec::<u8>::new();
    for rank in ranks {
        let mask = require(launcher, rank, AFFINITY_KEY)?;
        all.resize(all.len().max(mask.len()), 0);
        all.iter_mut().zip(mask).for_each(|(all, own)| *all |= own);
    }
    Ok(all.iter().map(|byte| byte.count_ones()).sum())
}

/// Numbers the ranks' nodes, which have these `labels`, in the order in which they first appear.
pub(super) fn number_from_zero<T: Eq + Hash>(labels: Vec<T>) -> NodeMap {
    let mut numbers = HashMap::new();
    let number = |label| {
        let next = numbers.len() as u32;
        *numbers.entry(label).or_insert(next)
    };
    NodeMap::new(&labels.into_iter().map(number).collect::<Vec<_>>())
}
