//! Shapes that several algorithms share. Both keep ranks in order, so operations need not commute.

use std::ops::Range;

use super::team::Team;

/// One rank's view of a k-nomial tree. Blocks of 1, k, k²... adjacent ranks merge, k at a time. The root stands for each
/// block that it is in, and the first rank for any other.
#[derive(Clone, Copy)]
pub struct Tree {
    me: usize,
    size: usize,
    root: usize,
    /// The radix k, as a power of two.
    bits: u32,
    /// The level of the widest block that this rank stands for.
    height: u32,
}

/// A child, and the ranks that it stands for.
pub struct Branch {
    pub child: usize,
    pub ranks: Range<usize>,
}

impl Tree {
    pub fn new(team: &Team<'_>, root: usize, bits: u8) -> Self {
        let mut tree = Self { me: team.me, size: team.size, root, bits: bits.max(1).into(), height: 0 };
        while 1 << (tree.height * tree.bits) < tree.size && tree.delegate(tree.me, tree.height + 1) == tree.me
        {
            tree.height += 1;
        }
        tree
    }

    fn block(&self, rank: usize, level: u32) -> Range<usize> {
        let width = 1 << (level * self.bits);
        let first = rank & !(width - 1);
        first..self.size.min(first + width)
    }

    fn delegate(&self, rank: usize, level: u32) -> usize {
        let block = self.block(rank, level);
        if block.contains(&self.root) { self.root } else { block.start }
    }

    pub fn parent(&self) -> Option<usize> {
        (self.me != self.root).then(|| self.delegate(self.me, self.height + 1))
    }

    /// This rank and all below it.
    pub fn ranks(&self) -> Range<usize> {
        self.block(self.me, self.height)
    }

    /// The children, nearest first.
    pub fn branches(self) -> impl DoubleEndedIterator<Item = Branch> + Clone {
        (0..self.height).flat_map(move |level| {
            let (shift, all) = (level * self.bits, self.block(self.me, level + 1));
            let (first, own, last) = (all.start >> shift, self.me >> shift, (all.end - 1) >> shift);
            (own + 1..last + 1).chain((first..own).rev()).map(move |block| Branch {
                child: self.delegate(block << shift, level),
                ranks: self.block(block << shift, level),
            })
        })
    }
}

/// A hypercube within a team of any size. The first ranks pair up, and the odd one of each pair takes a corner.
#[derive(Clone, Copy)]
pub struct Cube {
    me: usize,
    pairs: usize,
    dimensions: u32,
}

impl Cube {
    pub fn new(team: &Team<'_>) -> Self {
        let dimensions = team.size.ilog2();
        Self { me: team.me, pairs: team.size - (1 << dimensions), dimensions }
    }

    /// The other rank of this one's pair.
    pub fn twin(&self) -> Option<usize> {
        (self.me < 2 * self.pairs).then_some(self.me ^ 1)
    }

    /// The twin, if it has the corner and this rank sits out.
    pub fn deputy(&self) -> Option<usize> {
        self.twin().filter(|&twin| twin > self.me)
    }

    /// This rank's corner.
    pub fn corner(&self) -> usize {
        if self.twin().is_some() { self.me / 2 } else { self.me - self.pairs }
    }

    /// The first rank that a corner stands for.
    pub fn first_rank(&self, corner: usize) -> usize {
        corner + corner.min(self.pairs)
    }

    /// Each dimension with the rank opposite this one in it, nearest first.
    pub fn partners(self) -> impl DoubleEndedIterator<Item = (u32, usize)> {
        let partner = move |dimension: u32| self.first_rank((self.corner() ^ (1 << dimension)) + 1) - 1;
        (0..self.dimensions).map(move |dimension| (dimension, partner(dimension)))
    }
}
