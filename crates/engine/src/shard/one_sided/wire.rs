//! The frames of one-sided operations.
//!
//! ```text
//! short accesses   COMMANDS ->                           <- REPLY, if one fetches or an ack is asked for
//! long put         PIECE... ->                           <- REPLY, if an ack is asked for
//! long get         COMMANDS ->                           <- STREAM...
//! long update      PIECE... ->                           <- REPLY..., if it fetches
//! ```
//! A target carries out an origin's commands and pieces in order, as they arrive. Its replies form one stream of bytes,
//! which fills the origin's result buffers in that order. An ack is one byte of it.
//!
//! In each header, the first word of the context has the receiver's number for the window and the sender's, and the
//! source is the sender's rank in the window.

use tutti_datatype::{Builtin, Predefined};
use tutti_transport::Header;

use crate::Rank;
use crate::one_sided::{Action, Lock, LockRequest, Operation};

/// Commands. The second word of the context is 0, or the ticket of an [offer](super::neighbour).
pub const COMMANDS: u8 = 32;
/// One access. The header's tag and the second word of its context describe it, and the payload is its data.
pub const PIECE: u8 = 33;
/// The next bytes of the replies.
pub const REPLY: u8 = 34;
/// The same, straight from the window's memory, and all for one buffer.
pub const STREAM: u8 = 35;
/// An access reached outside the window. The payload has its address, and how many bytes of replies are left out.
pub const REFUSED: u8 = 36;

/// The length of a command without its data.
pub const HEAD: usize = 16;
/// A get of more than this is streamed, so its memory is read after later commands have been carried out.
pub const LONGEST_COPIED_GET: usize = 8 << 10;
/// How many of an origin's datatypes a target keeps.
pub const LAYOUTS: usize = 8;
/// The length of the reply to [`Command::Key`]: a start, an end, one more than the key's length or 0, and the key.
pub const KEY_REPLY: usize = 24 + 1024;

/// What is done to a range of the target's memory.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub action: Action,
    pub sends: bool,
    pub fetches: bool,
    pub wants_ack: bool,
    /// Whether `position` is an offset in the packed stream of the last [`Command::Select`], and not an address.
    pub is_scattered: bool,
    pub position: usize,
    /// How many of the target's bytes it touches.
    pub len: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Command {
    /// Its data is what it sends.
    Access(Access),
    /// Asks for an ack.
    Ack,
    /// The origin has entered its next fence.
    Fence,
    /// Its data becomes a message with this tag on the window's communicator.
    Notify(u8),
    Lock(LockRequest),
    Unlock(Lock),
    /// Its data is the next part of an encoded datatype, for the target to keep in `slot`.
    Layout {
        slot: u8,
        is_last: bool,
    },
    /// Names the memory of the scattered accesses that follow. Its data is their packed length.
    Select {
        slot: u8,
        address: usize,
    },
    /// Asks for the attached region that holds an address.
    Key(usize),
    /// The sender is detaching the region that starts here, so its key must not be used any more.
    Forget(usize),
    /// The receiver must start no more network atomics on this rank's memory. One byte says whether any is in flight.
    EndNetworkAtomics(Rank),
}

const SENDS: u8 = 1 << 2;
const FETCHES: u8 = 1 << 3;
const WANTS_ACK: u8 = 1 << 4;
const SCATTERED: u8 = 1 << 5;
/// The first code of a command that is no access.
const OTHER: u8 = 1 << 7;
const NO_INDEX: u8 = u8::MAX;

impl Access {
    /// How many bytes of data go with it.
    #[inline]
    pub fn sent(&self) -> usize {
        match self.action {
            Action::CompareSwap => 2 * self.len,
            _ if self.sends => self.len,
            _ => 0,
        }
    }

    #[inline]
    fn code(&self) -> [u8; 4] {
        let flags = (u8::from(self.sends) * SENDS)
            | (u8::from(self.fetches) * FETCHES)
            | (u8::from(self.wants_ack) * WANTS_ACK)
            | (u8::from(self.is_scattered) * SCATTERED);
        match self.action {
            Action::Copy => [flags, 0, 0, 0],
            Action::CompareSwap => [flags | 1, 0, 0, 0],
            Action::Update(Operation { op, value, index }) => {
                [flags | 2, op as u8, value as u8, index.map_or(NO_INDEX, |index| index as u8)]
            }
        }
    }

    #[inline]
    fn decode([flags, op, value, index]: [u8; 4], position: usize, len: usize) -> Option<Self> {
        let named = |index: u8| Predefined::ALL.get(usize::from(index)).copied();
        let action = match flags & 3 {
            0 => Action::Copy,
            1 => Action::CompareSwap,
            _ => Action::Update(Operation {
                op: *Builtin::ALL.get(usize::from(op))?,
                value: named(value)?,
                index: named(index),
            }),
        };
        let [sends, fetches, wants_ack, is_scattered] =
            [SENDS, FETCHES, WANTS_ACK, SCATTERED].map(|flag| flags & flag != 0);
        Some(Self { action, sends, fetches, wants_ack, is_scattered, position, len })
    }

