//! For groups of one size. A rank fetches the block of its counterpart in one other group at a time, and each group
//! spreads those while the next travel. Cost: for `g` groups, `g` allgathers within each, and `g - 1` rounds of `n`
//! across. No block is moved aside.

use crate::Result;
use crate::coll::Blocks;
use crate::coll::choice::Kind;
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;

pub fn cost(model: &Model<'_>, parts: &Parts, n: f64) -> f64 {
    model.striped(parts, model.best(Kind::Allgather, &parts.within, n), n, 0.0)
}

/// This rank's own block is in place already.
pub async fn run(team: &Team<'_>, all: &Blocks) -> Result<()> {
    let levels = &Levels::striped(team);
    let (groups, count) = (levels.groups, levels.groups.count());
    let spread = |distance: usize| async move {
        let members = groups.members((levels.group + count - distance) % count);
        super::among(&levels.within, None, &Blocks::Listed(members.map(|member| all.get(member)).collect()))
            .await
    };
    let up = |step| async move { if step == 0 { spread(0).await } else { Ok(()) } };
    let across = |lane, step: usize| async move {
        let (to, from) = (Team::after(lane, step + 1), Team::before(lane, step + 1));
        let theirs = groups.member(groups.places(from).start + levels.within.me);
        lane.exchange(&all.get(team.me), to, &all.get(theirs), from).await;
        Ok(())
    };
    levels.pipeline(count - 1, up, across, |step| spread(step + 1)).await
}
