//! The path of a blocking receive over a network: it takes its message from the frames as they come, with no request.

use tutti_transport::{Error, Header, Part, PeerId, Result, Sink};

use super::Route;
use super::network_sink::NetworkSink;
use crate::shard::Shard;
use crate::shard::frames::MESSAGE;
use crate::{Buf, Envelope, Status};

/// A receive that is ahead of all others in its context.
struct DirectReceive<'a> {
    pattern: &'a Envelope,
    /// It is gone once anything has come, since a later message must not overtake that.
    buf: Option<&'a Buf>,
    received: Option<Status>,
    rest: NetworkSink<'a>,
}

impl Sink for DirectReceive<'_> {
    #[inline]
    fn deliver(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        let envelope = Envelope::of(header);
        let suits = |buf: &&Buf| {
            header.kind == MESSAGE && self.pattern.accepts(&envelope) && payload.len() <= buf.size()
        };
        let Some(buf) = self.buf.take().filter(suits) else {
            return self.rest.deliver(from, header, payload);
        };
        buf.write(0, payload);
        self.rest.0.peers.at(from).frames_received += 1;
        self.received = Some(crate::shard::inbound::status(&envelope, payload.len()));
    }

    fn deliver_part(&mut self, from: PeerId, part: &Part, bytes: &[u8]) -> bool {
        self.buf = None;
        self.rest.deliver_part(from, part, bytes)
    }

    fn destination(&mut self, from: PeerId, part: &Part) -> Option<*mut u8> {
        self.rest.destination(from, part)
    }

    fn written_in_place(&mut self, from: PeerId, part: &Part, len: usize) {
        self.rest.written_in_place(from, part, len);
    }

    fn lose(&mut self, peer: PeerId, why: Error) -> Result<()> {
        self.buf = None;
        self.rest.lose(peer, why)
    }

    fn part_with(&mut self, peer: PeerId) {
        self.buf = None;
        self.rest.part_with(peer);
    }
}

impl Shard {
    /// As [`Shard::receive_direct`], from a peer on a network, which it polls up to `spins` times.
    #[inline]
    pub fn direct_receive(
        &mut self,
        from: PeerId,
        pattern: &Envelope,
        buf: &Buf,
        spins: u32,
    ) -> Option<Status> {
        /// A longer message may come in parts, which would then be copied aside.
        const LONGEST: usize = 8 << 10;
        let state = &mut self.state;
        // Now and then a receive goes the long way, so that all other work gets its turn.
        let peer = state.peers.known(from).filter(|peer| peer.frames_received as u8 != u8::MAX)?;
        let Some((Route::Network(index), _)) = peer.way else { return None };
        if buf.size() > LONGEST
            || state.faults.any
            || state.posted.may_hold(pattern.context)
            || state.unexpected.may_hold(pattern.context)
            || !state.peers.busy.is_empty()
            || state.copies.has_work()
        {
            return None;
        }
        let mut direct_receive =
            DirectReceive { pattern, buf: Some(buf), received: None, rest: NetworkSink(state) };
        let (network, sm) = (&mut self.endpoints.networks[index], &self.endpoints.sm);
        let mut polled = Ok(false);
        for _ in 0..spins {
            polled = network.poll(&mut direct_receive);
            if !matches!(polled, Ok(false)) || sm.as_ref().is_some_and(|sm| !sm.is_quiet()) {
                break;
            }
        }
        let received = direct_receive.received;
        self.or_fatal(polled);
        self.settle();
        received
    }
}
