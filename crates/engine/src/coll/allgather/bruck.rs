//! Bruck's algorithm: each rank doubles the run of blocks that starts with its own. Cost: `log p` rounds, `pn` from
//! each rank, and one copy of the result.

use crate::Result;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Blocks, Shares};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    let rounds =
        model.fans(1).map(|fan| model.exchange(1.0, fan.width.min(model.size() - fan.width) * n, 0.0));
    rounds.sum::<f64>() + model.copy_blocks(model.size(), n)
}

pub async fn run(team: &Team<'_>, all: &Blocks) -> Result<()> {
    let shares = Shares::of((0..team.size).map(|place| all.len(team.after(place))));
    let rotated = team.call.scratch(shares.start(team.size))?;
    let run = |first: usize, count: usize| shares.of_members(&rotated, first..first + count);

    run(0, 1).copy_from(&all.get(team.me));
    for distance in team.doublings() {
        let count = distance.min(team.size - distance);
        team.exchange(&run(0, count), team.before(distance), &run(distance, count), team.after(distance))
            .await;
    }
    (1..team.size).for_each(|place| all.get(team.after(place)).copy_from(&run(place, 1)));
    Ok(())
}
