//! Where a datatype's bytes lie: a tree that is normalised as it is built.
//!
//! Touching runs merge, a list of evenly spaced equal runs becomes a repetition, and nested
//! repetitions with one stride become one. So equal typemaps mostly get the same, fastest, kernel.

use std::sync::Arc;

use crate::bounds::Bounds;
use crate::error::narrow;
use crate::{Predefined, Result};

/// A list with at most this many parts is copied into its parent rather than shared with it.
const INLINED_PARTS: usize = 8;
/// Code may recurse over a tree of this depth. It walks a deeper one with a stack on the heap.
const MAX_RECURSION: u32 = 12;

/// A sequence of bytes in memory. Only a root may be empty.
#[derive(Clone)]
pub(crate) struct Layout {
    /// Where the first byte lies, from the first byte of the parent (or from the buffer's address).
    pub offset: isize,
    pub size: usize,
    storage: Storage,
}

#[derive(Clone)]
enum Storage {
    Dense,
    Repeat(Arc<Repeat>),
    List(Arc<Parts>),
    /// The one predefined type with a hole inside: a static cannot hold an `Arc`.
    ShortInt,
}

/// What a [`Layout`] consists of.
pub(crate) enum Shape<'a> {
    Dense,
    Repeat(&'a Repeat),
    List(&'a [Part]),
}

/// Two or more evenly spaced copies of an item, whose own offset is zero.
pub(crate) struct Repeat {
    pub count: usize,
    pub stride: isize,
    pub item: Layout,
    depth: u32,
}

impl Repeat {
    fn new(count: usize, stride: isize, item: Layout) -> Self {
        Self { count, stride, depth: item.depth() + 1, item }
    }
}

/// The members of a list.
struct Parts {
    parts: Vec<Part>,
    depth: u32,
}

impl Drop for Parts {
    /// Takes a deep tree apart in a loop, since dropping each level within its parent would overflow the stack.
    fn drop(&mut self) {
        if self.depth <= MAX_RECURSION {
            return;
        }
        let mut unowned: Vec<Layout> = self.parts.drain(..).map(|part| part.layout).collect();
        while let Some(layout) = unowned.pop() {
            match layout.storage {
                Storage::Repeat(repeat) => unowned.extend(Arc::into_inner(repeat).map(|repeat| repeat.item)),
                Storage::List(list) => {
                    if let Some(mut list) = Arc::into_inner(list) {
                        unowned.extend(list.parts.drain(..).map(|part| part.layout));
                    }
                }
                Storage::Dense | Storage::ShortInt => {}
            }
        }
    }
}

/// A member of a list.
pub(crate) struct Part {
    /// Bytes in the parts before this one.
    pub start: usize,
    pub layout: Layout,
}

static SHORT_INT: [Part; 2] =
    [Part { start: 0, layout: Layout::dense(0, 2) }, Part { start: 2, layout: Layout::dense(4, 4) }];

/// The index of the part that holds byte `position` of a list's packed stream.
pub(crate) fn part_at(parts: &[Part], position: usize) -> usize {
    if position == 0 { 0 } else { parts.partition_point(|part| part.start <= position) - 1 }
}

impl Layout {
    const fn dense(offset: isize, size: usize) -> Self {
        Self { offset, size, storage: Storage::Dense }
    }

    pub const fn named(which: Predefined) -> Self {
        match which {
            Predefined::ShortInt => Self { offset: 0, size: which.size(), storage: Storage::ShortInt },
            _ => Self::dense(0, which.size()),
        }
    }

    pub const fn is_dense(&self) -> bool {
        matches!(self.storage, Storage::Dense)
    }

    /// The levels of the tree above its deepest run.
    #[inline]
    fn depth(&self) -> u32 {
        match &self.storage {
            Storage::Dense => 0,
            Storage::Repeat(repeat) => repeat.depth,
            Storage::List(list) => list.depth,
            Storage::ShortInt => 1,
        }
    }

    /// Whether the tree is too deep to recurse over.
    #[inline]
    pub fn is_deep(&self) -> bool {
        self.depth() > MAX_RECURSION
    }

    #[inline]
    pub fn shape(&self) -> Shape<'_> {
        match &self.storage {
            Storage::Dense => Shape::Dense,
            Storage::Repeat(repeat) => Shape::Repeat(repeat),
            Storage::List(list) => Shape::List(&list.parts),
            Storage::ShortInt => Shape::List(&SHORT_INT),
        }
    }

    fn at(self, offset: isize) -> Self {
        Self { offset, ..self }
    }

    /// `count` copies, where the count is positive and the total size fits.
    fn repeated(self, count: usize, stride: isize) -> Self {
        let (offset, size) = (self.offset, self.size * count);
        let repeat = match self.shape() {
            _ if count == 1 || size == 0 => return self,
            Shape::Dense if stride == self.size as isize => return Self::dense(offset, size),
            Shape::Repeat(inner) if inner.stride.checked_mul(inner.count as isize) == Some(stride) => {
                Repeat::new(count * inner.count, inner.stride, inner.item.clone())
            }
            _ => Repeat::new(count, stride, self.at(0)),
        };
        Self { offset, size, storage: Storage::Repeat(Arc::new(repeat)) }
    }
}

