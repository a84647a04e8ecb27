//! Each rank reduces one share, and the root gathers the shares. Cost: two rounds; each rank receives and combines
//! `n`, and the root receives `n` more.

use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, Shares, gather, reduce_scatter};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    reduce_scatter::pairwise::cost(model, n) + gather::flat::cost(model, n / model.size())
}

pub async fn run(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator, root: usize) -> Result<()> {
    let shares = Shares::split(input.size(), team.size, operator.unit());
    let share = match team.me == root {
        true => shares.of_member(output, root).into(),
        false => team.call.scratch(shares.len(team.me..team.me + 1))?,
    };
    reduce_scatter::pairwise::run(team, input, &shares, &share, operator).await?;
    gather::flat::run(team, Some(&share), &Blocks::shared_out(output, &shares), root).await;
    Ok(())
}
