//! A reduction to the first rank, which scatters it down the same tree. Cost: `2 log p` rounds of up to `n`.

use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, Shares, gather, reduce, scatter};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64, bits: u8) -> f64 {
    reduce::binomial::cost(model, n, bits) + gather::binomial::cost(model, n / model.size(), bits)
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    shares: &Shares,
    output: &Buf,
    operator: &Operator,
    bits: u8,
) -> Result<()> {
    let result = team.call.scratch(if team.me == 0 { input.size() } else { 0 })?;
    reduce::binomial::run(team, input, &result, operator, 0, bits).await?;
    scatter::binomial::run(team, &Blocks::shared_out(&result, shares), Some(output), shares, 0, bits).await
}
