//! Waiting, in three stages: spin while every rank has a core, then yield, then sleep on the doorbell.

mod polls;

use std::ops::Range;
use std::pin::pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use polls::Polls;
use tutti_os::doorbell::Ticket;
use tutti_os::lock::BiasedLock;
use tutti_params::{Registry, Source};

use crate::long_waits::LONG_WAIT;
use crate::shard::{Caller, Shard};
use crate::sim::RankThread;
use crate::task::{NO_WAKER, Polling};
use crate::{Awaited, Engine, settings};

/// How many polls a spinning thread makes between looks at the clock.
const SPINS: u32 = 32;
/// A yield that takes this long gave the core to someone who computes, and the next one would too.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// A yield that takes this long has let another thread run.
const CONTEXT_SWITCH: Duration = Duration::from_micros(2);
/// Sleeping instead of yielding has paid off if this many sleeps were much shorter than a slow yield.
const SHORT_SLEEPS: u32 = 8;
/// A slow yield that follows this many quick ones is taken for chance.
const QUICK_YIELDS: u32 = 16;
/// After slow yields, a rank sleeps instead of yielding for up to this long.
const MAX_YIELD_BACKOFF: Duration = Duration::from_millis(64);
/// A sleeping thread wakes this often, for what rings no bell: the budget's patience, and peers to wake.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// A fabric wakes a rank through the I/O thread, which takes up to a hundredth of this. So a rank with a core of its own
/// yields this long by default.
const YIELD_ON_A_FABRIC: Duration = Duration::from_millis(20);

/// A thread that keeps finding work looks around after this many turns, since what it waits for may be held up.
const BUSY_TURNS: u32 = 64;

/// How many times a [brief wait](Engine::wait_briefly) spins, and how many times it yields.
const BRIEF_WAIT: (u32, u32) = if cfg!(loom) { (0, 0) } else { (192, 6) };

/// Where the ranks that are waited for run.
pub(crate) enum Lag {
    /// One of them needs this CPU.
    Here,
    Elsewhere,
}
/// The longest sleep of a thread that [watches](Engine::watch).
const LONGEST_POLLING_SLEEP: Duration = Duration::from_millis(1);

/// When to change stage.
pub(crate) struct WaitPolicy {
    pub crowded: bool,
    /// How many turns a receive spins on its sender's ring alone.
    pub direct_spins: u32,
    spin: Duration,
    yield_until: Duration,
    first_wakeup: Duration,
    patience: Duration,
    epoch: Instant,
    /// Until when, in microseconds from `epoch`, the rank sleeps instead of yielding, and how long that lasted before.
    backoff_until: AtomicU64,
    backoff_length: AtomicU64,
    /// Whether the last yield let another thread run.
    shares_core: AtomicBool,
    /// How many sleeps have been short since the last slow yield.
    short_sleeps: AtomicU32,
    /// How many yields have been quick since the last that was slow.
    quick_yields: AtomicU32,
    polls: Polls,
    /// Set if the rank blocks in the simulator, whose schedule then takes the place of the stages.
    pub simulated: OnceLock<RankThread>,
}

impl WaitPolicy {
    pub fn new(registry: &Registry, crowded: bool, has_fabric: bool) -> Self {
        let micros = |setting| Duration::from_micros(registry.get::<i64>(setting) as u64);
        let crowded = crowded || registry.get(&settings::YIELD_WHEN_IDLE);
        let spin = if crowded { Duration::ZERO } else { micros(&settings::SPIN_TIME) };
        let yields_long = has_fabric && !crowded && registry.source(&settings::YIELD_TIME) == Source::Default;
        Self {
            crowded,
            direct_spins: if spin.is_zero() { 0 } else { 256 },
            spin,
            yield_until: spin + if yields_long { YIELD_ON_A_FABRIC } else { micros(&settings::YIELD_TIME) },
            first_wakeup: micros(&settings::WAKE_PEER_TIME),
            patience: micros(&settings::BUDGET_PATIENCE) * 1000,
            epoch: Instant::now(),
            backoff_until: AtomicU64::new(0),
            backoff_length: AtomicU64::new(0),
            quick_yields: AtomicU32::new(QUICK_YIELDS),
            shares_core: AtomicBool::new(false),
            short_sleeps: AtomicU32::new(0),
            polls: Polls::default(),
            simulated: OnceLock::new(),
        }
    }

