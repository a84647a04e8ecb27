//! One host's part in a run: routing along the tree, its share of fences, and the state of its ranks.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::mem;
use std::rc::Rc;

use tutti_pmi::native::protocol::{Call, Notification, RankId, Reply, Welcome};

use super::Tree;
use super::gather::Gather;
use super::message::{Config, Down, End, HostKind, Plan, Stage, Up};

/// What a [`Node`] wants done.
#[derive(Debug)]
pub enum Action {
    /// Send this to the parent, which for node 0 is the head.
    Up(Up),
    /// Send this to a child.
    Down(u32, Down),
    /// Start this node's ranks of a job, and answer with [`Up::Started`].
    Launch(Rc<Plan>),
    /// Answer a rank's call that had this tag.
    Reply(RankId, u32, Reply),
    /// Send this on a rank's connection for events.
    Notify(RankId, Notification),
    /// End the fence of these ranks, which have these tags, with the table of these entries.
    Table(Vec<(RankId, u32)>, Vec<Rc<[u8]>>),
    /// End the fence of a job's PMI clients, which have these new keys and values.
    Release(u32, Vec<(String, String)>),
    /// Send a signal to a rank and its children.
    Signal(RankId, i32),
    /// Pass on standard input, and answer with [`Up::InputTaken`] unless it is the end.
    Input(Vec<u8>),
    /// Stop or resume reading output.
    Throttle(bool),
    /// Exit, after killing all descendants if this is true.
    Shutdown(bool),
}

/// The state of one host.
pub struct Node {
    index: u32,
    host: String,
    tree: Tree,
    jobs: BTreeMap<u32, Job>,
    /// The ranks here that have not ended.
    ranks: BTreeMap<RankId, Rank>,
    failed: Vec<RankId>,
    /// The hosts at and below this one that have reported, and how many reports are missing.
    ready: (Vec<HostKind>, usize),
    /// The notices that have been passed on.
    notices: HashSet<String>,
    /// How many messages this node has taken from others and from ranks, and the most that any below it has.
    taken: u32,
    busiest_below: u32,
    actions: VecDeque<Action>,
}

struct Rank {
    stage: Stage,
    listening: bool,
    aborting: bool,
    /// The signals that the launcher has sent it.
    signals: BTreeSet<i32>,
}

struct Job {
    plan: Rc<Plan>,
    gather: Gather,
    has_ranks: bool,
    /// Ranks of Tutti's protocol that are in the fence, with their tags.
    fencing: Vec<(RankId, u32)>,
    /// The entries of that fence, as far as they have come from the head.
    entries: Vec<Rc<[u8]>>,
}

impl Node {
    /// The node `index` of the run that `config` describes.
    pub fn new(index: u32, config: &Config) -> Self {
        Self {
            index,
            host: config.hosts[index as usize].clone(),
            tree: config.tree(),
            jobs: BTreeMap::new(),
            ranks: BTreeMap::new(),
            failed: Vec::new(),
            ready: (Vec::new(), config.tree().children(index).len() + usize::from(index != 0)),
            notices: HashSet::new(),
            taken: 0,
            busiest_below: 0,
            actions: VecDeque::new(),
        }
    }

    /// The next thing to do.
    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Sends `message` to the head, after all that was sent before, unless it waits to be merged with others.
    pub fn send(&mut self, message: Up) {
        let is_due = match &message {
            Up::Ready { hosts } => return self.merge_hosts(hosts),
            Up::Started { job, failure: None, pids } => {
                let all = self.gather(*job).and_then(|gather| gather.started(pids));
                return self.actions.extend(all.map(Action::Up));
            }
            Up::Joined { job } => self.gather(*job).is_some_and(Gather::joined),
            Up::Call { call: Call::Notice { message }, .. } => self.notices.insert(message.clone()),
            _ => true,
        };
        self.actions.extend(is_due.then_some(Action::Up(message)));
    }

    fn gather(&mut self, job: u32) -> Option<&mut Gather> {
        self.jobs.get_mut(&job).map(|job| &mut job.gather)
    }

    fn merge_hosts(&mut self, hosts: &[HostKind]) {
        let (kinds, missing) = &mut self.ready;
        for new in hosts {
            match kinds.iter_mut().find(|kind| kind.topology == new.topology && kind.limits == new.limits) {
                Some(kind) => kind.nodes.extend(&new.nodes),
                None => kinds.push(new.clone()),
            }
        }
        *missing = missing.saturating_sub(1);
        if *missing == 0 {
            self.actions.push_back(Action::Up(Up::Ready { hosts: mem::take(kinds) }));
        }
    }

