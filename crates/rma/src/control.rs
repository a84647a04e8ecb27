//! The words by which the ranks that share memory keep out of each other's way. All zeros is their first state.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use tutti_os::sync::Apart;

use crate::Backoff;

/// The kinds of lock on a window. Each counts in its own half of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Lock {
    /// `MPI_LOCK_EXCLUSIVE`.
    Exclusive = 1,
    /// `MPI_LOCK_SHARED`.
    Shared = 1 << 32,
}

/// A readers-writer lock that is granted in the order of asking, so that nobody starves.
#[derive(Default)]
#[repr(C)]
pub(crate) struct TicketLock {
    asked: AtomicU64,
    released: AtomicU64,
}

/// A place in the queue of a [`TicketLock`]: its kind, and the counts of all who asked before.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(Lock, u64);

impl TicketLock {
    pub fn ask(&self, kind: Lock) -> Ticket {
        Ticket(kind, self.asked.fetch_add(kind as u64, Relaxed))
    }

    pub fn admits(&self, Ticket(kind, before): Ticket) -> bool {
        let released = self.released.load(Acquire);
        match kind {
            Lock::Exclusive => released == before,
            Lock::Shared => released as u32 == before as u32,
        }
    }

    pub fn release(&self, kind: Lock) {
        self.released.fetch_add(kind as u64, SeqCst);
    }
}

/// What one rank has at the front of its node's segment.
#[repr(C)]
pub(crate) struct Control {
    lock: Apart<TicketLock>,
    /// Whether someone has this rank's memory to itself.
    closed: Apart<AtomicU32>,
    /// One more than the slot of the rank on whose memory this rank is using CPU atomics, or 0.
    visiting: Apart<AtomicU32>,
}

/// The way to one rank's memory for atomic operations.
///
/// Any number of ranks may be inside with CPU atomics, and write no cache line in common to get there. An update
/// that is too long or too wide for those closes the gate, waits for them to leave, and uses plain vector loops.
#[derive(Clone, Copy)]
pub(crate) struct Gate {
    controls: NonNull<Control>,
    ranks: u32,
    own: u32,
    target: u32,
}

// SAFETY: it points only at atomics.
unsafe impl Send for Gate {}
// SAFETY: as above.
unsafe impl Sync for Gate {}

/// Leave to be inside a [`Gate`].
pub(crate) struct Pass<'a>(&'a AtomicU32);

impl Drop for Pass<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl Gate {
    /// The gate from the slot `own` to the slot `target`, both below `ranks`.
    ///
    /// # Safety
    /// There must be that many `controls` for as long as the gate is used.
    pub unsafe fn new(controls: NonNull<Control>, ranks: u32, own: u32, target: u32) -> Self {
        assert!(own < ranks && target < ranks);
        Self { controls, ranks, own, target }
    }

    #[inline(always)]
    fn control(&self, slot: u32) -> &Control {
        // SAFETY: every caller's slot is below `ranks`, and the maker vouched for that many.
        unsafe { self.controls.add(slot as usize).as_ref() }
    }

    /// The target's lock.
    pub fn lock(&self) -> &TicketLock {
        &self.control(self.target).lock
    }

    /// Lets CPU atomics in.
    #[inline(always)]
    pub fn enter(&self) -> Pass<'_> {
        let visiting = &*self.control(self.own).visiting;
        if visiting.compare_exchange(0, self.target + 1, SeqCst, Relaxed).is_ok() {
            let pass = Pass(visiting);
            if self.control(self.target).closed.load(SeqCst) == 0 {
                return pass;
            }
        }
        self.close()
    }

    /// Keeps everyone else out.
    #[inline(never)]
    pub fn close(&self) -> Pass<'_> {
        let (closed, mut backoff) = (&*self.control(self.target).closed, Backoff::new(false));
        while closed.load(Relaxed) != 0 || closed.swap(1, SeqCst) != 0 {
            backoff.pause();
        }
        for slot in 0..self.ranks {
            while self.control(slot).visiting.load(SeqCst) == self.target + 1 {
                backoff.pause();
            }
        }
        Pass(closed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locks_are_granted_in_order_across_a_wrap_of_either_half() {
        for start in [u64::from(u32::MAX) - 1, u64::MAX << 32, u64::MAX - 1] {
            let lock = TicketLock { asked: start.into(), released: start.into() };
            let kinds = [Lock::Shared, Lock::Exclusive].repeat(4);
            let tickets: Vec<_> = kinds.iter().map(|&kind| lock.ask(kind)).collect();
            for (turn, &kind) in kinds.iter().enumerate() {
                assert!(lock.admits(tickets[turn]));
                assert!(!tickets[turn + 1..].iter().any(|&later| lock.admits(later)));
                lock.release(kind);
            }
        }
    }
}
