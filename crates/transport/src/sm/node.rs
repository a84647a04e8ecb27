//! This rank's segment, and its links to the other ranks on the node. All of its shards share these.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use tutti_os::cross::{self, Process};
use tutti_os::doorbell::{Bell, Doorbell};
use tutti_os::fence::{self, Reach};
use tutti_os::memory::{SharedMemory, page_size};
use tutti_os::reactor::Reactor;
use tutti_os::sync::lock;
use tutti_params::Registry;

use super::node_segment::NodeSegment;
use super::pool::SMALLEST_POOL;
use super::segment::{Front, Layout, MAX_SHARDS, Slot};
use super::settings::{
    EAGER_LIMIT, INBOX_RANKS, POOL_SIZE, REPLY_IN_PLACE, RING_AFTER, RING_SIZE, SINGLE_COPY, STREAMING,
    STRING_COPY,
};
use super::store_tuner::{StoreOptions, Streaming};
use crate::copy::Copier;
use crate::{Directory, Error, PeerId, Result};

/// The label of a segment in `/proc`.
pub const MEMORY_LABEL: &str = "tutti-rank";

/// What a rank tells a peer of itself, beside the descriptor of its segment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub layout: Layout,
    /// The slot that the peer is to write to.
    pub slot: usize,
    /// Whether its light fences pair with the peer's heavy ones.
    pub fenced: bool,
    /// Where it keeps `cookie`, or 0 if it forbids cross-memory copy.
    pub cookie_address: u64,
    pub cookie: [u8; 16],
}

/// A peer's memory, mapped, and the rings both ways.
pub(super) struct Link {
    pub peer: PeerId,
    pub front: Arc<Front>,
    pub bell: Bell,
    pub outbound: Slot,
    pub inbound: Slot,
    /// Whether both ends have `membarrier`, without which every frame is announced.
    pub fenced: bool,
    pub process: Option<Process>,
    has_ended: AtomicBool,
    free_slots: Arc<Mutex<Vec<usize>>>,
}

impl Drop for Link {
    fn drop(&mut self) {
        // SAFETY: no shard has the rings any more, and the node lets go of a link only when the peer has ended.
        if self.has_ended.load(Ordering::Relaxed) && unsafe { self.inbound.discard() }.is_ok() {
            lock(&self.free_slots).push(self.inbound.number);
        }
    }
}

/// What the node has to tell a shard.
pub(super) enum News {
    Linked(Arc<Link>),
    /// A process of another job has ended.
    Ended(PeerId),
}

#[derive(Default)]
struct Links {
    slots: HashMap<PeerId, usize>,
    /// How many slots the segment has.
    slot_count: usize,
    by_peer: HashMap<PeerId, Arc<Link>>,
    /// What each shard has yet to hear.
    news: Vec<Vec<News>>,
}

/// A rank's presence on its node.
pub struct Node {
    pub(super) directory: Arc<Directory>,
    pub(super) front: Front,
    pub(super) eager_limit: usize,
    inbox_ranks: usize,
    pub(super) ring_after: u32,
    /// Set by [`Node::attach`].
    pub(super) node_segment: OnceLock<Arc<NodeSegment>>,
    /// The memory of that segment, which the node's first rank makes when it is first asked for it.
    node_memory: OnceLock<io::Result<SharedMemory>>,
    pub(super) store_options: StoreOptions,
    /// Not under valgrind, which would judge the peer's bytes by what this process last wrote in their place.
    pub(super) replies_in_place: bool,
    /// Where socket files go, for peers that share a folder and no network.
    pub(super) folder: Option<PathBuf>,
    pub(super) shards_taken: AtomicBool,
    memory: SharedMemory,
    cookie: Option<Box<[u8; 16]>>,
    links: Mutex<Links>,
    /// Whether each shard has news.
    has_news: [AtomicBool; MAX_SHARDS],
    /// The slots of peers that have ended, which are all zeros again.
    free_slots: Arc<Mutex<Vec<usize>>>,
    /// Set by [`Node::listen`].
    pub(super) reactor: OnceLock<Weak<Reactor>>,
}

