//! Blocks that each have one reader. A member posts all of its own together, behind a directory of them.
//!
//! A long block goes as a message instead, which its entry says. In a crowd, where a message would wait for its reader
//! to run, it goes in pieces over several rounds. The writer alone decides, so ranks need not know each other's lengths.

use super::round::each;
use super::{LINE, Members, Pattern, Rounds};
use crate::coll::Blocks;
use crate::coll::team::Batch;
use crate::{Buf, Result};

/// An entry of the directory has the reader, above the length of the piece.
const ENTRY: usize = size_of::<u32>();
const LENGTH_BITS: u32 = 24;
/// In place of a length: the block comes as a message, as do any beyond the directory.
const AS_MESSAGE: usize = (1 << LENGTH_BITS) - 1;
/// The reader of a block that goes nowhere.
pub const NOBODY: usize = u8::MAX as usize;
const MOST_ENTRIES: usize = 256;
const MOST_ROUNDS: usize = 1 << 16;
/// A post's length has the length of a whole piece, above this bit if more rounds follow, above the number of entries.
const HAS_MORE: usize = 1 << 9;
const STEP_SHIFT: u32 = 10;
/// Between two ranks that both have a core, anything longer goes sooner as a message, whose two copies overlap.
const LONGEST_ONE_WAY: usize = 16 << 10;

/// Where a piece of `len` bytes goes, if the one before it ends at `end`.
#[inline(always)]
fn start(end: usize, len: usize) -> usize {
    if len >= 4 * LINE { end.next_multiple_of(LINE) } else { end }
}

/// Posts piece `number` of `count` blocks. Returns whether any has more.
#[inline(always)]
fn post(
    rounds: &mut Rounds<'_>,
    batch: &mut Batch<'_>,
    number: usize,
    count: usize,
    block: &impl Fn(usize) -> (usize, Buf),
) -> impl Future<Output = Result<bool>> {
    #[inline(always)]
    async move {
        let listed = count.min(MOST_ENTRIES);
        let is_pair = rounds.team.size == 2 && !rounds.is_crowded() && rounds.pattern() == Pattern::OneWay;
        let room = if is_pair { LONGEST_ONE_WAY + 2 * LINE } else { rounds.capacity() };
        let step = (room as u32 / listed.max(1) as u32).saturating_sub((LINE + ENTRY) as u32) as usize;
        let (longest, done) = (if rounds.is_crowded() { MOST_ROUNDS * step } else { step }, number * step);
        let (mut end, mut has_more) = (listed * ENTRY, false);
        for index in 0..listed {
            let len = block(index).1.size();
            if len <= longest {
                let here = len.saturating_sub(done).min(step);
                (end, has_more) = (start(end, here) + here, has_more || len > done + step);
            }
        }
        let room = rounds.reserve(end).await?;
        end = listed * ENTRY;
        for index in 0..count {
            let ((reader, data), mut len) = (block(index), AS_MESSAGE);
            if index < listed && data.size() <= longest {
                len = data.size().saturating_sub(done).min(step);
                end = start(end, len) + len;
                rounds.write_range(&data, done.min(data.size()), &room, end - len, len);
            } else if reader != NOBODY && number == 0 {
                batch.send(&data, reader);
            }
            if index < listed {
                room.write(index * ENTRY, &((reader << LENGTH_BITS | len) as u32).to_ne_bytes());
            }
        }
        rounds.post(step << STEP_SHIFT | if has_more { HAS_MORE } else { 0 } | listed);
        Ok(has_more)
    }
}

/// A block that a member has for this rank, after `skipped` others, and the room for it.
pub struct Arrival {
    pub writer: usize,
    pub skipped: usize,
    pub room: Buf,
}

/// Takes piece `number` of a block. Returns whether its writer has more rounds.
#[inline(always)]
fn take(rounds: &Rounds<'_>, batch: &mut Batch<'_>, number: usize, arrival: Arrival) -> Result<bool> {
    let Arrival { writer, mut skipped, room } = arrival;
    let length = rounds.length(writer)?;
    let (listed, has_more, done) =
        (length % HAS_MORE, length & HAS_MORE != 0, number * (length >> STEP_SHIFT));
    let (posted, mut end) = (rounds.read_onwards(writer), listed * ENTRY);
    for index in 0..listed {
        let entry = u32::from_ne_bytes(posted.array(index * ENTRY)) as usize;
        let (reader, len) = (entry >> LENGTH_BITS, entry & AS_MESSAGE);
        if len != AS_MESSAGE {
            end = start(end, len) + len;
        }
        match reader == rounds.team.me {
            true if skipped > 0 => skipped -= 1,
            true if len == AS_MESSAGE => break,
            true if len == 0 => return Ok(has_more),
            true => {
                room.copy_range(done, &posted, end - len, len);
                rounds.team.call.require_room(done + len, &room);
                return Ok(has_more);
            }
            false => {}
        }
    }
    if number == 0 {
        batch.post(&room, writer);
    }
    Ok(has_more)
}

/// Posts as many blocks as `count` says, if any, each of which `block` gives with its reader. Takes those that
/// `arrivals` lists from some of `writers`. Messages are left in `batch`.
#[inline(always)]
pub fn exchange<I: Iterator<Item = Arrival>>(
    rounds: &mut Rounds<'_>,
    batch: &mut Batch<'_>,
    (mut count, block): (Option<usize>, impl Fn(usize) -> (usize, Buf)),
    (mut writers, arrivals): (Members, impl Fn(Members) -> I),
) -> impl Future<Output = Result<()>> {
    #[inline(always)]
    async move {
        let mut number = 0;
        loop {
            if let Some(blocks) = count
                && !post(rounds, batch, number, blocks, &block).await?
            {
                count = None;
            }
            if count.is_none() {
                rounds.stop_posting();
            }
            rounds.await_posts(writers).await?;
            for arrival in arrivals(std::mem::take(&mut writers)) {
                let writer = arrival.writer;
                writers |= Members::from(take(rounds, batch, number, arrival)?) << writer;
            }
            if count.is_none() && writers == 0 {
                return Ok(());
            }
            rounds.next_one_way().await;
            number += 1;
        }
    }
}

/// Each other member's block of `all`, for [`exchange`], if this rank `posts`.
#[inline(always)]
pub fn to_others<'a>(
    rounds: &Rounds<'a>,
    posts: bool,
    all: &'a Blocks,
) -> (Option<usize>, impl Fn(usize) -> (usize, Buf) + use<'a>) {
    let team = rounds.team;
    (
        posts.then_some(team.size - 1),
        #[inline(always)]
        move |index| (team.after(index + 1), all.get(team.after(index + 1))),
    )
}

/// One block from each of `writers`, for [`exchange`].
#[inline(always)]
pub fn one_each(writers: Members, room: impl Fn(usize) -> Buf) -> impl Iterator<Item = Arrival> {
    each(writers).map(move |writer| Arrival { writer, skipped: 0, room: room(writer) })
}
