//! Moving any range of a packed stream between typed memory and a flat buffer.

use std::mem::MaybeUninit;

use crate::layout::{Layout, Part, Shape, part_at};
use crate::sanitizer::Access;
use crate::strided::{Lane, copy_run, copy_runs};
use crate::{Datatype, Segments};

/// Arrays of small items are copied one field at a time, in batches that stay in the first-level cache.
const BATCH_BYTES: usize = 4096;
/// An item is small if at least this many make a batch.
const LEAST_BATCH: usize = 16;
/// A repetition of at least this many is a good inner loop as it is.
const LONG_ROW: usize = 16;
/// The size of the buffer between two layouts that both have gaps.
const BOUNCE_BYTES: usize = 8192;

/// One direction of copying. Every function has the contract of [`Datatype::pack`], for the
/// part of the tree that it is given; `typed` is the address that the layout's offset counts from.
struct Mover<const PACK: bool>;

impl<const PACK: bool> Mover<PACK> {
    #[inline(always)]
    fn ordered<T>(typed: T, flat: T) -> (T, T) {
        if PACK { (typed, flat) } else { (flat, typed) }
    }

    /// Moves `length` bytes of one item, from byte `skip` of it on.
    #[inline]
    unsafe fn range(layout: &Layout, typed: *mut u8, skip: usize, flat: *mut u8, length: usize) {
        let at = typed.wrapping_offset(layout.offset);
        // SAFETY: the same range is handed on.
        unsafe {
            match layout.shape() {
                Shape::Dense => {
                    let (from, to) = Self::ordered(at.wrapping_add(skip), flat);
                    copy_run(from, to, length);
                }
                Shape::Repeat(repeat) => {
                    Self::array(&repeat.item, Lane { at, stride: repeat.stride }, skip, flat, length)
                }
                Shape::List(parts) => Self::list(parts, at, skip, flat, length),
            }
        }
    }

    /// Moves the end of one part, some whole ones, and the start of another.
    unsafe fn list(parts: &[Part], typed: *mut u8, skip: usize, flat: *mut u8, length: usize) {
        let (first, last, end) = (part_at(parts, skip), part_at(parts, skip + length - 1), skip + length);
        let share = |Part { start, layout }: &Part| {
            let (from, to) = (skip.max(*start), end.min(start + layout.size));
            // SAFETY: this is the part's share of the range.
            unsafe { Self::range(layout, typed, from - start, flat.add(from - skip), to - from) };
        };
        share(&parts[first]);
        if first < last {
            // SAFETY: these parts lie wholly within the range.
            unsafe { Self::whole_parts(&parts[first + 1..last], typed, flat.wrapping_sub(skip)) };
            share(&parts[last]);
        }
    }

    /// `flat` is where the list's first byte would go.
    #[inline(always)]
    unsafe fn whole_parts(parts: &[Part], typed: *mut u8, flat: *mut u8) {
        for part in parts {
            // SAFETY: the caller vouches for each part.
            unsafe { Self::whole(&part.layout, typed, flat.wrapping_add(part.start)) };
        }
    }

    /// Moves one whole item, which takes no division and no search.
    #[inline(always)]
    unsafe fn whole(layout: &Layout, typed: *mut u8, flat: *mut u8) {
        let at = typed.wrapping_offset(layout.offset);
        // SAFETY: the same item is handed on.
        unsafe {
            match layout.shape() {
                Shape::Dense => {
                    let (from, to) = Self::ordered(at, flat);
                    copy_run(from, to, layout.size);
                }
                Shape::Repeat(repeat) => {
                    Self::whole_items(&repeat.item, Lane { at, stride: repeat.stride }, flat, repeat.count)
                }
                Shape::List(parts) => Self::whole_list(parts, at, flat),
            }
        }
    }

    #[inline(never)]
    unsafe fn whole_list(parts: &[Part], typed: *mut u8, flat: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { Self::whole_parts(parts, typed, flat) }
    }

    /// Moves `count` whole items, in the order that has the longest inner loops.
    #[inline(never)]
    unsafe fn whole_items(item: &Layout, typed: Lane, flat: *mut u8, count: usize) {
        let flat = Lane { at: flat, stride: item.size as isize };
        let by_columns = match item.shape() {
            Shape::Repeat(row) if row.count >= LONG_ROW => false,
            _ => count >= LEAST_BATCH && item.size <= BATCH_BYTES / LEAST_BATCH,
        };
        // SAFETY: each branch visits every item once.
        unsafe {
            if item.is_dense() {
                let (from, to) =
                    Self::ordered(Lane { at: typed.at.wrapping_offset(item.offset), ..typed }, flat);
                copy_runs(from, to, item.size, count);
            } else if by_columns {
                let batch = BATCH_BYTES / item.size;
                for done in (0..count).step_by(batch) {
                    Self::columns(item, typed.skip(done), flat.skip(done), batch.min(count - done));
                }
            } else {
                (0..count).for_each(|index| Self::whole(item, typed.nth(index), flat.nth(index)));
            }
        }
    }

    /// Moves `length` bytes of an array of items: the end of one, some whole ones, and the start of another.
    unsafe fn array(item: &Layout, mut typed: Lane, skip: usize, mut flat: *mut u8, mut length: usize) {
        typed = typed.skip(skip / item.size);
        let skip = skip % item.size;
        // SAFETY: the three pieces together are the range.
        unsafe {
            if skip != 0 {
                let step = (item.size - skip).min(length);
                Self::range(item, typed.at, skip, flat, step);
                (typed, flat, length) = (typed.skip(1), flat.add(step), length - step);
            }
            let (whole, tail) = (length / item.size, length % item.size);
            Self::whole_items(item, typed, flat, whole);
            if tail != 0 {
                Self::range(item, typed.nth(whole), 0, flat.add(length - tail), tail);
            }
        }
    }

