//! Data that all members get: it is copied in once, in pieces, and each reader copies it out.

use super::round::{each, mismatch};
use super::{PIECE, Rounds};
use crate::coll::Blocks;
use crate::coll::blocks::piece;
use crate::{Buf, Result};

/// The length of the pieces in which `len` bytes go to ranks that only read. Short pieces let the readers start early,
/// unless they must first wait for a core.
#[inline(always)]
pub(super) fn step(rounds: &Rounds<'_>, len: usize) -> usize {
    if rounds.is_crowded() { 2 * PIECE } else { (len / 8).next_power_of_two().clamp(PIECE / 8, PIECE) }
}

/// Copies the `buf` of `root` to all others. They go by its length, whatever their own.
#[inline(always)]
pub async fn bcast(rounds: &mut Rounds<'_>, buf: &Buf, root: usize) -> Result<()> {
    let (mut len, mut done) = (buf.size(), 0);
    loop {
        if rounds.team.me != root {
            rounds.stop_posting();
            rounds.await_posts(1 << root).await?;
            len = rounds.length(root)?;
        }
        let here = step(rounds, len).min(len - done);
        if rounds.team.me == root {
            let room = rounds.reserve(here).await?;
            rounds.write_range(buf, done, &room, 0, here);
            rounds.post(len);
        } else {
            buf.copy_range(done, &rounds.read_onwards(root), 0, here);
        }
        done += here;
        if done == len {
            return if len == buf.size() { Ok(()) } else { Err(mismatch(len, buf.size())) };
        }
        rounds.next().await;
    }
}

/// Copies each member's block to all others. The `longest` room is that long. Blocks may be shorter than their rooms, as messages may.
#[inline(always)]
pub async fn allgather(
    rounds: &mut Rounds<'_>,
    own: Option<&Buf>,
    all: &Blocks,
    longest: usize,
) -> Result<()> {
    let (team, step, mut done) = (rounds.team, rounds.capacity(), 0);
    let place = all.get(team.me);
    let source = own.unwrap_or(&place);
    // Otherwise every member posts in each round for as long as any has more.
    let is_short = longest <= step;
    loop {
        let (data, mut longest) = (piece(source, done, step), source.size());
        let room = rounds.reserve(data.size()).await?;
        rounds.write(&data, &room);
        rounds.post(source.size());
        if is_short {
            rounds.stop_posting();
        }
        if own.is_some() {
            piece(&place, done, step).copy_from(&data);
        }
        rounds.await_posts(rounds.others()).await?;
        for member in each(rounds.others()) {
            let (len, block) = (rounds.length(member)?, all.get(member));
            block.copy_range(done, &rounds.read_onwards(member), 0, len.saturating_sub(done).min(step));
            team.call.require_room(len, &block);
            longest = longest.max(len);
        }
        done += step;
        if done >= longest || is_short {
            team.call.require_room(source.size(), &place);
            return Ok(());
        }
        rounds.next().await;
    }
}
