//! What the algorithms that work level by level have in common.
//!
//! A team is split in groups. With `levels`, one leader of each group takes its data across to the other groups. With
//! `lanes`, several do, each with a share. Either way the work within a group is a collective of its own, which may be
//! split again.

use std::pin::pin;
use std::task::Poll;

use super::arena::Room;
use super::blocks::piece;
use super::choice::Choice;
use super::layout::Groups;
use super::settings::Algorithm;
use super::team::Team;
use super::{Level, Operator, Shares, reduce, reduce_scatter};
use crate::{Buf, Result};

/// One rank's teams in an operation.
pub struct Levels<'a> {
    pub team: &'a Team<'a>,
    pub groups: &'a Groups,
    /// This rank's group, and its members.
    pub group: usize,
    pub within: Team<'a>,
    /// How many leaders each group has, and which of them this rank's data goes through.
    pub lanes: usize,
    pub lane: usize,
    /// That leader, as a member of the group.
    pub leader: usize,
    /// The leaders of the lane, if this rank is one.
    pub across: Option<Team<'a>>,
    /// The group of the root, and the root as a member of that.
    pub root: (usize, usize),
    segments: usize,
    /// Whether the work across goes on during that within.
    overlaps: bool,
}

impl<'a> Levels<'a> {
    /// The teams for `choice`. If there is one leader, `root` is that of its group.
    pub fn new(team: &'a Team<'a>, choice: Choice, root: usize) -> Self {
        let split = team.layout.split.as_deref().expect("only a team that is split is offered levels");
        let (groups, group, within) = (&split.groups, split.leaders.me, team.part(&split.within));
        let (root_rank, root) = (team.rank(root), groups.find(root));
        let (lanes, lane, leader, mut across) = match choice.algorithm {
            Algorithm::Lanes => {
                let leader =
                    groups.run(group, split.own_lane, split.lanes).start - groups.places(group).start;
                (split.lanes, split.own_lane, leader, team.part(&split.lane))
            }
            _ if root.1 == 0 => (1, 0, 0, team.part(&split.leaders)),
            _ => (
                1,
                0,
                if group == root.0 { root.1 } else { 0 },
                team.part(&split.leaders).with(root.0, root_rank),
            ),
        };
        let overlaps = choice.bits > 0 && team.layout.shape.level == Level::Network;
        across.blocking &= !overlaps;
        let across = (within.me == leader).then_some(across);
        Self {
            team,
            groups,
            group,
            within,
            lanes,
            lane,
            leader,
            across,
            root,
            segments: 1 << choice.bits,
            overlaps,
        }
    }

    /// The teams of groups that have one size, in which every member has a lane to itself.
    pub fn striped(team: &'a Team<'a>) -> Self {
        Self::new(team, Choice { shared: None, algorithm: Algorithm::Lanes, bits: 1 }, 0)
    }

    /// Cuts `len` bytes in segments, each of which the lanes can share in multiples of `unit`.
    pub fn segments(&self, len: usize, unit: usize) -> Segments {
        let step = len.div_ceil(self.segments).max(1).next_multiple_of(unit * self.lanes);
        Segments { step, count: len.div_ceil(step).max(1) }
    }

    /// The shares of the group's members, if the leader of each lane has as many bytes as `len_of_lane` gives.
    pub fn shares_of_leaders(&self, len_of_lane: impl Fn(usize) -> usize) -> Shares {
        let run = |lane| self.groups.run(self.group, lane, self.lanes).len();
        Shares::of(
            (0..self.lanes)
                .flat_map(|lane| std::iter::once(len_of_lane(lane)).chain((1..run(lane)).map(|_| 0))),
        )
    }

    /// Their shares of a segment of `len` bytes.
    pub fn shares_of_segment(&self, len: usize, unit: usize) -> Shares {
        let even = Shares::split(len, self.lanes, unit);
        self.shares_of_leaders(|lane| even.len(lane..lane + 1))
    }

