//! Each group reduces to its leaders, they reduce among themselves, and each group spreads the result, a segment at a
//! time.

use crate::coll::choice::{Choice, Kind};
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, allgather, bcast};
use crate::{Buf, Result};

/// The time of a segment within the groups, and across them.
pub fn stages(model: &Model<'_>, parts: &Parts, lanes: f64, n: f64) -> (f64, f64) {
    let within = |kind, n| model.best(kind, &parts.within, n);
    if lanes == 1.0 {
        return (
            within(Kind::Reduce, n) + within(Kind::Bcast, n),
            model.best(Kind::Allreduce, &parts.leaders, n),
        );
    }
    let spread = within(Kind::Allgather, n / parts.within.size as f64);
    (within(Kind::ReduceScatter, n) + spread, model.best(Kind::Allreduce, &parts.lane, n / lanes))
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    choice: Choice,
) -> Result<()> {
    let (levels, unit) = (&Levels::new(team, choice, 0), operator.unit());
    let segments = levels.segments(input.size(), unit);
    let partial = |number| match levels.across {
        Some(_) => levels.share_of_lane(&segments.of(output, number), unit),
        None => Buf::EMPTY,
    };
    let up = |number| async move {
        levels.reduce_to_leaders(&segments.of(input, number), &partial(number), operator).await
    };
    let across = |leaders, number| async move {
        super::among(leaders, &partial(number), &partial(number), operator).await
    };
    let down = |number| async move {
        let segment = segments.of(output, number);
        if levels.lanes == 1 {
            return bcast::among(&levels.within, &segment, 0).await;
        }
        let all = Blocks::shared_out(&segment, &levels.shares_of_segment(segment.size(), unit));
        allgather::among(&levels.within, None, &all).await
    };
    levels.pipeline(segments.count, up, across, down).await
}
