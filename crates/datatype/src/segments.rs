//! Walking a datatype as runs of bytes.

use crate::Datatype;
use crate::layout::{Layout, Part, Shape, part_at};

/// The siblings that are still to come at one level of the tree.
enum Frame<'a> {
    Copies { item: &'a Layout, next: isize, stride: isize, left: usize },
    Parts { parts: &'a [Part], origin: isize },
}

/// The offset and length of each run of bytes, in packed order. Runs that touch are merged.
pub struct Segments<'a> {
    stack: Vec<Frame<'a>>,
    pending: Option<(isize, usize)>,
}

impl Datatype {
    /// The runs of `count` items, from byte `offset` of their packed stream on.
    pub fn segments(&self, count: usize, offset: usize) -> Segments<'_> {
        let mut segments = Segments { stack: Vec::new(), pending: None };
        if offset < self.size().saturating_mul(count) {
            segments.pending = Some(match self.contiguous_span(count) {
                Some((start, length)) => (start.wrapping_add_unsigned(offset), length - offset),
                None => {
                    let item = &self.inner().layout;
                    let origin = segments.enter_copies(item, count, self.extent(), 0, offset);
                    segments.enter(item, origin, offset % item.size)
                }
            });
        }
        segments
    }

    /// One item, which has data, as at most `most` nested loops over a list of runs. Gives the offset of its first byte,
    /// each loop's count and stride from the outermost on, and the runs, whose offsets count from the first of them.
    pub fn loops(&self, most: usize) -> (isize, Vec<(usize, isize)>, impl Iterator<Item = (isize, usize)>) {
        let (mut layout, mut loops) = (&self.inner().layout, Vec::new());
        while let Shape::Repeat(repeat) = layout.shape()
            && loops.len() < most
        {
            loops.push((repeat.count, repeat.stride));
            layout = &repeat.item;
        }
        let runs = Segments::of(layout, 0).map(|(offset, len)| (offset.wrapping_sub(layout.offset), len));
        (self.inner().layout.offset, loops, runs)
    }
}

impl<'a> Segments<'a> {
    /// The runs of one `layout`, from byte `skip` of it on.
    pub(crate) fn of(layout: &'a Layout, skip: usize) -> Self {
        let mut segments = Self { stack: Vec::new(), pending: None };
        segments.pending = Some(segments.enter(layout, 0, skip));
        segments
    }

    /// Ends the runs after `length` bytes.
    pub(crate) fn first_bytes(mut self, mut length: usize) -> impl Iterator<Item = (isize, usize)> {
        std::iter::from_fn(move || {
            let (offset, run) = self.pending.filter(|_| length > 0)?;
            let run = run.min(length);
            (length, self.pending) = (length - run, self.next_run());
            Some((offset, run))
        })
    }

    /// Descends to the run that holds byte `skip` of `layout`, and returns the rest of that run.
    #[inline]
    fn enter(&mut self, mut layout: &'a Layout, mut origin: isize, mut skip: usize) -> (isize, usize) {
        loop {
            origin = origin.wrapping_add(layout.offset);
            (layout, origin, skip) = match layout.shape() {
                Shape::Dense => return (origin.wrapping_add_unsigned(skip), layout.size - skip),
                Shape::Repeat(repeat) => {
                    let origin = self.enter_copies(&repeat.item, repeat.count, repeat.stride, origin, skip);
                    (&repeat.item, origin, skip % repeat.item.size)
                }
                Shape::List(parts) => {
                    let index = part_at(parts, skip);
                    self.stack.push(Frame::Parts { parts: &parts[index + 1..], origin });
                    (&parts[index].layout, origin, skip - parts[index].start)
                }
            };
        }
    }

    /// Notes the copies after the one that holds byte `skip`, and returns the origin of that one.
    fn enter_copies(
        &mut self,
        item: &'a Layout,
        count: usize,
        stride: isize,
        origin: isize,
        skip: usize,
    ) -> isize {
        let index = skip / item.size;
        let origin = origin.wrapping_add(stride.wrapping_mul(index as isize));
        self.stack.push(Frame::Copies {
            item,
            next: origin.wrapping_add(stride),
            stride,
            left: count - index - 1,
        });
        origin
    }

    #[inline]
    fn next_run(&mut self) -> Option<(isize, usize)> {
        loop {
            let (layout, origin) = match self.stack.last_mut()? {
                Frame::Copies { left: 0, .. } | Frame::Parts { parts: [], .. } => {
                    self.stack.pop();
                    continue;
                }
                Frame::Copies { item, next, stride, left } => {
                    *left -= 1;
                    (*item, std::mem::replace(next, next.wrapping_add(*stride)))
                }
                Frame::Parts { parts, origin } => (&parts.split_off_first()?.layout, *origin),
            };
            return Some(self.enter(layout, origin, 0));
        }
    }
}

impl Iterator for Segments<'_> {
    type Item = (isize, usize);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (offset, mut length) = self.pending?;
        loop {
            self.pending = self.next_run();
            match self.pending {
                Some((next, more)) if next == offset.wrapping_add_unsigned(length) => length += more,
                _ => return Some((offset, length)),
            }
        }
    }
}
