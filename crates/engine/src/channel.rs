//! Point-to-point calls. A channel is one space of messages among a group: a communicator has several.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use tutti_os::lock::BiasedLock;
use tutti_transport::Urgency;

use crate::shard::{Caller, Message, Receive, Shard};
use crate::{Buf, Context, Engine, Envelope, Error, Group, Outcome, Pending, Phase, Rank, RequestId, Result};
use crate::{Runner, Scratch, Status, Tag, error};

/// When a send is complete. A ready send is a standard one, and buffered sends go through a
/// [`SendBuffer`](crate::SendBuffer).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// When its buffer may be used again.
    Standard,
    /// When a receive has matched it, too.
    Synchronous,
}

/// Sends and receives in one context.
pub struct Channel {
    pub(crate) shard: Arc<BiasedLock<Shard>>,
    peers: Group,
    context: Context,
    rank: Rank,
    urgency: Urgency,
    direct_spins: u32,
    label: AtomicU32,
    /// The number of the last nonblocking barrier that this rank has left, which its messages carry.
    pub(crate) barrier: AtomicU8,
    pub(crate) shard_number: usize,
    engine: Arc<Engine>,
    /// Where failures are tolerated, it keeps the shard's record of who the peers are.
    scope: Option<Arc<()>>,
}

impl Clone for Channel {
    fn clone(&self) -> Self {
        Self {
            urgency: self.urgency,
            barrier: self.barrier.load(Relaxed).into(),
            ..self.with_context(self.context)
        }
    }
}

impl Channel {
    /// A channel to `peers`, who know this process as `rank`. All of them must choose the same context and shard.
    pub fn new(engine: &Arc<Engine>, shard: usize, context: Context, rank: Rank, peers: Group) -> Self {
        let shard_number = shard % engine.shards.len();
        let shard = Arc::clone(&engine.shards[shard_number]);
        Self {
            scope: engine.tolerates_failures().then(|| shard.lock().state.register_scope(context, &peers)),
            shard,
            peers,
            context,
            rank,
            urgency: Urgency::Never,
            direct_spins: engine.policy.direct_spins,
            label: AtomicU32::new(0),
            barrier: AtomicU8::new(0),
            shard_number,
            engine: Arc::clone(engine),
        }
    }

    /// A channel to the same peers, whose messages never meet this one's.
    pub fn with_context(&self, context: Context) -> Self {
        let channel = Self::new(&self.engine, self.shard_number, context, self.rank, self.peers.clone());
        if self.scope.is_some() {
            self.shard.lock().state.faults.adopt(context, self.context);
        }
        Self { label: self.label().into(), ..channel }
    }

    /// Makes this channel's messages reach a peer that is computing, whose progress thread is woken for them. They
    /// must be sent with [`Channel::send_async`], since the other calls' short paths do not ask.
    pub fn urgent(self) -> Self {
        Self { urgency: Urgency::Always, ..self }
    }

    /// The engine.
    #[inline(always)]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The rank by which peers know this process.
    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The processes that ranks name here: for an intercommunicator, the remote group.
    #[inline(always)]
    pub fn peers(&self) -> &Group {
        &self.peers
    }

    /// The context.
    #[inline(always)]
    pub fn context(&self) -> Context {
        self.context
    }

    /// A number of the caller's choosing, which the completion of every request made here gives back.
    #[inline(always)]
    pub fn label(&self) -> u32 {
        self.label.load(Relaxed)
    }

    /// Sets [`Channel::label`].
    pub fn set_label(&self, label: u32) {
        self.label.store(label, Relaxed);
    }

    #[cold]
    fn bad_rank(&self, role: &str, rank: Rank) -> Error {
        error!(
            Rank,
            "{role} is {rank}, but the ranks of this communicator are 0 to {}",
            self.peers.size() as isize - 1
        )
    }