    /// The header of the [`PIECE`] that carries it.
    pub fn header(&self, link: Header) -> Header {
        let context = [link.context[0], self.position as u64];
        Header { context, tag: u32::from_le_bytes(self.code()), kind: PIECE, ..link }
    }

    /// Reads a [`PIECE`] of `len` bytes.
    pub fn of_piece(header: &Header, len: usize) -> Option<Self> {
        Self::decode(header.tag.to_le_bytes(), header.context[1] as usize, len)
            .filter(|access| access.sent() == len)
    }
}

impl Command {
    /// What goes before `data` bytes of data.
    #[inline(always)]
    pub fn head(self, data: usize) -> [u8; HEAD] {
        let other =
            |number: u8, first: u8, second: u8, word: usize| ([OTHER + number, first, second, 0], data, word);
        let (code, len, word) = match self {
            Self::Access(access) => (access.code(), access.len, access.position),
            Self::Ack => other(0, 0, 0, 0),
            Self::Fence => other(1, 0, 0, 0),
            Self::Notify(tag) => other(2, tag, 0, 0),
            Self::Lock(request) => other(3, request as u8, 0, 0),
            Self::Unlock(kind) => other(4, (kind == Lock::Shared).into(), 0, 0),
            Self::Layout { slot, is_last } => other(5, slot, is_last.into(), 0),
            Self::Select { slot, address } => other(6, slot, 0, address),
            Self::Key(address) => other(7, 0, 0, address),
            Self::Forget(start) => other(8, 0, 0, start),
            Self::EndNetworkAtomics(rank) => other(9, 0, 0, rank.index()),
        };
        (u128::from(u32::from_le_bytes(code)) | u128::from(len as u32) << 32 | (word as u128) << 64)
            .to_le_bytes()
    }

    /// Takes a command and its data from the front of `input`.
    #[inline(always)]
    pub fn decode<'a>(input: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (head, rest) = input.split_first_chunk::<HEAD>()?;
        let head = u128::from_le_bytes(*head);
        let (code, mut len, word) =
            ((head as u32).to_le_bytes(), (head >> 32) as u32 as usize, (head >> 64) as usize);
        let slot = || Some(code[1]).filter(|&slot| usize::from(slot) < LAYOUTS);
        let command = match code[0].checked_sub(OTHER) {
            None => {
                let access = Access::decode(code, word, len)?;
                len = access.sent();
                Self::Access(access)
            }
            Some(0) => Self::Ack,
            Some(1) => Self::Fence,
            Some(2) => Self::Notify(code[1]),
            Some(3) => Self::Lock(*LockRequest::ALL.get(usize::from(code[1]))?),
            Some(4) => Self::Unlock(if code[1] == 0 { Lock::Exclusive } else { Lock::Shared }),
            Some(5) => Self::Layout { slot: slot()?, is_last: code[2] != 0 },
            Some(6) if len == size_of::<usize>() => Self::Select { slot: slot()?, address: word },
            Some(7) => Self::Key(word),
            Some(8) => Self::Forget(word),
            Some(9) => Self::EndNetworkAtomics(Rank(word as u32)),
            Some(_) => return None,
        };
        let data;
        (data, *input) = rest.split_at_checked(len)?;
        Some((command, data))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_commands_read_back_as_themselves() {
        let sum = Operation::new(Builtin::Sum, Predefined::Double.datatype()).unwrap();
        let access = |action, sends| {
            let (fetches, wants_ack, is_scattered) = (true, false, false);
            Command::Access(Access {
                action,
                sends,
                fetches,
                wants_ack,
                is_scattered,
                position: 4096,
                len: 8,
            })
        };
        let samples = [
            (access(Action::Copy, false), 0),
            (access(Action::Update(sum), true), 8),
            (access(Action::CompareSwap, true), 16),
            (Command::Lock(LockRequest::SharedFirst), 0),
            (Command::Select { slot: 3, address: 64 }, 8),
        ];
        let encode = |(command, data): (Command, usize)| [&command.head(data)[..], &vec![1; data]].concat();
        tutti_fuzz::Fuzzer::new(samples.map(encode)).run(|mut input| {
            let Some((command, data)) = Command::decode(&mut input) else { return false };
            let bytes = encode((command, data.len()));
            let (again, same_data) = Command::decode(&mut &bytes[..]).unwrap();
            assert_eq!((format!("{again:?}"), same_data.len()), (format!("{command:?}"), data.len()));
            true
        });
    }
}
