//! The frames of the point-to-point protocols.
//!
//! ```text
//! short                  MESSAGE ->
//! short and synchronous  SYNCHRONOUS ->                                      <- Fin
//! eager                  Eager, MORE... ->                                   <- Fin, if synchronous
//! rendezvous in frames   Rts ->   <- Cts         DATA... ->
//! rendezvous by a get    Rts ->                                              <- Fin
//! rendezvous on a node   Rts ->   <- ShareCopy   DATA... or SenderFin ->     <- Fin
//! ```
//! Each side counts the bytes that are accounted for, and its operation is complete when all are.

use tutti_transport::Urgency;

use crate::Context;

/// A whole message. The header holds its envelope.
pub const MESSAGE: u8 = 0;
/// The next bytes of the message that the last `Eager` began.
pub const MORE: u8 = 1;
/// Bytes of a rendezvous. The header's tag names the receive, and its context starts with the offset.
pub const DATA: u8 = 2;
/// A whole message whose sender wants to hear when it is matched. The number of the send comes before the bytes.
pub const SYNCHRONOUS: u8 = 13;

/// The length of a control message. The key of an RTS follows that.
pub const CONTROL_LEN: usize = 32;

/// A control message: a frame that holds only numbers. `send` and `receive` name entries in the tables of the two
/// sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// A message of `len` bytes follows. Unless `send` is `NONE`, its sender wants to hear when it is matched.
    Eager { len: usize, send: u32 },
    /// Request to send. A message waits at the sender: at `address`, unless that is 0.
    Rts { len: usize, send: u32, address: u64 },
    /// Clear to send. It asks for a range of such a message.
    Cts { send: u32, receive: u32, offset: usize, len: usize },
    /// Invites the sender to claim pieces of the first `len` bytes, and write them to `address`. If that is 0, the
    /// receiver is waiting, and would rather have them in frames.
    ShareCopy { send: u32, receive: u32, slot: u32, serial: u32, address: u64, len: usize },
    /// The sender has written this many bytes.
    SenderFin { receive: u32, bytes: usize },
    /// The receiver has read, or has no room for, this many bytes.
    Fin { send: u32, bytes: usize },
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

impl Control {
    /// The frame's kind and payload.
    pub fn encode(self) -> (u8, [[u8; 8]; 4]) {
        let (kind, words) = match self {
            Self::Eager { len, send } => (3, [join(send, 0), len as u64, 0, 0]),
            Self::Rts { len, send, address } => (4, [join(send, 0), len as u64, address, 0]),
            Self::Cts { send, receive, offset, len } => {
                (5, [join(send, receive), len as u64, offset as u64, 0])
            }
            Self::ShareCopy { send, receive, slot, serial, address, len } => {
                (6, [join(send, receive), len as u64, address, join(slot, serial)])
            }
            Self::SenderFin { receive, bytes } => (7, [join(0, receive), bytes as u64, 0, 0]),
            Self::Fin { send, bytes } => (8, [join(send, 0), bytes as u64, 0, 0]),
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
            3 => Self::Eager { len, send },
            4 => Self::Rts { len, send, address: place },
            5 => Self::Cts { send, receive, offset: place as usize, len },
            6 => Self::ShareCopy {
                send,
                receive,
                slot: (claim >> 32) as u32,
                serial: claim as u32,
                address: place,
                len,
            },
            7 => Self::SenderFin { receive, bytes: len },
            8 => Self::Fin { send, bytes: len },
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
            Self::Rts { .. } => Urgency::IfExpected,
            Self::Cts { .. } | Self::Cancel { .. } | Self::Revoke { .. } => Urgency::Always,
            Self::Eager { send, .. } if send != crate::slab::NONE => Urgency::Always,
            Self::Fin { .. } | Self::SenderFin { .. } | Self::Cancelled { .. } | Self::Throttle { .. } => {
                Urgency::Expendable
            }
            Self::Eager { .. } | Self::ShareCopy { .. } => Urgency::Never,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_control_messages_read_back_as_themselves() {
        let samples = (3..=12).map(|kind| [&[kind][..], &[1; 32]].concat());
        tutti_fuzz::Fuzzer::new(samples).run(|frame| {
            let control = frame.split_first().and_then(|(&kind, payload)| Control::decode(kind, payload));
            let again = control
                .map(Control::encode)
                .and_then(|(kind, words)| Control::decode(kind, words.as_flattened()));
            assert_eq!(again, control);
            control.is_some()
        });
    }
}
