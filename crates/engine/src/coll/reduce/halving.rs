//! Rabenseifner's algorithm: recursive halving leaves each rank one share of the result, and the shares go up a tree.
//! The operation must commute. Cost: `2 log p` rounds; each rank sends and combines `n`, and the root receives `n` more.

use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, Shares, gather, reduce_scatter};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    reduce_scatter::halving::cost(model, n) + gather::binomial::cost(model, n / model.size(), 1)
}

pub async fn run(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator, root: usize) -> Result<()> {
    let shares = Shares::split(input.size(), team.size, operator.unit());
    let share = team.call.scratch(shares.len(team.me..team.me + 1))?;
    reduce_scatter::halving::run(team, input, &shares, &share, operator).await?;
    gather::binomial::run(team, Some(&share), &Blocks::shared_out(output, &shares), &shares, root, 1).await
}
