//! `MPI_Reduce`.

pub(super) mod binomial;
mod flat;
mod halving;
mod levels;
mod pairwise;

use super::arena::Room;
use super::call::Role;
use super::choice::{Choice, Kind, Offers, Variant};
use super::device::{self, Results};
use super::settings::Algorithm;
use super::shared::{Pattern, fold};
use super::team::Team;
use super::{Boxed, Call, Collective, Operands, Operator, Root, Shares};
use crate::{Buf, Result, Runner};

/// `MPI_Reduce`.
pub struct Reduce {
    /// The buffers and the operation.
    pub operands: Operands,
    /// The root.
    pub root: Root,
}

impl Collective for Reduce {
    const IS_REDUCTION: bool = true;

    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let Operands { input, output, operator } = &self.operands;
        match call
            .root_within(self.root)
            .filter(|_| self.operands.is_packed() && !device::is_worth_trying(call, &self.operands))
        {
            Some(root) => among(&call.local(), input, output, operator, root).await,
            None => self.in_general(call).await,
        }
    }

    fn runner(&self) -> Runner {
        self.operands.operator.runner()
    }
}

impl Reduce {
    fn in_general<'a>(&'a self, call: &'a Call<'a>) -> Boxed<'a> {
        Box::pin(async move {
            let Operands { input, output, operator } = &self.operands;
            if let Some(root) = call.root_within(self.root) {
                if device::is_worth_trying(call, &self.operands)
                    && device::reduce(call, &self.operands, Results::Root(root)).await
                {
                    return Ok(());
                }
                let (input, result) = self.operands.packed(call)?;
                among(&call.local(), &input, &result, operator, root).await?;
                output.copy_from(&result);
                return Ok(());
            }
            match call.role(self.root)? {
                Role::Opposite(remote, root) => {
                    if let Some(result) = to_first(call, input, operator).await? {
                        remote.send(&result, root).await;
                    }
                }
                Role::Root(remote) => remote.fill(output, 0).await,
                Role::Aside => {}
            }
            Ok(())
        })
    }
}

/// Reduces over this process's own group, and gives the result to its first rank.
pub(super) async fn to_first<'a>(
    call: &'a Call<'a>,
    input: &Buf,
    operator: &Operator,
) -> Result<Option<Room<'a>>> {
    let (team, input) = (call.local(), call.packed(input)?);
    let result = call.scratch(if team.me == 0 { input.size() } else { 0 })?;
    among(&team, &input, &result, operator, 0).await?;
    Ok((team.me == 0).then_some(result))
}

pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    let (model, others) = (offers.model, offers.model.others());
    offers.add_shared(Algorithm::Flat, model.shared_one_way(others, n, others * n, 2.0 / model.size()));
    offers.add_shared(Algorithm::Pairwise, super::allreduce::shared_pairwise_cost(&model, n));
    offers.add(Algorithm::Flat, flat::cost(&model, n));
    offers.add_radices(Algorithm::Binomial, |bits| binomial::cost(&model, n, bits));
    offers.add(Algorithm::Pairwise, pairwise::cost(&model, n));
    if model.variant == Variant::Plain {
        offers.add(Algorithm::Halving, halving::cost(&model, n));
    }
    offers.add_levels(n, levels::stages);
}

/// Reduces packed operands. Only the root's `output` is used.
#[inline(always)]
pub(super) async fn among(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    root: usize,
) -> Result<()> {
    let choice = team.choose(Kind::Reduce, operator.variant(), input.size());
    let is_flat = choice.shared == Some(Algorithm::Flat);
    if choice.shared.is_some()
        && fold::fits(operator, team.size)
        && let Some(mut rounds) =
            team.rounds(Kind::Reduce, if is_flat { Pattern::OneWay } else { Pattern::AllToAll }).await
    {
        let result = if is_flat {
            let count = if team.me == root { team.size } else { 0 };
            fold::flat(&mut rounds, [input, output], operator, team.me != root, count).await
        } else {
            let shares = Shares::split(input.size(), team.size, operator.unit());
            fold::long(&mut rounds, [input, output], shares, operator, fold::Results::Gathered(1 << root))
                .await
        };
        return rounds.finish(result).await;
    }
    with_messages(team, [input, output], operator, root, choice).await
}

#[inline(never)]
fn with_messages<'a>(
    team: &'a Team<'a>,
    [input, output]: [&'a Buf; 2],
    operator: &'a Operator,
    root: usize,
    choice: Choice,
) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        match choice.algorithm {
            Algorithm::Flat => flat::run(team, input, output, operator, root).await,
            Algorithm::Pairwise => Box::pin(pairwise::run(team, input, output, operator, root)).await,
            Algorithm::Halving => Box::pin(halving::run(team, input, output, operator, root)).await,
            Algorithm::Levels | Algorithm::Lanes => {
                Box::pin(levels::run(team, input, output, operator, root, choice)).await
            }
            _ => Box::pin(binomial::run(team, input, output, operator, root, choice.bits)).await,
        }
    })
}