    fn micros(&self, time: Instant) -> u64 {
        (time - self.epoch).as_micros() as u64
    }

    /// Whether a thread that waits keeps its core meanwhile.
    #[inline]
    pub fn has_own_core(&self, is_threaded: bool) -> bool {
        !(self.crowded || (is_threaded && self.shares_core.load(Relaxed)))
    }

    fn is_backing_off(&self, now: Instant) -> bool {
        self.micros(now) < self.backoff_until.load(Relaxed)
    }

    /// Yields. If slow yields come close together, the rank stops yielding: briefly at first, and for longer if that
    /// paid off and the next is slow too. A thread that wakes from sleep gets a core at once, but one that yielded waits out a time slice.
    fn yield_now(&self, before: Instant) {
        std::thread::yield_now();
        let (after, quick) = (Instant::now(), self.quick_yields.load(Relaxed));
        if self.shares_core.load(Relaxed) != (after - before >= CONTEXT_SWITCH) {
            self.shares_core.store(after - before >= CONTEXT_SWITCH, Relaxed);
        }
        if after - before < SLOW_YIELD {
            return self.quick_yields.store(quick.saturating_add(1), Relaxed);
        }
        let has_paid_off = self.short_sleeps.swap(0, Relaxed) >= SHORT_SLEEPS;
        let (took, last) = (
            (after - before).as_micros() as u64,
            u64::from(has_paid_off) * self.backoff_length.load(Relaxed),
        );
        let span = if quick < QUICK_YIELDS {
            took.max(2 * last).min(MAX_YIELD_BACKOFF.as_micros() as u64)
        } else {
            0
        };
        self.quick_yields.store(0, Relaxed);
        self.backoff_length.store(span, Relaxed);
        self.backoff_until.store(self.micros(after) + span, Relaxed);
    }
}

/// One thread's wait.
pub(crate) struct Waiter<'a> {
    engine: &'a Engine,
    /// The shards to poll all the time. The others are polled only when those have nothing.
    home: Range<usize>,
    idle_since: Option<Instant>,
    next_wakeup: Duration,
    /// Whether a peer may yet need to be woken.
    held_up: bool,
    /// Whether peers have been told that this rank waits.
    counted: bool,
    /// Whether it is recorded among the engine's long waits too.
    is_long: bool,
    awaited: Awaited,
    /// Whether what is awaited rings no bell.
    polls_memory: bool,
    ticket: Option<Ticket>,
    /// How many turns have found work. It wraps.
    busy_turns: u32,
    polling: Option<Polling<'a>>,
}

impl<'a> Waiter<'a> {
    #[inline]
    pub fn new(engine: &'a Engine, home: Range<usize>, awaited: Awaited) -> Self {
        Self {
            engine,
            home,
            idle_since: None,
            next_wakeup: Duration::ZERO,
            held_up: true,
            counted: false,
            is_long: false,
            awaited,
            polls_memory: false,
            ticket: None,
            busy_turns: 0,
            polling: None,
        }
    }

    /// Makes progress or waits a little. The caller checks its condition after each call, which is also the
    /// last look before sleeping.
    pub fn advance(&mut self) {
        crate::sim::if_modelled!(model => return model.idle());
        let engine = self.engine;
        if self.polling.is_none() {
            self.polling = engine.tasks.begin_polling();
        }
        if let Some(thread) = engine.policy.simulated.get() {
            return self.advance_in_simulation(thread);
        }
        if let Some(ticket) = self.ticket.take() {
            let idle = self.idle_since.map_or(Duration::ZERO, |since| since.elapsed());
            let limit = if self.held_up { self.next_wakeup.saturating_sub(idle) } else { LONGEST_SLEEP };
            let longest =
                if self.polls_memory { LONGEST_POLLING_SLEEP.min(idle / 32) } else { LONGEST_SLEEP };
            let before = Instant::now();
            engine.bell.sleep(ticket, limit.min(longest));
            let is_short = before.elapsed() < (SLOW_YIELD / 10).min(limit);
            engine.policy.short_sleeps.fetch_add(is_short.into(), Relaxed);
        }
        let spinning = !engine.policy.spin.is_zero() && (!self.counted || self.idle_since.is_none());
        for _ in 0..if spinning { SPINS } else { 1 } {
            if engine.progress_in(self.home.clone(), true) {
                return self.note_work();
            }
            std::hint::spin_loop();
        }
        if self.idle() {
            self.note_work();
        }
    }

