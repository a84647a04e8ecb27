//! Brent and Kung's scan: totals go up a binomial tree, and prefixes come down it. Cost: `2 log p - 2` rounds that each
//! move and combine `n`, but fewer than `2p` messages in all.

use crate::coll::Operator;
use crate::coll::cost::{Model, Round};
use crate::coll::team::Team;
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    let round = model.round(Round { messages: 2.0, bytes: n, work: model.combine(n), busy: 0.5 });
    (2.0 * model.doublings() - 2.0).max(1.0) * round
}

/// The first rank's output is left to the caller.
pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    exclusive: bool,
) -> Result<()> {
    // This rank stands for this many, of which it is the last.
    let width = 1 << (team.me + 1).trailing_zeros();
    let distances = team.doublings().filter(|&distance| distance < width);
    let theirs = team.call.scratch(if team.me > 0 { input.size() } else { 0 })?;
    let inclusive = if exclusive { team.call.scratch(theirs.size())? } else { output.clone().into() };
    let mut so_far = input;
    for distance in distances.clone().chain([width]) {
        if distance == width && team.me + width < team.size {
            team.send(so_far, team.me + width).await;
        }
        if distance <= team.me {
            team.fill(&theirs, team.me - distance).await;
            super::doubling::prepend(
                operator,
                &theirs,
                [so_far, &inclusive],
                exclusive.then_some(output),
                distance == 1,
            )?;
            so_far = &inclusive;
        }
    }
    let mut batch = team.batch();
    for to in distances.rev().map(|distance| team.me + distance).filter(|&to| to < team.size) {
        batch.send(so_far, to);
    }
    batch.finish().await;
    Ok(())
}
