//! Starting an access or a command, and choosing its way.

use tutti_params::verbose;

use super::neighbour::Neighbour;
use super::wire::Command;
use crate::one_sided::{Action, Manner, Place};
use crate::shard::Shard;
use crate::shard::endpoints::Route;
use crate::shard::transfer::Direction;
use crate::{Buf, Engine, Rank};

/// The longest batch over shared memory, and over a network, where a frame costs a system call.
const BATCH_LIMITS: (usize, usize) = ((8 << 10) + 256, (32 << 10) + 256);
/// A caller waits while a link has more than this many frames or operations that have not left or ended.
const MOST_QUEUED: usize = 256;
/// An access to a dynamic window asks for its region's key if it is this long, or is one in this many that have none.
const KEY_WORTH: (usize, u32) = (4 << 10, 16);

/// What has become of an access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Issued {
    /// It has been copied into a batch, and its buffers are free.
    Copied,
    /// It may still use its buffers.
    Started,
    /// Nothing: the caller should ask the target for the key to this address, and try again.
    NeedsKey(usize),
    /// Nothing: the caller should wait until the link [has room](Shard::has_room), and try again.
    NoRoom,
}

impl Shard {
    /// The link to `rank`, ready for this rank to be its origin.
    #[inline]
    pub(super) fn origin_link(&mut self, window: u32, rank: Rank) -> u32 {
        let one_sided = &mut self.state.one_sided;
        let id = one_sided.windows[window].links[rank.index()];
        if one_sided.links.get(id).is_some_and(|link| link.is_active) {
            id
        } else {
            self.activate(window, rank)
        }
    }

    #[inline(never)]
    fn activate(&mut self, window: u32, rank: Rank) -> u32 {
        let one_sided = &mut self.state.one_sided;
        let id = one_sided.link(window, rank, one_sided.windows[window].members[rank.index()].window);
        one_sided.windows[window].active.push(id);
        one_sided.links[id].is_active = true;
        if one_sided.links[id].route.is_none() {
            self.connect_link(id);
        }
        id
    }

    #[cold]
    fn connect_link(&mut self, id: u32) {
        let (route, limits) = self.way(self.state.one_sided.links[id].peer);
        let link = &mut self.state.one_sided.links[id];
        let window = &self.state.one_sided.windows[link.window];
        (link.route, link.origin.is_dynamic) = (Some(route), window.is_dynamic);
        link.origin.limit =
            limits.frame.min(if route == Route::Sm { BATCH_LIMITS.0 } else { BATCH_LIMITS.1 });
        let mut keys = window.keys.get(link.rank.index()).map_or(&[][..], |keys| keys);
        while link.remote.learn(&mut keys).is_some() {}
        let slot = window.members[link.rank.index()].slot.filter(|_| route == Route::Sm);
        let words = slot.and_then(|slot| self.endpoints.sm.as_mut()?.window_words_of(link.peer, slot));
        link.neighbour = words.map(Neighbour::new);
        if window.network == Some(route) || (window.may_copy && link.neighbour.is_some()) {
            link.remote.limits =
                self.endpoints.remote_memory(route).and_then(|memory| memory.limits(link.peer));
        }
        let how = match link.remote.limits {
            None => "in frames",
            Some(_) if route == Route::Sm => {
                "in frames while it is in MPI, and otherwise by cross-memory copy"
            }
            Some(_) => "by RDMA",
        };
        verbose!(Protocol, "one-sided puts and gets to {}: {how}", self.directory.describe(link.peer));
    }

    /// Whether another access to `rank` may start.
    pub fn has_room(&mut self, window: u32, rank: Rank) -> bool {
        let id = self.origin_link(window, rank);
        let link = &self.state.one_sided.links[id];
        link.origin.backlog() + link.remote.backlog() <= MOST_QUEUED
    }

