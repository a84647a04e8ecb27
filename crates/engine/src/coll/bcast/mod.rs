//! `MPI_Bcast`.

pub(super) mod binomial;
mod chain;
mod flat;
mod levels;
mod ring;

use super::call::Role;
use super::choice::{Choice, Kind, Offers, Variant};
use super::settings::Algorithm;
use super::shared::{Pattern, multicast};
use super::team::Team;
use super::{Boxed, Call, Collective, Root};
use crate::{Buf, Result};

/// `MPI_Bcast`.
pub struct Bcast {
    /// The data at the root, and the room for it elsewhere.
    pub buf: Buf,
    /// The root.
    pub root: Root,
}

impl Collective for Bcast {
    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        match call.root_within(self.root) {
            Some(root) => among(&call.local(), &self.buf, root).await,
            None => self.between_groups(call).await,
        }
    }
}

impl Bcast {
    fn between_groups<'a>(&'a self, call: &'a Call<'a>) -> Boxed<'a> {
        Box::pin(async move {
            match call.role(self.root)? {
                Role::Opposite(remote, root) => {
                    if remote.me == 0 {
                        remote.fill(&self.buf, root).await;
                    }
                    among(&call.local(), &self.buf, 0).await?;
                }
                Role::Root(remote) => remote.send(&self.buf, 0).await,
                Role::Aside => {}
            }
            Ok(())
        })
    }
}

pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    let model = offers.model;
    offers.add_shared(Algorithm::Flat, model.shared_one_way(1.0, n, 0.0, 1.0));
    offers.add(Algorithm::Flat, flat::cost(&model, n));
    offers.add_radices(Algorithm::Binomial, |bits| binomial::cost(&model, n, bits));
    offers.add_with(Algorithm::Chain, model.chain(n, 0.0));
    offers.add(Algorithm::Ring, ring::cost(&model, n));
    offers.add_levels(n, levels::stages);
}

#[inline(always)]
pub(super) async fn among(team: &Team<'_>, buf: &Buf, root: usize) -> Result<()> {
    let choice = team.choose(Kind::Bcast, Variant::Plain, buf.size());
    if choice.shared.is_some()
        && let Some(mut rounds) = team.rounds(Kind::Bcast, Pattern::OneWay).await
    {
        let result = multicast::bcast(&mut rounds, buf, root).await;
        return rounds.finish(result).await;
    }
    with_messages(team, buf, root, choice).await
}

#[inline(never)]
fn with_messages<'a>(team: &'a Team<'a>, buf: &'a Buf, root: usize, choice: Choice) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        match choice.algorithm {
            Algorithm::Flat => flat::run(team, buf, root).await,
            Algorithm::Chain => chain::run(team, buf, root, choice.bits).await,
            Algorithm::Ring => Box::pin(ring::run(team, buf, root)).await,
            Algorithm::Levels | Algorithm::Lanes => Box::pin(levels::run(team, buf, root, choice)).await?,
            _ => binomial::run(team, buf, root, choice.bits).await,
        }
        Ok(())
    })
}
