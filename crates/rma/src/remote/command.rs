//! The commands that an origin sends to a target, several to a message.
//!
//! A *short* access is followed by its datatype and its data, and what it fetches comes back in the message's reply.
//! Those of a *long* one travel as messages of their own, straight from and into the user's buffers.

use tutti_datatype::{Builtin, Predefined};

use crate::atomics::WIDEST;
use crate::{Action, Lock, Operation};

/// The most bytes that a short access has, and the fill at which a message is sent.
pub const SHORT: usize = 8 << 10;
/// No message of commands is longer.
pub const LONGEST_MESSAGE: usize = 2 * SHORT + 128;
/// After what was fetched, a reply may have the address of an access that was refused.
pub const COMPLAINT: usize = size_of::<usize>();
/// A long update travels in pieces of about this many bytes, which bounds the target's memory.
const PIECE: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum Command {
    Access(Access),
    /// Asks for a message once the lock is granted.
    Lock(Lock),
    Unlock(Lock),
    /// Ends the server. Only its own rank sends this.
    Stop,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub action: Action,
    pub address: usize,
    /// The length of the target's count and datatype, or 0 if its memory is in one piece.
    pub layout: usize,
    pub sent: usize,
    pub fetched: usize,
}

impl Access {
    /// Whether an origin could have made it.
    fn is_valid(&self) -> bool {
        let fits_action = match self.action {
            Action::Copy => true,
            Action::Update(operation) => operation.find_kernel().is_some(),
            Action::CompareSwap => self.fetched <= WIDEST && self.sent == 2 * self.fetched,
        };
        let total = self.layout.checked_add(self.sent).and_then(|sum| sum.checked_add(self.fetched));
        fits_action && total.is_some() && (self.is_short() || self.touched() > 0)
    }

    pub fn is_short(&self) -> bool {
        self.layout + self.sent + self.fetched <= SHORT
    }

    /// How many of the target's bytes it touches.
    pub fn touched(&self) -> usize {
        if let Action::CompareSwap = self.action { self.fetched } else { self.sent.max(self.fetched) }
    }

    /// The offset and the greatest length of each piece of a long access.
    pub fn pieces(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let step =
            if let Action::Update(operation) = self.action { operation.whole(PIECE) } else { self.touched() };
        (0..self.touched()).step_by(step).map(move |offset| (offset, step))
    }
}

const COPY: u8 = 0;
const UPDATE: u8 = 1;
const COMPARE_SWAP: u8 = 2;
const LOCK: u8 = 3;
const UNLOCK: u8 = 4;
const STOP: u8 = 5;
const NO_INDEX: u8 = u8::MAX;

/// Appends a number, seven bits to a byte, so that a small access fits a cache line.
pub fn put_number(out: &mut Vec<u8>, mut number: usize) {
    while number > 0x7f {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Takes what [`put_number`] wrote.
pub fn take_number(input: &mut &[u8]) -> Option<usize> {
    let bytes = input.split_off(..=input.iter().position(|&byte| byte <= 0x7f)?)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
}

impl Command {
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Lock(kind) => out.extend([LOCK, u8::from(kind == Lock::Shared)]),
            Self::Unlock(kind) => out.extend([UNLOCK, u8::from(kind == Lock::Shared)]),
            Self::Stop => out.push(STOP),
            Self::Access(Access { action, address, layout, sent, fetched }) => {
                match action {
                    Action::Copy => out.push(COPY),
                    Action::CompareSwap => out.push(COMPARE_SWAP),
                    Action::Update(Operation { op, value, index }) => {
                        out.extend([
                            UPDATE,
                            op as u8,
                            value as u8,
                            index.map_or(NO_INDEX, |index| index as u8),
                        ]);
                    }
                }
                [address, layout, sent, fetched].into_iter().for_each(|number| put_number(out, number));
            }
        }
    }

    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let mut byte = || input.split_off_first().copied();
        let kind = |shared| if shared == 0 { Lock::Exclusive } else { Lock::Shared };
        let named = |index: u8| Predefined::ALL.get(usize::from(index)).copied();
        let action = match byte()? {
            COPY => Action::Copy,
            COMPARE_SWAP => Action::CompareSwap,
            UPDATE => Action::Update(Operation {
                op: *Builtin::ALL.get(usize::from(byte()?))?,
                value: named(byte()?)?,
                index: named(byte()?),
            }),
            LOCK => return Some(Self::Lock(kind(byte()?))),
            UNLOCK => return Some(Self::Unlock(kind(byte()?))),
            STOP => return Some(Self::Stop),
            _ => return None,
        };
        let mut number = || take_number(input);
        let access =
            Access { action, address: number()?, layout: number()?, sent: number()?, fetched: number()? };
        access.is_valid().then_some(Self::Access(access))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_commands_are_refused_or_can_be_carried_out() {
        let sum = Operation::new(Builtin::Sum, Predefined::Double.datatype()).unwrap();
        let access = |action, sent, fetched| {
            Command::Access(Access { action, address: 4096, layout: 0, sent, fetched })
        };
        let commands = [
            access(Action::Copy, 1 << 20, 0),
            access(Action::Update(sum), 16, 16),
            access(Action::CompareSwap, 16, 8),
            Command::Lock(Lock::Shared),
        ];
        let encode = |command: Command| {
            let mut bytes = Vec::new();
            command.encode(&mut bytes);
            bytes
        };
        tutti_fuzz::Fuzzer::new(commands.map(encode)).run(|mut input| {
            let command = Command::decode(&mut input);
            if let Some(Command::Access(access)) = command {
                assert!(access.is_short() || access.pieces().next().is_some());
                match access.action {
                    Action::Update(operation) => drop(operation.kernel()),
                    Action::CompareSwap => {
                        assert!(access.fetched <= WIDEST && access.sent >= 2 * access.fetched)
                    }
                    Action::Copy => {}
                }
            }
            command.is_some()
        });
    }
}
