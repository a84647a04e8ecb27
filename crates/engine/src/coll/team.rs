//! The ranks that an algorithm runs on, and its messages among them.
//!
//! All messages of an operation have one tag, so two ranks must send and receive theirs in the same order.

use std::task::Poll;

use super::Call;
use super::blocks::piece;
use super::layout::Layout;
use super::settings::Tuning;
use super::shared::Stream;
use crate::task::NO_WAKER;
use crate::{Buf, Channel, Outcome, PeerId, Pending, Rank, error};

/// Up to this length, receiving messages in turn costs less than posting a receive for each.
pub const SHORT: usize = 8 << 10;

/// Some of a channel's peers, numbered from 0.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub call: &'a Call<'a>,
    channel: &'a Channel,
    pub layout: &'a Layout,
    /// A member, and the rank that takes its place.
    stand_in: Option<(u32, Rank)>,
    pub me: usize,
    pub size: usize,
    /// Whether it waits where a future would yield.
    pub blocking: bool,
    /// Whether it may use its collective buffers.
    may_share: bool,
    /// Whether what it is asked to do next is the whole of the call.
    is_outermost: bool,
}

impl<'a> Team<'a> {
    #[inline(always)]
    pub fn whole(call: &'a Call<'a>, channel: &'a Channel) -> Self {
        let (me, size, layout) = (channel.rank().index(), channel.peers().size(), &call.plan.layout);
        let blocking = call.blocking;
        Self {
            call,
            channel,
            layout,
            stand_in: None,
            me,
            size,
            blocking,
            may_share: true,
            is_outermost: true,
        }
    }

    /// One of the teams into which this one is split.
    pub fn part(&self, layout: &'a Layout) -> Self {
        let (me, size) = (layout.me, layout.shape.size);
        Self { layout, stand_in: None, me, size, may_share: true, is_outermost: false, ..*self }
    }

    /// This team with `rank` in the place of a member.
    pub fn with(self, member: usize, rank: Rank) -> Self {
        Self { stand_in: Some((member as u32, rank)), may_share: false, ..self }
    }

    /// This team, for an algorithm that uses messages in it. Only its parts may still use collective buffers.
    pub fn with_messages(&self) -> Self {
        if self.layout.split.is_none() {
            self.stop_posting();
        }
        Self { may_share: false, is_outermost: false, ..*self }
    }

    /// Where its collective buffers are kept, if it may use them.
    #[inline(always)]
    pub fn seat(&self) -> Option<(&'a Stream, usize)> {
        self.call.stream.zip(self.layout.seat).filter(|_| self.may_share)
    }

    /// Lets the next nonblocking operation begin, unless this one may yet use another team's collective buffers.
    #[inline(always)]
    pub fn stop_posting(&self) {
        if let Some(ticket) = self.call.ticket.filter(|_| self.is_outermost) {
            ticket.stop_posting();
        }
    }

