//! The processes of this host's ranks: starting them, signalling them, and telling when they are gone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use tutti_pmi::native::protocol::TASK_VARIABLE;

use super::binding::Binder;
use super::calls::Calls;
use super::input::Input;
use super::output::Output;
use super::pmi::Pmi;
use super::process::Process;
use super::{environment, image, limits, plain, signals, terminal};
use crate::Setup;
use crate::logic::message::{self, Config, End, Failure, Plan, Stage, Up};
use crate::logic::{ENDING_SIGNALS, Node, RankId};

/// How long a wrapper gets to exit, and so to say what happened, after the MPI program in it has gone.
const WRAPPER_GRACE: Duration = Duration::from_millis(500);
/// How long the process that started this launcher gets to call it.
const ADOPTION_GRACE: Duration = Duration::from_secs(60);
/// How long a signal that ends a rank is held back at most, so that output is not lost with the rank.
const FLUSH_GRACE: Duration = Duration::from_millis(500);

/// What a new rank is connected to.
pub(super) struct RankEndpoints<'a> {
    pub(super) node: &'a mut Node,
    pub(super) calls: &'a Calls,
    pub(super) output: &'a mut Output,
    pub(super) input: &'a mut Input,
    pub(super) pmi: &'a mut Pmi,
}

pub(super) struct Ranks<'a> {
    setup: &'a Setup,
    config: &'a Config,
    index: u32,
    binder: Binder,
    pids: HashMap<RankId, i32>,
    ids: HashMap<i32, RankId>,
    /// Ranks whose first process has been reaped.
    leaderless: Vec<(RankId, End)>,
    /// Ranks that have time to act on a signal.
    asked_to_end: HashSet<RankId>,
    /// The signals that are held back, and until when.
    deferred: HashMap<RankId, (i32, Instant)>,
    /// The rank that is not a child but the launcher's starter, and its pid once it has called.
    adopted: Option<(RankId, i32)>,
    /// Ranks whose MPI program is gone, and when they count as ended even if their wrapper runs on.
    vanishing: HashMap<RankId, Instant>,
}

