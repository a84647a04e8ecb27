//! The shared-memory transport, as one shard sees it: which rings to poll, and who holds the pool's buffers.

pub mod claim;
pub mod coll_area;
pub mod coll_buffer;
mod cross_memory;
mod handshake;
mod inbox;
mod node;
mod node_segment;
mod pair;
mod pool;
pub mod ready_mask;
mod replies;
pub mod ring;
mod segment;
pub mod settings;
pub mod store_tuner;
pub mod window_area;
mod without_rings;

use std::ptr::NonNull;
use std::sync::Arc;

use inbox::Inbox;
use node::News;
pub use node::{MEMORY_LABEL, Node};
pub use pair::Pair;
use pair::{Place, home};
use pool::{Buffer, Pool};
pub use segment::MAX_SHARDS;
use segment::ShardHead;
use store_tuner::StoreTuner;
use tutti_os::fence::{self, Reach};
use tutti_os::sync::Ordering::Relaxed;

use crate::remote::RemoteMemory;
use crate::{Error, Header, Limits, Payload, PeerId, Result, Sink, Transport};

/// A ring is polled unasked once it has been announced this often. Peers that write seldom, or only to a rank
/// that sleeps in between, then cost neither polling nor a heavy fence.
const POLL_AFTER: u32 = 3;
/// With more rings polled than this, the list is started afresh now and then, to drop those gone quiet.
const FEW_RINGS: usize = 16;
/// How many frames to take from one ring before the others get a turn.
const BATCH: usize = 64;

/// One shard's shared-memory transport.
pub struct Sm {
    /// By peer.
    pairs: Vec<Option<Box<Pair>>>,
    polled: Vec<PeerId>,
    head: NonNull<ShardHead>,
    /// On a large node, the way to and from the peers that have no rings.
    inbox: Option<Box<Inbox>>,
    pool: Pool,
    /// Where scattered data is packed before it is streamed.
    staging: Vec<u8>,
    /// The peers that hold buffers.
    borrowers: Vec<PeerId>,
    /// The peers that are linked, and the same by their bit of the ready mask.
    linked: Vec<PeerId>,
    by_bit: Vec<Vec<PeerId>>,
    /// The peers that have ended, and whose last frames have yet to be taken.
    ended: Vec<PeerId>,
    crowded_polls: u16,
    node: Arc<Node>,
    shard: usize,
}

// SAFETY: the pointers lead into the node's mapping, which this keeps alive and any thread may use.
unsafe impl Send for Sm {}

impl Node {
    /// The transport of each of `count` shards. They may be taken only once.
    pub fn shards(self: &Arc<Self>, count: usize) -> impl Iterator<Item = Sm> {
        assert!(!self.shards_taken.swap(true, Relaxed), "a ring has one reader and one writer");
        self.limit_shards(count);
        let layout = self.front.layout();
        let make = move |shard| Sm {
            pairs: Vec::new(),
            polled: Vec::new(),
            head: NonNull::from(&self.front.head().shards[shard]),
            inbox: self.node_segment.get().map(|segment| {
                // SAFETY: the shards are taken only once.
                Box::new(unsafe { Inbox::new(Arc::clone(segment), Arc::clone(&self.directory), shard) })
            }),
            pool: Pool::new(layout.pool),
            staging: Vec::new(),
            borrowers: Vec::new(),
            linked: Vec::new(),
            by_bit: vec![Vec::new(); ready_mask::BITS],
            ended: Vec::new(),
            crowded_polls: 0,
            node: Arc::clone(self),
            shard,
        };
        (0..count).map(make)
    }
}

impl Sm {
    #[inline(always)]
    fn head(&self) -> &ShardHead {
        // SAFETY: it lies in the node's mapping.
        unsafe { self.head.as_ref() }
    }

    /// The rings with `peer`, if the two have met.
    #[inline(always)]
    pub fn pair(&mut self, peer: PeerId) -> Option<&mut Pair> {
        self.pairs.get_mut(peer.index())?.as_deref_mut()
    }

    #[inline(always)]
    fn met(&mut self, peer: PeerId) -> &mut Pair {
        self.pair(peer).expect("only peers that were met are listed or sent to")
    }

    /// Tells peers how many receives with room for a long message are posted.
    pub fn set_expecting(&self, receives: u32) {
        self.head().expecting.store(receives, Relaxed);
    }

