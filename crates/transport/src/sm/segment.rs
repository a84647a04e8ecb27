//! The layout of a rank's shared memory: a head, a pool and its release counts for each shard, and then a slot of rings
//! for each peer.

use std::io;

use tutti_os::doorbell::Doorbell;
use tutti_os::limits::Limit;
use tutti_os::memory::{Mapping, SharedMemory, page_size};
use tutti_os::sync::{Apart, AtomicU32};

use super::claim::{CLAIMS, Claims};
use super::coll_buffer::CollBuffers;
use super::pool::{self, ReleaseCount};
use super::ready_mask::ReadyMask;
use super::ring::{Cell, Control};
use super::window_area::WindowArea;

/// The most shards that a rank can have. A segment has room for all, since untouched pages cost nothing.
pub const MAX_SHARDS: usize = 4;
/// The largest sizes that the settings allow. With them no offset in a segment can overflow.
pub const LARGEST_POOL: usize = 256 << 20;
pub const LARGEST_RING: usize = 1 << 20;

/// What peers see of one shard.
#[repr(C)]
pub struct ShardHead {
    /// Where they announce frames.
    pub ready_mask: ReadyMask,
    /// How many receives with room for a long message are posted.
    pub expecting: Apart<AtomicU32>,
    /// The long messages that they may help to copy.
    pub claims: [Claims; CLAIMS],
}

/// The start of a segment. All zeros is its first state.
#[repr(C)]
pub struct Head {
    /// The rank's doorbell, unless that is in the node's segment. Use `Node::bell` or `Link::bell`.
    pub doorbell: Doorbell,
    /// Its shards.
    pub shards: [ShardHead; MAX_SHARDS],
    /// The words of its windows.
    pub windows: WindowArea,
    /// What it has posted for several peers.
    pub coll_buffers: CollBuffers,
}

/// The sizes in a segment, which its owner chooses and tells its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The bytes of each shard's pool, a multiple of the page size.
    pub pool: usize,
    /// The bytes of each ring, a multiple of the page size.
    pub ring: usize,
}

impl Layout {
    /// Whether a segment can have this layout.
    pub fn is_valid(&self) -> bool {
        let paged = |bytes: usize| bytes > 0 && bytes.is_multiple_of(page_size());
        paged(self.pool) && paged(self.ring) && self.pool <= LARGEST_POOL && self.ring <= LARGEST_RING
    }

    /// Shrinks it, as far as it can be, until a segment for `ranks` ranks fits `ulimit -f`, and the segments of all of
    /// them take at most a quarter of `ulimit -v`.
    pub fn within_limits(mut self, ranks: usize) -> Self {
        let shares = [Limit::FileSize.get(), Limit::AddressSpace.get().map(|bytes| bytes / 4 / ranks as u64)];
        let most = shares.into_iter().flatten().min().unwrap_or(u64::MAX);
        while self.slot_offset(ranks) as u64 > most
            && (self.pool > pool::SMALLEST_POOL || self.ring > page_size())
        {
            self =
                Self { pool: pool::SMALLEST_POOL.max(self.pool / 2), ring: page_size().max(self.ring / 2) };
        }
        self
    }

    fn pool_offset(&self, shard: usize) -> usize {
        let release_counts =
            (pool::buffers(self.pool) * size_of::<ReleaseCount>()).next_multiple_of(page_size());
        size_of::<Head>().next_multiple_of(page_size()) + shard * (self.pool + release_counts)
    }

    /// Where the rings of `slot` start, which is also the length of a segment with that many slots.
    pub fn slot_offset(&self, slot: usize) -> usize {
        self.pool_offset(MAX_SHARDS) + slot * MAX_SHARDS * self.ring
    }
}

/// The head and pools of a segment, mapped.
pub struct Front {
    mapping: Mapping,
    layout: Layout,
}

impl Front {
    /// Maps them from `memory`.
    pub fn map(memory: &SharedMemory, layout: Layout) -> io::Result<Self> {
        Ok(Self { mapping: memory.map(0, layout.slot_offset(0))?, layout })
    }

    /// The segment's layout.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The head.
    #[inline]
    pub fn head(&self) -> &Head {
        // SAFETY: the mapping is aligned and long enough, and a head is all atomics, valid with any bits.
        unsafe { self.mapping.start().cast().as_ref() }
    }

    /// The first byte of `shard`'s pool.
    pub fn pool(&self, shard: usize) -> *mut u8 {
        assert!(shard < MAX_SHARDS);
        self.mapping.start().as_ptr().wrapping_add(self.layout.pool_offset(shard))
    }

    /// The release counts of `shard`'s pool.
    pub fn release_counts(&self, shard: usize) -> &[ReleaseCount] {
        let size = self.layout.pool;
        // SAFETY: they lie in the mapping, on the page after the pool, and are atomics, valid with any bits.
        unsafe { std::slice::from_raw_parts(self.pool(shard).add(size).cast(), pool::buffers(size)) }
    }
}

/// The rings from one peer to a segment's owner, mapped.
pub struct Slot {
    mapping: Mapping,
    ring: usize,
    /// The slot's number in its segment.
    pub number: usize,
}

impl Slot {
    /// Maps slot `number` of `memory`.
    pub fn map(memory: &SharedMemory, layout: Layout, number: usize) -> io::Result<Self> {
        let mapping = memory.map(layout.slot_offset(number), MAX_SHARDS * layout.ring)?;
        Ok(Self { mapping, ring: layout.ring, number })
    }

    /// Frees the rings' pages, which leaves them as if they had never been used.
    ///
    /// # Safety
    /// Neither end may use them any more.
    pub unsafe fn discard(&self) -> io::Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.mapping.discard() }
    }

    /// The ring of `shard`.
    pub fn ring(&self, shard: usize) -> (&Control, &[Cell]) {
        assert!(shard < MAX_SHARDS);
        let cells = (self.ring - size_of::<Control>()) / size_of::<Cell>();
        // SAFETY: the ring lies within the mapping, page-aligned, and controls and cells are valid with any
        // bits and changed only through their cells.
        unsafe {
            let control = self.mapping.start().add(shard * self.ring).cast::<Control>();
            (control.as_ref(), std::slice::from_raw_parts(control.add(1).cast().as_ptr(), cells))
        }
    }
}
