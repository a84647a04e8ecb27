//! Partitioned communication. Each partition of the sender is a message of its own, which leaves when it is ready.
//!
//! `MPI_Psend_init` sends a header with the user's tag, and `MPI_Precv_init` posts the receive for one, so the two
//! are matched in the order of those calls. The header says how the sender has divided its buffer, and gives a
//! number from which both derive the context of the partitions.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::persistent::Restartable;
use crate::request::PartPhase;
use crate::shard::{Caller, Receive};
use crate::{Buf, Channel, Comm, Engine, Mode, Phase, Rank, RequestId, Result, Runner, Signal};
use crate::{Outcome, Status, Tag, error};

/// How many partitioned requests a communicator has made.
pub(crate) type Pairings = AtomicU64;

/// What the sender's header has settled.
struct Stream {
    channel: Channel,
    /// The sender's partition count.
    count: usize,
    /// The length of each of the sender's partitions.
    len: usize,
}

/// One side of a partitioned operation. It is the attachment of its request.
pub struct Partitions {
    /// For the headers.
    channel: Channel,
    buf: Buf,
    count: usize,
    peer: Rank,
    tag: Tag,
    sending: bool,
    /// The sender has it from the start, and the receiver once the header has come or failed to.
    stream: OnceLock<Result<Stream>>,
    /// Wakes a round that was started before that.
    has_stream: Signal<()>,
}

impl Comm {
    /// `MPI_Psend_init`. `buf` is all of the partitions.
    pub fn psend_init(&self, buf: &Buf, partitions: usize, dest: Rank, tag: Tag) -> Result<RequestId> {
        self.message(dest, tag, Mode::Standard)?;
        self.partitioned(buf, partitions, dest, tag, true)
    }

    /// `MPI_Precv_init`. `buf` is all of the partitions.
    pub fn precv_init(&self, buf: &Buf, partitions: usize, source: Rank, tag: Tag) -> Result<RequestId> {
        match (source, tag) {
            (Rank::ANY, _) => {
                Err(error!(Rank, "source is MPI_ANY_SOURCE, which a partitioned receive cannot take"))
            }
            (_, Tag::ANY) => Err(error!(Tag, "tag is MPI_ANY_TAG, which a partitioned receive cannot take")),
            _ => {
                self.pattern(source, tag).and_then(|_| self.partitioned(buf, partitions, source, tag, false))
            }
        }
    }

    fn partitioned(&self, buf: &Buf, count: usize, peer: Rank, tag: Tag, sending: bool) -> Result<RequestId> {
        if count == 0 {
            return Err(error!(Arg, "partitions is 0, but must be positive"));
        }
        let side = Arc::new(Partitions {
            channel: self.with_context(self.context().derive(&[b"partitioned"])),
            buf: buf.clone(),
            count,
            peer,
            tag,
            sending,
            stream: OnceLock::new(),
            has_stream: Signal::new(self.engine(), ()),
        });
        let (request, engine) = (self.restartable(Arc::clone(&side) as _)?, self.engine());
        engine.attach(request, Arc::clone(&side) as _)?;
        // The exchange outlives a request that is freed first, or later requests would be matched with wrong ones.
        let exchange = side.exchange_header(self.pairings.fetch_add(1, Relaxed));
        let task =
            self.spawn(Runner::Anyone, Box::pin(exchange)).inspect_err(|_| _ = engine.free(request))?;
        engine.free(task)?;
        // A program that only makes and frees requests would otherwise pile up headers.
        engine.progress();
        Ok(request)
    }
}

impl Restartable for Partitions {
    /// Begins a round. Only a receive that has not had its header yet needs a task.
    fn start(self: Arc<Self>, engine: &Engine, request: RequestId) -> Result<()> {
        if let Some(stream) = self.stream.get() {
            self.begin_round(request, stream);
            return Ok(());
        }
        let side = Arc::clone(&self);
        let wait = async move {
            side.begin_round(request, side.has_stream.until(|()| side.stream.get()).await);
            side.channel.engine().bell().ring();
            Ok(Status::EMPTY)
        };
        engine.free(self.channel.spawn(Runner::Anyone, Box::pin(wait))?)
    }
}

impl Partitions {
    /// The side that `request` is, and its phase.
    pub fn of(engine: &Engine, request: RequestId) -> Result<(Arc<Self>, Phase)> {
        let (phase, completion) = engine.inspect(request)?;
        let side = completion.attachment.and_then(|attachment| attachment.downcast().ok());
        side.map(|side| (side, phase)).ok_or_else(|| error!(Request, "the request is not a partitioned one"))
    }

    /// The length of each of this side's partitions.
    fn partition_len(&self) -> usize {
        self.buf.size() / self.count
    }

    /// Sends or receives the header. A failure is reported by each round.
    async fn exchange_header(self: Arc<Self>, number: u64) -> Result<Status> {
        let stream = |[number, count, len]: [u64; 3]| Stream {
            channel: self.channel.with_context(self.channel.context().derive(&[&number.to_le_bytes()])),
            count: count as usize,
            len: len as usize,
        };
        let mut header = [number, self.count as u64, self.partition_len() as u64];
        // SAFETY: `header` outlives the operation on it, and any bits are valid for it.
        let buf = unsafe { Buf::bytes((&raw mut header).cast(), size_of_val(&header)) };
        if self.sending {
            self.stream.get_or_init(|| Ok(stream(header)));
            // Whatever keeps the header from the peer makes the sends of the partitions fail too.
            let _ = self.channel.send_async(&buf, self.peer, self.tag).await;
        } else {
            let received = self.channel.recv_async(&buf, self.peer, self.tag).await;
            self.has_stream.update(|()| _ = self.stream.get_or_init(|| received.map(|_| stream(header))));
        }
        Ok(Status::EMPTY)
    }

