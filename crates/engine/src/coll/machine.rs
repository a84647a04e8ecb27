//! What collectives know of the machine: where each rank is, and what it costs to reach it.

use crate::{Engine, PeerId};

/// The narrowest part of the machine that holds some ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Cores that share their last cache.
    Cache,
    /// A NUMA node or a socket, whichever is smaller.
    Numa,
    /// A host.
    Node,
    /// Several hosts.
    Network,
}

/// Where a rank runs. Only equality matters in each number, and only among ranks whose wider numbers are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// Its host.
    pub node: u32,
    /// Its NUMA node or socket.
    pub numa: u32,
    /// Its cache group.
    pub cache: u32,
}

impl Location {
    /// The ranks of a machine of this `shape`, in order. A shape such as `4x2x8x6` has so many nodes, NUMA nodes in each,
    /// cache groups in each of those, and ranks in each of those. Numbers before the last may be left out from the
    /// right, and are then 1. Unequal nodes are joined with `+`. If it is that of `one_node`, it starts with the NUMA
    /// nodes.
    pub fn parse_shape(shape: &str, one_node: bool) -> Option<Vec<Self>> {
        const MOST_RANKS: usize = 1 << 24;
        let (mut ranks, mut first) = (Vec::new(), 0);
        for term in shape.split('+') {
            let number = |text: &str| text.trim().parse::<u32>().ok().filter(|&number| number > 0);
            let mut counts = term.split(['x', 'X']).map(number).collect::<Option<Vec<_>>>()?;
            let cores = counts.pop()?;
            counts.splice(..0, one_node.then_some(1));
            let total = counts.iter().try_fold(cores, |total, &count| total.checked_mul(count))?;
            (counts.len() <= 3 && ranks.len() + total as usize <= MOST_RANKS).then_some(())?;
            counts.resize(3, 1);
            ranks.extend((0..total).map(|rank| {
                let cache = rank / cores;
                let numa = cache / counts[2];
                match one_node {
                    true => Self { node: 0, numa: first + numa, cache },
                    false => Self { node: first + numa / counts[1], numa, cache },
                }
            }));
            first += counts[usize::from(one_node)];
        }
        Some(ranks)
    }

    /// The level at which a rank here reaches one at `other`.
    pub fn level(self, other: Self) -> Level {
        match (self.node == other.node, self.numa == other.numa, self.cache == other.cache) {
            (false, ..) => Level::Network,
            (_, false, _) => Level::Node,
            (.., false) => Level::Numa,
            _ => Level::Cache,
        }
    }
}

/// The LogGP parameters of one level, in nanoseconds. A message of `n` bytes takes
/// `overhead + latency + n * per_byte + overhead`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkCosts {
    /// The time in flight, in which both ranks may do other things.
    pub latency: f64,
    /// The time that the sender spends on each message, and the receiver too.
    pub overhead: f64,
    /// The inverse of the bandwidth: of each rank within a node, and of each node's NIC on the network.
    pub per_byte: f64,
}

/// The parameters of the cost formulas, in nanoseconds. All ranks of a job must have the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs {
    /// By [`Level`].
    pub links: [LinkCosts; 4],
    /// Copying a byte within a rank.
    pub copy: f64,
    /// Combining a byte of two operands.
    pub combine: f64,
    /// Handing a core to another rank.
    pub context_switch: f64,
}

impl Costs {
    /// Two-socket servers on a 100 Gbit/s RDMA network.
    pub const CLUSTER: Self = Self {
        links: [
            LinkCosts { latency: 60.0, overhead: 40.0, per_byte: 0.06 },
            LinkCosts { latency: 150.0, overhead: 40.0, per_byte: 0.1 },
            LinkCosts { latency: 300.0, overhead: 40.0, per_byte: 0.15 },
            LinkCosts { latency: 1000.0, overhead: 300.0, per_byte: 0.08 },
        ],
        copy: 0.04,
        combine: 0.06,
        context_switch: 1000.0,
    };

    /// A link through the kernel's TCP.
    pub const TCP: LinkCosts = LinkCosts { latency: 2000.0, overhead: 2000.0, per_byte: 0.3 };

    /// The parameters of one level.
    pub fn link(&self, level: Level) -> LinkCosts {
        self.links[level as usize]
    }
}

/// The machine, as one rank is told of it.
pub struct Machine {
    /// What things cost.
    pub costs: Costs,
    /// Where a rank of this job is. Collectives ask only about the ranks of this node, all of which must get the same
    /// answers. They take the nodes of the others from the directory.
    pub locate: Box<dyn Fn(PeerId) -> Location + Send + Sync>,
    /// How many ranks take turns on each core of this node, which is at least 1. All of its ranks must say the same.
    pub ranks_per_core: f64,
}

impl Default for Machine {
    /// Each node is one cache group, with a core for each rank.
    fn default() -> Self {
        Self { costs: Costs::CLUSTER, locate: Box::new(|_| Location::default()), ranks_per_core: 1.0 }
    }
}

impl Engine {
    /// Tells collectives of the machine. It has no effect after the first of them, which assumes the default.
    pub fn describe_machine(&self, machine: Machine) {
        self.machine.get_or_init(|| machine);
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        self.machine.get_or_init(Machine::default)
    }
}
