//! The engine of one rank: its shards and tasks, and the threads that may drive them.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tutti_os::doorbell::Bell;
use tutti_os::lock::BiasedLock;
use tutti_params::Registry;
use tutti_transport::{Directory, PeerId};

use crate::request::stale;
use crate::shard::{Caller, Shard};
use crate::task::Tasks;
use crate::wait::WaitPolicy;
use crate::{Endpoints, RequestId, Result, Runner};

/// Ends the job with a message.
pub(crate) type Fatal = Arc<dyn Fn(&str) -> Infallible + Send + Sync>;

/// What an engine is made of.
pub struct Setup {
    /// The settings.
    pub registry: Arc<Registry>,
    /// The peers.
    pub directory: Arc<Directory>,
    /// The doorbell that the transports ring.
    pub bell: Bell,
    /// The transports of each shard. All ranks of a job have the same number of shards.
    pub endpoints: Vec<Endpoints>,
    /// Whether the ranks on this node outnumber the cores that they may use.
    pub crowded: bool,
    /// Ends the job with a message, when a peer cannot be reached or an error has nobody to go to.
    pub fatal: Fatal,
}

/// How much has been sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The number of messages.
    pub messages: u64,
    /// Their length in all.
    pub bytes: u64,
}

/// The state of an engine in figures.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    /// Receives that wait for a message.
    pub posted: usize,
    /// Messages that wait for a receive.
    pub unexpected: usize,
    /// The memory that those take.
    pub unexpected_bytes: usize,
    /// Sends that are not complete.
    pub sends: usize,
    /// Requests of any kind.
    pub requests: usize,
    /// What has been sent to whom, and over which transport. A peer appears once for each shard that sent to it.
    pub sent: Vec<(PeerId, &'static str, Traffic)>,
}

/// One rank's engine.
pub struct Engine {
    pub(crate) shards: Box<[Arc<BiasedLock<Shard>>]>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) polled: crate::polled::Polled,
    pub(crate) bell: Bell,
    pub(crate) policy: WaitPolicy,
    pub(crate) long_waits: Arc<crate::LongWaits>,
    /// Whether several of the user's threads may be inside at once.
    pub(crate) threaded: AtomicBool,
    pub(crate) clears_scratch: AtomicBool,
    /// See [`Engine::try_reductions_on_devices`].
    pub(crate) device_reductions_from: AtomicUsize,
    pub(crate) closed: AtomicBool,
    /// Whether the progress thread looks in by itself, for operations that are in flight.
    pub(crate) timer_runs: AtomicBool,
    pub(crate) fatal: Fatal,
    pub(crate) address_exchange: std::sync::OnceLock<Box<dyn crate::AddressExchange>>,
    /// Set if the job goes on when peers die.
    pub(crate) failures: std::sync::OnceLock<crate::failures::Failures>,
    pub(crate) machine: std::sync::OnceLock<crate::coll::Machine>,
    registry: Arc<Registry>,
    directory: Arc<Directory>,
}

impl Engine {
    /// An engine for any number of threads.
    pub fn new(setup: Setup) -> Arc<Self> {
        Self::build(setup, true, BiasedLock::shared)
    }

    /// An engine whose locks cost nothing until [`Engine::allow_threads`] is called.
    ///
    /// # Safety
    /// Until then, at most one thread at a time may use it or anything made from it, but for [`Engine::visit`]
    /// and [`Engine::serve_until`].
    pub unsafe fn for_one_thread(setup: Setup) -> Arc<Self> {
        // SAFETY: the caller's promise is the lock's, and both exceptions revoke the bias.
        Self::build(setup, false, |shard| unsafe { BiasedLock::biased(shard) })
    }

    fn build(setup: Setup, threaded: bool, lock: fn(Shard) -> BiasedLock<Shard>) -> Arc<Self> {
        let Setup { registry, directory, bell, endpoints, crowded, fatal } = setup;
        let has_fabric = endpoints[0].networks.iter().any(|network| network.is_fabric());
        let shard = |(number, endpoints)| {
            Shard::new(number, endpoints, &registry, Arc::clone(&directory), Arc::clone(&fatal))
        };
        Arc::new(Self {
            shards: endpoints.into_iter().enumerate().map(shard).map(lock).map(Arc::new).collect(),
            tasks: Arc::new(Tasks::new(bell.clone())),
            policy: WaitPolicy::new(&registry, crowded, has_fabric),
            polled: Default::default(),
            long_waits: Arc::default(),
            threaded: threaded.into(),
            clears_scratch: false.into(),
            device_reductions_from: usize::MAX.into(),
            closed: false.into(),
            timer_runs: false.into(),
            fatal,
            address_exchange: Default::default(),
            failures: Default::default(),
            machine: Default::default(),
            bell,
            registry,
            directory,
        })
    }

