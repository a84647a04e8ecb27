//! A pipeline of `s` segments, from the first rank to the last. Cost: `p - 2 + s` rounds of `n / s`; each rank sends
//! and combines `n`.

use crate::coll::Operator;
use crate::coll::blocks::piece;
use crate::coll::team::Team;
use crate::{Buf, Result};

/// The first rank's output is left to the caller.
pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    exclusive: bool,
    bits: u8,
) -> Result<()> {
    let step =
        input.size().div_ceil(1 << bits).clamp(1, team.tuning().piece).next_multiple_of(operator.unit());
    let (longest, passes_on) = (step.min(input.size()), team.me + 1 < team.size);
    let rooms = [team.call.scratch(longest)?, team.call.scratch(if exclusive { longest } else { 0 })?];
    for start in (0..input.size()).step_by(step) {
        let mut onward = piece(input, start, step);
        if team.me > 0 {
            let (result, theirs) = (piece(output, start, step), rooms[0].part(0, onward.size()));
            let inclusive = if exclusive { rooms[1].part(0, onward.size()) } else { result.clone() };
            team.fill(&theirs, team.me - 1).await;
            super::doubling::prepend(
                operator,
                &theirs,
                [&onward, &inclusive],
                exclusive.then_some(&result),
                true,
            )?;
            onward = inclusive;
        }
        if passes_on {
            team.send(&onward, team.me + 1).await;
        }
    }
    Ok(())
}
