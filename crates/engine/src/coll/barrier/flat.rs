//! Every rank tells every other. Cost: one round, and `p - 1` messages from each rank.

use crate::Buf;
use crate::coll::cost::Model;
use crate::coll::team::Team;

pub fn cost(model: &Model<'_>) -> f64 {
    model.if_small(0.0, model.exchange(model.others(), 0.0, 0.0))
}

pub async fn run(team: &Team<'_>) {
    let (mut batch, nothing) = (team.batch(), Buf::EMPTY);
    batch.send_to_all(&nothing);
    for distance in 1..team.size {
        team.receive(&nothing, team.before(distance)).await;
    }
    batch.finish().await;
}
