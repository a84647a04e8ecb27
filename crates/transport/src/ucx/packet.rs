//! The active messages that carry frames: a head, and then any number of whole frames.

use crate::closing::Signal;

pub const HEAD: usize = 16;

/// One of its frames is not expendable.
pub const MATTERS: u8 = 1;
/// The sender wants to know that the receiver is there, which answers with a packet of any kind.
pub const HEARTBEAT: u8 = 2;
/// The flags of the steps of the closing handshake, which follow the packet's frames.
pub const SIGNALS: [(u8, Signal); 3] = [(4, Signal::Close), (8, Signal::Ack), (16, Signal::Fin)];

/// The flag of `signal`.
pub fn flag(signal: Signal) -> u8 {
    SIGNALS.iter().find(|known| known.1 == signal).expect("all are listed").0
}

/// What packets for a rank must carry. It is derived from the job's secret, and without it a packet is dropped.
pub type Token = [u8; 7];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub token: Token,
    pub flags: u8,
    pub sender: u32,
    /// Its place among the sender's packets for this receiver, since UCX keeps no order. It wraps.
    pub number: u32,
}

impl Head {
    #[inline]
    pub fn encode(&self) -> [u8; HEAD] {
        let mut bytes = [self.flags; HEAD];
        bytes[..7].copy_from_slice(&self.token);
        bytes[8..12].copy_from_slice(&self.sender.to_le_bytes());
        bytes[12..].copy_from_slice(&self.number.to_le_bytes());
        bytes
    }

    #[inline]
    pub fn split(packet: &[u8]) -> Option<(Self, &[u8])> {
        let (bytes, rest) = packet.split_first_chunk::<HEAD>()?;
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Some((Self { token: *bytes.first_chunk()?, flags: bytes[7], sender: word(2), number: word(3) }, rest))
    }
}
