//! Each group reduces to its leaders, they reduce and scatter among themselves by group, and each hands out its part.

use crate::coll::arrangement::Arrangement;
use crate::coll::choice::{Choice, Kind};
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Blocks, Operator, Shares, reduce, scatter};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, parts: &Parts, lanes: f64, n: f64) -> f64 {
    let (within, share) = (|kind, n| model.best(kind, &parts.within, n), n / model.size());
    model.arranging(parts, lanes, share)
        + match lanes == 1.0 {
            true => {
                within(Kind::Reduce, n)
                    + model.best(Kind::ReduceScatter, &parts.leaders, n)
                    + within(Kind::Scatter, share)
            }
            false => within(Kind::ReduceScatter, n) + model.best(Kind::ReduceScatter, &parts.lane, n / lanes),
        }
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    shares: &Shares,
    output: &Buf,
    operator: &Operator,
    choice: Choice,
) -> Result<()> {
    let levels = &Levels::new(team, choice, 0);
    let (within, arrangement) = (&levels.within, Arrangement { levels, shares });
    let stream =
        if arrangement.is_plain() { input.clone().into() } else { team.call.scratch(input.size())? };
    if !arrangement.is_plain() {
        arrangement
            .for_each(&Blocks::shared_out(input, shares), &stream, |block, place| place.copy_from(block));
    }
    let (by_leader, by_group) = (arrangement.by_leader(), arrangement.by_group());
    let partial = team.call.scratch(by_leader.len(within.me..within.me + 1))?;
    match levels.lanes {
        1 => reduce::among(within, &stream, &partial, operator, 0).await?,
        _ => super::among(within, &stream, &by_leader, &partial, operator).await?,
    }
    let (ours, by_member) = (by_group.of_member(&partial, levels.group), arrangement.by_member());
    if let Some(across) = &levels.across {
        super::among(across, &partial, &by_group, &ours, operator).await?;
    }
    if levels.lanes == 1 {
        return scatter::among(
            within,
            &Blocks::shared_out(&ours, &by_member),
            Some(output),
            Some(&by_member),
            0,
        )
        .await;
    }
    if levels.across.is_none() {
        within.fill(output, levels.leader).await;
        return Ok(());
    }
    let mut batch = within.batch();
    arrangement.followers(&ours).for_each(|(member, share)| batch.send(&share, member));
    output.copy_from(&by_member.of_member(&ours, 0));
    batch.finish().await;
    Ok(())
}
