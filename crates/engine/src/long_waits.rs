//! What a rank can say about its long waits, to whoever looks for a deadlock. A wait shows here only once it has had
//! nothing to do for [`LONG_WAIT`], so no quicker one pays for it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tutti_os::stack::{self, Frame};
use tutti_os::sync::lock;

use crate::shard::{Link, Operation};
use crate::{Engine, Envelope, RequestId};

pub(crate) const LONG_WAIT: Duration = Duration::from_millis(10);
/// A wait that has had nothing to do for this long has stalled.
const STALL: Duration = Duration::from_secs(1);
const DEEPEST_STACK: usize = 96;

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Something that the engine cannot name.
    Anything,
    /// A request.
    Request(RequestId),
    /// A message to probe.
    Message(Envelope),
}

/// A thread in a long wait.
#[derive(Clone, Debug)]
pub struct BlockedThread {
    /// Its number in `/proc`.
    pub thread: Option<u32>,
    /// When it began to wait.
    pub since: Instant,
    /// Where it waits.
    pub stack: Arc<[Frame]>,
    /// Where it waits in its Python code, once it has stalled.
    pub python: Vec<String>,
    /// What it waits for.
    pub awaited: Awaited,
    /// How often it has looked for work and found none.
    pub looks: u64,
    /// Whether it has stalled.
    pub stalled: bool,
    idle_since: Instant,
    key: usize,
}

/// A thread that tests or probes in vain, again and again.
#[derive(Clone, Debug)]
pub struct Poller {
    /// When it began to.
    pub since: Instant,
    /// Where it did so within the last second.
    pub stack: Arc<[Frame]>,
    /// The same in its Python code, once it has stalled.
    pub python: Vec<String>,
    /// What it probed for there.
    pub awaited: Awaited,
    /// Whether it has stalled.
    pub stalled: bool,
    unwound: Instant,
    seen: Instant,
}

fn own_stack() -> Arc<[Frame]> {
    let mut frames = Vec::new();
    stack::walk(&mut |frame| {
        frames.push(frame);
        frames.len() < DEEPEST_STACK
    });
    frames.into()
}

/// The long waits of one rank, and the events that could end them.
#[derive(Default)]
pub struct LongWaits {
    blocked_threads: Mutex<Vec<BlockedThread>>,
    last: Mutex<Option<(Instant, Arc<[Frame]>)>>,
    poller: Mutex<Option<Poller>>,
    progress_count: AtomicU64,
    stalls: AtomicU64,
    suppressions: AtomicUsize,
    ports: AtomicUsize,
    alarm: OnceLock<Box<dyn Fn(u64) + Send + Sync>>,
}

/// While one of these lives, something other than a message may yet end a wait, so the rank is in no deadlock.
#[must_use]
pub struct VerdictGuard(Arc<LongWaits>);

impl Drop for VerdictGuard {
    fn drop(&mut self) {
        self.0.note_progress();
        self.0.suppressions.fetch_sub(1, SeqCst);
    }
}

/// While one of these lives, another job may connect, so a deadlock can be suspected but not proved.
#[must_use]
pub struct OpenPort(Arc<LongWaits>);

impl Drop for OpenPort {
    fn drop(&mut self) {
        self.0.note_progress();
        self.0.ports.fetch_sub(1, SeqCst);
    }
}

impl LongWaits {
    /// Counts a port as open, until the result is dropped.
    pub fn open_port(self: &Arc<Self>) -> OpenPort {
        self.ports.fetch_add(1, SeqCst);
        OpenPort(Arc::clone(self))
    }

    /// Whether there is an [`OpenPort`].
    pub fn has_open_port(&self) -> bool {
        self.ports.load(SeqCst) != 0
    }

    /// Has a thread that stalls call `alarm`, with no lock held, and with the new value of [`LongWaits::stalls`].
    pub fn on_stall(&self, alarm: impl Fn(u64) + Send + Sync + 'static) {
        self.alarm.get_or_init(|| Box::new(alarm));
    }

    /// How many stalls there have been.
    pub fn stalls(&self) -> u64 {
        self.stalls.load(SeqCst)
    }

    /// Says that a wait has come a step further by other means than the engine's progress.
    pub fn note_progress(&self) {
        self.progress_count.fetch_add(1, SeqCst);
    }

    /// A number that changes whenever a long wait begins, ends or gets on. There is none while there is a
    /// [`VerdictGuard`].
    pub fn epoch(&self) -> Option<u64> {
        (self.suppressions.load(SeqCst) == 0).then(|| self.progress_count.load(SeqCst))
    }

