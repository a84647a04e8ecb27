//! Blocks go round a ring, on which the members of each group are adjacent. Cost: `p - 1` rounds of `n`, in each of
//! which one block leaves each group.

use crate::coll::Blocks;
use crate::coll::cost::Model;
use crate::coll::team::Team;

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    let is_relay = !model.is_on_node() && model.parts().is_some();
    model.others() * if is_relay { model.relay(n, 0.0) } else { model.exchange(1.0, n, 0.0) }
}

/// The member `sated` has every block already, and its buffer is only read.
pub async fn run(team: &Team<'_>, all: &Blocks, sated: Option<usize>) {
    let groups = team.layout.split.as_ref().map(|split| &split.groups);
    let place = groups.map_or(team.me, |groups| groups.place(team.me));
    let before = |distance: usize| {
        let place = (place + team.size - distance) % team.size;
        groups.map_or(place, |groups| groups.member(place))
    };
    let (next, mut batch) = (before(team.size - 1), team.batch());
    for round in 0..team.size - 1 {
        if sated != Some(next) {
            batch.send(&all.get(before(round)), next);
        }
        if sated != Some(team.me) {
            team.receive(&all.get(before(round + 1)), before(1)).await;
        }
    }
    batch.finish().await;
}
