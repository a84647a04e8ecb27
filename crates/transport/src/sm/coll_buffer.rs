//! A rank's collective buffers. The ranks of a communicator each bring one, and write and read them in rounds.
//!
//! A buffer is free while its count of holders is 0. Its owner claims it for all members, and each gives it up once. It
//! has two sides, and round `n` uses side `n % 2`, which is in one of these states:
//!
//! | State | Who may touch its bytes | It leaves the state |
//! |---|---|---|
//! | open for round `n` | each block's one writer, until that rank posts `n` | when all members have posted `n` |
//! | posted | every member reads | when all members have posted `n + 1` |
//!
//! Nobody finishes a round before all have posted in it, so whoever writes for round `n + 2` knows that all have read
//! round `n`.

use std::cell::UnsafeCell;

use tutti_os::sync::Ordering::{Acquire, Relaxed, Release};
use tutti_os::sync::{Apart, AtomicU32, AtomicU64};

/// The bytes on one side.
pub const SIDE: usize = 256 << 10;
/// The most ranks that can share rounds.
pub const MOST_MEMBERS: usize = 32;
/// How many collective buffers a rank has.
const COLL_BUFFERS: usize = 12;
/// This many bytes travel in the line that says that they are there.
pub const TINY: usize = 32;

/// The round before a collective buffer's first. Rounds wrap soon after it, so that every test of a hundred covers
/// that.
pub const ROUND_ZERO: u32 = u32::MAX - 15;

/// Whether `round` has been posted, if `posted` was the last. The two are never more than a few rounds apart.
#[inline(always)]
fn reached(posted: u32, round: u32) -> bool {
    posted.wrapping_sub(round) as i32 >= 0
}

/// Each side has a line of its own, so that posting a round does not take away the last from those who still read it.
#[repr(C)]
struct Line {
    tiny: UnsafeCell<[u8; TINY]>,
    /// The last round posted, above a bit for each member that wants a message when the next one is.
    state: AtomicU64,
    length: AtomicU64,
    /// Where the owner ran when it posted.
    cpu: AtomicU32,
}

#[repr(C, align(4096))]
struct Side(UnsafeCell<[u8; SIDE]>);

/// The collective buffers, in shared memory. All zeros is the first state, and a side costs nothing until it is used.
#[repr(C)]
pub struct CollBuffers {
    lines: [[Apart<Line>; 2]; COLL_BUFFERS],
    /// How many ranks have yet to give up each collective buffer.
    holders: [AtomicU32; COLL_BUFFERS],
    sides: [[Side; 2]; COLL_BUFFERS],
}

// SAFETY: the cells are reached only through raw pointers, by the protocol of rounds.
unsafe impl Sync for CollBuffers {}

impl CollBuffers {
    /// Takes a free collective buffer for so many `holders`. The message that tells them its number orders these
    /// stores.
    pub fn claim(&self, holders: u32) -> Option<usize> {
        let is_taken = |count: &AtomicU32| count.compare_exchange(0, holders, Acquire, Relaxed).is_ok();
        let number = self.holders.iter().position(is_taken)?;
        self.lines[number].iter().for_each(|line| line.state.store(u64::from(ROUND_ZERO) << 32, Relaxed));
        Some(number)
    }

    /// Says that so many `holders` are done with a collective buffer.
    pub fn release(&self, number: usize, holders: u32) {
        self.holders[number].fetch_sub(holders, Release);
    }

    /// The collective buffer with this number, if there is one.
    #[inline]
    pub fn get(&self, number: usize) -> Option<CollBuffer<'_>> {
        Some(CollBuffer { lines: self.lines.get(number)?, sides: &self.sides[number] })
    }
}

/// One collective buffer. Its rounds count on from [`ROUND_ZERO`], modulo 2^32.
#[derive(Clone, Copy)]
pub struct CollBuffer<'a> {
    lines: &'a [Apart<Line>; 2],
    sides: &'a [Side; 2],
}

// SAFETY: as for `CollBuffers`.
unsafe impl Sync for CollBuffer<'_> {}
// SAFETY: as for `CollBuffers`.
unsafe impl Send for CollBuffer<'_> {}

impl<'a> CollBuffer<'a> {
    #[inline(always)]
    fn line(self, round: u32) -> &'a Line {
        &self.lines[round as usize % 2]
    }

    /// Where the bytes of `round` start, if they are `len` in all, which is at most [`SIDE`].
    #[inline(always)]
    pub fn start(self, round: u32, len: usize) -> *mut u8 {
        let side = round as usize % 2;
        if len <= TINY { self.line(round).tiny.get().cast() } else { self.sides[side].0.get().cast() }
    }

    /// Publishes `round` of an operation on `length` bytes. Returns a bit for each member that must be told.
    #[inline(always)]
    #[must_use = "those members wait for a message"]
    pub fn post(self, round: u32, length: usize, cpu: u32) -> u32 {
        self.line(round).length.store(length as u64, Relaxed);
        self.line(round).cpu.store(cpu, Relaxed);
        self.line(round).state.swap(u64::from(round) << 32, Release) as u32
    }

    /// Starts to fetch the line on which `round` will be posted.
    #[inline(always)]
    pub fn prepare(self, round: u32) {
        crate::copy::prefetch_for_writing(std::ptr::from_ref(self.line(round)).cast());
    }

    /// Whether `round` has been published.
    #[inline(always)]
    pub fn has(self, round: u32) -> bool {
        reached((self.line(round).state.load(Acquire) >> 32) as u32, round)
    }

    /// The length that was published with `round`.
    #[inline(always)]
    pub fn length(self, round: u32) -> usize {
        self.line(round).length.load(Relaxed) as usize
    }

    /// The CPU on which the owner posted the round before `round`.
    #[inline(always)]
    pub fn cpu(self, round: u32) -> u32 {
        self.line(round.wrapping_sub(1)).cpu.load(Relaxed)
    }

    /// Asks that `member` be told when `round` is published. Returns false if it has been already.
    pub fn subscribe(self, round: u32, member: usize) -> bool {
        let ask = |state: u64| (!reached((state >> 32) as u32, round)).then_some(state | 1 << member);
        self.line(round).state.fetch_update(Acquire, Acquire, ask).is_ok()
    }
}
