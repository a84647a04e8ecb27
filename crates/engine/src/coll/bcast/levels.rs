//! The leaders broadcast among themselves, and then each in its group, a segment at a time. With several lanes, the
//! root first deals each segment out to the leaders of its group, and each group ends by putting it together again.

use crate::coll::choice::{Choice, Kind};
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Blocks, allgather, scatter};
use crate::{Buf, Result};

/// The time of a segment within the groups, and across them.
pub fn stages(model: &Model<'_>, parts: &Parts, lanes: f64, n: f64) -> (f64, f64) {
    if lanes == 1.0 {
        return (model.best(Kind::Bcast, &parts.within, n), model.best(Kind::Bcast, &parts.leaders, n));
    }
    let within = |kind| model.best(kind, &parts.within, n / parts.within.size as f64);
    (within(Kind::Scatter) + within(Kind::Allgather), model.best(Kind::Bcast, &parts.lane, n / lanes))
}

pub async fn run(team: &Team<'_>, buf: &Buf, root: usize, choice: Choice) -> Result<()> {
    let levels = &Levels::new(team, choice, root);
    let (within, segments) = (&levels.within, levels.segments(buf.size(), 1));
    let up = |number| async move {
        if levels.lanes == 1 || levels.group != levels.root.0 {
            return Ok(());
        }
        let (segment, is_root) = (segments.of(buf, number), within.me == levels.root.1);
        let shares = levels.shares_of_segment(segment.size(), 1);
        let own = (!is_root).then(|| shares.of_member(&segment, within.me));
        scatter::among(
            within,
            &Blocks::shared_out(&segment, &shares),
            own.as_ref(),
            Some(&shares),
            levels.root.1,
        )
        .await
    };
    let across = |leaders, number| async move {
        super::among(leaders, &levels.share_of_lane(&segments.of(buf, number), 1), levels.root.0).await
    };
    let down = |number| async move {
        let segment = segments.of(buf, number);
        if levels.lanes == 1 {
            return super::among(within, &segment, levels.leader).await;
        }
        // The root's buffer may only be read.
        let shares = levels.shares_of_segment(segment.size(), 1);
        let (own, room) = match team.me == root {
            true => (Some(shares.of_member(&segment, within.me)), team.call.scratch(segment.size())?),
            false => (None, segment.into()),
        };
        allgather::among(within, own.as_ref(), &Blocks::shared_out(&room, &shares)).await
    };
    levels.pipeline(segments.count, up, across, down).await
}
