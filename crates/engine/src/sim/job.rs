//! The engines of a simulated job, and their transports.

use std::sync::Arc;

use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_os::secret::{Secret, random};
use tutti_params::Source;
use tutti_transport::loopback::Loopback;
use tutti_transport::memory::Fabric;
use tutti_transport::sm::{Node, settings};
use tutti_transport::{Directory, Error, Identity, Member, PeerId};

use super::Simulation;
use crate::coll::Machine;
use crate::{Endpoints, Engine, Setup};

pub struct Job {
    pub engines: Vec<Arc<Engine>>,
    pub fabric: Arc<Fabric>,
    /// Answers the handshakes of shared memory. A rank waits for its answer, so this upsets no schedule.
    reactor: Option<Arc<Reactor>>,
}

impl Simulation {
    fn directory(&self, job: [u8; 16], rank: usize) -> Arc<Directory> {
        Arc::new(Directory::new(Member {
            identity: Identity { job, rank: rank as u32 },
            nodes: tutti_transport::NodeMap::new(&self.nodes),
            secret: Secret::from_bytes([0; 32]),
            lookup: Box::new(|_, key| Err(Error(format!("a simulated rank has no {key} address")))),
        }))
    }

    fn machine(&self) -> Machine {
        let locations = Arc::clone(&self.locations);
        let locate = Box::new(move |peer: PeerId| locations.get(peer.index()).copied().unwrap_or_default());
        Machine { costs: self.costs, locate, ranks_per_core: if self.crowded { 4.0 } else { 1.0 } }
    }

    fn node(&self, directory: &Arc<Directory>, reactor: &Arc<Reactor>) -> Arc<Node> {
        let node = Node::new(&self.registry, Arc::clone(directory), None).expect("there is shared memory");
        if !cfg!(loom) {
            node.listen(reactor, |message| panic!("{message}")).expect("the job's id is new");
        }
        node
    }

    /// Gives shared memory defaults that short tests exhaust. Any other source of a setting is stronger.
    fn shrink_shared_memory(&self) {
        let defaults = [
            (settings::RING_SIZE.spec(), "1".into()),
            (settings::POOL_SIZE.spec(), "1".into()),
            (settings::INBOX_RANKS.spec(), if self.seed % 2 == 1 { "1" } else { "64" }.into()),
            (settings::RING_AFTER.spec(), ["8", "2", "255"][(self.seed / 2 % 3) as usize].into()),
            (settings::EAGER_LIMIT.spec(), self.limits.eager.to_string()),
            (settings::SINGLE_COPY.spec(), if self.seed % 3 == 2 { "none" } else { "cma" }.into()),
            (settings::STREAMING.spec(), if self.seed % 4 == 3 { "always" } else { "never" }.into()),
        ];
        for (spec, value) in defaults {
            let source = Source::SystemFile("the simulator".into());
            self.registry.set(spec.name, &value, source).expect("the value is in range");
        }
    }
}

impl Job {
    pub fn new(simulation: &Simulation) -> Self {
        let Simulation { limits, mut remote, seed, crowded, .. } = *simulation;
        let has_deaths = !simulation.deaths.is_empty();
        remote.iter_mut().for_each(|remote| remote.allows_stale_keys |= has_deaths);

        let reactor = simulation.shared_memory.then(|| {
            simulation.shrink_shared_memory();
            Reactor::start().expect("a thread can start")
        });
        // The sockets of shared memory are named after the job.
        let job = reactor.as_ref().map_or([0; 16], |_| random().expect("there is randomness"));
        let directories: Vec<_> =
            (0..simulation.nodes.len()).map(|me| simulation.directory(job, me)).collect();
        let node = |directory| Some(simulation.node(directory, reactor.as_ref()?));
        let nodes: Vec<_> = directories.iter().map(node).collect();
        // Some seeds leave the last rank out, as if it had failed to attach.
        let attached = nodes.len() - usize::from(seed % 8 == 5);
        nodes[..attached].iter().flatten().for_each(|node| node.attach(1).expect("there is shared memory"));
        #[cfg(loom)]
        if let [Some(first), Some(second)] = &nodes[..] {
            first.link_directly(second).expect("there is shared memory");
        }
        let bells = nodes.iter().map(|node| node.as_ref().map_or_else(Bell::private, Node::bell));
        let fabric = Fabric::new(bells, limits, remote, seed);

        let engine = |(directory, node): (Arc<Directory>, Option<Arc<Node>>)| {
            let me: PeerId = directory.me();
            let endpoints = Endpoints {
                own: Loopback::new(me, fabric.bell(me)),
                sm: node.and_then(|node| node.shards(1).next()),
                networks: vec![Box::new(fabric.endpoint(me))],
            };
            let engine = Engine::new(Setup {
                registry: Arc::clone(&simulation.registry),
                directory,
                bell: fabric.bell(me),
                endpoints: vec![endpoints],
                crowded,
                fatal: Arc::new(|message| panic!("{message}")),
            });
            engine.describe_machine(simulation.machine());
            if has_deaths {
                engine.tolerate_failures(std::time::Duration::MAX).expect("a new engine has room for a task");
            }
            engine
        };
        Self { engines: directories.into_iter().zip(nodes).map(engine).collect(), fabric, reactor }
    }

    /// Closes the engines when it is dropped.
    pub fn closing(&self) -> impl Drop {
        struct Closing<'a>(&'a [Arc<Engine>]);

        impl Drop for Closing<'_> {
            fn drop(&mut self) {
                self.0.iter().for_each(|engine| engine.close());
            }
        }

        Closing(&self.engines)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.reactor.as_ref().inspect(|reactor| reactor.stop());
    }
}
