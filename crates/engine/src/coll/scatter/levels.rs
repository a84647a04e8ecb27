//! The root scatters to the leaders, and each of them to its group.

use crate::coll::arrangement::Arrangement;
use crate::coll::choice::Choice;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Blocks, Shares};
use crate::{Buf, Result};

pub async fn run(
    team: &Team<'_>,
    all: &Blocks,
    own: Option<&Buf>,
    shares: &Shares,
    root: usize,
    choice: Choice,
) -> Result<()> {
    let levels = &Levels::new(team, choice, root);
    let (arrangement, is_root) = (Arrangement { levels, shares }, team.me == root);
    let (by_member, rooted) = (arrangement.by_member(), arrangement.rooted(all, is_root)?);
    if rooted.is_aside {
        arrangement.for_each(all, &rooted.stream, |block, place| place.copy_from(block));
    }
    if let Some((across, by_group)) = levels.across.as_ref().zip(rooted.by_group.as_ref()) {
        let (own, groups) =
            ((!is_root).then_some(&rooted.ours), Blocks::shared_out(&rooted.stream, by_group));
        super::among(across, &groups, own, Some(by_group), levels.root.0).await?;
    }
    let ours = Blocks::shared_out(&rooted.ours, &by_member);
    super::among(&levels.within, &ours, own, Some(&by_member), levels.leader).await
}
