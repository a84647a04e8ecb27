//! Every interleaving of the biased lock. Run with `RUSTFLAGS="--cfg loom"`.

#![cfg(loom)]

use std::sync::Arc;

use loom::cell::UnsafeCell;
use tutti_mpi_os::lock::BiasedLock;

/// Loom fails the test if two of these are not ordered.
fn bump(count: &UnsafeCell<u32>) {
    // SAFETY: the lock is held, which is what loom checks.
    count.with_mut(|count| unsafe { *count += 1 });
}

/// It takes two visits: the first erases the mark of an owner that is on its way in, and the second believes that.
#[test]
fn an_owner_that_is_preempted_on_its_way_in_never_meets_a_visitor() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(4);
    builder.check(|| {
        // SAFETY: only this thread locks without a revocation.
        let lock = Arc::new(unsafe { BiasedLock::biased(UnsafeCell::new(0)) });
        let theirs = Arc::clone(&lock);
        let visitor = loom::thread::spawn(move || {
            let visit = || theirs.try_revoke().map(|_revocation| bump(&theirs.lock()));
            u32::from(visit().is_some())
                + u32::from(visit().is_some())
                + u32::from(theirs.try_from_any_thread(bump).is_some())
        });
        bump(&lock.lock());
        bump(&lock.lock());
        let visits = visitor.join().unwrap();
        // SAFETY: the other thread has ended.
        assert_eq!(lock.lock().with(|count| unsafe { *count }), 2 + visits);
    });
}
