//! The part of a rank's segment that collectives use. In a broadcast buffer it writes data once, for several peers to
//! read. An ordinary message tells them which broadcast buffer, and orders the writing before their reading.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::Arc;

use tutti_os::sync::Ordering::{Acquire, Relaxed, Release};
use tutti_os::sync::{Apart, AtomicU32};

use super::Sm;
use super::coll_buffer::CollBuffers;
use super::node::{Link, Node};
use super::store_tuner::{StoreOptions, StoreTuner};
use crate::PeerId;

/// The bytes in a broadcast buffer.
pub const BCAST_BUFFER: usize = 128 << 10;
/// How many broadcast buffers a rank has.
pub const BCAST_BUFFERS: usize = 8;

/// The broadcast buffers, in shared memory. All zeros is the first state, and a broadcast buffer costs nothing until it
/// is used.
#[repr(C)]
pub struct CollArea {
    /// How many peers have yet to read each broadcast buffer.
    readers: [Apart<AtomicU32>; BCAST_BUFFERS],
    /// What it writes for the ranks that it works in step with.
    pub coll_buffers: CollBuffers,
    bcast_buffers: [UnsafeCell<[u8; BCAST_BUFFER]>; BCAST_BUFFERS],
}

// SAFETY: a broadcast buffer is written only by whoever claimed it while it had no readers, and before they hear of it.
unsafe impl Sync for CollArea {}

impl CollArea {
    /// Takes a free broadcast buffer, which is the caller's to write until it tells so many `readers`. The lowest goes
    /// first, as it is the likeliest to be in a cache.
    pub fn claim(&self, readers: u32) -> Option<usize> {
        self.readers.iter().position(|left| left.compare_exchange(0, readers, Acquire, Relaxed).is_ok())
    }

    /// The first byte of a broadcast buffer, if it has been claimed and not yet read by all.
    pub fn bcast_buffer(&self, number: usize) -> Option<*mut u8> {
        (self.readers.get(number)?.load(Relaxed) > 0).then(|| self.bcast_buffers[number].get().cast())
    }

    /// Says that one reader is done with a broadcast buffer.
    pub fn release(&self, number: usize) {
        self.readers[number].fetch_sub(1, Release);
    }
}

enum Owner {
    Me(Arc<Node>),
    Peer(Arc<Link>),
}

/// Keeps a rank's collective area mapped, so that it can be used with no lock held.
pub struct Mapped {
    owner: Owner,
    /// How this rank writes for its peers.
    pub store_options: StoreOptions,
}

impl Mapped {
    /// The tuner for its broadcast buffers, if it is this rank's.
    pub fn store_tuner(&self) -> Option<&StoreTuner> {
        if let Owner::Me(node) = &self.owner { Some(&node.store_tuner) } else { None }
    }

    /// Whether it is this rank's, and the rank may write where its peers will, and read where it has written.
    pub fn replies_in_place(&self) -> bool {
        matches!(&self.owner, Owner::Me(node) if node.replies_in_place)
    }
}

impl Deref for Mapped {
    type Target = CollArea;

    fn deref(&self) -> &CollArea {
        match &self.owner {
            Owner::Me(node) => &node.front.head().coll_area,
            Owner::Peer(link) => &link.front.head().coll_area,
        }
    }
}

impl Sm {
    /// This rank's collective area.
    pub fn coll_area(&self) -> Mapped {
        Mapped { owner: Owner::Me(Arc::clone(&self.node)), store_options: self.node.store_options }
    }

    /// That of `peer`, if the two have met.
    pub fn coll_area_of(&mut self, peer: PeerId) -> Option<Mapped> {
        Some(Mapped {
            owner: Owner::Peer(Arc::clone(&self.pair(peer)?.link)),
            store_options: self.node.store_options,
        })
    }
}
