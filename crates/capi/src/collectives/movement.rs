//! The collectives that move data without combining it.

use tutti_engine::coll::{Allgather, Alltoall, Bcast, Blocks, Gather, Scatter};
use tutti_engine::{Buf, Result};

use super::layout::{Listing, Types, even};
use super::{Part, Started, aliased, in_place, launch};
use crate::arguments::{Address, Form, Lazy, Ptr, Root};
use crate::communicators::Communicator;
use crate::datatypes::{Committed, Data, LazyData};

/// `MPI_Bcast`.
#[inline(always)]
pub fn bcast(form: Form, comm: &Communicator, buffer: LazyData, root: Root) -> Started {
    let part = Part::of(comm, root)?;
    let buf = if part.is_root || part.has_data { buffer.get_inline()?.buf() } else { Buf::EMPTY };
    launch(form, comm, Bcast { buf, root: part.root })
}

/// The arguments of a gather or a scatter: this rank's own block, and at the root, `all` the blocks.
#[inline(always)]
fn rooted(
    comm: &Communicator,
    root: Root,
    own: LazyData,
    all: impl FnOnce(usize) -> Result<Blocks>,
) -> Result<(Option<Buf>, Blocks, tutti_engine::coll::Root)> {
    let part = Part::of(comm, root)?;
    let own = part.own(own)?;
    let all = if part.is_root { all(comm.peers().size())? } else { Blocks::NONE };
    if let Some(own) = own.as_ref().filter(|_| part.is_root) {
        aliased(own, &all.get(comm.rank().index()))?;
    }
    Ok((own, all, part.root))
}

/// `MPI_Gather`.
#[inline(always)]
pub fn gather(form: Form, comm: &Communicator, sendbuf: LazyData, recvbuf: LazyData, root: Root) -> Started {
    let (own, all, root) =
        rooted(comm, root, sendbuf, |ranks| even(recvbuf.get_inline()?, ranks, "recvbuf"))?;
    launch(form, comm, Gather { own, all, root, even: true })
}

/// `MPI_Gatherv`.
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
#[inline(always)]
pub fn gatherv(
    form: Form,
    comm: &Communicator,
    sendbuf: LazyData,
    recvbuf: Address,
    recvcounts: Ptr<usize>,
    displs: Ptr<isize>,
    recvtype: Lazy<Committed>,
    root: Root,
) -> Started {
    let listing = Listing::receive(recvbuf, recvcounts, displs, Types::Common(recvtype));
    let (own, all, root) = rooted(comm, root, sendbuf, |ranks| listing.blocks(ranks))?;
    launch(form, comm, Gather { own, all, root, even: false })
}

/// `MPI_Scatter`.
#[inline(always)]
pub fn scatter(form: Form, comm: &Communicator, sendbuf: LazyData, recvbuf: LazyData, root: Root) -> Started {
    let (own, all, root) =
        rooted(comm, root, recvbuf, |ranks| even(sendbuf.get_inline()?, ranks, "sendbuf"))?;
    launch(form, comm, Scatter { own, all, root, even: true })
}

/// `MPI_Scatterv`.
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
#[inline(always)]
pub fn scatterv(
    form: Form,
    comm: &Communicator,
    sendbuf: Address,
    sendcounts: Ptr<usize>,
    displs: Ptr<isize>,
    sendtype: Lazy<Committed>,
    recvbuf: LazyData,
    root: Root,
) -> Started {
    let listing = Listing::send(sendbuf, sendcounts, displs, Types::Common(sendtype));
    let (own, all, root) = rooted(comm, root, recvbuf, |ranks| listing.blocks(ranks))?;
    launch(form, comm, Scatter { own, all, root, even: false })
}

#[inline(always)]
fn gather_to_all(form: Form, comm: &Communicator, sendbuf: LazyData, all: Blocks) -> Started {
    let own = if in_place(comm, sendbuf) { None } else { Some(sendbuf.get_inline()?.buf()) };
    if let Some(own) = own.as_ref().filter(|_| comm.remote_group().is_none()) {
        aliased(own, &all.get(comm.rank().index()))?;
    }
    launch(form, comm, Allgather { own, all })
}

/// `MPI_Allgather`.
#[inline(always)]
pub fn allgather(form: Form, comm: &Communicator, sendbuf: LazyData, recvbuf: Data) -> Started {
    gather_to_all(form, comm, sendbuf, even(recvbuf, comm.peers().size(), "recvbuf")?)
}

/// `MPI_Allgatherv`.
#[inline(always)]
pub fn allgatherv(
    form: Form,
    comm: &Communicator,
    sendbuf: LazyData,
    recvbuf: Address,
    recvcounts: Ptr<usize>,
    displs: Ptr<isize>,
    recvtype: Lazy<Committed>,
) -> Started {
    let listing = Listing::receive(recvbuf, recvcounts, displs, Types::Common(recvtype));
    gather_to_all(form, comm, sendbuf, listing.blocks(comm.peers().size())?)
}

/// `MPI_Alltoall`.
#[inline(always)]
pub fn alltoall(form: Form, comm: &Communicator, sendbuf: LazyData, recvbuf: Data) -> Started {
    let (ranks, mut send) = (comm.peers().size(), None);
    if !in_place(comm, sendbuf) {
        let first = sendbuf.get_inline()?;
        if first.address != recvbuf.address || !aliased(&first.buf(), &recvbuf.buf())? {
            send = Some(even(first, ranks, "sendbuf")?);
        }
    }
    launch(form, comm, Alltoall { send, receive: even(recvbuf, ranks, "recvbuf")? })
}

#[inline(always)]
fn exchange_listed(form: Form, comm: &Communicator, send: &Listing, receive: &Listing) -> Started {
    let (ranks, intra) = (comm.peers().size(), comm.remote_group().is_none());
    let receive = receive.blocks(ranks)?;
    let send = if send.buffer.is_in_place() && intra { None } else { Some(send.blocks(ranks)?) };
    let me = comm.rank().index();
    if let Some(blocks) = send.as_ref().filter(|_| intra)
        && (0..ranks).all(|rank| blocks.get(rank).location() == receive.get(rank).location())
    {
        aliased(&blocks.get(me), &receive.get(me))?;
    }
    launch(form, comm, Alltoall { send, receive })
}

/// `MPI_Alltoallv`.
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
#[inline(always)]
pub fn alltoallv(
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
    exchange_listed(form, comm, &send, &receive)
}

/// `MPI_Alltoallw`.
#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
#[inline(always)]
pub fn alltoallw(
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
    exchange_listed(form, comm, &send, &receive)
}
