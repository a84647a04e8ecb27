//! The buffers of a peer's that this rank has read, and may write its next frames to that peer in.
//!
//! Reading what another core wrote moves the lines here, so writing over them costs no trip. A buffer of this rank's
//! own would first have to be fetched from the peer, who read it last. So in traffic that goes both ways, each line
//! crosses once for each message and not twice.

use std::collections::VecDeque;

use super::pool::{Buffer, ReleaseCount, class_of};

/// Older buffers have left this core's cache, or have been reclaimed.
const REMEMBERED: usize = 32;

/// Each buffer with the length that was read and its class, the latest last.
#[derive(Default)]
pub struct Replies(VecDeque<(Buffer, u32, u8)>);

impl Replies {
    /// Notes that `len` bytes have been read from `buffer`.
    #[inline]
    pub fn remember(&mut self, buffer: Buffer, len: usize) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((buffer, len as u32, class_of(len)));
    }

    /// Takes a buffer of `class` from the pool that has `release_counts`. Also gives how much of it was read.
    #[inline]
    pub fn take(&mut self, class: u8, release_counts: &[ReleaseCount]) -> Option<(Buffer, usize)> {
        let place = self.0.iter().rposition(|&(.., its)| its == class)?;
        let (buffer, read, _) = self.0.remove(place)?;
        if release_counts[buffer.number as usize].take(buffer.serial) {
            return Some((buffer, read as usize));
        }
        // The older ones have most likely been reclaimed too.
        self.0.drain(..place);
        None
    }
}
