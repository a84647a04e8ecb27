//! Rabenseifner's algorithm: recursive halving leaves each rank one share of the result, and recursive doubling
//! spreads the shares. Cost: `2 log p` rounds; each rank sends `2n` and combines `n`, and `n` more of each unless `p`
//! is a power of two.

use std::iter::once;

use crate::coll::cost::Model;
use crate::coll::pieces::Pieces;
use crate::coll::team::Team;
use crate::coll::tree::Cube;
use crate::coll::{Blocks, Operator, Shares};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    let there_and_back = |dimension: u32| {
        let (pairs, half) = (model.at(1_usize << dimension), n / f64::from(2 << dimension));
        pairs.exchange(1.0, half, model.combine(half)) + pairs.exchange(1.0, half, 0.0)
    };
    (0..model.shape.size.ilog2()).map(there_and_back).sum::<f64>() + model.twins(n, n)
}

pub async fn run(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator) -> Result<()> {
    let (cube, mut pieces, mut batch) = (Cube::new(team), Pieces::new(team, operator), team.batch());
    if let Some(deputy) = cube.deputy() {
        pieces.deliver(input, deputy).await;
        team.fill(output, deputy).await;
        return Ok(());
    }
    let (mut so_far, mut share) = (input.clone(), output.clone());
    if let Some(twin) = cube.twin() {
        pieces.absorb(input, once(twin), output).await?;
        so_far = output.clone();
    }
    let mut splits = Vec::new();
    for (_, partner) in cube.partners() {
        let halves = Shares::split(share.size(), 2, operator.unit());
        let [operands, results] = [&so_far, &share].map(|buf| Blocks::shared_out(buf, &halves));
        let (kept, given) = if team.me < partner { (0, 1) } else { (1, 0) };
        share = results.get(kept);
        pieces.send(&mut batch, &operands.get(given), partner);
        pieces.absorb(&operands.get(kept), once(partner), &share).await?;
        batch.finish().await;
        so_far = share.clone();
        splits.push((partner, share.clone(), results.get(given)));
    }
    while let Some((partner, kept, given)) = splits.pop() {
        team.exchange(&kept, partner, &given, partner).await;
    }
    if let Some(twin) = cube.twin() {
        team.send(output, twin).await;
    }
    Ok(())
}