impl Node {
    /// Makes this rank's segment. Peers can reach it once [`Node::listen`] has been called.
    pub fn new(registry: &Registry, directory: Arc<Directory>, folder: Option<PathBuf>) -> Result<Arc<Self>> {
        let (ring, pool) = match directory.ranks_on_node() {
            ..=16 => (32 << 10, 4 << 20),
            17..=64 => (8 << 10, 2 << 20),
            _ => (4 << 10, 1 << 20),
        };
        let Layout { pool, ring } = Layout { pool, ring }.within_limits(directory.ranks_on_node());
        let chosen =
            |setting, default: usize| Some(registry.get(setting)).filter(|&size| size > 0).unwrap_or(default);
        let layout = Layout {
            pool: chosen(&POOL_SIZE, pool).next_multiple_of(SMALLEST_POOL),
            ring: chosen(&RING_SIZE, ring).next_multiple_of(page_size()),
        };
        let single_copy = !matches!(registry.get(&SINGLE_COPY), "none" | "emulated");
        if single_copy {
            cross::allow_peers();
        }
        let copier = match registry.get(&STRING_COPY) {
            "auto" => Copier::for_this_processor(),
            choice => Copier::new(choice == "always"),
        };
        let make = || -> io::Result<Self> {
            let memory = SharedMemory::new(MEMORY_LABEL, layout.slot_offset(0))?;
            Ok(Self {
                directory,
                front: Front::map(&memory, layout)?,
                eager_limit: registry.get(&EAGER_LIMIT),
                inbox_ranks: registry.get(&INBOX_RANKS) as usize,
                ring_after: registry.get(&RING_AFTER) as u32,
                node_segment: OnceLock::new(),
                node_memory: OnceLock::new(),
                store_options: StoreOptions {
                    copier,
                    streaming: match registry.get(&STREAMING) {
                        "always" => Streaming::Always,
                        "never" => Streaming::Never,
                        // Whole lines reach even a far core as soon as streaming gets them there.
                        _ if copier.writes_whole_lines() => Streaming::Never,
                        _ => Streaming::IfQuicker,
                    },
                },
                replies_in_place: registry.get(&REPLY_IN_PLACE) && !cross::under_valgrind(),
                folder,
                shards_taken: AtomicBool::new(false),
                memory,
                cookie: single_copy.then(tutti_os::secret::random).transpose()?.map(Box::new),
                links: Mutex::new(Links {
                    news: (0..MAX_SHARDS).map(|_| Vec::new()).collect(),
                    ..Links::default()
                }),
                has_news: Default::default(),
                free_slots: Arc::default(),
                reactor: OnceLock::new(),
            })
        };
        make().map(Arc::new).map_err(|error| Error(format!("cannot make shared memory: {error}")))
    }

    /// Whether some node of the job may have so many ranks that they should [attach](Node::attach).
    pub fn job_needs_inboxes(&self) -> bool {
        self.directory.node_map().bound_on_a_node() > self.inbox_ranks as u64
    }

    /// On a large node, maps the node's segment, with room for `shards` shards. After an error the rank uses only rings.
    ///
    /// The node's first rank must be listening. No rank may take its doorbell or its shards, or talk to another, until
    /// all that will attach have.
    pub fn attach(&self, shards: usize) -> io::Result<()> {
        let (on_node, me) = (self.directory.on_node(), self.directory.me());
        if on_node.len() <= self.inbox_ranks {
            return Ok(());
        }
        let memory = match on_node[0] {
            first if first == me => self.node_memory()?.try_clone_to_owned()?,
            first => self.fetch_node_memory(first)?,
        };
        self.attach_to(memory.into(), shards)
    }

    /// Attaches to the segment of the node's `first` rank with no handshake, whose thread loom would not know.
    #[cfg(loom)]
    pub fn attach_directly(&self, first: &Self) -> io::Result<()> {
        self.attach_to(first.node_memory()?.try_clone_to_owned()?.into(), 1)
    }

    fn attach_to(&self, memory: SharedMemory, shards: usize) -> io::Result<()> {
        let (on_node, me) = (self.directory.on_node(), self.directory.me());
        let segment = NodeSegment::map(memory, on_node.len(), shards)?;
        segment.heads()[on_node.partition_point(|&peer| peer < me)].is_attached.store(1, Ordering::SeqCst);
        self.node_segment.get_or_init(|| Arc::new(segment));
        Ok(())
    }

