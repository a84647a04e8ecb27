//! An in-memory transport, on which one process simulates a whole job under a seeded schedule.

mod remote;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use remote::{Card, Regions};
pub use remote::{RemoteCounts, RemoteOptions};
use tutti_os::doorbell::Bell;
use tutti_os::sync::lock;

use crate::remote::RemoteMemory;
use crate::{Header, Limits, Payload, PeerId, Result, Sink, Transport};

/// How many frames may be on their way from one rank to another.
const WINDOW: usize = 8;

/// A small generator, so that a seed fixes the whole schedule.
#[derive(Clone, Debug)]
pub struct Rng(pub u64);

impl Rng {
    /// A number below `bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    /// True in so many `percent` of the calls.
    pub fn percent(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }
}

type Inbox = BTreeMap<PeerId, VecDeque<(Header, Vec<u8>)>>;

/// The network between simulated ranks. It keeps order between any two, and no other.
pub struct Fabric {
    ranks: Vec<(Mutex<Inbox>, Bell)>,
    limits: Limits,
    remote: Option<RemoteOptions>,
    regions: Mutex<Regions>,
    seed: u64,
}

impl Fabric {
    /// A network of the ranks that have these doorbells. It may have `remote` memory.
    pub fn new(
        bells: impl Iterator<Item = Bell>,
        limits: Limits,
        remote: Option<RemoteOptions>,
        seed: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            ranks: bells.map(|bell| (Mutex::default(), bell)).collect(),
            limits,
            remote,
            regions: Mutex::default(),
            seed,
        })
    }

    /// What the ranks have done with remote memory so far.
    pub fn remote_counts(&self) -> RemoteCounts {
        lock(&self.regions).counts
    }

    /// The doorbell that rings when `rank` gets a frame.
    pub fn bell(&self, rank: PeerId) -> Bell {
        self.ranks[rank.index()].1.clone()
    }

    /// The transport of `rank`.
    pub fn endpoint(self: &Arc<Self>, rank: PeerId) -> Endpoint {
        let rng = Rng(self.seed ^ u64::from(rank.0) << 32);
        Endpoint { fabric: Arc::clone(self), me: rank, rng, card: Card::default() }
    }
}

/// One rank's end of a [`Fabric`].
pub struct Endpoint {
    fabric: Arc<Fabric>,
    me: PeerId,
    rng: Rng,
    card: Card,
}

impl Transport for Endpoint {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn connect(&mut self, _: PeerId) -> Result<Limits> {
        Ok(self.fabric.limits)
    }

    fn send(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        assert!(payload.size() <= self.fabric.limits.frame, "a frame is over the limit");
        let (inbox, bell) = &self.fabric.ranks[to.index()];
        let mut inbox = lock(inbox);
        let queue = inbox.entry(self.me).or_default();
        if queue.len() == WINDOW {
            return Ok(false);
        }
        let mut bytes = Vec::new();
        payload.append_to(&mut bytes);
        queue.push_back((*header, bytes));
        bell.ring();
        Ok(true)
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        self.fabric.remote.is_some().then_some(self)
    }

    fn forget(&mut self, peer: PeerId, sink: &mut dyn Sink) {
        self.fail_operations(peer, sink);
        lock(&self.fabric.ranks[self.me.index()].0).remove(&peer);
    }

    /// Delivers at least one frame if there is any, and leaves a random share of the rest for later.
    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        let has_operations = self.poll_card(sink);
        let mut inbox = lock(&self.fabric.ranks[self.me.index()].0);
        if inbox.is_empty() {
            return Ok(has_operations);
        }
        let mut senders: Vec<PeerId> = inbox.keys().copied().collect();
        for _ in 0..=self.rng.below(senders.len()) {
            let from = senders.swap_remove(self.rng.below(senders.len()));
            let queue = inbox.get_mut(&from).expect("a sender is listed once");
            for (header, payload) in queue.drain(..=self.rng.below(queue.len())) {
                sink.deliver(from, &header, &payload);
            }
            if queue.is_empty() {
                inbox.remove(&from);
            }
            self.fabric.ranks[from.index()].1.ring();
        }
        Ok(true)
    }
}
