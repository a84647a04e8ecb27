//! The datagrams that carry a stream of frames from one rank to another: a head, then bytes of the stream.

use super::endpoint::Remote;

/// The longest datagram. Providers send this much without a rendezvous of their own.
pub const PACKET: usize = 16 << 10;
pub const HEAD: usize = 24;
/// The length of a [`Loan`].
pub const LOAN: usize = 24;

/// Has a place in the stream.
pub const DATA: u32 = 1;
/// A [`Loan`] comes before the bytes, and what it names follows them in the stream.
pub const LENDS: u32 = 2;
/// The last loan has been read.
pub const RETURNS: u32 = 4;
/// The sender may now exit, and wants to hear what has arrived.
pub const LEAVES: u32 = 8;
/// Has nothing to say but its count of packets taken.
pub const COUNTS: u32 = 16;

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

fn to_bytes(words: [u64; 3]) -> [u8; 24] {
    let mut bytes = [0; 24];
    bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    bytes
}

fn split_words(bytes: &[u8]) -> Option<([u64; 3], &[u8])> {
    let (first, rest) = bytes.split_first_chunk::<24>()?;
    Some((std::array::from_fn(|i| u64::from_le_bytes(first.as_chunks().0[i])), rest))
}

impl Head {
    #[inline]
    pub fn encode(&self) -> [u8; HEAD] {
        let join = |low, high| u64::from(low) | u64::from(high) << 32;
        to_bytes([self.token, join(self.sender, self.flags), join(self.number, self.taken)])
    }

    #[inline]
    pub fn split(packet: &[u8]) -> Option<(Self, &[u8])> {
        let ([token, who, counts], body) = split_words(packet)?;
        let (flags, taken) = ((who >> 32) as u32, (counts >> 32) as u32);
        Some((Self { token, sender: who as u32, flags, number: counts as u32, taken }, body))
    }
}

/// Bytes of the stream that the receiver is to read from the sender's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loan {
    pub from: Remote,
    pub len: usize,
}

impl Loan {
    pub fn encode(&self) -> [u8; LOAN] {
        to_bytes([self.from.address, self.from.key, self.len as u64])
    }

    pub fn split(body: &[u8]) -> Option<(Self, &[u8])> {
        let ([address, key, len], rest) = split_words(body)?;
        (len <= crate::framing::LONGEST as u64)
            .then_some((Self { from: Remote { address, key }, len: len as usize }, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_packets() {
        let head = Head { token: 1, sender: 2, flags: DATA | LENDS, number: 3, taken: 4 };
        let loan = Loan { from: Remote { address: 5, key: 6 }, len: 7 };
        tutti_fuzz::Fuzzer::new([[head.encode(), loan.encode()].concat()]).run(|packet| {
            let Some((head, body)) = Head::split(packet) else { return false };
            let Some((loan, rest)) = Loan::split(body) else { return false };
            assert_eq!([&head.encode()[..], &loan.encode(), rest].concat(), packet);
            assert!(loan.len <= crate::framing::LONGEST);
            true
        });
    }
}
