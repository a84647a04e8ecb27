//! Groups of processes, and the sessions that name the first ones.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tutti_engine::{Rank, Result, error};

use crate::messages::rank_of;
use crate::process::{at_exit, engine, instance, prepare};
use crate::{Comm, InterComm, observe};

/// An ordered set of processes, each with a rank. Making one sends nothing.
#[derive(Clone)]
pub struct Group {
    pub(crate) inner: tutti_engine::Group,
}

fn ranks_of(ranks: &[usize]) -> Result<Vec<Rank>> {
    ranks.iter().copied().map(rank_of).collect()
}

impl Group {
    pub(crate) fn new(inner: tutti_engine::Group) -> Self {
        Self { inner }
    }

    /// How many members there are.
    pub fn size(&self) -> usize {
        self.inner.size()
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.inner.rank_of(engine().directory().me()).map(Rank::index)
    }

    /// The rank in `other` of the member `rank`, if it is in both.
    pub fn translate(&self, rank: usize, other: &Self) -> Result<Option<usize>> {
        Ok(other.inner.rank_of(self.inner.member(rank_of(rank)?)?).map(Rank::index))
    }

    /// The members `ranks`, in that order.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        self.inner.include(ranks_of(ranks)?).map(Self::new)
    }

    /// All members but `ranks`.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        self.inner.exclude(ranks_of(ranks)?).map(Self::new)
    }

    /// These members, and then the rest of `other`.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self::new(self.inner.union(&other.inner))
    }

    /// Those of these members that are in `other`.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self::new(self.inner.intersection(&other.inner))
    }

    /// Those of these members that are not in `other`.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        Self::new(self.inner.difference(&other.inner))
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.inner.members() == other.inner.members()
    }
}

impl Eq for Group {}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("size", &self.size()).finish_non_exhaustive()
    }
}

/// A way into the job that needs no world, for a library that must not depend on its caller's communicators.
///
/// ```
/// # tutti_mpi::testing::on_ranks(3);
/// let session = tutti_mpi::Session::new()?;
/// let workers = session.group("mpi://WORLD")?.exclude(&[0])?;
/// if workers.rank().is_some() {
///     let comm = session.comm(&workers, "org.example.solver")?;
///     assert_eq!(comm.allgather_one(comm.rank())?, [0, 1]);
/// }
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// There is nothing to call at the end. A process that exits with status 0 waits until the other members of its
/// communicators have dropped them, or exit too.
#[derive(Clone, Copy)]
pub struct Session(&'static [(&'static str, Group)]);

impl Session {
    /// Opens a session. The first session or [`init`](crate::init) of a process joins the job, with every other rank.
    pub fn new() -> Result<Self> {
        static PROCESS_SETS: OnceLock<Result<Vec<(&str, Group)>>> = OnceLock::new();
        let open = || {
            let session = tutti_runtime::Session::init()?;
            prepare(&session.runtime)?;
            let names = tutti_runtime::Session::PROCESS_SETS.into_iter();
            let sets = names.map(|name| Ok((name, Group::new(session.process_set(name)?)))).collect();
            at_exit(move || {
                session.finalize();
                Ok(())
            });
            sets
        };
        PROCESS_SETS.get_or_init(open).as_ref().map(|sets| Self(sets)).map_err(Clone::clone)
    }

    /// The names that [`group`](Self::group) takes: the job, this process, and the job's ranks on this node.
    pub fn process_sets(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.0.iter().map(|set| set.0)
    }

    /// The members of the process set `name`.
    pub fn group(&self, name: &str) -> Result<Group> {
        let found = self.0.iter().find(|set| set.0.eq_ignore_ascii_case(name));
        let known = || Vec::from_iter(self.process_sets()).join(", ");
        found
            .map(|set| set.1.clone())
            .ok_or_else(|| error!(Arg, "the process set `{name}` is none of {}", known()))
    }

    /// A communicator of `group`, whose members all call this with one `tag`. Calls that may overlap need different tags.
    pub fn comm(&self, group: &Group, tag: &str) -> Result<Comm> {
        let own = Arc::clone(instance()?.own());
        let create = || engine().block_on(own.create_from_group(&group.inner, tag));
        let comm = observe::signalling("Session::comm", create)?;
        comm.map(Comm::tied).ok_or_else(|| error!(Group, "the group does not have this process"))
    }

    /// An intercommunicator between two groups, each given with the rank of its leader. All of their members call this
    /// with one `tag`.
    pub fn intercomm(&self, local: (&Group, usize), remote: (&Group, usize), tag: &str) -> Result<InterComm> {
        let (own, leader) = (Arc::clone(instance()?.own()), rank_of(local.1)?);
        let remote = || Ok((remote.0.inner.clone(), rank_of(remote.1)?));
        let create = || engine().block_on(own.intercomm_from_groups((&local.0.inner, leader), remote, tag));
        observe::signalling("Session::intercomm", create).map(|inner| InterComm::new(Comm::tied(inner)))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