    /// Starts `action` on `place` at `rank`. A key is asked for only if it `may_ask`.
    #[inline]
    pub fn access(
        &mut self,
        engine: &Engine,
        (window, rank, place): (u32, Rank, &Place),
        action: Action,
        (sent, fetched): (&Buf, &Buf),
        (manner, may_ask): (Manner, bool),
    ) -> Issued {
        let id = self.origin_link(window, rank);
        let link = &mut self.state.one_sided.links[id];
        if link.origin.backlog() + link.remote.backlog() > MOST_QUEUED {
            return Issued::NoRoom;
        }
        if matches!(action, Action::Copy) && link.remote.limits.is_some() {
            let (direction, buf) =
                if sent.size() > 0 { (Direction::Put, sent) } else { (Direction::Get, fetched) };
            if may_ask
                && self.state.one_sided.windows[window].is_dynamic
                && let Ok((first, reach)) = place.datatype.span(place.count)
                && !link.remote.knows(place.address.wrapping_add_signed(first), reach)
                && (manner.is_passive || link.neighbour.is_none())
            {
                link.remote.misses = link.remote.misses.wrapping_add(1);
                if buf.size() >= KEY_WORTH.0 || link.remote.misses.is_multiple_of(KEY_WORTH.1) {
                    return Issued::NeedsKey(place.address.wrapping_add_signed(first));
                }
            }
            let is_started = match link.neighbour {
                Some(_) => self.copy_on_node(id, place, direction, buf, manner.is_passive),
                None => self.copy_over_network(id, place, direction, buf),
            };
            if is_started {
                if !self.state.one_sided.links[id].remote.is_idle() {
                    self.run_copies();
                    self.state.one_sided.links[id].keep_going(engine);
                }
                return Issued::Started;
            }
        }
        let origin = &mut self.state.one_sided.links[id].origin;
        origin.add(place, action, (sent, fetched), manner.is_passive);
        let is_copied = fetched.size() == 0 && origin.fits(sent.size());
        if origin.backlog() > 0 {
            self.push_link(id);
            self.state.one_sided.links[id].keep_going(engine);
        }
        if is_copied { Issued::Copied } else { Issued::Started }
    }

    /// Queues a command for `rank`, behind the accesses that go in frames. What it fetches goes to `result`.
    pub fn command(&mut self, window: u32, rank: Rank, command: Command, result: &Buf) {
        let id = self.origin_link(window, rank);
        let origin = &mut self.state.one_sided.links[id].origin;
        origin.push(command, &Buf::EMPTY);
        if result.size() > 0 {
            origin.expect(result);
        }
    }

    /// Sends a command that `rank` waits for, or answers with a message, behind the accesses that go in frames. Those then
    /// need no ack, except in a dynamic window, where the target may refuse them.
    #[inline]
    pub fn notify(&mut self, window: u32, rank: Rank, command: Command) {
        let id = self.origin_link(window, rank);
        let origin = &mut self.state.one_sided.links[id].origin;
        if self.state.one_sided.windows[window].is_dynamic {
            origin.confirm();
        }
        origin.notify(command, &[]);
        origin.is_unconfirmed = false;
        self.push_link(id);
    }

    /// Takes in the reply to [`Command::Key`].
    pub fn learn_key(&mut self, window: u32, rank: Rank, mut reply: &[u8]) {
        let id = self.origin_link(window, rank);
        self.state.one_sided.links[id].remote.learn(&mut reply);
    }

    /// Leaves a fence, if every other rank has been heard to enter it.
    #[inline]
    pub fn leave_fence(&mut self, window: u32) -> bool {
        let fences = &mut self.state.one_sided.windows[window].fences;
        let is_over = fences.heard > fences.left;
        fences.left += u64::from(is_over);
        is_over
    }

    /// Sees to it that the accesses to `rank` go on while the user computes.
    pub fn keep_going(&mut self, engine: &Engine, window: u32, rank: Rank) {
        let id = self.origin_link(window, rank);
        self.state.one_sided.links[id].keep_going(engine);
    }
}