    /// Spins for up to `spins` turns until a frame from `from` is there, unless another peer's comes first.
    pub fn await_frame(&self, from: PeerId, spins: u32) -> bool {
        for _ in 0..spins {
            if self.has_frame(from) {
                return true;
            }
            if !self.head().ready_mask.is_clear()
                || self.inbox.as_ref().is_some_and(|inbox| inbox.has_work())
                || self.polled.iter().any(|&peer| peer != from && self.has_frame(peer))
            {
                break;
            }
            std::hint::spin_loop();
        }
        false
    }

    #[inline(always)]
    fn has_frame(&self, from: PeerId) -> bool {
        self.pairs[from.index()].as_ref().is_some_and(|pair| pair.has_frame())
    }

    /// Sends a frame to a peer that is connected, if there is room.
    #[inline]
    pub fn try_send(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        let Some(pair) = self.pair(to) else { return self.send_without_rings(to, header, payload) };
        if payload.size() <= ring::INLINE {
            // SAFETY: a cell is free, and has room for the payload.
            let push = |pair: &mut Pair| unsafe {
                pair.push(header, payload.size(), payload.urgency, |cell| payload.write_to(cell))
            };
            return Ok(pair.has_room().then(|| push(pair)).is_some());
        }
        let len = payload.size();
        let Some((place, read)) = self.find_place(to, len) else { return Ok(false) };
        let start = self.met(to).start(&place.buffer, place.home == home::RETURNED, len);
        // SAFETY: the buffer was just taken for this length, and a free cell was found with it.
        unsafe {
            let is_cached = read >= len - len / 8;
            if is_cached || !StoreTuner::is_for(len) {
                payload.write_to(start)
            } else {
                self.fill(to, payload, start)
            }
            self.met(to)
                .push(header, len, payload.urgency, |cell| cell.cast::<Place>().write_unaligned(place));
        }
        Ok(true)
    }

    /// Writes a payload over lines that `to` may have, in the way that gets it there soonest.
    ///
    /// # Safety
    /// `buffer` must be writable for the payload's length, which is at most a frame's.
    unsafe fn fill(&mut self, to: PeerId, payload: Payload<'_>, buffer: *mut u8) {
        let (store_options, len) = (self.node.store_options, payload.size());
        let store_tuner = &self.pairs[to.index()].as_ref().expect("it was met").store_tuner;
        let packed = payload.address().or_else(|| {
            store_tuner.wants_packed(store_options, len).then(|| {
                self.staging.clear();
                payload.append_to(&mut self.staging);
                self.staging.as_ptr()
            })
        });
        // SAFETY: the caller vouches for the buffer, and the payload's maker for its bytes.
        unsafe {
            match packed {
                Some(bytes) => store_tuner.write(store_options, bytes, buffer, len),
                None => {
                    payload.write_to(buffer);
                    store_tuner.pass(len);
                }
            }
        }
    }

    /// Finds a free cell, and a buffer for the payload of the frame that goes in it. Also gives how many of the
    /// buffer's bytes this rank has read since the peer last touched them.
    #[inline]
    fn find_place(&mut self, to: PeerId, len: usize) -> Option<(Place, usize)> {
        let (pair, class) = (self.met(to), pool::class_of(len));
        pair.has_room().then_some(())?;
        if let Some((buffer, read)) = pair.take_for_reply(class) {
            return Some((Place { buffer, home: home::RETURNED }, read));
        }
        let until = pair.writer.written() + 1;
        if let Some((buffer, read)) = self.renew(to, class, until) {
            return Some((Place { buffer, home: home::LENT }, read));
        }
        let borrowed = self.borrow(to, len, until).or_else(|| {
            self.make_room(class);
            self.borrow(to, len, until)
        });
        Some((borrowed?, 0))
    }

    #[inline(always)]
    fn renew(&mut self, to: PeerId, class: u8, until: u64) -> Option<(Buffer, usize)> {
        self.pool.renew(class, &mut self.pairs[to.index()].as_deref_mut()?.loans, until)
    }

    #[inline(always)]
    fn borrow(&mut self, to: PeerId, len: usize, until: u64) -> Option<Place> {
        let pair = self.pairs[to.index()].as_deref_mut()?;
        let (listed, streams) =
            (!pair.loans.is_empty(), pair.store_tuner.streams(self.node.store_options, len));
        let may_reply = self.node.replies_in_place;
        let (buffer, is_pinned) =
            self.pool.lend(pool::class_of(len), &mut pair.loans, until, may_reply && streams)?;
        if !listed {
            self.borrowers.push(to);
        }
        Some(Place {
            buffer,
            home: if is_pinned || (may_reply && !streams) { home::LENT } else { home::SHOWN },
        })
    }

