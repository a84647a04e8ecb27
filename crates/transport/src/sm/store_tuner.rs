//! Writing over lines that another core may have in its cache.
//!
//! Plain stores must fetch each line first. Between cores that share no cache that takes several times as long as
//! streaming the bytes to memory, and reading them from there is quicker too. The topology cannot tell which case
//! holds: ranks move, and so do the cores of a virtual machine. So a tuner now and then times both ways.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI8, AtomicU32, AtomicUsize, fence};
use std::time::Instant;

use crate::copy::{self, Copier};

/// Anything shorter is not worth the trip through memory, however far its reader.
const SHORTEST: usize = 2 << 10;
/// The most bytes that are timed at once.
const SAMPLE: usize = 4 << 10;
/// The bytes between trials, while the verdict is firm. The slower way then costs about a hundredth.
const PERIOD: usize = 2 << 20;
/// The same, while it is not.
const SHORT_PERIOD: usize = 64 << 10;
/// How many trials in a row it takes to change a firm verdict.
const CONVICTION: i8 = 3;

/// When to stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Streaming {
    Always,
    IfQuicker,
    Never,
}

/// The ways of writing that a rank has.
#[derive(Clone, Copy)]
pub struct StoreOptions {
    /// For what goes through the caches.
    pub copier: Copier,
    /// For what does not.
    pub streaming: Streaming,
}

/// The verdict on writing for some readers, and the evidence for it. Threads that share one only blur its timing.
#[derive(Default)]
pub struct StoreTuner {
    /// The bytes until the next trial.
    countdown: AtomicUsize,
    /// During a trial, the nanoseconds that a sample takes through the caches.
    cached: AtomicU32,
    /// Positive for streaming.
    score: AtomicI8,
}

impl StoreTuner {
    /// Whether `len` bytes may be worth writing in any but the plain way.
    #[inline(always)]
    pub fn is_for(len: usize) -> bool {
        len >= copy::SHORTEST_SPECIAL
    }

    /// Whether bytes that are not in one piece should first be packed, so that they can be given to
    /// [`StoreTuner::write`].
    pub fn wants_packed(&self, store_options: StoreOptions, len: usize) -> bool {
        self.streams(store_options, len) || self.is_trial_due(store_options, len)
    }

    /// Counts `len` bytes that were written without it.
    pub fn pass(&self, len: usize) {
        self.countdown.store(self.countdown.load(Relaxed).saturating_sub(len), Relaxed);
    }

    /// Whether it would write `len` bytes past the caches.
    #[inline]
    pub fn streams(&self, store_options: StoreOptions, len: usize) -> bool {
        len >= SHORTEST && (store_options.streaming == Streaming::Always || self.score.load(Relaxed) > 0)
    }

    fn is_trial_due(&self, store_options: StoreOptions, len: usize) -> bool {
        store_options.streaming == Streaming::IfQuicker
            && len >= SHORTEST
            && self.countdown.load(Relaxed) == 0
    }

    /// Copies `len` bytes in the way that gets them to their readers soonest.
    ///
    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn write(&self, store_options: StoreOptions, from: *const u8, to: *mut u8, len: usize) {
        let timed = if self.is_trial_due(store_options, len) { len.min(SAMPLE) } else { 0 };
        // SAFETY: the two parts make up the caller's ranges.
        unsafe {
            if timed > 0 {
                self.try_out(store_options, from, to, timed);
            }
            put(store_options, self.streams(store_options, len), from.add(timed), to.add(timed), len - timed);
        }
        if self.cached.load(Relaxed) == 0 {
            self.pass(len);
        }
    }

    /// Takes the next half of a trial: first through the caches, and then past them.
    #[inline(never)]
    unsafe fn try_out(&self, store_options: StoreOptions, from: *const u8, to: *mut u8, len: usize) {
        let cached = self.cached.load(Relaxed);
        fence(SeqCst);
        let start = Instant::now();
        // SAFETY: the caller vouches for the ranges.
        unsafe { put(store_options, cached != 0, from, to, len) };
        fence(SeqCst);
        let took = (start.elapsed().as_nanos() as usize * SAMPLE / len).clamp(1, 1 << 28) as u32;
        self.cached.store(if cached == 0 { took } else { 0 }, Relaxed);
        if cached != 0 {
            self.judge(cached, took);
        }
    }

    /// Streaming must win clearly, since a reader that shares a cache then pays for the trip to memory.
    fn judge(&self, cached: u32, streamed: u32) {
        let vote = if 2 * cached > 5 * streamed { 1 } else { -1 };
        let score = (self.score.load(Relaxed) + vote).clamp(1 - CONVICTION, CONVICTION);
        self.score.store(score, Relaxed);
        let is_firm = score == CONVICTION || score == 1 - CONVICTION;
        self.countdown.store(if is_firm { PERIOD } else { SHORT_PERIOD }, Relaxed);
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline]
unsafe fn put(store_options: StoreOptions, streaming: bool, from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        if streaming {
            copy::streaming(from, to, len);
        } else if !store_options.copier.whole_lines(from, to, len) {
            copy::cached(from, to, len);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store_options(streaming: Streaming) -> StoreOptions {
        StoreOptions { copier: Copier::new(false), streaming }
    }

    #[test]
    fn one_odd_trial_changes_nothing_and_three_change_the_verdict() {
        let (store_tuner, store_options) = (StoreTuner::default(), store_options(Streaming::IfQuicker));
        let after = |trials, cached| {
            (0..trials).for_each(|_| store_tuner.judge(cached, 400));
            (store_tuner.streams(store_options, SAMPLE), store_tuner.countdown.load(Relaxed))
        };
        assert_eq!(after(9, 2000), (true, PERIOD));
        assert_eq!(after(1, 500), (true, SHORT_PERIOD));
        assert_eq!(after(2, 500), (false, SHORT_PERIOD));
        assert_eq!(after(9, 500), (false, PERIOD));
        assert_eq!(after(3, 2000), (true, SHORT_PERIOD));
    }

    #[test]
    fn every_byte_is_written_in_and_between_trials() {
        let from: Vec<u8> = (0..3 * SAMPLE).map(|i| (i % 251 + 1) as u8).collect();
        for store_options in [Streaming::Always, Streaming::IfQuicker, Streaming::Never].map(store_options) {
            for len in [1, SHORTEST - 1, SHORTEST, SAMPLE, SAMPLE + 1, SAMPLE + 1500, 3 * SAMPLE] {
                let store_tuner = StoreTuner::default();
                for _ in 0..3 {
                    let mut to = vec![0; len + 2];
                    // SAFETY: both vectors are long enough.
                    unsafe { store_tuner.write(store_options, from.as_ptr(), to.as_mut_ptr().add(1), len) };
                    assert_eq!(to, [&[0], &from[..len], &[0]].concat());
                }
            }
        }
    }
}
