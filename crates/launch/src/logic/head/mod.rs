//! The one place that knows the whole run: its jobs, their published names, and its fate.

mod ending;
mod surveys;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tutti_os::secret::Secret;
use tutti_pmi::native::protocol::{Call, RankId, Reply, job_id};
use tutti_pmi::{Program, Spawned};

use super::message::{
    Config, Down, End, Failure, HostKind, HostLimits, Input, Layout, Plan, ProcessTable, Stage, Stream, Up,
};
use super::{Monitor, Tree, verdict};
use ending::Phase;

/// Decides where ranks go.
pub trait Planner {
    /// Learns what a daemon said of its host.
    fn learn(&mut self, node: u32, topology: &str);

    /// Learns what a daemon's host allows it.
    fn learn_limits(&mut self, _node: u32, _limits: HostLimits) {}

    /// Places `programs`, given how many ranks each node runs already. A count of 0 asks for the default.
    fn place(&mut self, programs: Vec<Program>, load: &[u32]) -> Result<Layout, String>;

    /// What the user should be told about the last placement.
    fn take_notices(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// What the head is to the ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Role {
    /// It starts and ends them. With a debugger they wait in their first fence until [`Head::resume`].
    Launcher { has_debugger: bool },
    /// Another launcher does, and says how they end. The head only runs the monitors, which may have a final report.
    Monitor { has_final_report: bool },
}

/// What the user asked of the run.
pub struct Policy {
    /// The programs of the first job.
    pub programs: Vec<Program>,
    /// Who reads standard input.
    pub input: Input,
    /// See [`Role`].
    pub role: Role,
    /// Whether the first job is the process that started the launcher.
    pub adopted: bool,
    /// Whether ranks go on when another dies.
    pub survive: bool,
    /// Whether to say at the end how many messages the run took.
    pub statistics: bool,
    /// How long ranks get to act on a signal that asks them to end.
    pub grace: Duration,
}

/// What the [`Head`] wants done.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "an effect is carried out at once, so few exist at a time")]
pub enum Effect {
    /// Give this to node 0.
    Down(Down),
    /// Show a rank's output.
    Output(RankId, Stream, Vec<u8>),
    /// Show this on standard error, as lines of their own.
    Say(String),
    /// Show this to any debugger, and then call [`Head::resume`].
    Processes(ProcessTable),
    /// Read a piece of standard input, and pass it to [`Head::input`].
    ReadInput,
}

/// The state of the run.
pub struct Head {
    hosts: Vec<String>,
    tree: Tree,
    secret: Secret,
    policy: Policy,
    planner: Box<dyn Planner>,
    monitors: Vec<Box<dyn Monitor>>,
    now: Instant,
    phase: Phase,
    status: Option<u8>,
    /// Whether something went wrong, so that processes may have been left behind.
    troubled: bool,
    /// The most messages that any daemon has taken.
    busiest: u32,
    lost: Vec<bool>,
    labels: HashMap<u32, u32>,
    jobs: Vec<Job>,
    names: HashMap<String, String>,
    shown: HashSet<String>,
    surveys: surveys::Surveys,
    /// The nodes that get standard input, how many have yet to take the last piece, and whether any wants more.
    input: (BTreeSet<u32>, usize, bool),
    /// While the ranks wait for a debugger: the end of their fence, once that is due.
    held: Option<Vec<Down>>,
    effects: VecDeque<Effect>,
}

struct Job {
    plan: Rc<Plan>,
    running: BTreeSet<u32>,
    /// The call that waits for its ranks to start.
    spawner: Option<(RankId, u32)>,
    /// Whether it failed to start, and was called off without harm to the others.
    cancelled: bool,
    uses_mpi: bool,
    /// Whether it is through its first fence. Until then it cannot do without any rank.
    established: bool,
    /// Whether some rank has come to a regular end.
    has_survivor: bool,
    /// Whether its ranks have been told that one of them has finalized and ended.
    has_one_left: bool,
    /// The first rank to exit outside MPI, which becomes a failure if another initialises it.
    early_exit: Option<(u32, End)>,
}

impl Head {
    /// Begins a run. Its first job starts once every daemon has reported.
    pub fn new(
        config: &Config,
        secret: Secret,
        policy: Policy,
        planner: Box<dyn Planner>,
        monitors: Vec<Box<dyn Monitor>>,
        now: Instant,
    ) -> Self {
        let mut head = Self {
            hosts: config.hosts.clone(),
            tree: config.tree(),
            secret,
            held: (policy.role == Role::Launcher { has_debugger: true }).then(Vec::new),
            policy,
            planner,
            monitors,
            now,
            phase: Phase::Running,
            status: None,
            troubled: false,
            busiest: 0,
            lost: vec![false; config.hosts.len()],
            labels: HashMap::new(),
            jobs: Vec::new(),
            names: HashMap::new(),
            shown: HashSet::new(),
            surveys: surveys::Surveys::default(),
            input: Default::default(),
            effects: VecDeque::new(),
        };
        if head.tree.size == 1 || head.only_watches() {
            head.ready();
        }
        head
    }

