//! The root sends to every rank. Cost: one round, and `p - 1` messages of `n` from the root.

use crate::Buf;
use crate::coll::cost::Model;
use crate::coll::team::Team;

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    model.fan(model.others(), n, 0.0, 1.0)
}

pub async fn run(team: &Team<'_>, buf: &Buf, root: usize) {
    if team.me != root {
        return team.fill(buf, root).await;
    }
    let mut batch = team.batch();
    batch.send_to_all(buf);
    batch.finish().await;
}
