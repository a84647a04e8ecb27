//! Blocks that each have one reader. A member posts all of its own in one round, behind a directory of them.
//!
//! A block that is long goes as a message instead, which its entry says. So the writer alone decides, and the ranks
//! need not know each other's lengths.

use super::{LINE, Members, Pattern, Rounds};
use crate::coll::Blocks;
use crate::coll::team::Batch;
use crate::{Buf, Result};

/// An entry of the directory has the reader, above the length.
const ENTRY: usize = size_of::<u32>();
const LENGTH_BITS: u32 = 24;
/// In place of a length: the block comes as a message, as do any beyond the directory.
const AS_MESSAGE: usize = (1 << LENGTH_BITS) - 1;
/// The reader of a block that goes nowhere.
pub const NOBODY: usize = u8::MAX as usize;
const MOST_ENTRIES: usize = 256;
/// Between two ranks that both have a core, anything longer goes sooner as a message, whose two copies overlap.
const LONGEST_ONE_WAY: usize = 16 << 10;

/// Where a block of `len` bytes goes, if the one before it ends at `end`.
#[inline(always)]
fn start(end: usize, len: usize) -> usize {
    if len >= 4 * LINE { end.next_multiple_of(LINE) } else { end }
}

/// Posts `count` blocks, each of which `block` gives with its reader.
#[inline(always)]
pub async fn post(
    rounds: &mut Rounds<'_>,
    batch: &mut Batch<'_>,
    count: usize,
    block: impl Fn(usize) -> (usize, Buf),
) -> Result<()> {
    let listed = count.min(MOST_ENTRIES);
    let is_pair = rounds.team.size == 2 && !rounds.is_crowded() && rounds.pattern() == Pattern::OneWay;
    let room = if is_pair { LONGEST_ONE_WAY + 2 * LINE } else { rounds.capacity() };
    let fits = |len: usize| (len + LINE + ENTRY).saturating_mul(listed) <= room || len == 0;
    let lens = (0..listed).map(|index| block(index).1.size()).filter(|&len| fits(len));
    let room = rounds.reserve(lens.fold(listed * ENTRY, |end, len| start(end, len) + len)).await?;
    let mut end = listed * ENTRY;
    for index in 0..count {
        let (reader, data) = block(index);
        let mut len = data.size();
        if index < listed && fits(len) {
            end = start(end, len) + len;
            rounds.write(&data, &room.part(end - len, len));
        } else if reader != NOBODY {
            batch.send(&data, reader);
            len = AS_MESSAGE;
        }
        if index < listed {
            room.write(index * ENTRY, &((reader << LENGTH_BITS | len) as u32).to_ne_bytes());
        }
    }
    rounds.post(listed);
    rounds.stop_posting();
    Ok(())
}

/// Posts the block of each other member.
#[inline(always)]
pub fn post_to_others(
    rounds: &mut Rounds<'_>,
    batch: &mut Batch<'_>,
    all: &Blocks,
) -> impl Future<Output = Result<()>> {
    let team = rounds.team;
    post(rounds, batch, team.size - 1, move |index| (team.after(index + 1), all.get(team.after(index + 1))))
}

/// Takes a block that `writer` has posted for this rank, after `skipped` others. The writer must have been awaited.
#[inline(always)]
pub fn take(
    rounds: &Rounds<'_>,
    batch: &mut Batch<'_>,
    writer: usize,
    mut skipped: usize,
    room: &Buf,
) -> Result<()> {
    let listed = rounds.length(writer)?;
    let (directory, mut end) = (rounds.read(writer, listed * ENTRY), listed * ENTRY);
    for index in 0..listed {
        let entry = u32::from_ne_bytes(directory.array(index * ENTRY)) as usize;
        let (reader, len) = (entry >> LENGTH_BITS, entry & AS_MESSAGE);
        if len != AS_MESSAGE {
            end = start(end, len) + len;
        }
        match reader == rounds.team.me {
            true if skipped > 0 => skipped -= 1,
            true if len == AS_MESSAGE => break,
            true => {
                room.copy_from(&rounds.read(writer, end).part(end - len, len));
                rounds.team.call.require_room(len, room);
                return Ok(());
            }
            false => {}
        }
    }
    batch.post(room, writer);
    Ok(())
}

/// Waits for `writers`, and takes one block from each into the room that `room` gives.
#[inline(always)]
pub async fn take_from(
    rounds: &Rounds<'_>,
    batch: &mut Batch<'_>,
    writers: Members,
    room: impl Fn(usize) -> Buf,
) -> Result<()> {
    rounds.stop_posting();
    rounds.await_posts(writers).await?;
    super::round::each(writers).try_for_each(|writer| take(rounds, batch, writer, 0, &room(writer)))
}
