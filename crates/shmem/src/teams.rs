//! Teams, active sets and contexts.
//!
//! A team is a communicator, whose identity follows from its parent's, so making one sends nothing. A context is only
//! a way to number PEs: all of a PE's contexts share one stream of operations.

use std::collections::HashMap;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use tutti_engine::{Comm, Context, Error, Group, PeerId, Rank, Result, error};
use tutti_os::sync::lock;

use crate::Pe;
use crate::barrier::Counters;
use crate::memory::Memory;

/// One more than the most contexts that a PE can have at a time.
const CONTEXTS: usize = 4096;

/// A `shmem_team_t`. No two teams of a PE ever have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct TeamId(pub usize);

impl TeamId {
    /// `SHMEM_TEAM_INVALID`.
    pub const INVALID: Self = Self(0);
    /// `SHMEM_TEAM_WORLD`.
    pub const WORLD: Self = Self(1);
    /// `SHMEM_TEAM_SHARED`.
    pub const SHARED: Self = Self(2);
}

/// A `shmem_ctx_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct ContextId(pub usize);

impl ContextId {
    /// `SHMEM_CTX_INVALID`.
    pub const INVALID: Self = Self(0);
    /// `SHMEM_CTX_DEFAULT`.
    pub const DEFAULT: Self = Self(1);
}

/// Evenly spaced PEs of a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first.
    pub start: i32,
    /// The step from one to the next.
    pub stride: i32,
    /// How many there are.
    pub size: i32,
}

impl Span {
    /// Those members of `parent`, if it has them all and none comes twice.
    fn within(self, parent: &Group) -> Option<Group> {
        let member = |step| {
            let rank = u32::try_from(i64::from(self.start) + step * i64::from(self.stride));
            parent.get(Rank(rank.ok()?))
        };
        (self.size == 1 || (self.size > 1 && self.stride != 0))
            .then(|| (0..self.size.into()).map(member).collect())?
    }

    /// A communicator of those `members`, if this PE is one. All of them give the same `child`.
    fn communicator(self, parent: &Comm, members: Group, child: (Context, usize)) -> Option<Arc<Comm>> {
        members.rank_of(parent.engine().directory().me())?;
        let identity =
            child.0.derive(&[[self.start, self.stride, self.size].map(i32::to_le_bytes).as_flattened()]);
        Some(Comm::new(parent.engine(), identity, child.1, members, None))
    }
}

/// A team or an active set that this PE is in.
pub struct Team {
    id: TeamId,
    pub(crate) comm: Arc<Comm>,
    /// For the predefined teams, where all their PEs share memory.
    pub(crate) counters: Option<Counters>,
    /// The `num_contexts` that it was made with.
    pub num_contexts: i32,
}

impl Team {
    /// The communicator of its collective operations.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// `shmem_team_my_pe`.
    pub fn me(&self) -> usize {
        self.comm.rank().index()
    }

    /// `shmem_team_n_pes`.
    pub fn size(&self) -> usize {
        self.comm.size()
    }

    /// `shmem_team_translate_pe`.
    pub fn translate(&self, pe: i32, other: &Self) -> Option<usize> {
        other.comm.group().rank_of(self.comm.group().get(Rank(pe as u32))?).map(Rank::index)
    }

    /// The number in the world of its PE `pe`.
    #[inline(always)]
    pub(crate) fn member(&self, pe: i32) -> Option<usize> {
        self.comm.peers().get(Rank(pe as u32)).map(PeerId::index)
    }

    /// The error that `pe`, which is the argument `name`, is none of its PEs.
    #[cold]
    pub(crate) fn no_member(&self, name: &str, pe: i32) -> Error {
        let whose = if self.id == TeamId::WORLD { "" } else { " of this team" };
        error!(Rank, "{name} is {pe}, but the PEs{whose} are 0 to {}", self.size() - 1)
    }
}

#[derive(Default)]
struct Made {
    teams: HashMap<TeamId, Arc<Team>>,
    count: usize,
    active_sets: HashMap<Span, Arc<Team>>,
    /// Contexts take their places in turn, so that the use of a destroyed one is noticed.
    last_context: usize,
}