    /// The next thing to do.
    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// The time of the last [`Head::tick`].
    pub fn now(&self) -> Instant {
        self.now
    }

    /// The plan of a job that has been launched.
    pub fn plan(&self, job: u32) -> Option<&Plan> {
        self.jobs.get(job as usize).map(|job| &*job.plan)
    }

    /// The id of each job that has been launched, by number.
    pub fn job_ids(&self) -> Vec<[u8; 16]> {
        (0..self.jobs.len() as u32).map(|job| job_id(&self.secret, job)).collect()
    }

    /// The ranks that have not ended.
    pub fn running(&self) -> impl Iterator<Item = RankId> {
        self.jobs.iter().flat_map(|job| job.running.iter().map(|&rank| RankId { job: job.plan.job, rank }))
    }

    /// The name of a rank's host.
    pub fn host_of(&self, id: RankId) -> &str {
        &self.hosts[self.node_of(id) as usize]
    }

    fn node_of(&self, id: RankId) -> u32 {
        self.plan(id.job).and_then(|plan| plan.layout.nodes.get(id.rank as usize)).copied().unwrap_or(0)
    }

    fn only_watches(&self) -> bool {
        matches!(self.policy.role, Role::Monitor { .. })
    }

    /// Lets the ranks go on that wait for a debugger.
    pub fn resume(&mut self) {
        self.held.take().into_iter().flatten().for_each(|release| self.send(release));
    }

    /// Shows `text`. Under another launcher, its lines do not say that they are `mpirun`'s.
    pub fn say(&mut self, mut text: String) {
        if self.only_watches() {
            text = format!("\n{text}").replace("\nmpirun: ", "\ntutti: ").split_off(1);
        }
        self.effects.push_back(Effect::Say(text));
    }

    fn send(&mut self, message: Down) {
        self.effects.push_back(Effect::Down(message));
    }