    /// Moves `count` whole items, each run of the layout for all the items at once.
    unsafe fn columns(layout: &Layout, typed: Lane, flat: Lane, count: usize) {
        let typed = Lane { at: typed.at.wrapping_offset(layout.offset), ..typed };
        // SAFETY: every run of each of the items is visited once.
        unsafe {
            match layout.shape() {
                Shape::Dense => {
                    let (from, to) = Self::ordered(typed, flat);
                    copy_runs(from, to, layout.size, count);
                }
                Shape::Repeat(repeat) => {
                    for index in 0..repeat.count {
                        let typed =
                            Lane { at: typed.at.wrapping_offset(repeat.stride * index as isize), ..typed };
                        let flat = Lane { at: flat.at.add(repeat.item.size * index), ..flat };
                        Self::columns(&repeat.item, typed, flat, count);
                    }
                }
                Shape::List(parts) => {
                    for part in parts {
                        Self::columns(
                            &part.layout,
                            typed,
                            Lane { at: flat.at.add(part.start), ..flat },
                            count,
                        );
                    }
                }
            }
        }
    }

    /// Moves the first `length` bytes of `runs`, with no recursion.
    #[cold]
    unsafe fn run_by_run(runs: Segments<'_>, base: *mut u8, mut flat: *mut u8, length: usize) {
        for (offset, run) in runs.first_bytes(length) {
            let (from, to) = Self::ordered(base.wrapping_offset(offset), flat);
            // SAFETY: the runs together are the range.
            unsafe { copy_run(from, to, run) };
            flat = flat.wrapping_add(run);
        }
    }

    #[inline]
    unsafe fn stream(
        datatype: &Datatype,
        base: *mut u8,
        count: usize,
        offset: usize,
        flat: *mut u8,
        length: usize,
    ) {
        debug_assert!(
            offset + length <= datatype.size().saturating_mul(count),
            "range past the packed stream"
        );
        datatype.check_memory(base, count, offset, length, if PACK { Access::Read } else { Access::Write });
        // SAFETY: the same range is handed on; an empty one touches neither pointer.
        unsafe {
            match datatype.contiguous_span(count) {
                _ if length == 0 => {}
                Some((start, _)) => {
                    let (from, to) = Self::ordered(base.wrapping_offset(start).wrapping_add(offset), flat);
                    from.copy_to(to, length);
                }
                None if datatype.inner().layout.is_deep() => {
                    Self::run_by_run(datatype.segments(count, offset), base, flat, length);
                }
                None if offset == 0 && length == datatype.size() => {
                    Self::whole(&datatype.inner().layout, base, flat)
                }
                None => {
                    let items = Lane { at: base, stride: datatype.extent() };
                    Self::array(&datatype.inner().layout, items, offset, flat, length);
                }
            }
        }
    }
}

impl Datatype {
    /// Copies bytes `offset..offset + len` of the packed stream of `count` items at `base` to `out`.
    ///
    /// # Safety
    /// The range must lie within the stream. The typed bytes in it must be readable, and `out` writable
    /// for `len` bytes that do not overlap them. `base` itself may be null or dangling.
    #[inline]
    pub unsafe fn pack(&self, base: *const u8, count: usize, offset: usize, out: *mut u8, len: usize) {
        // SAFETY: the contract is the same, and packing never writes through `base`.
        unsafe { Mover::<true>::stream(self, base.cast_mut(), count, offset, out, len) }
    }

    /// Fills bytes `offset..offset + len` of the packed stream of `count` items at `base` from `from`.
    /// The gaps of the type are never written.
    ///
    /// # Safety
    /// As for [`pack`](Self::pack), with reading and writing exchanged.
    #[inline]
    pub unsafe fn unpack(&self, base: *mut u8, count: usize, offset: usize, from: *const u8, len: usize) {
        // SAFETY: the contract is the same, and unpacking never writes through `from`.
        unsafe { Mover::<false>::stream(self, base, count, offset, from.cast_mut(), len) }
    }

    /// Copies the packed stream of `count` items at `from` into that of `to_count` items of
    /// `to_type` at `to`, as far as the shorter goes, and returns how many bytes that is.
    ///
    /// # Safety
    /// Those bytes must be readable on one side and writable on the other. The sides must not
    /// overlap, unless they are the same items.
    pub unsafe fn copy_to(
        &self,
        from: *const u8,
        count: usize,
        to_type: &Self,
        to: *mut u8,
        to_count: usize,
    ) -> usize {
        let length = self.size().saturating_mul(count).min(to_type.size().saturating_mul(to_count));
        // SAFETY: every range lies within both streams, and the bounce buffer is filled before it is read.
        unsafe {
            if let Some((start, _)) = to_type.contiguous_span(to_count) {
                self.pack(from, count, 0, to.wrapping_offset(start), length);
            } else if let Some((start, _)) = self.contiguous_span(count) {
                to_type.unpack(to, to_count, 0, from.wrapping_offset(start), length);
            } else {
                let mut bounce = MaybeUninit::<[u8; BOUNCE_BYTES]>::uninit();
                for offset in (0..length).step_by(BOUNCE_BYTES) {
                    let step = BOUNCE_BYTES.min(length - offset);
                    self.pack(from, count, offset, bounce.as_mut_ptr().cast(), step);
                    to_type.unpack(to, to_count, offset, bounce.as_ptr().cast(), step);
                }
            }
        }
        length
    }
}
