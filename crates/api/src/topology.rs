//! Communicators whose ranks have neighbours: graphs, and Cartesian grids.

use std::ops::Deref;
use std::sync::Arc;

use tutti_engine::coll::{Blocks, NeighbourExchange, Neighbours};
use tutti_engine::topology::{Axis, Grid, Topology, fill_dims};
use tutti_engine::{Rank, Result, error};

use crate::collectives::require_len;
use crate::data::packed_size;
use crate::messages::{rank_of, somebody};
use crate::observe::Pattern;
use crate::{Comm, Data};

/// A communicator in which each rank has neighbours. [`Comm::graph`] makes one.
#[derive(Debug)]
pub struct Graph {
    comm: Comm,
    neighbours: Arc<Neighbours>,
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
        let member =
            |&rank: &usize| rank_of(rank).and_then(|rank| self.inner.group().member(rank).map(|_| rank));
        let [sources, destinations] =
            [sources, destinations].map(|ranks| ranks.iter().map(member).collect::<Result<_>>());
        let neighbours = Neighbours { sources: sources?, destinations: destinations?, paired: false };
        Ok(Graph { comm: self.dup()?, neighbours: Arc::new(neighbours) })
    }

    /// Arranges all ranks in a grid. Each 0 in `dims` is chosen so that the grid is as square as can be. The ends of
    /// a `periodic` dimension meet. Collective.
    pub fn cart<const N: usize>(&self, mut dims: [usize; N], periodic: [bool; N]) -> Result<Cart<N>> {
        fill_dims(self.size(), &mut dims)?;
        let grid = Grid::new(
            dims.into_iter().zip(periodic).map(|(len, periodic)| Axis { len, periodic }).collect(),
        )?;
        let neighbours = Topology::Cartesian(grid.clone()).neighbours(self.inner.rank())?;
        Ok(Cart { graph: Graph { comm: self.dup()?, neighbours: Arc::new(neighbours) }, grid })
    }
}

impl Graph {
    /// Sends `each` items to every destination, and receives as many from every source.
    fn exchange<T: Data>(&self, send: &[T], recv: &mut [T], each: usize, same: bool) -> Result<()> {
        require_len("recv", recv.len(), self.neighbours.sources.len(), each)?;
        let even = |whole| Blocks::Even { whole, each: each * packed_size::<T>() };
        let name = if same { "Graph::neighbour_allgather" } else { "Graph::neighbour_alltoall" };
        self.comm.perform((name, Pattern::Neighbours), (send, recv), |it| {
            let send = if same { Blocks::Same(it.send()) } else { even(it.send()) };
            Ok(NeighbourExchange { neighbours: self.neighbours.clone(), send, receive: even(it.recv()) })
        })
    }

    /// Sends `send` to every destination, and fills a block of `recv` from each source. Collective.
    pub fn neighbour_allgather<T: Data>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.exchange(send, recv, send.len(), true)
    }

    /// Sends each destination its block of `send`, and fills a block of `recv` from each source. Collective.
    pub fn neighbour_alltoall<T: Data>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        let Neighbours { sources, destinations, .. } = &*self.neighbours;
        let each = send.len().checked_div(destinations.len()).or(recv.len().checked_div(sources.len()));
        require_len("send", send.len(), destinations.len(), each.unwrap_or_default())?;
        self.exchange(send, recv, each.unwrap_or_default(), false)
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
        Ok(Comm::new(self.grid.sub(&*self.turn()?, &remains).0))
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
