//! Parts of a packed stream as types of their own, and how a type's runs follow each other.
//!
//! File access is built on these. Each takes time in proportion to the layout tree, not to the data, except that
//! a deep tree is cut run by run.

use crate::error::narrow;
use crate::layout::{Draft, Layout, Part, Repeat, Shape, part_at};
use crate::{Datatype, Result, Segments};

/// How the runs of a type follow each other in memory, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunOrder {
    /// Each starts at or after the end of the one before.
    Disjoint,
    /// Each starts at or after the start of the one before.
    Overlapping,
    /// Some run starts before the one before it.
    Unordered,
}

/// A summary of a layout's runs, with offsets that count from its first byte.
struct Survey {
    order: RunOrder,
    runs: usize,
    last_start: i128,
    last_end: i128,
}

/// A node of which a child is being surveyed.
enum Parent<'a> {
    Repeat(&'a Repeat),
    /// The summary of the parts before that child, and the parts from it on.
    List(Option<Survey>, &'a [Part]),
}

impl Survey {
    fn of(mut layout: &Layout) -> Self {
        let mut parents = Vec::new();
        loop {
            let mut done = loop {
                let (parent, child) = match layout.shape() {
                    Shape::Dense => break Self::run(layout.size),
                    Shape::Repeat(repeat) => (Parent::Repeat(repeat), &repeat.item),
                    Shape::List(parts) => (Parent::List(None, parts), &parts[0].layout),
                };
                parents.push(parent);
                layout = child;
            };
            layout = loop {
                match parents.pop() {
                    None => return done,
                    Some(Parent::Repeat(repeat)) => done = done.repeated(repeat),
                    Some(Parent::List(before, parts)) => {
                        if let Some(before) = before {
                            done = before.then(&done, parts[0].layout.offset as i128);
                        }
                        if let Some(next) = parts.get(1) {
                            parents.push(Parent::List(Some(done), &parts[1..]));
                            break &next.layout;
                        }
                    }
                }
            };
        }
    }

    fn run(length: usize) -> Self {
        Self { order: RunOrder::Disjoint, runs: 1, last_start: 0, last_end: length as i128 }
    }

    fn repeated(&self, repeat: &Repeat) -> Self {
        let last = (repeat.count as i128 - 1) * repeat.stride as i128;
        Self {
            order: self.order_with(repeat.stride as i128),
            runs: self.runs * repeat.count,
            ..self.moved(last)
        }
    }

    /// These runs, and then those of `next`, which start `at` that offset.
    fn then(&self, next: &Self, at: i128) -> Self {
        Self { order: self.order_with(at).max(next.order), runs: self.runs + next.runs, ..next.moved(at) }
    }

    fn moved(&self, by: i128) -> Self {
        Self { last_start: self.last_start + by, last_end: self.last_end + by, ..*self }
    }

    /// The order of these runs together with one more, which starts at `next`.
    fn order_with(&self, next: i128) -> RunOrder {
        self.order.max(match next {
            _ if next >= self.last_end => RunOrder::Disjoint,
            _ if next >= self.last_start => RunOrder::Overlapping,
            _ => RunOrder::Unordered,
        })
    }
}

/// A non-empty range of one item.
fn cut(layout: &Layout, skip: usize, length: usize) -> Result<Draft> {
    if layout.is_deep() {
        let runs = Segments::of(layout, skip).first_bytes(length);
        return Draft::joined(runs.map(|(offset, run)| Draft::bytes(run)?.shifted(offset as i128)));
    }
    let draft = match layout.shape() {
        Shape::Dense => Draft::bytes(length)?.shifted(skip as i128),
        Shape::Repeat(repeat) => cut_array(&repeat.item, repeat.stride as i128, skip, length),
        Shape::List(parts) => {
            let end = skip + length;
            Draft::joined(parts[part_at(parts, skip)..=part_at(parts, end - 1)].iter().map(|part| {
                let from = skip.max(part.start);
                cut(&part.layout, from - part.start, end.min(part.start + part.layout.size) - from)
            }))
        }
    };
    draft?.shifted(layout.offset as i128)
}

/// A non-empty range of an array: the end of one item, some whole ones, and the start of another.
fn cut_array(item: &Layout, stride: i128, skip: usize, length: usize) -> Result<Draft> {
    let head = (skip.next_multiple_of(item.size) - skip).min(length);
    let (whole, tail) = ((length - head) / item.size, (length - head) % item.size);
    let pieces = [(skip, head, 1), (skip + head, item.size, whole), (skip + length - tail, tail, 1)];
    Draft::joined(pieces.into_iter().filter(|&(_, bytes, count)| bytes != 0 && count != 0).map(
        |(at, bytes, count)| {
            cut(item, at % item.size, bytes)?
                .repeated(count, stride)?
                .shifted((at / item.size) as i128 * stride)
        },
    ))
}

/// The bytes of a disjoint layout that lie below `limit`.
fn bytes_below(mut layout: &Layout, mut limit: i128) -> usize {
    let mut bytes = 0;
    loop {
        limit -= layout.offset as i128;
        match layout.shape() {
            _ if limit <= 0 => return bytes,
            Shape::Dense => return bytes + limit.min(layout.size as i128) as usize,
            Shape::Repeat(repeat) => {
                let index = (limit / repeat.stride.max(1) as i128).min(repeat.count as i128 - 1);
                bytes += index as usize * repeat.item.size;
                (layout, limit) = (&repeat.item, limit - index * repeat.stride as i128);
            }
            Shape::List(parts) => {
                let part = &parts[parts[1..].partition_point(|part| part.layout.offset as i128 <= limit)];
                (layout, bytes) = (&part.layout, bytes + part.start);
            }
        }
    }
}

impl Datatype {
    /// A type of plain bytes, one item of which covers bytes `offset..offset + len` of the packed
    /// stream of an endless array of this type that starts at `origin`. It is empty if this type is.
    pub fn slice(&self, origin: isize, offset: usize, len: usize) -> Result<Self> {
        narrow(offset as i128 + len as i128)?;
        let draft = match self.size().min(len) {
            0 => Draft::EMPTY,
            _ if let Some((start, _)) = self.contiguous_span(2) => {
                Draft::bytes(len)?.shifted(origin as i128 + start as i128 + offset as i128)?
            }
            _ => cut_array(&self.inner().layout, self.extent() as i128, offset, len)?
                .shifted(origin as i128)?,
        };
        Ok(Self::from_draft(draft, Self::byte()))
    }

    /// How the runs of one item follow each other, and at most how many there are.
    pub fn survey(&self) -> (RunOrder, usize) {
        let survey = Survey::of(&self.inner().layout);
        (survey.order, survey.runs)
    }

    /// How many bytes of one item lie below offset `limit`, if its runs are [`RunOrder::Disjoint`].
    pub fn bytes_below(&self, limit: isize) -> usize {
        bytes_below(&self.inner().layout, limit as i128)
    }
}
