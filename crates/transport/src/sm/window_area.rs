//! The part of a rank's segment that its windows use: a few words for each, which the other ranks of the node read and
//! update. So a window over the program's own memory needs no shared memory of its own.

use std::any::Any;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use tutti_os::doorbell::{Bell, Doorbell};

use super::Sm;
use super::segment::Head;
use crate::PeerId;

/// How many words a window has.
pub const WORDS: usize = 144;
/// How many windows of a rank can have words at a time.
const SLOTS: usize = 128;

/// The words of all windows, in shared memory. All zeros is the first state.
#[repr(C, align(128))]
pub struct WindowArea {
    is_taken: [AtomicBool; SLOTS],
    slots: [[AtomicU64; WORDS]; SLOTS],
}

/// The words of one window of one rank, which stay mapped while this lives.
pub struct WindowWords {
    head: NonNull<Head>,
    slot: usize,
    is_own: bool,
    bell: Bell,
    _mapping: Arc<dyn Any + Send + Sync>,
}

// SAFETY: it reaches only atomics, in a mapping that it keeps alive.
unsafe impl Send for WindowWords {}
// SAFETY: as above.
unsafe impl Sync for WindowWords {}

impl WindowWords {
    #[inline]
    fn head(&self) -> &Head {
        // SAFETY: it lies in the mapping.
        unsafe { self.head.as_ref() }
    }

    /// The number by which peers find them.
    pub fn slot(&self) -> usize {
        self.slot
    }

    /// The doorbell of their rank.
    pub fn doorbell(&self) -> &Doorbell {
        &self.bell
    }
}

impl Deref for WindowWords {
    type Target = [AtomicU64; WORDS];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.head().windows.slots[self.slot]
    }
}

impl Drop for WindowWords {
    fn drop(&mut self) {
        if self.is_own {
            self.iter().for_each(|word| word.store(0, Relaxed));
            self.head().windows.is_taken[self.slot].store(false, Release);
        }
    }
}

impl Sm {
    /// Takes zeroed words for a new window, if any are left.
    pub fn take_window_words(&self) -> Option<WindowWords> {
        let head = self.node.front.head();
        let take = |is_taken: &AtomicBool| !is_taken.load(Relaxed) && !is_taken.swap(true, Acquire);
        let slot = head.windows.is_taken.iter().position(take)?;
        Some(WindowWords {
            head: head.into(),
            slot,
            is_own: true,
            bell: self.node.bell(),
            _mapping: self.node.clone(),
        })
    }

    /// The words that `peer` has taken, if this transport reaches it.
    pub fn window_words_of(&mut self, peer: PeerId, slot: usize) -> Option<WindowWords> {
        let link = self.link(peer).filter(|_| slot < SLOTS)?;
        Some(WindowWords {
            head: link.front.head().into(),
            slot,
            is_own: false,
            bell: link.bell.clone(),
            _mapping: link.clone(),
        })
    }
}
