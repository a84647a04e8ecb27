//! How two ranks share the copying of one long message: the receiver claims pieces from the front, and the
//! sender from the back, until they meet. If either is busy elsewhere, the other moves it all.

use tutti_os::sync::AtomicU64;
use tutti_os::sync::Ordering::Relaxed;

/// How many messages one shard can have open to claims.
pub const CLAIMS: usize = 128;

/// The pieces of one message that nobody has claimed, with a serial number that keeps out latecomers. The number is
/// only ever compared for equality, so it may wrap.
#[derive(Default)]
#[repr(transparent)]
pub struct Claims(AtomicU64);

/// Which end of a message to claim from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The lowest piece left.
    Front,
    /// The highest piece left.
    Back,
}

fn pack(serial: u32, front: u16, back: u16) -> u64 {
    u64::from(serial) << 32 | u64::from(front) << 16 | u64::from(back)
}

/// The range of pieces that `word` offers, if it is of message `serial` and offers any.
fn unclaimed(word: u64, serial: u32) -> Option<(u16, u16)> {
    let (front, back) = ((word >> 16) as u16, word as u16);
    ((word >> 32) as u32 == serial && front < back).then_some((front, back))
}

impl Claims {
    /// Offers `pieces` pieces of a new message, and returns its serial number. The frame that tells the sender
    /// of it orders this store.
    pub fn open(&self, pieces: u16) -> u32 {
        let serial = ((self.0.load(Relaxed) >> 32) as u32).wrapping_add(1);
        self.0.store(pack(serial, 0, pieces), Relaxed);
        serial
    }

    /// Whether message `serial` has a piece left.
    pub fn is_open(&self, serial: u32) -> bool {
        unclaimed(self.0.load(Relaxed), serial).is_some()
    }

    /// Takes all the pieces of message `serial` that are left, if any are.
    pub fn claim_rest(&self, serial: u32) -> Option<(u16, u16)> {
        let take = |word| unclaimed(word, serial).map(|(front, _)| pack(serial, front, front));
        unclaimed(self.0.fetch_update(Relaxed, Relaxed, take).ok()?, serial)
    }

    /// Takes one piece of message `serial`, if any is left.
    pub fn claim(&self, serial: u32, end: End) -> Option<u16> {
        let take = |word| {
            unclaimed(word, serial).map(|(front, back)| match end {
                End::Front => pack(serial, front + 1, back),
                End::Back => pack(serial, front, back - 1),
            })
        };
        let (front, back) = unclaimed(self.0.fetch_update(Relaxed, Relaxed, take).ok()?, serial)?;
        Some(if end == End::Front { front } else { back - 1 })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_latecomer_is_kept_out_across_a_wrap() {
        let claims = Claims(AtomicU64::new(pack(u32::MAX - 1, 0, 0)));
        let (before, after) = (claims.open(2), claims.open(2));
        assert_eq!((before, after), (u32::MAX, 0));
        assert_eq!(claims.claim(before, End::Back), None);
        assert_eq!(claims.claim(after, End::Back), Some(1));
    }
}
