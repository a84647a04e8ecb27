//! Down a tree of radix `k`. Cost: `log p` rounds of `(k - 1)n`, and `p - 1` messages in all.

use crate::Buf;
use crate::coll::cost::Model;
use crate::coll::team::Team;
use crate::coll::tree::Tree;

pub fn cost(model: &Model<'_>, n: f64, bits: u8) -> f64 {
    model.tree(bits, |_| (n, 0.0))
}

pub async fn run(team: &Team<'_>, buf: &Buf, root: usize, bits: u8) {
    let (tree, mut batch) = (Tree::new(team, root, bits), team.batch());
    if let Some(parent) = tree.parent() {
        team.fill(buf, parent).await;
    }
    tree.branches().rev().for_each(|branch| batch.send(buf, branch.child));
    batch.finish().await;
}
