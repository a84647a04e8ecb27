//! Puts and gets through a transport's remote memory, with no help from the target.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use tutti_transport::remote::{RemoteKey, RemoteLimits, Usage};

use super::atomics::Atomics;
use crate::one_sided::{Action, Place};
use crate::shard::endpoints::Route;
use crate::shard::transfer::{Direction, Owner, Remaining, Transfer};
use crate::shard::{Shard, State};
use crate::{Buf, Scratch};

/// A put of at most this is copied first, so that the user's buffer is free at once. Longer buffers are registered.
const SHORT: usize = 1 << 10;
/// A buffer with gaps is packed for a network if it has at most this much. Frames carry a longer one in less memory.
const LONGEST_PACKED: usize = 4 << 20;
/// Memory with gaps takes an operation for each run if there are at most this many, or if they are this long on average.
const FEW_RUNS: usize = 16;
const LONG_RUN: usize = 4 << 10;

/// Memory of a target that this rank knows of.
struct Region {
    end: usize,
    key: Option<Vec<u8>>,
    /// What the network has made of the key, once it has been asked.
    imported: Option<Option<RemoteKey>>,
}

/// One link's use of remote memory.
#[derive(Default)]
pub struct Remote {
    /// Those of the link's route, if that can put and get in this window.
    pub limits: Option<RemoteLimits>,
    /// By their starts.
    regions: BTreeMap<usize, Region>,
    /// The keys of regions that have been detached.
    retired: Vec<RemoteKey>,
    /// How many operations are complete with all before them, and for each that follows, whether it is.
    pub done: u64,
    pending: VecDeque<bool>,
    /// The count at the last operation that uses a buffer of the user's.
    last_borrowed: u64,
    /// How many accesses to a dynamic window have found no region here.
    pub misses: u32,
    pub atomics: Atomics,
}

/// A put or a get that a [`Transfer`] is moving.
pub struct Copy {
    link: u32,
    serial: u64,
    direction: Direction,
    address: usize,
    /// Where the bytes of a put are, or where those of a get must end up.
    buf: Buf,
    /// What the transfer uses in place of the user's buffer.
    staging: Option<Arc<Scratch>>,
    /// How many bytes are not accounted for, and the ranges that frames must carry.
    left: usize,
    refused: Vec<Range<usize>>,
}

impl Remote {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// How many operations are under way.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.pending.len()
    }

    /// Whether [`Shard::advance_remote`] has anything to do.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.atomics.has_queued() || !self.retired.is_empty()
    }

    /// The count at which the user's buffers are free, or if `is_remote`, every operation so far is complete.
    #[inline]
    pub fn mark(&self, is_remote: bool) -> u64 {
        if is_remote { self.done + self.pending.len() as u64 } else { self.last_borrowed }
    }

    /// Counts an operation that begins, and gives its serial number.
    pub fn begin(&mut self, borrows: bool) -> u64 {
        self.pending.push_back(false);
        if borrows {
            self.last_borrowed = self.mark(true);
        }
        self.mark(true) - 1
    }

    pub fn end(&mut self, serial: u64) {
        self.pending[(serial - self.done) as usize] = true;
        while self.pending.pop_front_if(|is_done| *is_done).is_some() {
            self.done += 1;
        }
    }

    /// Reads one region from the front of `input`: its start, its end, one more than its key's length or 0, and the key.
    pub fn learn(&mut self, input: &mut &[u8]) -> Option<()> {
        let words = <[_; 3]>::try_from(input.split_off(..24)?.as_chunks().0).ok()?;
        let [start, end, key] = words.map(usize::from_le_bytes);
        let key = key.checked_sub(1).and_then(|len| input.split_off(..len)).map(<[u8]>::to_vec);
        (start < end).then(|| _ = self.regions.entry(start).or_insert(Region { end, key, imported: None }))
    }

    pub fn forget(&mut self, start: usize) {
        self.retired.extend(self.regions.remove(&start).and_then(|region| region.imported?));
    }

    fn region(&mut self, address: usize, len: usize) -> Option<&mut Region> {
        let (_, region) = self.regions.range_mut(..=address).next_back()?;
        (address.checked_add(len)? <= region.end).then_some(region)
    }

    /// Whether a region is known to hold `len` bytes at `address`.
    pub fn knows(&mut self, address: usize, len: usize) -> bool {
        self.region(address, len).is_some()
    }

    /// Gives up every key that has been imported.
    pub fn take_keys(&mut self) -> impl Iterator<Item = RemoteKey> {
        let regions = std::mem::take(&mut self.regions).into_values();
        self.retired.drain(..).chain(regions.filter_map(|region| region.imported?))
    }
}

impl Shard {
    /// The key with which the window's network reaches `len` bytes at `address` of a link's target.
    pub(super) fn network_key(&mut self, id: u32, address: usize, len: usize) -> Option<RemoteKey> {
        let link = &mut self.state.one_sided.links[id];
        let (network, peer) = (self.state.one_sided.windows[link.window].network?, link.peer);
        let Region { key, imported, .. } = link.remote.region(address, len)?;
        *imported.get_or_insert_with(|| {
            // Only atomic operations use the network for a peer that has another route.
            if link.route != Some(network) {
                self.endpoints.get(network)?.connect(peer).ok()?;
            }
            self.endpoints.remote_memory(network)?.import(peer, key.as_ref()?)
        })
    }

