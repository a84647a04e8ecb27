//! The progress thread's work: making progress while the user computes.
//!
//! It acts for three reasons:
//! - A peer or the I/O thread requests progress, because a frame needs an answer.
//! - A task has been [handed to it](crate::task).
//! - An operation of several steps is [in flight](InFlight), and the user has not called MPI for a while. The rank that
//!   needs the next step may not be the one that sent the last frame, so no request can be counted on. A timer covers
//!   that, and runs only while there are such operations.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use tutti_os::doorbell::Bell;

use crate::{Engine, Runner};

/// How long the thread stays after its last piece of work, in case more follows.
const STAY: Duration = Duration::from_micros(30);
/// The timer's period doubles from the first of these to the second, for as long as nothing moves.
const SHORTEST_PERIOD: Duration = Duration::from_micros(200);
const LONGEST_PERIOD: Duration = Duration::from_millis(4);
/// The timer stops after this many ticks with nothing in flight. Starting it costs the user a system call.
const IDLE_TICKS: u32 = 64;

/// While this lives, the rank goes on making progress even if the user makes no MPI call.
#[must_use]
pub struct InFlight(Bell);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.end_operation();
    }
}

/// What one stay in the engine came to.
#[derive(Default)]
struct Visit {
    moved: bool,
    /// Whether a long message was left to its other rank to copy.
    left_copies: bool,
}

impl Engine {
    /// Says that an operation has begun which takes further steps as frames arrive. Each task does this by itself.
    pub fn in_flight(&self) -> InFlight {
        self.begin_in_flight();
        InFlight(self.bell.clone())
    }

    /// Likewise, for a caller that ends the operation on the doorbell itself.
    #[inline]
    pub(crate) fn begin_in_flight(&self) {
        self.bell.begin_operation();
        if !self.timer_runs.load(SeqCst) && !self.timer_runs.swap(true, SeqCst) {
            self.bell.reset_progress_timer();
        }
    }

    /// Runs `work` on a thread that is not the user's. It may use the engine freely. Gives `None` if one of the
    /// user's threads is inside the engine just now.
    pub fn visit<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let revocations: Option<Vec<_>> = self.shards.iter().map(|shard| shard.try_revoke()).collect();
        revocations.map(|_revocations| work())
    }

    /// Is the progress thread, until `is_stopping` says so when it is woken.
    pub fn serve_until(&self, is_stopping: impl Fn() -> bool) {
        let (mut period, mut mark, mut idle_ticks) = (SHORTEST_PERIOD, 0, 0);
        // Whether a request found the user inside, maybe on the way out, and whether the last visit left copies.
        let (mut must_retry, mut left_copies) = (false, false);
        loop {
            let is_needed = self.tasks.need_progress_thread();
            let ticks = must_retry || left_copies || is_needed || self.timer_runs.load(SeqCst);
            let is_requested = self.bell.await_progress_request(ticks.then_some(period));
            if is_stopping() {
                return;
            }
            let has_operations = self.bell.has_operations();
            let is_user_away = !self.tasks.was_polled(&mut mark);
            let is_overdue = ticks && !is_requested && (left_copies || (has_operations && is_user_away));
            period = LONGEST_PERIOD.min(2 * period);
            if is_requested || is_overdue || must_retry || is_needed {
                let visit = self.visit(|| self.serve(is_overdue));
                self.tasks.was_polled(&mut mark);
                must_retry = is_requested && visit.is_none();
                let visit = visit.unwrap_or_default();
                left_copies = visit.left_copies;
                if must_retry || (visit.moved && (has_operations || left_copies)) {
                    period = SHORTEST_PERIOD;
                }
            }
            idle_ticks = if has_operations { 0 } else { (idle_ticks + 1) % IDLE_TICKS };
            if !has_operations && idle_ticks == 0 {
                // Whoever begins an operation after this store finds the timer stopped.
                self.timer_runs.store(false, SeqCst);
                self.timer_runs.fetch_or(self.bell.has_operations(), SeqCst);
            }
        }
    }

    /// Makes progress until there has been none for a while, or the user is back. Copying disturbs the user, so a
    /// message whose other rank has been invited to copy it is left to that rank until it `is_overdue`.
    fn serve(&self, is_overdue: bool) -> Visit {
        let _polling = self.tasks.begin_polling();
        let (mut visit, mut busy) = (Visit::default(), Instant::now());
        while !self.closed.load(Relaxed) && !self.bell.is_waiting() {
            // The user's thread may begin to wait for what a task is doing here.
            let _busy = self.suppress_deadlock_verdict();
            let mut moved = false;
            visit.left_copies = false;
            for mut shard in self.shards.iter().map(|shard| shard.lock()) {
                moved |= shard.exchange() | (shard.has_copies() && shard.copy_piece(!is_overdue));
                visit.left_copies |= shard.has_copies();
            }
            if moved | self.tasks.run(self, Runner::Anyone) {
                (visit.moved, busy) = (true, Instant::now());
            } else if !visit.moved || busy.elapsed() >= STAY {
                break;
            }
        }
        if self.bell.is_waiting() {
            // A thread that only yields for a moment counts as waiting too, and runs no task.
            let _busy = self.tasks.any_ready().then(|| self.suppress_deadlock_verdict());
            self.tasks.run(self, Runner::Anyone);
        }
        self.wake_peers();
        visit
    }
}
