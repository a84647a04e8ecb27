//! Up a tree of radix `k`. Cost: `log p` rounds that bring `pn` to the root, and `p - 1` messages in all.

use crate::coll::blocks::piece;
use crate::coll::cost::Model;
use crate::coll::team::{SHORT, Team};
use crate::coll::tree::Tree;
use crate::coll::{Blocks, Shares};
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64, bits: u8) -> f64 {
    model.tree(bits, |width| (width * n, 0.0)) + model.copy(n)
}

pub async fn run(
    team: &Team<'_>,
    own: Option<&Buf>,
    all: &Blocks,
    shares: &Shares,
    root: usize,
    bits: u8,
) -> Result<()> {
    let (tree, mut batch) = (Tree::new(team, root, bits), team.batch());
    let held = match (all.whole(), own) {
        (Some(whole), _) if team.me == root => whole.clone().into(),
        (_, Some(own)) if tree.ranks().len() == 1 => own.clone().into(),
        _ => team.call.scratch(shares.len(tree.ranks()))?,
    };
    let first = shares.start(tree.ranks().start);
    let blocks =
        |ranks: std::ops::Range<usize>| piece(&held, shares.start(ranks.start) - first, shares.len(ranks));
    // A short block is copied before the receives, since those may wait.
    let mut own = own.filter(|_| team.me == root || tree.ranks().len() > 1);
    let copy = |own| team.copy_meanwhile(own, &blocks(team.me..team.me + 1));
    own.take_if(|own| own.size() <= SHORT).into_iter().for_each(copy);
    for branch in tree.branches() {
        batch.receive(&blocks(branch.ranks), branch.child).await;
    }
    own.into_iter().for_each(copy);
    batch.finish().await;
    if let Some(parent) = tree.parent() {
        team.send(&held, parent).await;
    }
    Ok(())
}
