//! How a rank sleeps, and how anyone who has work for it wakes it.

use std::any::Any;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{Apart, AtomicU32, Futex, fence};

/// One rank's doorbell. All zeros is its first state, so it can live in fresh shared memory.
#[derive(Default)]
#[repr(C)]
pub struct Doorbell {
    asleep: AtomicU32,
    rings: Futex,
    progress_requested: Futex,
    waiters: Apart<AtomicU32>,
    operations: Apart<AtomicU32>,
}

/// The bits of `progress_requested`: there is work for the progress thread now, or it should only set its timer.
const WORK: u32 = 1;
const TIMER: u32 = 2;

/// Permission to sleep until the next ring.
pub struct Ticket(u32);

impl Doorbell {
    /// Says that this thread is about to sleep. It must look for work once more before it does.
    pub fn prepare_to_sleep(&self) -> Ticket {
        let ticket = Ticket(self.rings.load(Acquire));
        self.asleep.swap(1, SeqCst);
        fence(SeqCst);
        ticket
    }

    /// Sleeps, unless the bell has rung since `ticket` was taken.
    pub fn sleep(&self, ticket: Ticket, limit: Duration) {
        self.rings.wait(ticket.0, Some(limit));
        // Whoever is woken sees the work that it was woken for.
        self.rings.load(Acquire);
    }

    /// Wakes the rank's sleeping threads, if any. Call it after making the work visible.
    #[inline]
    pub fn ring(&self) {
        fence(SeqCst);
        if self.asleep.load(Relaxed) != 0 && self.asleep.swap(0, SeqCst) != 0 {
            self.rings.fetch_add(1, Release);
            self.rings.wake_all();
        }
    }

    /// Whether a thread may be asleep. Without a fence on one side or the other, the answer can be stale.
    #[inline]
    pub fn is_asleep(&self) -> bool {
        self.asleep.load(Relaxed) != 0
    }

    /// Counts a thread that has begun a long wait in MPI, and so does the progress thread's work itself.
    pub fn begin_waiting(&self) {
        self.waiters.fetch_add(1, Relaxed);
    }

    /// Undoes [`Doorbell::begin_waiting`].
    pub fn end_waiting(&self) {
        self.waiters.fetch_sub(1, Relaxed);
    }

    /// Whether one of the rank's threads is in a long wait.
    pub fn is_waiting(&self) -> bool {
        self.waiters.load(Relaxed) != 0
    }

    /// Counts an operation that takes further steps as frames arrive, such as a nonblocking collective.
    pub fn begin_operation(&self) {
        self.operations.fetch_add(1, SeqCst);
    }

    /// Undoes [`Doorbell::begin_operation`].
    pub fn end_operation(&self) {
        self.operations.fetch_sub(1, Relaxed);
    }

    /// Whether any such operation is under way, so that any frame may be worth waking the progress thread.
    pub fn has_operations(&self) -> bool {
        self.operations.load(SeqCst) != 0
    }

    fn wake_progress_thread(&self, reason: u32) {
        if self.progress_requested.fetch_or(reason, SeqCst) == 0 {
            self.progress_requested.wake_all();
        }
    }

    /// Wakes the rank's progress thread, and has it make progress.
    pub fn request_progress(&self) {
        self.wake_progress_thread(WORK);
    }

    /// Wakes the rank's progress thread, only so that it chooses anew how long to sleep.
    pub fn reset_progress_timer(&self) {
        self.wake_progress_thread(TIMER);
    }

    /// Sleeps for at most `limit`, and returns whether someone has called [`Doorbell::request_progress`]. It may return
    /// early. For the progress thread alone.
    pub fn await_progress_request(&self, limit: Option<Duration>) -> bool {
        self.progress_requested.wait(0, limit);
        self.progress_requested.swap(0, SeqCst) & WORK != 0
    }
}

/// A shared handle to a [`Doorbell`], wherever that lives.
#[derive(Clone)]
pub struct Bell {
    doorbell: NonNull<Doorbell>,
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: a doorbell is all atomics, and its owner is `Send` and `Sync`.
unsafe impl Send for Bell {}
// SAFETY: as above.
unsafe impl Sync for Bell {}

impl Bell {
    /// The doorbell that `find` picks out of `owner`.
    pub fn within<T: Any + Send + Sync>(owner: Arc<T>, find: fn(&T) -> &Doorbell) -> Self {
        Self { doorbell: NonNull::from(find(&owner)), _owner: owner }
    }

    /// A doorbell that only this process can ring.
    pub fn private() -> Self {
        Self::within(Arc::new(Doorbell::default()), |doorbell| doorbell)
    }
}

impl Deref for Bell {
    type Target = Doorbell;

    #[inline]
    fn deref(&self) -> &Doorbell {
        // SAFETY: the reference was borrowed from the owner, which is kept alive and never moved or changed.
        unsafe { self.doorbell.as_ref() }
    }
}
