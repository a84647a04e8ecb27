//! Reductions that combine operands where their owners posted them. They go from the first member to the last, as
//! `flat`, `pairwise` and `chain` do with messages, and so give the same bits.

use super::round::each;
use super::{LINE, Members, PIECE, Pattern, Rounds, multicast};
use crate::coll::blocks::piece;
use crate::coll::{Boxed, Operator, Shares};
use crate::{Buf, Result};

/// Whether a team of `size` has room for operands of this operator.
#[inline(always)]
pub fn fits(operator: &Operator, size: usize) -> bool {
    operator.unit().saturating_mul(size) <= PIECE
}

/// Where the piece for `reader` starts in a post of `writer`. Its own comes last, and with two members, each writes
/// where it has read.
#[inline(always)]
fn offset(rounds: &Rounds<'_>, writer: usize, reader: usize, step: usize) -> usize {
    (if reader > writer { reader - writer - 1 } else { reader + rounds.team.size - writer - 1 }) * step
}

/// The first `len` bytes of that piece.
#[inline(always)]
fn part(rounds: &Rounds<'_>, writer: usize, reader: usize, step: usize, len: usize) -> Buf {
    let offset = offset(rounds, writer, reader, step);
    rounds.read(writer, offset + len).part(offset, len)
}

/// Combines the operands of the first `count` members into `out`. Posts have a `step` for each reader, or are
/// for all if that is 0.
#[inline(always)]
fn combine(
    rounds: &Rounds<'_>,
    operator: &Operator,
    count: usize,
    step: usize,
    own: &Buf,
    out: &Buf,
) -> Result<()> {
    let (me, len) = (rounds.team.me, out.size());
    let operand = |member| if member == me { own.clone() } else { part(rounds, member, me, step, len) };
    if count == 1 {
        out.copy_from(&operand(0));
        return Ok(());
    }
    if (2..count).contains(&me) && len > 0 && own.address() == out.address() {
        return combine_in_place(rounds, operator, count, step, out);
    }
    operator.combine(&operand(0), &operand(1), out)?;
    (2..count).try_for_each(|member| operator.combine(out, &operand(member), out))
}

/// Likewise, if this rank's operand is in `out` and would be overwritten before its turn.
#[inline(never)]
fn combine_in_place(
    rounds: &Rounds<'_>,
    operator: &Operator,
    count: usize,
    step: usize,
    out: &Buf,
) -> Result<()> {
    combine(rounds, operator, count, step, &*rounds.team.call.copy_of(out)?, out)
}

/// Each rank that `posts` does so with its whole operand, and combines those of the first `count` members.
#[inline(always)]
pub fn flat(
    rounds: &mut Rounds<'_>,
    [input, output]: [&Buf; 2],
    operator: &Operator,
    posts: bool,
    count: usize,
) -> impl Future<Output = Result<()>> {
    #[inline(always)]
    async move {
        let (len, writers, mut done) = (input.size(), rounds.others_below(count), 0);
        let step = match rounds.pattern() {
            _ if len <= PIECE / 8 => len,
            Pattern::AllToAll => rounds.capacity() / operator.unit() * operator.unit(),
            Pattern::OneWay => (multicast::step(rounds, len) / operator.unit()).max(1) * operator.unit(),
        };
        loop {
            let own = piece(input, done, step);
            if posts {
                let room = rounds.reserve(own.size()).await?;
                rounds.write(&own, &room);
                rounds.post(len);
            }
            if !posts || done + step >= len {
                rounds.stop_posting();
            }
            if count > 0 {
                rounds.await_posts(writers).await?;
                rounds.require_length(writers, len)?;
                combine(rounds, operator, count, 0, &own, &piece(output, done, step))?;
            }
            done += step;
            if done >= len {
                return Ok(());
            }
            rounds.next().await;
        }
    }
}

/// Who gets the results of [`pairwise`].
#[derive(Clone, Copy)]
pub enum Results {
    /// Each member keeps its share, which is all of its output.
    Kept,
    /// These members get all shares.
    Gathered(Members),
}

/// Each member combines one share of the operands. In each round it posts a piece of every other's share, from the next
/// member's on, and then the result of the round before if that is wanted.
pub async fn pairwise(
    rounds: &mut Rounds<'_>,
    [input, output]: [&Buf; 2],
    shares: &Shares,
    operator: &Operator,
    results: Results,
) -> Result<()> {
    let (team, unit, others) = (rounds.team, operator.unit(), rounds.others());
    let (longest, room) = (shares.longest(team.size), rounds.capacity() / team.size);
    let grain = if longest >= 4 * LINE && unit * LINE <= room { unit * LINE } else { unit };
    let pieces = if longest <= grain { 1 } else { longest.div_ceil(room / grain * grain) };
    let step = if pieces == 1 { longest } else { longest.div_ceil(pieces) }.next_multiple_of(grain);
    let of =
        |whole: &Buf, member, number: usize| piece(&shares.of_member(whole, member), number * step, step);

    let (is_gathered, gathers) = match results {
        Results::Kept => (false, false),
        Results::Gathered(members) => (true, members >> team.me & 1 != 0),
    };
    let scratch = team.call.scratch(if is_gathered && !gathers { step } else { 0 })?;
    let result = |number: usize| match results {
        Results::Kept => piece(output, number * step, step),
        _ if gathers => of(output, team.me, number),
        _ => scratch.part(0, of(input, team.me, number).size()),
    };
    let last = pieces - usize::from(!is_gathered);
    for number in 0..=last {
        let before = number.checked_sub(1).filter(|_| is_gathered);
        let room = rounds.reserve((team.size - usize::from(!is_gathered)) * step).await?;
        for member in each(if number < pieces { others } else { 0 }) {
            rounds.write(&of(input, member, number), &room.part(offset(rounds, team.me, member, step), step));
        }
        if let Some(before) = before {
            rounds.write(&result(before), &room.part(offset(rounds, team.me, team.me, step), step));
        }
        rounds.post(input.size());
        if number == last {
            rounds.stop_posting();
        }
        rounds.await_posts(others).await?;
        rounds.require_length(others, input.size())?;
        if let Some(before) = before.filter(|_| gathers) {
            for member in each(others) {
                of(output, member, before).copy_from(&part(rounds, member, member, step, step));
            }
        }
        if number < pieces {
            combine(rounds, operator, team.size, step, &of(input, team.me, number), &result(number))?;
        }
        if number < last {
            rounds.next().await;
        }
    }
    Ok(())
}

/// [`pairwise`], for collectives that use it only for long data.
#[inline(never)]
pub fn long<'a>(
    rounds: &'a mut Rounds<'_>,
    buffers: [&'a Buf; 2],
    shares: Shares,
    operator: &'a Operator,
    results: Results,
) -> Boxed<'a> {
    Box::pin(async move { pairwise(rounds, buffers, &shares, operator, results).await })
}
