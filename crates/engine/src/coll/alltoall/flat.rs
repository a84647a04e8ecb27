//! Every rank sends straight to every other, a window of them at a time. Empty blocks are not sent.
//! Cost: `p / window` rounds, and `p - 1` messages of `n` from each rank.

use std::ops::Range;

use crate::coll::Blocks;
use crate::coll::cost::Model;
use crate::coll::team::Team;

/// Enough to keep a link busy, and few enough to bound what arrives early.
pub const WINDOW: usize = 32;
/// Each window ends with a wait for its slowest link, so blocks from this length on have a wider one.
pub const LONG: usize = 4 << 10;
pub const LONG_WINDOW: usize = 128;

pub fn cost(model: &Model<'_>, n: f64, window: usize) -> f64 {
    let rounds = (model.others() / window as f64).ceil().max(1.0);
    rounds * model.exchange(model.others() / rounds, n * model.far_share(), 0.0) + model.all_peers()
}

/// Exchanges all blocks, and if `with_own`, copies this member's own while the first of them travel.
pub async fn run(team: &Team<'_>, send: &Blocks, receive: &Blocks, window: usize, with_own: bool) {
    exchange(team, 1..team.size, send, receive, window, with_own).await;
}

/// Exchanges blocks with the `remote` group of an intercommunicator, whose own has `local_size` ranks.
pub async fn across(remote: &Team<'_>, local_size: usize, send: &Blocks, receive: &Blocks) {
    exchange(remote, 0..local_size.max(remote.size), send, receive, WINDOW, false).await;
}

/// The members stand on a ring of `distances.end` places, some of which may be vacant.
async fn exchange(
    team: &Team<'_>,
    mut distances: Range<usize>,
    send: &Blocks,
    receive: &Blocks,
    window: usize,
    mut with_own: bool,
) {
    let (places, mut batch) = (distances.end, team.batch());
    let block = |blocks: &Blocks, distance: usize| {
        let place = team.me + distance;
        let member = if place >= places { place - places } else { place };
        (member < team.size).then(|| (blocks.get(member), member)).filter(|(buf, _)| buf.size() > 0)
    };
    while !distances.is_empty() || with_own {
        let round = distances.start..places.min(distances.start + window);
        distances.start = round.end;
        for distance in round.clone() {
            if let Some((buf, to)) = block(send, distance) {
                batch.send(&buf, to);
            }
        }
        for distance in round {
            if let Some((buf, from)) = block(receive, places - distance) {
                batch.receive(&buf, from).await;
            }
        }
        if std::mem::take(&mut with_own) {
            team.copy_meanwhile(&send.get(team.me), &receive.get(team.me));
        }
        batch.finish().await;
    }
}