    /// When [`Head::tick`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running => self
                .monitors
                .iter()
                .filter_map(|monitor| monitor.deadline())
                .chain(self.surveys.deadline())
                .min(),
            Phase::Ending { until, .. } | Phase::Killing { until } => Some(until),
            Phase::Over => None,
        }
    }

    /// Tells the time. Call this before each batch of messages.
    pub fn tick(&mut self, now: Instant) {
        self.now = now;
        self.escalate();
        self.close_surveys();
        self.each_monitor(|monitor, head| {
            if head.phase == Phase::Running && monitor.deadline().is_some_and(|deadline| deadline <= now) {
                monitor.wake(head);
            }
        });
        self.finish_if_idle();
    }

    fn each_monitor(&mut self, mut visit: impl FnMut(&mut dyn Monitor, &mut Self)) {
        let mut monitors = mem::take(&mut self.monitors);
        monitors.iter_mut().for_each(|monitor| visit(monitor.as_mut(), self));
        self.monitors = monitors;
    }

    /// Handles a message that has come up the tree.
    pub fn handle(&mut self, message: Up) {
        match message {
            Up::Ping => {}
            Up::Ready { hosts } => {
                for HostKind { topology, limits, nodes } in hosts {
                    for node in nodes {
                        self.planner.learn_limits(node, limits);
                        self.planner.learn(node, &topology);
                    }
                }
                self.ready();
            }
            Up::Lost { node, reason } => self.lose(node, &reason),
            Up::Signalled { node, signal } => {
                let host = self.hosts.get(node as usize).cloned().unwrap_or_default();
                self.interrupt(&format!("the daemon on host {host} "), signal);
            }
            Up::Named { node, host } => {
                self.hosts.get_mut(node as usize).into_iter().for_each(|it| it.clone_from(&host))
            }
            Up::Started { job, failure, pids } => self.started(job, failure, pids),
            Up::Joined { job } => self.joined(job),
            Up::Exited { id, stage, end } => self.exited(id, stage, end),
            Up::Finished { job, ranks, busiest, .. } => {
                self.busiest = self.busiest.max(busiest);
                for rank in ranks {
                    self.exited(RankId { job, rank }, Stage::Finalized, End::Exit { status: 0 });
                }
            }
            Up::Entries { job, entries } => self.send(Down::Entries { job, entries }),
            Up::Fence { job, shared } => self.release(job, shared),
            Up::Call { id, tag, call } => self.call(id, tag, call),
            Up::Output { id, stream, bytes } => self.effects.push_back(Effect::Output(id, stream, bytes)),
            Up::InputTaken { wanted } => {
                let (_, awaited, any_wanted) = &mut self.input;
                *awaited = awaited.saturating_sub(1);
                *any_wanted |= wanted;
                if *awaited == 0 && *any_wanted {
                    self.effects.push_back(Effect::ReadInput);
                }
            }
            Up::Answer { id, number, answer } => self.answered(id, number, answer),
        }
        self.finish_if_idle();
    }

    /// Passes on a piece of standard input, or with an empty one its end.
    pub fn input(&mut self, bytes: &[u8]) {
        let (nodes, awaited, any_wanted) = &mut self.input;
        (*awaited, *any_wanted) = (nodes.len(), false);
        self.effects
            .extend(nodes.iter().map(|&node| Effect::Down(Down::Input { node, bytes: bytes.into() })));
    }

    /// Says how many messages the run took, if that was asked for. Node 0 has taken `own`.
    pub fn show_statistics(&mut self, own: u32) {
        if self.policy.statistics {
            self.say(format!(
                "mpirun: statistics: mpirun took {own} messages, and any daemon at most {}",
                self.busiest
            ));
        }
    }

    /// Makes ranks wait with their output, or lets them go on.
    pub fn throttle(&mut self, on: bool) {
        self.send(Down::Throttle { on });
    }

    fn ready(&mut self) {
        if self.jobs.is_empty() && self.phase == Phase::Running {
            let programs = self.policy.programs.clone();
            if let Err(reason) = self.launch(programs, None, None) {
                self.refuse(1, &reason);
            }
        }
    }

    fn launch(
        &mut self,
        programs: Vec<Program>,
        parent: Option<Vec<u8>>,
        spawner: Option<(RankId, u32)>,
    ) -> Result<(), String> {
        let mut load = vec![0; self.hosts.len()];
        self.running().for_each(|id| load[self.node_of(id) as usize] += 1);
        let layout = self.planner.place(programs, &load);
        for notice in self.planner.take_notices() {
            if self.shown.insert(notice.clone()) {
                self.say(notice);
            }
        }
        let layout = layout?;
        if let Some(&node) = layout.nodes.iter().find(|&&node| self.lost[node as usize]) {
            return Err(format!("host {} has been lost", self.hosts[node as usize]));
        }
        let (job, size) = (self.jobs.len() as u32, layout.nodes.len() as u32);
        let input = if job == 0 { self.policy.input } else { Input::Nobody };
        if let Input::Rank { rank } = input
            && rank >= size
        {
            return Err(format!(
                "--stdin names rank {rank}, but the last rank is {}",
                size.saturating_sub(1)
            ));
        }
        for &node in &layout.nodes {
            let next = self.labels.len() as u32;
            self.labels.entry(node).or_insert(next);
        }
        let labels =
            (0..self.tree.size).map(|node| self.labels.get(&node).copied().unwrap_or(u32::MAX)).collect();
        let adopted = job == 0 && self.policy.adopted;
        let plan = Rc::new(Plan { parent, input, adopted, ..Plan::new(job, layout, labels, self.tree) });
        self.send(Down::Launch { plan: Rc::clone(&plan) });
        if job == 0 {
            let readers = (0..).zip(&plan.layout.nodes).filter(|&(rank, _)| input.reaches(rank));
            // A lone reader on node 0 is handed the descriptor itself.
            let remote = readers.map(|(_, &node)| node).filter(|&node| node != 0 || input == Input::All);
            self.input.0 = remote.collect();
            self.effects.extend((!self.input.0.is_empty()).then_some(Effect::ReadInput));
        }
        self.jobs.push(Job {
            plan,
            running: (0..size).collect(),
            spawner,
            cancelled: false,
            // The spawner waits for these ranks to initialise.
            uses_mpi: spawner.is_some(),
            early_exit: None,
            has_survivor: false,
            has_one_left: false,
            established: false,
        });
        Ok(())
    }

    fn started(&mut self, number: u32, failure: Option<Failure>, mut pids: Vec<(u32, i32)>) {
        let Some(job) = self.jobs.get_mut(number as usize) else { return };
        if number == 0 && failure.is_none() {
            let (plan, Layout { programs, nodes, .. }) = (&job.plan, &job.plan.layout);
            pids.sort_unstable();
            let describe =
                |(rank, pid): (u32, i32)| Some((*nodes.get(rank as usize)?, plan.appnum(rank) as u32, pid));
            self.effects.push_back(Effect::Processes(ProcessTable {
                hosts: self.hosts.clone(),
                programs: programs.iter().map(|program| program.command.to_string_lossy().into()).collect(),
                ranks: pids.into_iter().filter_map(describe).collect(),
            }));
        }
        let reply = match failure {
            Some(Failure { status, reason }) if number == 0 => return self.refuse(status, &reason),
            Some(Failure { reason, .. }) => {
                job.cancelled = true;
                self.effects
                    .push_back(Effect::Down(Down::Signal { job: Some(number), signal: libc::SIGKILL }));
                Reply::Failed { reason }
            }
            None => Reply::Spawned {
                job: Spawned { id: job_id(&self.secret, number), nodes: job.plan.labelled_nodes() },
            },
        };
        if let Some((id, tag)) = job.spawner.take() {
            self.reply(id, tag, reply);
        }
    }

    fn release(&mut self, number: u32, shared: Vec<(String, String)>) {
        let Some(job) = self.jobs.get_mut(number as usize) else { return };
        job.established = true;
        let release = Down::Release { job: number, shared };
        match &mut self.held {
            Some(held) => held.push(release),
            None => self.send(release),
        }
    }

    fn reply(&mut self, id: RankId, tag: u32, reply: Reply) {
        self.send(Down::Reply { node: self.node_of(id), id, tag, reply });
    }

    fn call(&mut self, id: RankId, tag: u32, call: Call) {
        let reply = match call {
            Call::Fence { .. } | Call::Active { .. } => return,
            Call::Notice { message } => {
                if self.shown.insert(message.clone()) {
                    self.say(message);
                }
                return;
            }
            Call::Report { report } => {
                return self.each_monitor(|monitor, head| monitor.reported(head, id, &report));
            }
            Call::Abort { code, message } => {
                self.abort(id, verdict::status_of_code(code), message);
                Reply::Done
            }
            Call::Spawn { programs, parent } => match self.spawn(id, tag, programs, parent) {
                Ok(()) => return,
                Err(reason) => Reply::Failed { reason },
            },
            Call::Publish { service, port } => {
                let old = self.names.get(&service).cloned();
                self.names.entry(service).or_insert(port);
                Reply::Port { port: old }
            }
            Call::Lookup { service } => Reply::Port { port: self.names.get(&service).cloned() },
            Call::Unpublish { service } => Reply::Port { port: self.names.remove(&service) },
        };
        self.reply(id, tag, reply);
    }

    fn spawn(
        &mut self,
        id: RankId,
        tag: u32,
        mut programs: Vec<Program>,
        parent: Vec<u8>,
    ) -> Result<(), String> {
        if self.phase != Phase::Running {
            return Err("the job is ending".into());
        }
        programs.retain(|program| program.count > 0);
        if programs.is_empty() {
            return Err("a spawned job needs at least one process".into());
        }
        if let Some(own) = self.plan(id.job).and_then(|plan| plan.layout.programs.get(plan.appnum(id.rank))) {
            programs.iter_mut().for_each(|program| drop(program.env.splice(..0, own.env.iter().cloned())));
        }
        self.launch(programs, Some(parent), Some((id, tag)))
    }
}
