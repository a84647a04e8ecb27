//! What travels between the nodes: [`Up`] towards `mpirun`, and [`Down`] from it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tutti_codec::std_types;
use tutti_pmi::native::protocol::{Call, RankId, Reply};
use tutti_pmi::{NodeMap, Program};

use super::Tree;

/// How a node starts the daemons below it.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Agent {
    /// A command that takes a host and a shell command, as ssh does.
    Shell { words: Vec<String> },
    /// Slurm's srun, with these further arguments.
    Slurm { arguments: Vec<String> },
}

impl Default for Agent {
    fn default() -> Self {
        Self::Shell { words: Vec::new() }
    }
}

/// The variables of the user's environment that a program does not get.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Withheld {
    /// Those that it has on no host.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub everywhere: Vec<OsString>,
    /// Those that it has only on `mpirun`'s host. Elsewhere it gets the daemon's own.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub on_other_hosts: Vec<OsString>,
}

/// Options that srun needs for the daemons on some hosts only.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct SrunOptions {
    /// The hosts, sorted by name.
    pub hosts: Vec<String>,
    /// The options.
    pub options: Vec<String>,
}

/// What every node must know before it can do anything.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Config {
    /// The name of each node's host.
    pub hosts: Vec<String>,
    /// The most children that a node has.
    pub radix: u32,
    /// How daemons are started.
    pub agent: Agent,
    /// What srun needs for a component of a heterogeneous job, or for a host's GPUs.
    pub srun_options: Vec<SrunOptions>,
    /// Whether each rank's standard output is a terminal. With `None` it depends on the program.
    pub terminals: Option<bool>,
    /// The `tutti` program, which is in the same place on every host.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub program: PathBuf,
    /// The first and last TCP port to listen on; 0 means any.
    pub ports: (u16, u16),
    /// How long a daemon gets to call back.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub start_timeout: Duration,
    /// How long a link may be silent.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub link_timeout: Duration,
    /// Whether a host that ssh cannot reach is tried again, for as long as it may take to start.
    pub waits_for_hosts: bool,
    /// Whether the links between nodes are encrypted.
    pub encrypts: bool,
    /// The user's environment.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub environment: Vec<(OsString, OsString)>,
    /// For each program of the first job, the variables of that environment which it does not get.
    pub withheld: Vec<Withheld>,
    /// The folder in which `mpirun` was started.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub directory: PathBuf,
    /// Whether programs stay on the MPI library that they were built with.
    pub keep_library: bool,
    /// How each node binds the first job's ranks to CPUs: a placement policy, as text.
    pub placement: String,
    /// Whether the user asked for binding. Otherwise no rank is confined to a single core.
    pub binding_requested: bool,
    /// Whether nodes say how they bound each rank.
    pub report_bindings: bool,
    /// How many of its nearest GPUs each rank sees, or 0 for all of its host's.
    pub gpus_per_rank: u32,
    /// Whether another launcher has started the ranks, which the nodes only watch.
    pub is_attached: bool,
}

impl Config {
    /// The tree that the nodes form.
    pub fn tree(&self) -> Tree {
        Tree { size: self.hosts.len() as u32, radix: self.radix.max(1) }
    }
}

/// Which ranks read the launcher's standard input.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Input {
    /// None of them.
    Nobody,
    /// One of them.
    Rank { rank: u32 },
    /// Each gets a copy.
    All,
}

impl Input {
    /// Whether `rank` is among the readers.
    pub fn reaches(self, rank: u32) -> bool {
        self == Self::All || self == Self::Rank { rank }
    }
}

/// Where a job's ranks go.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Layout {
    /// The programs, in the order of their ranks, each with its final count.
    pub programs: Vec<Program>,
    /// The node of each rank.
    pub nodes: Vec<u32>,
    /// How many slots all hosts have between them.
    pub universe_size: u32,
}

/// A job that is to start.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Plan {
    /// The job's number.
    pub job: u32,
    /// Where its ranks go.
    pub layout: Layout,
    /// The number by which ranks know each node. Hosts without ranks leave no gaps in these.
    pub labels: Vec<u32>,
    /// The [`NodeMap`] of those numbers, as text.
    pub node_map: String,
    /// Whether each node has ranks at or below it.
    pub in_use: Vec<bool>,
    /// What the spawner passed on, if there is one.
    pub parent: Option<Vec<u8>>,
    /// Who reads standard input.
    pub input: Input,
    /// Whether the one rank is the process that started the launcher, and so runs already.
    pub adopted: bool,
}

impl Plan {
    /// The plan of a job that has no parent, reads no input, and is not running yet.
    pub fn new(job: u32, layout: Layout, labels: Vec<u32>, tree: Tree) -> Self {
        let node_map =
            NodeMap::new(&layout.nodes.iter().map(|&node| labels[node as usize]).collect::<Vec<_>>())
                .to_string();
        let mut in_use = vec![false; tree.size as usize];
        for node in layout.nodes.iter().flat_map(|&node| tree.path_to_root(node)) {
            in_use[node as usize] = true;
        }
        Self { job, layout, labels, node_map, in_use, parent: None, input: Input::Nobody, adopted: false }
    }

    /// The ranks on `node`.
    pub fn ranks_on(&self, node: u32) -> Vec<u32> {
        let map = NodeMap::parse(&self.node_map, self.layout.nodes.len() as u32);
        map.zip(self.labels.get(node as usize)).map(|(map, &label)| map.ranks_on(label)).unwrap_or_default()
    }

