//! The frames of the point-to-point protocols.
//!
//! ```text
//! short          MESSAGE ->
//! eager          Start, MORE... ->            <- Taken (if synchronous)
//! long, copied   Offer ->    <- Clear         DATA... ->
//! long, shared   Offer ->    <- Help          DATA... or Pushed ->    <- Taken
//! ```
//! Each side counts the bytes that are accounted for, and its operation is complete when all are.

use tutti_transport::Urgency;

use crate::Context;

/// A whole message. The header holds its envelope.
pub const MESSAGE: u8 = 0;
/// The next bytes of the message that the last `Start` began.
pub const MORE: u8 = 1;
/// Bytes that were cleared. The header's tag names the receive, and its context starts with the offset.
pub const DATA: u8 = 2;

/// A frame that holds only numbers. `send` and `receive` name entries in the tables of the two sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// A message of `len` bytes follows. Unless `send` is `NONE`, its sender wants to hear when it is matched.
    Start { len: usize, send: u32 },
    /// A message waits at the sender: at `address`, unless that is 0.
    Offer { len: usize, send: u32, address: u64 },
    /// Asks for a range of an offered message.
    Clear { send: u32, receive: u32, offset: usize, len: usize },
    /// Invites the sender to claim pieces of the first `len` bytes, and write them to `address`. If that is 0, the
    /// receiver is waiting, and would rather have them in frames.
    Help { send: u32, receive: u32, slot: u32, serial: u32, address: u64, len: usize },
    /// The sender has written this many bytes.
    Pushed { receive: u32, bytes: usize },
    /// The receiver has read, or has no room for, this many bytes.
    Taken { send: u32, bytes: usize },
    /// The sender takes a message back, if it is not matched yet.
    Cancel { send: u32 },
    /// It was not.
    Cancelled { send: u32 },
    /// The receiver's budget for unexpected data is spent, or if not `on`, has room again.
    Throttle { on: bool },
    /// The communicator that has this context is revoked.
    Revoke { context: Context },
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl Note {
    /// The frame's kind and payload.
    pub fn encode(self) -> (u8, [[u8; 8]; 4]) {
        let (kind, words) = match self {
            Self::Start { len, send } => (3, [join(send, 0), len as u64, 0, 0]),
            Self::Offer { len, send, address } => (4, [join(send, 0), len as u64, address, 0]),
            Self::Clear { send, receive, offset, len } => {
                (5, [join(send, receive), len as u64, offset as u64, 0])
            }
            Self::Help { send, receive, slot, serial, address, len } => {
                (6, [join(send, receive), len as u64, address, join(slot, serial)])
            }
            Self::Pushed { receive, bytes } => (7, [join(0, receive), bytes as u64, 0, 0]),
            Self::Taken { send, bytes } => (8, [join(send, 0), bytes as u64, 0, 0]),
            Self::Cancel { send } => (9, [join(send, 0), 0, 0, 0]),
            Self::Cancelled { send } => (10, [join(send, 0), 0, 0, 0]),
            Self::Throttle { on } => (11, [0, on.into(), 0, 0]),
            Self::Revoke { context: Context([low, high]) } => (12, [0, 0, low, high]),
        };
        (kind, words.map(u64::to_le_bytes))
    }

    /// Reads what `encode` wrote.
    pub fn decode(kind: u8, payload: &[u8]) -> Option<Self> {
        let [ids, len, place, claim] =
            <[_; 4]>::try_from(payload.as_chunks().0).ok()?.map(u64::from_le_bytes);
        let (send, receive, len) = ((ids >> 32) as u32, ids as u32, len as usize);
        Some(match kind {
            3 => Self::Start { len, send },
            4 => Self::Offer { len, send, address: place },
            5 => Self::Clear { send, receive, offset: place as usize, len },
            6 => Self::Help {
                send,
                receive,
                slot: (claim >> 32) as u32,
                serial: claim as u32,
                address: place,
                len,
            },
            7 => Self::Pushed { receive, bytes: len },
            8 => Self::Taken { send, bytes: len },
            9 => Self::Cancel { send },
            10 => Self::Cancelled { send },
            11 => Self::Throttle { on: len != 0 },
            12 => Self::Revoke { context: Context([place, claim]) },
            _ => return None,
        })
    }

    /// Whether a rank that is computing should be interrupted for it.
    pub fn urgency(self) -> Urgency {
        match self {
            Self::Offer { .. } => Urgency::IfExpected,
            Self::Clear { .. } | Self::Cancel { .. } | Self::Revoke { .. } => Urgency::Always,
            Self::Start { send, .. } if send != crate::slab::NONE => Urgency::Always,
            Self::Taken { .. } | Self::Pushed { .. } | Self::Cancelled { .. } | Self::Throttle { .. } => {
                Urgency::Expendable
            }
            Self::Start { .. } | Self::Help { .. } => Urgency::Never,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_notes_read_back_as_themselves() {
        let samples = (3..=12).map(|kind| [&[kind][..], &[1; 32]].concat());
        tutti_fuzz::Fuzzer::new(samples).run(|frame| {
            let note = frame.split_first().and_then(|(&kind, payload)| Note::decode(kind, payload));
            let again =
                note.map(Note::encode).and_then(|(kind, words)| Note::decode(kind, words.as_flattened()));
            assert_eq!(again, note);
            note.is_some()
        });
    }
}