    #[inline(never)]
    fn make_room(&mut self, class: u8) {
        self.reclaim();
        if let Some(fresh) = self.pool.grow(class) {
            tutti_os::memory::populate(
                self.node.front.pool(self.shard).wrapping_add(fresh.start),
                fresh.len(),
            );
        }
    }

    fn reclaim(&mut self) {
        let release_counts = self.node.front.release_counts(self.shard);
        self.borrowers.retain(|peer| {
            self.pairs[peer.index()].as_deref_mut().is_some_and(|pair| {
                self.pool.reclaim(&mut pair.loans, pair.writer.consumed(), release_counts);
                !pair.loans.is_empty()
            })
        });
    }

    /// Delivers what has arrived. Returns whether there was anything.
    #[inline]
    pub fn drain(&mut self, sink: &mut (impl Sink + ?Sized)) -> bool {
        let mut any = false;
        for index in 0..self.polled.len() {
            any |= self.drain_ring(self.polled[index], sink) > 0;
        }
        if !self.head().ready_mask.is_clear() {
            self.drain_announced(sink);
            any = true;
        }
        if let Some(inbox) = self.inbox.as_mut().filter(|inbox| inbox.has_work()) {
            inbox.drain(sink);
            any = true;
        }
        if self.polled.len() > FEW_RINGS {
            self.crowded_polls = self.crowded_polls.wrapping_add(1);
            if self.crowded_polls == 0 {
                self.stop_polling(false);
            }
        }
        any
    }

    #[inline]
    fn drain_ring(&mut self, peer: PeerId, sink: &mut (impl Sink + ?Sized)) -> usize {
        let pair = self.met(peer);
        pair.reader.prefetch();
        for taken in 0..BATCH {
            let Some((header, payload)) = pair.peek() else { return taken };
            let was_waiting = sink.is_waiting();
            sink.deliver(peer, &header, payload);
            pair.consume();
            if was_waiting && !sink.is_waiting() {
                return taken + 1;
            }
        }
        BATCH
    }

    #[inline(never)]
    fn drain_announced(&mut self, sink: &mut (impl Sink + ?Sized)) {
        let bits = self.head().ready_mask.take();
        self.adopt_links();
        for bit in bits {
            for index in 0..self.by_bit[bit].len() {
                let peer = self.by_bit[bit][index];
                if self.met(peer).awaits_marker && !self.pass_marker(peer, sink) {
                    continue;
                }
                let taken = self.drain_ring(peer, sink);
                if taken > 0 && self.has_frame(peer) {
                    self.head().ready_mask.mark(bit);
                }
                // A receive may have taken the frame itself, so an announcement counts if it can only be this peer's.
                if taken > 0 || self.by_bit[bit].len() == 1 {
                    self.count_announcement(peer);
                }
            }
        }
        while let Some(peer) = self.ended.pop() {
            if self.drop_pair(peer, sink) {
                sink.part_with(peer);
            }
        }
    }

    /// Delivers the last frames of a peer that has ended, and lets go of it. Returns false if that was done before.
    #[cold]
    fn drop_pair(&mut self, peer: PeerId, sink: &mut (impl Sink + ?Sized)) -> bool {
        let is_readable = self
            .pair(peer)
            .map(|pair| !pair.awaits_marker)
            .is_some_and(|is| is || self.pass_marker(peer, sink));
        while is_readable && self.drain_ring(peer, sink) > 0 {}
        let Some(mut pair) = self.pairs.get_mut(peer.index()).and_then(Option::take) else { return false };
        self.pool.seize(&mut pair.loans, self.node.front.release_counts(self.shard));
        for list in self.by_bit.iter_mut().chain([&mut self.polled, &mut self.borrowers, &mut self.linked]) {
            list.retain(|&listed| listed != peer);
        }
        true
    }

    fn count_announcement(&mut self, peer: PeerId) {
        let pair = self.met(peer);
        if !std::mem::replace(&mut pair.is_populated, true) {
            pair.reader.populate(&pair.writer);
        }
        pair.announcements = pair.announcements.saturating_add(1);
        if pair.announcements == POLL_AFTER && pair.link.fenced {
            pair.reader.set_polled(true);
            self.polled.push(peer);
        }
    }

    fn adopt_links(&mut self) {
        for news in self.node.take_news(self.shard) {
            let link = match news {
                News::Linked(link) => link,
                News::Ended(peer) => {
                    self.ended.push(peer);
                    continue;
                }
            };
            let (peer, bit) = (link.peer, link.inbound.number % ready_mask::BITS);
            if self.pairs.len() <= peer.index() {
                self.pairs.resize_with(peer.index() + 1, || None);
            }
            // SAFETY: this is the shard's only transport, it adopts each link once, and it keeps the node alive.
            let mut pair = Box::new(unsafe { Pair::new(link, &self.node, self.shard) });
            self.change_over(peer, &mut pair);
            self.pairs[peer.index()] = Some(pair);
            self.by_bit[bit].push(peer);
            self.linked.push(peer);
        }
    }

