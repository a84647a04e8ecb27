//! Waiting for a change in shared memory, which rings no doorbell.

use std::time::{Duration, Instant};

use tutti_engine::Engine;

/// How many turns are spun, if every rank has a core.
const SPINS: u32 = 512;
/// For how long the core is yielded after that.
const YIELDING: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// The pauses of one wait: it spins, then yields, then sleeps for a small share of the time that it has waited.
pub struct Backoff {
    spins_left: u32,
    since: Option<Instant>,
}

impl Backoff {
    /// A new wait. Nothing spins on a `crowded` node, where the awaited rank may need this core.
    #[inline]
    pub fn new(crowded: bool) -> Self {
        Self { spins_left: if crowded { 0 } else { SPINS }, since: None }
    }

    /// Whether the next pause is only a spin.
    #[inline]
    pub fn is_spinning(&self) -> bool {
        self.spins_left > 0
    }

    /// Lets a little time pass.
    #[inline]
    pub fn pause(&mut self) {
        if self.is_spinning() {
            self.spins_left -= 1;
            return std::hint::spin_loop();
        }
        match self.since.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < YIELDING => std::thread::yield_now(),
            waited => std::thread::sleep(LONGEST_NAP.min(waited / 32)),
        }
    }
}

/// Makes progress until `ready` gives something. At first it does nothing but look, so that it sees a store soonest.
#[inline]
pub(crate) fn watch<T>(engine: &Engine, mut ready: impl FnMut() -> Option<T>) -> T {
    let mut backoff = Backoff::new(engine.is_crowded());
    loop {
        match ready() {
            Some(value) => return value,
            None if backoff.is_spinning() => backoff.pause(),
            None => return engine.watch(ready),
        }
    }
}
