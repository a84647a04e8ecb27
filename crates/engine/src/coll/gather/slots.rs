//! Gathers and scatters of blocks whose lengths only their two ends know. Each rank has a slot of one length, so the
//! slots can go by levels or along a tree. A block that does not fit in its slot goes straight, as `flat` sends it.

use crate::coll::choice::Kind;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Blocks, Shares, scatter};
use crate::{Buf, Result};

/// A slot has a byte for the block's length, and room for this much.
const LONGEST: usize = 64;
const SLOT: usize = 1 + LONGEST;
/// In place of a length.
const STRAIGHT: u8 = u8::MAX;

/// Long blocks pay for their slots and gain nothing, so this must be several times as quick as `flat` for short ones.
pub fn cost(model: &Model<'_>) -> f64 {
    3.0 * model.best(Kind::Gather, model.shape, SLOT as f64).max(1.0)
}

/// Returns whether the block fits.
fn pack(block: &Buf, slot: &Buf) -> bool {
    let fits = block.size() <= LONGEST;
    slot.write(0, &[0; SLOT]);
    slot.write(0, &[if fits { block.size() as u8 } else { STRAIGHT }]);
    if fits {
        slot.part(1, LONGEST).copy_from(block);
    }
    fits
}

/// Returns whether the block was there.
fn unpack(team: &Team<'_>, slot: &Buf, room: &Buf) -> bool {
    let len = usize::from(slot.array::<1>(0)[0]);
    if len <= LONGEST {
        room.copy_from(&slot.part(1, len));
        team.call.require_room(len, room);
    }
    len <= LONGEST
}

pub async fn gather(team: &Team<'_>, own: Option<&Buf>, all: &Blocks, root: usize) -> Result<()> {
    let (shares, mut batch) = (Shares::even(SLOT, team.size), team.batch());
    let room = team.call.scratch(if team.me == root { team.size * SLOT } else { SLOT })?;
    let slots = Blocks::shared_out(&room, &shares);
    let straight = own.filter(|own| team.me != root && !pack(own, &room));
    super::among(team, (team.me != root).then_some(&*room), &slots, Some(&shares), root).await?;
    straight.inspect(|own| batch.send(own, root));
    if team.me == root && !team.call.has_failed() {
        for from in team.others().filter(|&from| !unpack(team, &slots.get(from), &all.get(from))) {
            batch.receive(&all.get(from), from).await;
        }
        own.inspect(|own| team.copy_meanwhile(own, &all.get(root)));
    }
    batch.finish().await;
    Ok(())
}

pub async fn scatter(team: &Team<'_>, all: &Blocks, own: Option<&Buf>, root: usize) -> Result<()> {
    let (shares, mut batch) = (Shares::even(SLOT, team.size), team.batch());
    let room = team.call.scratch(if team.me == root { team.size * SLOT } else { SLOT })?;
    let slots = Blocks::shared_out(&room, &shares);
    let count = if team.me == root { team.size } else { 0 };
    let straight: Vec<_> =
        (0..count).filter(|&to| !pack(&all.get(to), &slots.get(to)) && to != root).collect();
    scatter::among(team, &slots, (team.me != root).then_some(&*room), Some(&shares), root).await?;
    straight.into_iter().for_each(|to| batch.send(&all.get(to), to));
    match own {
        Some(own) if team.me == root => team.copy_meanwhile(&all.get(root), own),
        Some(own) if !team.call.has_failed() && !unpack(team, &room, own) => batch.receive(own, root).await,
        _ => {}
    }
    batch.finish().await;
    Ok(())
}
