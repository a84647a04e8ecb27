//! Each group reports to its leader, the leaders meet, and each releases its group.

use crate::coll::choice::{Choice, Kind};
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Blocks, Shares, bcast, gather};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, parts: &Parts) -> f64 {
    model.best(Kind::Gather, &parts.within, 0.0)
        + model.best(Kind::Barrier, &parts.leaders, 0.0)
        + model.best(Kind::Bcast, &parts.within, 0.0)
}

/// The first member returns only when all have called this.
pub async fn report(team: &Team<'_>) -> Result<()> {
    let nothing = Blocks::Even { whole: Buf::EMPTY, each: 0 };
    gather::among(team, Some(&Buf::EMPTY), &nothing, Some(&Shares::even(0, team.size)), 0).await
}

pub async fn run(team: &Team<'_>, choice: Choice) -> Result<()> {
    let levels = Levels::new(team, choice, 0);
    report(&levels.within).await?;
    if let Some(across) = &levels.across {
        super::among(across).await?;
    }
    bcast::among(&levels.within, &Buf::EMPTY, 0).await
}
