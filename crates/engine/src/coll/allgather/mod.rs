//! `MPI_Allgather` and `MPI_Allgatherv`.

mod bruck;
mod coll_buffers;
pub(super) mod ring;
mod shared;

use super::alltoall::flat;
use super::nodes::Nodes;
use super::rounds::{SIDE, Table};
use super::settings::Algorithm;
use super::team::{SHORT, Team};
use super::{Blocks, Call, Collective, bcast, gather, multicast};
use crate::{Buf, Result};

/// `MPI_Allgather` and `MPI_Allgatherv`.
pub struct Allgather {
    /// This rank's block, unless it is in place.
    pub own: Option<Buf>,
    /// The room for each rank's block. It is of the same variant on every rank.
    pub all: Blocks,
}

impl Collective for Allgather {
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let team = call.local();
        if let Some(remote) = call.remote() {
            let own = Blocks::Same(self.own.clone().unwrap_or(Buf::EMPTY));
            flat::across(&remote, team.size, &own, &self.all).await;
            return Ok(());
        }
        if let Some(own) = &self.own {
            call.copy(own, &self.all.get(team.me));
        }
        match (call.nodes(), &self.all) {
            (Some(nodes), Blocks::Even { whole, each }) if nodes.in_order => {
                Box::pin(by_node(call, nodes, whole, *each)).await
            }
            (None, &Blocks::Even { each, .. })
                if each <= SIDE
                    && team.tuning().allgather.is_none()
                    && let Some(table) = Table::of(&team) =>
            {
                coll_buffers::run(&table, &self.all, each)
            }
            _ => among(&team, &self.all).await,
        }
    }
}

/// Each leader gathers its node's blocks, which are adjacent, and broadcasts what the leaders make of them.
async fn by_node(call: &Call<'_>, nodes: &Nodes, whole: &Buf, each: usize) -> Result<()> {
    let (team, levels) = (call.local(), nodes.levels(call, &nodes.leaders));
    let section = whole.part((team.me - levels.within.me) * each, levels.within.size * each);
    let here = Blocks::Even { whole: section, each };
    gather::flat::run(&levels.within, &here.get(levels.within.me), &here, 0).await;
    if let Some(across) = &levels.across {
        let first = |node: usize| nodes.leaders.get(node).map_or(team.size, |leader| leader.index());
        let sections =
            Blocks::cut(whole, (0..across.size).map(|node| (first(node + 1) - first(node)) * each));
        among(across, &sections).await?;
    }
    bcast::among(&levels.within, whole, 0).await;
    Ok(())
}

/// Each member's own block is in place already.
pub(super) async fn among(team: &Team<'_>, all: &Blocks) -> Result<()> {
    let choose = || match all.total(team.size) {
        total if multicast::suits(team, total / team.size) => Algorithm::Shared,
        _ if team.is_small() => Algorithm::Flat,
        total if total / team.size > SHORT => Algorithm::Ring,
        _ => Algorithm::Bruck,
    };
    match team.tuning().allgather.unwrap_or_else(choose) {
        Algorithm::Flat => flat::run(team, &Blocks::Same(all.get(team.me)), all, flat::WINDOW).await,
        Algorithm::Shared => shared::run(team, all).await?,
        Algorithm::Ring => ring::run(team, all, None).await,
        _ => Box::pin(bruck::run(team, all)).await?,
    }
    Ok(())
}
