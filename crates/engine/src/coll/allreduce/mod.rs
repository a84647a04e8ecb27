//! `MPI_Allreduce`. Every algorithm gives all ranks the same bits.

mod binomial;
mod doubling;
mod flat;
mod halving;
mod levels;
mod pairwise;

use super::choice::{Choice, Kind, Offers};
use super::cost::Model;
use super::device::{self, Results};
use super::settings::Algorithm;
use super::shared::{Members, Pattern, fold};
use super::team::Team;
use super::{Boxed, Call, Collective, Operands, Operator, Shares, bcast, reduce};
use crate::{Buf, Result, Runner};

/// `MPI_Allreduce`.
pub struct Allreduce(pub Operands);

impl Collective for Allreduce {
    const IS_REDUCTION: bool = true;

    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let Operands { input, output, operator } = &self.0;
        if self.0.is_packed() && !call.is_inter() && !device::is_worth_trying(call, &self.0) {
            among(&call.local(), input, output, operator).await
        } else {
            in_general(call, &self.0).await
        }
    }

    fn runner(&self) -> Runner {
        self.0.operator.runner()
    }
}

fn in_general<'a>(call: &'a Call<'a>, operands: &'a Operands) -> Boxed<'a> {
    Box::pin(async move {
        let Operands { input, output, operator } = operands;
        if let Some(remote) = call.remote() {
            if let Some(ours) = reduce::to_first(call, input, operator).await? {
                remote.exchange(&ours, 0, output, 0).await;
            }
            return bcast::among(&call.local(), output, 0).await;
        }
        if device::is_worth_trying(call, operands) && device::reduce(call, operands, Results::Everyone).await
        {
            return Ok(());
        }
        let (input, result) = operands.packed(call)?;
        among(&call.local(), &input, &result, operator).await?;
        output.copy_from(&result);
        Ok(())
    })
}

/// Each rank posts `n`, and reads the others' parts of its share and then their results, which takes one more round.
pub(super) fn shared_pairwise_cost(model: &Model<'_>, n: f64) -> f64 {
    let theirs = n * model.others() / model.size();
    model.shared(n, 2.0 * theirs, theirs) + model.shared(0.0, 0.0, 0.0)
}

pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    let (model, others) = (offers.model, offers.model.others());
    offers.add_shared(Algorithm::Flat, model.shared(n, others * n, others * n));
    offers.add_shared(Algorithm::Pairwise, shared_pairwise_cost(&model, n));
    offers.add(Algorithm::Flat, flat::cost(&model, n));
    offers.add_radices(Algorithm::Binomial, |bits| binomial::cost(&model, n, bits));
    offers.add(Algorithm::Doubling, doubling::cost(&model, n));
    offers.add(Algorithm::Halving, halving::cost(&model, n));
    offers.add(Algorithm::Pairwise, pairwise::cost(&model, n));
    offers.add_levels(n, levels::stages);
}

#[inline(always)]
async fn among(team: &Team<'_>, input: &Buf, output: &Buf, operator: &Operator) -> Result<()> {
    let choice = team.choose(Kind::Allreduce, operator.variant(), input.size());
    if choice.shared.is_some()
        && fold::fits(operator, team.size)
        && let Some(mut rounds) = team.rounds(Kind::Allreduce, Pattern::AllToAll).await
    {
        let result = if choice.shared == Some(Algorithm::Flat) {
            fold::flat(&mut rounds, [input, output], operator, true, team.size).await
        } else {
            let shares = Shares::split(input.size(), team.size, operator.unit());
            fold::long(&mut rounds, [input, output], shares, operator, fold::Results::Gathered(Members::MAX))
                .await
        };
        return rounds.finish(result).await;
    }
    if team.size == 1 {
        output.copy_from(input);
        return Ok(());
    }
    with_messages(team, [input, output], operator, choice).await
}

#[inline(never)]
fn with_messages<'a>(
    team: &'a Team<'a>,
    [input, output]: [&'a Buf; 2],
    operator: &'a Operator,
    choice: Choice,
) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        match choice.algorithm {
            Algorithm::Flat => flat::run(team, input, output, operator).await,
            Algorithm::Binomial => Box::pin(binomial::run(team, input, output, operator, choice.bits)).await,
            Algorithm::Pairwise => Box::pin(pairwise::run(team, input, output, operator)).await,
            Algorithm::Halving => Box::pin(halving::run(team, input, output, operator)).await,
            Algorithm::Levels | Algorithm::Lanes => {
                Box::pin(levels::run(team, input, output, operator, choice)).await
            }
            _ => doubling::run(team, input, output, operator).await,
        }
    })
}
