//! Recursive halving, with the farthest partner first, so the operation must commute. Cost: `log p` rounds; each rank
//! sends and combines `n`, and `n` more unless `p` is a power of two.

use std::iter::once;

use crate::coll::cost::Model;
use crate::coll::pieces::Pieces;
use crate::coll::team::Team;
use crate::coll::tree::Cube;
use crate::coll::{Operator, Shares};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    let halves = (1..=model.shape.size.ilog2()).map(|round| n / f64::from(1 << round));
    let rounds: f64 = halves.map(|half| model.exchange(1.0, half, model.combine(half))).sum();
    rounds + model.twins(n, n / model.size())
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    shares: &Shares,
    output: &Buf,
    operator: &Operator,
) -> Result<()> {
    let (cube, mut pieces, mut batch) = (Cube::new(team), Pieces::new(team, operator), team.batch());
    if let Some(deputy) = cube.deputy() {
        pieces.deliver(input, deputy).await;
        team.fill(output, deputy).await;
        return Ok(());
    }
    // Where the shares lie of the half that has `corner`, in a split along `dimension`.
    let half = |corner: usize, dimension: u32| {
        let first = corner >> dimension << dimension;
        shares.start(cube.first_rank(first))..shares.start(cube.first_rank(first + (1 << dimension)))
    };
    let held = match cube.partners().next_back() {
        Some((dimension, _)) if cube.twin().is_none() => half(cube.corner(), dimension),
        _ => 0..input.size(),
    };
    let partial = team.call.scratch(held.len())?;
    let (mut so_far, mut start) = (input, 0);
    if let Some(twin) = cube.twin() {
        pieces.absorb(input, once(twin), &partial).await?;
        so_far = &partial;
    }
    for (dimension, partner) in cube.partners().rev() {
        let [kept, given] =
            [cube.corner(), cube.corner() ^ 1 << dimension].map(|corner| half(corner, dimension));
        pieces.send(&mut batch, &so_far.part(given.start - start, given.len()), partner);
        let [own, out] = [(so_far, start), (&partial, held.start)]
            .map(|(buf, start)| buf.part(kept.start - start, kept.len()));
        pieces.absorb(&own, once(partner), &out).await?;
        (so_far, start) = (&partial, held.start);
    }
    let share = |member: usize| so_far.part(shares.start(member) - start, shares.len(member..member + 1));
    cube.twin().inspect(|&twin| batch.send(&share(twin), twin));
    output.copy_from(&share(team.me));
    batch.finish().await;
    Ok(())
}
