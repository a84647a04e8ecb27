//! Communicators whose ranks have neighbours: graphs, and Cartesian grids.

use std::ops::Deref;
use std::sync::Arc;

use tutti_engine::coll::Neighbours;
use tutti_engine::topology::{Adjacency, Axis, Grid, Link, Topology, fill_dims};
use tutti_engine::{Rank, Result, error};

use crate::messages::{rank_of, somebody};
use crate::observe::Pattern;
use crate::{Comm, Data};

/// The topology of a communicator, and this rank's neighbours in it.
pub struct Shape {
    pub topology: Arc<Topology>,
    pub neighbours: Arc<Neighbours>,
}

impl Shape {
    pub fn new(topology: Arc<Topology>, me: Rank) -> Result<Self> {
        Ok(Self { neighbours: Arc::new(topology.neighbours(me)?), topology })
    }
}

/// A communicator in which each rank has neighbours. [`Comm::graph`] and [`Comm::graph_of_edges`] make one.
///
/// The nonblocking and persistent forms of its collectives are those of [`Start`](crate::Start).
///
/// ```
/// # tutti_mpi::testing::on_ranks(3);
/// use tutti_mpi::Edge;
///
/// let world = tutti_mpi::init()?;
/// let star = [1, 2].map(|from| Edge { from, to: 0, weight: 1 });
/// let graph = world.graph_of_edges(if world.rank() == 0 { &star } else { &[] })?;
/// let heard = vec![0; graph.sources().len()];
/// let (_, heard) = graph.start().neighbour_allgather(vec![world.rank()], heard)?.wait()?;
/// assert_eq!(heard.iter().sum::<usize>(), if world.rank() == 0 { 3 } else { 0 });
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
#[derive(Debug)]
pub struct Graph {
    comm: Comm,
}

/// An edge of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The rank that sends along it.
    pub from: usize,
    /// The rank that receives.
    pub to: usize,
    /// A number of the program's choosing, which both ends can read.
    pub weight: u32,
}

/// A communicator whose ranks form a grid of `N` dimensions, in row-major order. [`Comm::cart`] makes one.
///
/// As a [`Graph`], a rank has two neighbours for each dimension: the lower, then the upper. Beyond an edge there is
/// nobody, whose block is left as it is.
#[derive(Debug)]
pub struct Cart<const N: usize> {
    graph: Graph,
    grid: Grid,
}

/// Topologies. The ranks keep their numbers.
impl Comm {
    /// A communicator in which this rank receives from `sources` and sends to `destinations`. Both ends must list
    /// each edge. Collective.
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Graph> {
        let link = |&rank: &usize| {
            let rank = rank_of(rank)?;
            self.inner.group().member(rank).map(|_| Link { rank, weight: 1 })
        };
        let [sources, destinations] =
            [sources, destinations].map(|ranks| ranks.iter().map(link).collect::<Result<_>>());
        let adjacency = Adjacency { sources: sources?, destinations: destinations?, weighted: false };
        self.with_topology(Topology::Distributed(adjacency))
    }

    /// A communicator with the `edges` that all ranks give. A rank may give any edge, and not only its own. Collective.
    pub fn graph_of_edges(&self, edges: &[Edge]) -> Result<Graph> {
        let link =
            |edge: &Edge| Ok((rank_of(edge.from)?, Link { rank: rank_of(edge.to)?, weight: edge.weight }));
        let (edges, comm) = (edges.iter().map(link).collect::<Result<Vec<_>>>()?, self.turn()?);
        let exchange = || comm.engine().block_on(Adjacency::exchange(&comm, &edges, true));
        let adjacency = self.together("Comm::graph_of_edges", Pattern::Barrier, exchange)?;
        drop(comm);
        self.with_topology(Topology::Distributed(adjacency))
    }

    fn with_topology(&self, topology: Topology) -> Result<Graph> {
        let (shape, mut comm) = (Shape::new(Arc::new(topology), self.inner.rank())?, self.dup()?);
        comm.shape = Some(shape);
        Ok(Graph { comm })
    }

    /// Arranges all ranks in a grid. Each 0 in `dims` is chosen so that the grid is as square as can be. The ends of
    /// a `periodic` dimension meet. Collective.
    pub fn cart<const N: usize>(&self, mut dims: [usize; N], periodic: [bool; N]) -> Result<Cart<N>> {
        fill_dims(self.size(), &mut dims)?;
        let grid = Grid::new(
            dims.into_iter().zip(periodic).map(|(len, periodic)| Axis { len, periodic }).collect(),
        )?;
        Ok(Cart { graph: self.with_topology(Topology::Cartesian(grid.clone()))?, grid })
    }
}

