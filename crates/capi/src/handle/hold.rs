//! Keeping an object alive until the calls that use it have returned, although its handle has been freed.
//!
//! | A handle is freed | Its object is kept by |
//! |---|---|
//! | by another thread, under `MPI_THREAD_MULTIPLE` | the [`Hold`] that each call takes on its arguments |
//! | at a lower level, by a user's function that a call runs | a list, until a call that is outside all such functions ends |
//!
//! So below `MPI_THREAD_MULTIPLE` a call pays nothing, and at that level nothing for predefined objects.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Mutex;

use tutti_os::sync::lock;

use super::Object;
use crate::abi::FIRST_DYNAMIC;
use crate::duties::Duty;

thread_local! {
    /// How many of the user's functions this thread is inside.
    static CALLBACKS: Cell<u32> = const { Cell::new(0) };
}

static DEFERRED: Mutex<Vec<Hold>> = Mutex::new(Vec::new());

/// Keeps an object of any kind alive.
pub struct Hold {
    entry: NonNull<()>,
    release: unsafe fn(NonNull<()>),
}

// SAFETY: every `Object` is `Send` and `Sync`, and the count of its users is atomic.
unsafe impl Send for Hold {}

impl Hold {
    /// # Safety
    /// It must be sound to call `release` on `entry` once, on any thread.
    #[inline(always)]
    pub(super) unsafe fn new(entry: NonNull<()>, release: unsafe fn(NonNull<()>)) -> Self {
        Self { entry, release }
    }

    /// Holds the object with this id, if there is one and the user can free it.
    #[inline(always)]
    pub fn on<T: Object>(id: u32) -> Option<Self> {
        if id < FIRST_DYNAMIC { None } else { T::table().hold(id) }
    }

    /// Gives up a table's own hold, as soon as no call further up this thread's stack can be using the object.
    pub(super) fn retire(self) {
        if CALLBACKS.get() > 0 && !Duty::Hold.is_on() {
            lock(&DEFERRED).push(self);
            Duty::Release.set(true);
        }
    }
}

impl Drop for Hold {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: that was the promise to `new`.
        unsafe { (self.release)(self.entry) }
    }
}

/// Runs one of the user's functions, which may free what the call in progress uses.
pub(crate) fn call_user<R>(function: impl FnOnce() -> R) -> R {
    /// It counts down also when a C++ exception passes.
    struct Inside;

    impl Drop for Inside {
        fn drop(&mut self) {
            CALLBACKS.set(CALLBACKS.get() - 1);
        }
    }

    CALLBACKS.set(CALLBACKS.get() + 1);
    let _inside = Inside;
    function()
}

/// Drops the objects that the user's functions have freed, unless this thread is still inside one of those.
#[inline(always)]
pub(crate) fn release_deferred() {
    #[cold]
    #[inline(never)]
    fn release() {
        if CALLBACKS.get() == 0 {
            Duty::Release.set(false);
            let holds = std::mem::take(&mut *lock(&DEFERRED));
            drop(holds);
        }
    }

    if Duty::Release.is_on() {
        release();
    }
}
