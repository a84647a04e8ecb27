//! A lock biased to its owner, who takes it with plain stores. Anyone else first revokes the bias.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use crate::fence::{self, Reach};
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU32, Mutex, MutexGuard};

/// Guards a value that one party, the owner, uses nearly all the time.
///
/// The owner is not a thread but a role: whichever of the user's threads is making an MPI call, at thread
/// levels where only one may be. While any [`Revocation`] lives, this is an ordinary mutex for everyone.
///
/// Only the owner restores the bias, when it next takes the mutex and finds no revocation. Other threads run the same
/// code as the owner, and so write `inside` too. If the last of them restored the bias, an owner that had been
/// preempted between its store and its load would enter with its mark erased.
#[repr(C, align(128))]
pub struct BiasedLock<T> {
    /// Whether the owner holds the lock without the mutex. It means nothing while the bias is suspended.
    inside: AtomicU32,
    /// Whether everyone must take the mutex. It changes only under the mutex.
    suspended: AtomicU32,
    value: UnsafeCell<T>,
    /// Holds the number of revocations.
    mutex: Mutex<u32>,
}

// SAFETY: the value is reached only through a `Guard`, and at most one exists at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    fn new(value: T, revocations: u32) -> Self {
        let (inside, suspended) = (AtomicU32::new(0), AtomicU32::new(revocations));
        Self { inside, suspended, value: UnsafeCell::new(value), mutex: Mutex::new(revocations) }
    }

    /// An ordinary lock, for any number of threads.
    pub fn shared(value: T) -> Self {
        Self::new(value, 1)
    }

    /// A biased lock, or an ordinary one where the kernel denies `membarrier`.
    ///
    /// # Safety
    /// Threads that hold no [`Revocation`] of it must lock it and hold it one at a time, unless it has been
    /// [shared](Self::share).
    pub unsafe fn biased(value: T) -> Self {
        Self::new(value, u32::from(!fence::available(Reach::Process)))
    }

    /// Takes the lock if that needs only plain stores.
    #[inline(always)]
    fn enter(&self) -> Option<Guard<'_, T>> {
        self.inside.store(1, Relaxed);
        fence::light();
        if self.suspended.load(Acquire) == 0 {
            return Some(Guard { lock: self, mutex: None });
        }
        self.inside.store(0, Release);
        None
    }

    /// Takes the lock. It is not reentrant.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.enter().unwrap_or_else(|| Guard { lock: self, mutex: Some(self.lock_unbiased()) })
    }

    /// Runs `work` under the lock, in a form that keeps the ordinary mutex out of the owner's code.
    #[inline(always)]
    pub fn if_owner<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        work(&mut *self.enter()?)
    }

    /// Takes the lock unless another thread holds it.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.enter().or_else(|| Some(Guard { lock: self, mutex: Some(self.try_lock_unbiased()?) }))
    }

    fn lock_mutex(&self) -> MutexGuard<'_, u32> {
        self.mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    #[inline(never)]
    fn lock_unbiased(&self) -> MutexGuard<'_, u32> {
        self.restore_bias(self.lock_mutex())
    }

    #[inline(never)]
    fn try_lock_unbiased(&self) -> Option<MutexGuard<'_, u32>> {
        Some(self.restore_bias(self.mutex.try_lock().ok()?))
    }

    /// A thread that takes the lock while there is no revocation can only be the owner.
    #[inline]
    fn restore_bias<'a>(&self, revocations: MutexGuard<'a, u32>) -> MutexGuard<'a, u32> {
        if *revocations == 0 {
            self.suspended.store(0, Relaxed);
        }
        revocations
    }

    /// Suspends the bias, unless the owner is inside. The caller holds the mutex, so nobody can mistake a suspension
    /// that may yet fail for one that holds.
    fn try_suspend(&self, _mutex: &MutexGuard<'_, u32>) -> bool {
        let is_suspended = self.suspended.swap(1, SeqCst) != 0 || {
            fence::heavy_or_wait(Reach::Process);
            self.inside.load(Acquire) == 0
        };
        if !is_suspended {
            self.suspended.store(0, Release);
        }
        is_suspended
    }

    /// Suspends the bias, unless the owner is inside just now.
    pub fn try_revoke(&self) -> Option<Revocation<'_, T>> {
        let mut revocations = self.lock_mutex();
        self.try_suspend(&revocations).then(|| {
            *revocations += 1;
            Revocation(self)
        })
    }

    /// Runs `work` under the lock from any thread, unless someone holds it. It never waits.
    pub fn try_from_any_thread<R>(&self, work: impl FnOnce(&T) -> R) -> Option<R> {
        let mutex = self.mutex.try_lock().ok()?;
        self.try_suspend(&mutex).then(|| work(&Guard { lock: self, mutex: Some(mutex) }))
    }

    /// Makes this an ordinary lock for good.
    pub fn share(&self) {
        loop {
            match self.try_revoke() {
                Some(revocation) => return std::mem::forget(revocation),
                None => std::thread::yield_now(),
            }
        }
    }
}

/// While this lives, any thread may take the lock.
pub struct Revocation<'a, T>(&'a BiasedLock<T>);

impl<T> Drop for Revocation<'_, T> {
    fn drop(&mut self) {
        *self.0.lock_mutex() -= 1;
    }
}

/// Holds a [`BiasedLock`].
pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    mutex: Option<MutexGuard<'a, u32>>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.mutex.take() {
            None => self.lock.inside.store(0, Release),
            Some(mutex) => unlock(mutex),
        }
    }
}

#[inline(never)]
fn unlock(mutex: MutexGuard<'_, u32>) {
    drop(mutex);
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_between_the_owner_and_a_visitor() {
        // SAFETY: only this thread locks without a revocation.
        let lock = unsafe { BiasedLock::biased(0_u64) };
        let bump = |mut count: Guard<'_, u64>| *count = std::hint::black_box(*count) + 1;
        let mut own = 0;
        std::thread::scope(|scope| {
            let visitor = scope.spawn(|| {
                for _revocation in std::iter::repeat_with(|| lock.try_revoke()).flatten().take(2000) {
                    bump(lock.lock());
                }
            });
            while !visitor.is_finished() {
                bump(lock.lock());
                own += 1;
            }
        });
        assert_eq!(*lock.lock(), own + 2000);
    }
}
