//! Up a tree of radix `k`, and down again. Cost: `2 log p` rounds, but only `2(p - 1)` messages in all, which counts
//! where ranks take turns on cores.

use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Operator, bcast, reduce};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64, bits: u8) -> f64 {
    reduce::binomial::cost(model, n, bits) + bcast::binomial::cost(model, n, bits)
}

pub async fn run(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator, bits: u8) -> Result<()> {
    reduce::binomial::run(team, input, output, operator, 0, bits).await?;
    bcast::binomial::run(team, output, 0, bits).await;
    Ok(())
}
