//! Every rank sends to the root. Cost: one round, and `p - 1` messages of `n` to the root.

use crate::Buf;
use crate::coll::Blocks;
use crate::coll::cost::Model;
use crate::coll::team::Team;

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    model.fan(model.others(), n * model.far_share(), 0.0, 1.0)
}

pub async fn run(team: &Team<'_>, own: Option<&Buf>, all: &Blocks, root: usize) {
    match team.me == root {
        true => collect(team, all, Some(root), own).await,
        false => team.send(own.unwrap_or(&Buf::EMPTY), root).await,
    }
}

/// The root's side. If it is the member `me`, it copies its `own` block while the others travel.
pub async fn collect(team: &Team<'_>, all: &Blocks, me: Option<usize>, own: Option<&Buf>) {
    let mut batch = team.batch();
    for from in 0..team.size {
        if Some(from) != me {
            batch.receive(&all.get(from), from).await;
        }
    }
    me.zip(own).inspect(|&(me, own)| team.copy_meanwhile(own, &all.get(me)));
    batch.finish().await;
}
