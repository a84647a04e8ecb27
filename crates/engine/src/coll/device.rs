//! Long reductions on GPUs. Each rank reduces one share on its device, and the shares then go where they are wanted. So
//! every message is from device memory to device memory. Cost: each rank sends and receives `n` in `p - 1` steps, twice.
//!
//! One rank's buffers may be on the host, and all must take the same algorithm, so they first agree.

use std::sync::atomic::Ordering::Relaxed;

use tutti_params::verbose;

use super::team::Team;
use super::{Call, Operands, Operator, Shares};
use crate::{Buf, DeviceKernel};

/// Who gets which shares.
#[derive(Clone, Copy)]
pub(super) enum Results<'a> {
    Everyone,
    Root(usize),
    /// Each rank keeps its own, which are these.
    Scattered(&'a Shares),
}

/// Whether [`reduce`] is worth trying. It is the same on every rank of a job.
#[inline(always)]
pub(super) fn is_worth_trying(call: &Call<'_>, operands: &Operands) -> bool {
    operands.input.size() >= call.engine().device_reductions_from.load(Relaxed)
}

async fn all_agree(team: &Team<'_>, own: bool) -> bool {
    let (mut all, mut theirs) = (u8::from(own), 0u8);
    for distance in team.doublings() {
        // SAFETY: both bytes are left alone until the exchange is over.
        let (outgoing, incoming) = unsafe { (Buf::bytes(&raw const all, 1), Buf::bytes(&raw mut theirs, 1)) };
        team.exchange(&outgoing, team.after(distance), &incoming, team.before(distance)).await;
        all &= theirs;
    }
    all != 0
}

/// Runs a reduction within a group on the devices. If any rank cannot, all return false, and nothing has been done.
pub(super) async fn reduce(call: &Call<'_>, operands: &Operands, results: Results<'_>) -> bool {
    let (team, Operands { input, output, operator }) = (call.local(), operands);
    let directory = call.engine().directory();
    let Operator::Kernel(kernel) = operator else { return false };
    // Another job has settings of its own, and may not come to agree.
    if team.size == 1 || (0..team.size).any(|member| directory.is_in_other_job(team.peer(member))) {
        return false;
    }
    let even = Shares::split(input.size(), team.size, operator.unit());
    let shares = if let Results::Scattered(shares) = results { shares } else { &even };
    let (own, kernel) = (shares.of_member(input, team.me), DeviceKernel::new(kernel, [input, output]));
    // SAFETY: every message is complete before the room is dropped.
    let scratch = kernel.as_ref().and_then(|kernel| unsafe { kernel.scratch(2 * own.size()) });
    let is_agreed = all_agree(&team, scratch.is_some()).await;
    let Some((kernel, (_room, scratch))) = kernel.zip(scratch).filter(|_| is_agreed) else { return false };
    verbose!(Algorithm, "a reduction of {} bytes: pairwise, on the GPUs", input.size());

    let (team, sum, incoming) =
        (team.with_messages(), scratch.part(0, own.size()), scratch.part(own.size(), own.size()));
    let pairs = || (1..team.size).map(|distance| (team.after(distance), team.before(distance)));
    for (step, (to, from)) in pairs().enumerate() {
        team.exchange(&shares.of_member(input, to), to, &incoming, from).await;
        kernel.combine(if step == 0 { &own } else { &sum }, &incoming, &sum);
    }
    match results {
        Results::Scattered(_) => output.copy_from(&sum),
        Results::Root(root) if root != team.me => team.send(&sum, root).await,
        Results::Root(_) | Results::Everyone => {
            shares.of_member(output, team.me).copy_from(&sum);
            for (to, from) in pairs() {
                match results {
                    Results::Everyone => team.exchange(&sum, to, &shares.of_member(output, from), from).await,
                    _ => team.fill(&shares.of_member(output, from), from).await,
                }
            }
        }
    }
    true
}