    /// Addresses a message. There is none for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn message(&self, dest: Rank, tag: Tag, mode: Mode) -> Result<Option<Message>> {
        if tag > Tag::MAX {
            return Err(error!(Tag, "tag is {tag}, but a message's tag is 0 to {}", Tag::MAX));
        }
        let envelope = Envelope { context: self.context, source: self.rank, tag };
        let (synchronous, urgent) = (mode == Mode::Synchronous, self.urgency == Urgency::Always);
        match self.peers.get(dest) {
            Some(to) => {
                let barrier = self.barrier.load(Relaxed);
                Ok(Some(Message { to, envelope, synchronous, urgent, blocking: false, barrier }))
            }
            None if dest == Rank::NULL => Ok(None),
            None => Err(self.bad_rank("dest", dest)),
        }
    }

    /// What a receive accepts. There is nothing for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn pattern(&self, source: Rank, tag: Tag) -> Result<Option<Envelope>> {
        if tag > Tag::MAX && tag != Tag::ANY {
            return Err(error!(
                Tag,
                "tag is {tag}, but a receive's tag is 0 to {}, or MPI_ANY_TAG",
                Tag::MAX
            ));
        }
        match source {
            _ if source.index() < self.peers.size() || source == Rank::ANY => {
                Ok(Some(Envelope { context: self.context, source, tag }))
            }
            Rank::NULL => Ok(None),
            _ => Err(self.bad_rank("source", source)),
        }
    }

    /// A request for an operation that is complete already.
    #[inline]
    pub fn completed_request(&self) -> Result<RequestId> {
        self.request(Phase::Complete)
    }

    #[inline]
    pub(crate) fn request(&self, phase: Phase) -> Result<RequestId> {
        self.shard.lock().state.requests.make(phase, self.label())
    }

    /// Puts a short message straight into the ring of `dest`, if it can.
    #[inline(always)]
    fn send_inline(&self, shard: &mut Shard, buf: &Buf, dest: Rank, tag: Tag) -> Option<()> {
        debug_assert_eq!(self.urgency, Urgency::Never);
        let to = self.peers.get(dest)?;
        if tag > Tag::MAX {
            std::hint::cold_path();
            return None;
        }
        shard.send_inline(
            to,
            #[inline(always)]
            || {
                Message::header_of(
                    &Envelope { context: self.context, source: self.rank, tag },
                    self.barrier.load(Relaxed),
                )
            },
            buf,
        )
    }

    /// Does a standard send if that takes only a few instructions. Returns whether it did.
    #[inline(always)]
    pub fn send_at_once(&self, buf: &Buf, dest: Rank, tag: Tag) -> bool {
        let sent = self.shard.if_owner(
            #[inline(always)]
            |shard: &mut Shard| self.send_inline(shard, buf, dest, tag),
        );
        sent.is_some()
    }

    /// Starts a send. It needs no request if it is complete at once.
    #[inline(always)]
    fn start_send(&self, buf: &Buf, dest: Rank, tag: Tag, mode: Mode) -> Result<Option<RequestId>> {
        if mode == Mode::Standard && self.send_at_once(buf, dest, tag) {
            return Ok(None);
        }
        self.start_send_in_full(buf, dest, tag, mode)
    }

    #[inline(never)]
    fn start_send_in_full(&self, buf: &Buf, dest: Rank, tag: Tag, mode: Mode) -> Result<Option<RequestId>> {
        let Some(message) = self.message(dest, tag, mode)? else { return self.require_open().map(|()| None) };
        let (message, mut shard) = (Message { blocking: true, ..message }, self.shard.lock());
        if shard.send_whole(&message, buf) {
            return Ok(None);
        }
        let request = shard.state.requests.make(Phase::Active, self.label())?;
        shard.send_queued(request, message, buf.clone());
        Ok(Some(request))
    }

    /// `MPI_Send` and `MPI_Ssend`.
    #[inline(always)]
    pub fn send(&self, buf: &Buf, dest: Rank, tag: Tag, mode: Mode) -> Result<()> {
        match self.start_send(buf, dest, tag, mode)? {
            None => Ok(()),
            Some(request) => self.finish(Ok(request)).into_result().map(drop),
        }
    }

    #[inline(never)]
    pub(crate) fn finish(&self, request: Result<RequestId>) -> Outcome {
        match request.and_then(|request| Ok((request, self.engine.wait(request)?))) {
            Ok((request, stalled)) if stalled.persistent => self.engine.give_up(request, stalled.outcome),
            Ok((_, completion)) => completion.outcome,
            Err(error) => Err(error).into(),
        }
    }

    /// `MPI_Isend` and `MPI_Issend`.
    #[inline(always)]
    pub fn isend(&self, buf: &Buf, dest: Rank, tag: Tag, mode: Mode) -> Result<RequestId> {
        let mut shard = self.shard.lock();
        let request = shard.state.requests.make(Phase::Complete, self.label())?;
        if mode != Mode::Standard || self.send_inline(&mut shard, buf, dest, tag).is_none() {
            self.isend_in_full(&mut shard, request, buf, dest, tag, mode)?;
        }
        Ok(request)
    }

    #[inline(never)]
    fn isend_in_full(
        &self,
        shard: &mut Shard,
        request: RequestId,
        buf: &Buf,
        dest: Rank,
        tag: Tag,
        mode: Mode,
    ) -> Result<()> {
        let message = self.message(dest, tag, mode).inspect_err(|_| shard.state.requests.remove(request))?;
        if let Some(message) = message.filter(|message| !shard.send_whole(message, buf)) {
            shard.state.requests.at(request).phase = Phase::Active;
            shard.send_queued(request, message, buf.clone());
        }
        Ok(())
    }

    /// Does a receive if a short message with just this source and tag is next in its sender's ring.
    /// `report` gets the status, and must not use the engine.
    #[inline(always)]
    pub fn recv_at_once(&self, buf: &Buf, source: Rank, tag: Tag, report: impl FnOnce(Status)) -> Option<()> {
        let from = self.peers.get(source)?;
        self.shard.if_owner(
            #[inline(always)]
            |shard| shard.receive_inline(from, &Envelope { context: self.context, source, tag }, buf, report),
        )
    }

    /// `MPI_Recv`.
    #[inline(always)]
    pub fn recv(&self, buf: &Buf, source: Rank, tag: Tag) -> Outcome {
        let pattern = Envelope { context: self.context, source, tag };
        let direct = self.shard.if_owner(
            #[inline(always)]
            |shard| {
                let from = self.peers.get(source).filter(|_| tag <= Tag::MAX || tag == Tag::ANY)?;
                shard.receive_direct(from, &pattern, buf, self.direct_spins)
            },
        );
        match direct {
            Some(status) => status.into(),
            None => self.recv_in_full(buf, source, tag),
        }
    }

    #[inline(never)]
    fn recv_in_full(&self, buf: &Buf, source: Rank, tag: Tag) -> Outcome {
        self.finish(self.post(buf, source, tag, self.engine.waiting_caller()))
    }

    /// `MPI_Irecv`.
    #[inline(always)]
    pub fn irecv(&self, buf: &Buf, source: Rank, tag: Tag) -> Result<RequestId> {
        self.post(buf, source, tag, Caller::Passing)
    }

    #[inline(always)]
    fn post(&self, buf: &Buf, source: Rank, tag: Tag, caller: Caller) -> Result<RequestId> {
        let pattern = self.pattern(source, tag)?;
        let mut shard = self.shard.lock();
        let request = shard.state.requests.make(Phase::Active, self.label())?;
        match pattern {
            Some(pattern) => {
                let mut found = None;
                if let Some(from) = self.peers.get(source) {
                    shard.receive_inline(from, &pattern, buf, |status| found = Some(status));
                }
                match found {
                    Some(status) => shard.state.requests.complete(request, status.into()),
                    None => shard.post(pattern, Receive { buf: buf.clone(), request }, caller),
                }
            }
            None => {
                let outcome = shard.state.faults.require_open(self.context).map(|()| Status::NULL);
                shard.state.requests.complete(request, outcome.into());
            }
        }
        Ok(request)
    }

    /// Starts a standard send, as a future.
    #[inline]
    pub fn send_async(&self, buf: &Buf, dest: Rank, tag: Tag) -> Pending<'_> {
        let started = match self.urgency {
            Urgency::Never => self.start_send(buf, dest, tag, Mode::Standard),
            _ => self.start_send_in_full(buf, dest, tag, Mode::Standard),
        };
        match started.transpose() {
            None => Pending::done(&self.engine),
            Some(request) => Pending::new(&self.engine, request),
        }
    }

    /// Starts a receive, as a future.
    #[inline]
    pub fn recv_async(&self, buf: &Buf, source: Rank, tag: Tag) -> Pending<'_> {
        Pending::new(&self.engine, self.irecv(buf, source, tag))
    }

    /// `MPI_Sendrecv`. Each side is a buffer, a rank and a tag.
    pub fn sendrecv(&self, send: (&Buf, Rank, Tag), receive: (&Buf, Rank, Tag)) -> Outcome {
        if self.peers.get(send.1) == Some(self.engine.directory().me()) && receive.1 == send.1 {
            return self.sendrecv_to_self(send, receive);
        }
        let started = self
            .pattern(receive.1, receive.2)
            .and_then(|_| self.start_send(send.0, send.1, send.2, Mode::Standard));
        let request = match started {
            Ok(request) => request,
            Err(error) => return Err(error).into(),
        };
        let received = self.recv(receive.0, receive.1, receive.2);
        let failure = request.and_then(|request| self.finish(Ok(request)).error);
        Outcome { error: received.error.or(failure), ..received }
    }

    /// Posts the receive first, so that the message is copied only once.
    #[inline(never)]
    fn sendrecv_to_self(&self, send: (&Buf, Rank, Tag), receive: (&Buf, Rank, Tag)) -> Outcome {
        let posted = self
            .message(send.1, send.2, Mode::Standard)
            .and_then(|_| self.irecv(receive.0, receive.1, receive.2));
        let failure =
            posted.as_ref().ok().and_then(|_| self.send(send.0, send.1, send.2, Mode::Standard).err());
        let received = self.finish(posted);
        Outcome { error: received.error.or(failure), ..received }
    }

    /// `MPI_Sendrecv_replace`.
    pub fn sendrecv_replace(&self, buf: &Buf, to: (Rank, Tag), from: (Rank, Tag)) -> Outcome {
        match Scratch::copy_of(buf) {
            // SAFETY: the copy outlives the call, and so the send.
            Ok(copy) => self.sendrecv((&unsafe { copy.buf() }, to.0, to.1), (buf, from.0, from.1)),
            Err(error) => Err(error).into(),
        }
    }

    /// `MPI_Isendrecv`, or with no buffer to `send`, `MPI_Isendrecv_replace`.
    pub fn isendrecv(
        &self,
        send: (Option<&Buf>, Rank, Tag),
        receive: (&Buf, Rank, Tag),
    ) -> Result<RequestId> {
        let ((outgoing, dest, send_tag), (incoming, source, receive_tag)) = (send, receive);
        self.message(dest, send_tag, Mode::Standard)?;
        self.pattern(source, receive_tag)?;
        let copy = outgoing.is_none().then(|| Scratch::copy_of(incoming)).transpose()?;
        let (channel, outgoing, incoming) = (self.clone(), outgoing.cloned(), incoming.clone());
        let job = async move {
            // SAFETY: the copy is declared before the send, so it outlives it.
            let outgoing =
                outgoing.or_else(|| copy.as_ref().map(|copy| unsafe { copy.buf() })).unwrap_or(Buf::EMPTY);
            let receiving = channel.recv_async(&incoming, source, receive_tag);
            channel.send_async(&outgoing, dest, send_tag).await?;
            receiving.await
        };
        self.spawn(Runner::Anyone, Box::pin(job))
    }

    /// Sends `bytes`, however many.
    pub async fn send_vec(&self, bytes: Vec<u8>, dest: Rank, tag: Tag) -> Result<()> {
        // SAFETY: this future owns the bytes, and its send is dropped before they are.
        self.send_async(&unsafe { Buf::bytes(bytes.as_ptr(), bytes.len()) }, dest, tag).await.map(drop)
    }
}
