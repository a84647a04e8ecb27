//! Bruck's algorithm: a block hops by each digit of the distance that it has to go, in radix `k`. Cost: `log p` rounds
//! of nearly `pn`, with only `(k - 1) log p` partners. Blocks wait in the receive buffer, so scratch stays small.

use crate::Result;
use crate::coll::Blocks;
use crate::coll::cost::{Fan, Model};
use crate::coll::team::Team;

/// The bytes that a rank has under way at a time.
fn budget(piece: usize) -> usize {
    piece / 4
}

pub fn cost(model: &Model<'_>, n: f64, bits: u8) -> f64 {
    let digit = |Fan { children, .. }| {
        let blocks = model.size() * children / (children + 1.0);
        let turns =
            (blocks * n / budget(model.tuning.piece).max(1) as f64).ceil().clamp(1.0, blocks / children);
        let work = 2.0 * model.copy_blocks(blocks, n) / turns;
        turns * model.exchange(children, blocks * n / children / turns, work) + model.peers(2.0 * children)
    };
    model.fans(bits).map(digit).sum()
}

/// Every block has `each` bytes.
pub async fn run(team: &Team<'_>, send: &Blocks, receive: &Blocks, each: usize, bits: u8) -> Result<()> {
    team.call.copy(&send.get(team.me), &receive.get(team.me));
    let (size, mut width, mut batch) = (team.size, 1, team.batch());
    while width < size {
        let hops = (width..size.min(width << bits)).step_by(width);
        // The distances with the digit of one hop come in runs of `width`.
        let distances = move |hop: usize, turn: std::ops::Range<usize>| {
            turn.map(move |index| ((index / width * width) << bits) + hop + index % width)
                .take_while(move |&it| it < size)
        };
        let most = distances(width, 0..size).count();
        let per_turn = (budget(team.tuning().piece) / (hops.len() * each).max(1)).clamp(1, most);
        let room = team.call.scratch(2 * hops.len() * per_turn * each)?;
        for turn in (0..most).step_by(per_turn).map(|first| first..first + per_turn) {
            let message = |number: usize, hop| {
                room.part(number * per_turn * each, distances(hop, turn.clone()).count() * each)
            };
            for (number, hop) in hops.clone().enumerate() {
                let outgoing = message(2 * number, hop);
                for (index, distance) in distances(hop, turn.clone()).enumerate() {
                    let place = outgoing.part(index * each, each);
                    match distance % width {
                        0 => team.call.copy(&send.get(team.after(distance)), &place),
                        _ => place.copy_from(&receive.get(team.before(distance))),
                    }
                }
                batch.send(&outgoing, team.after(hop));
            }
            for (number, hop) in hops.clone().enumerate() {
                batch.receive(&message(2 * number + 1, hop), team.before(hop)).await;
            }
            batch.finish().await;
            for (number, hop) in hops.clone().enumerate() {
                let incoming = message(2 * number + 1, hop);
                for (index, distance) in distances(hop, turn.clone()).enumerate() {
                    receive.get(team.before(distance)).copy_from(&incoming.part(index * each, each));
                }
            }
        }
        width <<= bits;
    }
    Ok(())
}
