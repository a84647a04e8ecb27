//! Each group gathers to its leader, and the leaders to the root.

use crate::coll::arrangement::Arrangement;
use crate::coll::choice::{Choice, Kind};
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Blocks, Shares};
use crate::{Buf, Result};

/// It serves scatters too.
pub fn cost(model: &Model<'_>, parts: &Parts, kind: Kind, n: f64) -> f64 {
    model.best(kind, &parts.within, n)
        + model.best(kind, &parts.leaders, n * parts.within.size as f64)
        + model.arranging(parts, 1.0, n)
}

pub async fn run(
    team: &Team<'_>,
    own: Option<&Buf>,
    all: &Blocks,
    shares: &Shares,
    root: usize,
    choice: Choice,
) -> Result<()> {
    let levels = &Levels::new(team, choice, root);
    let (arrangement, is_root) = (Arrangement { levels, shares }, team.me == root);
    let (by_member, rooted) = (arrangement.by_member(), arrangement.rooted(all, is_root)?);
    let in_place = (is_root && own.is_none() && rooted.is_aside).then(|| all.get(root));
    let ours = Blocks::shared_out(&rooted.ours, &by_member);
    super::among(&levels.within, own.or(in_place.as_ref()), &ours, Some(&by_member), levels.leader).await?;
    if let Some((across, by_group)) = levels.across.as_ref().zip(rooted.by_group.as_ref()) {
        let (own, groups) =
            ((!is_root).then_some(&rooted.ours), Blocks::shared_out(&rooted.stream, by_group));
        super::among(across, own, &groups, Some(by_group), levels.root.0).await?;
    }
    if rooted.is_aside {
        arrangement.for_each(all, &rooted.stream, |block, place| block.copy_from(place));
    }
    Ok(())
}
