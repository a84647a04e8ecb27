//! A shard's one-sided operations, as an origin and as a target.
//!
//! An access is [routed](access) to [remote memory](remote) where the transport has it, and otherwise
//! [queued](origin) as a command in [frames](wire), which the [target] carries out as they arrive. A [flush] waits for
//! both. [`Endpoint`](crate::one_sided::Endpoint) is the way in.

mod access;
mod atomics;
mod exposure;
mod flush;
mod locks;
mod neighbour;
mod origin;
mod parts;
mod remote;
mod setup;
mod target;
mod wire;

pub(crate) use access::Issued;
pub(crate) use setup::Member;
use tutti_transport::sm::window_area::WindowWords;
use tutti_transport::{Header, Limits, Payload, PeerId, Urgency};
pub(super) use wire::{COMMANDS, PIECE, REFUSED, STREAM};
pub(crate) use wire::{Command, KEY_REPLY};

use self::exposure::Exposure;
use self::locks::LockQueue;
use super::endpoints::{Route, Transports};
use super::{Shard, State};
use crate::one_sided::Updater;
use crate::slab::{NONE, Slab};
use crate::{Context, Group, InFlight, Rank};

/// The tokens of network atomics have this bit, and those of transfers do not.
pub(super) const ATOMIC_TOKEN: u64 = 1 << 63;

#[derive(Default)]
pub struct OneSided {
    windows: Slab<Window>,
    links: Slab<Link>,
    copies: Slab<remote::Copy>,
    atomics: Slab<atomics::NetworkAtomic>,
    flushes: Slab<flush::Flush>,
}

/// This rank's part in a window.
struct Window {
    /// Those of its communicator.
    context: Context,
    rank: Rank,
    peers: Group,
    /// How many of the ranks before this one are on its node.
    place: usize,
    /// What each rank has told the others, and its keys if any rank has some.
    members: Vec<Member>,
    keys: Vec<Vec<u8>>,
    /// By rank, for those that this one has had to do with.
    links: Vec<u32>,
    /// The links that a flush of all targets must look at.
    active: Vec<u32>,
    exposure: Exposure,
    update: Updater,
    lock: LockQueue,
    fences: target::Fences,
    /// What the ranks of this node see of it.
    words: Option<WindowWords>,
    /// The network with which its memory is registered.
    network: Option<Route>,
    /// Whether it may use cross-memory copy.
    may_copy: bool,
    is_dynamic: bool,
    is_crowded: bool,
}

/// What a window keeps about one other rank, as its origin and as its target.
struct Link {
    window: u32,
    rank: Rank,
    peer: PeerId,
    /// What all its frames have in common.
    header: Header,
    /// Known once this rank has been the origin.
    route: Option<Route>,
    /// Whether it is in its peer's list of links with something to send, and in its window's of active links.
    is_listed: bool,
    is_active: bool,
    origin: origin::Origin,
    target: target::Target,
    remote: remote::Remote,
    neighbour: Option<neighbour::Neighbour>,
    flushes: flush::Flushes,
    /// Held while accesses need this rank to go on making progress.
    in_flight: Option<InFlight>,
}

/// The way out for one link's frames.
struct Outlet<'a> {
    transports: &'a mut Transports,
    route: Route,
    limits: &'a Limits,
    to: PeerId,
    /// How many frames have left, and how many of them through a network.
    sent: u64,
    counted: u64,
    lost: tutti_transport::Result<()>,
}

impl Outlet<'_> {
    /// Returns false if there is no room. A frame for a peer that is lost is dropped.
    #[inline]
    fn send(&mut self, header: &Header, payload: Payload<'_>, urgency: Urgency) -> bool {
        let sent =
            self.transports.send(self.route, self.to, header, payload.with(urgency), || self.counted += 1);
        let is_taken = sent.unwrap_or_else(|why| {
            self.lost = Err(why);
            true
        });
        self.sent += u64::from(is_taken);
        is_taken
    }

    /// The length of each frame of `len` bytes of data. A network reads data that `is_in_place` bit by bit, so there
    /// more frames are only more calls.
    fn piece(&self, len: usize, is_in_place: bool) -> usize {
        match self.route {
            Route::Network(_) if is_in_place => self.limits.frame,
            _ => super::outbound::piece(len, self.limits),
        }
    }
}

