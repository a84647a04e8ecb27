//! Partitioned communication. Each partition of the sender is a message of its own, which leaves when it is ready.
//!
//! `MPI_Psend_init` sends a header with the user's tag, and `MPI_Precv_init` posts the receive for one, so the two
//! are matched in the order of those calls. The header says how the sender has divided its buffer, and gives a
//! number from which both derive the context of the partitions.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::{Buf, Channel, Comm, Engine, Mode, Pending, Phase, Rank, RequestId, Result, Runner, Signal};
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

/// The requests for the sender's partitions in the current round, as each is started.
struct Round {
    requests: Vec<Option<RequestId>>,
    started: usize,
    /// How many of them, from the first, are known to be complete. Their requests are gone.
    collected: usize,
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
    round: Signal<Option<Round>>,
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
            round: Signal::new(self.engine(), None),
        });
        let (kept, engine) = (Arc::clone(&side), self.engine());
        let request = self.persistent(move |request| kept.start(request))?;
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
            self.round.update(|_| _ = self.stream.get_or_init(|| received.map(|_| stream(header))));
        }
        Ok(Status::EMPTY)
    }

    fn begin_round(&self, requests: Vec<Option<RequestId>>) {
        let started = requests.iter().flatten().count();
        self.round.update(|round| *round = Some(Round { requests, started, collected: 0 }));
    }

    /// Runs a round in a task apart from `request`, whose result can then have both a status and an error.
    fn start(self: &Arc<Self>, request: RequestId) -> Result<()> {
        let side = Arc::clone(self);
        let round = async move {
            let outcome = side.run().await.unwrap_or_else(|error| Err(error).into());
            side.channel.engine().complete(request, outcome);
            Ok(Status::EMPTY)
        };
        self.channel.engine().free(self.channel.spawn(Runner::Anyone, Box::pin(round))?)
    }

    /// One round, from `MPI_Start` to completion.
    async fn run(&self) -> Result<Outcome> {
        if self.sending {
            self.begin_round(vec![None; self.count]);
        } else {
            self.round.with(Option::take);
        }
        let stream = self.round.until(|_| self.stream.get()).await;
        let &Stream { ref channel, count, len } = stream.as_ref().map_err(Clone::clone)?;
        if !self.sending {
            // What the sender has beyond this buffer is received into nothing, and so reported as truncated.
            let part = |start: usize| self.buf.part(start, len.min(self.buf.size() - start));
            let post = |i: usize| {
                channel.irecv(&part(self.buf.size().min(i * len)), self.peer, Tag(i as u32)).map(Some)
            };
            self.begin_round((0..count).map(post).collect::<Result<_>>()?);
        }
        self.round.until(|round| round.as_ref().filter(|round| round.started == count).map(drop)).await;
        let mut failure = None;
        for index in 0..count {
            let request =
                self.round.with(|round| round.as_ref()?.requests[index]).expect("every partition is started");
            let mut pending = Pending::new(self.channel.engine(), Ok(request));
            // The request goes and the count rises in one step, so that `arrived` never names a stale request.
            let outcome = std::future::poll_fn(|context| {
                self.round.with(|round| {
                    let poll = pending.poll_outcome(context.waker());
                    round.iter_mut().for_each(|round| round.collected += usize::from(poll.is_ready()));
                    poll
                })
            });
            failure = failure.or(outcome.await.error);
        }
        let (sent, room) = (count * len, self.buf.size());
        let differ = || {
            format!("the partitioned send has {sent} bytes and its receive {room}, but they must be equal")
        };
        let failure = match sent.cmp(&room) {
            Ordering::Greater => Some(error!(Truncate, "{}", differ())),
            Ordering::Less => failure.or(Some(error!(Count, "{}", differ()))),
            Ordering::Equal => failure,
        };
        let bytes = if self.sending || self.peer == Rank::NULL { 0 } else { sent.min(room) };
        let tag = if self.peer == Rank::NULL { Tag::ANY } else { self.tag };
        Ok(Outcome { status: Status { source: self.peer, tag, bytes, cancelled: false }, error: failure })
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

    /// `MPI_Pready` and its kin, for a request that has been started. If one of `partitions` is out of range, ready
    /// already or listed twice, none is sent.
    pub fn ready(&self, partitions: impl Iterator<Item = usize> + Clone) -> Result<()> {
        self.require_side(true)?;
        partitions.clone().try_for_each(|partition| self.require_partition(partition))?;
        let start = |round: &mut Option<Round>| {
            let (Some(round), Some(Ok(Stream { channel, len, .. }))) = (round, self.stream.get()) else {
                return Err(error!(Request, "the request has not been started"));
            };
            let mut listed = partitions.clone().nth(1).map(|_| HashSet::new());
            let mut is_repeated = |partition| listed.as_mut().is_some_and(|listed| !listed.insert(partition));
            if let Some(partition) =
                partitions.clone().find(|&it| round.requests[it].is_some() || is_repeated(it))
            {
                return Err(error!(Request, "partition {partition} is marked ready twice"));
            }
            for partition in partitions {
                let (part, tag) = (self.buf.part(partition * len, *len), Tag(partition as u32));
                round.requests[partition] = Some(channel.isend(&part, self.peer, tag, Mode::Standard)?);
                round.started += 1;
            }
            Ok(())
        };
        self.channel.engine().running_tasks(|| self.round.update(start))
    }

    /// `MPI_Parrived`, for a request that has been started. It makes no progress.
    pub fn arrived(&self, partition: usize) -> Result<bool> {
        self.require_side(false)?;
        self.require_partition(partition)?;
        let (own, engine) = (self.partition_len(), self.channel.engine());
        let Some(stream) = self.stream.get() else { return Ok(false) };
        let &Stream { count, len, .. } = stream.as_ref().map_err(Clone::clone)?;
        let covering = match (partition * own).checked_div(len) {
            Some(first) => first..((partition + 1) * own).div_ceil(len).min(count),
            // Empty partitions cover no bytes, so they are matched by their places.
            None => partition * count / self.count..((partition + 1) * count).div_ceil(self.count),
        };
        let is_complete = |request: Option<RequestId>| {
            request.is_some_and(|request| engine.phase(request) == Ok(Phase::Complete))
        };
        Ok(self.round.with(|round| {
            round.as_ref().is_some_and(|round| {
                covering.filter(|&i| i >= round.collected).all(|i| is_complete(round.requests[i]))
            })
        }))
    }
}
