//! What a rank can say about its long waits, to whoever looks for a deadlock. A wait shows here only once it has had
//! nothing to do for [`LINGER`], so no quicker one pays for it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tutti_os::stack::{self, Frame};
use tutti_os::sync::lock;

use crate::shard::{Link, Operation};
use crate::{Engine, Envelope, RequestId};

pub(crate) const LINGER: Duration = Duration::from_millis(10);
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
pub struct Sleeper {
    /// Its number in `/proc`.
    pub thread: Option<u32>,
    /// When it began to wait.
    pub since: Instant,
    /// Where it waits.
    pub stack: Arc<[Frame]>,
    /// What it waits for.
    pub awaited: Awaited,
    /// How often it has looked for work and found none.
    pub looks: u64,
    /// Whether it has stalled.
    pub stalled: bool,
    idle_since: Instant,
    key: usize,
}

/// The long waits of one rank, and the events that could end them.
#[derive(Default)]
pub struct Vigil {
    sleepers: Mutex<Vec<Sleeper>>,
    last: Mutex<Option<(Instant, Arc<[Frame]>)>>,
    stirs: AtomicU64,
    stalls: AtomicU64,
    prospects: AtomicUsize,
    ports: AtomicUsize,
    alarm: OnceLock<Box<dyn Fn(u64) + Send + Sync>>,
}

/// While one of these lives, something other than a message may yet end a wait, so the rank is in no deadlock.
#[must_use]
pub struct Prospect(Arc<Vigil>);

impl Drop for Prospect {
    fn drop(&mut self) {
        self.0.stir();
        self.0.prospects.fetch_sub(1, SeqCst);
    }
}

/// While one of these lives, another job may connect, so a deadlock can be suspected but not proved.
#[must_use]
pub struct OpenPort(Arc<Vigil>);

impl Drop for OpenPort {
    fn drop(&mut self) {
        self.0.stir();
        self.0.ports.fetch_sub(1, SeqCst);
    }
}

impl Vigil {
    /// Counts a port as open, until the result is dropped.
    pub fn open_port(self: &Arc<Self>) -> OpenPort {
        self.ports.fetch_add(1, SeqCst);
        OpenPort(Arc::clone(self))
    }

    /// Whether there is an [`OpenPort`].
    pub fn has_open_port(&self) -> bool {
        self.ports.load(SeqCst) != 0
    }

    /// Has a thread that stalls call `alarm`, with no lock held, and with the new value of [`Vigil::stalls`].
    pub fn on_stall(&self, alarm: impl Fn(u64) + Send + Sync + 'static) {
        self.alarm.get_or_init(|| Box::new(alarm));
    }

    /// How many stalls there have been.
    pub fn stalls(&self) -> u64 {
        self.stalls.load(SeqCst)
    }

    /// Says that a wait has come a step further by other means than the engine's progress.
    pub fn stir(&self) {
        self.stirs.fetch_add(1, SeqCst);
    }

    /// A number that changes whenever a long wait begins, ends or gets on. There is none while there is a [`Prospect`].
    pub fn epoch(&self) -> Option<u64> {
        (self.prospects.load(SeqCst) == 0).then(|| self.stirs.load(SeqCst))
    }

    /// The threads in long waits. Of waits within each other, only the innermost counts.
    pub fn sleepers(&self) -> Vec<Sleeper> {
        let all = lock(&self.sleepers);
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
        if !lock(&self.sleepers).iter().any(|sleeper| sleeper.key == key) {
            let mut frames = Vec::new();
            stack::walk(&mut |frame| {
                frames.push(frame);
                frames.len() < DEEPEST_STACK
            });
            let (thread, stack, since) = (tutti_os::census::this_thread(), frames.into(), idle_since);
            self.stir();
            let sleeper =
                Sleeper { thread, since, stack, awaited, looks: 0, stalled: false, idle_since, key };
            lock(&self.sleepers).push(sleeper);
        }
        let mut sleepers = lock(&self.sleepers);
        let sleeper = sleepers.iter_mut().find(|sleeper| sleeper.key == key).expect("it was added above");
        if std::mem::replace(&mut sleeper.idle_since, idle_since) != idle_since {
            self.stir();
            sleeper.stalled = false;
        }
        sleeper.looks += 1;
        if idle_since.elapsed() >= STALL && !std::mem::replace(&mut sleeper.stalled, true) {
            let stalls = self.stalls.fetch_add(1, SeqCst) + 1;
            drop(sleepers);
            self.alarm.get().inspect(|alarm| alarm(stalls));
        }
    }

    /// Ends the wait that `key` names.
    #[cold]
    pub(crate) fn leave(&self, key: usize) {
        self.stir();
        let sleeper = lock(&self.sleepers).extract_if(.., |sleeper| sleeper.key == key).next();
        *lock(&self.last) = sleeper.map(|sleeper| (Instant::now(), sleeper.stack));
    }
}

/// What an engine has under way.
#[derive(Clone, Debug, Default)]
pub struct Ferment {
    /// Whether it has work that will go on without the user.
    pub busy: bool,
    /// How many messages it has sent, modulo 2^64.
    pub messages: u64,
    /// What has crossed networks, and what is queued. A peer appears once for each shard.
    pub links: Vec<Link>,
}

impl Engine {
    /// This rank's long waits.
    pub fn vigil(&self) -> &Arc<Vigil> {
        &self.vigil
    }

    /// Keeps this rank from being called deadlocked, until the result is dropped.
    pub fn prospect(&self) -> Prospect {
        self.vigil.prospects.fetch_add(1, SeqCst);
        Prospect(Arc::clone(&self.vigil))
    }

    /// Shows `visit` every queued operation, under a lock. Any thread may call this: it never waits for another, and
    /// gives `None` if one is inside the engine just now.
    pub fn look_inside(&self, mut visit: Option<&mut dyn FnMut(Operation)>) -> Option<Ferment> {
        let mut ferment = Ferment { busy: self.tasks.any_ready(), ..Ferment::default() };
        for shard in &self.shards {
            shard.intrude(|shard| {
                shard.state.add_to(&mut ferment);
                visit.iter_mut().for_each(|visit| shard.state.operations().for_each(visit));
            })?;
        }
        Some(ferment)
    }
}
