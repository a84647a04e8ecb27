//! `MPI_Allreduce`. Every algorithm gives all ranks the same bits.

mod coll_buffers;
mod doubling;
mod flat;
mod halving;
mod pairwise;

use super::nodes::Nodes;
use super::rounds::Table;
use super::settings::Algorithm;
use super::team::{SHORT, Team};
use super::{Call, Collective, Operands, Operator, bcast, reduce};
use crate::{Buf, Result, Runner};

/// Two ranks send as many bytes in one round as in two, so up to here a second round of messages costs more than the
/// combining that it shares out.
const LONGEST_SWAP: usize = 1 << 20;

/// `MPI_Allreduce`.
pub struct Allreduce(pub Operands);

impl Collective for Allreduce {
    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let Operands { input, output, operator } = &self.0;
        let packed = input.address().is_some() && output.address().is_some();
        if packed && call.remote().is_none() && call.nodes().is_none() {
            among(&call.local(), input, output, operator).await
        } else {
            Box::pin(in_general(call, &self.0)).await
        }
    }

    fn runner(&self) -> Runner {
        self.0.operator.runner()
    }
}

async fn in_general(call: &Call<'_>, operands: &Operands) -> Result<()> {
    let Operands { input, output, operator } = operands;
    if let Some(remote) = call.remote() {
        if let Some(ours) = reduce::to_first(call, input, operator).await? {
            remote.exchange(&ours, 0, output, 0).await;
        }
        bcast::locally(call, output, 0).await;
        return Ok(());
    }
    let (input, result) = operands.packed(call)?;
    match operator.nodes(call) {
        Some(nodes) => by_node(call, nodes, &input, &result, operator).await?,
        None => among(&call.local(), &input, &result, operator).await?,
    }
    output.copy_from(&result);
    Ok(())
}

async fn by_node(
    call: &Call<'_>,
    nodes: &Nodes,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
) -> Result<()> {
    let levels = nodes.levels(call, &nodes.leaders);
    reduce::among(&levels.within, input, output, operator, 0).await?;
    if let Some(across) = &levels.across {
        among(across, output, output, operator).await?;
    }
    bcast::among(&levels.within, output, 0).await;
    Ok(())
}

#[inline(always)]
async fn among(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator) -> Result<()> {
    if team.size == 1 {
        output.copy_from(input);
        return Ok(());
    }
    let forced = team.tuning().allreduce;
    let table = if forced.is_none() { Table::of(team) } else { None };
    let choose = || match (input.size(), team.is_small()) {
        (len, true) if len.saturating_mul(team.size - 1) <= SHORT => Algorithm::Flat,
        (..=LONGEST_SWAP, true) if team.size == 2 && table.is_none() => Algorithm::Flat,
        (_, true) => Algorithm::Pairwise,
        (len, false) if len <= SHORT => Algorithm::Doubling,
        _ => Algorithm::Halving,
    };
    match forced.unwrap_or_else(choose) {
        Algorithm::Flat if let Some(table) = &table => coll_buffers::flat(table, input, output, operator),
        Algorithm::Pairwise
            if let Some(table) = &table
                && coll_buffers::slot(team.size, operator) > 0 =>
        {
            coll_buffers::pairwise(table, input, output, operator)
        }
        Algorithm::Flat => flat::run(team, input, output, operator).await,
        Algorithm::Pairwise => Box::pin(pairwise::run(team, input, output, operator)).await,
        Algorithm::Halving => Box::pin(halving::run(team, input, output, operator)).await,
        _ => doubling::run(team, input, output, operator).await,
    }
}