    /// How a round ends, unless a partition fails.
    fn outcome(&self, stream: &Stream) -> Outcome {
        let (sent, room) = (stream.count * stream.len, self.buf.size());
        let differ = || {
            format!("the partitioned send has {sent} bytes and its receive {room}, but they must be equal")
        };
        let error = match sent.cmp(&room) {
            Ordering::Greater => Some(error!(Truncate, "{}", differ())),
            Ordering::Less => Some(error!(Count, "{}", differ())),
            Ordering::Equal => None,
        };
        let bytes = if self.sending || self.peer == Rank::NULL { 0 } else { sent.min(room) };
        let tag = if self.peer == Rank::NULL { Tag::ANY } else { self.tag };
        Outcome { status: Status { source: self.peer, tag, bytes, cancelled: false }, error }
    }

    fn begin_round(&self, request: RequestId, stream: &Result<Stream>) {
        let mut shard = self.channel.shard.lock();
        let stream = match stream {
            Ok(stream) => stream,
            Err(error) => return shard.state.requests.complete(request, Err(error.clone()).into()),
        };
        shard.state.requests.divide(request, stream.count, self.outcome(stream));
        for index in (0..stream.count).take_while(|_| !self.sending) {
            // What the sender has beyond this buffer is received into nothing.
            let start = self.buf.size().min(index * stream.len);
            let buf = self.buf.part(start, stream.len.min(self.buf.size() - start));
            let mut post = || -> Result<_> {
                let Some(pattern) = stream.channel.pattern(self.peer, Tag(index as u32))? else {
                    return Ok(false);
                };
                let part = shard.state.requests.make_part(request, index)?;
                shard.post(pattern, Receive { buf: buf.clone(), request: part }, Caller::Passing);
                Ok(true)
            };
            match post() {
                Ok(true) => {}
                result => shard.state.requests.end_part(request, index, result.err()),
            }
        }
    }

    fn require_side(&self, sending: bool) -> Result<()> {
        let side = if sending { "send" } else { "receive" };
        (sending == self.sending)
            .then_some(())
            .ok_or_else(|| error!(Request, "the request is not a partitioned {side}"))
    }

    fn require_partition(&self, partition: usize) -> Result<()> {
        let in_range = (partition < self.count).then_some(());
        in_range
            .ok_or_else(|| error!(Arg, "partition is {}, but there are {}", partition as isize, self.count))
    }

    /// `MPI_Pready` and its kin, for this side's `request`, which has been started. If one of `partitions` is out of
    /// range, ready already or listed twice, none is sent.
    pub fn ready(&self, request: RequestId, partitions: impl Iterator<Item = usize> + Clone) -> Result<()> {
        self.require_side(true)?;
        partitions.clone().try_for_each(|partition| self.require_partition(partition))?;
        let mut shard = self.channel.shard.lock();
        let phases = &mut shard.state.requests.parts(request).phases;
        let (Some(Ok(Stream { channel, len, .. })), false) = (self.stream.get(), phases.is_empty()) else {
            return Err(error!(Request, "the request has not been started"));
        };
        for (marked, partition) in partitions.clone().enumerate() {
            if phases[partition] != PartPhase::Idle {
                partitions.take(marked).for_each(|partition| phases[partition] = PartPhase::Idle);
                return Err(error!(Request, "partition {partition} is marked ready twice"));
            }
            phases[partition] = PartPhase::Started;
        }
        for index in partitions {
            let buf = self.buf.part(index * len, *len);
            let mut queue = || -> Result<_> {
                let message = channel.message(self.peer, Tag(index as u32), Mode::Standard)?;
                let Some(message) = message.filter(|message| !shard.send_now(message, &buf)) else {
                    return Ok(false);
                };
                let part = shard.state.requests.make_part(request, index)?;
                shard.send_queued(part, message, buf.clone());
                Ok(true)
            };
            match queue() {
                Ok(true) => {}
                result => shard.state.requests.end_part(request, index, result.err()),
            }
        }
        // Another thread may be waiting for the request.
        if shard.state.requests.at(request).phase == Phase::Complete && channel.engine().is_threaded() {
            channel.engine().bell().ring();
        }
        Ok(())
    }

    /// `MPI_Parrived`, for this side's `request`, which has been started. It makes no progress.
    pub fn arrived(&self, request: RequestId, partition: usize) -> Result<bool> {
        self.require_side(false)?;
        self.require_partition(partition)?;
        let Some(stream) = self.stream.get() else { return Ok(false) };
        let (&Stream { count, len, .. }, own) =
            (stream.as_ref().map_err(Clone::clone)?, self.partition_len());
        let mut covering = match (partition * own).checked_div(len) {
            Some(first) => first..((partition + 1) * own).div_ceil(len).min(count),
            // Empty partitions cover no bytes, so they are matched by their places.
            None => partition * count / self.count..((partition + 1) * count).div_ceil(self.count),
        };
        let mut shard = self.channel.shard.lock();
        let phases = &shard.state.requests.parts(request).phases;
        Ok(!phases.is_empty() && covering.all(|index| phases[index] == PartPhase::Complete))
    }
}
