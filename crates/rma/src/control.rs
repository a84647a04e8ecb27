//! The words by which the ranks that share memory keep out of each other's way. All zeros is their first state.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use tutti_os::sync::{Apart, AtomicU32};

use crate::Backoff;

/// What one rank has at the front of its node's segment.
#[repr(C)]
pub(crate) struct Control {
    /// The words of its window's lock.
    lock: Apart<[AtomicU64; 2]>,
    /// Whether someone has this rank's memory to itself.
    exclusive: Apart<AtomicU32>,
    /// One more than the slot of the rank on whose memory this rank is using CPU atomics, or 0.
    sharing: Apart<AtomicU32>,
}

/// The accumulate lock of one rank's memory.
///
/// Any number of ranks may share it to use CPU atomics, and write no cache line in common to get it. An update that is
/// too long or too wide for those takes it exclusively, and uses plain vector loops.
#[derive(Clone, Copy)]
pub(crate) struct AccumulateLock {
    controls: NonNull<Control>,
    ranks: u32,
    own: u32,
    target: u32,
}

// SAFETY: it points only at atomics.
unsafe impl Send for AccumulateLock {}
// SAFETY: as above.
unsafe impl Sync for AccumulateLock {}

/// Holds an [`AccumulateLock`].
pub(crate) struct Guard<'a>(&'a AtomicU32);

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl AccumulateLock {
    /// The lock of the slot `target`, as the slot `own` takes it. Both are below `ranks`.
    ///
    /// # Safety
    /// There must be that many `controls` for as long as the lock is used.
    pub unsafe fn new(controls: NonNull<Control>, ranks: u32, own: u32, target: u32) -> Self {
        assert!(own < ranks && target < ranks);
        Self { controls, ranks, own, target }
    }

    #[inline(always)]
    fn control(&self, slot: u32) -> &Control {
        // SAFETY: every caller's slot is below `ranks`, and the maker vouched for that many.
        unsafe { self.controls.add(slot as usize).as_ref() }
    }

    /// The words of the target's window lock.
    #[inline]
    pub fn window_lock(&self) -> &[AtomicU64; 2] {
        &self.control(self.target).lock
    }

    /// Lets CPU atomics in.
    #[inline(always)]
    pub fn shared(&self) -> Guard<'_> {
        let sharing = &*self.control(self.own).sharing;
        if sharing.compare_exchange(0, self.target + 1, SeqCst, Relaxed).is_ok() {
            let guard = Guard(sharing);
            if self.control(self.target).exclusive.load(SeqCst) == 0 {
                return guard;
            }
        }
        self.exclusive()
    }

    /// Keeps everyone else out.
    #[inline(never)]
    pub fn exclusive(&self) -> Guard<'_> {
        let (exclusive, mut backoff) = (&*self.control(self.target).exclusive, Backoff::new(false));
        while exclusive.load(Relaxed) != 0 || exclusive.compare_exchange(0, 1, SeqCst, Relaxed).is_err() {
            backoff.pause();
        }
        for slot in 0..self.ranks {
            while self.control(slot).sharing.load(SeqCst) == self.target + 1 {
                backoff.pause();
            }
        }
        Guard(exclusive)
    }
}
