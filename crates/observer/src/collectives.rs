//! Communicators, and the collective calls on them, which the launcher compares with the other ranks'.

use std::hash::{DefaultHasher, Hash, Hasher};

use tutti_engine::{Comm, Context, Group, Rank};
use tutti_evidence::Fault;
use tutti_evidence::journal::{self, Event, PeerData, Scope};

use crate::requests::Operation;
use crate::{Call, Form, Items, State, is_checking, record};

/// What is kept of a communicator. Operations may outlive its handle.
#[derive(Clone)]
pub struct Communicator {
    pub scope: Scope,
    pub peers: Group,
    pub rank: Rank,
    /// How many ranks this process's job has. Processes of other jobs are not followed.
    job_size: usize,
    /// Its own group, if that is not `peers`.
    local: Option<Group>,
    is_of_one_job: bool,
    /// How many collective calls it has had, and how many agreements, which are counted apart.
    calls: [u64; 2],
}

impl Communicator {
    pub fn job_rank(&self, rank: Rank) -> Option<u32> {
        self.peers.get(rank).filter(|peer| peer.index() < self.job_size).map(|peer| peer.0)
    }

    pub fn context(&self) -> Context {
        Context::from_bytes(self.scope.context)
    }

    fn members(&self) -> impl Iterator<Item = u32> {
        self.local.iter().chain([&self.peers]).flat_map(Group::members).map(|peer| peer.0)
    }
}

/// What a rank gives to, or takes from, each other rank of a collective operation.
#[derive(Clone, Default)]
pub enum Counts {
    /// Nothing, or nothing that can be compared.
    #[default]
    Nothing,
    /// The same for all.
    Same(Items),
    /// By rank.
    Each(Vec<Items>),
}

impl Counts {
    /// Those of `rank`, for every rank.
    pub fn of(&self, rank: Rank) -> Self {
        match self {
            Self::Each(all) => all.get(rank.index()).cloned().map_or(Self::Nothing, Self::Same),
            same => same.clone(),
        }
    }

    fn data(&self) -> PeerData {
        match self {
            Self::Nothing => PeerData::Nothing,
            Self::Same(items) => PeerData::Same { data: items.whole() },
            Self::Each(all) => PeerData::Each { data: all.iter().map(Items::whole).collect() },
        }
    }
}

/// The arguments of a collective call that all ranks must agree on.
#[derive(Default)]
pub struct Collective<'a> {
    /// Whether every rank needs something from every other.
    pub synchronizing: bool,
    /// Whether a rank deals only with its neighbours.
    pub is_sparse: bool,
    /// Whether it works on a communicator whose other collective calls have been interrupted.
    pub is_agreement: bool,
    /// Its root.
    pub root: Option<i32>,
    /// Its reduction, in words.
    pub operation: Option<&'a str>,
    /// Those assertions of a fence that all ranks must make if any does, in words.
    pub assertions: Option<&'a str>,
    /// What the rank sends.
    pub gives: Counts,
    /// What it receives.
    pub takes: Counts,
}

/// A nonblocking or persistent collective operation.
pub struct Started {
    context: [u8; 16],
    /// That of the call that made it, and for a persistent one, of its latest start.
    number: u64,
    members: u32,
    is_active: bool,
}

impl Started {
    /// A persistent operation's starts are counted in the upper half of its number.
    const START: u64 = 1 << 40;

    pub fn restart(&mut self) {
        let upper = (self.number / Self::START % (u64::MAX / Self::START)) + 1;
        (self.number, self.is_active) = (upper * Self::START + self.number % Self::START, true);
        record::push(Event::CollectiveStarted {
            context: self.context,
            number: self.number,
            members: self.members,
        });
    }

    pub fn note_awaited(&self) {
        self.is_active
            .then(|| record::push(Event::CollectiveAwaited { context: self.context, number: self.number }));
    }

    pub fn end(&mut self) {
        if std::mem::take(&mut self.is_active) {
            record::push(Event::CollectiveEnded { context: self.context, number: self.number });
        }
    }
}

