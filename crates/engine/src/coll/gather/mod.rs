//! `MPI_Gather` and `MPI_Gatherv`.

pub(super) mod binomial;
pub(super) mod flat;
pub(super) mod levels;
pub(super) mod slots;

use super::call::Role;
use super::choice::{Choice, Kind, Offers, Variant};
use super::settings::Algorithm;
use super::shared::{Pattern, blocks};
use super::team::Team;
use super::{Blocks, Boxed, Call, Collective, Root, Shares};
use crate::{Buf, Result};

/// `MPI_Gather` and `MPI_Gatherv`.
pub struct Gather {
    /// This rank's block, unless it is in place or there is none.
    pub own: Option<Buf>,
    /// At the root, the room for each rank's block.
    pub all: Blocks,
    /// The root.
    pub root: Root,
    /// Whether every rank knows that all blocks have one length. `all` is then [`Blocks::Even`] at the root.
    pub even: bool,
}

impl Collective for Gather {
    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let Some(root) = call.root_within(self.root) else { return self.between_groups(call).await };
        let (team, own) = (call.local(), self.own.as_ref());
        among(&team, own, &self.all, self.even.then(|| even(&team, own, &self.all)).as_ref(), root).await
    }
}

impl Gather {
    fn between_groups<'a>(&'a self, call: &'a Call<'a>) -> Boxed<'a> {
        Box::pin(async move {
            match call.role(self.root)? {
                Role::Root(remote) => flat::collect(&remote, &self.all, None, None).await,
                Role::Opposite(remote, root) => {
                    remote.send(self.own.as_ref().unwrap_or(&Buf::EMPTY), root).await
                }
                Role::Aside => {}
            }
            Ok(())
        })
    }
}

/// The lengths of even blocks, as the root or another rank knows them.
#[inline(always)]
pub(super) fn even(team: &Team<'_>, own: Option<&Buf>, all: &Blocks) -> Shares {
    Shares::even(
        if let Blocks::Even { each, .. } = *all { each } else { own.map_or(0, Buf::size) },
        team.size,
    )
}

/// The choice for a gather or a scatter.
#[inline(always)]
pub(super) fn choose(team: &Team<'_>, kind: Kind, shares: Option<&Shares>) -> Choice {
    match shares {
        Some(shares) => team.choose(kind, Variant::Plain, shares.mean(team.size)),
        None => team.choose(kind, Variant::Uneven, 0),
    }
}

pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    let model = offers.model;
    // Long blocks are sent as `flat` sends them.
    let shared = model.shared_one_way(model.others(), n, 0.0, 2.0 / model.size());
    offers.add_shared(Algorithm::Flat, shared.min(flat::cost(&model, n)));
    offers.add(Algorithm::Flat, flat::cost(&model, n));
    match model.variant {
        Variant::Uneven => offers.add(Algorithm::Levels, slots::cost(&model)),
        _ => {
            offers.add_radices(Algorithm::Binomial, |bits| binomial::cost(&model, n, bits));
            model
                .parts()
                .inspect(|parts| offers.add(Algorithm::Levels, levels::cost(&model, parts, Kind::Gather, n)));
        }
    }
}

/// If all members know the `shares`, `all` is one stream at the root. The root's `own` block may be in place already.
#[inline(always)]
pub(super) async fn among(
    team: &Team<'_>,
    own: Option<&Buf>,
    all: &Blocks,
    shares: Option<&Shares>,
    root: usize,
) -> Result<()> {
    let choice = choose(team, Kind::Gather, shares);
    if choice.shared.is_some()
        && let Some(mut rounds) = team.rounds(Kind::Gather, Pattern::OneWay).await
    {
        let (mut batch, writers) = (team.batch(), if team.me == root { rounds.others() } else { 0 });
        let outgoing = ((team.me != root).then_some(1), |_| (root, own.cloned().unwrap_or(Buf::EMPTY)));
        let incoming = (writers, |writers| blocks::one_each(writers, |from| all.get(from)));
        let result = blocks::exchange(&mut rounds, &mut batch, outgoing, incoming).await;
        rounds.finish(result).await?;
        own.filter(|_| team.me == root).inspect(|own| team.copy_meanwhile(own, &all.get(root)));
        batch.finish().await;
        return Ok(());
    }
    with_messages(team, own, all, shares, root, choice).await
}

#[inline(never)]
fn with_messages<'a>(
    team: &'a Team<'a>,
    own: Option<&'a Buf>,
    all: &'a Blocks,
    shares: Option<&'a Shares>,
    root: usize,
    choice: Choice,
) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        match (choice.algorithm, shares) {
            (Algorithm::Binomial, Some(shares)) => {
                binomial::run(team, own, all, shares, root, choice.bits).await?
            }
            (Algorithm::Levels, Some(shares)) => {
                Box::pin(levels::run(team, own, all, shares, root, choice)).await?
            }
            (Algorithm::Levels, None) => Box::pin(slots::gather(team, own, all, root)).await?,
            _ => flat::run(team, own, all, root).await,
        }
        Ok(())
    })
}
