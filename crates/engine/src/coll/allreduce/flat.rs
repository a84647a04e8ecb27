//! Every rank sends to every other, and combines all operands in the order of their ranks. Cost: one round, in which
//! each rank sends, receives and combines `(p - 1)n`.

use crate::coll::Operator;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    model.if_small(n, model.exchange(model.others(), n, model.combine(model.others() * n)))
}

pub async fn run(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator) -> Result<()> {
    let saved = if input.address() == output.address() { Some(team.call.copy_of(input)?) } else { None };
    let (own, theirs) = (saved.as_deref().unwrap_or(input), team.call.scratch(input.size())?);
    let mut batch = team.batch();
    batch.send_to_all(own);
    let mut so_far = own;
    for member in 0..team.size {
        let mut operand = own;
        if member != team.me {
            operand = if member == 0 { output } else { &*theirs };
            team.fill(operand, member).await;
        }
        if member > 0 {
            operator.combine(so_far, operand, output)?;
            operand = output;
        }
        so_far = operand;
    }
    batch.finish().await;
    Ok(())
}
