//! One host's part in a run: routing along the tree, its share of fences, and the state of its ranks.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::mem;
use std::rc::Rc;

use tutti_pmi::native::protocol::{Call, Entry, Notification, RankId, Reply, Welcome};

use super::Tree;
use super::message::{Config, Contribution, Down, End, Plan, Stage, Up};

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
    joined: bool,
    /// How many arrivals complete a fence: the ranks here, and the children with ranks at or below them.
    parties: usize,
    arrived: usize,
    gathered: Contribution,
    /// Ranks of Tutti's protocol that are in the fence, with their tags.
    fencing: Vec<(u32, u32)>,
    /// What the ranks here have published.
    published: Vec<Entry>,
    /// What the ranks of other nodes have, as far as anyone here has asked.
    fetched: HashMap<u32, Vec<Entry>>,
    /// For each node whose entries are on their way, who waits for them.
    fetching: HashMap<u32, Vec<(u32, u32)>>,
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
            actions: VecDeque::new(),
        }
    }

    /// The next thing to do.
    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Sends `message` to the head, after all that was sent before.
    pub fn send(&mut self, message: Up) {
        self.actions.push_back(Action::Up(message));
    }

    /// Handles a message from a child.
    pub fn ascend(&mut self, message: Up) {
        match message {
            Up::Ping => {}
            Up::Fence { job, contribution } => self.arrive(job, 1, contribution),
            other => self.send(other),
        }
    }

    /// Handles a message from the parent.
    pub fn descend(&mut self, message: Down) {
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
            Down::Launch { plan } => self.launch(Rc::new(plan)),
            Down::Release { job: number, shared } => {
                let Some(job) = self.jobs.get_mut(&number) else { return };
                job.fetched.clear();
                Self::hand_out(&mut self.actions, number, mem::take(&mut job.fencing), &job.published);
                self.actions.push_back(Action::Release(number, shared));
            }
            Down::Values { job: number, owner, entries, .. } => {
                let Some(job) = self.jobs.get_mut(&number) else { return };
                Self::hand_out(
                    &mut self.actions,
                    number,
                    job.fetching.remove(&owner).unwrap_or_default(),
                    &entries,
                );
                job.fetched.insert(owner, entries);
            }
            Down::Reply { id, tag, reply, .. } => self.actions.push_back(Action::Reply(id, tag, reply)),
            Down::Signal { job, signal } => {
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
        let refuse = |(rank, tag)| Action::Reply(RankId { job: number, rank }, tag, reply.clone());
        self.actions.extend(job.fencing.drain(..).map(refuse));
    }

    fn hand_out(actions: &mut VecDeque<Action>, job: u32, callers: Vec<(u32, u32)>, entries: &[Entry]) {
        actions.extend(callers.into_iter().map(|(rank, tag)| {
            Action::Reply(RankId { job, rank }, tag, Reply::Entries { entries: entries.to_vec() })
        }));
    }

    fn launch(&mut self, plan: Rc<Plan>) {
        let ranks: Vec<_> = plan.ranks_on(self.index).collect();
        let used: BTreeSet<_> = plan.layout.nodes.iter().copied().collect();
        let children: BTreeSet<_> =
            used.iter().filter_map(|&node| self.tree.towards(self.index, node)).collect();
        for &rank in &ranks {
            let state =
                Rank { stage: Stage::Outside, listening: false, aborting: false, signals: BTreeSet::new() };
            self.ranks.insert(RankId { job: plan.job, rank }, state);
        }
        if !ranks.is_empty() {
            self.actions.push_back(Action::Launch(Rc::clone(&plan)));
        }
        let job = Job {
            plan,
            joined: false,
            parties: ranks.len() + children.len(),
            arrived: 0,
            gathered: Contribution::default(),
            fencing: Vec::new(),
            published: Vec::new(),
            fetched: HashMap::new(),
            fetching: HashMap::new(),
        };
        self.jobs.insert(job.plan.job, job);
    }

    /// Counts `parties`, which are ranks here or children, into the fence of job `number`.
    pub fn arrive(&mut self, number: u32, parties: usize, contribution: Contribution) {
        let Some(job) = self.jobs.get_mut(&number) else { return };
        job.gathered.entries.extend(contribution.entries);
        job.gathered.shared.extend(contribution.shared);
        job.arrived += parties;
        if job.arrived == job.parties {
            job.arrived = 0;
            let contribution = mem::take(&mut job.gathered);
            self.send(Up::Fence { job: number, contribution });
        }
    }

    /// How far the rank has come, unless it has ended.
    pub fn stage(&self, id: RankId) -> Option<Stage> {
        self.ranks.get(&id).map(|rank| rank.stage)
    }

    /// Records how far the rank has come.
    pub fn advance(&mut self, id: RankId, stage: Stage) {
        let (Some(rank), Some(job)) = (self.ranks.get_mut(&id), self.jobs.get_mut(&id.job)) else { return };
        rank.stage = stage;
        if !mem::replace(&mut job.joined, true) {
            self.send(Up::Joined { job: id.job });
        }
    }

    /// Gives a rank's place to the first process that asks for it.
    pub fn claim(&mut self, id: RankId, node_cpus: u32) -> Option<Welcome> {
        self.stage(id).filter(|&stage| stage == Stage::Outside)?;
        self.advance(id, Stage::Joining);
        let plan = &self.jobs.get(&id.job)?.plan;
        Some(Welcome {
            nodes: plan.labelled_nodes(),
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
        match call {
            Call::Active { active } => rank.stage = if active { Stage::Active } else { Stage::Finalized },
            Call::Fence { entries } => {
                job.published.extend_from_slice(&entries);
                job.fencing.push((id.rank, tag));
                self.arrive(id.job, 1, Contribution { entries, shared: Vec::new() });
                self.break_fence(id.job);
            }
            Call::Fetch { rank } => {
                let owner = job.plan.layout.nodes.get(rank as usize).copied().unwrap_or(self.index);
                let known = if owner == self.index { Some(&job.published) } else { job.fetched.get(&owner) };
                if let Some(entries) = known {
                    return Self::hand_out(&mut self.actions, id.job, vec![(id.rank, tag)], entries);
                }
                let waiting = job.fetching.entry(owner).or_default();
                waiting.push((id.rank, tag));
                if waiting.len() == 1 {
                    self.send(Up::Fetch { node: self.index, job: id.job, owner });
                }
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
        self.send(Up::Exited { id, stage: rank.stage, end });
    }
}
