//! Each group reduces to its leaders, and they to those of the root's group, a segment at a time. With several lanes,
//! the root then gathers their shares.

use crate::coll::choice::{Choice, Kind};
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, gather};
use crate::{Buf, Result};

/// The time of a segment within the groups, and across them.
pub fn stages(model: &Model<'_>, parts: &Parts, lanes: f64, n: f64) -> (f64, f64) {
    if lanes == 1.0 {
        return (model.best(Kind::Reduce, &parts.within, n), model.best(Kind::Reduce, &parts.leaders, n));
    }
    let gather = model.best(Kind::Gather, &parts.within, n / parts.within.size as f64);
    (
        model.best(Kind::ReduceScatter, &parts.within, n) + gather,
        model.best(Kind::Reduce, &parts.lane, n / lanes),
    )
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    root: usize,
    choice: Choice,
) -> Result<()> {
    let (levels, unit) = (&Levels::new(team, choice, root), operator.unit());
    let segments = levels.segments(input.size(), unit);
    let relayed = &levels.relay(segments, levels.across.is_some() && team.me != root)?;
    let partial = |number| match team.me == root {
        _ if levels.across.is_none() => Buf::EMPTY,
        true => levels.share_of_lane(&segments.of(output, number), unit),
        false => relayed.of(number, levels.share_of_lane(&segments.of(input, number), unit).size()),
    };
    let up = |number| async move {
        levels.reduce_to_leaders(&segments.of(input, number), &partial(number), operator).await
    };
    let across = |leaders, number| async move {
        super::among(leaders, &partial(number), &partial(number), operator, levels.root.0).await
    };
    let down = |number| async move {
        if levels.lanes == 1 || levels.group != levels.root.0 {
            return Ok(());
        }
        let shares = levels.shares_of_segment(segments.of(input, number).size(), unit);
        let all = Blocks::shared_out(&segments.of(output, number), &shares);
        gather::among(&levels.within, Some(&partial(number)), &all, Some(&shares), levels.root.1).await
    };
    levels.pipeline(segments.count, up, across, down).await
}
