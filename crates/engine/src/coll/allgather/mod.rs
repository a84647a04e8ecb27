//! `MPI_Allgather` and `MPI_Allgatherv`.

mod bruck;
pub(super) mod flat;
mod levels;
pub(super) mod ring;
mod striped;

use super::choice::{Choice, Kind, Offers, Variant};
use super::settings::Algorithm;
use super::shared::{Pattern, multicast};
use super::team::Team;
use super::{Blocks, Boxed, Call, Collective, alltoall};
use crate::{Buf, Result};

/// `MPI_Allgather` and `MPI_Allgatherv`.
pub struct Allgather {
    /// This rank's block, unless it is in place.
    pub own: Option<Buf>,
    /// The room for each rank's block.
    pub all: Blocks,
}

impl Collective for Allgather {
    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        if call.is_inter() {
            let own = Blocks::Same(self.own.clone().unwrap_or(Buf::EMPTY));
            return alltoall::between_groups(call, &own, &self.all).await;
        }
        among(&call.local(), self.own.as_ref(), &self.all).await
    }
}

pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    let model = offers.model;
    offers.add_shared(Algorithm::Flat, model.shared(n, model.others() * n, 0.0));
    offers.add(Algorithm::Flat, flat::cost(&model, n));
    offers.add(Algorithm::Bruck, bruck::cost(&model, n));
    offers.add(Algorithm::Ring, ring::cost(&model, n));
    offers.add_unsegmented_levels(n, levels::cost);
    model.even_parts().inspect(|parts| offers.add(Algorithm::Striped, striped::cost(&model, parts, n)));
}

/// This rank's `own` block may be in place already.
#[inline(always)]
pub(super) async fn among(team: &Team<'_>, own: Option<&Buf>, all: &Blocks) -> Result<()> {
    let (longest, mean) = all.longest_and_mean(team.size);
    let choice = team.choose(Kind::Allgather, Variant::Plain, mean);
    if choice.shared.is_some()
        && let Some(mut rounds) = team.rounds(Kind::Allgather, Pattern::AllToAll).await
    {
        let result = multicast::allgather(&mut rounds, own, all, longest).await;
        return rounds.finish(result).await;
    }
    with_messages(team, own, all, choice).await
}

#[inline(never)]
fn with_messages<'a>(team: &'a Team<'a>, own: Option<&'a Buf>, all: &'a Blocks, choice: Choice) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        if choice.algorithm != Algorithm::Flat {
            own.inspect(|own| team.call.copy(own, &all.get(team.me)));
        }
        match choice.algorithm {
            Algorithm::Flat => flat::run(team, own, all).await,
            Algorithm::Ring => ring::run(team, all, None).await,
            Algorithm::Levels | Algorithm::Lanes => Box::pin(levels::run(team, all, choice)).await?,
            Algorithm::Striped => Box::pin(striped::run(team, all)).await?,
            _ => Box::pin(bruck::run(team, all)).await?,
        }
        Ok(())
    })
}
