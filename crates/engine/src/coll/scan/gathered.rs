//! For groups whose ranks are neither adjacent nor dealt in turn: the first rank gathers all operands, scans them, and
//! scatters the results. Cost: a gather and a scatter, which go by levels, and `pn` of combining.

use crate::coll::choice::Kind;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, Shares, gather, scatter};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    2.0 * model.best(Kind::Gather, model.shape, n) + model.combine(model.size() * n)
}

/// The first rank's output is left to the caller.
pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    exclusive: bool,
) -> Result<()> {
    // The operands lie one place on, so that an exclusive scan's results start at the first.
    let (each, is_first) = (input.size(), team.me == 0);
    let (room, places) = (
        team.call.scratch(if is_first { (team.size + 1) * each } else { 0 })?,
        Shares::even(each, team.size + 1),
    );
    let from =
        |place: usize| Blocks::Even { whole: places.of_members(&room, place..place + team.size), each };
    let (operands, shares) = (from(1), Shares::even(each, team.size));
    gather::among(team, Some(input), &operands, Some(&shares), 0).await?;
    for member in 1..if is_first { team.size } else { 0 } {
        operator.combine(&operands.get(member - 1), &operands.get(member), &operands.get(member))?;
    }
    scatter::among(team, &from(usize::from(!exclusive)), (!is_first).then_some(output), Some(&shares), 0)
        .await
}
