//! A job at one moment: where each rank is, and what it waits for.

mod deadlock;
mod fold;
mod partial;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tutti_evidence::status::{Activity, Communicator, Kind, Operation, Purpose, Status};
use tutti_evidence::{Address, Module, RankId};

use crate::symbols::{Call, Symbols};
use crate::words;

/// How the row of a rank that polls begins.
const POLLING: &str = "polling in vain with";

/// What came of asking a rank where it is.
#[allow(clippy::large_enum_variant, reason = "nearly all are of the large kind")]
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum RankState {
    /// It said so.
    Inside { status: Status },
    /// It is initialising MPI.
    Starting,
    /// It has not begun to, or uses another MPI.
    Outside,
    /// It has ended.
    Ended,
    /// It did not answer.
    Silent,
}

/// One rank in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct RankSnapshot {
    /// Which it is.
    pub id: RankId,
    /// Its host.
    pub host: String,
    /// Where it is.
    pub seen: RankState,
}

/// How much a [`Snapshot::table`] shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Like ranks are shown together.
    Folded,
    /// Each rank is shown by itself, with its oldest messages.
    Full,
}

/// All ranks of a run.
pub struct Snapshot {
    ranks: BTreeMap<RankId, RankSnapshot>,
    symbols: Symbols,
}

/// What one thread does, or a rank none of whose threads waits.
struct Row<'a> {
    id: RankId,
    /// The call's name, or the rank's state in words.
    doing: String,
    call: Call,
    /// Where it is in its Python code, which says more than the interpreter's own stack.
    python: &'a [String],
    /// Whether `call` is where a running thread is now.
    is_current: bool,
    time: Option<Duration>,
    status: Option<&'a Status>,
    /// The operations of which one must get on before the thread can.
    awaited: Vec<&'a Operation>,
}

impl RankSnapshot {
    fn status(&self) -> Option<&Status> {
        if let RankState::Inside { status } = &self.seen { Some(status) } else { None }
    }
}

fn communicator<'a>(status: &'a Status, operation: &Operation) -> Option<&'a Communicator> {
    status.communicators.get(operation.communicator? as usize)
}

fn members(comm: &Communicator) -> impl Iterator<Item = RankId> {
    let spans = comm.members.iter();
    spans.flat_map(|span| {
        (span.first.rank..).take(span.count as usize).map(|rank| RankId { rank, ..span.first })
    })
}

/// A communicator's name, and its members unless the name says it all.
fn title(comm: &Communicator) -> String {
    let name = words::label(&comm.label);
    if comm.label.name.is_empty() { format!("{name} ({})", words::ranks(members(comm))) } else { name }
}

fn queued(status: &Status) -> impl Iterator<Item = &Operation> {
    status.queues.iter().flat_map(|queues| &queues.oldest)
}

/// What a wait that names no one message is for, to judge by its call.
fn guess<'a>(status: &'a Status, call: &str) -> Vec<&'a Operation> {
    let is_for_requests = call.starts_with("MPI_Wait");
    let is_for_any = ["MPI_Waitany", "MPI_Waitsome"].contains(&call);
    let may_be =
        |it: &&Operation| it.kind != Kind::Arrival && (it.purpose == Purpose::Collective || is_for_any);
    let mut operations: Vec<_> = queued(status).filter(may_be).collect();
    // Blocking calls come after the nonblocking ones that are under way.
    operations.drain(..if is_for_requests { 0 } else { operations.len().saturating_sub(1) });
    if call.ends_with("inalize") { Vec::new() } else { operations }
}

/// A running thread's stack from its MPI call, or else from the first frame outside the C library.
fn without_system_frames<'a>(modules: &[Module], stack: &'a [Address]) -> &'a [Address] {
    let module = |address: &Address| modules.get(address.module? as usize);
    let is_system = |module: &Module| {
        let name = module.path.file_name().unwrap_or_default().to_string_lossy();
        ["libc.so", "libpthread", "linux-vdso"].iter().any(|start| name.starts_with(start))
    };
    let in_mpi = stack.iter().position(|address| module(address).is_some_and(|module| module.is_tutti));
    &stack[in_mpi
        .or_else(|| stack.iter().position(|address| !module(address).is_some_and(is_system)))
        .unwrap_or(0)..]
}

impl Snapshot {
    /// Reads the symbols that `snapshots` need.
    pub fn new(snapshots: Vec<RankSnapshot>) -> Self {
        let addresses = snapshots.iter().filter_map(RankSnapshot::status).flat_map(|status| {
            let stacks: Vec<_> = match &status.activity {
                Activity::Waiting { waits } => waits.iter().map(|wait| &wait.stack).collect(),
                Activity::Running { stack, .. } => vec![stack],
                Activity::Polling { poll } => vec![&poll.stack],
                Activity::Communicating => Vec::new(),
            };
            stacks.into_iter().flatten().map(|&address| (&status.modules[..], address))
        });
        Self {
            symbols: Symbols::read(addresses),
            ranks: snapshots.into_iter().map(|it| (it.id, it)).collect(),
        }
    }

    fn rows_of<'a>(&self, snapshot: &'a RankSnapshot) -> Vec<Row<'a>> {
        let (id, status) = (snapshot.id, snapshot.status());
        let row = |doing: &str, time| Row {
            id,
            doing: doing.into(),
            call: Call::default(),
            python: &[],
            is_current: false,
            time,
            status,
            awaited: Vec::new(),
        };
        let status = match &snapshot.seen {
            RankState::Inside { status } => status,
            RankState::Starting => return vec![row("MPI_Init", None)],
            RankState::Outside => return vec![row("has not initialised MPI", None)],
            RankState::Ended => return vec![row("has ended", None)],
            RankState::Silent => return vec![row("does not answer; it may be stopped", None)],
        };
        match &status.activity {
            Activity::Communicating => vec![row("communicating, with no long wait", None)],
            Activity::Polling { poll } => {
                let call = self.symbols.call(&status.modules, &poll.stack);
                let doing = format!("{POLLING} {}", call.name.as_deref().unwrap_or("MPI_Test or the like"));
                let pending = || queued(status).filter(|it| it.kind != Kind::Arrival).collect();
                let awaited = poll.awaited.as_ref().map_or_else(pending, |it| vec![it]);
                vec![Row { call, awaited, python: &poll.python, ..row(&doing, Some(poll.time)) }]
            }
            Activity::Running { time, stack, python, is_current: true } => {
                let call = self.symbols.call(&status.modules, without_system_frames(&status.modules, stack));
                let within = call.name.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
                let doing = format!("running{within}, with no long wait");
                vec![Row { call, python, is_current: true, ..row(&doing, Some(*time)) }]
            }
            Activity::Running { time, stack, .. } => {
                let call = self.symbols.call(&status.modules, stack);
                let since =
                    call.name.as_ref().map_or("since the start".into(), |name| format!("since {name}"));
                vec![Row { call, ..row(&format!("running, with no long wait {since}"), Some(*time)) }]
            }
            Activity::Waiting { waits } => (waits.iter())
                .map(|wait| {
                    let call = self.symbols.call(&status.modules, &wait.stack);
                    let name = call.name.clone().unwrap_or("an MPI call".into());
                    let awaited = wait.awaited.as_ref().map_or_else(|| guess(status, &name), |it| vec![it]);
                    Row { call, awaited, python: &wait.python, ..row(&name, Some(wait.time)) }
                })
                .collect(),
        }
    }

    fn rows(&self) -> Vec<Row<'_>> {
        self.ranks.values().flat_map(|snapshot| self.rows_of(snapshot)).collect()
    }
}