    /// Ends the rank's turn, and begins the next. A turn in which the wait began, or found work, counts as busy.
    #[cold]
    fn advance_in_simulation(&mut self, thread: &RankThread) {
        match self.ticket.take() {
            Some(_) if self.polls_memory => thread.yield_now(false),
            Some(_) => thread.sleep(),
            None => thread.yield_now(self.idle_since.is_none()),
        }
        let may_sleep = self.idle_since.is_some() && thread.one_in(2);
        let moved =
            self.engine.progress_in(self.home.clone(), true) || (may_sleep && self.prepare_to_sleep());
        self.idle_since = (!moved).then_some(self.engine.policy.epoch);
    }

    #[inline]
    fn note_work(&mut self) {
        (self.idle_since, self.busy_turns) = (None, self.busy_turns.wrapping_add(1));
        if self.busy_turns.is_multiple_of(BUSY_TURNS) {
            self.engine.look_around();
        }
    }

    /// Spins, yields or prepares to sleep, by how long the wait has been idle. Returns whether anything happened.
    fn idle(&mut self) -> bool {
        let (engine, policy, now) = (self.engine, &self.engine.policy, Instant::now());
        if self.idle_since.is_none() {
            (self.next_wakeup, self.held_up) = (policy.first_wakeup, true);
        }
        let idle = now - *self.idle_since.get_or_insert(now);
        if self.home.len() < engine.shards.len() && idle > Duration::ZERO && engine.progress() {
            return true;
        }
        if idle >= LONG_WAIT {
            self.count_in();
            self.is_long = true;
            engine.long_waits.look(self.key(), self.awaited, now - idle);
        }
        if idle >= self.next_wakeup {
            engine.check_suspects();
            self.held_up = engine.wake_peers();
            self.next_wakeup = idle + idle.clamp(policy.first_wakeup, LONGEST_SLEEP.max(policy.first_wakeup));
        }
        // Threads may outnumber the cores even where ranks do not.
        if idle < if engine.threaded.load(Relaxed) { policy.spin / 8 } else { policy.spin } {
            return false;
        }
        self.count_in();
        if idle < policy.yield_until && !policy.is_backing_off(now) {
            policy.yield_now(now);
            return false;
        }
        (idle >= policy.patience && engine.grow_budgets()) || self.prepare_to_sleep()
    }

    fn count_in(&mut self) {
        if !std::mem::replace(&mut self.counted, true) {
            self.engine.bell.begin_waiting();
        }
    }

    /// Tells this wait from the others. A waiter stays where it was made.
    fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn prepare_to_sleep(&mut self) -> bool {
        let engine = self.engine;
        if engine.stop_polling_operations() {
            return true;
        }
        let ticket = engine.bell.prepare_to_sleep();
        let moved = engine.shards.iter().fold(false, |any, shard| {
            let mut shard = shard.lock();
            shard.prepare_to_sleep();
            shard.progress() | any
        });
        let moved = moved | engine.tasks.run(engine, crate::Runner::Caller);
        self.ticket = (!moved).then_some(ticket);
        moved
    }
}

impl Drop for Waiter<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.counted {
            self.engine.bell.end_waiting();
            if self.is_long {
                self.engine.long_waits.leave(self.key());
            }
        }
    }
}

