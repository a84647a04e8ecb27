//! What a communicator keeps for its collectives, and the state of one of them under way.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::arena::Arena;
use super::nodes::Placement;
use super::rounds::Rounds;
use super::settings::Tuning;
use super::team::Team;
use crate::{Buf, Channel, Class, Comm, Error, Group, Rank, Result, Tag, error};

/// How many tags each form of operation has. Persistent ones live while the others wrap around. Nonblocking ones
/// are apart from blocking ones as in MPICH, on which mpi4py's stand-in for `MPIX_Comm_iagree` relies.
const TAGS: u32 = 1 << 29;
/// Tags start this far short of their wrap, so that tests cover it.
const FEW_TAGS: u32 = 20;

/// What the choice of an algorithm rests on.
pub(super) struct Plan {
    pub tuning: Tuning,
    pub placement: Placement,
}

/// A communicator's state for collectives.
pub(crate) struct Collectives {
    /// To this process's own group.
    local: Channel,
    /// To the other group of an intercommunicator.
    remote: Option<Channel>,
    /// Made on first use, and shared with duplicates.
    plan: Arc<OnceLock<Plan>>,
    rounds: Rounds,
    started: AtomicU32,
    spawned: AtomicU32,
    prepared: AtomicU64,
}

impl Collectives {
    /// For the communicator whose messages go through `user`, which may be a duplicate of `original`.
    pub fn new(user: &Channel, local: Option<&Group>, original: Option<&Self>) -> Self {
        let channel = |number, peers: &Group| {
            let context = user.context().sibling(number);
            Channel::new(user.engine(), user.shard_number, context, user.rank(), peers.clone())
        };
        Self {
            local: channel(1, local.unwrap_or(user.peers())),
            remote: local.map(|_| channel(2, user.peers())),
            plan: original.map_or_else(Arc::default, |original| Arc::clone(&original.plan)),
            rounds: Rounds::default(),
            started: AtomicU32::new(0),
            spawned: AtomicU32::new(TAGS - FEW_TAGS),
            prepared: AtomicU64::new(if cfg!(debug_assertions) { u64::from(TAGS - FEW_TAGS) } else { 0 }),
        }
    }

    #[inline(always)]
    pub fn next_tag(&self) -> Tag {
        Tag(count(&self.started))
    }

    pub fn next_nonblocking_tag(&self) -> Tag {
        Tag(TAGS + count(&self.spawned))
    }

    /// Also gives how often these tags have wrapped.
    pub fn next_persistent_tag(&self) -> (u64, Tag) {
        let number = self.prepared.fetch_add(1, Relaxed);
        (number / u64::from(TAGS), Tag(2 * TAGS + number as u32 % TAGS))
    }

    /// Leaves every later operation to messages, which find out about a revocation or a failure.
    pub fn abandon_rounds(&self) {
        self.rounds.abandon();
    }
}

impl Comm {
    /// How many collective operations have been begun, which is the tag of the next one's messages.
    pub fn collectives_begun(&self) -> u32 {
        self.collectives.started.load(Relaxed)
    }
}

/// Threads must take turns to start collectives on one communicator, so this needs no atomic addition.
#[inline(always)]
fn count(counter: &AtomicU32) -> u32 {
    let number = counter.load(Relaxed);
    counter.store((number + 1) % TAGS, Relaxed);
    number
}

/// The root of an operation, as one rank names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// A rank: on an intercommunicator, one of the other group.
    Rank(Rank),
    /// `MPI_ROOT`: this process, on an intercommunicator.
    Here,
    /// `MPI_PROC_NULL`: another process of this group, on an intercommunicator.
    Aside,
}

impl Root {
    /// Fails unless this can be the root of an operation on `comm`.
    #[inline]
    pub fn check(self, comm: &Comm) -> Result<Self> {
        let size = comm.peers().size();
        match self {
            Self::Rank(rank) if rank.index() < size => Ok(self),
            Self::Rank(rank) => Err(error!(Root, "root is {rank}, but the ranks are 0 to {}", size - 1)),
            _ if comm.remote_group().is_some() => Ok(self),
            _ => Err(error!(Root, "root is MPI_ROOT or MPI_PROC_NULL, but comm is not an intercommunicator")),
        }
    }
}

