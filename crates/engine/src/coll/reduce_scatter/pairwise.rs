//! Every rank sends each other its share. Cost: one round; each rank sends, receives and combines `n` in `p - 1`
//! parts.

use crate::coll::cost::Model;
use crate::coll::pieces::Pieces;
use crate::coll::team::Team;
use crate::coll::{Operator, Shares};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    let share = n / model.size();
    model.exchange(model.others(), share, model.combine(model.others() * share)) + model.all_peers()
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    shares: &Shares,
    output: &Buf,
    operator: &Operator,
) -> Result<()> {
    let (mut pieces, mut batch) = (Pieces::new(team, operator), team.batch());
    team.others().for_each(|to| pieces.send(&mut batch, &shares.of_member(input, to), to));
    pieces.fold(&shares.of_member(input, team.me), output).await?;
    batch.finish().await;
    Ok(())
}
