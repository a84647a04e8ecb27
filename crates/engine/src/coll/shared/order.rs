//! Nonblocking operations that share collective buffers post in the order in which they began, and end in that order.
//!
//! One that has made its last post lets the next begin, so many short ones are under way together.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use tutti_os::sync::lock;

use crate::polled::poll_again;

/// The order of a communicator's nonblocking operations. They are numbered from 0.
#[derive(Default)]
pub struct Order {
    begun: AtomicU64,
    /// How many will post no more, and how many have ended.
    posted: AtomicU64,
    ended: AtomicU64,
    /// The tasks that wait for either, by number.
    wakers: Mutex<BTreeMap<u64, Waker>>,
    has_wakers: AtomicBool,
}

/// An operation's place in the order.
#[derive(Clone, Copy)]
pub struct Ticket<'a> {
    order: &'a Order,
    number: u64,
}

impl Order {
    /// The next place. Its holder must [end](Ticket::end) it.
    #[inline(always)]
    pub fn ticket(&self) -> Ticket<'_> {
        // Threads must take turns to start collectives on one communicator.
        let number = self.begun.load(Relaxed);
        self.begun.store(number + 1, Relaxed);
        Ticket { order: self, number }
    }

    #[inline(never)]
    fn wake(&self, number: u64) {
        let mut wakers = lock(&self.wakers);
        let waker = wakers.remove(&number);
        self.has_wakers.store(!wakers.is_empty(), SeqCst);
        drop(wakers);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Leaves a waker, and looks again.
    #[inline(never)]
    fn wait(&self, count: &AtomicU64, number: u64, waker: &Waker) -> bool {
        let mut wakers = lock(&self.wakers);
        let former = wakers.insert(number, waker.clone());
        self.has_wakers.store(true, SeqCst);
        drop(wakers);
        drop(former);
        let is_reached = count.load(SeqCst) >= number;
        if is_reached {
            self.wake(number);
        }
        is_reached
    }
}

impl<'a> Ticket<'a> {
    #[inline(always)]
    fn reach(self, count: &'a AtomicU64) -> impl Future<Output = ()> {
        std::future::poll_fn(move |context| {
            let is_reached = count.load(Acquire) >= self.number
                || (!poll_again(context, false) && self.order.wait(count, self.number, context.waker()));
            if is_reached { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    #[inline(always)]
    fn advance(self, count: &AtomicU64) {
        count.store(self.number + 1, SeqCst);
        if self.order.has_wakers.load(SeqCst) {
            self.order.wake(self.number + 1);
        }
    }

    /// Waits until the earlier operations will post no more.
    #[inline(always)]
    pub fn begin(self) -> impl Future<Output = ()> {
        self.reach(&self.order.posted)
    }

    /// Says that this operation will post no more.
    #[inline(always)]
    pub fn stop_posting(self) {
        if self.order.posted.load(Relaxed) == self.number {
            self.advance(&self.order.posted);
        }
    }

    /// Waits until the earlier operations have ended.
    #[inline(always)]
    pub fn become_oldest(self) -> impl Future<Output = ()> {
        self.reach(&self.order.ended)
    }

    /// Ends the oldest operation.
    #[inline(always)]
    pub fn end(self) {
        self.stop_posting();
        self.advance(&self.order.ended);
    }
}
