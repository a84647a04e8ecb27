//! Recursive doubling. Cost: `log p` rounds that each move and combine `n`, and two more unless `p` is a power of two.

use crate::coll::Operator;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::tree::Cube;
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    let round = |dimension: u32| model.at(1_usize << dimension).exchange(1.0, n, model.combine(n));
    (0..model.shape.size.ilog2()).map(round).sum::<f64>() + model.twins(n, n)
}

pub async fn run(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator) -> Result<()> {
    let cube = Cube::new(team);
    if let Some(deputy) = cube.deputy() {
        team.send(input, deputy).await;
        team.fill(output, deputy).await;
        return Ok(());
    }
    let (theirs, mut so_far) = (team.call.scratch(input.size())?, input);
    if let Some(twin) = cube.twin() {
        team.fill(&theirs, twin).await;
        operator.combine(&theirs, input, output)?;
        so_far = output;
    }
    for (_, partner) in cube.partners() {
        team.exchange(so_far, partner, &theirs, partner).await;
        operator.merge(so_far, &theirs, partner < team.me, output)?;
        so_far = output;
    }
    if let Some(twin) = cube.twin() {
        team.send(output, twin).await;
    }
    Ok(())
}
