//! Partitioned communication. Each partition of the sender is a message of its own, which leaves when it is ready.
//!
//! The n-th `MPI_Psend_init` for a peer and tag matches that peer's n-th `MPI_Precv_init`, so the two derive a
//! context of their own without a word. On it, the sender first says how it has divided its buffer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use tutti_os::sync::lock;

use crate::{Buf, Channel, Comm, Engine, Mode, Pending, Phase, Rank, RequestId, Result, Runner, Signal};
use crate::{Status, Tag, error};

/// The tag of the message that holds the sender's partition count and length.
const SHAPE: Tag = Tag::MAX;

/// How many partitioned requests a communicator has made, by direction, peer and tag.
pub(crate) type Pairings = Mutex<HashMap<(bool, Rank, Tag), u64>>;

/// The requests for the sender's partitions in the current round, as each is started.
struct Round {
    requests: Vec<Option<RequestId>>,
    started: usize,
    /// How many of them, from the first, are known to be complete. Their requests are gone.
    collected: usize,
}

/// One side of a partitioned operation. It is the attachment of its request.
pub struct Partitions {
    channel: Channel,
    buf: Buf,
    count: usize,
    peer: Rank,
    tag: Tag,
    sending: bool,
    /// The sender's partition count and length, once they are known on both sides.
    shape: OnceLock<[usize; 2]>,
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
        let nth = *lock(&self.pairings).entry((sending, peer, tag)).and_modify(|n| *n += 1).or_default();
        let context = self.context().derive(&[b"partitioned", &tag.0.to_le_bytes(), &nth.to_le_bytes()]);
        let (channel, round) = (self.with_context(context), Signal::new(self.engine(), None));
        let side = Arc::new(Partitions {
            channel,
            buf: buf.clone(),
            count,
            peer,
            tag,
            sending,
            shape: OnceLock::new(),
            round,
        });
        let kept = Arc::clone(&side);
        let request = self.persistent_task(Runner::Anyone, move || Ok(Box::pin(Arc::clone(&kept).run())))?;
        self.engine().attach(request, side).map(|()| request)
    }
}

impl Partitions {
    /// The side that `request` is, and its phase.
    pub fn of(engine: &Engine, request: RequestId) -> Result<(Arc<Self>, Phase)> {
        let (phase, completion) = engine.inspect(request)?;
        let side = completion.attachment.and_then(|attachment| attachment.downcast().ok());
        side.map(|side| (side, phase)).ok_or_else(|| error!(Request, "the request is not a partitioned one"))
    }

    fn own_shape(&self) -> [usize; 2] {
        [self.count, self.buf.size().checked_div(self.count).unwrap_or(0)]
    }

    fn begin_round(&self, requests: Vec<Option<RequestId>>) {
        let started = requests.iter().flatten().count();
        self.round.update(|round| *round = Some(Round { requests, started, collected: 0 }));
    }

    /// One round, from `MPI_Start` to completion.
    async fn run(self: Arc<Self>) -> Result<Status> {
        if self.sending {
            self.begin_round(vec![None; self.count]);
        } else {
            self.round.with(Option::take);
        }
        let [count, len] = self.agree_on_shape().await?;
        if !self.sending {
            // What the sender has beyond this buffer is received into nothing, and so reported as truncated.
            let part = |start: usize| self.buf.part(start, len.min(self.buf.size() - start));
            let post = |i: usize| {
                self.channel.irecv(&part(self.buf.size().min(i * len)), self.peer, Tag(i as u32)).map(Some)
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
        let bytes =
            if self.sending || self.peer == Rank::NULL { 0 } else { self.buf.size().min(count * len) };
        let tag = if self.peer == Rank::NULL { Tag::ANY } else { self.tag };
        failure.map_or(Ok(Status { source: self.peer, tag, bytes, cancelled: false }), Err)
    }

    async fn agree_on_shape(&self) -> Result<[usize; 2]> {
        if let Some(&shape) = self.shape.get() {
            return Ok(shape);
        }
        let mut shape = self.own_shape();
        // SAFETY: `shape` outlives the operation on it, and any bits are valid for it.
        let buf = unsafe { Buf::bytes((&raw mut shape).cast(), size_of_val(&shape)) };
        let exchange = if self.sending { Channel::send_async } else { Channel::recv_async };
        exchange(&self.channel, &buf, self.peer, SHAPE).await?;
        Ok(*self.shape.get_or_init(|| shape))
    }

    fn check(&self, partition: usize, sending: bool) -> Result<()> {
        if sending != self.sending {
            return Err(error!(
                Request,
                "the request is not a partitioned {}",
                if sending { "send" } else { "receive" }
            ));
        }
        let in_range = (partition < self.count).then_some(());
        in_range
            .ok_or_else(|| error!(Arg, "partition is {}, but there are {}", partition as isize, self.count))
    }

    /// `MPI_Pready`.
    pub fn ready(&self, partition: usize) -> Result<()> {
        self.check(partition, true)?;
        let len = self.own_shape()[1];
        let start = |round: &mut Option<Round>| {
            let round = round.as_mut().filter(|round| round.requests[partition].is_none());
            let round = round.ok_or_else(|| {
                error!(Request, "partition {partition} is ready already, or the request is not started")
            })?;
            let part = self.buf.part(partition * len, len);
            round.requests[partition] =
                Some(self.channel.isend(&part, self.peer, Tag(partition as u32), Mode::Standard)?);
            round.started += 1;
            Ok(())
        };
        self.channel.engine().running_tasks(|| self.round.update(start))
    }

    /// `MPI_Parrived`, for a request that has been started. It makes no progress.
    pub fn arrived(&self, partition: usize) -> Result<bool> {
        self.check(partition, false)?;
        let (own, engine) = (self.own_shape()[1], self.channel.engine());
        let Some(&[count, len]) = self.shape.get() else { return Ok(false) };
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
