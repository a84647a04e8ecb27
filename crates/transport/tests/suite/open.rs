//! Opening each transport for a job whose ranks are all in this process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tutti_mpi_transport::fabric::{Network, Opening, Purpose};
use tutti_mpi_transport::liveness::Liveness;
use tutti_mpi_transport::loopback::Loopback;
use tutti_mpi_transport::memory::{Fabric, RemoteOptions};
use tutti_mpi_transport::sm::Node;
use tutti_mpi_transport::tcp::ConnectionManager;
use tutti_mpi_transport::{Directory, Error, Identity, Limits, Member, PeerId, SETTINGS, Transport};
use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_os::secret::{Secret, random};
use tutti_os::sync::lock;
use tutti_params::{Registry, Source};
use tutti_workbench::{isolate_network, report_skip};

use crate::job::Job;

const RANKS: u32 = 3;
const HOST: &str = "localhost";

/// The launcher's store.
type Store = Arc<Mutex<HashMap<(u32, String), Vec<u8>>>>;

/// What the runtime would give one rank's transport.
struct Rank {
    registry: Registry,
    directory: Arc<Directory>,
    reactor: Arc<Reactor>,
    store: Store,
}

impl Rank {
    fn publish(&self, key: &str, value: Vec<u8>) {
        lock(&self.store).insert((self.directory.me().0, key.into()), value);
    }
}

fn job(settings: &[(&str, &str)], open: impl Fn(&Rank) -> (Box<dyn Transport>, Bell)) -> Job {
    let (id, store) = (random().unwrap(), Store::default());
    let rank = |rank| {
        let (registry, published) = (Registry::new(), Arc::clone(&store));
        registry.register(SETTINGS).unwrap();
        settings.iter().for_each(|(name, value)| registry.set(name, value, Source::CommandLine).unwrap());
        let directory = Arc::new(Directory::new(Member {
            identity: Identity { job: id, rank },
            nodes: tutti_mpi_transport::NodeMap::new(&[0; RANKS as usize]),
            secret: Secret::from_bytes([7; 32]),
            lookup: Box::new(move |rank, key| {
                let value = lock(&published).get(&(rank, key.into())).cloned();
                value.ok_or_else(|| Error(format!("rank {rank} has published no {key}")))
            }),
        }));
        Rank { registry, directory, reactor: Reactor::start().unwrap(), store: Arc::clone(&store) }
    };
    let ranks: Vec<_> = (0..RANKS).map(rank).collect();
    let ends = ranks.iter().map(open).collect();
    Job::new(ends, ranks.into_iter().map(|rank| rank.reactor).collect())
}

/// Moves the test to a network of its own, or reports it as skipped.
fn own_network() -> Option<()> {
    isolate_network().map_err(|why| report_skip("transports", &format!("{why:#}")).unwrap()).ok()
}

pub fn loopback() -> Option<Job> {
    let bell = Bell::private();
    Some(Job::new(vec![(Box::new(Loopback::new(PeerId(0), bell.clone())), bell)], Vec::new()))
}

pub fn memory(remote: RemoteOptions) -> Option<Job> {
    let limits = Limits::new(256, 64, 1024);
    let fabric = Fabric::new((0..RANKS).map(|_| Bell::private()), limits, Some(remote), 1);
    let end = |rank| (Box::new(fabric.endpoint(rank)) as _, fabric.bell(rank));
    Some(Job::new((0..RANKS).map(PeerId).map(end).collect(), Vec::new()))
}

pub fn sm(settings: &[(&str, &str)]) -> Option<Job> {
    Some(job(settings, |rank| {
        let node = Node::new(&rank.registry, Arc::clone(&rank.directory), None).unwrap();
        node.listen(&rank.reactor, |message| panic!("{message}")).unwrap();
        node.attach(1).unwrap();
        (Box::new(node.shards(1).next().unwrap()), node.bell())
    }))
}

pub fn tcp() -> Option<Job> {
    own_network()?;
    Some(job(&[], |rank| {
        let manager = ConnectionManager::open(&rank.registry, &rank.directory, &rank.reactor, HOST).unwrap();
        rank.publish(ConnectionManager::KEY, manager.address());
        let bell = Bell::private();
        (Box::new(manager.serve(1, &bell).unwrap().remove(0)), bell)
    }))
}

/// A library is loaded as a process starts, when it may change the environment and has no rival.
fn one_at_a_time() -> MutexGuard<'static, ()> {
    static OPENING: Mutex<()> = Mutex::new(());
    lock(&OPENING)
}

pub fn fabric(network: &Network, settings: &[(&str, &str)]) -> Option<Job> {
    own_network()?;
    let _opening = one_at_a_time();
    Some(job(settings, |rank| {
        let Rank { registry, directory, reactor, .. } = rank;
        let opened = (network.open)(&Opening {
            registry,
            directory,
            purpose: Purpose::Job,
            is_required: true,
            tolerates_failures: false,
            provider: None,
            shards: 1,
            place: (directory.me().index(), RANKS as usize),
            cpus: &|| vec![tutti_os::cpus::allowed_mask(); RANKS as usize],
            notice: Arc::new(|message| println!("{message}")),
        });
        let mut end = opened.unwrap().expect("it is required").endpoints.remove(0);
        let (key, address) = end.address().unwrap();
        rank.publish(&key, address);
        let (bell, liveness) =
            (Bell::private(), Liveness::start(registry, directory, reactor, HOST).unwrap());
        rank.publish(Liveness::KEY, liveness.address());
        end.watch(bell.clone(), reactor, &liveness).unwrap();
        (end, bell)
    }))
}

pub fn ofi(provider: &str) -> Option<Job> {
    let settings = [("btl_ofi_provider_include", provider), ("btl_ofi_rma", "always")];
    fabric(&tutti_mpi_transport::ofi::NETWORK, &settings)
}

pub fn ucx() -> Option<Job> {
    if tutti_workbench::find_program("ucx_info").is_none() {
        return report_skip("UCX", "it is not installed").map(|()| None).unwrap();
    }
    fabric(&tutti_mpi_transport::ucx::NETWORK, &[("btl_ucx_rma", "always")])
}
