//! The primitives that lock-free code is built from. Under `--cfg loom` they are loom's models.

#[cfg(loom)]
mod model;

#[cfg(loom)]
pub use model::*;
#[cfg(not(loom))]
pub use real::*;

#[cfg(not(loom))]
mod real {
    use std::ops::Deref;
    pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
    pub use std::sync::{Mutex, MutexGuard};
    use std::time::Duration;

    use rustix::thread::futex;

    /// A cell with the interface of loom's, which checks each access.
    #[derive(Default)]
    #[repr(transparent)]
    pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        /// Wraps `value`.
        pub fn new(value: T) -> Self {
            Self(std::cell::UnsafeCell::new(value))
        }

        /// Gives `read` the address of the value.
        #[inline(always)]
        pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        /// Gives `write` the address of the value.
        #[inline(always)]
        pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }

    /// A word that threads of any process that maps it can sleep on.
    #[derive(Default)]
    #[repr(transparent)]
    pub struct Futex(AtomicU32);

    impl Futex {
        /// Sleeps while the word is `expected`. It may return early.
        pub fn wait(&self, expected: u32, limit: Option<Duration>) {
            let limit = limit.and_then(|limit| futex::Timespec::try_from(limit).ok());
            // Every error means that the caller should look again, which it does anyway.
            let _ = futex::wait(&self.0, futex::Flags::empty(), expected, limit.as_ref());
        }

        /// Wakes all who sleep on the word.
        pub fn wake_all(&self) {
            let _ = futex::wake(&self.0, futex::Flags::empty(), i32::MAX as u32);
        }
    }

    impl Deref for Futex {
        type Target = AtomicU32;

        fn deref(&self) -> &AtomicU32 {
            &self.0
        }
    }
}

/// Keeps a value apart from its neighbours, by the pair of cache lines that prefetchers move together.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

impl<T> std::ops::Deref for Apart<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Locks `mutex`. A panic ends the job, so poisoning means nothing here.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