    pub(super) fn node_memory(&self) -> io::Result<BorrowedFd<'_>> {
        let memory = self.node_memory.get_or_init(|| NodeSegment::create(self.directory.ranks_on_node()));
        memory.as_ref().map(AsFd::as_fd).map_err(|error| io::Error::other(error.to_string()))
    }

    /// The node's segment and the index of `peer` there, if both this rank and that are attached.
    pub(super) fn attached(&self, peer: PeerId) -> Option<(&Arc<NodeSegment>, usize)> {
        let segment = self.node_segment.get()?;
        Some((segment, segment.index_of(&self.directory, peer)?))
    }

    pub(super) fn allows_single_copy(&self) -> bool {
        self.cookie.is_some()
    }

    fn doorbell(&self) -> &Doorbell {
        let shared = self.attached(self.directory.me());
        shared.map_or(&self.front.head().doorbell, |(segment, index)| &segment.heads()[index].doorbell)
    }

    /// The rank's doorbell, which peers on the node can ring.
    pub fn bell(self: &Arc<Self>) -> Bell {
        Bell::within(Arc::clone(self), Self::doorbell)
    }

    /// What to tell `peer`. It always gets the same slot, so two ranks may start to meet at once.
    pub(super) fn offer(&self, peer: PeerId) -> io::Result<(Offer, BorrowedFd<'_>)> {
        let layout = self.front.layout();
        let Links { slots, slot_count, .. } = &mut *lock(&self.links);
        let slot = match slots.get(&peer).copied().or_else(|| lock(&self.free_slots).pop()) {
            Some(slot) => slot,
            None => {
                self.memory.resize(layout.slot_offset(*slot_count + 1))?;
                std::mem::replace(slot_count, *slot_count + 1)
            }
        };
        slots.insert(peer, slot);
        let offer = Offer {
            layout,
            slot,
            fenced: fence::available(Reach::Machine),
            cookie_address: self.cookie.as_ref().map_or(0, |cookie| cookie.as_ptr() as u64),
            cookie: self.cookie.as_deref().copied().unwrap_or_default(),
        };
        Ok((offer, self.memory.as_fd()))
    }

    /// Takes up the offer of `peer`, whose pid is `pid` here. It has sent a `bell` if that is in a node's segment
    /// which this rank lacks.
    pub(super) fn link(
        &self,
        peer: PeerId,
        offer: Offer,
        memory: &SharedMemory,
        bell: Option<Bell>,
        pid: i32,
    ) -> io::Result<()> {
        let own = self.offer(peer)?.0;
        let mut links = lock(&self.links);
        if links.by_peer.contains_key(&peer) {
            return Ok(());
        }
        let permitted = own.cookie_address != 0 && offer.cookie_address != 0 && pid != 0;
        let front = Arc::new(Front::map(memory, offer.layout)?);
        let bell = bell.or_else(|| self.attached(peer).map(|(segment, index)| segment.bell(index)));
        let link = Arc::new(Link {
            peer,
            bell: bell.unwrap_or_else(|| Bell::within(Arc::clone(&front), |front| &front.head().doorbell)),
            front,
            outbound: Slot::map(memory, offer.layout, offer.slot)?,
            inbound: Slot::map(&self.memory, own.layout, own.slot)?,
            fenced: own.fenced && offer.fenced,
            process: permitted.then(|| Process::open(pid, offer.cookie_address, offer.cookie)).flatten(),
            has_ended: AtomicBool::new(false),
            free_slots: Arc::clone(&self.free_slots),
        });
        links.by_peer.insert(peer, Arc::clone(&link));
        // The peer may have finished first, and announced a frame that no shard could then find.
        self.tell_shards(&mut links, own.slot, || News::Linked(Arc::clone(&link)));
        Ok(())
    }

    /// Links two ranks of this process with no handshake, whose thread loom would not know.
    #[cfg(loom)]
    pub fn link_directly(&self, other: &Self) -> io::Result<()> {
        [(self, other), (other, self)].into_iter().try_for_each(|(own, peer)| {
            own.link(peer.directory.me(), peer.offer(own.directory.me())?.0, &peer.memory, None, 0)
        })
    }

    /// Lets go of a peer that has ended. Its memory is unmapped when every shard has taken its last frames.
    pub(super) fn unlink(&self, peer: PeerId) {
        let mut links = lock(&self.links);
        let Some(link) = links.by_peer.remove(&peer) else { return };
        links.slots.remove(&peer);
        link.has_ended.store(true, Ordering::Relaxed);
        // The engine itself tells each shard of a death within the job.
        if self.directory.is_in_other_job(peer) {
            self.tell_shards(&mut links, link.inbound.number, || News::Ended(peer));
            self.doorbell().request_progress();
        }
    }

    fn tell_shards(&self, links: &mut Links, slot: usize, news: impl Fn() -> News) {
        let head = self.front.head();
        for (shard, unheard) in links.news.iter_mut().enumerate() {
            unheard.push(news());
            self.has_news[shard].store(true, Ordering::Release);
            head.shards[shard].ready_mask.announce(slot, self.doorbell());
        }
    }

    /// Keeps news for only the first `count` shards.
    pub(super) fn limit_shards(&self, count: usize) {
        lock(&self.links).news.truncate(count);
    }

    /// What `shard` has not heard yet.
    pub(super) fn take_news(&self, shard: usize) -> Vec<News> {
        if !self.has_news[shard].load(Ordering::Acquire) {
            return Vec::new();
        }
        let mut links = lock(&self.links);
        self.has_news[shard].store(false, Ordering::Relaxed);
        std::mem::take(&mut links.news[shard])
    }
}
