//! Probing: looking at a message before receiving it, and reserving it for one receive.

use std::future::poll_fn;
use std::task::Poll;

use crate::request::SHARD_BITS;
use crate::shard::Receive;
use crate::{
    Buf, Channel, Comm, Engine, Outcome, Pending, Phase, Rank, RequestId, Result, Status, Tag, error,
};

/// Names a message that a matched probe has reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId {
    /// Its number, or `None` for `MPI_MESSAGE_NO_PROC`.
    number: Option<u32>,
    label: u32,
}

impl MessageId {
    /// What probing `MPI_PROC_NULL` finds.
    pub const NO_PROC: Self = Self { number: None, label: 0 };
}

/// What one look for a message finds.
enum Sight {
    Message(MessageId, Status),
    /// The message was sent after the barrier that the caller asked about.
    AfterBarrier,
    Nothing,
}

impl Sight {
    fn message(self) -> Option<(MessageId, Status)> {
        if let Self::Message(id, status) = self { Some((id, status)) } else { None }
    }
}

impl Comm {
    /// One look by a probe that does not block. See [`barrier_order`](crate::barrier_order).
    fn look_in_order(&self, source: Rank, tag: Tag, reserve: bool) -> Result<Option<(MessageId, Status)>> {
        match self.look_before(self.barrier_order.awaited(), source, tag, reserve)? {
            Sight::AfterBarrier if !self.barrier_order.passes_over(self.engine()) => {
                self.look(source, tag, reserve)
            }
            sight => Ok(sight.message()),
        }
    }

    fn look_twice(&self, source: Rank, tag: Tag, reserve: bool) -> Result<Option<(MessageId, Status)>> {
        let first = self.look_before(self.barrier_order.awaited(), source, tag, reserve)?;
        if let Some(found) = first.message() {
            return Ok(Some(found));
        }
        self.engine().poll_for(Some(&|| crate::Envelope { context: self.context(), source, tag }));
        self.look_in_order(source, tag, reserve)
    }

    /// `MPI_Iprobe`.
    pub fn iprobe(&self, source: Rank, tag: Tag) -> Result<Option<Status>> {
        match self.probe_direct(source, tag, 0) {
            Some((status, left)) if self.barrier_order.awaited() != Some(left) => Ok(Some(status)),
            _ => Ok(self.look_twice(source, tag, false)?.map(|(_, status)| status)),
        }
    }

    /// `MPI_Improbe`.
    pub fn improbe(&self, source: Rank, tag: Tag) -> Result<Option<(MessageId, Status)>> {
        self.look_twice(source, tag, true)
    }
}

impl Channel {
    /// The fast path. No message has an invalid tag.
    #[inline]
    fn probe_direct(&self, source: Rank, tag: Tag, spins: u32) -> Option<(Status, u8)> {
        let (from, pattern) =
            (self.peers().get(source)?, crate::Envelope { context: self.context(), source, tag });
        self.shard.if_owner(|shard| shard.probe_direct(from, &pattern, spins))
    }

    fn look_before(&self, barrier: Option<u8>, source: Rank, tag: Tag, reserve: bool) -> Result<Sight> {
        let Some(pattern) = self.pattern(source, tag)? else {
            return Ok(Sight::Message(MessageId::NO_PROC, Status::NULL));
        };
        let name =
            |id| MessageId { number: Some(id << SHARD_BITS | self.shard_number as u32), label: self.label() };
        let mut shard = self.shard.lock();
        shard.state.faults.require_open(pattern.context)?;
        match shard.find(&pattern) {
            Some((_, left)) if barrier == Some(left) => Ok(Sight::AfterBarrier),
            Some((id, _)) => Ok(Sight::Message(name(id), shard.probe(id, reserve))),
            None if shard.state.faults.any => shard
                .state
                .faults
                .check_receive(&pattern)
                .map(|()| Sight::Nothing)
                .map_err(crate::failures::for_good),
            None => Ok(Sight::Nothing),
        }
    }

    fn look(&self, source: Rank, tag: Tag, reserve: bool) -> Result<Option<(MessageId, Status)>> {
        self.look_before(None, source, tag, reserve).map(Sight::message)
    }

    fn look_until_found(&self, source: Rank, tag: Tag, reserve: bool) -> Result<(MessageId, Status)> {
        let home = self.shard_number..self.shard_number + 1;
        let pattern = crate::Envelope { context: self.context(), source, tag };
        if let Some(found) = self.look(source, tag, reserve)? {
            return Ok(found);
        }
        self.engine().spin_in(&self.shard, |shard| shard.find(&pattern));
        let awaited = crate::Awaited::Message(pattern);
        self.engine().wait_for(awaited, home, || self.look(source, tag, reserve).transpose())
    }

    /// `MPI_Probe`.
    pub fn probe(&self, source: Rank, tag: Tag) -> Result<Status> {
        match self.probe_direct(source, tag, self.engine().policy.direct_spins) {
            Some((status, _)) => Ok(status),
            None => Ok(self.look_until_found(source, tag, false)?.1),
        }
    }

    /// `MPI_Mprobe`.
    pub fn mprobe(&self, source: Rank, tag: Tag) -> Result<(MessageId, Status)> {
        self.look_until_found(source, tag, true)
    }

    /// `MPI_Mprobe`, as a future. It is woken by every unexpected message, so it is not for busy paths.
    pub async fn mprobe_async(&self, source: Rank, tag: Tag) -> Result<(MessageId, Status)> {
        poll_fn(|context| {
            self.shard.lock().wake_on_arrival(context.waker());
            self.look(source, tag, true).transpose().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Receives a message of any length, that was sent from initialised bytes.
    pub async fn recv_vec(&self, source: Rank, tag: Tag) -> Result<(Vec<u8>, Status)> {
        let (message, status) = self.mprobe_async(source, tag).await?;
        let mut bytes = vec![0; status.bytes];
        // SAFETY: this future owns the bytes, and its receive is dropped before they are.
        let buf = unsafe { Buf::bytes(bytes.as_mut_ptr(), bytes.len()) };
        Pending::new(self.engine(), self.engine().imrecv(&buf, message)).await?;
        Ok((bytes, status))
    }
}

impl Engine {
    /// `MPI_Imrecv`.
    pub fn imrecv(&self, buf: &Buf, message: MessageId) -> Result<RequestId> {
        let Some(number) = message.number else {
            return self
                .open_request(message.label)
                .inspect(|&request| self.complete(request, Status::NULL.into()));
        };
        let (id, mut shard) = (number >> SHARD_BITS, self.shard_of(RequestId(number))?.lock());
        if !shard.is_reserved(id) {
            return Err(error!(Request, "the message has been received already"));
        }
        let request = shard.state.requests.make(Phase::Active, message.label)?;
        shard.accept(id, Receive { buf: buf.clone(), request });
        Ok(request)
    }

    /// `MPI_Mrecv`.
    pub fn mrecv(&self, buf: &Buf, message: MessageId) -> Outcome {
        let completion = self.imrecv(buf, message).and_then(|request| self.wait(request));
        completion.map_or_else(|error| Err(error).into(), |completion| completion.outcome)
    }
}
