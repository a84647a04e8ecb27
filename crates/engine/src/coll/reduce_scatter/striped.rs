//! For groups of one size, whose ranks are adjacent. Each group reduces and scatters the shares of one group at a time,
//! and a rank sends its part to its counterpart there while the next is reduced. The operation must commute. Cost: for
//! `g` groups, `g` operations on `n / g` within each, and `g - 1` rounds of `n / p` across. No operand is moved aside.

use crate::coll::choice::Kind;
use crate::coll::cost::Model;
use crate::coll::layout::Parts;
use crate::coll::levels::Levels;
use crate::coll::team::Team;
use crate::coll::{Operator, Shares};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, parts: &Parts, n: f64) -> f64 {
    let (slice, share) = (n / parts.leaders.size as f64, n / model.size());
    model.striped(parts, model.best(Kind::ReduceScatter, &parts.within, slice), share, model.combine(share))
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    shares: &Shares,
    output: &Buf,
    operator: &Operator,
) -> Result<()> {
    let levels = &Levels::striped(team);
    let (within, count) = (&levels.within, levels.groups.count());
    let members = |distance: usize| levels.groups.places((levels.group + distance) % count);
    let len_of = |member: usize| shares.len(member..member + 1);
    let len = |distance| len_of(members(distance).start + within.me);
    // One part travels while the next is made.
    let longest = (1..count).map(len).max().unwrap_or(0);
    let (rooms, theirs) = (&team.call.scratch(2 * longest)?, &team.call.scratch(output.size())?);
    let part = |distance: usize| match distance {
        0 => output.clone(),
        _ => rooms.part(distance % 2 * longest, len(distance)),
    };
    let up = |distance| async move {
        let (slice, cut) =
            (shares.of_members(input, members(distance)), Shares::of(members(distance).map(len_of)));
        super::among(within, &slice, &cut, &part(distance), operator).await
    };
    let across = |lane, distance| async move {
        if distance == 0 {
            return Ok(());
        }
        let (to, from) = (Team::after(lane, distance), Team::before(lane, distance));
        lane.exchange(&part(distance), to, theirs, from).await;
        operator.combine(output, theirs, output)
    };
    levels.pipeline(count, up, across, |_| async { Ok(()) }).await
}
