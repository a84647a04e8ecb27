//! Probes, and receiving the messages that a matched probe has reserved.

use tutti_engine::{MessageId, Rank, RequestId, Result, Status, Tag};

use crate::arguments::{Ptr, StatusPtr};
use crate::communicators::Communicator;
use crate::datatypes::Data;
use crate::errors::blame_label;
use crate::handle::{Handle, object};
use crate::instance::engine;

/// What an `MPI_Message` names.
pub struct Message {
    id: MessageId,
    /// That of its communicator, whose error handler is in charge.
    label: u32,
}

object!(Message, Message, Message::no_process);

impl Message {
    fn no_process(_: &str) -> Result<Self> {
        Ok(Self { id: MessageId::NO_PROC, label: 0 })
    }

    fn handle(id: MessageId, comm: &Communicator) -> Result<Handle<Self>> {
        if id == MessageId::NO_PROC {
            return Handle::named("MPI_MESSAGE_NO_PROC");
        }
        Ok(Handle::new(Self { id, label: comm.label() }))
    }
}

/// `MPI_Probe`.
#[inline(always)]
pub fn probe(source: Rank, tag: Tag, comm: &Communicator) -> Result<Status> {
    comm.probe(source, tag)
}

/// `MPI_Iprobe`.
#[inline(always)]
pub fn iprobe(source: Rank, tag: Tag, comm: &Communicator) -> Result<(bool, Option<Status>)> {
    comm.iprobe(source, tag).map(|status| (status.is_some(), status))
}

/// `MPI_Mprobe`.
#[inline(always)]
pub fn mprobe(source: Rank, tag: Tag, comm: &Communicator) -> Result<(Handle<Message>, Status)> {
    let (id, status) = comm.mprobe(source, tag)?;
    Ok((Message::handle(id, comm)?, status))
}

/// `MPI_Improbe`.
#[inline(always)]
pub fn improbe(
    source: Rank,
    tag: Tag,
    comm: &Communicator,
) -> Result<(bool, Option<Handle<Message>>, Option<Status>)> {
    Ok(match comm.improbe(source, tag)? {
        Some((id, status)) => (true, Some(Message::handle(id, comm)?), Some(status)),
        None => (false, None, None),
    })
}

/// `MPI_Mrecv`.
#[inline(always)]
pub fn mrecv(buf: Data, message: Ptr<Handle<Message>>, status: Option<StatusPtr>) -> Result<()> {
    let Message { id, label } = *message.get()?;
    message.free()?;
    super::report(engine()?.mrecv(&buf.buf(), id), status).inspect_err(|_| blame_label(label))
}

/// `MPI_Imrecv`.
pub fn imrecv(buf: Data, message: Ptr<Handle<Message>>) -> Result<RequestId> {
    let Message { id, label } = *message.get()?;
    message.free()?;
    engine()?.imrecv(&buf.buf(), id).inspect_err(|_| blame_label(label))
}
