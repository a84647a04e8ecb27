//! `MPI_Scan` and `MPI_Exscan`.

mod binomial;
mod chain;
mod dealt;
mod doubling;
mod gathered;
mod levels;

use super::choice::{Choice, Kind, Offers, Variant};
use super::settings::Algorithm;
use super::shared::{Pattern, fold};
use super::team::Team;
use super::{Boxed, Call, Collective, Operands, Operator};
use crate::{Buf, Result, Runner, error};

/// `MPI_Scan` and `MPI_Exscan`, on an intracommunicator.
pub struct Scan {
    /// The buffers and the operation.
    pub operands: Operands,
    /// Whether a rank's result leaves out its own operand. The first rank's output is then not touched.
    pub exclusive: bool,
}

impl Collective for Scan {
    const IS_REDUCTION: bool = true;

    #[inline(always)]
    async fn run(&self, call: &Call<'_>) -> Result<()> {
        let Operands { input, output, operator } = &self.operands;
        if self.operands.is_packed() && !call.is_inter() {
            among(&call.local(), input, output, operator, self.exclusive).await
        } else {
            self.in_general(call).await
        }
    }

    fn runner(&self) -> Runner {
        self.operands.operator.runner()
    }
}

impl Scan {
    fn in_general<'a>(&'a self, call: &'a Call<'a>) -> Boxed<'a> {
        Box::pin(async move {
            if call.is_inter() {
                return Err(error!(Comm, "comm is an intercommunicator, on which scans are not defined"));
            }
            let (team, (input, result)) = (call.local(), self.operands.packed(call)?);
            among(&team, &input, &result, &self.operands.operator, self.exclusive).await?;
            if team.me > 0 || !self.exclusive {
                self.operands.output.copy_from(&result);
            }
            Ok(())
        })
    }
}

pub(super) fn offer(offers: &mut Offers<'_>, n: f64) {
    let (model, others) = (offers.model, offers.model.others());
    offers.add_shared(Algorithm::Flat, model.shared_one_way(others, n, others * n, 0.5));
    offers.add(Algorithm::Binomial, model.unless_dealt(binomial::cost(&model, n)));
    offers.add(Algorithm::Doubling, model.unless_dealt(doubling::cost(&model, n)));
    offers.add_with(Algorithm::Chain, model.chain(n, model.costs.combine));
    match model.parts() {
        Some(parts) if parts.in_order => {
            offers.add_with(Algorithm::Levels, model.pipeline(n, |n| levels::stages(&model, parts, n)));
        }
        Some(parts) if parts.is_dealt => offers.add(Algorithm::Levels, dealt::cost(&model, parts, n)),
        Some(_) => offers.add(Algorithm::Levels, gathered::cost(&model, n)),
        None => {}
    }
}

/// Scans packed operands. Every algorithm keeps them in order.
#[inline(always)]
async fn among(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    exclusive: bool,
) -> Result<()> {
    let choice = team.choose(Kind::Scan, Variant::Plain, input.size());
    if choice.shared.is_some()
        && fold::fits(operator, team.size)
        && let Some(mut rounds) = team.rounds(Kind::Scan, Pattern::OneWay).await
    {
        let (posts, count) = (team.me + 1 < team.size, team.me + usize::from(!exclusive));
        let result = fold::flat(&mut rounds, [input, output], operator, posts, count).await;
        return rounds.finish(result).await;
    }
    with_messages(team, [input, output], operator, exclusive, choice).await
}

#[inline(never)]
fn with_messages<'a>(
    team: &'a Team<'a>,
    [input, output]: [&'a Buf; 2],
    operator: &'a Operator,
    exclusive: bool,
    choice: Choice,
) -> Boxed<'a> {
    Box::pin(async move {
        let team = &team.with_messages();
        let parts = team.layout.shape.parts.as_ref();
        let (in_order, is_dealt) = parts.map_or((false, false), |parts| (parts.in_order, parts.is_dealt));
        match choice.algorithm {
            Algorithm::Levels if in_order => {
                return Box::pin(levels::run(team, input, output, operator, exclusive, choice)).await;
            }
            Algorithm::Levels if is_dealt => {
                Box::pin(dealt::run(team, input, output, operator, exclusive)).await?
            }
            Algorithm::Levels => Box::pin(gathered::run(team, input, output, operator, exclusive)).await?,
            Algorithm::Chain => chain::run(team, input, output, operator, exclusive, choice.bits).await?,
            Algorithm::Binomial => binomial::run(team, input, output, operator, exclusive).await?,
            _ => doubling::run(team, input, output, operator, exclusive).await?,
        }
        if team.me == 0 && !exclusive {
            output.copy_from(input);
        }
        Ok(())
    })
}
