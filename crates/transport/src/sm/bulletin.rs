//! A rank's bulletin: sheets in its segment on which it posts data once, for several peers to read. An ordinary
//! message tells them which sheet, and orders the writing before their reading.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::Arc;

use tutti_os::sync::Ordering::{Acquire, Relaxed, Release};
use tutti_os::sync::{Apart, AtomicU32};

use super::Sm;
use super::node::{Link, Node};
use super::pen::{Ink, Pen};
use super::slate::Slates;
use crate::PeerId;

/// The bytes on a sheet.
pub const SHEET: usize = 128 << 10;
/// How many sheets a rank has.
pub const SHEETS: usize = 8;

/// The sheets, in shared memory. All zeros is the first state, and a sheet costs nothing until it is used.
#[repr(C)]
pub struct Bulletin {
    /// How many peers have yet to read each sheet.
    readers: [Apart<AtomicU32>; SHEETS],
    /// What it writes for the ranks that it works in step with.
    pub slates: Slates,
    sheets: [UnsafeCell<[u8; SHEET]>; SHEETS],
}

// SAFETY: a sheet is written only by whoever claimed it while it had no readers, and before they hear of it.
unsafe impl Sync for Bulletin {}

impl Bulletin {
    /// Takes a free sheet, which is the caller's to write until it tells so many `readers`. The lowest goes first, as
    /// it is the likeliest to be in a cache.
    pub fn claim(&self, readers: u32) -> Option<usize> {
        self.readers.iter().position(|left| left.compare_exchange(0, readers, Acquire, Relaxed).is_ok())
    }

    /// The first byte of a sheet, if it has been claimed and not yet read by all.
    pub fn sheet(&self, number: usize) -> Option<*mut u8> {
        (self.readers.get(number)?.load(Relaxed) > 0).then(|| self.sheets[number].get().cast())
    }

    /// Says that one reader is done with a sheet.
    pub fn release(&self, number: usize) {
        self.readers[number].fetch_sub(1, Release);
    }
}

enum Owner {
    Me(Arc<Node>),
    Peer(Arc<Link>),
}

/// Keeps a rank's bulletin mapped, so that it can be used with no lock held.
pub struct Mapped {
    owner: Owner,
    /// How this rank writes for its peers.
    pub ink: Ink,
}

impl Mapped {
    /// The pen for its sheets, if it is this rank's.
    pub fn pen(&self) -> Option<&Pen> {
        if let Owner::Me(node) = &self.owner { Some(&node.pen) } else { None }
    }

    /// Whether it is this rank's, and the rank may write where its peers will, and read where it has written.
    pub fn replies_in_place(&self) -> bool {
        matches!(&self.owner, Owner::Me(node) if node.replies_in_place)
    }
}

impl Deref for Mapped {
    type Target = Bulletin;

    fn deref(&self) -> &Bulletin {
        match &self.owner {
            Owner::Me(node) => &node.front.head().bulletin,
            Owner::Peer(link) => &link.front.head().bulletin,
        }
    }
}

impl Sm {
    /// This rank's bulletin.
    pub fn bulletin(&self) -> Mapped {
        Mapped { owner: Owner::Me(Arc::clone(&self.node)), ink: self.node.ink }
    }

    /// That of `peer`, if the two have met.
    pub fn bulletin_of(&mut self, peer: PeerId) -> Option<Mapped> {
        Some(Mapped { owner: Owner::Peer(Arc::clone(&self.pair(peer)?.link)), ink: self.node.ink })
    }
}
