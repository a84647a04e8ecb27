//! The ranks that an algorithm runs on, and its messages among them.
//!
//! All messages of an operation have one tag, so two ranks must send and receive theirs in the same order.

use std::task::{Poll, Waker};

use tutti_os::lock::BiasedLock;

use super::Call;
use super::rounds::Rounds;
use super::settings::Tuning;
use crate::shard::Shard;
use crate::{Buf, Channel, Outcome, PeerId, Pending, Rank, error};

/// Up to this length, receiving messages in turn costs less than posting a receive for each.
pub const SHORT: usize = 8 << 10;

/// Some of a channel's peers, numbered from 0.
#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub call: &'a Call<'a>,
    channel: &'a Channel,
    /// The rank of each member, unless all peers are members.
    ranks: Option<&'a [Rank]>,
    pub me: usize,
    pub size: usize,
    /// Whether all members are on one node.
    pub near: bool,
}

impl<'a> Team<'a> {
    #[inline(always)]
    pub fn whole(call: &'a Call<'a>, channel: &'a Channel, near: bool) -> Self {
        Self { call, channel, ranks: None, me: channel.rank().index(), size: channel.peers().size(), near }
    }

    /// The team of `ranks`, among which this process is number `me`.
    pub fn subset(&self, ranks: &'a [Rank], me: usize, near: bool) -> Self {
        Self { ranks: Some(ranks), me, size: ranks.len(), near, ..*self }
    }

    #[inline(always)]
    pub fn tuning(&self) -> &'a Tuning {
        &self.call.plan.tuning
    }

    /// Whether a message to each member costs less than a second round. That holds on a node, the more so where a
    /// round means a trip through the scheduler.
    #[inline(always)]
    pub fn is_small(&self) -> bool {
        self.size <= if self.near { self.tuning().flat_limit } else { 2 }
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
    pub fn doublings(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|round| 1 << round)
    }

    #[inline(always)]
    fn rank(&self, member: usize) -> Rank {
        self.ranks.map_or(Rank::from(member), |ranks| ranks[member])
    }

    pub fn peer(&self, member: usize) -> PeerId {
        self.channel.peers().members()[self.rank(member).index()]
    }

    #[inline(always)]
    pub fn channel(&self) -> &'a Channel {
        self.channel
    }

    /// The rounds that the team could work in: it must be a whole group on one node, with nothing else to do.
    #[inline(always)]
    pub fn rounds(&self) -> Option<&'a Rounds> {
        (self.call.blocking && self.near && self.ranks.is_none()).then(|| self.call.rounds())
    }

    pub fn shard(&self) -> &BiasedLock<Shard> {
        &self.channel.shard
    }

    /// Fails if the communicator is revoked or has lost a member, where no message would find that out.
    pub fn require_whole(&self) {
        let verdict = self.shard().lock().state.faults.require_whole(self.channel.context());
        verdict.unwrap_or_else(|error| self.call.fail(error));
    }

    #[inline(always)]
    fn note(&self, outcome: Outcome) -> usize {
        if let Some(error) = outcome.error {
            self.call.fail(error);
        }
        outcome.status.bytes
    }

    /// Starts a send, and gives it unless it is complete already.
    #[inline]
    fn start_send(&self, buf: &Buf, to: usize) -> Option<Pending<'a>> {
        let mut send = self.channel.send_async(buf, self.rank(to), self.call.tag);
        match send.poll_outcome(Waker::noop()) {
            Poll::Ready(outcome) => _ = self.note(outcome),
            Poll::Pending => return Some(send),
        }
        None
    }

    /// Starts a receive, for [`Team::finish`].
    pub fn post(&self, buf: &Buf, from: usize) -> Pending<'a> {
        self.channel.recv_async(buf, self.rank(from), self.call.tag)
    }

    /// Waits for a send or a receive, and gives its length.
    pub async fn finish(&self, mut operation: Pending<'_>) -> usize {
        if !self.call.blocking {
            return self.note(std::future::poll_fn(|context| operation.poll_outcome(context.waker())).await);
        }
        let home = self.channel.shard_number..self.channel.shard_number + 1;
        self.note(self.channel.engine().wait_in(home, || match operation.poll_outcome(Waker::noop()) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        }))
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
        if self.call.blocking { self.receive_now(buf, from) } else { self.finish(self.post(buf, from)).await }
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
        fn fail(call: &Call<'_>, len: usize, room: usize) {
            call.fail(error!(
                Other,
                "the ranks' counts or datatypes differ: {len} bytes came in place of {room}"
            ));
        }

        if len < buf.size() {
            fail(self.call, len, buf.size());
        }
    }

    /// [`Team::receive`] for a blocking call.
    #[inline(never)]
    pub fn receive_now(&self, buf: &Buf, from: usize) -> usize {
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
        (1..self.team.size).for_each(|distance| self.send(buf, self.team.after(distance)));
    }

    /// Receives now or later. It may wait, so the batch's sends must all come first.
    #[inline(always)]
    pub async fn receive(&mut self, buf: &Buf, from: usize) {
        if buf.size() <= SHORT {
            self.team.receive(buf, from).await;
        } else {
            self.pending.push(self.team.post(buf, from));
        }
    }

    #[inline(always)]
    pub async fn finish(&mut self) {
        while let Some(operation) = self.pending.pop() {
            self.team.finish(operation).await;
        }
    }
}
