//! Nonblocking operations that wait only for shared memory, which wakes nobody.
//!
//! Such an operation stays in a list that every turn of progress polls, which costs far less than a task. It becomes a
//! task as soon as it waits for anything else, a thread is about to sleep, or the progress thread takes over.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use tutti_os::sync::lock;

use crate::task::WAKES_NOTHING;
use crate::{Engine, Job, RequestId, Result, Runner, Status};

/// Later operations become tasks at once, so that a turn of progress stays short.
const MOST_POLLED: usize = 64;

/// What an operation that is not done has asked for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wish {
    Waker,
    AnotherPoll,
    /// And it has got further since the last.
    AnotherPollAfterWork,
}

/// The waker of a poll from here points to that poll's [`Wish`]. It wakes nothing, and its clones point to nothing.
static POLLING: RawWakerVTable =
    RawWakerVTable::new(|_| RawWaker::new(std::ptr::null(), &WAKES_NOTHING), drop, drop, drop);

/// Asks for the future that has this `context` to be polled again without being woken. Returns false if its owner does
/// not do that. `is_new` says that it did not wait for the same thing in the last poll.
#[inline(always)]
pub(crate) fn poll_again(context: &Context<'_>, is_new: bool) -> bool {
    let is_polled = std::ptr::eq(context.waker().vtable(), &POLLING);
    if is_polled {
        // SAFETY: only `poll` makes a waker with this table, and its cell outlives that waker.
        let wish = unsafe { &*context.waker().data().cast::<Cell<Wish>>() };
        wish.set(wish.get().max(if is_new { Wish::AnotherPollAfterWork } else { Wish::AnotherPoll }));
    }
    is_polled
}

#[inline(always)]
fn poll(job: &mut Job) -> std::result::Result<Result<Status>, Wish> {
    let wish = Cell::new(Wish::Waker);
    // SAFETY: none of the table's functions uses the pointer.
    let waker = std::mem::ManuallyDrop::new(unsafe { Waker::new((&raw const wish).cast(), &POLLING) });
    match job.as_mut().poll(&mut Context::from_waker(&waker)) {
        Poll::Ready(result) => Ok(result),
        Poll::Pending => Err(wish.get()),
    }
}

/// An engine's polled operations.
#[derive(Default)]
pub(crate) struct Polled {
    /// Whether the list has any, which then count as one operation in flight. It changes only under the mutex.
    any: AtomicBool,
    /// Oldest first.
    list: Mutex<Vec<(RequestId, Job)>>,
}

impl Polled {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }
}

impl Engine {
    /// As [`Engine::run_as`], for a job that calls none of the user's functions and may use [`poll_again`].
    #[inline]
    pub(crate) fn run_polled(&self, request: RequestId, mut job: Job) {
        let wish = match poll(&mut job) {
            // Nobody can be waiting for the request yet.
            Ok(result) => {
                return self.shards[request.shard()].lock().state.requests.complete(request, result.into());
            }
            Err(wish) => wish,
        };
        // A thread that sleeps holds off the progress thread, and polls nothing.
        let may_poll = wish != Wish::Waker && !(self.is_threaded() && self.bell.is_asleep());
        match may_poll.then(|| self.polled.list.try_lock().ok()).flatten() {
            Some(mut list) if list.len() < MOST_POLLED => {
                list.push((request, job));
                if !self.polled.any() {
                    self.begin_in_flight();
                    self.polled.any.store(true, Relaxed);
                }
                self.tasks.note_polling();
            }
            _ => self.run_as(request, Runner::Anyone, job),
        }
    }

    /// The caller holds the list, which is empty.
    #[inline(always)]
    fn note_none_polled(&self) {
        if self.polled.any() {
            self.polled.any.store(false, Relaxed);
            self.bell.end_operation();
        }
    }

    /// Drops the operations.
    pub(crate) fn drop_polled(&self) {
        let mut list = lock(&self.polled.list);
        let operations = std::mem::take(&mut *list);
        self.note_none_polled();
        drop(list);
        drop(operations);
    }

    /// Polls the operations. Returns whether any got further.
    #[inline(never)]
    pub(crate) fn poll_operations(&self) -> bool {
        self.tasks.note_polling();
        self.visit_operations(false)
    }

    /// Polls nothing but the operation of `request` for a moment, if it is the only one. Returns whether that ended it.
    #[inline]
    pub(crate) fn spin_on_operation(&self, request: RequestId) -> bool {
        let Ok(mut list) = self.polled.list.try_lock() else { return false };
        let [(only, job)] = &mut list[..] else { return false };
        for _ in 0..if *only == request { self.policy.direct_spins / 2 } else { 0 } {
            match poll(job) {
                Ok(result) => {
                    list.clear();
                    self.note_none_polled();
                    self.tasks.note_polling();
                    // Only this thread waits for the request.
                    self.shards[request.shard()].lock().state.requests.complete(request, result.into());
                    return true;
                }
                Err(Wish::Waker) => break,
                Err(_) => std::hint::spin_loop(),
            }
        }
        false
    }

    /// Makes tasks of the operations, so that they need no more polling. Returns whether there were any.
    #[inline]
    pub(crate) fn stop_polling_operations(&self) -> bool {
        self.polled.any() && (self.visit_operations(true) || self.polled.any())
    }

    #[inline(always)]
    fn visit_operations(&self, is_last: bool) -> bool {
        let Ok(mut list) = self.polled.list.try_lock() else { return false };
        let (mut index, mut moved) = (0, false);
        while let Some((_, job)) = list.get_mut(index) {
            let step = if is_last { Err(Wish::Waker) } else { poll(job) };
            moved |= !matches!(step, Err(Wish::AnotherPoll));
            match step {
                Ok(result) => self.complete(list.remove(index).0, result.into()),
                Err(Wish::Waker) => {
                    let (request, job) = list.remove(index);
                    self.run_as(request, Runner::Anyone, job);
                }
                Err(_) => index += 1,
            }
        }
        if index == 0 {
            self.note_none_polled();
        }
        moved
    }
}
