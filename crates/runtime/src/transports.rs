//! Opening the transports that the settings and the job's layout call for.

mod candidates;
mod fabric;

use std::sync::{Arc, Mutex};

use candidates::{Candidate, candidates};
pub use fabric::predict::{Foreseen, predict_fabric};
use tutti_engine::Endpoints;
use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_os::sync::lock;
use tutti_params::{Registry, Selection};
use tutti_pmi::Job;
use tutti_transport::loopback::Loopback;
use tutti_transport::sm::Node;
use tutti_transport::tcp::ConnectionManager;
use tutti_transport::{BTL, Directory, Error, Result, Transport};

use crate::Instance;
use crate::instance::failure;

/// The ends of one network, by shard.
type Ends = Vec<Box<dyn Transport>>;

/// This rank's transports.
pub struct Transports {
    directory: Arc<Directory>,
    chosen: Selection,
    node: Arc<Node>,
    reactor: Arc<Reactor>,
    tcp: Mutex<Option<Arc<ConnectionManager>>>,
    fabrics: Vec<fabric::Attempt>,
}

fn boxed(ends: Vec<impl Transport + 'static>) -> Ends {
    ends.into_iter().map(|end| Box::new(end) as _).collect()
}

impl Transports {
    /// Opens them and publishes their addresses. A fence must come before [`Transports::endpoints`].
    pub fn open(
        registry: &Arc<Registry>,
        directory: &Arc<Directory>,
        reactor: &Arc<Reactor>,
        job: &Arc<dyn Job>,
    ) -> Result<Self> {
        let chosen = registry.select(&BTL).map_err(|cause| Error(cause.0))?;
        let folder = Some(registry.get(&tutti_pmi::native::TMPDIR_BASE)).filter(|folder| !folder.is_empty());
        let node = Node::new(registry, Arc::clone(directory), folder.map(Into::into))?;
        if chosen.contains("sm") {
            node.listen(reactor, crate::instance::lose_peer)?;
        }
        let (size, on_node) = (directory.job_size(), directory.ranks_on_node());
        let needs_network = size > if chosen.contains("sm") { on_node } else { 1 };
        let is_wanted =
            |name| chosen.contains(name) && (needs_network || (chosen.was_requested(name) && size > 1));
        let attempt = |Candidate { network, is_required, is_preferred }| {
            let is_asked_for = (is_required || is_preferred) && needs_network;
            let is_tried = size > on_node || is_asked_for || (chosen.was_requested(network.btl) && size > 1);
            is_tried.then(|| fabric::Attempt {
                network,
                registry: Arc::clone(registry),
                directory: Arc::clone(directory),
                job: Arc::clone(job),
                is_required,
                failure: Default::default(),
            })
        };
        let fabrics: Vec<_> = candidates(registry, &chosen)?.into_iter().filter_map(attempt).collect();
        fabrics.iter().try_for_each(fabric::Attempt::probe)?;
        let mut tcp = None;
        if is_wanted("tcp") {
            let manager =
                tcp.insert(ConnectionManager::open(registry, directory, reactor, &job.info().host)?);
            manager.refused_congestion().inspect(|refusal| job.notice(refusal));
            job.put(ConnectionManager::KEY, &manager.address()).map_err(|cause| Error(cause.0))?;
        }
        Ok(Self {
            directory: Arc::clone(directory),
            chosen,
            node,
            reactor: Arc::clone(reactor),
            tcp: Mutex::new(tcp),
            fabrics,
        })
    }

    /// Whether the job should take the step [`Transports::attach`]. Rank 0 decides.
    pub fn job_needs_inboxes(&self) -> bool {
        self.chosen.contains("sm") && self.node.job_needs_inboxes()
    }

    /// Maps the segment of a large node. A fence must come before this, and another before the doorbell is taken.
    pub fn attach(&self, shards: usize) {
        if let Some(Err(why)) = self.chosen.contains("sm").then(|| self.node.attach(shards)) {
            tutti_params::verbose!(Transport, "sm has no inbox, so each peer gets rings: {why}");
        }
    }

    /// The doorbell that all of them ring.
    pub fn bell(&self) -> Bell {
        self.node.bell()
    }

    /// Their ends in each of `shards` shards. Call it once.
    pub fn endpoints(&self, shards: usize) -> Result<Vec<Endpoints>> {
        let tcp =
            lock(&self.tcp).as_ref().map(|tcp| tcp.serve(shards, &self.bell()).map(boxed)).transpose()?;
        let fabric = fabric::conclude(&self.fabrics, shards, &self.bell(), &self.reactor)?;
        let mut networks: Vec<_> = fabric.into_iter().chain(tcp).map(Vec::into_iter).collect();
        let wire = |sm| Endpoints {
            own: Loopback::new(self.directory.me(), self.bell()),
            sm: self.chosen.contains("sm").then_some(sm),
            networks: networks.iter_mut().filter_map(Iterator::next).collect(),
        };
        Ok(self.node.shards(shards).map(wire).collect())
    }
}

impl Instance {
    /// Why each library for fabrics that the job tried, and did without, could not be used.
    pub fn fabric_failures(&self) -> Vec<String> {
        self.transports.fabrics.iter().filter_map(|attempt| attempt.failure.get().cloned()).collect()
    }

    /// What a process of another job needs in its [`PeerAddress`](tutti_transport::PeerAddress) for this one, to reach
    /// it over the network. TCP is started now if it was not running, so both sides must call this before they talk. It
    /// is for a thread that may make MPI calls, and gives nothing if the setting `btl` leaves TCP out.
    pub fn addresses(&self) -> tutti_engine::Result<Vec<(String, Vec<u8>)>> {
        let (engine, mut tcp) = (self.engine(), lock(&self.transports.tcp));
        if tcp.is_none() && self.transports.chosen.contains("tcp") {
            let manager = ConnectionManager::open(
                engine.registry(),
                engine.directory(),
                self.reactor(),
                &self.job().info().host,
            )
            .map_err(failure)?;
            engine.add_network(|shards| manager.serve(shards, engine.bell()).map(boxed)).map_err(failure)?;
            *tcp = Some(manager);
        }
        Ok(tcp.iter().map(|manager| (ConnectionManager::KEY.to_owned(), manager.address())).collect())
    }
}
