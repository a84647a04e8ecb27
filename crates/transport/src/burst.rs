//! Gathering short frames that follow each other closely, where each send costs a system call.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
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
/// Work that has waited for a poll for at most this long is left to the progress thread.
const LONGEST_WAIT: Duration = Duration::from_micros(200);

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

/// When a timer for held frames goes off.
///
/// One that goes off takes some 10 µs from the rank, so a rank that keeps sending and polling puts it off in time. It
/// does that late, since setting a timer is slow too in a virtual machine.
pub struct Deadline(Instant);

impl Default for Deadline {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Deadline {
    /// Says whether the timer must be set to `delay`, so as to go off after at least a quarter of that from `now`.
    pub fn renew(&mut self, now: Instant, delay: Duration) -> bool {
        let is_near = self.0 < now + delay / 4;
        if is_near {
            self.0 = now + delay;
        }
        is_near
    }
}

/// Has a shard polled soon, even if the user goes off to compute, for work that no descriptor announces.
pub struct Reminder {
    /// Whether there is such work, and the timer.
    state: Arc<(AtomicBool, Timer)>,
    deadline: Deadline,
}

impl Reminder {
    /// Starts one for the rank whose doorbell is `bell`.
    pub fn start(bell: Bell, reactor: &Reactor) -> std::io::Result<Self> {
        let state = Arc::new((AtomicBool::new(false), Timer::new()?));
        let shared = Arc::clone(&state);
        state.1.watch(reactor, move || {
            let (is_waiting, timer) = &*shared;
            if is_waiting.load(SeqCst) {
                bell.ring();
                bell.request_progress();
                // With a shorter delay, this could take back a deadline that the rank has just set.
                timer.set(LONGEST_WAIT);
            }
        })?;
        Ok(Self { state, deadline: Deadline::default() })
    }

    /// Notes that there is such work.
    #[inline]
    pub fn set(&mut self) {
        let (is_waiting, timer) = &*self.state;
        if !is_waiting.load(Relaxed) {
            is_waiting.store(true, SeqCst);
            if self.deadline.renew(Instant::now(), LONGEST_WAIT) {
                timer.set(LONGEST_WAIT);
            }
        }
    }

    /// Notes that a poll has done it.
    #[inline]
    pub fn clear(&self) {
        self.state.0.store(false, Relaxed);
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

    #[test]
    fn a_deadline_is_put_off_before_it_comes_and_not_at_every_burst() {
        let (mut deadline, start, mut settings) = (Deadline::default(), Instant::now(), 0);
        for now in (0..1000).map(|micros| start + Duration::from_micros(micros)) {
            settings += u32::from(deadline.renew(now, LONGEST_WAIT));
            assert!((LONGEST_WAIT / 4..=LONGEST_WAIT).contains(&(deadline.0 - now)));
        }
        assert_eq!(settings, 7);
    }
}