    #[inline(always)]
    pub fn tuning(&self) -> &'a Tuning {
        &self.call.plan.tuning
    }

    /// The other members, from the next one on.
    #[inline(always)]
    pub fn others(&self) -> impl Iterator<Item = usize> + Clone {
        (1..self.size).map(|distance| self.after(distance))
    }

    /// The member `distance` places on, round the ring. The distance is at most the size.
    #[inline(always)]
    pub fn after(&self, distance: usize) -> usize {
        let place = self.me + distance;
        if place >= self.size { place - self.size } else { place }
    }

    /// The member `distance` places back.
    #[inline(always)]
    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    /// 1, 2, 4 and so on, below the size.
    pub fn doublings(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|round| 1 << round)
    }

    #[inline(always)]
    pub fn rank(&self, member: usize) -> Rank {
        match (self.stand_in, &self.layout.ranks) {
            (Some((replaced, rank)), _) if replaced as usize == member => rank,
            (_, Some(ranks)) => ranks[member],
            (_, None) => Rank::from(member),
        }
    }

    pub fn peer(&self, member: usize) -> PeerId {
        self.channel.peers().members()[self.rank(member).index()]
    }

    #[inline(always)]
    pub fn channel(&self) -> &'a Channel {
        self.channel
    }

    /// Whether the communicator is neither revoked nor short of a member. If it is, the call fails.
    #[inline(always)]
    pub fn is_whole(&self) -> bool {
        let shard = self.channel.shard.lock();
        let faults = &shard.state.faults;
        !faults.any
            || faults.require_whole(self.channel.context()).map_err(|error| self.call.fail(error)).is_ok()
    }

    /// Moves what this rank sends to itself, while its messages are under way. It answers their other ranks between
    /// pieces, so that they need not wait for the copy.
    #[inline(always)]
    pub fn copy_meanwhile(&self, from: &Buf, to: &Buf) {
        const STEP: usize = 64 << 10;
        #[inline(never)]
        fn in_pieces(team: &Team<'_>, from: &Buf, to: &Buf) {
            for start in (0..from.size()).step_by(STEP) {
                team.channel.engine().progress_before_waiting(team.channel.shard_number);
                piece(to, start, STEP).copy_from(&piece(from, start, STEP));
            }
        }

        if self.blocking && (STEP..=to.size()).contains(&from.size()) {
            in_pieces(self, from, to)
        } else {
            self.call.copy(from, to)
        }
    }

    #[inline(always)]
    fn note(&self, outcome: Outcome) -> usize {
        if let Some(error) = outcome.error {
            self.call.fail(error);
        }
        outcome.status.bytes
    }

    #[inline(always)]
    fn send_async(&self, buf: &Buf, to: usize) -> Pending<'a> {
        crate::sim::if_modelled!(model => return model.start_send( self.channel.engine(), buf, self.peer(to)));
        self.channel.send_async(buf, self.rank(to), self.call.tag)
    }

    /// Starts a send, and gives it unless it is complete already.
    #[inline]
    fn start_send(&self, buf: &Buf, to: usize) -> Option<Pending<'a>> {
        let mut send = self.send_async(buf, to);
        match send.poll_outcome(&NO_WAKER) {
            Poll::Ready(outcome) => _ = self.note(outcome),
            Poll::Pending => return Some(send),
        }
        None
    }

    /// Starts a receive, for [`Team::finish`].
    pub fn post(&self, buf: &Buf, from: usize) -> Pending<'a> {
        crate::sim::if_modelled!(model => return model.start_receive(self.channel.engine(), buf, self.peer(from)));
        self.channel.recv_async(buf, self.rank(from), self.call.tag)
    }

    /// Waits for a send or a receive.
    pub async fn outcome(&self, mut operation: Pending<'_>) -> Outcome {
        if !self.blocking {
            return std::future::poll_fn(|context| operation.poll_outcome(context.waker())).await;
        }
        let home = self.channel.shard_number..self.channel.shard_number + 1;
        self.channel.engine().wait_in(home, || match operation.poll_outcome(&NO_WAKER) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        })
    }

    /// Likewise, and gives its length. An error is kept for the end of the call.
    pub async fn finish(&self, operation: Pending<'_>) -> usize {
        self.note(self.outcome(operation).await)
    }

    #[inline(always)]
    pub async fn send(&self, buf: &Buf, to: usize) {
        if let Some(send) = self.start_send(buf, to) {
            self.finish(send).await;
        }
    }

    /// Receives a message, and gives its length.
    #[inline(always)]
    pub async fn receive(&self, buf: &Buf, from: usize) -> usize {
        if self.blocking { self.receive_now(buf, from) } else { self.finish(self.post(buf, from)).await }
    }

    /// Receives a message that must fill `buf`.
    #[inline(always)]
    pub async fn fill(&self, buf: &Buf, from: usize) {
        self.require_full(self.receive(buf, from).await, buf);
    }

    /// Fails unless `len` bytes fill `buf`, the rest of which would be stale.
    #[inline(always)]
    pub fn require_full(&self, len: usize, buf: &Buf) {
        #[cold]
        fn fail(call: &Call<'_>, len: usize, buf: &Buf) {
            let room = buf.size();
            call.clear(&buf.part(len, room - len));
            call.fail(error!(
                Other,
                "the ranks' counts or datatypes differ: {len} bytes came in place of {room}"
            ));
        }

        if len < buf.size() {
            fail(self.call, len, buf);
        }
    }

    /// [`Team::receive`] for a blocking call.
    #[inline(never)]
    fn receive_now(&self, buf: &Buf, from: usize) -> usize {
        crate::sim::if_modelled!(_ => return self.channel.engine().block_on(self.finish(self.post(buf, from))));
        self.note(self.channel.recv(buf, self.rank(from), self.call.tag))
    }

    /// Sends and [fills](Self::fill) at once.
    #[inline(always)]
    pub async fn exchange(&self, outgoing: &Buf, to: usize, incoming: &Buf, from: usize) {
        let send = self.start_send(outgoing, to);
        self.fill(incoming, from).await;
        if let Some(send) = send {
            self.finish(send).await;
        }
    }

    #[inline(always)]
    pub fn batch(&self) -> Batch<'_> {
        Batch { team: self, pending: Vec::new() }
    }
}

/// Messages that are under way together. It allocates nothing while they are short.
pub struct Batch<'a> {
    team: &'a Team<'a>,
    pending: Vec<Pending<'a>>,
}

impl Batch<'_> {
    #[inline]
    pub fn send(&mut self, buf: &Buf, to: usize) {
        if let Some(send) = self.team.start_send(buf, to) {
            self.pending.push(send);
        }
    }

    /// Sends `buf` to every other member.
    #[inline]
    pub fn send_to_all(&mut self, buf: &Buf) {
        let team = self.team;
        team.others().for_each(|to| self.send(buf, to));
    }

    /// Starts a receive.
    #[inline(never)]
    pub fn post(&mut self, buf: &Buf, from: usize) {
        self.pending.push(self.team.post(buf, from));
    }

    /// Receives now or later. It may wait, so the batch's sends must all come first.
    #[inline(always)]
    pub async fn receive(&mut self, buf: &Buf, from: usize) {
        if buf.size() <= SHORT {
            self.team.receive(buf, from).await;
        } else {
            self.post(buf, from);
        }
    }

    #[inline(always)]
    #[expect(clippy::manual_async_fn, reason = "only a block's body can be marked for inlining")]
    pub fn finish(&mut self) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            while let Some(operation) = self.pending.pop() {
                self.team.finish(operation).await;
            }
        }
    }
}
