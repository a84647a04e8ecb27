//! Every rank sends to the root. Cost: one round, in which the root receives and combines `(p - 1)n`.

use crate::coll::Operator;
use crate::coll::cost::Model;
use crate::coll::pieces::Pieces;
use crate::coll::team::Team;
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    model.fan(model.others(), n, model.combine(model.others() * n), 1.0)
}

pub async fn run(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator, root: usize) -> Result<()> {
    let mut pieces = Pieces::new(team, operator);
    if team.me == root {
        return pieces.fold(input, output).await;
    }
    pieces.deliver(input, root).await;
    Ok(())
}
