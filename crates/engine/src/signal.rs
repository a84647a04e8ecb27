//! A value that futures can wait on, for state that is shared within a rank.

use std::future::poll_fn;
use std::sync::Mutex;
use std::task::{Poll, Waker};

use tutti_os::doorbell::Bell;
use tutti_os::sync::lock;

use crate::Engine;
use crate::task::NO_WAKER;

/// A value under a mutex, whose changes wake the tasks and threads that wait for them.
pub struct Signal<T> {
    inner: Mutex<(T, Vec<Waker>)>,
    bell: Bell,
}

impl<T> Signal<T> {
    /// Wraps `value`, for the threads and tasks of `engine`.
    pub fn new(engine: &Engine, value: T) -> Self {
        Self { inner: Mutex::new((value, Vec::new())), bell: engine.bell().clone() }
    }

    /// Uses the value in a way that nobody waits for.
    pub fn with<R>(&self, look: impl FnOnce(&mut T) -> R) -> R {
        look(&mut lock(&self.inner).0)
    }

    /// Changes the value, and wakes all who wait.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut inner = lock(&self.inner);
        let (result, wakers) = (change(&mut inner.0), std::mem::take(&mut inner.1));
        drop(inner);
        wakers.into_iter().for_each(Waker::wake);
        self.bell.ring();
        result
    }

    /// Waits until `ready` gives something.
    pub async fn until<R>(&self, mut ready: impl FnMut(&mut T) -> Option<R>) -> R {
        poll_fn(|context| {
            let (value, wakers) = &mut *lock(&self.inner);
            let found = ready(value);
            let is_known = |waker: &Waker| waker.will_wake(context.waker());
            if found.is_none() && !is_known(&NO_WAKER) && !wakers.iter().any(is_known) {
                wakers.push(context.waker().clone());
            }
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
