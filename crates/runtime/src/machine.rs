//! Telling collectives of the machine. Each rank publishes where it is bound, and reads that only of its node's ranks.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use tutti_engine::coll::{self, Costs, Level, Location, Machine};
use tutti_engine::{Engine, PeerId, Result, error};
use tutti_params::{Registry, Setting, Spec};
use tutti_placement::Topology;
use tutti_pmi::Job;
use tutti_transport::{BTL, Directory};

use crate::instance::failure;

/// Under this key a rank gives its NUMA node, its cache group, and its quota of cores.
const KEY: &str = "location";
/// Two ranks have no levels to choose between.
const FEWEST_RANKS: usize = 3;

static NODE_SHAPE: Setting<String> = Setting::text(
    "coll_node_shape",
    "",
    "What collectives take each node to be, in place of where its ranks are bound. `2x4x8` is 2 NUMA nodes, each of 4 \
     cache groups of 8 ranks, and `+` joins unequal NUMA nodes. A node's ranks fill it in order, and start again.",
);

static NETWORK: Setting<&str> = Setting::choice(
    "coll_network",
    "auto",
    &["auto", "fabric", "tcp"],
    "Whose costs collectives assume between nodes. `auto` means `tcp` if `btl` allows no other network.",
);

pub(crate) static SETTINGS: &[&Spec] = &[NETWORK.spec(), NODE_SHAPE.spec()];

/// It rests on the settings alone, so that all ranks agree.
fn costs(registry: &Registry) -> Result<Costs> {
    let (chosen, mut costs) = (registry.select(&BTL).map_err(failure)?, Costs::CLUSTER);
    let is_only_tcp = || chosen.names().iter().all(|name| ["self", "sm", "tcp"].contains(name));
    if matches!(registry.get(&NETWORK), choice if choice == "tcp" || (choice == "auto" && is_only_tcp())) {
        costs.links[Level::Network as usize] = Costs::TCP;
    }
    if !chosen.contains("sm") {
        costs.links = [costs.link(Level::Network); 4];
    }
    Ok(costs)
}

/// The parts of the machine within which this process is bound.
fn binding() -> Location {
    use tutti_placement::Level::{Cache, Numa, Socket};
    let cpus = tutti_os::cpus::allowed_list();
    let topology = (cpus.len() < tutti_os::cpus::online() as usize).then(|| Topology::detect(&cpus));
    let part = |level| topology.as_ref()?.enclosing(level);
    // Of two parts that lie one in the other, the inner has the higher first CPU, or the same.
    let [numa, cache] = [part(Socket).max(part(Numa)), part(Cache(3))].map(|part| part.unwrap_or(u32::MAX));
    Location { node: 0, numa, cache }
}

/// How many cores' time this process's control group may use.
pub(crate) fn quota() -> f64 {
    tutti_os::cpus::quota().unwrap_or(f64::INFINITY)
}

/// How many of the ranks on this node there are for each core that they may use. Under another launcher that is known
/// only after the first fence.
pub(crate) fn ranks_per_core(job: &dyn Job, directory: &Directory, quota: f64) -> f64 {
    directory.ranks_on_node() as f64
        / quota.min(job.node_cpus().unwrap_or_else(tutti_os::cpus::online).into())
}

/// Says where this rank is. A fence must come before [`describe`].
pub(crate) fn publish(job: &dyn Job, registry: &Registry, directory: &Directory) -> Result<()> {
    let shape = Some(registry.get(&NODE_SHAPE)).filter(|shape| !shape.trim().is_empty());
    let parse = |shape: String| {
        let name = NODE_SHAPE.name();
        Location::parse_shape(&shape, true)
            .ok_or_else(|| error!(Other, "{name} is {shape:?}, but must be like 2x4x8 or 1x2x4+1x3x5"))
    };
    let places = shape.map(parse).transpose()?;
    if directory.ranks_on_node() < FEWEST_RANKS {
        return Ok(());
    }
    let number = || directory.on_node().iter().take_while(|&&peer| peer != directory.me()).count();
    let Location { numa, cache, .. } = places.map_or_else(binding, |places| places[number() % places.len()]);
    let words = [numa, cache, (quota() as f32).to_bits()];
    job.put(KEY, words.map(u32::to_le_bytes).as_flattened()).map_err(failure)
}

fn read(directory: &Directory, peer: PeerId) -> Result<(Location, f64)> {
    match *directory.address(peer, KEY).map_err(failure)?.as_chunks().0 {
        [numa, cache, quota] => {
            let [numa, cache] = [numa, cache].map(u32::from_le_bytes);
            Ok((Location { node: 0, numa, cache }, f32::from_le_bytes(quota).into()))
        }
        _ => Err(error!(Intern, "{} did not say where it is", directory.describe(peer))),
    }
}

/// Tells `engine` of the machine. The places of the node's ranks are read at the first collective.
pub(crate) fn describe(engine: &Engine, job: &dyn Job) -> Result<()> {
    let (directory, mut machine) = (Arc::clone(engine.directory()), Machine::default());
    machine.costs = costs(engine.registry())?;
    let first = directory.on_node().first().copied().filter(|_| directory.ranks_on_node() >= FEWEST_RANKS);
    if let Some(first) = first {
        // All ranks of the node must choose alike, so they take the first one's quota.
        machine.ranks_per_core = ranks_per_core(job, &directory, read(&directory, first)?.1).max(1.0);
        let places = LazyLock::new(move || {
            let place = |peer| {
                read(&directory, peer).unwrap_or_else(|cause| crate::instance::lose_peer(cause.cause())).0
            };
            directory.on_node().iter().map(|&peer| (peer, place(peer))).collect::<HashMap<_, _>>()
        });
        machine.locate = Box::new(move |peer| places[&peer]);
    }
    engine.describe_machine(machine);
    Ok(())
}

/// The algorithms that collectives choose on a machine of this [shape](Location::parse_shape), as text.
pub fn explain_collectives(registry: &Registry, shape: &str) -> Result<String> {
    let locations = Location::parse_shape(shape, false).ok_or_else(|| {
        error!(Arg, "{shape:?} is no shape: give NODESxRANKS or NODESxNUMAxCACHESxRANKS, and join unequal nodes with +")
    })?;
    Ok(coll::explain(registry, &costs(registry)?, &locations))
}
