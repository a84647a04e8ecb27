//! A pipeline of `s` segments, from the root round the ring. Cost: `p - 2 + s` rounds of `n / s`.

use crate::Buf;
use crate::coll::blocks::piece;
use crate::coll::team::Team;

pub async fn run(team: &Team<'_>, buf: &Buf, root: usize, bits: u8) {
    let (step, mut batch) = (buf.size().div_ceil(1 << bits).max(1), team.batch());
    let (count, next) = (buf.size().div_ceil(step).max(1), team.after(1));
    let segment = |number: usize| piece(buf, number * step, step);
    let post = |number: usize| {
        (team.me != root && number < count).then(|| team.post(&segment(number), team.before(1)))
    };
    let mut posted = post(0);
    for number in 0..count {
        // The next segment may arrive while this one is passed on.
        if let Some(arrival) = std::mem::replace(&mut posted, post(number + 1)) {
            team.require_full(team.finish(arrival).await, &segment(number));
        }
        if next != root {
            batch.send(&segment(number), next);
        }
    }
    batch.finish().await;
}