/// This rank's part in an operation that has a root.
pub(super) enum Role<'a> {
    /// It is in an intracommunicator, whose root has this rank.
    Within(usize),
    /// It is the root of an intercommunicator, whose other group is this.
    Root(Team<'a>),
    /// It is in the group opposite the root, which has this rank in this team.
    Opposite(Team<'a>, usize),
    Aside,
}

/// One collective operation under way.
pub struct Call<'a> {
    comm: &'a Comm,
    pub(super) plan: &'a Plan,
    pub(super) tag: Tag,
    /// Whether the thread has nothing else to do, so that it waits where a future would yield.
    pub(super) blocking: bool,
    /// The first message that failed. The operation goes on, so that no other rank is left waiting.
    fault: OnceLock<Error>,
    arena: Arena,
}

impl<'a> Call<'a> {
    #[inline(always)]
    pub(super) fn new(comm: &'a Comm, tag: Tag, blocking: bool) -> Self {
        let plan = comm.collectives.plan.get_or_init(|| {
            let mut tuning = Tuning::read(comm.engine().registry());
            if comm.size() == 1 {
                // That one reports a revocation although it sends nothing.
                tuning.barrier = Some(super::settings::Algorithm::Dissemination);
            }
            Plan { placement: Placement::of(comm, tuning.node_aware), tuning }
        });
        Self { comm, plan, tag, blocking, fault: OnceLock::new(), arena: Arena::new() }
    }

    /// This process's own group.
    #[inline(always)]
    pub(super) fn local(&self) -> Team<'_> {
        Team::whole(self, &self.comm.collectives.local, matches!(self.plan.placement, Placement::OneNode))
    }

    /// The rounds of this process's own group.
    #[inline(always)]
    pub(super) fn rounds(&self) -> &'a Rounds {
        &self.comm.collectives.rounds
    }

    /// The other group of an intercommunicator.
    #[inline(always)]
    pub(super) fn remote(&self) -> Option<Team<'_>> {
        self.comm.collectives.remote.as_ref().map(|channel| Team::whole(self, channel, false))
    }

    #[inline(always)]
    pub(super) fn role(&self, root: Root) -> Result<Role<'_>> {
        Ok(match (root.check(self.comm)?, self.remote()) {
            (Root::Rank(root), None) => Role::Within(root.index()),
            (Root::Rank(root), Some(remote)) => Role::Opposite(remote, root.index()),
            (Root::Here, Some(remote)) => Role::Root(remote),
            _ => Role::Aside,
        })
    }

    /// Memory that lasts as long as this call. The buffer must not leave the operation.
    #[inline(always)]
    pub(super) fn scratch(&self, len: usize) -> Result<Buf> {
        let start = self.arena.take(len)?;
        if self.comm.engine().clears_scratch.load(Relaxed) {
            // SAFETY: the arena has just given out these bytes.
            unsafe { start.write_bytes(0, len) };
        }
        // SAFETY: every send and receive borrows this call, so none outlives the arena or sees it move.
        Ok(unsafe { Buf::bytes(start, len) })
    }

    /// A packed copy of `buf`.
    #[inline]
    pub(super) fn copy_of(&self, buf: &Buf) -> Result<Buf> {
        self.scratch(buf.size()).inspect(|copy| copy.copy_from(buf))
    }

    /// `buf` if it is in one piece, and otherwise a packed copy.
    #[inline]
    pub(super) fn packed(&self, buf: &Buf) -> Result<Buf> {
        if buf.address().is_some() { Ok(buf.clone()) } else { self.copy_of(buf) }
    }

    /// `buf` if it is in one piece, and otherwise as much scratch.
    #[inline]
    pub(super) fn room_for(&self, buf: &Buf) -> Result<Buf> {
        if buf.address().is_some() { Ok(buf.clone()) } else { self.scratch(buf.size()) }
    }

    /// Moves what a rank sends to itself.
    #[inline]
    pub(super) fn copy(&self, from: &Buf, to: &Buf) {
        let (len, room) = (from.size(), to.size());
        if len > room {
            self.fail(error!(Truncate, "this rank sends itself {len} bytes, but has room for only {room}"));
        }
        to.copy_from(from);
    }

    /// Keeps `error` for the end of the operation, unless there was one before.
    #[cold]
    pub(super) fn fail(&self, error: Error) {
        if matches!(error.class(), Class::ProcFailed | Class::Revoked) {
            self.comm.collectives.abandon_rounds();
        }
        self.fault.get_or_init(|| match error.class() {
            Class::Truncate => error!(Truncate, "the ranks' counts or datatypes differ: {}", error.cause()),
            _ => error,
        });
    }

    #[inline(always)]
    pub(super) fn conclude(&mut self, result: Result<()>) -> Result<()> {
        self.fault.take().map_or(result, Err)
    }
}
