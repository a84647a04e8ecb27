//! Every interleaving of two ranks at an accumulate lock. Run with `RUSTFLAGS="--cfg loom"`.

#![cfg(loom)]

#[path = "../src/control.rs"]
#[allow(dead_code)]
mod control;

use std::ptr::NonNull;
use std::sync::Arc;

use control::{AccumulateLock, Control};
use tutti_os::sync::UnsafeCell;

/// Loom must know when a thread spins.
struct Backoff;

impl Backoff {
    fn new(_: bool) -> Self {
        Self
    }

    fn pause(&mut self) {
        loom::thread::yield_now();
    }
}

struct Memory {
    controls: [Control; 2],
    data: UnsafeCell<u32>,
}

// SAFETY: the lock guards the cell, which is what loom checks.
unsafe impl Sync for Memory {}

/// One rank writes under the exclusive lock, while the other does `second`.
fn beside_a_writer(second: fn(&AccumulateLock, &UnsafeCell<u32>)) {
    loom::model(move || {
        // SAFETY: all zeros is the first state of both.
        let memory: Arc<Memory> = Arc::new(unsafe { std::mem::zeroed() });
        // SAFETY: there are two controls, which outlast both threads.
        let lock = |own| unsafe { AccumulateLock::new(NonNull::from(&memory.controls).cast(), 2, own, 0) };
        let (ours, theirs, shared) = (lock(0), lock(1), Arc::clone(&memory));
        // Loom's atomics are made at their first use, which must come before the second thread.
        drop(ours.exclusive());
        let other = loom::thread::spawn(move || second(&theirs, &shared.data));
        write(&ours, &memory.data);
        other.join().unwrap();
    });
}

fn write(lock: &AccumulateLock, data: &UnsafeCell<u32>) {
    let _guard = lock.exclusive();
    data.with_mut(drop);
}

#[test]
fn a_long_update_never_meets_a_cpu_atomic() {
    beside_a_writer(|lock, data| {
        let _guard = lock.shared();
        data.with(drop);
    });
}

#[test]
fn long_updates_take_turns() {
    beside_a_writer(write);
}
