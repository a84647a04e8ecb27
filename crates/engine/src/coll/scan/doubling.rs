//! Each rank passes what it has combined so far to those 1, 2, 4... places on. Cost: `log p` rounds that each move
//! and combine `n`.

use crate::coll::Operator;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    model.fans(1).map(|fan| model.at(fan.width as usize).exchange(1.0, n, model.combine(n))).sum()
}

/// Puts `theirs` in front of the `inclusive` result so far, and of the `exclusive` one, which is empty at `first`.
pub fn prepend(
    operator: &Operator,
    theirs: &Buf,
    [so_far, inclusive]: [&Buf; 2],
    exclusive: Option<&Buf>,
    first: bool,
) -> Result<()> {
    operator.combine(theirs, so_far, inclusive)?;
    match exclusive {
        Some(output) if first => output.copy_from(theirs),
        Some(output) => operator.combine(theirs, output, output)?,
        None => {}
    }
    Ok(())
}

/// The first rank's output is left to the caller.
pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    exclusive: bool,
) -> Result<()> {
    let theirs = team.call.scratch(input.size())?;
    let inclusive = if exclusive { team.call.scratch(input.size())? } else { output.clone().into() };
    let (mut so_far, mut batch) = (input, team.batch());
    for distance in team.doublings() {
        if team.me + distance < team.size {
            batch.send(so_far, team.me + distance);
        }
        if distance > team.me {
            continue;
        }
        team.fill(&theirs, team.me - distance).await;
        batch.finish().await;
        prepend(operator, &theirs, [so_far, &inclusive], exclusive.then_some(output), distance == 1)?;
        so_far = &inclusive;
    }
    batch.finish().await;
    Ok(())
}
