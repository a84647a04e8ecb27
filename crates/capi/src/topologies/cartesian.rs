//! Cartesian topologies.

use tutti_engine::topology::{Axis, Grid, fill_dims};
use tutti_engine::{Rank, Result, error};

use super::{Topology, child, topology};
use crate::arguments::Ptr;
use crate::communicators::Communicator;
use crate::handle::Handle;

fn grid(comm: &Communicator) -> Result<&Grid> {
    match topology(comm)? {
        Topology::Cartesian(grid) => Ok(grid),
        _ => Err(error!(Topology, "the topology of comm is not Cartesian")),
    }
}

/// The grid of `comm`, if arrays of `maxdims` can describe it.
fn grid_within(comm: &Communicator, maxdims: usize) -> Result<&Grid> {
    let grid = grid(comm)?;
    match grid.axes().len() {
        dims if dims > maxdims => {
            Err(error!(Arg, "maxdims is {maxdims}, but the grid has {dims} dimensions"))
        }
        _ => Ok(grid),
    }
}

fn new_grid(dims: Vec<usize>, periods: Vec<bool>) -> Result<Grid> {
    Grid::new(dims.into_iter().zip(periods).map(|(len, periodic)| Axis { len, periodic }).collect())
}

/// `MPI_Dims_create`.
pub fn dims_create(nnodes: usize, ndims: usize, dims: Ptr<usize>) -> Result<()> {
    let mut lengths = dims.read(ndims)?;
    fill_dims(nnodes, &mut lengths)?;
    dims.write(lengths)
}

/// `MPI_Cart_create`.
pub fn cart_create(
    comm_old: &Communicator,
    dims: Vec<usize>,
    periods: Vec<bool>,
) -> Result<Option<Handle<Communicator>>> {
    let grid = new_grid(dims, periods)?;
    Ok(comm_old.first_ranks(grid.size())?.map(|comm| child(comm_old, comm, Topology::Cartesian(grid))))
}

/// `MPI_Cart_map`.
pub fn cart_map(comm: &Communicator, dims: Vec<usize>, periods: Vec<bool>) -> Result<Option<Rank>> {
    comm.place_among(new_grid(dims, periods)?.size())
}

/// `MPI_Cart_sub`.
pub fn cart_sub(comm: &Communicator, remain_dims: Ptr<bool>) -> Result<Handle<Communicator>> {
    let grid = grid(comm)?;
    let (part, subgrid) = grid.sub(comm, &remain_dims.read(grid.axes().len())?);
    Ok(child(comm, part, Topology::Cartesian(subgrid)))
}

/// `MPI_Cartdim_get`.
pub fn cartdim_get(comm: &Communicator) -> Result<usize> {
    Ok(grid(comm)?.axes().len())
}

/// `MPI_Cart_get`.
pub fn cart_get(
    comm: &Communicator,
    maxdims: usize,
    dims: Ptr<usize>,
    periods: Ptr<bool>,
    coords: Ptr<usize>,
) -> Result<()> {
    let grid = grid_within(comm, maxdims)?;
    dims.write(grid.axes().iter().map(|axis| axis.len))?;
    periods.write(grid.axes().iter().map(|axis| axis.periodic))?;
    coords.write(grid.coordinates(comm.rank())?)
}

/// `MPI_Cart_coords`.
pub fn cart_coords(comm: &Communicator, rank: Rank, maxdims: usize, coords: Ptr<usize>) -> Result<()> {
    coords.write(grid_within(comm, maxdims)?.coordinates(rank)?)
}

/// `MPI_Cart_rank`.
pub fn cart_rank(comm: &Communicator, coords: Ptr<i64>) -> Result<Rank> {
    let grid = grid(comm)?;
    grid.rank_at(&coords.read(grid.axes().len())?)
}

/// `MPI_Cart_shift`.
pub fn cart_shift(comm: &Communicator, direction: usize, disp: i64) -> Result<(Rank, Rank)> {
    grid(comm)?.shift(comm.rank(), direction, disp).map(Into::into)
}
