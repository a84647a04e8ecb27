//! Groups.

use std::ops::Deref;

use tutti_engine::{Likeness, Rank, Result};

use crate::abi::constants::Comparison;
use crate::arguments::Ptr;
use crate::handle::{Handle, object};
use crate::send_buffer::Slot;

/// What a session's groups and communicators keep of it.
#[derive(Clone)]
pub struct Origin {
    /// Its buffer for buffered sends.
    pub buffer: Slot,
    pub(crate) finalize_barriers: tutti_runtime::FinalizeBarriers,
}

/// What an `MPI_Group` names.
#[derive(Default)]
pub struct Group {
    /// The processes.
    pub members: tutti_engine::Group,
    /// The session that it comes from, if any.
    pub session: Option<Origin>,
}

object!(Group, Group, Group::empty);

impl Deref for Group {
    type Target = tutti_engine::Group;

    fn deref(&self) -> &Self::Target {
        &self.members
    }
}

impl Group {
    fn empty(_: &str) -> Result<Self> {
        Ok(Self::default())
    }

    /// Gives the group a handle, which is `MPI_GROUP_EMPTY` if it has no members.
    pub fn handle(self) -> Result<Handle<Self>> {
        if self.size() == 0 { Handle::named("MPI_GROUP_EMPTY") } else { Ok(Handle::new(self)) }
    }

    fn derive(&self, members: tutti_engine::Group) -> Result<Handle<Self>> {
        Self { members, session: self.session.clone() }.handle()
    }

    fn expand(&self, n: usize, ranges: Ptr<i32>) -> Result<Vec<Rank>> {
        self.members.expand(ranges.read(3 * n)?.as_chunks().0)
    }
}

impl From<Likeness> for Comparison {
    fn from(likeness: Likeness) -> Self {
        match likeness {
            Likeness::Identical => Self::Ident,
            Likeness::Similar => Self::Similar,
            Likeness::Unequal => Self::Unequal,
        }
    }
}

/// `MPI_Group_size`.
pub fn group_size(group: &Group) -> Result<usize> {
    Ok(group.size())
}

/// `MPI_Group_rank`.
pub fn group_rank(group: &Group) -> Result<Option<Rank>> {
    Ok(group.rank_of(crate::instance::engine()?.directory().me()))
}

/// `MPI_Group_translate_ranks`.
pub fn group_translate_ranks(
    group1: &Group,
    ranks1: Vec<Rank>,
    group2: &Group,
    ranks2: Ptr<Option<Rank>>,
) -> Result<()> {
    ranks1.into_iter().enumerate().try_for_each(|(index, rank)| {
        ranks2
            .set_at(index, if rank == Rank::NULL { Some(rank) } else { group2.rank_of(group1.member(rank)?) })
    })
}

/// `MPI_Group_compare`.
pub fn group_compare(group1: &Group, group2: &Group) -> Result<Comparison> {
    Ok(group1.compare(group2).into())
}

/// `MPI_Group_union`.
pub fn group_union(group1: &Group, group2: &Group) -> Result<Handle<Group>> {
    if group1.size() == 0 { group2 } else { group1 }.derive(group1.union(group2))
}

/// `MPI_Group_intersection`.
pub fn group_intersection(group1: &Group, group2: &Group) -> Result<Handle<Group>> {
    group1.derive(group1.intersection(group2))
}

/// `MPI_Group_difference`.
pub fn group_difference(group1: &Group, group2: &Group) -> Result<Handle<Group>> {
    group1.derive(group1.difference(group2))
}

/// `MPI_Group_incl`.
pub fn group_incl(group: &Group, ranks: Vec<Rank>) -> Result<Handle<Group>> {
    group.derive(group.include(ranks)?)
}

/// `MPI_Group_excl`.
pub fn group_excl(group: &Group, ranks: Vec<Rank>) -> Result<Handle<Group>> {
    group.derive(group.exclude(ranks)?)
}

/// `MPI_Group_range_incl`.
pub fn group_range_incl(group: &Group, n: usize, ranges: Ptr<i32>) -> Result<Handle<Group>> {
    group_incl(group, group.expand(n, ranges)?)
}

/// `MPI_Group_range_excl`.
pub fn group_range_excl(group: &Group, n: usize, ranges: Ptr<i32>) -> Result<Handle<Group>> {
    group_excl(group, group.expand(n, ranges)?)
}

/// `MPI_Group_free`. Constructors return `MPI_GROUP_EMPTY`, so that can be freed too.
pub fn group_free(group: Ptr<Handle<Group>>) -> Result<()> {
    group.free()
}