    /// The threads in long waits. Of waits within each other, only the innermost counts.
    pub fn blocked_threads(&self) -> Vec<BlockedThread> {
        let all = lock(&self.blocked_threads);
        let is_covered = |index: usize| {
            all[index].thread.is_some()
                && all[index + 1..].iter().any(|later| later.thread == all[index].thread)
        };
        (0..all.len()).filter(|&index| !is_covered(index)).map(|index| all[index].clone()).collect()
    }

    /// When the last long wait ended, and where it was.
    pub fn last_wait(&self) -> Option<(Instant, Arc<[Frame]>)> {
        lock(&self.last).clone()
    }

    /// Counts a fruitless look by the wait that `key` names.
    #[cold]
    pub(crate) fn look(&self, key: usize, awaited: Awaited, idle_since: Instant) {
        if !lock(&self.blocked_threads).iter().any(|blocked| blocked.key == key) {
            let (thread, stack, since) = (tutti_os::thread_states::this_thread(), own_stack(), idle_since);
            self.note_progress();
            let blocked = BlockedThread {
                thread,
                since,
                stack,
                python: Vec::new(),
                awaited,
                looks: 0,
                stalled: false,
                idle_since,
                key,
            };
            lock(&self.blocked_threads).push(blocked);
        }
        let mut blocked_threads = lock(&self.blocked_threads);
        let blocked =
            blocked_threads.iter_mut().find(|blocked| blocked.key == key).expect("it was added above");
        if std::mem::replace(&mut blocked.idle_since, idle_since) != idle_since {
            self.note_progress();
            blocked.stalled = false;
        }
        blocked.looks += 1;
        if idle_since.elapsed() >= STALL && !std::mem::replace(&mut blocked.stalled, true) {
            let stalls = self.stalls.fetch_add(1, SeqCst) + 1;
            blocked.python = tutti_os::python::places();
            drop(blocked_threads);
            self.alarm.get().inspect(|alarm| alarm(stalls));
        }
    }

    /// The thread that polls in vain, if one still does.
    pub fn poller(&self) -> Option<Poller> {
        lock(&self.poller).clone().filter(|poller| poller.seen.elapsed() < STALL / 2)
    }

    /// Notes that the calling thread has polled in vain from `since` until `now`.
    pub(crate) fn note_polling(&self, since: Instant, now: Instant, awaited: Awaited) {
        let mut slot = lock(&self.poller);
        let known = slot.as_mut().filter(|known| known.since == since);
        let (was_stalled, stalled) =
            (known.as_ref().is_some_and(|known| known.stalled), now - since >= STALL);
        match known {
            Some(known) if now - known.unwound < STALL && was_stalled == stalled => known.seen = now,
            _ => {
                let python = if stalled { tutti_os::python::places() } else { Vec::new() };
                *slot = Some(Poller {
                    since,
                    stack: own_stack(),
                    python,
                    awaited,
                    stalled,
                    unwound: now,
                    seen: now,
                });
            }
        }
        drop(slot);
        if stalled && !was_stalled {
            let stalls = self.stalls.fetch_add(1, SeqCst) + 1;
            self.alarm.get().inspect(|alarm| alarm(stalls));
        }
    }

    /// Ends the wait that `key` names.
    #[cold]
    pub(crate) fn leave(&self, key: usize) {
        self.note_progress();
        let blocked = lock(&self.blocked_threads).extract_if(.., |blocked| blocked.key == key).next();
        *lock(&self.last) = blocked.map(|blocked| (Instant::now(), blocked.stack));
    }
}

/// What an engine has under way.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    /// Whether it has work that will go on without the user.
    pub busy: bool,
    /// How many messages it has sent, modulo 2^64.
    pub messages: u64,
    /// What has crossed networks, and what is queued. A peer appears once for each shard.
    pub links: Vec<Link>,
}

impl Engine {
    /// This rank's long waits.
    pub fn long_waits(&self) -> &Arc<LongWaits> {
        &self.long_waits
    }

    /// Keeps this rank from being called deadlocked, until the result is dropped.
    pub fn suppress_deadlock_verdict(&self) -> VerdictGuard {
        self.long_waits.suppressions.fetch_add(1, SeqCst);
        VerdictGuard(Arc::clone(&self.long_waits))
    }

    /// Shows `visit` every queued operation, under a lock. Any thread may call this: it never waits for another, and
    /// gives `None` if one is inside the engine just now.
    pub fn inspect_queues(&self, mut visit: Option<&mut dyn FnMut(Operation)>) -> Option<Backlog> {
        let mut backlog = Backlog { busy: self.tasks.any_ready(), ..Backlog::default() };
        for shard in &self.shards {
            shard.try_from_any_thread(|shard| {
                shard.state.add_to(&mut backlog);
                visit.iter_mut().for_each(|visit| shard.state.operations().for_each(visit));
            })?;
        }
        Some(backlog)
    }
}
