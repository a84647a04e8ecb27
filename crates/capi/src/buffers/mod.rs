//! Buffers for buffered sends.

use std::sync::LazyLock;

use tutti_engine::{Buf, Comm, Rank, RequestId, Result, Tag, error};

use crate::arguments::Address;
use crate::communicators::Communicator;
use crate::handle::Handle;
use crate::holder::Holder;
use crate::instance::engine;
use crate::processes::Session;
use crate::send_buffer::Slot;

pub(crate) static PROCESS: LazyLock<Slot> = LazyLock::new(Slot::default);

/// Sends through the buffer of the communicator or its session, which are `slots`, or else through the process's.
pub(crate) fn send(slots: [Option<&Slot>; 2], comm: &Comm, buf: &Buf, dest: Rank, tag: Tag) -> Result<()> {
    match slots.into_iter().flatten().chain([&*PROCESS]).find_map(Slot::buffer) {
        Some(buffer) => buffer.send(comm, buf, dest, tag),
        None if dest == Rank::NULL => Ok(()),
        None => Err(error!(Buffer, "no buffer is attached: call MPI_Buffer_attach first")),
    }
}

/// The places where a communicator may have a buffer of its own.
pub(crate) fn slots_of(comm: &Communicator) -> [Option<&Slot>; 2] {
    [Some(&comm.buffer), comm.session.as_ref().map(|session| &session.buffer)]
}

/// `MPI_Buffer_attach`.
pub fn buffer_attach(buffer: Address, size: i64) -> Result<()> {
    PROCESS.attach(buffer, size)
}

/// `MPI_Buffer_detach`.
pub fn buffer_detach() -> Result<(Address, usize)> {
    PROCESS.detach()
}

/// `MPI_Buffer_flush`.
pub fn buffer_flush() -> Result<()> {
    PROCESS.flush()
}

/// `MPI_Buffer_iflush`.
pub fn buffer_iflush() -> Result<RequestId> {
    PROCESS.start_flush(&Comm::own(engine()?))
}

/// `MPI_Comm_attach_buffer`.
pub fn comm_attach_buffer(comm: &Communicator, buffer: Address, size: i64) -> Result<()> {
    comm.buffer.attach(buffer, size)
}

/// `MPI_Comm_detach_buffer`.
pub fn comm_detach_buffer(comm: &Communicator) -> Result<(Address, usize)> {
    comm.buffer.detach()
}

/// `MPI_Comm_flush_buffer`.
pub fn comm_flush_buffer(comm: &Communicator) -> Result<()> {
    comm.buffer.flush()
}

/// `MPI_Comm_iflush_buffer`.
pub fn comm_iflush_buffer(comm: &Communicator) -> Result<RequestId> {
    comm.buffer.start_flush(comm)
}

/// `MPI_Session_attach_buffer`.
pub fn session_attach_buffer(session: &Session, buffer: Address, size: i64) -> Result<()> {
    session.buffer.attach(buffer, size)
}

/// `MPI_Session_detach_buffer`.
pub fn session_detach_buffer(session: &Session) -> Result<(Address, usize)> {
    session.buffer.detach()
}

/// `MPI_Session_flush_buffer`.
pub fn session_flush_buffer(session: &Session) -> Result<()> {
    session.buffer.flush()
}

/// `MPI_Session_iflush_buffer`.
pub fn session_iflush_buffer(session: Handle<Session>) -> Result<RequestId> {
    let own = Comm::own(engine()?);
    own.set_label(Holder::from(session).label());
    session.buffer.start_flush(&own)
}
