//! Graph and distributed-graph topologies.

use std::iter::repeat_n;

use tutti_engine::topology::{Adjacency, Graph, Link};
use tutti_engine::{Rank, Result, error};

use super::{Topology, child, topology};
use crate::abi::constants::{UNWEIGHTED, WEIGHTS_EMPTY};
use crate::arguments::Ptr;
use crate::communicators::Communicator;
use crate::handle::Handle;
use crate::info::Hints;

fn graph(comm: &Communicator) -> Result<&Graph> {
    match topology(comm)? {
        Topology::Graph(graph) => Ok(graph),
        _ => Err(error!(Topology, "the topology of comm is not a graph")),
    }
}

fn new_graph(index: Vec<usize>, edges: Ptr<Rank>) -> Result<Graph> {
    let edges = edges.read(index.last().copied().unwrap_or(0))?;
    Graph::new(index, edges)
}

/// `MPI_Graph_create`.
pub fn graph_create(
    comm_old: &Communicator,
    index: Vec<usize>,
    edges: Ptr<Rank>,
) -> Result<Option<Handle<Communicator>>> {
    let graph = new_graph(index, edges)?;
    Ok(comm_old.first_ranks(graph.ends().len())?.map(|comm| child(comm_old, comm, Topology::Graph(graph))))
}

/// `MPI_Graph_map`.
pub fn graph_map(comm: &Communicator, index: Vec<usize>) -> Result<Option<Rank>> {
    comm.place_among(index.len())
}

/// `MPI_Graphdims_get`.
pub fn graphdims_get(comm: &Communicator) -> Result<(usize, usize)> {
    graph(comm).map(|graph| (graph.ends().len(), graph.edges().len()))
}

/// `MPI_Graph_get`.
pub fn graph_get(
    comm: &Communicator,
    maxindex: usize,
    maxedges: usize,
    index: Ptr<usize>,
    edges: Ptr<Rank>,
) -> Result<()> {
    let graph = graph(comm)?;
    index.write(graph.ends().iter().copied().take(maxindex))?;
    edges.write(graph.edges().iter().copied().take(maxedges))
}

/// `MPI_Graph_neighbors_count`.
pub fn graph_neighbors_count(comm: &Communicator, rank: Rank) -> Result<usize> {
    Ok(graph(comm)?.neighbours(rank)?.len())
}

/// `MPI_Graph_neighbors`.
pub fn graph_neighbors(
    comm: &Communicator,
    rank: Rank,
    maxneighbors: usize,
    neighbors: Ptr<Rank>,
) -> Result<()> {
    neighbors.write(graph(comm)?.neighbours(rank)?.iter().copied().take(maxneighbors))
}

fn adjacency(comm: &Communicator) -> Result<&Adjacency> {
    match topology(comm)? {
        Topology::Distributed(adjacency) => Ok(adjacency),
        _ => Err(error!(Topology, "the topology of comm is not a distributed graph")),
    }
}

fn links(ranks: Vec<Rank>, weights: Ptr<u32>) -> Result<Vec<Link>> {
    if weights.is(WEIGHTS_EMPTY) && !ranks.is_empty() {
        return Err(error!(Arg, "the weights are MPI_WEIGHTS_EMPTY, but there are {} edges", ranks.len()));
    }
    let weights = if weights.is(UNWEIGHTED) { vec![1; ranks.len()] } else { weights.read(ranks.len())? };
    Ok(ranks.into_iter().zip(weights).map(|(rank, weight)| Link { rank, weight }).collect())
}

fn distributed(parent: &Communicator, adjacency: Adjacency, info: &Hints) -> Handle<Communicator> {
    let comm = child(parent, parent.dup(), Topology::Distributed(adjacency));
    comm.take_hints(info);
    comm
}

/// `MPI_Dist_graph_create_adjacent`.
pub fn dist_graph_create_adjacent(
    comm_old: &Communicator,
    sources: Vec<Rank>,
    sourceweights: Ptr<u32>,
    destinations: Vec<Rank>,
    destweights: Ptr<u32>,
    info: Hints,
) -> Result<Handle<Communicator>> {
    comm_old.require_intra()?;
    let adjacency = Adjacency {
        sources: links(sources, sourceweights)?,
        destinations: links(destinations, destweights)?,
        weighted: !sourceweights.is(UNWEIGHTED) && !destweights.is(UNWEIGHTED),
    };
    adjacency.check(comm_old)?;
    Ok(distributed(comm_old, adjacency, &info))
}

/// `MPI_Dist_graph_create`.
pub fn dist_graph_create(
    comm_old: &Communicator,
    sources: Vec<Rank>,
    degrees: Vec<usize>,
    destinations: Ptr<Rank>,
    weights: Ptr<u32>,
    info: Hints,
) -> Result<Handle<Communicator>> {
    let ends = links(destinations.read(degrees.iter().sum())?, weights)?;
    let starts = sources.into_iter().zip(degrees).flat_map(|(source, degree)| repeat_n(source, degree));
    let edges: Vec<_> = starts.zip(ends).collect();
    let adjacency =
        comm_old.engine().block_on(Adjacency::exchange(comm_old, &edges, !weights.is(UNWEIGHTED)))?;
    Ok(distributed(comm_old, adjacency, &info))
}

/// `MPI_Dist_graph_neighbors_count`.
pub fn dist_graph_neighbors_count(comm: &Communicator) -> Result<(usize, usize, bool)> {
    adjacency(comm).map(|own| (own.sources.len(), own.destinations.len(), own.weighted))
}

/// `MPI_Dist_graph_neighbors`.
pub fn dist_graph_neighbors(
    comm: &Communicator,
    maxindegree: usize,
    sources: Ptr<Rank>,
    sourceweights: Ptr<u32>,
    maxoutdegree: usize,
    destinations: Ptr<Rank>,
    destweights: Ptr<u32>,
) -> Result<()> {
    let own = adjacency(comm)?;
    let write = |links: &[Link], most: usize, ranks: Ptr<Rank>, weights: Ptr<u32>| {
        let links = &links[..links.len().min(most)];
        if own.weighted && !weights.is(UNWEIGHTED) && !weights.is(WEIGHTS_EMPTY) {
            weights.write(links.iter().map(|link| link.weight))?;
        }
        ranks.write(links.iter().map(|link| link.rank))
    };
    write(&own.sources, maxindegree, sources, sourceweights)?;
    write(&own.destinations, maxoutdegree, destinations, destweights)
}
