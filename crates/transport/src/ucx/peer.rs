//! What a shard knows of a peer.

use std::collections::BTreeMap;

use super::outbound::Outbox;
use super::packet::Token;
use super::remote::Operations;
use super::worker::Endpoint;
use crate::closing::Closing;
use crate::liveness::Silence;
use crate::{Directory, PeerId};

/// Where the numbers of packets start. They wrap soon after, so that every test of a hundred packets covers that.
pub const FIRST_PACKET: u32 = u32::MAX - 50;

/// The state of the way to a peer.
pub enum Line {
    /// The peer has sent packets, and needed no answer yet.
    Unconnected,
    Open(Endpoint),
    /// It has ended when nothing more was to be said, so that only new business with it is an error.
    Left,
    /// Its loss has been reported. Frames for it, and from it, are dropped.
    Lost,
}

pub struct Peer {
    pub id: PeerId,
    pub line: Line,
    pub outbox: Outbox,
    pub operations: Operations,
    /// The number of the next packet to take from it, and those that have come before their turn.
    pub due: u32,
    pub early: BTreeMap<u32, Vec<u8>>,
    /// Whether a frame that is not expendable has ever gone either way. If not, it may exit without a word.
    pub has_had_business: bool,
    pub closing: Closing,
    pub silence: Silence,
    pub is_listed: bool,
}

/// What packets for `rank` must carry.
pub fn token(directory: &Directory, rank: PeerId) -> Token {
    let identity = directory.identity(rank);
    *directory
        .secret(identity.job)
        .derive(&format!("ucx token {identity:?}"))
        .first_chunk()
        .expect("it is longer")
}

impl Peer {
    pub fn new(id: PeerId, directory: &Directory) -> Self {
        Self {
            id,
            line: Line::Unconnected,
            outbox: Outbox::new(token(directory, id), directory.me()),
            operations: Operations::default(),
            due: FIRST_PACKET,
            early: BTreeMap::new(),
            has_had_business: false,
            closing: Closing::default(),
            silence: Silence::default(),
            is_listed: false,
        }
    }

    /// Notes a frame, sent or received, that is not expendable.
    #[inline]
    pub fn note_business(&mut self) {
        self.has_had_business = true;
        self.closing.note_frame(crate::Urgency::Never);
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.line, Line::Left | Line::Lost)
    }

    /// Whether a poll has anything to send for it, or any request to test.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.outbox.has_work() || self.operations.has_work()
    }

    /// Puts it in `busy` if it has work.
    #[inline]
    pub fn enlist(&mut self, busy: &mut Vec<PeerId>) {
        if self.has_work() && !std::mem::replace(&mut self.is_listed, true) {
            busy.push(self.id);
        }
    }
}
