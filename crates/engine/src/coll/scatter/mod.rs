//! `MPI_Scatter` and `MPI_Scatterv`. Each algorithm is a gather's in reverse.

pub(super) mod binomial;
mod flat;
mod levels;

use super::call::Role;
use super::choice::{Choice, Kind, Offers, Variant};
use super::cost::Fan;
use super::settings::Algorithm;
use super::shared::{Pattern, blocks};
use super::team::Team;
use super::{Blocks, Boxed, Call, Collective, Root, Shares, gather};
use crate::{Buf, Result};

/// `MPI_Scatter` and `MPI_Scatterv`.
pub struct Scatter {
    /// At the root, the block for each rank.
    pub all: Blocks,
    /// The room for this rank's block, unless it stays in place or there is none.
    pub own: Option<Buf>,
    /// The root.
    pub root: Root,
    /// Whether every rank knows that all blocks have one length. `all` is then [`Blocks::Even`] at the root.
    pub even: bool,
}

impl Collective for Scatter {
    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let Some(root) = call.root_within(self.root) else { return self.between_groups(call).await };
        let (team, own) = (call.local(), self.own.as_ref());
        among(&team, &self.all, own, self.even.then(|| gather::even(&team, own, &self.all)).as_ref(), root)
            .await
    }
}

impl Scatter {
    fn between_groups<'a>(&'a self, call: &'a Call<'a>) -> Boxed<'a> {
        Box::pin(async move {
            match call.role(self.root)? {
                Role::Root(remote) => flat::deal(&remote, &self.all, None, None).await,
                Role::Opposite(remote, root) => {
                    _ = remote.receive(self.own.as_ref().unwrap_or(&Buf::EMPTY), root).await
                }
                Role::Aside => {}
            }
            Ok(())
        })
    }
}

/// A scatter costs no more than a gather, and less where the receivers share the copying.
pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    gather::offer(offers, n);
    let model = offers.model;
    let Some(parts) = model.parts().filter(|_| model.variant == Variant::Plain) else { return };
    let level =
        |Fan { children, width }| model.deal(children, width * n, model.size() / (width * (children + 1.0)));
    offers.add(Algorithm::Flat, model.deal(model.others(), n * model.far_share(), 1.0));
    offers.add_radices(Algorithm::Binomial, |bits| model.fans(bits).map(level).sum::<f64>() + model.copy(n));
    offers.add(Algorithm::Levels, gather::levels::cost(&model, parts, Kind::Scatter, n));
}

/// If all members know the `shares`, `all` is one stream at the root. The root's block may stay where it is.
#[inline(always)]
pub(super) async fn among(
    team: &Team<'_>,
    all: &Blocks,
    own: Option<&Buf>,
    shares: Option<&Shares>,
    root: usize,
) -> Result<()> {
    let choice = gather::choose(team, Kind::Scatter, shares);
    if choice.shared.is_some()
        && let Some(mut rounds) = team.rounds(Kind::Scatter, Pattern::OneWay).await
    {
        let (mut batch, outgoing) = (team.batch(), blocks::to_others(&rounds, team.me == root, all));
        let room = |_| own.cloned().unwrap_or(Buf::EMPTY);
        let incoming = (rounds.others() & 1 << root, |writers| blocks::one_each(writers, room));
        let result = blocks::exchange(&mut rounds, &mut batch, outgoing, incoming).await;
        rounds.finish(result).await?;
        own.filter(|_| team.me == root).inspect(|own| team.copy_meanwhile(&all.get(root), own));
        batch.finish().await;
        return Ok(());
    }
    with_messages(team, all, own, shares, root, choice).await
}

#[inline(never)]
fn with_messages<'a>(
    team: &'a Team<'a>,
    all: &'a Blocks,
    own: Option<&'a Buf>,
    shares: Option<&'a Shares>,
    root: usize,
    choice: Choice,
) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        match (choice.algorithm, shares) {
            (Algorithm::Binomial, Some(shares)) => {
                binomial::run(team, all, own, shares, root, choice.bits).await?
            }
            (Algorithm::Levels, Some(shares)) => {
                Box::pin(levels::run(team, all, own, shares, root, choice)).await?
            }
            (Algorithm::Levels, None) => Box::pin(gather::slots::scatter(team, all, own, root)).await?,
            _ if team.me == root => flat::deal(team, all, Some(root), own).await,
            _ => _ = team.receive(own.unwrap_or(&Buf::EMPTY), root).await,
        }
        Ok(())
    })
}
