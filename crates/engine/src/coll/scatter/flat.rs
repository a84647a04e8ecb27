//! The root sends to every rank. Cost: one round, and `p - 1` messages of `n` from the root.

use crate::Buf;
use crate::coll::Blocks;
use crate::coll::team::Team;

/// The root's side. If it is the member `me`, it copies that block to `own` while the others travel.
pub async fn deal(team: &Team<'_>, all: &Blocks, me: Option<usize>, own: Option<&Buf>) {
    let mut batch = team.batch();
    (0..team.size).filter(|&to| Some(to) != me).for_each(|to| batch.send(&all.get(to), to));
    if let Some((me, own)) = me.zip(own) {
        team.copy_meanwhile(&all.get(me), own);
    }
    batch.finish().await;
}
