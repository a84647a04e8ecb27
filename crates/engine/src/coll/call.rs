//! What a communicator keeps for its collectives, and the state of one of them under way.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::Collective;
use super::arena::{Arena, Room};
use super::plan::Plan;
use super::shared::{Order, Stream, Ticket};
use super::team::Team;
use crate::{Buf, Channel, Class, Comm, Engine, Error, Group, Rank, Result, Tag, error};

/// How many tags each form of operation has. Persistent ones live while the others wrap around. Nonblocking ones
/// are apart from blocking ones as in MPICH, on which mpi4py's stand-in for `MPIX_Comm_iagree` relies.
const TAGS: u32 = 1 << 29;
/// Tags start this far short of their wrap, so that tests cover it.
const FEW_TAGS: u32 = 20;

/// A communicator's state for collectives.
pub(crate) struct Collectives {
    /// To this process's own group.
    local: Channel,
    /// To the other group of an intercommunicator.
    remote: Option<Channel>,
    /// Made on first use, and shared with duplicates.
    plan: Arc<OnceLock<Plan>>,
    pub(super) blocking: Stream,
    pub(super) nonblocking: Stream,
    pub(super) order: Order,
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
            blocking: Stream::default(),
            nonblocking: Stream::default(),
            order: Order::default(),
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

    /// A channel to this process's own group for the notices of collective buffers, in the third sibling of the
    /// communicator's context.
    pub(super) fn notices(&self) -> Channel {
        let Self { local, .. } = self;
        let context = local.context().sibling(1).sibling(3);
        Channel::new(local.engine(), local.shard_number, context, local.rank(), local.peers().clone())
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

/// This rank's part in an operation that has a root, on an intercommunicator.
pub(super) enum Role<'a> {
    /// It is the root of an intercommunicator, whose other group is this.
    Root(Team<'a>),
    /// It is in the group opposite the root, which has this rank in this team.
    Opposite(Team<'a>, usize),
    Aside,
}

/// One collective operation under way.
pub struct Call<'a> {
    comm: &'a Comm,
    pub(super) collectives: &'a Collectives,
    pub(super) plan: &'a Plan,
    pub(super) tag: Tag,
    /// Whether the thread has nothing else to do, so that it waits where a future would yield.
    pub(super) blocking: bool,
    /// The stream whose collective buffers it may use, and its place there, if operations overlap.
    pub(super) stream: Option<&'a Stream>,
    pub(super) ticket: Option<Ticket<'a>>,
    /// The first message that failed. The operation goes on, so that no other rank is left waiting.
    fault: OnceLock<Error>,
    arena: Arena,
}

impl<'a> Call<'a> {
    /// An operation on `comm` that yields when it must wait, and uses only the messages of `collectives`.
    #[inline(always)]
    pub(super) fn new<C: Collective>(comm: &'a Comm, collectives: &'a Collectives, tag: Tag) -> Self {
        let plan = collectives.plan.get_or_init(|| Plan::of(comm));
        let plan = plan.unplaced.as_deref().filter(|_| C::IS_REDUCTION).unwrap_or(plan);
        let (fault, arena) = (OnceLock::new(), Arena::new());
        Self { comm, collectives, plan, tag, blocking: false, stream: None, ticket: None, fault, arena }
    }

    #[inline(always)]
    pub(super) fn engine(&self) -> &'a Engine {
        self.comm.engine()
    }

    /// This process's own group.
    #[inline(always)]
    pub(super) fn local(&self) -> Team<'_> {
        Team::whole(self, &self.collectives.local)
    }

    /// The other group of an intercommunicator. It is only for messages.
    #[inline(always)]
    pub(super) fn remote(&self) -> Option<Team<'_>> {
        self.collectives.remote.as_ref().map(|channel| Team::whole(self, channel))
    }

    #[inline(always)]
    pub(super) fn is_inter(&self) -> bool {
        self.collectives.remote.is_some()
    }

    /// The root, if this is an intracommunicator that has it.
    #[inline(always)]
    pub(super) fn root_within(&self, root: Root) -> Option<usize> {
        let Root::Rank(root) = root else { return None };
        (root.index() < self.collectives.local.peers().size() && !self.is_inter()).then_some(root.index())
    }

    /// What this rank does if there is no [root within](Self::root_within).
    pub(super) fn role(&self, root: Root) -> Result<Role<'_>> {
        Ok(match (root.check(self.comm)?, self.remote()) {
            (Root::Rank(root), Some(remote)) => Role::Opposite(remote, root.index()),
            (Root::Here, Some(remote)) => Role::Root(remote),
            _ => Role::Aside,
        })
    }

    /// Scratch memory. No part of it may leave the operation.
    #[inline(always)]
    pub(super) fn scratch(&self, len: usize) -> Result<Room<'_>> {
        crate::sim::if_modelled!(model => return Ok(model.scratch(len).into()));
        let room = self.arena.take(len)?;
        self.clear(&room);
        Ok(room)
    }

    /// Zeroes `room`, if the engine [is to](Engine::clear_scratch).
    #[inline(always)]
    pub(super) fn clear(&self, room: &Buf) {
        if let Some(start) = room.address().filter(|_| self.comm.engine().clears_scratch.load(Relaxed)) {
            // SAFETY: the buffer is one that the operation receives into.
            unsafe { start.write_bytes(0, room.size()) };
        }
    }

    /// A packed copy of `buf`.
    #[inline(never)]
    pub(super) fn copy_of(&self, buf: &Buf) -> Result<Room<'_>> {
        self.scratch(buf.size()).inspect(|copy| copy.copy_from(buf))
    }

    /// `buf` if it is in one piece, and otherwise a packed copy.
    #[inline]
    pub(super) fn packed(&self, buf: &Buf) -> Result<Room<'_>> {
        if buf.address().is_some() { Ok(buf.clone().into()) } else { self.copy_of(buf) }
    }

    /// `buf` if it is in one piece, and otherwise as much scratch.
    #[inline]
    pub(super) fn room_for(&self, buf: &Buf) -> Result<Room<'_>> {
        if buf.address().is_some() { Ok(buf.clone().into()) } else { self.scratch(buf.size()) }
    }

    /// Fails unless `len` bytes fit in `room`.
    #[inline(always)]
    pub(super) fn require_room(&self, len: usize, room: &Buf) {
        #[cold]
        fn fail(call: &Call<'_>, len: usize, room: usize) {
            call.fail(error!(Truncate, "{len} bytes came, but there is room for only {room}"));
        }

        if len > room.size() {
            fail(self, len, room.size());
        }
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

    /// Whether a message has failed, so that what was received may be anything.
    pub(super) fn has_failed(&self) -> bool {
        self.fault.get().is_some()
    }

    /// Keeps `error` for the end of the operation, unless there was one before.
    #[cold]
    pub(super) fn fail(&self, error: Error) {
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