impl Engine {
    /// Makes progress until `ready` gives something. If another thread is to bring that about by other means
    /// than completing a request, it must ring [`Engine::bell`] afterwards.
    #[inline]
    pub fn wait_until<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_in(0..self.shards.len(), ready)
    }

    /// As [`Engine::wait_until`], for what rings no bell, such as a neighbour's store. Each sleep is a small share of
    /// the time waited.
    pub fn watch<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        let mut waiter = Waiter::new(self, 0..self.shards.len(), Awaited::Anything);
        waiter.polls_memory = true;
        loop {
            match ready() {
                Some(value) => return value,
                None => waiter.advance(),
            }
        }
    }

    #[inline]
    pub(crate) fn wait_in<T>(&self, home: Range<usize>, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_for(Awaited::Anything, home, ready)
    }

    #[inline]
    pub(crate) fn wait_for<T>(
        &self,
        awaited: Awaited,
        home: Range<usize>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> T {
        let mut waiter = Waiter::new(self, home, awaited);
        loop {
            match ready() {
                Some(value) => return value,
                None => waiter.advance(),
            }
        }
    }

    /// The first stage of a wait that only a frame can end: spins inside one shard, and asks `ready` after each poll
    /// that finds work. It gives up soon, and at once if a task needs the thread or threads share the shard.
    #[inline(always)]
    pub(crate) fn spin_in<T>(
        &self,
        shard: &BiasedLock<Shard>,
        mut ready: impl FnMut(&mut Shard) -> Option<T>,
    ) -> Option<T> {
        if self.polled.any() {
            return None;
        }
        let spin = |shard: &mut Shard| {
            for _ in 0..self.policy.direct_spins {
                if !shard.progress() {
                    std::hint::spin_loop();
                } else if let found @ Some(_) = ready(shard) {
                    return found;
                }
                if self.tasks.any_ready() {
                    break;
                }
            }
            None
        };
        self.running_tasks(|| shard.if_owner(|shard| shard.with_waiter(Caller::Spinning, spin)))
    }

    /// Makes progress until `is_ready`, which rings no bell, or until the thread would go to sleep.
    pub(crate) fn wait_awake(&self, home: usize, mut is_ready: impl FnMut() -> bool) {
        let mut waiter = Waiter::new(self, home..home + 1, Awaited::Anything);
        while !is_ready() && waiter.ticket.is_none() {
            waiter.advance();
        }
    }

    /// Waits for a moment, making no progress, until `lag` says that no rank is missing. Returns whether that came
    /// about.
    ///
    /// Even in a crowd it spins for ranks on other CPUs: a yield could only run one that waits for the same.
    #[inline(always)]
    pub(crate) fn wait_briefly(&self, mut lag: impl FnMut() -> Option<Lag>) -> bool {
        let (mut spins, mut yields) = BRIEF_WAIT;
        self.policy.polls.note_collective();
        loop {
            match lag() {
                None => return true,
                Some(Lag::Elsewhere) if spins > 0 => {
                    spins -= 1;
                    std::hint::spin_loop();
                }
                Some(_) if self.policy.simulated.get().is_some_and(RankThread::keeps_waiting) => {}
                Some(_) if self.policy.crowded && yields > 0 && self.try_to_yield() => yields -= 1,
                Some(_) => return false,
            }
        }
    }

    #[inline(never)]
    fn try_to_yield(&self) -> bool {
        let (policy, now) = (&self.policy, Instant::now());
        let may = !policy.is_backing_off(now) && policy.yield_until > policy.spin;
        if may {
            self.bell.begin_waiting();
            policy.yield_now(now);
            self.bell.end_waiting();
        }
        may
    }

    /// Makes progress until `future` is done.
    #[inline]
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, mut context) = (pin!(future), Context::from_waker(&NO_WAKER));
        self.wait_until(|| match future.as_mut().poll(&mut context) {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        })
    }

    /// Does for a thread that is never idle what an idle one does: polls the other shards, and interrupts the peers
    /// that hold this rank up. It leaves alone a shard that another thread is in, since that thread does the same.
    #[cold]
    fn look_around(&self) {
        self.progress();
        for mut shard in self.shards.iter().filter_map(|shard| shard.try_lock()) {
            shard.check_suspects();
            shard.wake_stalled_peers();
        }
    }

    fn check_suspects(&self) {
        if self.tolerates_failures() {
            self.shards.iter().for_each(|shard| shard.lock().check_suspects());
        }
    }

    /// Lets senders that are held back go on. Returns whether there were any.
    pub(crate) fn grow_budgets(&self) -> bool {
        let throttling = self.shards.iter().map(|shard| shard.lock()).filter(|shard| shard.is_throttling());
        throttling.map(|mut shard| shard.grow_budget()).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rank_with_a_fabric_and_a_core_yields_long_and_the_setting_wins() {
        let registry = Registry::new();
        registry.register(settings::SETTINGS).unwrap();
        let millis =
            |crowded, has_fabric| WaitPolicy::new(&registry, crowded, has_fabric).yield_until.as_millis();
        assert_eq!([millis(false, true), millis(true, true), millis(false, false)], [20, 4, 4]);
        registry.set("mpi_wait_yield_us", "4000", Source::Environment).unwrap();
        assert_eq!(millis(false, true), 4);
    }
}
