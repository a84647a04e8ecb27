//! The order in which the blocks of a team's members pass through its levels.

use std::ops::Range;

use super::arena::Room;
use super::blocks::piece;
use super::levels::Levels;
use super::{Blocks, Shares};
use crate::{Buf, Result};

/// The members' blocks in one stream, in the order that suits the levels: by lane, and within that by group.
pub struct Arrangement<'a> {
    pub levels: &'a Levels<'a>,
    pub shares: &'a Shares,
}

/// What a rank holds in a gather or a scatter.
pub struct Rooted<'a> {
    /// At the root, all blocks. At another leader, those of its group.
    pub stream: Room<'a>,
    /// Whether that is the root's, and a copy of its buffer in another order.
    pub is_aside: bool,
    /// At a leader, the blocks of its group, and the length of each group's.
    pub ours: Buf,
    pub by_group: Option<Shares>,
}

impl<'a> Arrangement<'a> {
    /// The room for the blocks of `all` that pass through this rank.
    pub fn rooted(&self, all: &Blocks, is_root: bool) -> Result<Rooted<'a>> {
        let Levels { team, group, across, .. } = *self.levels;
        let (by_group, whole) =
            (across.map(|_| self.by_group()), all.whole().filter(|_| is_root && self.is_plain()));
        let stream = match whole {
            Some(whole) => whole.clone().into(),
            None if is_root => team.call.scratch(self.shares.start(team.size))?,
            None => team.call.scratch(by_group.as_ref().map_or(0, |shares| shares.len(group..group + 1)))?,
        };
        let ours = by_group
            .as_ref()
            .filter(|_| is_root)
            .map_or_else(|| stream.clone(), |it| it.of_member(&stream, group));
        Ok(Rooted { stream, is_aside: is_root && whole.is_none(), ours, by_group })
    }

    /// Whether that is the order of the members.
    pub fn is_plain(&self) -> bool {
        self.levels.lanes == 1 && self.levels.groups.in_order()
    }

    fn run(&self, group: usize, lane: usize) -> Range<usize> {
        self.levels.groups.run(group, lane, self.levels.lanes)
    }

    fn len_at(&self, place: usize) -> usize {
        let member = self.levels.groups.member(place);
        self.shares.len(member..member + 1)
    }

    fn len_of_run(&self, group: usize, lane: usize) -> usize {
        let run = self.run(group, lane);
        if self.levels.groups.in_order() {
            self.shares.len(run)
        } else {
            run.map(|place| self.len_at(place)).sum()
        }
    }

    /// The stream, by the members of this rank's group.
    pub fn by_leader(&self) -> Shares {
        let groups = 0..self.levels.groups.count();
        self.levels.shares_of_leaders(|lane| groups.clone().map(|group| self.len_of_run(group, lane)).sum())
    }

    /// The part of this rank's lane, by group.
    pub fn by_group(&self) -> Shares {
        Shares::of((0..self.levels.groups.count()).map(|group| self.len_of_run(group, self.levels.lane)))
    }

    /// The part of that which is this rank's group's, by the members from the leader of the lane on.
    pub fn by_member(&self) -> Shares {
        Shares::of(self.run(self.levels.group, self.levels.lane).map(|place| self.len_at(place)))
    }

    /// The members whose blocks go through this rank, other than itself, each with its block within `part`.
    pub fn followers(&self, part: &Buf) -> impl Iterator<Item = (usize, Buf)> + use<> {
        let (levels, shares, part) = (self.levels, self.by_member(), part.clone());
        let (leader, count) = (levels.leader, self.run(levels.group, levels.lane).len());
        (1..count).map(move |number| (leader + number, shares.of_member(&part, number)))
    }

    /// Calls `visit` with each member's block in `all`, and its place in the `stream`.
    pub fn for_each(&self, all: &Blocks, stream: &Buf, visit: impl Fn(&Buf, &Buf)) {
        let (groups, mut offset) = (self.levels.groups, 0);
        let runs =
            (0..self.levels.lanes).flat_map(|lane| (0..groups.count()).map(move |group| (group, lane)));
        for place in runs.flat_map(|(group, lane)| self.run(group, lane)) {
            let len = self.len_at(place);
            visit(&all.get(groups.member(place)), &piece(stream, offset, len));
            offset += len;
        }
    }
}