impl OneSided {
    /// Whether a network is working on an atomic operation.
    pub fn has_atomics_in_flight(&self) -> bool {
        self.atomics.len() > 0
    }

    /// The link between a window and its rank `rank`, which is `peer` and calls the window `theirs`.
    #[inline]
    fn link(&mut self, window: u32, rank: Rank, theirs: u32) -> u32 {
        match self.windows[window].links[rank.index()] {
            NONE => self.add_link(window, rank, theirs),
            link => link,
        }
    }

    #[cold]
    fn add_link(&mut self, id: u32, rank: Rank, theirs: u32) -> u32 {
        let window = &mut self.windows[id];
        let context = [u64::from(theirs) | u64::from(id) << 32, 0];
        window.links[rank.index()] = self.links.insert(Link {
            window: id,
            rank,
            peer: window.peers.members()[rank.index()],
            header: Header { context, source: window.rank.0, ..Header::default() },
            route: None,
            is_listed: false,
            is_active: false,
            origin: Default::default(),
            target: Default::default(),
            remote: Default::default(),
            neighbour: None,
            flushes: Default::default(),
            in_flight: None,
        });
        window.links[rank.index()]
    }
}

impl State {
    /// Has the shard send what a link has queued, when it next settles.
    #[inline]
    fn list_link(&mut self, id: u32) {
        let link = &mut self.one_sided.links[id];
        if !std::mem::replace(&mut link.is_listed, true) {
            self.peers.queue_for(link.peer).one_sided.push(id);
        }
    }
}

impl Shard {
    /// Runs `work` with the way out for a link. Returns whether any frame went.
    #[inline(always)]
    fn with_outlet(&mut self, id: u32, work: impl FnOnce(&mut Link, Header, &mut Outlet)) -> bool {
        let to = self.state.one_sided.links[id].peer;
        let (route, limits) = self.way(to);
        let OneSided { links, windows, .. } = &mut self.state.one_sided;
        let link = &mut links[id];
        let header = Header { barrier: windows[link.window].fences.left as u8, ..link.header };
        let transports = &mut self.endpoints;
        let mut outlet = Outlet { transports, route, limits: &limits, to, sent: 0, counted: 0, lost: Ok(()) };
        work(link, header, &mut outlet);
        let Outlet { sent, counted, lost, .. } = outlet;
        if counted > 0 {
            self.state.peers.at(to).frames_sent += counted;
        }
        if let Err(why) = lost {
            let suspect = self.state.faults.suspect(to, why.0);
            self.or_fatal(suspect);
        }
        sent > 0
    }

    /// Sends as much as there is room for. Returns whether anything went, and whether anything is left.
    #[inline]
    fn send_link(&mut self, id: u32) -> (bool, bool) {
        let mut is_left = false;
        let mut any = self.with_outlet(id, |link, header, outlet| {
            is_left = !link.target.send(link.header, outlet) | !link.origin.send(header, outlet);
        });
        if self.state.one_sided.links[id].remote.has_work() {
            let (started, lacks_room) = self.advance_remote(id);
            (any, is_left) = (any | started, is_left | lacks_room);
        }
        self.state.review_link(id);
        (any, is_left)
    }

    /// Sends what a link has queued, and leaves to later polls what there is no room for.
    #[inline]
    fn push_link(&mut self, id: u32) {
        if self.send_link(id).1 {
            self.state.list_link(id);
        }
        self.settle();
    }

    /// Sends what the links to `peer` have queued. Returns whether anything went.
    #[inline(never)]
    pub(super) fn send_one_sided(&mut self, peer: PeerId) -> bool {
        let (mut any, mut index) = (false, 0);
        while let Some(&id) = self.state.peers.at(peer).one_sided.get(index) {
            let (sent, is_left) = self.send_link(id);
            any |= sent;
            if is_left {
                index += 1;
            } else {
                self.state.one_sided.links[id].is_listed = false;
                self.state.peers.at(peer).one_sided.swap_remove(index);
            }
        }
        any
    }
}
