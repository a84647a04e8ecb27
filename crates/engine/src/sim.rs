//! The simulator: a whole job on one thread, over the in-memory transport, in an order that a seed fixes.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tutti_os::secret::Secret;
use tutti_params::Registry;
use tutti_transport::loopback::Loopback;
use tutti_transport::memory::{Fabric, Rng};
pub use tutti_transport::memory::{RemoteCounts, RemoteOptions};
use tutti_transport::{Directory, Identity, Limits, Member, PeerId};

use crate::{Comm, Endpoints, Engine, Setup};

/// A job to simulate.
pub struct Simulation {
    /// The node of each rank.
    pub nodes: Vec<u32>,
    /// Fixes the order in which ranks run and frames arrive.
    pub seed: u64,
    /// The sizes at which protocols change. They are small by default, so that short tests meet them all.
    pub limits: Limits,
    /// The network's remote memory, if it has any. By default the seed picks a kind, which may be faulty.
    pub remote: Option<RemoteOptions>,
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
        let limits = Limits { frame: 256, piece: 64, eager: 1024 };
        let registry = Arc::new(Registry::new());
        let remote = RemoteOptions::from_seed(seed);
        Self { nodes: vec![0; size], seed, limits, remote, crowded: false, registry, deaths: Vec::new() }
    }

    fn engine(&self, fabric: &Arc<Fabric>, me: PeerId) -> Arc<Engine> {
        let member = Member {
            identity: Identity { job: [0; 16], rank: me.0 },
            nodes: self.nodes.clone(),
            secret: Secret::from_bytes([0; 32]),
            lookup: Box::new(|_, key| {
                Err(tutti_transport::Error(format!("a simulated rank has no {key} address")))
            }),
        };
        let (own, networks) = (Loopback::new(me, fabric.bell(me)), vec![Box::new(fabric.endpoint(me)) as _]);
        let engine = Engine::new(Setup {
            registry: Arc::clone(&self.registry),
            directory: Arc::new(Directory::new(member)),
            bell: fabric.bell(me),
            endpoints: vec![Endpoints { own, sm: None, networks }],
            crowded: self.crowded,
            fatal: Arc::new(|message| panic!("{message}")),
        });
        if !self.deaths.is_empty() {
            engine.tolerate_failures(std::time::Duration::MAX).expect("a new engine has room for a task");
        }
        engine
    }

    /// Runs `rank` on every rank, with its `MPI_COMM_WORLD`, and gives the survivors' results in order of rank. Ranks
    /// must await and never block. Panics if they deadlock.
    pub fn run<T>(&self, rank: impl AsyncFn(Arc<Comm>) -> T) -> Vec<T> {
        self.run_and_count(rank).0
    }

    /// As [`Simulation::run`], and also tells what the ranks did with the network's remote memory.
    pub fn run_and_count<T>(&self, rank: impl AsyncFn(Arc<Comm>) -> T) -> (Vec<T>, RemoteCounts) {
        let size = self.nodes.len();
        let mut remote = self.remote;
        remote.iter_mut().for_each(|remote| remote.allows_stale_keys |= !self.deaths.is_empty());
        let fabric = Fabric::new(size, self.limits, remote, self.seed);
        let engines: Vec<_> = (0..size as u32).map(|me| self.engine(&fabric, PeerId(me))).collect();
        let mut ranks: Vec<_> =
            engines.iter().map(|engine| Box::pin(rank(Comm::world(engine, "world")))).collect();
        // This is dropped before the ranks, so that after a panic none waits for its operations to end.
        let engines = Closing(engines);
        let mut results: Vec<Option<T>> = (0..size).map(|_| None).collect();
        let (mut order, mut rng, mut idle_rounds) = ((0..size).collect::<Vec<_>>(), Rng(self.seed), 0);
        let (mut round, mut news) = (0, Vec::new());
        let is_doomed = |me: usize| self.deaths.iter().any(|death| death.0 == me);
        while (0..size).any(|me| results[me].is_none() && !is_doomed(me)) {
            for &(dead, _) in self.deaths.iter().filter(|death| death.1 == round) {
                order.retain(|&me| me != dead);
                news.extend(order.iter().map(|&me| (round + rng.below(6), me, PeerId(dead as u32))));
            }
            news.extract_if(.., |it| it.0 == round)
                .for_each(|(_, me, dead)| engines.0[me].report_failure(dead));
            (1..order.len()).for_each(|last| order.swap(last, rng.below(last + 1)));
            let is_news_due = !news.is_empty() || self.deaths.iter().any(|death| death.1 > round);
            (round, idle_rounds) = (round + 1, if is_news_due { 0 } else { idle_rounds + 1 });
            for &me in &order {
                let mut moved = engines.0[me].progress();
                if results[me].is_none()
                    && let Poll::Ready(result) =
                        ranks[me].as_mut().poll(&mut Context::from_waker(Waker::noop()))
                {
                    (results[me], moved) = (Some(result), true);
                }
                if moved || (idle_rounds > 2 && engines.0[me].grow_budgets()) {
                    idle_rounds = 0;
                }
            }
            let waiting = || (0..size).filter(|&me| results[me].is_none()).take(16).collect::<Vec<_>>();
            assert!(idle_rounds < 16, "deadlock with seed {}: ranks {:?} wait", self.seed, waiting());
        }
        let results =
            results.into_iter().enumerate().filter_map(|(me, result)| result.filter(|_| !is_doomed(me)));
        (results.collect(), fabric.remote_counts())
    }
}

struct Closing(Vec<Arc<Engine>>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.iter().for_each(|engine| engine.close());
    }
}
