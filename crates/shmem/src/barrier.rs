//! A barrier among PEs that share memory: a tree of counters that only ever grow.
//!
//! Up to eight PEs add to one counter, and the last of them goes on to the counter above. All watch the top one. With
//! one level a barrier costs each PE one hand-off of one cache line, and on a crowded node one turn on a core.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use tutti_os::sync::Apart;

const RADIX: usize = 8;

type Line = Apart<AtomicU64>;

/// One PE's way up the tree.
pub struct Counters {
    /// The first line says who has left, and the counters follow.
    lines: NonNull<Line>,
    /// Each counter's line, and how many add to it. The top is last.
    path: Box<[(usize, u64)]>,
    /// How many barriers this PE has entered.
    round: AtomicU64,
    me: u64,
    size: u64,
}

// SAFETY: it points only at atomics.
unsafe impl Send for Counters {}
// SAFETY: as above.
unsafe impl Sync for Counters {}

/// The end of one barrier, as the top counter and the value that it then has.
#[derive(Clone, Copy)]
pub struct Goal<'a>(&'a AtomicU64, u64);

impl Goal<'_> {
    #[inline(always)]
    pub fn is_reached(self) -> bool {
        self.0.load(Acquire) >= self.1
    }
}

impl Counters {
    /// The bytes that `size` PEs need.
    pub fn room(size: usize) -> usize {
        (size / 2 + 2) * size_of::<Line>()
    }

    /// The way of the PE that is number `me` among `size`.
    ///
    /// # Safety
    /// All must give the same [`Counters::room`] of zeroed memory, aligned to a line, which must outlive the result.
    pub unsafe fn new(memory: *mut u8, me: usize, size: usize) -> Self {
        let (mut path, mut level_start, mut place, mut width) = (Vec::new(), 1, me, size);
        while path.is_empty() || width > 1 {
            place /= RADIX;
            path.push((level_start + place, RADIX.min(width - place * RADIX) as u64));
            width = width.div_ceil(RADIX);
            level_start += width;
        }
        let lines = NonNull::new(memory.cast()).expect("the memory is not null");
        Self { lines, path: path.into(), round: AtomicU64::new(0), me: me as u64, size: size as u64 }
    }

    #[inline(always)]
    fn line(&self, index: usize) -> &AtomicU64 {
        // SAFETY: every index is within the room that the maker vouched for.
        unsafe { self.lines.add(index).as_ref() }
    }

    /// Enters the next barrier. It is a full fence. Threads must take turns.
    #[inline(always)]
    pub fn arrive(&self) -> Goal<'_> {
        let round = self.round.load(Relaxed) + 1;
        self.round.store(round, Relaxed);
        let is_last =
            |&(line, adders): &(usize, u64)| self.line(line).fetch_add(1, SeqCst) + 1 == round * adders;
        self.path.iter().all(is_last);
        let (top, adders) = self.path[self.path.len() - 1];
        Goal(self.line(top), round * adders)
    }

    /// Says that this PE will enter no more barriers.
    pub fn depart(&self) {
        self.line(0).store((self.round.load(Relaxed) + 1) * self.size + self.me, Relaxed);
    }

    /// A PE that has left without entering the barrier that this one is in.
    #[inline(always)]
    pub fn departed_pe(&self) -> Option<usize> {
        let mark = self.line(0).load(Relaxed);
        (mark != 0 && mark / self.size <= self.round.load(Relaxed)).then(|| (mark % self.size) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_barrier_ends_exactly_when_the_last_arrives() {
        for size in [1, 2, 8, 9, 64, 65, 600] {
            let mut memory: Vec<Line> =
                (0..Counters::room(size) / size_of::<Line>()).map(|_| Line::default()).collect();
            let start = memory.as_mut_ptr().cast();
            // SAFETY: the memory is as asked, and is dropped last.
            let pes: Vec<_> = (0..size).map(|me| unsafe { Counters::new(start, me, size) }).collect();
            assert!(pes.iter().flat_map(|pe| &pe.path).all(|step| step.0 < memory.len()));
            for step in [1, 7, 11] {
                let mut goals = Vec::new();
                for turn in 0..size {
                    assert!(!goals.iter().any(|goal: &Goal| goal.is_reached()));
                    goals.push(pes[turn * step % size].arrive());
                }
                assert!(goals.iter().all(|goal| goal.is_reached()));
            }
            pes[size - 1].depart();
            assert_eq!(pes[0].departed_pe(), None);
            pes[0].arrive();
            assert_eq!(pes[0].departed_pe(), Some(size - 1));
        }
    }
}
