//! `MPI_Barrier`.

mod dissemination;
mod flat;

use super::rounds::Table;
use super::settings::Algorithm;
use super::team::Team;
use super::{Call, Collective, bcast, gather};
use crate::{Buf, Comm, Result};

/// `MPI_Barrier`.
pub struct Barrier;

impl Comm {
    /// [`Barrier`] as a future.
    pub async fn barrier(&self) -> Result<()> {
        self.run(&Barrier).await
    }
}

impl Collective for Barrier {
    const IS_BARRIER: bool = true;

    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let team = call.local();
        match call.remote() {
            None if team.tuning().barrier.is_none()
                && let Some(table) = Table::of(&team) =>
            {
                return table.round(0).meet(0);
            }
            None if call.nodes().is_none() => among(&team).await,
            remote => Box::pin(through_leaders(call, remote)).await,
        }
        Ok(())
    }
}

#[inline(always)]
async fn among(team: &Team<'_>) {
    if team.tuning().barrier.map_or(team.is_small(), |forced| forced == Algorithm::Flat) {
        flat::run(team).await;
    } else {
        dissemination::run(team).await;
    }
}

/// Each node, or each group of an intercommunicator, reports to its leader, and the leaders meet.
async fn through_leaders(call: &Call<'_>, remote: Option<Team<'_>>) {
    let levels = call.nodes().filter(|_| remote.is_none()).map(|nodes| nodes.levels(call, &nodes.leaders));
    let (within, across) = levels.map_or((call.local(), None), |levels| (levels.within, levels.across));
    gather::binomial::ascend(&within, 0, &Buf::EMPTY, 0).await;
    if let Some(across) = across {
        among(&across).await;
    }
    if let Some(remote) = remote.filter(|_| within.me == 0) {
        remote.exchange(&Buf::EMPTY, 0, &Buf::EMPTY, 0).await;
    }
    bcast::among(&within, &Buf::EMPTY, 0).await;
}
