//! Buffers that have a block for each rank.

use std::ops::Range;
use std::sync::Arc;

use crate::Buf;

/// The lengths of consecutive parts of a stream, one for each rank.
#[derive(Clone)]
pub enum Shares {
    /// All have one length, but for those beyond the end of the stream.
    Even {
        /// The length of a part.
        each: usize,
        /// That of the stream.
        total: usize,
    },
    /// Where each starts, and then where the last ends.
    Listed(Arc<[usize]>),
}

impl Shares {
    /// `count` parts of `each` bytes.
    #[inline(always)]
    pub fn even(each: usize, count: usize) -> Self {
        Self::Even { each, total: each.saturating_mul(count) }
    }

    /// Parts of these `lengths`.
    pub fn of(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut end = 0usize;
        let ends = std::iter::once(0).chain(lengths).map(|len| {
            end = end.saturating_add(len);
            end
        });
        Self::Listed(ends.collect())
    }

    /// `total` bytes in `count` parts, as nearly equal as multiples of `unit` allow.
    pub(super) fn split(total: usize, count: usize, unit: usize) -> Self {
        Self::Even { each: total.div_ceil(count).next_multiple_of(unit), total }
    }

    /// Where a part starts.
    #[inline(always)]
    pub(super) fn start(&self, member: usize) -> usize {
        match self {
            Self::Even { each, total } => (member * each).min(*total),
            Self::Listed(starts) => starts[member],
        }
    }

    /// The length of some parts.
    #[inline(always)]
    pub(super) fn len(&self, members: Range<usize>) -> usize {
        self.start(members.end) - self.start(members.start)
    }

    /// The length of the longest of `count` parts.
    #[inline(always)]
    pub(super) fn longest(&self, count: usize) -> usize {
        let count = if matches!(self, Self::Even { .. }) { 1 } else { count };
        (0..count).map(|member| self.len(member..member + 1)).max().unwrap_or(0)
    }

    /// The mean length of `count` parts.
    #[inline(always)]
    pub(super) fn mean(&self, count: usize) -> usize {
        if let Self::Even { each, .. } = *self { each } else { self.start(count).div_ceil(count) }
    }

    /// Some parts of `whole`.
    #[inline(always)]
    pub(super) fn of_members(&self, whole: &Buf, members: Range<usize>) -> Buf {
        piece(whole, self.start(members.start), self.len(members))
    }

    /// One part of `whole`.
    #[inline(always)]
    pub(super) fn of_member(&self, whole: &Buf, member: usize) -> Buf {
        self.of_members(whole, member..member + 1)
    }
}

/// A block of memory for each rank or neighbour.
#[derive(Clone)]
pub enum Blocks {
    /// Consecutive parts of one stream. Those beyond its end are shorter, or empty.
    Even {
        /// The stream.
        whole: Buf,
        /// The length of a part.
        each: usize,
    },
    /// Likewise, of any lengths. The numbers are where each starts, and then where the last ends.
    Cut(Buf, Arc<[usize]>),
    /// Blocks of any lengths, anywhere.
    Listed(Vec<Buf>),
    /// The same block for all.
    Same(Buf),
}

impl Blocks {
    /// Stands for an argument that means nothing on this rank.
    pub const NONE: Self = Self::Same(Buf::EMPTY);

    /// `whole` in consecutive parts of these `lengths`.
    pub fn cut(whole: &Buf, lengths: impl IntoIterator<Item = usize>) -> Self {
        Self::shared_out(whole, &Shares::of(lengths))
    }

    pub(super) fn shared_out(whole: &Buf, shares: &Shares) -> Self {
        match shares {
            Shares::Even { each, total } => Self::Even { whole: piece(whole, 0, *total), each: *each },
            Shares::Listed(starts) => Self::Cut(whole.clone(), Arc::clone(starts)),
        }
    }

    /// One block.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Buf {
        match self {
            Self::Even { whole, each } => piece(whole, index * each, *each),
            Self::Cut(whole, starts) => piece(whole, starts[index], starts[index + 1] - starts[index]),
            Self::Listed(blocks) => blocks[index].clone(),
            Self::Same(block) => block.clone(),
        }
    }

    /// The length of one block.
    #[inline(always)]
    pub(super) fn len(&self, index: usize) -> usize {
        match self {
            Self::Listed(blocks) => blocks[index].size(),
            Self::Same(block) => block.size(),
            _ => self.get(index).size(),
        }
    }

    /// The stream of which the blocks are consecutive parts, if they are.
    pub(super) fn whole(&self) -> Option<&Buf> {
        if let Self::Even { whole, .. } | Self::Cut(whole, _) = self { Some(whole) } else { None }
    }

    /// The lengths of the first `count` blocks.
    pub(super) fn shares(&self, count: usize) -> Shares {
        match self {
            Self::Even { whole, each } => Shares::Even { each: *each, total: whole.size() },
            Self::Cut(_, starts) => Shares::Listed(Arc::clone(starts)),
            _ => Shares::of((0..count).map(|index| self.len(index))),
        }
    }

    /// The length of the longest of the first `count` blocks, and their mean length.
    #[inline(always)]
    pub(super) fn longest_and_mean(&self, count: usize) -> (usize, usize) {
        if let Self::Even { each, .. } = *self {
            return (each, each);
        }
        let lens = (0..count).map(|index| self.len(index));
        let (longest, total) = lens.fold((0, 0), |(longest, total), len| (len.max(longest), total + len));
        (longest, total.div_ceil(count))
    }
}

/// As much as there is of `len` bytes of `buf`, from `start`.
#[inline(always)]
pub(super) fn piece(buf: &Buf, start: usize, len: usize) -> Buf {
    let start = start.min(buf.size());
    buf.part(start, len.min(buf.size() - start))
}

impl Buf {
    /// `N` bytes of the stream, which must have been written.
    #[inline(always)]
    pub(super) fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        // SAFETY: the array has room for the bytes.
        unsafe { self.read(offset, bytes.as_mut_ptr(), N) };
        bytes
    }
}
