//! Simulated ranks that block. Each has a thread, which runs only during its turn.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use tutti_os::sync::lock;
use tutti_transport::memory::Rng;

use super::Simulation;
use super::job::Job;
use super::schedule::Turn;
use crate::Comm;

thread_local! {
    /// The clock of a simulated rank, and how far each reading moves it on.
    static CLOCK: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// The time, for a choice that must follow the seed in the simulator.
pub(crate) fn now() -> Instant {
    let Some((time, step)) = CLOCK.get() else { return Instant::now() };
    CLOCK.set(Some((time + step, step)));
    time
}

/// Why a thread gives up its turn.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    Idle,
    Moved,
    Asleep,
    Ended,
}

/// A rank's end of the schedule, which its waits use in place of the clock and the kernel.
pub(crate) struct RankThread {
    turns: Mutex<Receiver<()>>,
    pauses: Sender<Pause>,
    rng: Mutex<Rng>,
}

impl RankThread {
    /// Unwinds the thread if the job is over.
    fn await_turn(&self) {
        if lock(&self.turns).recv().is_err() {
            resume_unwind(Box::new("the simulation is over"));
        }
    }

    fn pause(&self, why: Pause) {
        // If the schedule has ended, there is no next turn either.
        let _ = self.pauses.send(why);
        self.await_turn();
    }

    /// Lets the other ranks run. The caller says whether anything has `moved` in this turn.
    pub fn yield_now(&self, moved: bool) {
        self.pause(if moved { Pause::Moved } else { Pause::Idle });
    }

    /// Lets the other ranks run until this one's doorbell rings.
    pub fn sleep(&self) {
        self.pause(Pause::Asleep);
    }

    /// Decides by the seed whether to do what a rank may or may not, in one case in `cases`.
    pub fn one_in(&self, cases: usize) -> bool {
        lock(&self.rng).below(cases) == 0
    }

    /// For a wait that makes no progress: mostly lets the others run, and then returns true, for it to look again.
    pub fn keeps_waiting(&self) -> bool {
        let keeps_waiting = !self.one_in(4);
        if keeps_waiting {
            self.yield_now(true);
        }
        keeps_waiting
    }
}

/// The schedule's end of a rank's thread.
struct Handle<'scope, T> {
    turns: Sender<()>,
    last: Pause,
    thread: Option<ScopedJoinHandle<'scope, std::thread::Result<T>>>,
}

pub fn run<T: Send>(simulation: &Simulation, job: &Job, rank: &(impl Fn(Arc<Comm>) -> T + Sync)) -> Vec<T> {
    let (pauses, paused) = channel();
    std::thread::scope(|scope| {
        let mut handles = Vec::new();
        for (me, engine) in job.engines.iter().enumerate() {
            let (turns, next_turn) = channel();
            let own = engine.policy.simulated.get_or_init(|| RankThread {
                turns: Mutex::new(next_turn),
                pauses: pauses.clone(),
                rng: Mutex::new(Rng(!simulation.seed ^ (me as u64) << 32)),
            });
            let body = move || {
                let step = Duration::from_micros(if own.one_in(2) { 1 } else { 100 });
                CLOCK.set(Some((Instant::now(), step)));
                own.await_turn();
                rank(Comm::world(engine, "world"))
            };
            let thread = scope.spawn(move || {
                let result = catch_unwind(AssertUnwindSafe(body));
                let _ = own.pauses.send(Pause::Ended);
                result
            });
            handles.push(Handle { turns, last: Pause::Idle, thread: Some(thread) });
        }
        // This is dropped before the handles, so that a rank that unwinds does not wait for its operations to end.
        let _closing = job.closing();
        simulation.schedule(job, |me| {
            let Handle { turns, last, thread } = &mut handles[me];
            if *last == Pause::Asleep && job.engines[me].bell.is_asleep() {
                return Turn::Idle;
            }
            turns.send(()).expect("the thread waits for its turn");
            *last = paused.recv().expect("the thread ends its turn");
            match thread.take_if(|_| *last == Pause::Ended).map(|thread| thread.join().and_then(|it| it)) {
                Some(result) => Turn::Ended(result.unwrap_or_else(|panic| resume_unwind(panic))),
                None if *last == Pause::Moved => Turn::Moved,
                None => Turn::Idle,
            }
        })
    })
}
