//! `MPI_Reduce_scatter` and `MPI_Reduce_scatter_block`.

mod binomial;
pub(super) mod halving;
mod levels;
pub(super) mod pairwise;
mod striped;

use super::choice::{Choice, Kind, Offers, Variant};
use super::device::{self, Results};
use super::settings::Algorithm;
use super::shared::{Pattern, fold};
use super::team::Team;
use super::{Blocks, Boxed, Call, Collective, Operands, Operator, Shares, reduce, scatter};
use crate::{Buf, Result, Runner};

/// `MPI_Reduce_scatter` and `MPI_Reduce_scatter_block`.
pub struct ReduceScatter {
    /// The buffers and the operation. The output is this rank's share.
    pub operands: Operands,
    /// The share of each rank of this group. They add up to the input.
    pub shares: Shares,
}

impl Collective for ReduceScatter {
    const IS_REDUCTION: bool = true;

    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let Operands { input, output, operator } = &self.operands;
        if self.operands.is_packed()
            && input.address() != output.address()
            && !call.is_inter()
            && !device::is_worth_trying(call, &self.operands)
        {
            among(&call.local(), input, &self.shares, output, operator).await
        } else {
            self.in_general(call).await
        }
    }

    fn runner(&self) -> Runner {
        self.operands.operator.runner()
    }
}

impl ReduceScatter {
    fn in_general<'a>(&'a self, call: &'a Call<'a>) -> Boxed<'a> {
        Box::pin(async move {
            let (team, Operands { input, output, operator }) = (call.local(), &self.operands);
            if let Some(remote) = call.remote() {
                // The first ranks of the two groups swap their results.
                let theirs = call.scratch(if team.me == 0 { input.size() } else { 0 })?;
                if let Some(ours) = reduce::to_first(call, input, operator).await? {
                    remote.exchange(&ours, 0, &theirs, 0).await;
                }
                let all = Blocks::shared_out(&theirs, &self.shares);
                return scatter::among(&team, &all, Some(output), Some(&self.shares), 0).await;
            }
            if device::is_worth_trying(call, &self.operands)
                && device::reduce(call, &self.operands, Results::Scattered(&self.shares)).await
            {
                return Ok(());
            }
            let input = call.packed(input)?;
            // In place, the result belongs where the first rank's share is still being sent from.
            let in_the_way = team.me > 0 && input.address() == output.address();
            let result = if in_the_way { call.scratch(output.size())? } else { call.room_for(output)? };
            among(&team, &input, &self.shares, &result, operator).await?;
            output.copy_from(&result);
            Ok(())
        })
    }
}

pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    let model = offers.model;
    let theirs = n * model.others() / model.size();
    offers.add_shared(Algorithm::Pairwise, model.shared(theirs, theirs, theirs));
    offers.add(Algorithm::Pairwise, pairwise::cost(&model, n));
    offers.add_radices(Algorithm::Binomial, |bits| binomial::cost(&model, n, bits));
    if model.variant == Variant::Plain {
        offers.add(Algorithm::Halving, halving::cost(&model, n));
        if let Some(parts) = model.even_parts().filter(|parts| parts.in_order) {
            offers.add(Algorithm::Striped, striped::cost(&model, parts, n));
        }
    }
    offers.add_unsegmented_levels(n, levels::cost);
}

/// Reduces packed operands. `output` is this rank's share of `input`, or does not overlap that.
#[inline(always)]
pub(super) async fn among(
    team: &Team<'_>,
    input: &Buf,
    shares: &Shares,
    output: &Buf,
    operator: &Operator,
) -> Result<()> {
    let choice = team.choose(Kind::ReduceScatter, operator.variant(), input.size());
    if choice.shared.is_some()
        && fold::fits(operator, team.size)
        && let Some(mut rounds) = team.rounds(Kind::ReduceScatter, Pattern::AllToAll).await
    {
        let result =
            fold::pairwise(&mut rounds, [input, output], shares, operator, fold::Results::Kept).await;
        return rounds.finish(result).await;
    }
    with_messages(team, [input, output], shares, operator, choice).await
}

#[inline(never)]
fn with_messages<'a>(
    team: &'a Team<'a>,
    [input, output]: [&'a Buf; 2],
    shares: &'a Shares,
    operator: &'a Operator,
    choice: Choice,
) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        match choice.algorithm {
            Algorithm::Binomial => {
                Box::pin(binomial::run(team, input, shares, output, operator, choice.bits)).await
            }
            Algorithm::Halving => Box::pin(halving::run(team, input, shares, output, operator)).await,
            Algorithm::Levels | Algorithm::Lanes => {
                Box::pin(levels::run(team, input, shares, output, operator, choice)).await
            }
            Algorithm::Striped => Box::pin(striped::run(team, input, shares, output, operator)).await,
            _ => pairwise::run(team, input, shares, output, operator).await,
        }
    })
}