    /// Starts a put or a get over a network. Returns false if frames must carry it.
    #[inline(never)]
    pub(super) fn copy_over_network(
        &mut self,
        id: u32,
        place: &Place,
        direction: Direction,
        buf: &Buf,
    ) -> bool {
        let at = |offset| place.address.wrapping_add_signed(offset);
        let remote = &self.state.one_sided.links[id].remote;
        let joins_batch = !remote.is_idle() && remote.limits.is_some_and(|it| buf.size() < it.batched_below);
        if joins_batch || (buf.address().is_none() && buf.size() > LONGEST_PACKED) {
            return false;
        }
        if let Some((offset, _)) = place.datatype.contiguous_span(place.count) {
            let key = self.network_key(id, at(offset), buf.size());
            return key.is_some_and(|key| self.start_copy(id, (key, at(offset)), direction, buf));
        }
        let runs = || place.datatype.segments(place.count, 0);
        let Ok((first, reach)) = place.datatype.span(place.count) else { return false };
        let is_worthwhile = runs().nth(FEW_RUNS.max(buf.size() / LONG_RUN)).is_none();
        let Some(key) = is_worthwhile.then(|| self.network_key(id, at(first), reach)).flatten() else {
            return false;
        };
        let mut done = 0;
        for (offset, len) in runs() {
            let part = buf.part(done, len.min(buf.size() - done));
            if part.size() > 0 && !self.start_copy(id, (key, at(offset)), direction, &part) {
                self.state.one_sided.links[id].copy_in_frames(at(offset), direction, &part, None);
            }
            done += part.size();
        }
        true
    }

    /// Starts a transfer between `buf` and an address of a link's target. Returns false if there is no memory for it.
    pub(super) fn start_copy(
        &mut self,
        id: u32,
        (key, address): (RemoteKey, usize),
        direction: Direction,
        buf: &Buf,
    ) -> bool {
        let link = &mut self.state.one_sided.links[id];
        let (Some(route), Some(limits)) = (link.route, link.remote.limits) else { return false };
        let (is_put, len) = (direction == Direction::Put, buf.size());
        let is_staged = buf.address().is_none() || (is_put && len <= SHORT && route != Route::Sm);
        let staging = is_staged.then(|| if is_put { Scratch::copy_of(buf) } else { Scratch::new(len) });
        let Ok(staging) = staging.transpose() else { return false };
        // SAFETY: the copy keeps the staging memory until the transfer has ended.
        let moved = staging.as_ref().map_or_else(|| buf.clone(), |staging| unsafe { staging.buf() });
        let Some(local) = moved.span() else { return false };
        let usage = if is_put { Usage::Source } else { Usage::Destination };
        let memory = self.endpoints.remote_memory(route).filter(|_| len > SHORT);
        // SAFETY: the bytes stay until the transfer, which deregisters them, has ended.
        let registration = memory.and_then(|memory| unsafe { memory.register(local, usage) });
        let copy = self.state.one_sided.copies.insert(Copy {
            link: id,
            serial: link.remote.begin(!(is_put && is_staged)),
            direction,
            address,
            buf: if is_put { moved } else { buf.clone() },
            staging: staging.map(Arc::new),
            left: len,
            refused: Vec::new(),
        });
        self.state.transfers.start(Transfer {
            owner: Owner::Window(copy),
            direction,
            peer: link.peer,
            route,
            limits,
            local,
            registration,
            key,
            address: address as u64,
            remaining: Remaining::Range(0..len),
        });
        true
    }

    /// Does the copying that is this thread's, and gives the cards what they can take.
    pub(super) fn run_copies(&mut self) {
        while self.has_copies() && self.copy_piece(true) {}
        self.settle();
    }

    /// Starts a link's atomic operations, and gives back its old keys. Returns whether any operation began, and whether
    /// one found no room.
    #[inline(never)]
    pub(super) fn advance_remote(&mut self, id: u32) -> (bool, bool) {
        let link = &mut self.state.one_sided.links[id];
        let Some(network) = self.state.one_sided.windows[link.window].network else { return (false, false) };
        if let Some(memory) = self.endpoints.remote_memory(network).filter(|_| link.remote.is_idle()) {
            link.remote.retired.drain(..).for_each(|key| memory.release(key));
        }
        self.start_atomics(id, network)
    }
}

impl super::Link {
    /// Queues a put or a get as commands.
    #[inline]
    pub(super) fn copy_in_frames(
        &mut self,
        address: usize,
        direction: Direction,
        buf: &Buf,
        copy: Option<Arc<Scratch>>,
    ) {
        let bufs = if direction == Direction::Put { (buf, &Buf::EMPTY) } else { (&Buf::EMPTY, buf) };
        self.origin.add_range((address, false), Action::Copy, bufs, true, copy);
    }
}

impl State {
    /// Hears that a transfer could not move a range. Frames carry it once the rest is over.
    pub(in crate::shard) fn refuse_copy(&mut self, copy: u32, range: Range<usize>) {
        let len = range.len();
        self.one_sided.copies[copy].refused.push(range);
        self.account_copy(copy, len);
    }

    /// Accounts for part of a put or a get, and ends it if that was the last.
    pub(in crate::shard) fn account_copy(&mut self, copy: u32, bytes: usize) {
        self.one_sided.copies[copy].left -= bytes;
        if self.one_sided.copies[copy].left > 0 {
            return;
        }
        let Copy { link: id, serial, direction, address, buf, staging, refused, .. } =
            self.one_sided.copies.remove(copy);
        let link = &mut self.one_sided.links[id];
        if let (Direction::Get, Some(staging)) = (direction, &staging) {
            // SAFETY: the staging memory outlives the copy from it.
            buf.copy_from(&unsafe { staging.buf() });
        }
        link.remote.end(serial);
        if !refused.is_empty() {
            for range in refused {
                let part = buf.part(range.start, range.len());
                link.copy_in_frames(address + range.start, direction, &part, staging.clone());
            }
            link.extend_flushes();
            self.list_link(id);
        }
        self.review_link(id);
    }
}