/// A PE's teams and contexts.
pub(crate) struct Teams {
    pub world: Arc<Team>,
    pub shared: Arc<Team>,
    /// The team of each context, or null. A team's entries are cleared before it is dropped.
    contexts: Box<[AtomicPtr<Team>; CONTEXTS]>,
    made: Mutex<Made>,
}

impl Teams {
    /// The spare bytes that [`Teams::new`] needs, in a job of `size` PEs.
    pub fn room(size: usize) -> usize {
        2 * Counters::room(size)
    }

    /// # Safety
    /// The spare bytes of `memory` must be for the result alone, and outlive it.
    pub unsafe fn new(comm: &Comm, memory: &Memory) -> Self {
        let ranks = (0..comm.size()).map(Rank::from).filter(|&rank| memory.segment.reaches(rank));
        let neighbours: Group = ranks.map(|rank| PeerId(rank.0)).collect();
        let first = Rank(neighbours.members()[0].0);
        let (world, (identity, shard)) = (comm.dup(), comm.next_child());
        let shared =
            Comm::new(comm.engine(), identity.derive(&[&first.0.to_le_bytes()]), shard, neighbours, None);
        let sharing = shared.size();
        let team = |id, comm: Arc<Comm>, offset| {
            let (me, size) = (comm.rank().index(), comm.size());
            // SAFETY: every member uses the first one's spare bytes, of which each team has its own half.
            let counters = || unsafe { Counters::new(memory.spare_of(first).add(offset), me, size) };
            Arc::new(Team {
                id,
                counters: (size == sharing && size > 1).then(counters),
                comm,
                num_contexts: 0,
            })
        };
        let (world, shared) =
            (team(TeamId::WORLD, world, 0), team(TeamId::SHARED, shared, Counters::room(sharing)));
        let contexts = Box::new([const { AtomicPtr::new(ptr::null_mut()) }; CONTEXTS]);
        contexts[ContextId::DEFAULT.0].store(Arc::as_ptr(&world).cast_mut(), Release);
        Self { world, shared, contexts, made: Mutex::default() }
    }

    /// Tells neighbours that this PE will enter no more barriers.
    pub fn depart(&self) {
        [&self.world, &self.shared]
            .iter()
            .filter_map(|team| team.counters.as_ref())
            .for_each(Counters::depart);
    }

    /// The team of `context`. OpenSHMEM forbids destroying it during a call, and the result is good for no longer.
    #[inline(always)]
    pub fn of_context(&self, context: ContextId) -> Option<&Team> {
        // SAFETY: an entry is null, or points to a team that is alive.
        unsafe { self.contexts.get(context.0)?.load(Acquire).as_ref() }
    }

    /// As [`Teams::of_context`], with an error.
    pub fn require_context(&self, context: ContextId) -> Result<&Team> {
        self.of_context(context).ok_or_else(|| match context {
            ContextId::INVALID => error!(Arg, "ctx is SHMEM_CTX_INVALID"),
            _ => error!(Arg, "ctx is {:#x}, and that context has been destroyed or never existed", context.0),
        })
    }
}

impl Pe {
    /// The team `id`, or none for `SHMEM_TEAM_INVALID`.
    pub fn team(&self, id: TeamId) -> Result<Option<Arc<Team>>> {
        let unknown =
            || error!(Comm, "team is {:#x}, and that team has been destroyed or never existed", id.0);
        Ok(match id {
            TeamId::INVALID => None,
            TeamId::WORLD => Some(Arc::clone(&self.teams.world)),
            TeamId::SHARED => Some(Arc::clone(&self.teams.shared)),
            _ => Some(lock(&self.teams.made).teams.get(&id).cloned().ok_or_else(unknown)?),
        })
    }

    /// `shmem_team_split_strided`. It gives nothing if `parent` lacks some of those PEs.
    pub fn split(&self, parent: &Team, span: Span, num_contexts: i32) -> Option<TeamId> {
        let members = span.within(parent.comm.group())?;
        let Some(comm) = span.communicator(&parent.comm, members, parent.comm.next_child()) else {
            return Some(TeamId::INVALID);
        };
        let mut made = lock(&self.teams.made);
        made.count += 1;
        let id = TeamId(TeamId::SHARED.0 + made.count);
        made.teams.insert(id, Arc::new(Team { id, comm, counters: None, num_contexts }));
        Some(id)
    }