    /// Shows `visit` every pair. Returns whether it said true of any.
    fn visit_pairs(&mut self, mut visit: impl FnMut(&mut Pair) -> bool) -> bool {
        let mut visit = |peer: &PeerId| self.pairs[peer.index()].as_deref_mut().is_some_and(&mut visit);
        self.linked.iter().fold(false, |any, peer| visit(peer) | any)
    }

    /// Makes every writer announce its frames again. The heavy fence pairs with the light one in each `push`,
    /// and if `blocked`, with that in each peer's `consume`.
    fn stop_polling(&mut self, blocked: bool) {
        for index in 0..self.linked.len() {
            let pair = self.met(self.linked[index]);
            if std::mem::take(&mut pair.announcements) >= POLL_AFTER {
                pair.reader.set_polled(false);
            }
        }
        if (blocked || !self.polled.is_empty()) && !fence::heavy(Reach::Machine) && !self.polled.is_empty() {
            // The kernel has begun to refuse. No store stays in a core's buffer this long.
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        while let Some(peer) = self.polled.pop() {
            let pair = self.met(peer);
            if pair.has_frame() {
                let slot = pair.link.inbound.number;
                self.head().ready_mask.mark(slot);
            }
        }
    }

    /// Marks the holders of buffers as blocking too, if any peer is. Returns whether any is.
    fn spread_blockage(&mut self) -> bool {
        let blocked = self.visit_pairs(|pair| pair.blocked);
        if blocked {
            self.reclaim();
        }
        for index in 0..self.linked.len() {
            let pair = self.met(self.linked[index]);
            let holds_buffers = blocked && pair.loans.has_unread(pair.writer.known_consumed());
            if !pair.blocked && std::mem::replace(&mut pair.holds_buffers, holds_buffers) != holds_buffers {
                pair.writer.set_blocked(holds_buffers);
            }
        }
        blocked
    }
}

impl Transport for Sm {
    fn name(&self) -> &'static str {
        "sm"
    }

    fn connect(&mut self, peer: PeerId) -> Result<Limits> {
        self.adopt_links();
        if self.pair(peer).is_none() && self.inbox_with(peer).is_none() {
            if !self.node.directory.is_nearby(peer) {
                return Err(Error("it is on another node".into()));
            }
            self.make_rings(peer)?;
        }
        Ok(Limits::new(pool::LARGEST, 16 << 10, self.node.eager_limit))
    }

    fn send(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        self.try_send(to, header, payload)
    }

    fn set_blocked(&mut self, peer: PeerId, blocked: bool) {
        let Some(pair) = self.pair(peer) else {
            return self
                .inbox_with(peer)
                .into_iter()
                .for_each(|(inbox, index)| _ = inbox.set_blocked(index, blocked));
        };
        if std::mem::replace(&mut pair.blocked, blocked) != blocked {
            pair.holds_buffers = false;
            pair.writer.set_blocked(blocked);
        }
    }

    fn require_reading(&mut self, peer: PeerId) {
        self.pair(peer).inspect(|pair| pair.require_reading());
        // The peer may not have changed over yet.
        self.inbox_with(peer).inspect(|(inbox, index)| inbox.require_reading(*index));
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Some(self)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        Ok(self.drain(sink))
    }

    fn forget(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        self.adopt_links();
        if let Some((inbox, index)) = self.inbox_with(peer) {
            inbox.drain(sink);
            inbox.forget(index);
        }
        self.drop_pair(peer, sink);
        self.node.unlink(peer);
        tutti_gpu::ipc::forget(peer.index() as u32);
    }

    fn prepare_to_sleep(&mut self) {
        let blocked = self.spread_blockage();
        self.stop_polling(blocked);
    }

    fn wake_peers(&mut self) -> bool {
        self.spread_blockage();
        self.visit_pairs(Pair::wake_peers) | self.inbox.as_mut().is_some_and(|inbox| inbox.wake_peers(false))
    }

    fn wake_stalled_peers(&mut self) {
        self.spread_blockage();
        self.visit_pairs(|pair| pair.has_stalled() && pair.wake_peers());
        self.inbox.iter_mut().for_each(|inbox| _ = inbox.wake_peers(true));
    }
}
