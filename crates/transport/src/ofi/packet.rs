//! The datagrams that carry a stream of frames from one rank to another: a head, then bytes of the stream.

pub const HEAD: usize = 24;

/// Has a place in the stream.
pub const DATA: u32 = 1;
/// Holds part of a frame that is not expendable.
pub const NEEDED: u32 = 2;
/// Says at least how many packets have been taken.
pub const CREDIT: u32 = 4;
/// Asks for any packet in return.
pub const HEARTBEAT: u32 = 8;
/// The signals of the [closing handshake](crate::closing). The first comes only with [`DATA`].
pub const CLOSE: u32 = 16;
pub const ACK: u32 = 32;
pub const FIN: u32 = 64;
/// Says that the receiver's polls are serving RMA, which it cannot see, and that it should not go to sleep.
pub const SERVING: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Derived from the job's secret for the receiver. Without it a datagram is dropped.
    pub token: u64,
    pub sender: u32,
    pub flags: u32,
    /// How many packets of data the sender has sent before this, and how many it has taken from the receiver.
    pub number: u32,
    pub taken: u32,
}

impl Head {
    #[inline]
    pub fn encode(&self) -> [u8; HEAD] {
        let join = |low, high| u64::from(low) | u64::from(high) << 32;
        let words = [self.token, join(self.sender, self.flags), join(self.number, self.taken)];
        let mut bytes = [0; HEAD];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    #[inline]
    pub fn split(packet: &[u8]) -> Option<(Self, &[u8])> {
        let (head, body) = packet.split_first_chunk::<HEAD>()?;
        let [token, who, counts] = std::array::from_fn(|i| u64::from_le_bytes(head.as_chunks().0[i]));
        let (flags, taken) = ((who >> 32) as u32, (counts >> 32) as u32);
        Some((Self { token, sender: who as u32, flags, number: counts as u32, taken }, body))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_packets() {
        let head = Head { token: 1, sender: 2, flags: DATA | NEEDED, number: 3, taken: 4 };
        tutti_fuzz::Fuzzer::new([[&head.encode()[..], b"body"].concat()]).run(|packet| {
            let Some((head, body)) = Head::split(packet) else { return false };
            assert_eq!([&head.encode()[..], body].concat(), packet);
            true
        });
    }
}
