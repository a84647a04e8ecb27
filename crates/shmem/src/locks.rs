//! Distributed locks: a queue in which each PE waits on its own memory, and is served in the order of asking.
//!
//! A lock is a symmetric `long`. On one PE, its home, the first half names the last PE in the queue. On every PE the
//! second half is that PE's place in the queue. PEs are named by tsuccessor number plus one, so a free lock is all zeros.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tutti_engine::{Result, error};

use crate::{ContextId, Pe, Target, Update};

/// In a place: one of this PE's threads holds the lock or is in its queue.
const TAKEN: u32 = 1 << 31;
/// In a place: the PE before has passed the lock on.
const GRANTED: u32 = 1 << 30;
/// In a place: the PE behind, if it has made itself known.
const NEXT: u32 = GRANTED - 1;

struct Lock<'a> {
    tail: Target,
    place: &'a AtomicU32,
    me: u32,
}

impl Lock<'_> {
    fn place_of(&self, name: u32) -> Target {
        Target { address: self.place.as_ptr() as usize, pe: name as i32 - 1, ..self.tail }
    }

    fn take_place(&self) -> bool {
        self.place.compare_exchange(0, TAKEN, Acquire, Relaxed).is_ok()
    }
}

impl Pe {
    fn lock_at(&self, address: usize) -> Result<Lock<'_>> {
        self.locate_word("lock", address, size_of::<u64>(), self.comm.rank())?;
        // Many locks are spread over the PEs, even if each has a cache line to itself.
        let offset = self.memory.find(address, 1).map_or(0, |found| found.1);
        let home = (offset / 8 + offset / 64) % self.count();
        Ok(Lock {
            tail: Target { context: ContextId::DEFAULT, address, pe: home as i32 },
            // SAFETY: the lock is symmetric and aligned.
            place: unsafe { AtomicU32::from_ptr((address as *mut u32).add(1)) },
            me: self.number() as u32 + 1,
        })
    }

    /// `shmem_set_lock`.
    pub fn set_lock(&self, address: usize) -> Result<()> {
        let lock = self.lock_at(address)?;
        if !self.threaded && lock.place.load(Relaxed) != 0 {
            return Err(error!(RmaSync, "this PE holds the lock already, or it was not initialised to 0"));
        }
        self.wait(|| lock.take_place().then_some(()))?;
        let before = self.fetch_update(lock.tail, Update::Swap(lock.me))?;
        if before != 0 {
            self.update(lock.place_of(before), Update::Or(lock.me))?;
            self.wait(|| (lock.place.load(Acquire) & GRANTED != 0).then_some(()))?;
        }
        Ok(())
    }

    /// `shmem_test_lock`. Gives whether it got the lock.
    pub fn try_lock(&self, address: usize) -> Result<bool> {
        let lock = self.lock_at(address)?;
        if lock.take_place() {
            if self.fetch_update(lock.tail, Update::CompareSwap { expected: 0, new: lock.me })? == 0 {
                return Ok(true);
            }
            lock.place.store(0, Release);
        }
        self.idle().map(|()| false)
    }

    /// `shmem_clear_lock`.
    pub fn clear_lock(&self, address: usize) -> Result<()> {
        let lock = self.lock_at(address)?;
        if lock.place.load(Relaxed) & TAKEN == 0 {
            return Err(error!(RmaSync, "this PE does not hold the lock"));
        }
        self.quiet()?;
        let next = || Some(lock.place.load(Acquire) & NEXT).filter(|&name| name != 0);
        let leave = Update::CompareSwap { expected: lock.me, new: 0 };
        let is_last = next().is_none() && self.fetch_update(lock.tail, leave)? == lock.me;
        let successor = (!is_last).then(|| self.wait(next)).transpose()?;
        lock.place.store(0, Release);
        successor.map_or(Ok(()), |successor| self.update(lock.place_of(successor), Update::Or(GRANTED)))
    }
}