impl Graph {
    fn shape(&self) -> &Shape {
        self.comm.shape.as_ref().expect("a graph is made with one")
    }

    /// The ranks that this one receives from, in the order of their blocks. `None` is beyond the edge of a grid.
    pub fn sources(&self) -> Vec<Option<usize>> {
        self.shape().neighbours.sources.iter().copied().map(somebody).collect()
    }

    /// The ranks that this one sends to, likewise.
    pub fn destinations(&self) -> Vec<Option<usize>> {
        self.shape().neighbours.destinations.iter().copied().map(somebody).collect()
    }

    /// The weights of the edges from the sources, and of those to the destinations, if the graph was given any.
    pub fn weights(&self) -> Option<[Vec<u32>; 2]> {
        let Topology::Distributed(Adjacency { sources, destinations, weighted: true }) =
            &*self.shape().topology
        else {
            return None;
        };
        Some([sources, destinations].map(|links| links.iter().map(|link| link.weight).collect()))
    }

    /// Sends `send` to every destination, and fills a block of `recv` from each source. Collective.
    pub fn neighbour_allgather<T: Data>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.blocking().neighbour_allgather(send, recv).map(drop)
    }

    /// As [`neighbour_allgather`](Self::neighbour_allgather), with blocks of as many items as `counts` say.
    pub fn neighbour_allgatherv<T: Data>(&self, send: &[T], recv: &mut [T], counts: &[usize]) -> Result<()> {
        self.blocking().neighbour_allgatherv(send, recv, counts).map(drop)
    }

    /// Sends each destination its block of `send`, and fills a block of `recv` from each source. Collective.
    pub fn neighbour_alltoall<T: Data>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.blocking().neighbour_alltoall(send, recv).map(drop)
    }

    /// As [`neighbour_alltoall`](Self::neighbour_alltoall), with blocks of as many items as the counts say.
    pub fn neighbour_alltoallv<T: Data>(
        &self,
        send: &[T],
        send_counts: &[usize],
        recv: &mut [T],
        recv_counts: &[usize],
    ) -> Result<()> {
        self.blocking().neighbour_alltoallv(send, send_counts, recv, recv_counts).map(drop)
    }
}

impl<const N: usize> Cart<N> {
    /// How many ranks lie along each dimension.
    pub fn dims(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.grid.axes()[axis].len)
    }

    /// Where this rank is.
    pub fn coords(&self) -> [usize; N] {
        self.coords_of(self.rank()).expect("every rank is in the grid")
    }

    /// Where `rank` is.
    pub fn coords_of(&self, rank: usize) -> Result<[usize; N]> {
        let coords = self.grid.coordinates(rank_of(rank)?)?;
        Ok(std::array::from_fn(|axis| coords[axis]))
    }

    /// The rank at `coords`, which wrap in periodic dimensions, unless they are beyond an edge.
    pub fn rank_at(&self, coords: [isize; N]) -> Option<usize> {
        self.grid.rank_at(&coords.map(|coordinate| coordinate as i64)).ok().map(Rank::index)
    }

    /// The ranks `distance` places down and up the dimension `axis`, or `None` beyond an edge.
    pub fn shift(&self, axis: usize, distance: i32) -> Result<[Option<usize>; 2]> {
        Ok(self.grid.shift(self.inner.rank(), axis, distance.into())?.map(somebody))
    }

    /// A communicator of the ranks that differ from this one only in the dimensions `axes`. Collective.
    pub fn sub(&self, axes: &[usize]) -> Result<Comm> {
        if let Some(axis) = axes.iter().find(|&&axis| axis >= N) {
            return Err(error!(Dims, "there is no axis {axis} in a grid of {N} dimensions"));
        }
        let remains: [bool; N] = std::array::from_fn(|axis| axes.contains(&axis));
        Ok(self.child(self.grid.sub(&*self.turn()?, &remains).0))
    }
}

impl Deref for Graph {
    type Target = Comm;

    #[inline]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}

impl<const N: usize> Deref for Cart<N> {
    type Target = Graph;

    #[inline]
    fn deref(&self) -> &Graph {
        &self.graph
    }
}
