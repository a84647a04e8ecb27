//! Frames that a network hands over bit by bit, or writes straight into the buffer of their receive.
//!
//! A message that comes in parts is treated as if its sender had begun it with `Eager`.

use tutti_transport::{Error, Header, Part, PeerId, Result, Sink};

use crate::shard::State;
use crate::shard::frames::{Control, DATA, MESSAGE, MORE};
use crate::shard::one_sided::{PIECE, STREAM};
use crate::shard::peer::Incoming;
use crate::slab::NONE;

/// A shard's state, as networks see it.
pub struct NetworkSink<'a>(pub &'a mut State);

impl NetworkSink<'_> {
    /// The receive that the rest of a frame belongs to, if it has been matched, and the offset there.
    fn target(&mut self, from: PeerId, part: &Part) -> Option<(u32, usize)> {
        match self.0.peers.at(from).incoming {
            _ if part.header.kind == DATA => {
                Some((part.header.tag, part.header.context[0] as usize + part.offset))
            }
            Incoming::Receive { receive, offset } => Some((receive, offset)),
            _ => None,
        }
    }
}

impl Sink for NetworkSink<'_> {
    #[inline]
    fn deliver(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        self.0.peers.at(from).frames_received += 1;
        self.0.deliver(from, header, payload);
    }

    fn deliver_part(&mut self, from: PeerId, part: &Part, bytes: &[u8]) -> bool {
        let header = match part.header.kind {
            MESSAGE | MORE => Header { kind: MORE, ..part.header },
            DATA => Header { context: [part.header.context[0] + part.offset as u64, 0], ..part.header },
            PIECE | STREAM => {
                let is_taken = self.0.deliver_one_sided_part(from, part, bytes);
                self.0.peers.at(from).frames_received += u64::from(is_taken && bytes.len() == part.rest());
                return is_taken;
            }
            _ => return false,
        };
        if part.header.kind == MESSAGE && part.offset == 0 {
            let (kind, words) = Control::Eager { len: part.len, send: NONE }.encode();
            self.0.deliver(from, &Header { kind, ..part.header }, words.as_flattened());
        }
        self.0.peers.at(from).frames_received += u64::from(bytes.len() == part.rest());
        self.0.deliver(from, &header, bytes);
        true
    }

    fn destination(&mut self, from: PeerId, part: &Part) -> Option<*mut u8> {
        if matches!(part.header.kind, PIECE | STREAM) {
            return self.0.one_sided_destination(from, part);
        }
        let (receive, offset) = self.target(from, part)?;
        let buf = &self.0.receives[receive].buf;
        let fits = offset.checked_add(part.rest()).is_some_and(|end| end <= buf.size());
        buf.address().filter(|_| fits).map(|start| start.wrapping_add(offset))
    }

    fn written_in_place(&mut self, from: PeerId, part: &Part, len: usize) {
        self.0.peers.at(from).frames_received += u64::from(len == part.rest());
        if matches!(part.header.kind, PIECE | STREAM) {
            return self.0.one_sided_written(from, part, len);
        }
        let (receive, offset) = self.target(from, part).expect("it had a landing");
        if part.header.kind != DATA {
            self.0.peers.at(from).incoming = Incoming::Receive { receive, offset: offset + len };
        }
        self.0.account_received(receive, len);
    }

    fn complete(&mut self, token: u64, succeeded: bool) {
        self.0.complete(token, succeeded);
    }

    fn lose(&mut self, peer: PeerId, why: Error) -> Result<()> {
        self.0.lose(peer, why)
    }

    fn part_with(&mut self, peer: PeerId) {
        self.0.part_with(peer);
    }
}