    /// Lets any number of threads use the engine from now on.
    pub fn allow_threads(&self) {
        if !self.threaded.load(Relaxed) {
            self.shards.iter().for_each(|shard| shard.share());
            self.threaded.store(true, Relaxed);
        }
    }

    /// Has collectives zero their scratch memory, some of which reaches the result if ranks give different lengths.
    pub fn clear_scratch(&self) {
        self.clears_scratch.store(true, Relaxed);
    }

    /// Has reductions of at least `bytes` run on GPUs, where all ranks' buffers are there. Every rank of the job must call
    /// it alike, before any collective.
    pub fn try_reductions_on_devices(&self, bytes: usize) {
        self.device_reductions_from.store(bytes.max(1), Relaxed);
    }

    /// Whether several of the user's threads may be inside at once.
    pub fn is_threaded(&self) -> bool {
        self.threaded.load(Relaxed)
    }

    /// The settings.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// The peers.
    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// The doorbell on which this rank's threads sleep. Ring it after changing what one of them may wait for.
    pub fn bell(&self) -> &Bell {
        &self.bell
    }

    /// Whether the ranks on this node outnumber their cores. Ranks on other nodes may answer otherwise.
    pub fn is_crowded(&self) -> bool {
        self.policy.crowded
    }

    #[inline(always)]
    pub(crate) fn shard_of(&self, request: RequestId) -> Result<&BiasedLock<Shard>> {
        self.shards.get(request.shard()).map(|shard| &**shard).ok_or_else(|| stale(request))
    }

    /// Moves every operation on as far as it can go just now. Returns whether anything happened.
    pub fn progress(&self) -> bool {
        let _polling = self.tasks.begin_polling();
        self.progress_in(0..self.shards.len(), false)
    }

    /// What a thread that waits is to a shard.
    #[inline]
    pub(crate) fn waiting_caller(&self) -> Caller {
        if self.policy.has_own_core(self.is_threaded()) { Caller::Spinning } else { Caller::Yielding }
    }

    /// As [`Engine::progress`] in one shard, for a thread that has other work before it waits there.
    pub(crate) fn progress_before_waiting(&self, shard: usize) {
        let _polling = self.tasks.begin_polling();
        self.progress_in(shard..shard + 1, true);
    }

    /// As [`Engine::progress`], for a call that polls.
    pub(crate) fn progress_for_poll(&self) -> bool {
        let _polling = self.tasks.begin_polling();
        self.progress_by(0..self.shards.len(), |shard| shard.poll(self.waiting_caller()))
    }

    #[inline]
    pub(crate) fn progress_in(&self, shards: std::ops::Range<usize>, waiting: bool) -> bool {
        let caller = if waiting { self.waiting_caller() } else { Caller::Passing };
        self.progress_by(shards, |shard| shard.with_waiter(caller, Shard::progress))
    }

    /// A shard that another thread is in is left to that thread.
    #[inline(always)]
    fn progress_by(&self, shards: std::ops::Range<usize>, work: impl Fn(&mut Shard) -> bool) -> bool {
        let progress =
            |shard: &Arc<BiasedLock<Shard>>| shard.try_lock().is_some_and(|mut shard| work(&mut shard));
        self.shards[shards].iter().fold(false, |any, shard| progress(shard) | any)
            | self.tasks.run(self, Runner::Caller)
    }

    /// Interrupts the peers that hold this rank up while they compute. Returns whether any still might.
    pub(crate) fn wake_peers(&self) -> bool {
        self.shards.iter().fold(false, |any, shard| shard.lock().wake_peers() | any)
    }

    /// Waits until no peer needs anything more from this rank for what it has sent or matched. Those that `is_left`
    /// picks then know that an exit of this process is no failure, until it next sends to them.
    pub fn take_leave(&self, is_left: impl Fn(PeerId) -> bool) {
        let all = |is_done: fn(&mut Shard) -> bool| {
            self.shards.iter().fold(true, |all, shard| is_done(&mut shard.lock()) & all).then_some(())
        };
        // A network's acknowledgement is no frame.
        let _busy = self.suppress_deadlock_verdict();
        self.wait_until(|| all(|shard| shard.is_drained()));
        self.shards.iter().for_each(|shard| shard.lock().begin_leaving(&is_left));
        self.wait_until(|| all(|shard| shard.is_drained() && shard.has_left()));
    }

    /// Drops every request and task, which hold references to the engine. Nothing may use it afterwards.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        for shard in &self.shards {
            let mut shard = shard.lock();
            let remains = (shard.state.requests.clear(), std::mem::take(&mut shard.state.probers));
            drop(shard);
            drop(remains);
        }
        self.failures.get().inspect(|failures| failures.close());
        self.drop_polled();
        self.tasks.clear();
    }

    /// The lengths of the queues, and what has been sent.
    pub fn statistics(&self) -> Statistics {
        let mut total = Statistics::default();
        self.shards.iter().for_each(|shard| shard.lock().count(&mut total));
        total
    }
}
