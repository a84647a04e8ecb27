//! Point-to-point messages.

pub mod partitioned;
pub mod probe;

use tutti_engine::{Error, Mode, Outcome, Rank, RequestId, Result, Runner, Status, Tag, error};

pub use probe::Message;

use crate::arguments::{Arg, StatusPtr};
use crate::buffers;
use crate::communicators::Communicator;
use crate::datatypes::{Data, LazyData};
use crate::handle::Handle;

/// Hands over the status, which a truncated receive has too, and then the error.
#[inline(always)]
fn report(outcome: Outcome, status: Option<StatusPtr>) -> Result<()> {
    if let Some(status) = status {
        status.write(outcome.status);
    }
    outcome.error.map_or(Ok(()), Err)
}

/// The fast path of `MPI_Send`. A negative rank or tag is beyond every valid one.
#[inline(always)]
pub fn send_at_once(buf: LazyData, dest: Arg, tag: Arg, comm: Arg) -> Option<()> {
    let (buf, comm) = (buf.usual()?, Handle::<Communicator>::usual(comm)?);
    comm.send_at_once(&buf, Rank(dest.word() as u32), Tag(tag.word() as u32)).then_some(())
}

/// `MPI_Send` and `MPI_Rsend`.
#[inline(always)]
pub fn send(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<()> {
    comm.send(&buf.buf(), dest, tag, Mode::Standard)
}

/// `MPI_Ssend`.
#[inline(always)]
pub fn ssend(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<()> {
    comm.send(&buf.buf(), dest, tag, Mode::Synchronous)
}

/// `MPI_Bsend`.
pub fn bsend(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<()> {
    buffers::send(buffers::slots_of(comm), comm, &buf.buf(), dest, tag)
}

/// The fast path of `MPI_Recv`. No message has a negative tag.
#[inline(always)]
pub fn recv_at_once(buf: LazyData, source: Arg, tag: Arg, comm: Arg, status: Arg) -> Option<()> {
    let (buf, comm) = (buf.usual()?, Handle::<Communicator>::usual(comm)?);
    let place = StatusPtr::usual(status)?;
    comm.recv_at_once(
        &buf,
        Rank(source.word() as u32),
        Tag(tag.word() as u32),
        #[inline(always)]
        |found| {
            if let Some(place) = place {
                place.write(found);
            }
        },
    )
}

/// `MPI_Recv`.
#[inline(always)]
pub fn recv(buf: Data, source: Rank, tag: Tag, comm: &Communicator, status: Option<StatusPtr>) -> Result<()> {
    report(comm.recv(&buf.buf(), source, tag), status)
}

/// `MPI_Isend` and `MPI_Irsend`.
#[inline(always)]
pub fn isend(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<RequestId> {
    comm.isend(&buf.buf(), dest, tag, Mode::Standard)
}

/// `MPI_Issend`.
#[inline(always)]
pub fn issend(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<RequestId> {
    comm.isend(&buf.buf(), dest, tag, Mode::Synchronous)
}

/// `MPI_Ibsend`.
pub fn ibsend(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<RequestId> {
    bsend(buf, dest, tag, comm)?;
    comm.completed_request()
}

/// `MPI_Irecv`.
#[inline(always)]
pub fn irecv(buf: Data, source: Rank, tag: Tag, comm: &Communicator) -> Result<RequestId> {
    comm.irecv(&buf.buf(), source, tag)
}

/// `MPI_Send_init` and `MPI_Rsend_init`.
pub fn send_init(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<RequestId> {
    comm.comm.send_init(&buf.buf(), dest, tag, Mode::Standard)
}

/// `MPI_Ssend_init`.
pub fn ssend_init(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<RequestId> {
    comm.comm.send_init(&buf.buf(), dest, tag, Mode::Synchronous)
}

/// `MPI_Bsend_init`. The buffer to use is chosen at each start.
pub fn bsend_init(buf: Data, dest: Rank, tag: Tag, comm: &Communicator) -> Result<RequestId> {
    // A request that is never started has the engine check the destination and the tag now.
    comm.engine().free(send_init(buf, dest, tag, comm)?)?;
    let (slots, own, buf) = (buffers::slots_of(comm).map(|slot| slot.cloned()), comm.comm.clone(), buf.buf());
    comm.persistent_task(Runner::Anyone, move || {
        buffers::send(slots.each_ref().map(Option::as_ref), &own, &buf, dest, tag)?;
        Ok(Box::pin(std::future::ready(Ok(Status::EMPTY))))
    })
}

/// `MPI_Recv_init`.
pub fn recv_init(buf: Data, source: Rank, tag: Tag, comm: &Communicator) -> Result<RequestId> {
    comm.recv_init(&buf.buf(), source, tag)
}

/// `MPI_Sendrecv`.
#[inline(always)]
pub fn sendrecv(
    sendbuf: Data,
    dest: Rank,
    sendtag: Tag,
    recvbuf: Data,
    source: Rank,
    recvtag: Tag,
    comm: &Communicator,
    status: Option<StatusPtr>,
) -> Result<()> {
    report(comm.sendrecv((&sendbuf.buf(), dest, sendtag), (&recvbuf.buf(), source, recvtag)), status)
}

/// `MPI_Sendrecv_replace`.
pub fn sendrecv_replace(
    buf: Data,
    dest: Rank,
    sendtag: Tag,
    source: Rank,
    recvtag: Tag,
    comm: &Communicator,
    status: Option<StatusPtr>,
) -> Result<()> {
    report(comm.sendrecv_replace(&buf.buf(), (dest, sendtag), (source, recvtag)), status)
}

/// `MPI_Isendrecv`.
pub fn isendrecv(
    sendbuf: Data,
    dest: Rank,
    sendtag: Tag,
    recvbuf: Data,
    source: Rank,
    recvtag: Tag,
    comm: &Communicator,
) -> Result<RequestId> {
    comm.isendrecv((Some(&sendbuf.buf()), dest, sendtag), (&recvbuf.buf(), source, recvtag))
}

/// `MPI_Isendrecv_replace`.
pub fn isendrecv_replace(
    buf: Data,
    dest: Rank,
    sendtag: Tag,
    source: Rank,
    recvtag: Tag,
    comm: &Communicator,
) -> Result<RequestId> {
    comm.isendrecv((None, dest, sendtag), (&buf.buf(), source, recvtag))
}

fn no_stream() -> Error {
    error!(UnsupportedOperation, "no communicator has a GPU stream")
}

/// MPICH's `MPIX_Isend_enqueue` and `MPIX_Irecv_enqueue`, which queue on the GPU stream of a communicator.
pub fn enqueue() -> Result<RequestId> {
    Err(no_stream())
}

/// MPICH's `MPIX_Waitall_enqueue`.
pub fn waitall_enqueue() -> Result<()> {
    Err(no_stream())
}
