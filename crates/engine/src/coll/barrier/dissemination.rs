//! Each rank tells those 1, 2, 4... places on, or with radix `k`, the first `k - 1` multiples of 1, k, k²...
//! Cost: `log p` rounds of `k - 1` messages.

use crate::Buf;
use crate::coll::cost::Model;
use crate::coll::team::Team;

pub fn cost(model: &Model<'_>, bits: u8) -> f64 {
    model.fans(bits).map(|fan| model.exchange(fan.children, 0.0, 0.0)).sum()
}

pub async fn run(team: &Team<'_>, bits: u8) {
    let (mut batch, mut width) = (team.batch(), 1);
    while width < team.size {
        let distances = (width..team.size.min(width << bits)).step_by(width);
        distances.clone().for_each(|distance| batch.send(&Buf::EMPTY, team.after(distance)));
        for distance in distances {
            team.receive(&Buf::EMPTY, team.before(distance)).await;
        }
        width <<= bits;
    }
    batch.finish().await;
}
