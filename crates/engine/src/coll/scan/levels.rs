//! For groups of adjacent ranks. Each scans by itself, the leaders scan the groups' totals, and each group puts the
//! total of those before it in front of its results, a segment at a time.

use crate::coll::choice::{Choice, Kind};
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Operator, bcast};
use crate::{Buf, Result};

/// Making a level's teams and its room for the total, in nanoseconds.
const SET_UP: f64 = 150.0;

/// The time of a segment within the groups, and across them.
pub fn stages(model: &Model<'_>, parts: &Parts, n: f64) -> (f64, f64) {
    let within = |kind| model.best(kind, &parts.within, n);
    let total = Model { shape: &parts.within, ..*model }.fan(1.0, n, model.combine(n), 1.0);
    (within(Kind::Scan) + total + SET_UP + within(Kind::Bcast), model.best(Kind::Scan, &parts.leaders, n))
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    exclusive: bool,
    choice: Choice,
) -> Result<()> {
    let levels = &Levels::new(team, choice, 0);
    let (within, segments) = (&levels.within, levels.segments(input.size(), operator.unit()));
    let (relayed, last) = (&levels.relay(segments, true)?, within.size - 1);
    // It holds the group's total, and later that of the groups before.
    let total = |number| relayed.of(number, segments.of(input, number).size());
    let up = |number| async move {
        let (input, output, total) = (segments.of(input, number), segments.of(output, number), total(number));
        if within.me == last && exclusive {
            total.copy_from(&input);
        }
        super::among(within, &input, &output, operator, exclusive).await?;
        match (within.me == last, exclusive) {
            (true, true) if last > 0 => operator.combine(&output, &total, &total)?,
            (true, false) => total.copy_from(&output),
            _ => {}
        }
        match within.me {
            0 if last > 0 => within.fill(&total, last).await,
            me if me == last && last > 0 => within.send(&total, 0).await,
            _ => {}
        }
        Ok(())
    };
    let across = |leaders, number| async move {
        super::among(leaders, &total(number), &total(number), operator, true).await
    };
    let down = |number| async move {
        let (output, before) = (segments.of(output, number), total(number));
        if levels.group > 0 {
            bcast::among(within, &before, 0).await?;
            match within.me == 0 && exclusive {
                true => output.copy_from(&before),
                false => operator.combine(&before, &output, &output)?,
            }
        }
        Ok(())
    };
    levels.pipeline(segments.count, up, across, down).await
}
