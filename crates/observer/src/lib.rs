//! Watches a rank's calls for `--check` and `--profile`.
//!
//! An interface (C and Fortran, OpenSHMEM or Rust) asks [`is_on`] once. If so, it makes a [`Call`] for each call, and
//! tells it in the engine's terms what the call does. What one rank can judge is judged here. The rest goes into a
//! journal, from which `mpirun` draws the conclusions.
//!
//! | Lock | Holds | Is held |
//! |---|---|---|
//! | `STATE` | pending operations, buffers in use, and windows | while the user's memory is read, which may crash |
//! | `record`'s | all that goes to the launcher | briefly, also inside `STATE`, so that it can be sent after a crash |
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod allocator;
mod buffers;
mod call;
mod collectives;
mod in_use;
mod messages;
mod names;
mod profile;
mod record;
mod requests;
mod stores;
mod threads;
mod windows;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tutti_engine::{Context, Engine};
use tutti_evidence::{CHECK, PROFILE, Report};
use tutti_os::sync::lock;

pub use buffers::{Buffer, Items};
pub use call::{Call, Form, before_abort};
pub use collectives::{Collective, Counts};
pub use in_use::Usage;
pub use record::{buffer_at, flush_all, flush_journal};
pub use requests::Ending;
pub use threads::{ThreadLevel, allow_threads};
pub use tutti_evidence::journal::Lock;
pub use windows::{Assertions, Operation, Target};

/// Hands a report to the launcher.
pub type Reporter = Box<dyn Fn(&Report) + Send>;

static IS_ON: AtomicBool = AtomicBool::new(false);
static IS_CHECKING: AtomicBool = AtomicBool::new(false);
static STATE: Mutex<Option<State>> = Mutex::new(None);

/// What is kept between calls.
struct State {
    engine: Arc<Engine>,
    communicators: FxHashMap<Context, collectives::Communicator>,
    requests: requests::Requests,
    in_use: in_use::InUse,
    windows: FxHashMap<Context, windows::Window>,
    /// Whether the rank has polled memory since its last collective call.
    has_polled: bool,
    /// Whether the program can load from other ranks' memory, and so may poll at any time.
    may_poll_unseen: bool,
}

/// Starts to watch, if the settings of `engine` ask for that.
pub fn start(engine: &Arc<Engine>, report: Reporter) {
    let (check, profile) = (engine.registry().get(&CHECK), engine.registry().get(&PROFILE));
    if check || profile {
        IS_CHECKING.store(check, Relaxed);
        record::start(report, profile.then(|| profile::Profiler::new(engine)));
        *lock(&STATE) = Some(State {
            engine: Arc::clone(engine),
            communicators: FxHashMap::default(),
            requests: Default::default(),
            in_use: Default::default(),
            windows: FxHashMap::default(),
            has_polled: false,
            may_poll_unseen: false,
        });
        IS_ON.store(true, Relaxed);
    }
}

/// Whether calls are to be watched. It does not change once the process has an engine.
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

fn is_checking() -> bool {
    IS_CHECKING.load(Relaxed)
}

fn with<R>(work: impl FnOnce(&mut State) -> R) -> R {
    work(lock(&STATE).as_mut().expect("a `Call` is made only once the observer has started"))
}
