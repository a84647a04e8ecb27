//! A shard's queues, as a diagnosis sees them.

use tutti_transport::PeerId;

use super::State;
use crate::{Backlog, Envelope, Mode, RequestId};

/// Which queue an [`Operation`] is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queued {
    /// It is a receive that waits for a message.
    Receive,
    /// It is a send to this peer that is not complete.
    Send(PeerId, Mode),
    /// It is a message that waits for a receive.
    Arrival,
}

/// An entry of a queue.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// The queue.
    pub queued: Queued,
    /// What it is matched by.
    pub envelope: Envelope,
    /// Its length, or the room for it.
    pub bytes: usize,
    /// The request that it will complete.
    pub request: Option<RequestId>,
}

/// The frames between this rank and a peer that a look at shared memory would not find.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The peer.
    pub peer: PeerId,
    /// How many were given to a network.
    pub sent: u64,
    /// How many came from one.
    pub received: u64,
    /// Whether more wait for room.
    pub queued: bool,
}

impl State {
    pub fn operations(&self) -> impl Iterator<Item = Operation> {
        let entry = |queued, envelope, bytes, request| Operation { queued, envelope, bytes, request };
        let receives = (self.posted.iter())
            .map(move |(_, &pattern, it)| entry(Queued::Receive, pattern, it.buf.size(), Some(it.request)));
        let sends = self.sends.iter().map(move |(_, send)| {
            let mode = if send.message.synchronous { Mode::Synchronous } else { Mode::Standard };
            entry(Queued::Send(send.message.to, mode), send.message.envelope, send.buf.size(), send.request)
        });
        let arrivals = self
            .unexpected
            .iter()
            .map(move |(_, &envelope, it)| entry(Queued::Arrival, envelope, it.len, None));
        receives.chain(sends).chain(arrivals)
    }

    /// It wraps.
    pub fn messages_sent(&self) -> u64 {
        self.peers.iter().map(|(_, peer)| peer.messages_sent).fold(0, u64::wrapping_add)
    }

    pub fn add_to(&self, backlog: &mut Backlog) {
        backlog.busy |= self.faults.has_suspects()
            || self.receives.len() > 0
            || self.transfers.is_busy()
            || self.one_sided.has_atomics_in_flight()
            || self.budget.will_grow();
        backlog.messages = backlog.messages.wrapping_add(self.messages_sent());
        let links = self.peers.iter().map(|(peer, it)| Link {
            peer,
            sent: it.frames_sent,
            received: it.frames_received,
            queued: !it.is_idle(),
        });
        backlog.links.extend(links.filter(|link| link.queued || link.sent + link.received > 0));
    }
}
