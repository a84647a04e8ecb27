//! Tasks: futures that the engine polls as it makes progress, each behind a request. No lock is held meanwhile.
//!
//! **A task that is ready always has a thread that will run it.** A thread that polls tasks holds a [`Polling`] while
//! it does. Whoever wakes a task while there is none, or drops the last one while a task is ready, hands the task to
//! the progress thread. So it does not matter which path completed the request that a task waits for. Only tasks that
//! call the user's functions are left until the next MPI call. [`Engine::assert_progress`] checks this.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Wake, Waker};

use tutti_os::doorbell::Bell;
use tutti_os::sync::lock;

use crate::{Channel, Engine, Error, InFlight, Phase, RequestId, Result, Status};

/// The work of a task.
pub type Job = Pin<Box<dyn Future<Output = Result<Status>> + Send>>;

/// Which threads may poll a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    /// Only the user's, in an MPI call. A task that calls the user's functions needs this.
    Caller,
    /// The progress thread too, while the user computes.
    Anyone,
}

struct Task {
    /// With it, what keeps the progress thread watching until it is done.
    job: Mutex<Option<(Job, Option<InFlight>)>>,
    request: RequestId,
    runner: Runner,
    queued: AtomicBool,
    tasks: Weak<Tasks>,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if !self.queued.swap(true, AcqRel)
            && let Some(tasks) = self.tasks.upgrade()
        {
            let mut ready = lock(&tasks.ready);
            ready.queues[self.runner as usize].push_back(self);
            if tasks.counts.fetch_add(1, AcqRel) < POLLER {
                tasks.hand_over(&mut ready);
            }
            drop(ready);
            tasks.bell.ring();
        }
    }
}

impl Task {
    /// Gives the task its turn. If it is not done then, it keeps what `keep` gives.
    fn poll(self: Arc<Self>, engine: &Engine, keep: impl FnOnce() -> Option<InFlight>) {
        self.queued.swap(false, AcqRel);
        // Another thread, or this one further up its stack, may be polling it. Then it gets another turn.
        let Ok(mut slot) = self.job.try_lock() else { return self.wake_by_ref() };
        let Some((job, in_flight)) = slot.as_mut() else { return };
        match job.as_mut().poll(&mut Context::from_waker(&Waker::from(Arc::clone(&self)))) {
            Poll::Pending => *in_flight = in_flight.take().or_else(keep),
            Poll::Ready(result) => {
                *slot = None;
                engine.tasks.live.fetch_sub(1, Relaxed);
                engine.complete(self.request, result.into());
            }
        }
    }
}

#[derive(Default)]
struct Ready {
    /// By runner.
    queues: [VecDeque<Arc<Task>>; 2],
    /// Whether the progress thread has been woken for them, and will keep trying until someone polls.
    is_handed_over: bool,
}

impl Ready {
    fn has_any_for_progress_thread(&self) -> bool {
        !self.queues[Runner::Anyone as usize].is_empty()
    }
}

/// The waker of a caller that polls again by itself. Unlike `Waker::noop`, whose table each crate copies, it is always
/// recognised, and so never piles up in a list of wakers.
// SAFETY: none of the table's functions uses the pointer.
pub(crate) static NO_WAKER: Waker = unsafe { Waker::new(std::ptr::null(), &WAKES_NOTHING) };
pub(crate) static WAKES_NOTHING: RawWakerVTable =
    RawWakerVTable::new(|_| RawWaker::new(std::ptr::null(), &WAKES_NOTHING), drop, drop, drop);

/// What one [`Polling`] adds to [`Tasks::counts`].
const POLLER: u64 = 1 << 32;

/// The tasks that have been woken. Those that have not are held by whatever will wake them.
pub(crate) struct Tasks {
    /// How many threads are polling, above how many tasks are ready. The latter changes only under the mutex.
    counts: AtomicU64,
    /// How many tasks exist. While there are none, threads need not count themselves.
    live: AtomicUsize,
    /// How often a thread has begun to poll. It may wrap, and lose counts.
    pollings: AtomicU32,
    ready: Mutex<Ready>,
    bell: Bell,
}

/// A thread's promise to [run](Tasks::run) the tasks that are woken while this lives.
pub(crate) struct Polling<'a>(&'a Tasks);

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        let tasks = self.0;
        let leave = |counts: u64| (counts == POLLER || counts >= 2 * POLLER).then(|| counts - POLLER);
        if tasks.counts.fetch_update(AcqRel, Acquire, leave).is_err() {
            let mut ready = lock(&tasks.ready);
            tasks.hand_over(&mut ready);
            tasks.counts.fetch_sub(POLLER, AcqRel);
        }
    }
}

impl Tasks {
    pub fn new(bell: Bell) -> Self {
        Self { counts: 0.into(), live: 0.into(), pollings: 0.into(), ready: Mutex::default(), bell }
    }

