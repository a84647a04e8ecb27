//! Partitioned communication.

use tutti_engine::{Buf, Partitions, Phase, Rank, RequestId, Result, Tag, error};

use crate::abi::Abi;
use crate::arguments::Address;
use crate::communicators::Communicator;
use crate::datatypes::{Committed, Data};
use crate::instance::engine;
use crate::requests::blame_request;

/// All the partitions as one buffer.
fn whole(buf: Address, partitions: usize, count: i64, datatype: Committed, large: bool) -> Result<Buf> {
    // The standard ABI declares this count as an `int`, and the vendors as an `MPI_Count`.
    let count = if large || Abi::current() != Abi::Standard { count } else { (count as i32).into() };
    let items = usize::try_from(count).ok().and_then(|count| count.checked_mul(partitions));
    let items = items.ok_or_else(|| error!(Count, "count is {count}, which is negative or too large"))?;
    Ok(Data::new(buf, items, datatype, "buf")?.buf())
}

/// `MPI_Psend_init`.
pub fn psend_init(
    buf: Address,
    partitions: usize,
    count: i64,
    datatype: Committed,
    dest: Rank,
    tag: Tag,
    comm: &Communicator,
    large: bool,
) -> Result<RequestId> {
    comm.psend_init(&whole(buf, partitions, count, datatype, large)?, partitions, dest, tag)
}

/// `MPI_Precv_init`.
pub fn precv_init(
    buf: Address,
    partitions: usize,
    count: i64,
    datatype: Committed,
    source: Rank,
    tag: Tag,
    comm: &Communicator,
    large: bool,
) -> Result<RequestId> {
    comm.precv_init(&whole(buf, partitions, count, datatype, large)?, partitions, source, tag)
}

fn mark_ready(request: RequestId, partitions: Result<impl Iterator<Item = isize> + Clone>) -> Result<()> {
    let marked = Partitions::of(engine()?, request).and_then(|(side, phase)| match phase {
        Phase::Inactive => Err(error!(Request, "the request has not been started")),
        _ => side.ready(request, partitions?.map(|partition| partition as usize)),
    });
    marked.inspect_err(|_| blame_request(request))
}

/// `MPI_Pready`.
pub fn pready(partition: isize, request: RequestId) -> Result<()> {
    pready_range(partition, partition, request)
}

/// `MPI_Pready_range`.
pub fn pready_range(low: isize, high: isize, request: RequestId) -> Result<()> {
    let backwards = || error!(Arg, "partition_low is {low}, which is above partition_high, {high}");
    mark_ready(request, (low <= high).then_some(low..=high).ok_or_else(backwards))
}

/// `MPI_Pready_list`.
pub fn pready_list(partitions: Vec<isize>, request: RequestId) -> Result<()> {
    mark_ready(request, Ok(partitions.iter().copied()))
}

/// `MPI_Parrived`.
pub fn parrived(request: Option<RequestId>, partition: isize) -> Result<bool> {
    let (Some(request), engine) = (request, engine()?) else { return Ok(true) };
    let arrived = Partitions::of(engine, request).and_then(|(side, phase)| {
        if side.arrived(request, partition as usize)? || phase != Phase::Active {
            return Ok(true);
        }
        engine.poll();
        side.arrived(request, partition as usize)
    });
    arrived.inspect_err(|_| blame_request(request))
}
