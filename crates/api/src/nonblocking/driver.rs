//! The thread that makes progress for tasks that await a request, so that their executor need know nothing of MPI.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tutti_engine::RequestId;
use tutti_os::doorbell::Bell;
use tutti_os::sync::lock;

use super::ledger::is_done;
use crate::process::engine;

/// For this long an awaited request has itself polled again, which is quicker than being woken by another thread.
const EAGER: Duration = Duration::from_micros(100);

/// How a request is being awaited.
pub enum Awaiting {
    NotYet,
    /// It was the first of several to complete.
    AmongOthers,
    Since(Instant),
    Parked(Arc<Relay>),
}

impl Awaiting {
    /// Makes progress, and unless `request` is then over, sees to it that the task is woken.
    pub fn poll(&mut self, request: RequestId, context: &Context<'_>) -> Poll<()> {
        if let Self::Parked(relay) = self {
            relay.redirect(context.waker());
        }
        if is_done(request) {
            return Poll::Ready(());
        }
        match self {
            Self::NotYet => *self = Self::Since(Instant::now()),
            Self::Since(start) if start.elapsed() >= EAGER => {
                if let Some(relay) = Relay::park(request, context.waker()) {
                    *self = Self::Parked(relay);
                }
            }
            _ => {}
        }
        if !matches!(self, Self::Parked(_)) {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

struct Driver {
    /// How many relays have yet to be passed on.
    parked: usize,
    /// Those whose operation is over.
    ready: Vec<Arc<Relay>>,
    thread: Option<JoinHandle<()>>,
    stopping: bool,
}

static DRIVER: Mutex<Driver> =
    Mutex::new(Driver { parked: 0, ready: Vec::new(), thread: None, stopping: false });
static HAS_WORK: Condvar = Condvar::new();

/// Stands between the engine, which wakes with a lock held, and an executor's waker, which may do anything.
pub struct Relay {
    waker: Mutex<Waker>,
    bell: Bell,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let bell = self.bell.clone();
        lock(&DRIVER).ready.push(self);
        bell.ring();
    }
}

impl Relay {
    /// Has `waker` woken when `request` is over. Gives `None` if there is no thread to see to that.
    fn park(request: RequestId, waker: &Waker) -> Option<Arc<Self>> {
        let relay = Arc::new(Self { waker: Mutex::new(waker.clone()), bell: engine().bell().clone() });
        let mut driver = lock(&DRIVER);
        if driver.stopping {
            return None;
        }
        if driver.thread.is_none() {
            driver.thread = Some(tutti_os::thread::spawn_quiet("tutti-await", drive).ok()?);
        }
        driver.parked += 1;
        drop(driver);
        let waker = Waker::from(Arc::clone(&relay));
        if engine().wake_at_completion(request, &waker) != Ok(true) {
            waker.wake();
        }
        HAS_WORK.notify_one();
        // The thread may be asleep in the engine, and the new operation may need it.
        relay.bell.ring();
        Some(relay)
    }

    /// Has `waker` woken instead.
    fn redirect(&self, waker: &Waker) {
        lock(&self.waker).clone_from(waker);
    }
}

fn drive() {
    let take_ready = || {
        let mut driver = lock(&DRIVER);
        driver.parked -= driver.ready.len();
        (driver.stopping || !driver.ready.is_empty()).then(|| std::mem::take(&mut driver.ready))
    };
    loop {
        let woken = HAS_WORK.wait_while(lock(&DRIVER), |driver| driver.parked == 0 && !driver.stopping);
        if woken.unwrap_or_else(PoisonError::into_inner).stopping {
            return;
        }
        for relay in engine().wait_until(take_ready) {
            let waker = lock(&relay.waker).clone();
            waker.wake();
        }
    }
}

/// Ends the thread, if there is one.
pub fn stop() {
    let mut driver = lock(&DRIVER);
    driver.stopping = true;
    let running = driver.thread.take().filter(|running| running.thread().id() != thread::current().id());
    drop(driver);
    HAS_WORK.notify_one();
    engine().bell().ring();
    // A panic on that thread has ended the job already.
    let _ = running.map(JoinHandle::join);
}
