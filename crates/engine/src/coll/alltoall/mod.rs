//! `MPI_Alltoall`, `MPI_Alltoallv` and `MPI_Alltoallw`.

mod bruck;
pub(super) mod flat;
mod levels;
mod swap;

use super::choice::{Choice, Kind, Offers, Variant};
use super::settings::Algorithm;
use super::shared::{Pattern, blocks};
use super::team::Team;
use super::{Blocks, Boxed, Call, Collective};
use crate::Result;

/// `MPI_Alltoall`, `MPI_Alltoallv` and `MPI_Alltoallw`.
pub struct Alltoall {
    /// The block for each rank, unless they are in place.
    pub send: Option<Blocks>,
    /// The room for each rank's block. It is [`Blocks::Even`] on every rank or on none.
    pub receive: Blocks,
}

impl Collective for Alltoall {
    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let (team, receive) = (call.local(), &self.receive);
        let each = if let Blocks::Even { each, .. } = *receive { Some(each) } else { None };
        match &self.send {
            send if call.is_inter() => {
                between_groups(call, send.as_ref().unwrap_or(&Blocks::NONE), receive).await
            }
            Some(send) => among(&team, send, receive, choose(&team, each), each).await,
            None => in_place(&team, receive, each).await,
        }
    }
}

pub(super) fn between_groups<'a>(call: &'a Call<'a>, send: &'a Blocks, receive: &'a Blocks) -> Boxed<'a> {
    Box::pin(async move {
        if let Some(remote) = call.remote() {
            flat::across(&remote, call.local().size, send, receive).await;
        }
        Ok(())
    })
}

/// Even blocks are sent from a copy, unless that would be long and they go straight anyway.
fn in_place<'a>(team: &'a Team<'a>, blocks: &'a Blocks, each: Option<usize>) -> Boxed<'a> {
    Box::pin(async move {
        let choice = choose(team, each);
        let is_relayed = matches!(choice.algorithm, Algorithm::Bruck | Algorithm::Levels);
        match blocks.whole().zip(each).filter(|(whole, _)| is_relayed || whole.size() <= team.tuning().piece)
        {
            Some((whole, each)) => {
                let copy = team.call.copy_of(whole)?;
                among(team, &Blocks::Even { whole: copy.clone(), each }, blocks, choice, Some(each)).await
            }
            None => swap::run(&team.with_messages(), blocks).await,
        }
    })
}

/// The choice for blocks that are all known to be `each` bytes long, or else uneven.
#[inline(always)]
fn choose(team: &Team<'_>, each: Option<usize>) -> Choice {
    team.choose(
        Kind::Alltoall,
        if each.is_some() { Variant::Plain } else { Variant::Uneven },
        each.unwrap_or(0),
    )
}

pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    let model = offers.model;
    let (all, flat) = (model.others() * n, flat::cost(&model, n, flat::WINDOW));
    // Long blocks are sent as `flat` sends them.
    offers.add_shared(Algorithm::Flat, model.shared(all, all, 0.0).min(flat));
    offers.add(Algorithm::Flat, flat);
    offers.add(Algorithm::Pairwise, flat::cost(&model, n, 1));
    if model.variant == Variant::Plain {
        offers.add_radices(Algorithm::Bruck, |bits| bruck::cost(&model, n, bits));
    }
    model.parts().inspect(|parts| offers.add(Algorithm::Levels, levels::cost(&model, parts, n)));
}

#[inline(always)]
async fn among(
    team: &Team<'_>,
    send: &Blocks,
    receive: &Blocks,
    choice: Choice,
    each: Option<usize>,
) -> Result<()> {
    if choice.shared.is_some()
        && let Some(mut rounds) = team.rounds(Kind::Alltoall, Pattern::AllToAll).await
    {
        let (mut batch, outgoing) = (team.batch(), blocks::to_others(&rounds, true, send));
        let incoming = (rounds.others(), |writers| blocks::one_each(writers, |from| receive.get(from)));
        let result = blocks::exchange(&mut rounds, &mut batch, outgoing, incoming).await;
        rounds.finish(result).await?;
        team.copy_meanwhile(&send.get(team.me), &receive.get(team.me));
        batch.finish().await;
        return Ok(());
    }
    with_messages(team, send, receive, choice, each).await
}

#[inline(never)]
fn with_messages<'a>(
    team: &'a Team<'a>,
    send: &'a Blocks,
    receive: &'a Blocks,
    choice: Choice,
    each: Option<usize>,
) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        match (choice.algorithm, each) {
            (Algorithm::Bruck, Some(each)) => {
                Box::pin(bruck::run(team, send, receive, each, choice.bits)).await?
            }
            (Algorithm::Levels, _) => Box::pin(levels::run(team, send, receive, each, choice)).await?,
            (Algorithm::Pairwise, _) => flat::run(team, send, receive, 1, true).await,
            (_, Some(flat::LONG..)) => flat::run(team, send, receive, flat::LONG_WINDOW, true).await,
            _ => flat::run(team, send, receive, flat::WINDOW, true).await,
        }
        Ok(())
    })
}
