//! `MPI_Barrier`.

mod dissemination;
mod flat;
mod levels;

use super::choice::{Choice, Kind, Offers, Variant};
use super::settings::Algorithm;
use super::shared::Pattern;
use super::team::Team;
use super::{Boxed, Call, Collective, bcast};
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
        if call.is_inter() { between_groups(call).await } else { among(&call.local()).await }
    }
}

/// Each group of an intercommunicator reports to its first rank, and those two meet.
fn between_groups<'a>(call: &'a Call<'a>) -> Boxed<'a> {
    Box::pin(async move {
        let team = call.local();
        levels::report(&team).await?;
        if let Some(remote) = call.remote().filter(|_| team.me == 0) {
            remote.exchange(&Buf::EMPTY, 0, &Buf::EMPTY, 0).await;
        }
        bcast::among(&team, &Buf::EMPTY, 0).await
    })
}

pub(super) fn offer(offers: &mut Offers<'_>, _: f64) {
    let model = offers.model;
    offers.add_shared(Algorithm::Flat, model.shared(0.0, 0.0, 0.0));
    offers.add(Algorithm::Flat, flat::cost(&model));
    offers.add_radices(Algorithm::Dissemination, |bits| dissemination::cost(&model, bits));
    model.parts().inspect(|parts| offers.add(Algorithm::Levels, levels::cost(&model, parts)));
}

#[inline(always)]
async fn among(team: &Team<'_>) -> Result<()> {
    let choice = team.choose(Kind::Barrier, Variant::Plain, 0);
    if choice.shared.is_some()
        && let Some(mut rounds) = team.rounds(Kind::Barrier, Pattern::AllToAll).await
    {
        let result = async {
            rounds.reserve(0).await?;
            rounds.post(0);
            rounds.stop_posting();
            rounds.await_posts(rounds.others()).await?;
            rounds.require_length(rounds.others(), 0)
        };
        let result = result.await;
        return rounds.finish(result).await;
    }
    with_messages(team, choice).await
}

#[inline(never)]
fn with_messages<'a>(team: &'a Team<'a>, choice: Choice) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        match choice.algorithm {
            // It reports a revocation although it sends nothing.
            _ if team.size == 1 => _ = team.is_whole(),
            Algorithm::Flat => flat::run(team).await,
            Algorithm::Levels => Box::pin(levels::run(team, choice)).await?,
            _ => dissemination::run(team, choice.bits).await,
        }
        Ok(())
    })
}
