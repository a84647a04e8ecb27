//! A program that loops on calls such as `MPI_Test` is waiting too, and may be doing so in vain.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{BUSY_TURNS, WaitPolicy};
use crate::long_waits::LONG_WAIT;
use crate::{Awaited, Engine, Envelope};

/// A program that polls in vain is first noticed at this poll.
const FIRST_NOTICE: u32 = 16;

/// What has come of a rank's polls. Times are in microseconds from the policy's epoch.
pub(super) struct Polls {
    /// In a crowd, when the last poll that found nothing ended. This one is in nanoseconds.
    last: AtomicU64,
    /// How many have found something. It wraps.
    busy: AtomicU32,
    /// How many in a row have found nothing, and at which of them that is next noticed.
    idle: AtomicU32,
    next_notice: AtomicU32,
    /// Since when they have been in vain, and when that was last noticed.
    idle_since: AtomicU64,
    idle_until: AtomicU64,
    /// When the rank's messages were last counted, and how many it had sent.
    counted_at: AtomicU64,
    messages: AtomicU64,
    /// Whether it has been in a collective through shared memory since the last notice. That sends no message.
    had_collective: AtomicBool,
}

impl Default for Polls {
    fn default() -> Self {
        Self {
            last: AtomicU64::new(0),
            busy: AtomicU32::new(0),
            idle: AtomicU32::new(0),
            next_notice: AtomicU32::new(FIRST_NOTICE),
            idle_since: AtomicU64::new(0),
            idle_until: AtomicU64::new(0),
            counted_at: AtomicU64::new(0),
            messages: AtomicU64::new(0),
            had_collective: AtomicBool::new(false),
        }
    }
}

impl Polls {
    #[inline]
    fn end_idle(&self) {
        self.next_notice.store(FIRST_NOTICE, Relaxed);
        self.idle.store(0, Relaxed);
    }

    /// It writes only for a change, since threads share the cache line.
    #[inline(always)]
    pub fn note_collective(&self) {
        if !self.had_collective.load(Relaxed) {
            self.had_collective.store(true, Relaxed);
        }
    }
}

impl WaitPolicy {
    /// Whether a program that has polled in vain does nothing else, so that a yield costs it nothing.
    fn polls_in_a_loop(&self) -> bool {
        const LOOP_NANOS: u64 = 500;
        let now = (Instant::now() - self.epoch).as_nanos() as u64;
        now.saturating_sub(self.polls.last.load(Relaxed)) < LOOP_NANOS
    }
}

impl Engine {
    /// Makes progress once, for a call such as `MPI_Test` that has found nothing yet. A program that loops on
    /// such calls is waiting, so over many of them this does what a wait does, short of sleeping.
    #[inline]
    pub fn poll(&self) {
        self.poll_for(None);
    }

    /// Makes progress once, for a program that has done some work since it last [polled](Engine::poll). It has then
    /// not polled in vain all along.
    pub fn progress_after_work(&self) {
        self.policy.polls.end_idle();
        self.progress();
    }

    /// As [`Engine::poll`], for a probe of `pattern`, if there is one.
    pub(crate) fn poll_for(&self, pattern: Option<&dyn Fn() -> Envelope>) {
        const LOOK_AROUND: u32 = 256;
        /// A yield costs as much as this many polls, and the program may be working between them.
        const CROWDED_TURN: u32 = 32;
        let (policy, record) = (&self.policy, &self.policy.polls);
        if self.progress_for_poll() {
            let polls = record.busy.load(Relaxed).wrapping_add(1);
            record.busy.store(polls, Relaxed);
            if polls.is_multiple_of(BUSY_TURNS) {
                self.look_around();
            }
            return record.end_idle();
        }
        let polls = record.idle.load(Relaxed).wrapping_add(1);
        record.idle.store(polls, Relaxed);
        if polls >= record.next_notice.load(Relaxed) {
            self.notice_polling(
                polls,
                pattern.map_or(Awaited::Anything, |pattern| Awaited::Message(pattern())),
            );
        }
        if polls.is_multiple_of(LOOK_AROUND) {
            self.check_suspects();
            self.wake_peers();
        }
        if !policy.crowded && !self.threaded.load(Relaxed) {
            return polls.is_multiple_of(LOOK_AROUND).then(std::thread::yield_now).unwrap_or_default();
        }
        if polls.is_multiple_of(CROWDED_TURN) || (policy.crowded && policy.polls_in_a_loop()) {
            std::thread::yield_now();
            self.progress_for_poll();
        }
        if policy.crowded {
            record.last.store(policy.epoch.elapsed().as_nanos() as u64, Relaxed);
        }
    }

    /// Records that `polls` in a row have found nothing. The quicker they come, the fewer of them read the clock. They
    /// are not in vain while the rank communicates between them.
    #[cold]
    fn notice_polling(&self, polls: u32, awaited: Awaited) {
        let (policy, record, now) = (&self.policy, &self.policy.polls, Instant::now());
        let micros = policy.micros(now);
        let gap = micros.saturating_sub(record.idle_until.swap(micros, Relaxed));
        if record.had_collective.swap(false, Relaxed) || polls == FIRST_NOTICE {
            record.idle_since.store(micros, Relaxed);
        }
        let is_slow = polls != FIRST_NOTICE && gap > 1000;
        record
            .next_notice
            .store(polls.wrapping_add(if is_slow { 1 } else { (polls / 4).clamp(1, 256) }), Relaxed);
        let since = policy.epoch + Duration::from_micros(record.idle_since.load(Relaxed));
        if now.saturating_duration_since(since) < LONG_WAIT || policy.simulated.get().is_some() {
            return;
        }
        if self.has_sent_lately(micros) {
            record.idle_since.store(micros, Relaxed);
        } else {
            self.long_waits.note_polling(since, now, awaited);
        }
    }

    /// Whether the rank has sent a message since this last looked. That visits every peer, so it does not look again
    /// within a [`LONG_WAIT`].
    fn has_sent_lately(&self, now_micros: u64) -> bool {
        let Polls { counted_at, messages, .. } = &self.policy.polls;
        if now_micros < counted_at.load(Relaxed) + LONG_WAIT.as_micros() as u64 {
            return false;
        }
        counted_at.store(now_micros, Relaxed);
        let sent =
            self.shards.iter().map(|shard| shard.lock().state.messages_sent()).fold(0, u64::wrapping_add);
        messages.swap(sent, Relaxed) != sent
    }
}
