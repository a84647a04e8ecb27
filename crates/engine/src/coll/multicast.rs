//! Sending the same data to all ranks of a node, through the sender's collective area: it is copied in once, and each
//! reader copies it out with no system call. Nobody waits for a broadcast buffer. If none is free, the piece follows as
//! a message.

use tutti_transport::sm::coll_area::{BCAST_BUFFER, BCAST_BUFFERS};

use super::blocks::span;
use super::rounds::write_for_peers;
use super::team::{Batch, Team};
use crate::{Buf, Result, error};

/// Anything shorter is as quickly copied for each reader.
const SHORTEST: usize = 4 << 10;
/// A notice has the number of the broadcast buffer, and then the length of the piece.
const NOTICE: usize = 5;
/// In place of a broadcast buffer's number: the piece follows.
const FOLLOWS: u8 = u8::MAX;

/// Whether this is the best way to give `len` bytes to all of `team`.
#[inline(always)]
pub fn suits(team: &Team<'_>, len: usize) -> bool {
    team.near
        && (SHORTEST..=BCAST_BUFFERS * BCAST_BUFFER).contains(&len)
        && (3..=4 * team.tuning().flat_limit).contains(&team.size)
}

fn pieces(buf: &Buf) -> impl Iterator<Item = Buf> {
    (0..buf.size().div_ceil(BCAST_BUFFER))
        .map(|number| span(buf, number * BCAST_BUFFER..(number + 1) * BCAST_BUFFER))
}

/// Sends `buf` to every other member, each of which must [`receive`] it.
pub fn send(team: &Team<'_>, batch: &mut Batch<'_>, buf: &Buf) -> Result<()> {
    let readers = (1..team.size).map(|distance| team.peer(team.after(distance)));
    let coll_area = team.shard().lock().coll_area_for(readers);
    for piece in pieces(buf) {
        let notice = team.call.scratch(NOTICE)?;
        let posted = coll_area.as_ref().and_then(|coll_area| {
            let store_tuner = coll_area.store_tuner()?;
            let number = coll_area.claim(team.size as u32 - 1)?;
            // SAFETY: the broadcast buffer is this rank's to write until it sends the notices, and holds a piece.
            let bcast_buffer = unsafe { Buf::bytes(coll_area.bcast_buffer(number)?, piece.size()) };
            write_for_peers(store_tuner, coll_area.store_options, &piece, &bcast_buffer);
            Some(number as u8)
        });
        notice.write(0, &[posted.unwrap_or(FOLLOWS)]);
        notice.write(1, &(piece.size() as u32).to_le_bytes());
        batch.send_to_all(&notice);
        if posted.is_none() {
            batch.send_to_all(&piece);
        }
    }
    Ok(())
}

/// Receives what the member `from` gave to [`send`].
pub async fn receive(team: &Team<'_>, buf: &Buf, from: usize) -> Result<()> {
    let room = team.call.scratch(NOTICE)?;
    let no_notice = || {
        team.require_whole();
        error!(Other, "the ranks' counts or datatypes differ: too little was sent")
    };
    for piece in pieces(buf) {
        if team.receive(&room, from).await != NOTICE {
            return Err(no_notice());
        }
        let mut notice = [0; NOTICE];
        // SAFETY: the array is as long as the room, which has been filled.
        unsafe { room.read(0, notice.as_mut_ptr(), NOTICE) };
        match notice {
            [FOLLOWS, ..] => team.fill(&piece, from).await,
            [number, len @ ..] => {
                read(team, &piece, from, number.into(), u32::from_le_bytes(len) as usize)
                    .ok_or_else(no_notice)?;
            }
        }
    }
    Ok(())
}

/// Copies a piece from its broadcast buffer. There is none if the notice was really the data of a much shorter
/// operation.
fn read(team: &Team<'_>, piece: &Buf, from: usize, number: usize, len: usize) -> Option<()> {
    let coll_area = team.shard().lock().coll_area_of(team.peer(from))?;
    let start = coll_area.bcast_buffer(number).filter(|_| len <= BCAST_BUFFER)?;
    // SAFETY: the bytes lie in the broadcast buffer, which its owner leaves alone until every reader has released it.
    piece.copy_from(&unsafe { Buf::bytes(start, len) });
    coll_area.release(number);
    team.require_full(len, piece);
    if len > piece.size() {
        team.call.fail(error!(Truncate, "{len} bytes came, but there is room for only {}", piece.size()));
    }
    Some(())
}