impl<'a> Ranks<'a> {
    pub(super) fn new(setup: &'a Setup, config: &'a Config, index: u32) -> Self {
        Self {
            setup,
            config,
            index,
            binder: Binder::new(),
            pids: HashMap::new(),
            ids: HashMap::new(),
            leaderless: Vec::new(),
            asked_to_end: HashSet::new(),
            deferred: HashMap::new(),
            adopted: None,
            vanishing: HashMap::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.pids.len()
    }

    pub(super) fn node_cpus(&self) -> u32 {
        self.binder.cpus_in_use()
    }

    fn host(&self) -> &str {
        &self.config.hosts[self.index as usize]
    }

    /// Starts this node's ranks of a job, and tells the head how that went.
    pub(super) fn launch(&mut self, plan: &Plan, endpoints: &mut RankEndpoints) {
        let ids: Vec<_> =
            plan.ranks_on(self.index).into_iter().map(|rank| RankId { job: plan.job, rank }).collect();
        if plan.adopted {
            self.adopted = Some((ids[0], 0));
            self.vanishing.insert(ids[0], Instant::now() + ADOPTION_GRACE);
            // The process waits for this before it calls. If it has gone, its time runs out.
            let _ = rustix::io::write(io::stdin(), &[0]);
            return endpoints.node.send(Up::Started { job: plan.job, failure: None, pids: Vec::new() });
        }
        let failure = self.start_all(plan, &ids, endpoints).err();
        let pids = ids.iter().filter_map(|id| Some((id.rank, *self.pids.get(id)?))).collect();
        endpoints.node.send(Up::Started { job: plan.job, failure, pids });
        for &id in ids.iter().filter(|id| !self.pids.contains_key(id)) {
            endpoints.node.exited(id, End::Vanished);
        }
    }

    fn start_all(
        &mut self,
        plan: &Plan,
        ids: &[RankId],
        endpoints: &mut RankEndpoints,
    ) -> Result<(), Failure> {
        let host = self.host().to_owned();
        let general = |reason| Failure { status: 1, reason: format!("on host {host}, {reason}") };
        let null = File::open("/dev/null")
            .map_err(|error| general(format!("cannot open /dev/null: {}", plain(&error))))?;
        self.reserve_descriptors(ids.len(), &null);
        let bindings = self.binder.bind(self.config, plan, ids, &host, endpoints.node);
        let bindings = bindings.map_err(|error| general(error.0))?;
        let base = environment::base(self.config, self.index != 0);
        let gpus = environment::gpus(self.config, &base, &bindings).map_err(|error| general(error.0))?;
        let mut images = HashMap::new();
        for appnum in ids.iter().map(|id| plan.appnum(id.rank)).collect::<BTreeSet<_>>() {
            let withheld = self.config.withheld.get(appnum).filter(|_| plan.job == 0);
            let mut variables = environment::without(&base, withheld, self.index != 0);
            gpus.first().inspect(|(name, _)| _ = variables.remove(std::ffi::OsStr::new(name)));
            let (program, size) = (&plan.layout.programs[appnum], plan.layout.nodes.len());
            let image = image::prepare(self.setup, self.config, &host, program, size, variables)?;
            let wants_terminal =
                self.config.terminals.unwrap_or_else(|| terminal::is_interpreted(program, &image));
            images.insert(appnum, (image, wants_terminal));
        }
        for (local_rank, (&id, cpus)) in ids.iter().zip(&bindings).enumerate() {
            let (appnum, size) = (plan.appnum(id.rank), plan.layout.nodes.len());
            let &(ref image, wants_terminal) = &images[&appnum];
            let mut start = || {
                let identity = environment::identity(
                    (id.rank, size),
                    (local_rank, ids.len()),
                    plan.layout.universe_size,
                );
                let (socket, pmi) = endpoints.pmi.open(plan, id)?;
                let mut own = environment::encode(identity.chain(pmi).chain(gpus.get(local_rank).cloned()))?;
                own.extend(environment::encode(environment::contact(&endpoints.calls.contact(id)))?);
                let is_direct = self.index == 0 && plan.input == message::Input::Rank { rank: id.rank };
                let piped = (plan.input.reaches(id.rank) && !is_direct)
                    .then(|| endpoints.input.open(id.rank))
                    .transpose()?;
                let (direct, ([out, err], has_terminal)) =
                    (io::stdin(), endpoints.output.open(id, wants_terminal)?);
                if wants_terminal && !has_terminal {
                    own.extend(terminal::substitute(image));
                }
                let stdin =
                    piped.as_ref().map_or(if is_direct { direct.as_fd() } else { null.as_fd() }, AsFd::as_fd);
                let process = Process {
                    program: image.path.as_os_str(),
                    arguments: &image.arguments,
                    environment: image.environment.iter().chain(&own).collect(),
                    directory: Some(&image.directory),
                    stdio: [stdin, out.as_fd(), err.as_fd()],
                    inherited: Some(socket.as_fd()),
                    cpus: cpus.as_deref(),
                    descriptor_limit: *limits::GIVEN_DESCRIPTORS,
                };
                process.start()
            };
            let pid = start().map_err(|error| match error.kind() {
                // The file itself has been found.
                io::ErrorKind::NotFound => io::Error::other("its interpreter or dynamic loader is missing"),
                _ => error,
            });
            let pid = pid.map_err(|error| image::cannot_run(&host, &plan.layout.programs[appnum], &error))?;
            self.pids.insert(id, pid);
            self.ids.insert(pid, id);
        }
        Ok(())
    }

    fn reserve_descriptors(&self, ranks: usize, any: &File) {
        let needed = limits::descriptors_for((self.count() + ranks) as u64);
        // Once there is a second thread, the kernel takes milliseconds each time that it grows the table.
        let _ = rustix::io::fcntl_dupfd_cloexec(any, needed as i32 - 1);
    }

    /// Notes that process `pid` has claimed `id`, and says whether that is the launcher's own child.
    pub(super) fn claimed(&mut self, id: RankId, pid: i32, node: &mut Node) -> bool {
        if let Some(adopted) = self.adopted.as_mut().filter(|adopted| adopted.0 == id) {
            adopted.1 = pid;
            self.vanishing.remove(&id);
            node.advance(id, Stage::Active);
        }
        if self.config.is_attached {
            node.advance(id, Stage::Active);
        }
        self.pids.get(&id) == Some(&pid)
    }

    /// Notes that the MPI program of `id` has gone.
    pub(super) fn hung_up(&mut self, id: RankId, node: &mut Node) {
        let has_finalized = node.stage(id) == Some(Stage::Finalized);
        if self.config.is_attached || self.adopted.take_if(|adopted| adopted.0 == id).is_some() {
            node.exited(id, if has_finalized { End::Exit { status: 0 } } else { End::Vanished });
        } else if !has_finalized && self.pids.contains_key(&id) && !self.asked_to_end.contains(&id) {
            self.vanishing.insert(id, Instant::now() + WRAPPER_GRACE);
        }
    }

    /// Notes the end of a child process, and says whether it was a rank's.
    pub(super) fn reaped(&mut self, pid: i32, end: End) -> bool {
        self.ids.remove(&pid).map(|id| self.leaderless.push((id, end))).is_some()
    }

    /// The ranks that have ended, in that order. A wrapper may die at once of a signal that the program in it is
    /// still acting on, so a rank that was asked to end lasts as long as its process group.
    pub(super) fn ended(&mut self) -> Vec<(RankId, End)> {
        let is_over = |(id, _): &mut (RankId, End)| {
            !self.asked_to_end.contains(id) || !signals::send(-self.pids[id], 0)
        };
        let ended: Vec<_> = self.leaderless.extract_if(.., is_over).collect();
        for (id, _) in &ended {
            self.pids.remove(id);
            self.vanishing.remove(id);
        }
        ended
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.vanishing.values().copied().chain(self.deferred.values().map(|&(_, until)| until)).min()
    }

    /// The ranks that have been gone for too long to wait for their wrappers.
    pub(super) fn vanished(&mut self, now: Instant) -> Vec<RankId> {
        self.vanishing.extract_if(|_, at| *at <= now).map(|(id, _)| id).collect()
    }

    /// The rank that is the process that started this launcher, while it runs.
    pub(super) fn adopted(&self) -> Option<RankId> {
        self.adopted.map(|(id, _)| id)
    }

    /// Holds back a signal that ends a rank, until [`Ranks::deliver`] or for a short time.
    pub(super) fn defer(&mut self, id: RankId, signal: i32) {
        self.deliver(id);
        self.asked_to_end.insert(id);
        self.deferred.insert(id, (signal, Instant::now() + FLUSH_GRACE));
    }

    /// Sends the signal that has been held back from a rank, if there is one.
    pub(super) fn deliver(&mut self, id: RankId) {
        if let Some((signal, _)) = self.deferred.remove(&id) {
            self.signal(id, signal);
        }
    }

    /// Ends the adopted process, if a signal has been held back from it. A task of another launcher is given the run's
    /// `status` instead, and aborts its own job with that.
    pub(super) fn end_adopted(&mut self, id: RankId, status: Option<u8>) {
        let status =
            status.filter(|_| self.deferred.contains_key(&id) && std::env::var_os(TASK_VARIABLE).is_some());
        if status.is_some_and(|status| rustix::io::write(io::stdin(), &[status]).is_ok()) {
            self.deferred.remove(&id);
        }
        self.deliver(id);
    }

    /// Sends the signals that have been held back for long enough.
    pub(super) fn deliver_overdue(&mut self, now: Instant) {
        let overdue: Vec<_> = self.deferred.extract_if(|_, (_, until)| *until <= now).collect();
        overdue.into_iter().for_each(|(id, (signal, _))| self.signal(id, signal));
    }

    /// Signals a rank, with the wrappers and children in its process group.
    pub(super) fn signal(&mut self, id: RankId, signal: i32) {
        if ENDING_SIGNALS.contains(&signal) {
            self.asked_to_end.insert(id);
        } else if signal == libc::SIGKILL {
            self.asked_to_end.remove(&id);
            self.deferred.remove(&id);
        }
        match (self.pids.get(&id), self.adopted) {
            (Some(&pid), _) => {
                // The process may have moved to another group.
                let has_group = signals::send(-pid, signal);
                if !has_group && self.ids.contains_key(&pid) {
                    signals::send(pid, signal);
                }
            }
            // It gets the terminal's signals by itself, and need only be told to end.
            (None, Some((adopted, pid)))
                if adopted == id && [libc::SIGTERM, libc::SIGKILL].contains(&signal) =>
            {
                signals::send(pid, signal);
            }
            _ => {}
        }
    }

    pub(super) fn kill_all(&self) {
        for &pid in self.pids.values() {
            signals::send(-pid, libc::SIGKILL);
        }
    }
}
