//! The one segment that all ranks of a large node map, in which those that have no rings pass frames.
//!
//! It holds an array of each thing, with an element for each rank, so that reaching every rank takes few page tables:
//! the ranks' doorbells, and then for each shard their inboxes, their bitmaps of blocked senders, and their outboxes.

use std::io;
use std::sync::Arc;

use tutti_os::doorbell::{Bell, Doorbell};
use tutti_os::memory::{Mapping, SharedMemory, page_size};
use tutti_os::sync::Ordering::Relaxed;
use tutti_os::sync::{Apart, AtomicU32, AtomicU64};

use super::segment::MAX_SHARDS;
use crate::{Directory, PeerId};

/// An outbox has this many units, and a frame takes consecutive ones.
pub const UNITS: usize = u128::BITS as usize;
/// The bytes of a unit.
pub const UNIT: usize = 256;

/// What all shards of a rank share. All zeros is its first state.
#[repr(C)]
pub struct RankHead {
    /// It replaces the doorbell in the rank's own segment.
    pub doorbell: Doorbell,
    /// Whether the rank has mapped this segment. One that could not is reached through rings alone.
    pub is_attached: AtomicU32,
}

/// What others write for one shard of a rank. All zeros is its first state.
#[repr(C)]
pub struct InboxHead {
    /// The list of frames for it.
    pub arrived: Apart<Arrived>,
    /// The list of its own frames that have been read.
    pub returned: Apart<Returned>,
}

/// See [`InboxHead::arrived`].
#[repr(C)]
pub struct Arrived {
    /// The list's latest frame.
    pub latest: AtomicU32,
    /// Whether the rank must read its frames before it sends more.
    pub must_read: AtomicU32,
}

/// See [`InboxHead::returned`].
#[repr(C)]
pub struct Returned {
    /// The list's latest frame.
    pub latest: AtomicU32,
    /// To how many peers the rank has frames that wait for room.
    pub blocked: AtomicU32,
}

/// The segment, mapped. Ranks are named by their index on the node.
pub struct NodeSegment {
    /// Kept for the peers that need this rank's doorbell, and lack the segment.
    pub memory: SharedMemory,
    mapping: Mapping,
    ranks: usize,
    shards: usize,
}

impl NodeSegment {
    /// Makes the memory for a node of `ranks` ranks.
    pub fn create(ranks: usize) -> io::Result<SharedMemory> {
        SharedMemory::new("tutti-node", Self::offsets(ranks, MAX_SHARDS)[0])
    }

    /// Maps the first `shards` shards of `memory`.
    pub fn map(memory: SharedMemory, ranks: usize, shards: usize) -> io::Result<Self> {
        Ok(Self { mapping: memory.map(0, Self::offsets(ranks, shards)[0])?, memory, ranks, shards })
    }

    /// Where the inboxes, the bitmaps and the outboxes of `shard` start.
    fn offsets(ranks: usize, shard: usize) -> [usize; 3] {
        let array = |element: usize| (ranks * element).next_multiple_of(page_size());
        let (inboxes, bitmaps) =
            (array(size_of::<InboxHead>()), array(ranks.div_ceil(64) * size_of::<AtomicU64>()));
        let start = array(size_of::<RankHead>()) + shard * (inboxes + bitmaps + array(UNITS * UNIT));
        [start, start + inboxes, start + inboxes + bitmaps]
    }

    /// The `count` values at `offset`.
    ///
    /// # Safety
    /// The layout must have them there, and they must be atomics, valid with any bits.
    unsafe fn slice<T>(&self, offset: usize, count: usize) -> &[T] {
        assert!(offset + count * size_of::<T>() <= self.mapping.size());
        // SAFETY: they lie in the mapping, and the caller vouches for their type.
        unsafe { std::slice::from_raw_parts(self.mapping.start().add(offset).cast().as_ptr(), count) }
    }

    /// The head of each rank.
    pub fn heads(&self) -> &[RankHead] {
        // SAFETY: they start the segment, and are all atomics.
        unsafe { self.slice(0, self.ranks) }
    }

    /// The index of `peer`, if it is attached.
    pub fn index_of(&self, directory: &Directory, peer: PeerId) -> Option<usize> {
        let index = directory.on_node().binary_search(&peer).ok()?;
        (self.heads()[index].is_attached.load(Relaxed) != 0).then_some(index)
    }

    /// The inbox of each rank in `shard`.
    pub fn inboxes(&self, shard: usize) -> &[InboxHead] {
        // SAFETY: that is where they lie, and they are all atomics.
        unsafe { self.slice(Self::offsets(self.ranks, shard)[0], self.ranks) }
    }

    /// A bit for each rank that has frames for `rank` in `shard`, and no room for them.
    pub fn blocked_senders(&self, shard: usize, rank: usize) -> &[AtomicU64] {
        let words = self.ranks.div_ceil(64);
        // SAFETY: that is where the bitmaps lie.
        let all: &[AtomicU64] =
            unsafe { self.slice(Self::offsets(self.ranks, shard)[1], self.ranks * words) };
        &all[rank * words..][..words]
    }

    /// The outboxes of all ranks in `shard`, one after another.
    pub fn outboxes(&self, shard: usize) -> *mut [u8] {
        assert!(shard < self.shards);
        let start = self.mapping.start().as_ptr().wrapping_add(Self::offsets(self.ranks, shard)[2]);
        std::ptr::slice_from_raw_parts_mut(start, self.ranks * UNITS * UNIT)
    }

    /// The doorbell of `rank`.
    pub fn bell(self: &Arc<Self>, rank: usize) -> Bell {
        Bell::within(Arc::new((Arc::clone(self), rank)), |(segment, rank)| &segment.heads()[*rank].doorbell)
    }

    /// The same, for a process that maps no more of the segment in `memory`.
    pub fn map_bell(memory: &SharedMemory, rank: usize) -> io::Result<Bell> {
        let offset = rank * size_of::<RankHead>();
        let within = offset % page_size();
        let mapping = memory.map(offset - within, within + size_of::<RankHead>())?;
        Ok(Bell::within(Arc::new((mapping, within)), |(mapping, within)| {
            // SAFETY: a head lies there, aligned, and is all atomics.
            &unsafe { mapping.start().add(*within).cast::<RankHead>().as_ref() }.doorbell
        }))
    }
}
