//! Gathering short frames that follow each other closely, where each send costs a system call.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;

use crate::watcher::Timer;

/// Short frames are gathered once this many have gone with no poll and no longer than [`GAP`] between them.
const ALONE: u8 = 2;
const GAP: Duration = Duration::from_micros(2);
/// After this many bursts in a row, the next is gathered from its first frame.
const HABIT: u8 = 4;
/// Work that has waited for a poll for between one and two of these is left to the progress thread.
const PERIOD: Duration = Duration::from_micros(100);

/// The latest frames for one peer.
pub struct Burst {
    /// How many have followed each other closely, the poll before them, and when the last was sent.
    count: u8,
    poll: u32,
    last: Instant,
    /// How many runs of frames in a row have been long enough to gather, up to [`HABIT`].
    bursts: u8,
}

impl Default for Burst {
    fn default() -> Self {
        Self { count: 0, poll: 0, last: Instant::now(), bursts: 0 }
    }
}

impl Burst {
    /// Whether to gather the frame that is being sent, after the shard's poll with the number `poll`.
    #[inline]
    pub fn gathers(&mut self, is_short: bool, poll: u32) -> bool {
        let follows = is_short && self.poll == poll && self.last.elapsed() < GAP;
        if !follows {
            self.bursts = if self.count == ALONE { HABIT.min(self.bursts + 1) } else { 0 };
        }
        self.count = if follows { ALONE.min(self.count + 1) } else { 0 };
        self.count == ALONE || (is_short && self.bursts == HABIT)
    }

    /// Notes that the frame has been sent or gathered.
    #[inline]
    pub fn note_sent(&mut self, poll: u32) {
        (self.poll, self.last) = (poll, Instant::now());
    }
}

/// Whether work waits for a poll.
const WAITING: u64 = 1;
/// Whether the timer is set.
const TICKING: u64 = 2;
/// Whether the same work was waiting at the last tick.
const OLD: u64 = 4;

/// Has a shard polled soon, even if the user goes off to compute, for work that no descriptor announces.
pub struct Reminder {
    state: Arc<(AtomicU64, Timer)>,
}

impl Reminder {
    /// Starts one for the rank whose doorbell is `bell`.
    pub fn start(bell: Bell, reactor: &Reactor) -> std::io::Result<Self> {
        let state = Arc::new((AtomicU64::new(0), Timer::new()?));
        let shared = Arc::clone(&state);
        state.1.watch(reactor, move || {
            let (flags, timer) = &*shared;
            let age = |flags| if flags & WAITING == 0 { Some(0) } else { Some(flags | OLD) };
            let before = flags.fetch_update(SeqCst, SeqCst, age).unwrap_or(0);
            if before & OLD != 0 {
                bell.ring();
                bell.request_progress();
            }
            if before & WAITING != 0 {
                timer.set(PERIOD);
            }
        })?;
        Ok(Self { state })
    }

    /// Notes that there is such work.
    #[inline]
    pub fn set(&self) {
        let (flags, timer) = &*self.state;
        if flags.load(Relaxed) & WAITING == 0 && flags.fetch_or(WAITING | TICKING, SeqCst) & TICKING == 0 {
            timer.set(PERIOD);
        }
    }

    /// Notes that a poll has done it.
    #[inline]
    pub fn clear(&self) {
        if self.state.0.load(Relaxed) & WAITING != 0 {
            self.state.0.fetch_and(TICKING, SeqCst);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_gathered_whole_only_while_bursts_are_the_habit() {
        let mut burst = Burst::default();
        let mut run = |poll: u32, frames: usize| -> Vec<bool> {
            let mut send = |_| {
                let gathers = burst.gathers(true, poll);
                // No time passes between the frames, however slowly this runs.
                (burst.poll, burst.last) = (poll, Instant::now() + Duration::from_secs(60));
                gathers
            };
            (0..frames).map(&mut send).collect()
        };
        (1..=4).for_each(|poll| assert_eq!(run(poll, 3), [false, false, true]));
        assert_eq!(run(5, 3), [true; 3]);
        assert_eq!((run(6, 1), run(7, 2)), (vec![true], vec![false; 2]));
    }
}
