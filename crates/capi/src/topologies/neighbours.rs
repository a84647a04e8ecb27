//! The neighbourhood collectives.

use std::sync::Arc;

use tutti_engine::Result;
use tutti_engine::coll::{Blocks, NeighbourExchange, Neighbours};

use super::topology;
use crate::arguments::{Address, Form, Lazy, Ptr};
use crate::collectives::layout::{Listing, Types, even};
use crate::collectives::{Started, launch};
use crate::communicators::Communicator;
use crate::datatypes::{Committed, Data, LazyData};

#[cold]
fn find_neighbours(comm: &Communicator) -> Result<&Arc<Neighbours>> {
    let found = topology(comm)?.neighbours(comm.rank())?;
    Ok(comm.neighbours.get_or_init(|| found.into()))
}

/// `send` and `receive` give the blocks for so many neighbours. Where there are none, their arguments mean nothing.
#[inline(always)]
fn exchange(
    form: Form,
    comm: &Communicator,
    send: impl FnOnce(usize) -> Result<Blocks>,
    receive: impl FnOnce(usize) -> Result<Blocks>,
) -> Started {
    let neighbours = Arc::clone(comm.neighbours.get().map_or_else(|| find_neighbours(comm), Ok)?);
    let (destinations, sources) = (neighbours.destinations.len(), neighbours.sources.len());
    let send = if destinations == 0 { Blocks::NONE } else { send(destinations)? };
    let receive = if sources == 0 { Blocks::NONE } else { receive(sources)? };
    launch(form, comm, NeighbourExchange { neighbours, send, receive })
}

#[inline(always)]
fn same(data: Data) -> Blocks {
    Blocks::Same(data.buf())
}

/// `MPI_Neighbor_allgather`.
#[inline(always)]
pub fn neighbor_allgather(form: Form, comm: &Communicator, sendbuf: LazyData, recvbuf: LazyData) -> Started {
    exchange(
        form,
        comm,
        |_| sendbuf.get_inline().map(same),
        |count| even(recvbuf.get_inline()?, count, "recvbuf"),
    )
}

/// `MPI_Neighbor_allgatherv`.
#[inline(always)]
pub fn neighbor_allgatherv(
    form: Form,
    comm: &Communicator,
    sendbuf: LazyData,
    recvbuf: Address,
    recvcounts: Ptr<usize>,
    displs: Ptr<isize>,
    recvtype: Lazy<Committed>,
) -> Started {
    let receive = Listing::receive(recvbuf, recvcounts, displs, Types::Common(recvtype));
    exchange(form, comm, |_| sendbuf.get_inline().map(same), |count| receive.blocks(count))
}

/// `MPI_Neighbor_alltoall`.
#[inline(always)]
pub fn neighbor_alltoall(form: Form, comm: &Communicator, sendbuf: LazyData, recvbuf: LazyData) -> Started {
    let send = |count| even(sendbuf.get_inline()?, count, "sendbuf");
    exchange(form, comm, send, |count| even(recvbuf.get_inline()?, count, "recvbuf"))
}

/// `MPI_Neighbor_alltoallv`.
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
#[inline(always)]
pub fn neighbor_alltoallv(
    form: Form,
    comm: &Communicator,
    sendbuf: Address,
    sendcounts: Ptr<usize>,
    sdispls: Ptr<isize>,
    sendtype: Lazy<Committed>,
    recvbuf: Address,
    recvcounts: Ptr<usize>,
    rdispls: Ptr<isize>,
    recvtype: Lazy<Committed>,
) -> Started {
    let send = Listing::send(sendbuf, sendcounts, sdispls, Types::Common(sendtype));
    let receive = Listing::receive(recvbuf, recvcounts, rdispls, Types::Common(recvtype));
    exchange(form, comm, |count| send.blocks(count), |count| receive.blocks(count))
}

/// `MPI_Neighbor_alltoallw`.
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
#[inline(always)]
pub fn neighbor_alltoallw(
    form: Form,
    comm: &Communicator,
    sendbuf: Address,
    sendcounts: Ptr<usize>,
    sdispls: Ptr<isize>,
    sendtypes: Ptr<Committed>,
    recvbuf: Address,
    recvcounts: Ptr<usize>,
    rdispls: Ptr<isize>,
    recvtypes: Ptr<Committed>,
) -> Started {
    let send = Listing::send(sendbuf, sendcounts, sdispls, Types::Each(sendtypes));
    let receive = Listing::receive(recvbuf, recvcounts, rdispls, Types::Each(recvtypes));
    exchange(form, comm, |count| send.blocks(count), |count| receive.blocks(count))
}
