//! Updates that a network carries out, with no help from the target.
//!
//! They are not atomic against a processor's. The standard makes updates atomic only against those of the same type, so
//! all that matters is that every rank updates a target's integers of 4 and 8 bytes in the same way. At first that is the
//! network. The first update that it cannot do, or that is long, hands that target's integers to the processors for good:
//!
//! 1. Before its first update an origin sets its bit in the target's words, and then finds their state `OPEN`.
//! 2. Whoever changes the state to `CLOSING` tells each origin whose bit is set to stop, waits until its updates are
//!    complete, and changes the state to `CLOSED`.
//! 3. An origin that has been told to stop, or finds another state than `OPEN`, waits for `CLOSED`.

use std::sync::atomic::Ordering::{Acquire, Release};

use tutti_datatype::{Builtin, Format, Predefined};
use tutti_engine::one_sided::{Action, Atomic, Endpoint, Operation, Place};
use tutti_engine::{Buf, Rank, Result};

use crate::Window;
use crate::window::Peer;

/// The target's word for the state, and the first of those with a bit for each origin.
const STATE: usize = 2;
const ORIGINS: usize = 4;

const OPEN: u64 = 0;
const CLOSING: u64 = 1;
const CLOSED: u64 = 2;

/// The most integers in an update that the network does, one at a time.
const MOST: usize = 16;

/// Who updates a target's integers, as far as an origin knows.
#[repr(u8)]
pub(crate) enum Updates {
    Processor,
    Unknown,
    Network,
}

impl Peer {
    #[inline(always)]
    pub(crate) fn uses_cpu_atomics(&self) -> bool {
        self.updates.load(Acquire) == Updates::Processor as u8
    }
}

/// The width of the operands of `action`, if they are integers that a network can update.
fn integer_width(action: Action, place: &Place) -> Option<usize> {
    let operand = match action {
        Action::Update(Operation { value, index: None, .. }) => Some(value),
        Action::CompareSwap => place.datatype.as_predefined(),
        _ => None,
    };
    let is_integer =
        |operand: &Predefined| matches!(operand.format(), Format::Signed(4 | 8) | Format::Unsigned(4 | 8));
    operand.filter(is_integer).map(Predefined::size)
}

/// `action` as an operation on each of `count` words, if there is one for it.
fn as_atomics(action: Action, sent: &Buf, width: usize, count: usize) -> Option<Vec<Atomic>> {
    let operand = |index: usize| {
        let (mut narrow, mut wide) = (0_u32, 0_u64);
        let room = if width == 4 { (&raw mut narrow).cast() } else { (&raw mut wide).cast() };
        // SAFETY: the room has that width.
        unsafe { sent.read(index * width, room, width) };
        wide | u64::from(narrow)
    };
    let Action::Update(Operation { op, .. }) = action else {
        return Some(vec![Atomic::CompareSwap { expected: operand(0), new: operand(1) }]);
    };
    let atomic = match op {
        Builtin::Sum | Builtin::NoOp => Atomic::Add,
        Builtin::Band => Atomic::And,
        Builtin::Bor => Atomic::Or,
        Builtin::Bxor => Atomic::Xor,
        Builtin::Replace => Atomic::Swap,
        _ => return None,
    };
    let each = |index| if index * width < sent.size() { atomic(operand(index)) } else { Atomic::Add(0) };
    Some((0..count).map(each).collect())
}

/// Sets this rank's bit in the words of `target`, and returns whether the network may update its integers.
fn join(endpoint: &Endpoint, me: usize, target: Rank) -> Result<bool> {
    endpoint.word(target, ORIGINS + me / 64, Atomic::Or(1 << (me % 64)))?;
    Ok(endpoint.word(target, STATE, Atomic::Add(0))? == OPEN)
}

impl Window {
    /// Starts an access if it is an update for the network. Otherwise returns false, once a processor may carry it out.
    #[inline(never)]
    pub(crate) fn update_over_network(
        &self,
        rank: Rank,
        place: &Place,
        action: Action,
        (sent, fetched): (&Buf, &Buf),
    ) -> Result<bool> {
        let (Some(endpoint), Some(width)) = (&self.endpoint, integer_width(action, place)) else {
            return Ok(false);
        };
        let peer = &self.peers[rank.index()];
        let count = if fetched.size() > 0 { fetched.size() } else { sent.size() } / width;
        let start = place.address.wrapping_sub(peer.base).wrapping_add(peer.own_base);
        let address =
            place.datatype.contiguous_span(place.count).map(|span| start.wrapping_add_signed(span.0));
        if let Some(address) = address.filter(|address| address.is_multiple_of(width) && count <= MOST)
            && let Some(atomics) = as_atomics(action, sent, width, count)
            && (peer.updates.load(Acquire) == Updates::Network as u8
                || join(endpoint, self.comm.rank().index(), rank)?)
            && endpoint.update_over_network((rank, address, width), &atomics, fetched)?
        {
            // Another thread may have handed the integers over meanwhile.
            let _ = peer.updates.compare_exchange(
                Updates::Unknown as u8,
                Updates::Network as u8,
                Release,
                Acquire,
            );
            return Ok(true);
        }
        self.hand_to_processors(endpoint, rank)?;
        peer.updates.store(Updates::Processor as u8, Release);
        Ok(false)
    }

    #[cold]
    fn hand_to_processors(&self, endpoint: &Endpoint, target: Rank) -> Result<()> {
        let state = |atomic| endpoint.word(target, STATE, atomic);
        if state(Atomic::CompareSwap { expected: OPEN, new: CLOSING })? != OPEN {
            let look = || state(Atomic::Add(0)).map(|state| (state == CLOSED).then_some(())).transpose();
            return self.comm.engine().watch(look);
        }
        tutti_params::verbose!(
            Protocol,
            "rank {target} of a window gets its updates of integers in frames from now on"
        );
        for word in 0..self.peers.len().div_ceil(64) {
            let origins = endpoint.word(target, ORIGINS + word, Atomic::Add(0))?;
            for bit in (0..64).filter(|bit| origins >> bit & 1 != 0) {
                endpoint.end_network_atomics((64 * word + bit).into(), target)?;
            }
        }
        state(Atomic::Swap(CLOSED)).map(drop)
    }
}
