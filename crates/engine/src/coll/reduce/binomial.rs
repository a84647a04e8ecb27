//! Up a tree of radix `k`. Cost: `log p` rounds that each move and combine `(k - 1)n`, and `p - 1` messages in all.

use crate::coll::Operator;
use crate::coll::cost::Model;
use crate::coll::pieces::Pieces;
use crate::coll::team::Team;
use crate::coll::tree::Tree;
use crate::{Buf, Result};

pub fn cost(model: &Model<'_>, n: f64, bits: u8) -> f64 {
    model.tree(bits, |_| (n, model.combine(n)))
}

pub async fn run(
    team: &Team<'_>,
    input: &Buf,
    output: &Buf,
    operator: &Operator,
    root: usize,
    bits: u8,
) -> Result<()> {
    let (tree, mut pieces) = (Tree::new(team, root, bits), Pieces::new(team, operator));
    let children = tree.branches().map(|branch| branch.child);
    let Some(parent) = tree.parent() else { return pieces.absorb(input, children, output).await };
    let partial =
        if tree.ranks().len() > 1 { team.call.scratch(input.size())? } else { input.clone().into() };
    pieces.absorb(input, children, &partial).await?;
    pieces.deliver(&partial, parent).await;
    Ok(())
}
