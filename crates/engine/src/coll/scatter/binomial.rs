//! Down a tree of radix `k`. Cost: `log p` rounds that take `pn` from the root, and `p - 1` messages in all.

use crate::coll::blocks::piece;
use crate::coll::team::Team;
use crate::coll::tree::Tree;
use crate::coll::{Blocks, Shares};
use crate::{Buf, Result};

pub async fn run(
    team: &Team<'_>,
    all: &Blocks,
    own: Option<&Buf>,
    shares: &Shares,
    root: usize,
    bits: u8,
) -> Result<()> {
    let tree = Tree::new(team, root, bits);
    let held = match (all.whole(), own) {
        (Some(whole), _) if team.me == root => whole.clone().into(),
        (_, Some(own)) if tree.ranks().len() == 1 => own.clone().into(),
        _ => team.call.scratch(shares.len(tree.ranks()))?,
    };
    descend(team, tree, &held, shares).await;
    if let Some(own) = own.filter(|_| team.me == root || tree.ranks().len() > 1) {
        let start = shares.len(tree.ranks().start..team.me);
        team.call.copy(&piece(&held, start, shares.len(team.me..team.me + 1)), own);
    }
    Ok(())
}

/// Receives the blocks of this rank and those below it into `held`, and passes the latter down.
pub async fn descend(team: &Team<'_>, tree: Tree, held: &Buf, shares: &Shares) {
    let mut batch = team.batch();
    if let Some(parent) = tree.parent() {
        team.receive(held, parent).await;
    }
    for branch in tree.branches().rev() {
        let start = shares.len(tree.ranks().start..branch.ranks.start);
        batch.send(&piece(held, start, shares.len(branch.ranks)), branch.child);
    }
    batch.finish().await;
}
