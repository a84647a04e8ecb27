//! Parts of multidimensional arrays: subarrays, and one process's share of a distributed array.

use crate::error::{narrow, require};
use crate::layout::Draft;
use crate::{Datatype, Result};

/// Which dimension of an array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// One dimension of a subarray.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// Items in the whole array.
    pub size: i64,
    /// Items in the subarray.
    pub subsize: i64,
    /// The index of the subarray's first item.
    pub start: i64,
}

/// How a dimension is dealt out to processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distribution {
    /// One block each.
    Block,
    /// Blocks in turn.
    Cyclic,
    /// Not at all.
    None,
}

/// One dimension of a distributed array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    /// Items in the whole array.
    pub size: i64,
    /// How they are dealt out.
    pub distribution: Distribution,
    /// Items in a block; `None` is `MPI_DISTRIBUTE_DFLT_DARG`.
    pub argument: Option<i64>,
    /// Processes along this dimension of the grid.
    pub processes: i64,
}

/// Builds an array from its fastest dimension outwards. `select` gets a dimension's index, one
/// slice of it and the bytes between slices, and returns the chosen slices.
fn nest(
    (dimensions, size): (usize, impl Fn(usize) -> i64),
    order: Order,
    old: &Datatype,
    select: impl Fn(usize, Draft, i128) -> Result<Draft>,
) -> Result<Draft> {
    require!(dimensions > 0, "an array needs at least one dimension");
    let (mut draft, mut stride) = (old.draft(), old.extent() as i128);
    for step in 0..dimensions {
        let index = if order == Order::C { dimensions - 1 - step } else { step };
        require!(
            size(index) > 0,
            "the array's size in dimension {index} is {}, which is not positive",
            size(index)
        );
        draft = select(index, draft, stride)?;
        stride = narrow(stride * size(index) as i128)? as i128;
    }
    draft.resized(0, stride)
}

pub(crate) fn subarray(dimensions: &[Dimension], order: Order, old: &Datatype) -> Result<Draft> {
    nest((dimensions.len(), |index: usize| dimensions[index].size), order, old, |index, slice, stride| {
        let Dimension { size, subsize, start } = dimensions[index];
        require!(
            (0..=size).contains(&subsize) && (0..=size - subsize).contains(&start),
            "in dimension {index}, {subsize} items from index {start} do not fit in the array's {size}"
        );
        slice.repeated(subsize as usize, stride)?.shifted(start as i128 * stride)
    })
}

impl Spread {
    fn block_length(&self, index: usize) -> Result<i128> {
        let (size, processes) = (self.size as i128, self.processes as i128);
        let length = match (self.distribution, self.argument) {
            (Distribution::None, _) => size,
            (_, Some(length)) => length.into(),
            (Distribution::Block, None) => (size + processes - 1) / processes,
            (Distribution::Cyclic, None) => 1,
        };
        require!(length > 0, "the block length in dimension {index} is {length}, which is not positive");
        require!(
            self.distribution != Distribution::Block || length * processes >= size,
            "in dimension {index}, {processes} blocks of {length} do not cover {size} items"
        );
        Ok(length)
    }
}

pub(crate) fn darray(
    size: i64,
    rank: i64,
    dimensions: &[Spread],
    order: Order,
    old: &Datatype,
) -> Result<Draft> {
    require!((0..size).contains(&rank), "rank {rank} is not one of {size} processes");
    let grid =
        dimensions.iter().try_fold(1i64, |all, each| all.checked_mul(each.processes).filter(|&all| all > 0));
    require!(grid == Some(size), "the process grid does not have {size} processes");
    nest((dimensions.len(), |index: usize| dimensions[index].size), order, old, |index, slice, stride| {
        let spread = &dimensions[index];
        // The process grid is row-major, whatever the array's order.
        let faster: i64 = dimensions[index + 1..].iter().map(|each| each.processes).product();
        let coordinate = (rank / faster % spread.processes) as i128;
        let length = spread.block_length(index)?;
        let (first, cycle) = (coordinate * length, spread.processes as i128 * length);
        let left = (spread.size as i128 - first).max(0);
        let blocks = if left < length { 0 } else { (left - length) / cycle + 1 };
        let tail = (left - blocks * cycle).max(0);
        let run = |count: i128, length: i128, from: i128| {
            if count == 0 || length == 0 {
                return Ok(Draft::EMPTY);
            }
            let step = if count == 1 { 0 } else { cycle * stride };
            slice
                .clone()
                .repeated(length as usize, stride)?
                .repeated(count as usize, step)?
                .shifted(from * stride)
        };
        Draft::joined([run(blocks, length, first), run(1, tail, first + blocks * cycle)].into_iter())
    })
}