    /// The index of the program that `rank` runs.
    pub fn appnum(&self, rank: u32) -> usize {
        let mut end = 0;
        let is_earlier = |program: &&Program| {
            end += program.count;
            end <= rank
        };
        self.layout.programs.iter().take_while(is_earlier).count()
    }

    /// The label of each rank's node.
    pub fn labelled_nodes(&self) -> Vec<u32> {
        self.layout.nodes.iter().map(|&node| self.labels[node as usize]).collect()
    }
}

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub enum Stage {
    /// It has not initialised MPI, and may not be an MPI program at all.
    Outside,
    /// It is in the middle of initialising.
    Joining,
    /// It is using MPI.
    Active,
    /// It has finalized.
    Finalized,
}

/// How a rank ended.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum End {
    /// It exited.
    Exit { status: i32 },
    /// It died of a signal that the launcher had not sent.
    Signal { signal: i32 },
    /// It died of a signal that the launcher had sent.
    Forwarded { signal: i32 },
    /// The process is gone, but it was not the launcher's child, so how is not known.
    Vanished,
}

/// One of a rank's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub enum Stream {
    /// Standard output.
    Out,
    /// Standard error.
    Err,
}

/// Why a process could not be started.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Failure {
    /// The exit status that a shell would give.
    pub status: u8,
    /// What to tell the user.
    pub reason: String,
}

/// What limits the number of ranks on a host.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct HostLimits {
    /// The launcher's hard limit on descriptors.
    pub descriptors: u64,
    /// The kernel's `pid_max`.
    pub processes: u64,
}

/// The processes of the first job, for a debugger.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct ProcessTable {
    /// The name of each node's host.
    pub hosts: Vec<String>,
    /// The file of each program.
    pub programs: Vec<String>,
    /// The node, the program and the process of each rank.
    pub ranks: Vec<(u32, u32, i32)>,
}

/// Hosts that are alike.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct HostKind {
    /// Their topology, as text.
    pub topology: String,
    /// What they allow.
    pub limits: HostLimits,
    /// Their nodes.
    pub nodes: Vec<u32>,
}

/// A message for the head. Those of a job's start, fences and regular end are merged on the way.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Up {
    /// The link is alive.
    Ping,
    /// All the daemons at and below the sender run, on these hosts.
    Ready { hosts: Vec<HostKind> },
    /// A node, and with it all below it, cannot be reached.
    Lost { node: u32, reason: String },
    /// A job's ranks at and below the sender have been started, or one could not be. `pids` has each
    /// with its process.
    Started { job: u32, failure: Option<Failure>, pids: Vec<(u32, i32)> },
    /// The first of this job's ranks there has begun to initialise MPI.
    Joined { job: u32 },
    /// A rank has ended, other than with status 0 after `MPI_Finalize`.
    Exited { id: RankId, stage: Stage, end: End },
    /// These ranks have ended in that way. After the last message, none of the job's run at or below the sender.
    /// `busiest` is the most messages that any daemon there has taken.
    Finished { job: u32, ranks: Vec<u32>, is_last: bool, busiest: u32 },
    /// Entries of Tutti's protocol for the next fence, one after another.
    Entries { job: u32, entries: Rc<[u8]> },
    /// All the job's ranks at and below the sender are in a fence. Those that speak PMI bring keys and values.
    Fence { job: u32, shared: Vec<(String, String)> },
    /// A rank's call, which its node cannot answer.
    Call { id: RankId, tag: u32, call: Call },
    /// Whole lines, or the start of one that has waited long enough.
    Output { id: RankId, stream: Stream, bytes: Vec<u8> },
    /// A node has passed on the last piece of input, and says whether anyone there reads on.
    InputTaken { wanted: bool },
    /// A rank's answer to a query, or none if it does not listen for queries.
    Answer { id: RankId, number: u64, answer: Option<Vec<u8>> },
    /// A daemon got a signal that asks it to end.
    Signalled { node: u32, signal: i32 },
    /// The name of a host that another launcher has chosen.
    Named { node: u32, host: String },
}

/// A message from the head: for one node if it names one, and otherwise for all.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Down {
    /// The link is alive.
    Ping,
    /// The first message that a daemon gets.
    Configure { config: Config },
    /// Starts a job.
    Launch { plan: Rc<Plan> },
    /// Ends a fence.
    Release { job: u32, shared: Vec<(String, String)> },
    /// A part of the next fence's table.
    Entries { job: u32, entries: Rc<[u8]> },
    /// Answers a call.
    Reply { node: u32, id: RankId, tag: u32, reply: Reply },
    /// Signals the ranks of one job, or of all.
    Signal { job: Option<u32>, signal: i32 },
    /// A piece of standard input. An empty one is its end.
    Input { node: u32, bytes: Vec<u8> },
    /// Says whether to stop reading output, because its reader is slow.
    Throttle { on: bool },
    /// A question for every rank.
    Query { number: u64, question: Vec<u8> },
    /// A rank has died, and the others go on.
    Failed { id: RankId },
    /// Ends the daemons. After a failure they sweep away whatever the ranks left running.
    Shutdown { sweep: bool },
    /// The first rank of a job that goes on after deaths has come to a regular end.
    Left { job: u32 },
}

impl Down {
    /// The one node that this is for, if there is one.
    pub fn addressee(&self) -> Option<u32> {
        match *self {
            Self::Reply { node, .. } | Self::Input { node, .. } => Some(node),
            _ => None,
        }
    }
}