    /// Handles a message from a child.
    pub fn ascend(&mut self, message: Up) {
        self.taken = self.taken.saturating_add(u32::from(!matches!(message, Up::Ping | Up::Output { .. })));
        match message {
            Up::Ping => {}
            Up::Entries { job, entries } => self.publish(job, &entries),
            Up::Fence { job, shared } => self.arrive(job, 1, shared),
            Up::Finished { job, ranks, is_last, busiest } => {
                self.busiest_below = self.busiest_below.max(busiest);
                self.finish(job, ranks, is_last);
            }
            other => self.send(other),
        }
    }

    /// Handles a message from the parent.
    pub fn descend(&mut self, message: Down) {
        self.taken = self.taken.saturating_add(u32::from(self.index != 0 && !matches!(message, Down::Ping)));
        match message.addressee() {
            _ if matches!(message, Down::Ping | Down::Configure { .. }) => {}
            Some(node) if node == self.index => self.execute(message),
            Some(node) => {
                let child = self.tree.towards(self.index, node);
                self.actions.extend(child.map(|child| Action::Down(child, message)));
            }
            None => {
                let children = self.tree.children(self.index);
                self.actions.extend(children.map(|child| Action::Down(child, message.clone())));
                self.execute(message);
            }
        }
    }

    fn execute(&mut self, message: Down) {
        match message {
            Down::Ping | Down::Configure { .. } => {}
            Down::Launch { plan } => self.launch(plan),
            Down::Release { job: number, shared } => {
                let Some(job) = self.jobs.get_mut(&number) else { return };
                let table = Action::Table(mem::take(&mut job.fencing), mem::take(&mut job.entries));
                self.actions.extend([table, Action::Release(number, shared)]);
            }
            Down::Entries { job, entries } => {
                if let Some(job) = self.jobs.get_mut(&job).filter(|job| job.has_ranks) {
                    job.entries.push(entries);
                }
            }
            Down::Reply { id, tag, reply, .. } => self.actions.push_back(Action::Reply(id, tag, reply)),
            Down::Signal { job, signal } => {
                self.report_exits();
                for (&id, rank) in self.ranks.iter_mut().filter(|(id, _)| job.is_none_or(|job| job == id.job))
                {
                    // A rank that aborts is about to exit with a status of its choice.
                    if !rank.aborting || signal == libc::SIGKILL {
                        rank.signals.insert(signal);
                        self.actions.push_back(Action::Signal(id, signal));
                    }
                }
            }
            Down::Input { bytes, .. } => self.actions.push_back(Action::Input(bytes)),
            Down::Throttle { on } => self.actions.push_back(Action::Throttle(on)),
            Down::Query { number, question } => {
                self.report_exits();
                self.actions.extend(self.ranks.iter().map(|(&id, rank)| match rank.listening {
                    true => Action::Notify(id, Notification::Query { number, question: question.clone() }),
                    false => Action::Up(Up::Answer { id, number, answer: None }),
                }));
            }
            Down::Failed { id } => {
                self.failed.push(id);
                self.break_fence(id.job);
                let listeners = self.ranks.iter().filter(|(_, rank)| rank.listening);
                self.actions
                    .extend(listeners.map(|(&to, _)| Action::Notify(to, Notification::Failed { id })));
            }
            Down::Left { job } => {
                let listeners = self.ranks.iter().filter(|(id, rank)| id.job == job && rank.listening);
                self.actions.extend(listeners.map(|(&to, _)| Action::Notify(to, Notification::Left)));
            }
            Down::Shutdown { sweep } => self.actions.push_back(Action::Shutdown(sweep)),
        }
    }

    /// Turns away the ranks that are in the fence of job `number`, if it waits for one that has died.
    fn break_fence(&mut self, number: u32) {
        let dead = self.failed.iter().find(|id| id.job == number);
        let Some((dead, job)) = dead.zip(self.jobs.get_mut(&number)) else { return };
        let reply = Reply::Failed { reason: format!("{dead} died before the job had started") };
        let refuse = |(id, tag)| Action::Reply(id, tag, reply.clone());
        self.actions.extend(job.fencing.drain(..).map(refuse));
    }

    fn launch(&mut self, plan: Rc<Plan>) {
        let ranks = plan.ranks_on(self.index);
        let children =
            self.tree.children(self.index).filter(|&child| plan.in_use.get(child as usize) == Some(&true));
        let gather = Gather::new(&plan, ranks.len(), children.count());
        for &rank in &ranks {
            let state =
                Rank { stage: Stage::Outside, listening: false, aborting: false, signals: BTreeSet::new() };
            self.ranks.insert(RankId { job: plan.job, rank }, state);
        }
        if !ranks.is_empty() {
            self.actions.push_back(Action::Launch(Rc::clone(&plan)));
        }
        let job =
            Job { plan, gather, has_ranks: !ranks.is_empty(), fencing: Vec::new(), entries: Vec::new() };
        self.jobs.insert(job.plan.job, job);
    }

    fn publish(&mut self, job: u32, entries: &[u8]) {
        let full = self.gather(job).and_then(|gather| gather.publish(entries));
        self.actions.extend(full.map(Action::Up));
    }