    /// `shmem_team_split_2d`: this PE's row and column, where `parent` is written in rows of `width`.
    pub fn split_grid(&self, parent: &Team, width: i32, num_contexts: [i32; 2]) -> Option<[TeamId; 2]> {
        let (me, size) = (parent.me() as i32, parent.size() as i32);
        let width = (width > 0).then(|| width.min(size))?;
        let x = me % width;
        let row = Span { start: me - x, stride: 1, size: width.min(size - (me - x)) };
        let column = Span { start: x, stride: width, size: (size - x - 1) / width + 1 };
        Some([self.split(parent, row, num_contexts[0])?, self.split(parent, column, num_contexts[1])?])
    }

    /// `shmem_team_destroy`, which destroys its contexts too.
    pub fn destroy_team(&self, id: TeamId) -> Result<()> {
        let Some(team) = self.team(id)? else { return Ok(()) };
        if matches!(id, TeamId::WORLD | TeamId::SHARED) {
            return Err(error!(Comm, "team is a predefined team, which cannot be destroyed"));
        }
        self.quiet()?;
        let mut made = lock(&self.teams.made);
        for entry in self.teams.contexts.iter().filter(|entry| ptr::eq(entry.load(Relaxed), &*team)) {
            entry.store(ptr::null_mut(), Release);
        }
        made.teams.remove(&id);
        Ok(())
    }

    /// The active set of a deprecated collective. It is kept for the next, and needs no `pSync`.
    pub fn active_set(&self, start: i32, log_stride: i32, size: i32) -> Result<Arc<Team>> {
        let world = &self.teams.world;
        if (start, log_stride, size as usize) == (0, 0, world.size()) {
            return Ok(Arc::clone(world));
        }
        let refuse = |why: &str| {
            error!(Rank, "PE_start is {start}, logPE_stride {log_stride} and PE_size {size}, but {why}")
        };
        let stride = u32::try_from(log_stride).ok().and_then(|log| 2_i32.checked_pow(log));
        let span = Span { start, stride: stride.unwrap_or(0), size };
        let mut made = lock(&self.teams.made);
        if let Some(known) = made.active_sets.get(&span) {
            return Ok(Arc::clone(known));
        }
        let members = span.within(world.comm.group());
        let members = members.ok_or_else(|| refuse(&format!("the PEs are 0 to {}", world.size() - 1)))?;
        let comm = span.communicator(&world.comm, members, (world.comm.context(), 0));
        let comm = comm.ok_or_else(|| refuse("this PE is not in that active set"))?;
        let set = Arc::new(Team { id: TeamId::INVALID, comm, counters: None, num_contexts: 0 });
        made.active_sets.insert(span, Arc::clone(&set));
        Ok(set)
    }

    /// `shmem_team_create_ctx`. It gives nothing if there are too many, or the team has been destroyed.
    pub fn create_context(&self, team: &Arc<Team>) -> Option<ContextId> {
        let mut made = lock(&self.teams.made);
        let is_alive = made.teams.contains_key(&team.id) || matches!(team.id, TeamId::WORLD | TeamId::SHARED);
        let mut places = (made.last_context + 1..CONTEXTS).chain(1..=made.last_context).filter(|_| is_alive);
        made.last_context = places.find(|&place| self.teams.contexts[place].load(Relaxed).is_null())?;
        self.teams.contexts[made.last_context].store(Arc::as_ptr(team).cast_mut(), Release);
        Some(ContextId(made.last_context))
    }

    /// `shmem_ctx_destroy`.
    pub fn destroy_context(&self, context: ContextId) -> Result<()> {
        match context {
            ContextId::INVALID => Ok(()),
            ContextId::DEFAULT => Err(error!(Arg, "ctx is SHMEM_CTX_DEFAULT, which cannot be destroyed")),
            _ => {
                self.teams.require_context(context)?;
                self.teams.contexts[context.0].store(ptr::null_mut(), Release);
                self.quiet()
            }
        }
    }

    /// `shmem_ctx_get_team`.
    pub fn team_of_context(&self, context: ContextId) -> Result<TeamId> {
        self.teams.require_context(context).map(|team| team.id)
    }
}
