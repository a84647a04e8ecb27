//! A share is scattered to each rank, and the shares go round a ring. Cost: `log p + p - 1` rounds, and under `2n`
//! from any rank.

use crate::Buf;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::tree::Tree;
use crate::coll::{Blocks, Shares, allgather, gather, scatter};

pub fn cost(model: &Model<'_>, n: f64) -> f64 {
    let share = n / model.size();
    gather::binomial::cost(model, share, 1) + model.others() * model.exchange(1.0, share, 0.0)
}

pub async fn run(team: &Team<'_>, buf: &Buf, root: usize) {
    let (shares, tree) = (Shares::split(buf.size(), team.size, 1), Tree::new(team, root, 1));
    scatter::binomial::descend(team, tree, &shares.of_members(buf, tree.ranks()), &shares).await;
    allgather::ring::run(team, &Blocks::shared_out(buf, &shares), Some(root)).await;
}
