//! Waking a shard for its fabric, while the rank sleeps or computes.
//!
//! Where the fabric's library has descriptors to wait on, the I/O thread watches them. Where it has none, a timer has
//! the shard polled, after a hundredth of the time that the rank has waited.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;

use crate::watcher::{Timer, Watcher};
use crate::{Error, Result};

/// The bounds of the timer's delay. A rank sleeps only once it has waited a hundred times the first.
const SHORTEST_DELAY: Duration = Duration::from_micros(40);
const LONGEST_DELAY: Duration = Duration::from_millis(8);
/// Each poll by the progress thread takes some 10 µs from the user's computation, so those are further apart.
const SHORTEST_INTERRUPTION: Duration = Duration::from_micros(100);
/// A rank that goes back to sleep after no more polls than this, and no later than that, is in the same wait.
const SAME_WAIT: (u32, Duration) = (8, Duration::from_millis(1));

/// What came of asking the library to signal its descriptors, as by `fi_trywait` or `ucp_worker_arm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Armed {
    /// They become readable when a poll next has work.
    Yes,
    /// A poll has work already.
    Busy,
    /// There are none, or the transport has work that they would not announce, such as a send to try again.
    No,
}

/// One shard's means of being woken.
pub struct Wakeup {
    watcher: Arc<Watcher>,
    timer: Timer,
    has_descriptors: bool,
    is_timer_set: bool,
    has_had_activity: bool,
    /// Since when nothing has happened, in this wait or this computation.
    idle_since: Instant,
    /// The count of polls when it was last armed, and when the poll after that was due.
    armed_at: (u32, Instant),
}

/// How long to leave the fabric alone, when nothing has happened for `idle`.
fn delay(idle: Duration, is_computing: bool, expects_requests: bool) -> Duration {
    match (is_computing, expects_requests) {
        (false, _) => (idle / 100).clamp(SHORTEST_DELAY, LONGEST_DELAY),
        (true, true) => (idle / 100).clamp(SHORTEST_INTERRUPTION, LONGEST_DELAY),
        (true, false) => idle.clamp(SHORTEST_INTERRUPTION, LONGEST_DELAY),
    }
}

impl Wakeup {
    /// Starts to watch `descriptors`, of which there may be none.
    pub fn start(descriptors: &[BorrowedFd<'_>], bell: Bell, reactor: &Reactor) -> Result<Self> {
        let start = |descriptors: &[BorrowedFd<'_>]| {
            let timer = Timer::new()?;
            let copies = descriptors.iter().map(|descriptor| descriptor.try_clone_to_owned().map(Arc::new));
            let sources = copies.chain([Ok(timer.descriptor())]).collect::<std::io::Result<_>>()?;
            let watcher = Watcher::start_with(sources, true, bell.clone(), reactor)?;
            // The library is not armed yet.
            timer.set(SHORTEST_INTERRUPTION);
            Ok((watcher, timer, !descriptors.is_empty()))
        };
        // The kernel nests only five epoll sets, and `tcp;ofi_rxm` alone has three.
        let started = start(descriptors).or_else(|error: std::io::Error| {
            tutti_params::verbose!(Transport, "a timer stands in for the fabric's descriptors: {error}");
            start(&[])
        });
        let (watcher, timer, has_descriptors) =
            started.map_err(|error| Error(format!("cannot watch the fabric: {error}")))?;
        let now = Instant::now();
        Ok(Self {
            watcher,
            timer,
            has_descriptors,
            is_timer_set: true,
            has_had_activity: false,
            idle_since: now,
            armed_at: (0, now),
        })
    }

    pub(crate) fn watcher(&self) -> Arc<Watcher> {
        Arc::clone(&self.watcher)
    }

    /// Counts a poll. Returns whether the shard has been woken since the last.
    #[inline]
    pub fn note_poll(&self) -> bool {
        self.watcher.note_poll()
    }

    /// Notes that a poll has found work.
    #[inline]
    pub fn note_activity(&mut self) {
        self.has_had_activity = true;
    }

    /// Has the shard polled soon even if the user goes off to compute, for work that no descriptor announces.
    pub fn poll_soon(&mut self) {
        if !std::mem::replace(&mut self.is_timer_set, true) {
            self.timer.set(SHORTEST_INTERRUPTION);
        }
    }

    /// For [`Transport::prepare_to_sleep`](crate::Transport::prepare_to_sleep).
    pub fn before_sleep(&mut self, arm: impl FnOnce() -> Armed) {
        self.arm(arm(), false, true);
    }

    /// For [`Transport::wake_peers`](crate::Transport::wake_peers), with which the progress thread ends a visit. Without
    /// descriptors it comes back often only if the rank `expects_requests`, as it does while it has a window.
    pub fn after_progress(&mut self, expects_requests: bool, arm: impl FnOnce() -> Armed) {
        if self.watcher.take_progress_request() {
            self.arm(arm(), true, expects_requests);
        }
    }

    fn arm(&mut self, armed: Armed, is_computing: bool, expects_requests: bool) {
        let (now, polls, (last_polls, due)) = (Instant::now(), self.watcher.polls(), self.armed_at);
        let is_new_wait = polls.wrapping_sub(last_polls) > SAME_WAIT.0 || now > due + SAME_WAIT.1;
        if std::mem::take(&mut self.has_had_activity) || is_new_wait {
            self.idle_since = now;
        }
        let armed = if armed == Armed::Yes && !self.has_descriptors { Armed::No } else { armed };
        let delay = match armed {
            Armed::Yes => Duration::ZERO,
            Armed::Busy => SHORTEST_DELAY,
            Armed::No => delay(now - self.idle_since, is_computing, expects_requests),
        };
        if std::mem::replace(&mut self.is_timer_set, armed != Armed::Yes) || armed != Armed::Yes {
            self.timer.set(delay);
        }
        self.armed_at = (polls, now + delay);
        self.watcher.arm();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_late_by_at_most_a_hundredth_of_the_wait() {
        for millis in [4, 10, 100, 5000] {
            let idle = Duration::from_millis(millis);
            assert!(delay(idle, false, false) <= idle / 100);
            assert!(delay(idle, true, true) <= SHORTEST_INTERRUPTION.max(idle / 100));
        }
    }

    #[test]
    fn a_rank_that_nobody_needs_computes_nearly_undisturbed() {
        let polls =
            std::iter::successors(Some(Duration::ZERO), |&idle| Some(idle + delay(idle, true, false)));
        assert!(polls.take_while(|idle| idle.as_millis() < 100).count() < 25);
    }
}
