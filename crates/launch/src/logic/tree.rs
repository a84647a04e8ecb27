//! The shape of the tree of daemons, which every node works out from two numbers.

use std::ops::Range;

/// Nodes numbered level by level from the root, 0.
#[derive(Clone, Copy, Debug)]
pub struct Tree {
    /// How many nodes there are.
    pub size: u32,
    /// How many children a node has at most.
    pub radix: u32,
}

impl Tree {
    /// The children of `node`.
    pub fn children(self, node: u32) -> Range<u32> {
        let first_below = |node: u32| node.saturating_mul(self.radix).saturating_add(1).min(self.size);
        first_below(node)..first_below(node + 1)
    }

    /// `node`, its parent, and so on up to the root.
    pub fn path_to_root(self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), move |node| Some(node.checked_sub(1)? / self.radix))
    }

    /// The child of `node` through which `target` is reached, if it is below `node`.
    pub fn towards(self, node: u32, target: u32) -> Option<u32> {
        let children = self.children(node);
        self.path_to_root(target).find(|step| children.contains(step))
    }
}
