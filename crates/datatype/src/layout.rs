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
pub(crate) const MAX_RECURSION: u32 = 12;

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
        if self.depth == 1 {
            // SAFETY: every part is a run, which owns nothing.
            unsafe { self.parts.set_len(0) };
        }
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
    #[inline]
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

    /// Blocks of this layout, each so many copies at `extent` apart, and an offset. Their bounds and size must fit.
    pub fn blocks(&self, extent: isize, blocks: impl Iterator<Item = (usize, isize)>) -> Self {
        let mut list = List::with_capacity(blocks.size_hint().0);
        let blocks = blocks.filter(|&(count, _)| count != 0 && self.size != 0);
        if self.is_dense() && self.size as isize == extent {
            blocks.for_each(|(count, at)| list.push_run(self.offset.wrapping_add(at), count * self.size));
        } else {
            blocks.for_each(|(count, at)| {
                list.push(self.clone().repeated(count, extent).at(self.offset.wrapping_add(at)))
            });
        }
        list.finish()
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

    #[inline(always)]
    pub fn shifted(self, by: i128) -> Result<Self> {
        let bounds = self.bounds.spread(by, by)?;
        let offset = if self.layout.size == 0 { 0 } else { narrow(self.layout.offset as i128 + by)? };
        Ok(Self { layout: self.layout.at(offset), bounds })
    }

    #[inline(always)]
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

    #[inline(always)]
    pub fn resized(self, lb: i128, extent: i128) -> Result<Self> {
        Ok(Self { bounds: self.bounds.resized(lb, extent)?, ..self })
    }

    /// The given typemaps, one after another.
    pub fn joined(members: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        let (mut list, mut bounds) = (List::with_capacity(members.size_hint().0), Bounds::EMPTY);
        for member in members {
            let member = member?;
            bounds = bounds.union(member.bounds)?;
            narrow(list.size as i128 + member.layout.size as i128)?;
            list.push(member.layout);
        }
        Ok(Self { layout: list.finish(), bounds })
    }
}

/// Parts being gathered.
struct List {
    parts: Vec<Part>,
    size: usize,
    /// Where the first part lies. The parts' offsets count from there.
    origin: isize,
    /// The end of the last part, if that is a run.
    end_of_run: Option<isize>,
    deepest: u32,
}

impl List {
    #[inline]
    fn with_capacity(parts: usize) -> Self {
        Self { parts: Vec::with_capacity(parts), size: 0, origin: 0, end_of_run: None, deepest: 0 }
    }

    #[inline(always)]
    fn append(&mut self, layout: Layout) {
        if self.size == 0 {
            self.origin = layout.offset;
        }
        let (start, offset) = (self.size, layout.offset - self.origin);
        self.size += layout.size;
        self.parts.push(Part { start, layout: layout.at(offset) });
    }

    /// Adds a run that is not empty.
    #[inline(always)]
    fn push_run(&mut self, offset: isize, size: usize) {
        let touches = self.end_of_run.replace(offset + size as isize) == Some(offset);
        match self.parts.last_mut().filter(|_| touches) {
            Some(last) => (last.layout.size, self.size) = (last.layout.size + size, self.size + size),
            None => self.append(Layout::dense(offset, size)),
        }
    }

    #[inline]
    fn push(&mut self, layout: Layout) {
        match layout.shape() {
            _ if layout.size == 0 => {}
            Shape::Dense => self.push_run(layout.offset, layout.size),
            Shape::List(parts) if parts.len() <= INLINED_PARTS => {
                for part in parts {
                    self.push(part.layout.clone().at(layout.offset + part.layout.offset));
                }
            }
            _ => {
                (self.end_of_run, self.deepest) = (None, self.deepest.max(layout.depth()));
                self.append(layout);
            }
        }
    }

    /// The common stride, if there are several parts and all are equal, evenly spaced runs.
    fn stride(&self) -> Option<isize> {
        let [first, second, _, ..] = &self.parts[..] else { return None };
        let stride = second.layout.offset;
        let follows = |[before, part]: &[Part; 2]| {
            part.layout.size == first.layout.size && part.layout.offset - before.layout.offset == stride
        };
        (self.deepest == 0 && self.parts.array_windows().all(follows)).then_some(stride)
    }

    fn finish(mut self) -> Layout {
        if let Some(stride) = self.stride() {
            return Layout::dense(self.origin, self.parts[0].layout.size).repeated(self.parts.len(), stride);
        }
        if self.parts.len() <= 1 {
            return self.parts.pop().map_or(Layout::dense(0, 0), |only| only.layout.at(self.origin));
        }
        self.parts.shrink_to(self.parts.len() + INLINED_PARTS);
        let parts = Parts { parts: self.parts, depth: 1 + self.deepest };
        Layout { offset: self.origin, size: self.size, storage: Storage::List(Arc::new(parts)) }
    }
}
