//! The simulator: a whole job in one process, with one rank running at a time, in an order that a seed fixes.
//!
//! Nodes are joined by the in-memory transport. The ranks of a node use that too, or else the real shared memory.

mod job;
#[cfg(feature = "model")]
pub mod model;
mod schedule;
mod threads;

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Context, Poll};

use job::Job;
use schedule::Turn;
pub(crate) use threads::{RankThread, now};
use tutti_params::Registry;
use tutti_transport::Limits;
pub use tutti_transport::memory::{RemoteCounts, RemoteOptions};

use crate::Comm;
use crate::coll::{Costs, Location};
use crate::task::NO_WAKER;

/// Runs a statement if this thread has a cost model. Without the feature `model` it is nothing.
macro_rules! if_modelled {
    ($model:pat => $hook:expr) => {
        #[cfg(feature = "model")]
        if let Some($model) = $crate::sim::model::current() {
            $hook
        }
    };
}
pub(crate) use if_modelled;

/// A job to simulate.
#[derive(Clone)]
pub struct Simulation {
    /// The node of each rank.
    pub nodes: Vec<u32>,
    /// Where each rank is within its node. If it is empty, each node is one cache group.
    pub locations: Arc<[Location]>,
    /// What the ranks take things to cost, when they choose algorithms.
    pub costs: Costs,
    /// Fixes the order in which ranks run and frames arrive.
    pub seed: u64,
    /// The sizes at which protocols change. They are small by default, so that short tests meet them all.
    pub limits: Limits,
    /// The network's remote memory, if it has any. By default the seed picks a kind, which may be faulty.
    pub remote: Option<RemoteOptions>,
    /// Whether the ranks of a node talk through the real shared-memory transport. Unless the settings say otherwise, it
    /// has the smallest rings and pools, the eager limit of `limits`, and cross-memory copy for two seeds in three.
    pub shared_memory: bool,
    /// Whether ranks take themselves to outnumber their cores.
    pub crowded: bool,
    /// The settings of every rank.
    pub registry: Arc<Registry>,
    /// The ranks that die, each with the round in which it does. The others hear of it at different times.
    pub deaths: Vec<(usize, usize)>,
}

impl Simulation {
    /// A job of `size` ranks on one node.
    pub fn new(size: usize, seed: u64) -> Self {
        Self {
            nodes: vec![0; size],
            locations: Arc::default(),
            costs: Costs::CLUSTER,
            seed,
            limits: Limits::new(256, 64, 1024),
            remote: RemoteOptions::from_seed(seed),
            shared_memory: false,
            crowded: false,
            registry: Arc::new(Registry::new()),
            deaths: Vec::new(),
        }
    }

    /// The same job over the in-memory transport alone, in shared memory on one node, and with three or more ranks,
    /// on nodes of two.
    pub fn on_each_transport(self) -> impl Iterator<Item = Self> {
        let size = self.nodes.len();
        let shared = |per_node: usize| Self {
            nodes: (0..size).map(|rank| (rank / per_node) as u32).collect(),
            shared_memory: true,
            ..self.clone()
        };
        let (one_node, several) = (shared(size), (size > 2).then(|| shared(2)));
        [self, one_node].into_iter().chain(several)
    }

    /// Runs `rank` on every rank, with its `MPI_COMM_WORLD`, and gives the survivors' results in order of rank. Ranks
    /// must await and never block. Panics if they deadlock.
    pub fn run<T>(&self, rank: impl AsyncFn(Arc<Comm>) -> T) -> Vec<T> {
        self.run_and_count(rank).0
    }

    /// As [`Simulation::run`], and also tells what the ranks did with the network's remote memory.
    pub fn run_and_count<T>(&self, rank: impl AsyncFn(Arc<Comm>) -> T) -> (Vec<T>, RemoteCounts) {
        let job = Job::new(self);
        let start = |engine| RefCell::new(Box::pin(rank(Comm::world(engine, "world"))));
        let ranks: Vec<_> = job.engines.iter().map(start).collect();
        // This is dropped before the ranks, so that after a panic none waits for its operations to end.
        let _closing = job.closing();
        let results = self.schedule(&job, |me| {
            let moved = job.engines[me].progress();
            match ranks[me].borrow_mut().as_mut().poll(&mut Context::from_waker(&NO_WAKER)) {
                Poll::Ready(result) => Turn::Ended(result),
                Poll::Pending if moved => Turn::Moved,
                Poll::Pending => Turn::Idle,
            }
        });
        (results, job.fabric.remote_counts())
    }

    /// Each rank's `MPI_COMM_WORLD`, for a cost model or loom to drive.
    #[cfg(any(feature = "model", loom))]
    pub fn worlds(&self) -> Vec<Arc<Comm>> {
        Job::new(self).engines.iter().map(|engine| Comm::world(engine, "world")).collect()
    }

    /// As [`Simulation::run`], for ranks that make blocking calls. Each has a thread, which gives up its turn when it
    /// waits. An idle one may go to sleep, and then gets no turn until its doorbell rings, so a wake-up that is lost
    /// shows as a deadlock.
    pub fn run_blocking<T: Send>(&self, rank: impl Fn(Arc<Comm>) -> T + Sync) -> Vec<T> {
        threads::run(self, &Job::new(self), &rank)
    }
}