    /// The share of this rank's lane in a segment.
    pub fn share_of_lane(&self, segment: &Buf, unit: usize) -> Buf {
        Shares::split(segment.size(), self.lanes, unit).of_member(segment, self.lane)
    }

    /// Reduces a segment within the group, which leaves each leader its lane's share as `partial`.
    pub async fn reduce_to_leaders(&self, segment: &Buf, partial: &Buf, operator: &Operator) -> Result<()> {
        if self.lanes == 1 {
            return reduce::among(&self.within, segment, partial, operator, self.leader).await;
        }
        let shares = self.shares_of_segment(segment.size(), operator.unit());
        reduce_scatter::among(&self.within, segment, &shares, partial, operator).await
    }

    /// Room for a lane's share of each segment that is in the pipeline at once, if this rank `needs` that.
    pub fn relay(&self, segments: Segments, needs: bool) -> Result<Relay<'a>> {
        let (step, count) =
            (segments.step / self.lanes, if self.overlaps { segments.count.min(3) } else { 1 });
        Ok(Relay { room: self.team.call.scratch(if needs { step * count } else { 0 })?, step, count })
    }

    /// Takes `count` segments `up` to the leaders, `across` and `down` again.
    pub async fn pipeline<U, A, D>(
        &'a self,
        count: usize,
        up: impl Fn(usize) -> U,
        across: impl Fn(&'a Team<'a>, usize) -> A,
        down: impl Fn(usize) -> D,
    ) -> Result<()>
    where
        U: Future<Output = Result<()>>,
        A: Future<Output = Result<()>>,
        D: Future<Output = Result<()>>,
    {
        // All members of a group must do its work in one order.
        let lag = usize::from(self.overlaps);
        for step in 0..count + 2 * lag {
            let segment = |lag: usize| step.checked_sub(lag).filter(|&segment| segment < count);
            let go_across = async {
                match self.across.as_ref().zip(segment(lag)) {
                    Some((team, segment)) => across(team, segment).await,
                    None => Ok(()),
                }
            };
            let go_up = async { if step < count { up(step).await } else { Ok(()) } };
            let go_down =
                async { if let Some(segment) = segment(2 * lag) { down(segment).await } else { Ok(()) } };
            if self.overlaps {
                self.overlap(go_across, async { go_up.await.and(go_down.await) }).await?;
            } else {
                go_up.await?;
                go_across.await?;
                go_down.await?;
            }
        }
        Ok(())
    }

    /// Starts `first`, which never blocks, does `second`, and then finishes `first`.
    async fn overlap(
        &self,
        first: impl Future<Output = Result<()>>,
        second: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (mut first, mut second, mut results) =
            (pin!(first), pin!(second), [Poll::Pending, Poll::Pending]);
        let both = std::future::poll_fn(|context| {
            if results[0].is_pending() {
                results[0] = first.as_mut().poll(context);
            }
            if results[1].is_pending() {
                results[1] = second.as_mut().poll(context);
            }
            match &results {
                [Poll::Ready(first), Poll::Ready(second)] => Poll::Ready(first.clone().and(second.clone())),
                _ => Poll::Pending,
            }
        });
        if self.team.blocking { self.team.channel().engine().block_on(both) } else { both.await }
    }
}

/// Equal parts of a stream.
#[derive(Clone, Copy)]
pub struct Segments {
    pub step: usize,
    pub count: usize,
}

impl Segments {
    pub fn of(self, buf: &Buf, segment: usize) -> Buf {
        piece(buf, segment * self.step, self.step)
    }
}

/// See [`Levels::relay`].
pub struct Relay<'a> {
    room: Room<'a>,
    step: usize,
    count: usize,
}

impl Relay<'_> {
    pub fn of(&self, segment: usize, len: usize) -> Buf {
        self.room.part(segment % self.count * self.step, len)
    }
}
