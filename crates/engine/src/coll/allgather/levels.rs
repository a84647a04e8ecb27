//! Each leader gathers the blocks that go through it, the leaders exchange those, and each group spreads what its
//! leaders then have.

use crate::Result;
use crate::coll::arrangement::Arrangement;
use crate::coll::choice::{Choice, Kind};
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Blocks, bcast, gather};

pub fn cost(model: &Model<'_>, parts: &Parts, lanes: f64, n: f64) -> f64 {
    let (within, ours) = (|kind, n| model.best(kind, &parts.within, n), n * parts.within.size as f64);
    model.arranging(parts, lanes, n)
        + match lanes == 1.0 {
            true => {
                within(Kind::Gather, n)
                    + model.best(Kind::Allgather, &parts.leaders, ours)
                    + within(Kind::Bcast, n * model.size())
            }
            false => {
                model.best(Kind::Allgather, &parts.lane, ours / lanes)
                    + within(Kind::Allgather, n * parts.leaders.size as f64)
            }
        }
}

/// This rank's own block is in place already.
pub async fn run(team: &Team<'_>, all: &Blocks, choice: Choice) -> Result<()> {
    let (levels, shares) = (&Levels::new(team, choice, 0), &all.shares(team.size));
    let (within, arrangement, own) = (&levels.within, Arrangement { levels, shares }, all.get(team.me));
    let in_place = all.whole().filter(|_| arrangement.is_plain());
    let stream = in_place
        .map_or_else(|| team.call.scratch(shares.start(team.size)), |whole| Ok(whole.clone().into()))?;
    let (by_leader, by_group, by_member) =
        (arrangement.by_leader(), arrangement.by_group(), arrangement.by_member());
    let lane = by_leader.of_member(&stream, levels.leader);
    let ours = by_group.of_member(&lane, levels.group);
    if levels.lanes == 1 {
        let own = (in_place.is_none() || within.me > 0).then_some(&own);
        gather::among(within, own, &Blocks::shared_out(&ours, &by_member), Some(&by_member), 0).await?;
    } else if levels.across.is_some() {
        let mut batch = within.batch();
        arrangement.followers(&ours).for_each(|(member, room)| batch.post(&room, member));
        by_member.of_member(&ours, 0).copy_from(&own);
        batch.finish().await;
    } else {
        within.send(&own, levels.leader).await;
    }
    if let Some(across) = &levels.across {
        super::among(across, None, &Blocks::shared_out(&lane, &by_group)).await?;
    }
    match levels.lanes {
        1 => bcast::among(within, &stream, 0).await?,
        _ => super::among(within, None, &Blocks::shared_out(&stream, &by_leader)).await?,
    }
    if in_place.is_none() {
        arrangement.for_each(all, &stream, |block, place| block.copy_from(place));
    }
    Ok(())
}
