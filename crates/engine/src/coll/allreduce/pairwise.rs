//! Each rank reduces one share, and sends it to all. Cost: two rounds; each rank sends `2n` and combines `n`, in
//! `p - 1` parts.

use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, Shares, allgather, reduce_scatter};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    reduce_scatter::pairwise::cost(model, n) + model.exchange(model.others(), n / model.size(), 0.0)
}

pub async fn run(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator) -> Result<()> {
    let shares = Shares::split(input.size(), team.size, operator.unit());
    reduce_scatter::pairwise::run(team, input, &shares, &shares.of_member(output, team.me), operator).await?;
    allgather::flat::run(team, None, &Blocks::shared_out(output, &shares)).await;
    Ok(())
}