/// A typemap under construction. Its bounds are checked first, so the layout's arithmetic cannot overflow.
#[derive(Clone)]
pub(crate) struct Draft {
    pub layout: Layout,
    pub bounds: Bounds,
}

impl Draft {
    pub const EMPTY: Self = Self { layout: Layout::dense(0, 0), bounds: Bounds::EMPTY };

    pub fn bytes(length: usize) -> Result<Self> {
        narrow(length as i128)?;
        Ok(Self { layout: Layout::dense(0, length), bounds: Bounds::bytes(length) })
    }

    pub fn shifted(self, by: i128) -> Result<Self> {
        let bounds = self.bounds.spread(by, by)?;
        let offset = if self.layout.size == 0 { 0 } else { narrow(self.layout.offset as i128 + by)? };
        Ok(Self { layout: self.layout.at(offset), bounds })
    }

    pub fn repeated(self, count: usize, stride: i128) -> Result<Self> {
        match count {
            0 => return Ok(Self::EMPTY),
            1 => return Ok(self),
            _ => {}
        }
        let stride = narrow(stride)?;
        let last = (count as i128 - 1) * stride as i128;
        let bounds = self.bounds.spread(last.min(0), last.max(0))?;
        narrow(self.layout.size as i128 * count as i128)?;
        Ok(Self { layout: self.layout.repeated(count, stride), bounds })
    }

    pub fn resized(self, lb: i128, extent: i128) -> Result<Self> {
        Ok(Self { bounds: self.bounds.resized(lb, extent)?, ..self })
    }

    /// The given typemaps, one after another.
    pub fn joined(members: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        let (mut list, mut bounds) = (List::default(), Bounds::EMPTY);
        for member in members {
            let member = member?;
            bounds = bounds.union(member.bounds)?;
            narrow(list.size as i128 + member.layout.size as i128)?;
            list.push(member.layout);
        }
        Ok(Self { layout: list.finish(), bounds })
    }
}

/// Parts being gathered, with offsets that still count from the buffer's address.
#[derive(Default)]
struct List {
    parts: Vec<Part>,
    size: usize,
}

impl List {
    fn push(&mut self, layout: Layout) {
        match (layout.shape(), self.parts.last_mut()) {
            _ if layout.size == 0 => {}
            (Shape::List(parts), _) if parts.len() <= INLINED_PARTS => {
                for part in parts {
                    self.push(part.layout.clone().at(layout.offset + part.layout.offset));
                }
            }
            (Shape::Dense, Some(Part { layout: last, .. }))
                if last.is_dense() && last.offset + last.size as isize == layout.offset =>
            {
                last.size += layout.size;
                self.size += layout.size;
            }
            _ => {
                let start = self.size;
                self.size += layout.size;
                self.parts.push(Part { start, layout });
            }
        }
    }

    /// The common stride, if there are several parts and all are equal, evenly spaced runs.
    fn stride(&self) -> Option<isize> {
        let [first, second, _, ..] = &self.parts[..] else { return None };
        let stride = second.layout.offset - first.layout.offset;
        let equal =
            self.parts.iter().all(|part| part.layout.is_dense() && part.layout.size == first.layout.size);
        let even = self.parts.windows(2).all(|pair| pair[1].layout.offset - pair[0].layout.offset == stride);
        (equal && even).then_some(stride)
    }

    fn finish(mut self) -> Layout {
        if let Some(stride) = self.stride() {
            return self.parts[0].layout.clone().repeated(self.parts.len(), stride);
        }
        if self.parts.len() <= 1 {
            return self.parts.pop().map_or(Layout::dense(0, 0), |only| only.layout);
        }
        let offset = self.parts[0].layout.offset;
        for part in &mut self.parts {
            part.layout.offset -= offset;
        }
        self.parts.shrink_to_fit();
        let depth = 1 + self.parts.iter().map(|part| part.layout.depth()).max().unwrap_or(0);
        Layout {
            offset,
            size: self.size,
            storage: Storage::List(Arc::new(Parts { parts: self.parts, depth })),
        }
    }
}