    /// Counts this thread as one that polls, if there is any task.
    #[inline(always)]
    pub fn begin_polling(&self) -> Option<Polling<'_>> {
        (self.live.load(Relaxed) != 0).then(|| {
            self.note_polling();
            self.counts.fetch_add(POLLER, AcqRel);
            Polling(self)
        })
    }

    /// Tells the progress thread that the user's is about.
    #[inline(always)]
    pub fn note_polling(&self) {
        self.pollings.store(self.pollings.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Whether a thread is polling, or has been since the last call with this `mark`.
    pub fn was_polled(&self, mark: &mut u32) -> bool {
        let pollings = self.pollings.load(Relaxed);
        std::mem::replace(mark, pollings) != pollings || self.counts.load(Relaxed) >= POLLER
    }

    fn hand_over(&self, ready: &mut Ready) {
        if ready.has_any_for_progress_thread() {
            ready.is_handed_over = true;
            self.bell.request_progress();
        }
    }

    /// For the progress thread: whether tasks still depend on it. If not, it is released from those handed to it.
    pub fn need_progress_thread(&self) -> bool {
        let mut ready = lock(&self.ready);
        ready.is_handed_over &= ready.has_any_for_progress_thread();
        ready.is_handed_over && self.counts.load(Acquire) < POLLER
    }

    /// Polls the woken tasks that a thread may, if it is the user's (`Caller`) or not. Returns whether there were any.
    #[inline(always)]
    pub fn run(&self, engine: &Engine, thread: Runner) -> bool {
        let moved = match thread {
            Runner::Caller => engine.polled.any() && engine.poll_operations(),
            Runner::Anyone => engine.stop_polling_operations(),
        };
        (self.any_ready() && self.run_ready(engine, thread)) | moved
    }

    #[inline(never)]
    fn run_ready(&self, engine: &Engine, thread: Runner) -> bool {
        /// So many tasks that these wake get their turn too, which spares the progress thread.
        const FOLLOWERS: usize = 2;
        let next = || {
            let mut ready = lock(&self.ready);
            let task = ready.queues[thread as usize..].iter_mut().find_map(VecDeque::pop_front)?;
            self.counts.fetch_sub(1, AcqRel);
            Some(task)
        };
        let turns = self.counts.load(Relaxed) as u32 as usize + FOLLOWERS;
        let woken = std::iter::from_fn(|| self.any_ready().then(next)?);
        woken.take(turns).map(|task| task.poll(engine, || None)).count() > 0
    }

    #[inline(always)]
    pub fn any_ready(&self) -> bool {
        self.counts.load(Relaxed) as u32 != 0
    }

    pub fn clear(&self) {
        let mut ready = lock(&self.ready);
        let queues = std::mem::take(&mut ready.queues);
        self.counts.fetch_and(!(POLLER - 1), AcqRel);
        drop(ready);
        drop(queues);
    }
}

impl Engine {
    fn launch(&self, request: RequestId, runner: Runner, job: Job, keep: impl FnOnce() -> Option<InFlight>) {
        let (job, tasks) = (Mutex::new(Some((job, None))), Arc::downgrade(&self.tasks));
        self.tasks.live.fetch_add(1, Relaxed);
        Arc::new(Task { job, request, runner, queued: AtomicBool::new(false), tasks }).poll(self, keep);
    }

    /// Runs `job` as the operation of the active `request`. It is polled once before this returns.
    pub(crate) fn run_as(&self, request: RequestId, runner: Runner, job: Job) {
        self.launch(request, runner, job, || (runner == Runner::Anyone).then(|| self.in_flight()));
    }

    /// As [`Engine::run_as`], for a task that waits for as long as its object lives. Others depend on it and nobody
    /// waits for it, so an error ends the job at once. `name` says what it serves.
    pub(crate) fn serve_as(&self, request: RequestId, name: &'static str, job: Job) {
        let fatal = Arc::clone(&self.fatal);
        let check = move |error: Error| match error.is_peer_failure() {
            true => error,
            false => match fatal(&format!("cannot go on serving {name}: {error}")) {},
        };
        self.launch(request, Runner::Anyone, Box::pin(async move { job.await.map_err(check) }), || None);
    }

    /// Does `work`, which may well wake a task, and runs that task here. That is quicker than leaving it to the
    /// progress thread.
    #[inline]
    pub(crate) fn running_tasks<R>(&self, work: impl FnOnce() -> R) -> R {
        let _polling = self.tasks.begin_polling();
        let result = work();
        self.tasks.run(self, Runner::Caller);
        result
    }

    /// Panics if a task is ready and no thread will run it. Debug builds call this at each exit from the library.
    pub fn assert_progress(&self) {
        let ready = lock(&self.tasks.ready);
        let is_covered = ready.is_handed_over || self.tasks.counts.load(Acquire) >= POLLER;
        let is_stranded = ready.has_any_for_progress_thread() && !is_covered;
        drop(ready);
        assert!(!is_stranded, "a task is ready, and no thread will run it");
    }
}

impl Channel {
    /// Starts `job` as a task, and gives the request that ends with it. It is polled once before this returns, so
    /// whatever it does before it first waits is done in the caller's order.
    pub fn spawn(&self, runner: Runner, job: Job) -> Result<RequestId> {
        let request = self.request(Phase::Active)?;
        self.engine().run_as(request, runner, job);
        Ok(request)
    }

    /// Starts a task that answers [urgent](Channel::urgent) messages about `name` until it is told to stop. If it fails
    /// for any other reason than a peer's failure, the job ends.
    pub fn spawn_server(&self, name: &'static str, job: Job) -> Result<RequestId> {
        let request = self.request(Phase::Active)?;
        self.engine().serve_as(request, name, job);
        Ok(request)
    }
}
