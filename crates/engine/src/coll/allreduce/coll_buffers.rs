//! `flat` and `pairwise` on the ranks' collective buffers, combining in the same order, and so to the same bits.
//! Operands are combined where their owners wrote them. Cost: `flat` is one round; `pairwise` is one for every
//! collective buffer's worth, and one more.

use crate::coll::blocks::span;
use crate::coll::rounds::{SIDE, Table};
use crate::coll::{Blocks, Operator};
use crate::{Buf, Result};

/// Slots start on cache lines where the operand's size allows.
const LINE: usize = 64;

#[inline(always)]
pub fn flat(table: &Table<'_>, input: &Buf, output: &Buf, operator: &Operator) -> Result<()> {
    let len = input.size();
    let mut round = table.round(len);
    round.write_to_all(0, input);
    round.meet(len)?;
    // This rank's own block is now on its way to another cache. From the third on, `output` may have replaced `input`.
    match table.team.me {
        0 => operator.combine(input, &round.common(1, 0, len), output)?,
        1 => operator.combine(&round.common(0, 0, len), input, output)?,
        _ => operator.combine(&round.common(0, 0, len), &round.common(1, 0, len), output)?,
    }
    (2..table.team.size)
        .try_for_each(|member| operator.combine(output, &round.common(member, 0, len), output))
}

/// The bytes of a collective buffer that each member gets. There are none if an operand does not fit.
pub fn slot(size: usize, operator: &Operator) -> usize {
    let room = SIDE / size;
    let grain = if operator.unit() * LINE <= room { operator.unit() * LINE } else { operator.unit() };
    room / grain * grain
}

/// In each round a rank writes a piece of every other's share, and in its own slot, the result of the round before.
#[inline(never)]
pub fn pairwise(table: &Table<'_>, input: &Buf, output: &Buf, operator: &Operator) -> Result<()> {
    let (me, size) = (table.team.me, table.team.size);
    let [inputs, outputs] = [input, output].map(|buf| Blocks::split(buf, size, operator.unit()));
    // Pieces of one length lie where their counterparts of the round before last did.
    let (share, longest) = (inputs.get(0).size(), slot(size, operator));
    let pieces = share.div_ceil(longest);
    let slot = share.div_ceil(pieces.max(1)).next_multiple_of(operator.unit() * LINE).min(longest);
    let piece =
        |of: &Blocks, member, number: usize| span(&of.get(member), number * slot..(number + 1) * slot);
    let others = || (me + 1..size).chain((0..me).rev());
    let mut result = Ok(());
    for number in 0..=pieces {
        let mut round = table.round(size * slot);
        if let Some(before) = number.checked_sub(1) {
            round.write_to_all(slot, &piece(&outputs, me, before));
        }
        if number < pieces {
            others().for_each(|member| round.write_to(member, slot, &piece(&inputs, member, number)));
        }
        round.meet(input.size())?;
        if let Some(before) = number.checked_sub(1) {
            for (member, room) in others().map(|member| (member, piece(&outputs, member, before))) {
                room.copy_from(&round.common(member, slot, room.size()));
            }
        }
        let (own, out) = (piece(&inputs, me, number), piece(&outputs, me, number));
        for (turn, member) in others().enumerate() {
            let (so_far, theirs) =
                (if turn == 0 { &own } else { &out }, round.between(member, me, slot, out.size()));
            // The rounds go on after a failure, so that no other rank is left waiting.
            result = result.and(operator.merge(so_far, &theirs, member < me, &out));
        }
    }
    result
}