impl State {
    pub(crate) fn communicator(&mut self, comm: &Comm, name: &dyn Fn() -> String) -> &mut Communicator {
        self.communicators.entry(comm.context()).or_insert_with(|| Communicator {
            scope: Scope { context: comm.context().to_bytes(), name: record::text(&name()) },
            peers: comm.peers().clone(),
            rank: comm.rank(),
            job_size: self.engine.directory().job_size(),
            local: comm.remote_group().map(|_| comm.group().clone()),
            is_of_one_job: comm.is_of_one_job(),
            calls: [0; 2],
        })
    }
}

/// `ranks` as runs of a first rank and a count.
fn runs(ranks: impl Iterator<Item = u32>) -> Vec<(u32, u32)> {
    let mut ranks: Vec<_> = ranks.collect();
    ranks.sort_unstable();
    ranks.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run.len() as u32)).collect()
}

impl Call {
    /// It has given its communicator, window or file another name.
    pub fn rename(&self, name: &str) {
        let Some(context) = self.communicator.as_ref().map(Communicator::context) else { return };
        crate::with(|state| {
            state.communicators.get_mut(&context).map(|it| it.scope.name = record::text(name))
        });
    }

    /// It has freed its communicator, window or file.
    pub fn forget(&self) {
        let Some(context) = self.communicator.as_ref().map(Communicator::context) else { return };
        crate::with(|state| {
            state.forget_window(context, self.site);
            state.communicators.remove(&context);
        });
    }

    fn find_concurrent(&self, context: Context) {
        record::with(|record| {
            let mut others = record.active.iter().filter(|call| call.thread != self.thread);
            if let Some(other) = others.find(|call| call.collective == Some(context)) {
                let sides =
                    vec![(other.site, ", not yet over".into()), (self.site, "from another thread".into())];
                record.find(Fault::ConcurrentCollectives, sides);
            }
            record.active_call(self.thread).into_iter().for_each(|call| call.collective = Some(context));
        });
    }

    /// It is collective on its communicator.
    pub fn collective(&mut self, call: Collective) -> Option<()> {
        let communicator = self.communicator.clone()?;
        let own = communicator.context();
        let number = crate::with(|state| {
            state.has_polled &= !call.synchronizing || self.form != Form::Blocking;
            let calls = &mut state.communicators.get_mut(&own)?.calls[usize::from(call.is_agreement)];
            Some(std::mem::replace(calls, *calls + 1))
        })?;
        let context = if call.is_agreement { own.derive(&[b"agreements"]) } else { own };
        let (scope, is_blocking) =
            (Scope { context: context.to_bytes(), ..communicator.scope }, self.form == Form::Blocking);
        if is_blocking && !call.is_sparse {
            let mut hasher = DefaultHasher::new();
            (scope.context, number).hash(&mut hasher);
            self.sample.collective = Some((hasher.finish(), call.synchronizing));
        }
        is_checking().then(|| self.find_concurrent(context))?;
        if !communicator.is_of_one_job {
            self.leave_unchecked("collectives between jobs");
            self.signal();
            return None;
        }
        if number == 0 {
            record::push(Event::Members { context: scope.context, members: runs(communicator.members()) });
        }
        // The two groups of an intercommunicator give different roots.
        let is_intra = communicator.local.is_none();
        let members = (communicator.peers.size() + communicator.local.as_ref().map_or(0, Group::size)) as u32;
        let call = journal::Collective {
            scope,
            number,
            rank: communicator.rank.0,
            members,
            site: self.site,
            may_synchronize: is_blocking && !call.is_sparse && is_intra,
            is_blocking: self.form != Form::Nonblocking,
            assertions: call.assertions.map(record::text),
            root: call.root.filter(|_| is_intra),
            operation: call.operation.map(record::text),
            gives: call.gives.data(),
            takes: call.takes.data(),
        };
        record::push(Event::Collective { call });
        let started =
            Started { context: scope.context, number, members, is_active: self.form == Form::Nonblocking };
        self.pending.operations.extend((!is_blocking).then_some(Operation::Collective(started)));
        Some(())
    }
}