    /// Counts `parties`, which are ranks here or children, into the fence of `job`.
    pub fn arrive(&mut self, job: u32, parties: usize, shared: Vec<(String, String)>) {
        let messages = self.gather(job).map(|gather| gather.enter_fence(parties, shared));
        self.actions.extend(messages.into_iter().flatten().map(Action::Up));
    }

    /// Regular exits wait until all at and below this node have ended. Node 0 has no link to spare, so there they do not.
    fn finish(&mut self, job: u32, ranks: Vec<u32>, is_party_done: bool) {
        let (busiest, is_root) = (self.busiest(), self.index == 0);
        let Some(gather) = self.gather(job) else { return };
        if gather.finish(ranks, is_party_done) || (is_root && gather.holds_exits()) {
            let report = gather.report_exits(busiest);
            self.send(report);
        }
    }

    fn busiest(&self) -> u32 {
        if self.index == 0 { self.busiest_below } else { self.busiest_below.max(self.taken) }
    }

    /// How many messages this node has taken from other nodes and from ranks, besides output and pings.
    pub fn messages_taken(&self) -> u32 {
        self.taken
    }

    /// Whether some regular exit waits. [`Node::report_exits`] should then be called before long.
    pub fn holds_exits(&self) -> bool {
        self.jobs.values().any(|job| job.gather.holds_exits())
    }

    /// Passes on the exits that wait.
    pub fn report_exits(&mut self) {
        let busiest = self.busiest();
        let holding = self.jobs.values_mut().map(|job| &mut job.gather).filter(|gather| gather.holds_exits());
        self.actions.extend(holding.map(|gather| Action::Up(gather.report_exits(busiest))));
    }

    /// How many ranks here have not ended.
    pub fn rank_count(&self) -> usize {
        self.ranks.len()
    }

    /// How far the rank has come, unless it has ended.
    pub fn stage(&self, id: RankId) -> Option<Stage> {
        self.ranks.get(&id).map(|rank| rank.stage)
    }

    /// Records how far the rank has come.
    pub fn advance(&mut self, id: RankId, stage: Stage) {
        let Some(rank) = self.ranks.get_mut(&id) else { return };
        rank.stage = stage;
        self.send(Up::Joined { job: id.job });
    }

    /// Gives a rank's place to the first process that asks for it.
    pub fn claim(&mut self, id: RankId, node_cpus: u32) -> Option<Welcome> {
        self.stage(id).filter(|&stage| stage == Stage::Outside)?;
        self.advance(id, Stage::Joining);
        let plan = &self.jobs.get(&id.job)?.plan;
        Some(Welcome {
            size: plan.layout.nodes.len() as u32,
            nodes: plan.node_map.clone(),
            appnum: plan.appnum(id.rank) as u32,
            universe_size: plan.layout.universe_size,
            host: self.host.clone(),
            node_cpus,
            parent: plan.parent.clone(),
        })
    }

    /// Records that the rank has opened or closed its connection for events.
    pub fn listen(&mut self, id: RankId, listening: bool) {
        let Some(rank) = self.ranks.get_mut(&id) else { return };
        rank.listening = listening;
        if listening {
            self.actions.extend(
                self.failed.iter().map(|&dead| Action::Notify(id, Notification::Failed { id: dead })),
            );
        }
    }

    /// Handles a call from a rank here.
    pub fn call(&mut self, id: RankId, tag: u32, call: Call) {
        let (Some(rank), Some(job)) = (self.ranks.get_mut(&id), self.jobs.get_mut(&id.job)) else { return };
        self.taken = self.taken.saturating_add(1);
        match call {
            Call::Active { active } => rank.stage = if active { Stage::Active } else { Stage::Finalized },
            Call::Fence { entries } => {
                job.fencing.push((id, tag));
                self.publish(id.job, &entries.iter().flat_map(tutti_codec::encode).collect::<Vec<_>>());
                self.arrive(id.job, 1, Vec::new());
                self.break_fence(id.job);
            }
            call => {
                rank.aborting |= matches!(call, Call::Abort { .. });
                self.send(Up::Call { id, tag, call });
            }
        }
    }

    /// Records that a rank has ended. Only the first report of that counts.
    pub fn exited(&mut self, id: RankId, end: End) {
        let Some(rank) = self.ranks.remove(&id) else { return };
        let end = match end {
            End::Signal { signal } if rank.signals.contains(&signal) => End::Forwarded { signal },
            other => other,
        };
        let is_regular = (rank.stage, end) == (Stage::Finalized, End::Exit { status: 0 });
        if !is_regular {
            self.report_exits();
            self.send(Up::Exited { id, stage: rank.stage, end });
        }
        self.finish(id.job, is_regular.then_some(id.rank).into_iter().collect(), true);
    }
}
