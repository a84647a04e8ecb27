//! Whether a call keeps to the thread level.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tutti_evidence::Fault;
use tutti_os::sync::lock;

use crate::record::Record;

/// How a program's threads will call the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    /// The process has one thread.
    Single,
    /// Only the thread that initialised will.
    Funneled,
    /// One at a time.
    Serialized,
    /// Any number at once.
    Multiple,
}

/// The highest level that was asked for, and the thread that asked first.
static LEVEL: Mutex<Option<(ThreadLevel, u32)>> = Mutex::new(None);

/// This thread's number, by the order in which threads first called.
pub fn current() -> u32 {
    static THREADS: AtomicU32 = AtomicU32::new(0);
    thread_local! {
        static NUMBER: u32 = THREADS.fetch_add(1, Relaxed);
    }
    NUMBER.with(|&number| number)
}

/// Notes that this thread has initialized an interface at `level`.
pub fn allow_threads(level: ThreadLevel) {
    let mut known = lock(&LEVEL);
    *known = Some(known.map_or((level, current()), |(before, main)| (before.max(level), main)));
}

/// Whether `thread` is the one that initialized.
pub fn is_main(thread: u32) -> bool {
    lock(&LEVEL).is_none_or(|(_, main)| main == thread)
}

/// Judges the call at `site` that `thread` is about to make.
pub fn check(record: &mut Record, thread: u32, site: u32) {
    let Some((level, main)) = *lock(&LEVEL) else { return };
    let at = || format!("at the level {}", format!("THREAD_{level:?}").to_uppercase());
    let sides = match level {
        ThreadLevel::Single | ThreadLevel::Funneled if thread != main => {
            vec![(site, format!("from another thread than the one that initialized, {}", at()))]
        }
        ThreadLevel::Serialized => match record.active.iter().find(|call| call.is_restricted) {
            Some(other) => {
                vec![(other.site, ", not yet over".into()), (site, format!("from another thread, {}", at()))]
            }
            None => return,
        },
        _ => return,
    };
    record.find(Fault::ThreadLevel, sides);
}
