//! Array sections with gaps, which `mpi_f08` passes as gfortran's descriptors.
//!
//! The standard has a call act as if on a contiguous copy of the section. Where one count and datatype describe the
//! buffer, they are replaced by a type that has the gaps, and nothing is copied. Otherwise there is a copy, and a
//! request holds it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Wake, Waker};

use tutti_datatype::Datatype;
use tutti_engine::{Phase, RequestId, Result, error};
use tutti_os::sync::lock;

use super::binding::{Step, Strided, Way};
use super::{Call, read};
use crate::abi::{Kind, Word};
use crate::datatypes::{Type, convert};
use crate::handle::Handle;
use crate::instance::engine;

/// The start of a descriptor, since gfortran 8. A [`Dimension`] for each rank follows it.
#[repr(C)]
struct Descriptor {
    first: Word,
    _offset: isize,
    element: usize,
    _version: i32,
    rank: u8,
    _type: u8,
    _attribute: i16,
    /// The bytes that a stride counts in.
    span: isize,
}

#[repr(C)]
struct Dimension {
    stride: isize,
    lower: isize,
    upper: isize,
}

/// The extent and the stride in bytes of each dimension. The last extent of an array of assumed size is negative.
#[inline(always)]
fn dimensions(descriptor: Word) -> impl Iterator<Item = (isize, isize)> {
    let Descriptor { rank, span, .. } = read(descriptor);
    (0..usize::from(rank)).map(move |index| {
        let place = descriptor + (size_of::<Descriptor>() + index * size_of::<Dimension>()) as Word;
        let Dimension { stride, lower, upper } = read(place);
        (upper - lower + 1, stride * span)
    })
}

/// The address of the array, unless it has gaps.
#[inline(always)]
pub(super) fn contiguous(descriptor: Word) -> Option<Word> {
    let Descriptor { first, element, .. } = read(descriptor);
    let (mut size, mut has_gaps) = (element as isize, false);
    for (extent, stride) in dimensions(descriptor) {
        has_gaps |= extent > 1 && stride != size;
        size *= extent;
    }
    (!has_gaps || size <= 0).then_some(first)
}

/// A section as runs of bytes.
struct Section {
    first: Word,
    run: usize,
    /// How often and how far apart the runs repeat, the innermost repetition first.
    repeats: Vec<(usize, isize)>,
}

impl Section {
    fn of(descriptor: Word) -> Self {
        let Descriptor { first, element, .. } = read(descriptor);
        let mut section = Self { first, run: element, repeats: Vec::new() };
        for (extent, stride) in dimensions(descriptor).filter(|&(extent, _)| extent > 1) {
            if section.repeats.is_empty() && stride == section.run as isize {
                section.run *= extent as usize;
            } else {
                section.repeats.push((extent as usize, stride));
            }
        }
        section
    }

    fn size(&self) -> usize {
        self.repeats.iter().fold(self.run, |size, (extent, _)| size * extent)
    }

    /// Where the byte is that a contiguous copy would have at `offset`.
    fn locate(&self, offset: usize) -> isize {
        let (mut runs, mut place) = (offset / self.run, (offset % self.run) as isize);
        for &(extent, stride) in &self.repeats {
            place += (runs % extent) as isize * stride;
            runs /= extent;
        }
        place
    }

    /// The whole section as items of `unit`, which has no gaps and fits a run evenly.
    fn whole(&self, unit: &Datatype) -> tutti_datatype::Result<Datatype> {
        let run = Datatype::contiguous((self.run / unit.size()) as i64, unit)?;
        self.repeats.iter().try_fold(run, |inner, &(extent, stride)| {
            Datatype::hvector(extent as i64, 1, stride as i64, &inner)
        })
    }

    /// A type of which one item covers what `count` of `item` would in a contiguous copy.
    fn describe(&self, count: usize, item: &Datatype) -> Result<Datatype> {
        let (start, len) = item.span(count).map_err(convert)?;
        if start < 0 || start as usize + len > self.size() {
            let (end, size) = (start + len as isize, self.size());
            return Err(error!(
                Buffer,
                "the data lies at bytes {start} to {end} of an array section that has {size}"
            ));
        }
        if item.contiguous_span(count) == Some((0, self.size())) && self.run.is_multiple_of(item.size()) {
            return self.whole(item).map_err(convert);
        }
        let (mut lengths, mut places, mut types) = (Vec::new(), Vec::new(), Vec::new());
        let (mut segments, (mut offset, mut rest)) = (item.segments(count, 0), (0, 0));
        for (element, number) in item.element_runs(count) {
            let mut left = number * element.size();
            while left > 0 {
                if rest == 0 {
                    (offset, rest) = segments.next().expect("the segments hold every element");
                }
                let len = left.min(rest).min(self.run - offset as usize % self.run);
                let is_whole = len.is_multiple_of(element.size()) && left.is_multiple_of(element.size());
                let unit = if is_whole { element.datatype() } else { Datatype::byte() };
                lengths.push((len / unit.size()) as i64);
                places.push(self.locate(offset as usize) as i64);
                types.push(unit.clone());
                (left, rest, offset) = (left - len, rest - len, offset + len as isize);
            }
        }
        Datatype::structure(&lengths, &places, &types).map_err(convert)
    }
}

/// A contiguous copy of a section.
struct Staged {
    section: Section,
    /// Only the engine and the two copying functions use it, by its address. The elements give it any alignment.
    room: Vec<u128>,
    address: Word,
    is_output: bool,
}

impl Staged {
    fn new(section: Section, is_output: bool) -> Self {
        let mut room = Vec::<u128>::with_capacity(section.size().div_ceil(size_of::<u128>()));
        let staged = Self { address: room.as_mut_ptr() as Word, section, room, is_output };
        staged.copy(Way::In);
        staged
    }

    fn copy(&self, way: Way) {
        let Section { first, run, .. } = self.section;
        debug_assert!(self.section.size() <= self.room.capacity() * size_of::<u128>());
        for offset in (0..self.section.size()).step_by(run) {
            let user = (first as *mut u8).wrapping_offset(self.section.locate(offset));
            let own = (self.address as *mut u8).wrapping_add(offset);
            // SAFETY: the user keeps the section until the operation is complete, the room is as large, and the
            // operation is not active.
            unsafe {
                if way == Way::In {
                    own.copy_from_nonoverlapping(user, run)
                } else {
                    user.copy_from_nonoverlapping(own, run)
                }
            }
        }
    }
}

/// The copies that one operation uses. As a request's attachment it ends when a wait in any language ends that.
struct Copies {
    staged: Vec<Staged>,
    /// Whether the operation has started since the results were last copied out.
    is_due: AtomicBool,
}

impl Copies {
    fn deliver(&self) {
        if self.is_due.swap(false, Relaxed) {
            self.staged.iter().filter(|staged| staged.is_output).for_each(|staged| staged.copy(Way::Out));
        }
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.deliver();
        COPIES.fetch_sub(1, Release);
    }
}

/// Puts a request's copies in [`COMPLETE`] when it completes.
struct Completer(RequestId, Weak<Copies>);

impl Wake for Completer {
    fn wake(self: Arc<Self>) {
        lock(&COMPLETE).push(self);
    }
}

/// The copies of persistent requests, by the request's number. It is locked while results are delivered.
static PERSISTENT: Mutex<BTreeMap<u32, Weak<Copies>>> = Mutex::new(BTreeMap::new());
/// The copies whose results the next call from Fortran delivers.
static COMPLETE: Mutex<Vec<Arc<Completer>>> = Mutex::new(Vec::new());
/// How many [`Copies`] there are. Fortran's calls look after them while there are any.
static COPIES: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub(super) fn are_held() -> bool {
    COPIES.load(Acquire) != 0
}

fn request_at(call: &Call, place: Word) -> Option<RequestId> {
    Kind::Request.dynamic_id(Kind::Request.from_fortran(read(place)), call.abi).map(RequestId)
}

/// The copies of the persistent requests that a call is about to start.
pub(super) struct Started(Vec<(RequestId, Arc<Copies>)>);

/// Brings those copies up to date.
#[inline]
pub(super) fn before_start(call: &Call) -> Started {
    if !(call.binding.starts_requests && are_held()) {
        return Started(Vec::new());
    }
    let (first, count) = match call.binding.steps() {
        [_] => (call.argument(0), 1),
        _ => (call.argument(1), call.words[0]),
    };
    let requests = (0..count).filter_map(|index| request_at(call, first + index * size_of::<i32>() as Word));
    let persistent = lock(&PERSISTENT);
    let with_copies = |request: RequestId| Some((request, persistent.get(&request.0)?.upgrade()?));
    let started: Vec<_> =
        requests.filter_map(with_copies).filter(|(_, copies)| !copies.is_due.load(Relaxed)).collect();
    started.iter().flat_map(|(_, copies)| &copies.staged).for_each(|staged| staged.copy(Way::In));
    Started(started)
}

/// What the sections of one call have needed.
#[derive(Default)]
pub(super) struct Prepared {
    types: Vec<Lent>,
    staged: Vec<Staged>,
}

/// A handle for the length of a call. An operation that outlasts that keeps the type itself.
struct Lent(Handle<Type>);

impl Drop for Lent {
    fn drop(&mut self) {
        self.0.remove();
    }
}

impl Prepared {
    /// Returns the address that C gets for a section with gaps.
    pub(super) fn add(&mut self, call: &mut Call, descriptor: Word, strided: Strided) -> Result<Word> {
        let section = Section::of(descriptor);
        match strided {
            Strided::First => Ok(section.first),
            Strided::Refuse => {
                Err(error!(Buffer, "the buffer is an array section with gaps, and must be contiguous"))
            }
            Strided::Describe(count, datatype) => {
                let [count, datatype] = [count, datatype].map(usize::from);
                // C reports a count or a datatype that is wrong.
                if let (Ok(items @ 1..), Ok(item)) =
                    (usize::try_from(call.words[count]), Handle::<Type>::from_word(call.words[datatype], ""))
                {
                    let lent = Lent(Type::handle(section.describe(items, &item.datatype)?, true)?);
                    (call.words[count], call.words[datatype]) = (1, lent.0.word());
                    self.types.push(lent);
                }
                Ok(section.first)
            }
            Strided::CopyIn | Strided::CopyBoth => {
                Ok(self.staged.push_mut(Staged::new(section, strided == Strided::CopyBoth)).address)
            }
        }
    }

    /// Hands the copies to the call's request if it has made one, and delivers the results of whatever is complete.
    #[inline]
    pub(super) fn finish(self, call: &Call, started: Started, succeeded: bool) {
        if !self.staged.is_empty() || are_held() {
            settle(self.staged, call, started, succeeded);
        }
    }
}

#[cold]
fn settle(staged: Vec<Staged>, call: &Call, started: Started, succeeded: bool) {
    let (mut persistent, mut started) = (lock(&PERSISTENT), started.0);
    let is_persistent = call.binding.is_persistent;
    COPIES.fetch_add(1, Relaxed);
    let copies = Arc::new(Copies { staged, is_due: AtomicBool::new(succeeded && !is_persistent) });
    let Ok(engine) = engine() else { return };
    let made = call.binding.steps().iter().position(|step| *step == Step::HandleAt(Kind::Request, Way::Out));
    let made = made.filter(|_| succeeded && !copies.staged.is_empty());
    if let Some(request) = made.and_then(|index| request_at(call, call.argument(index))) {
        if is_persistent {
            persistent.insert(request.0, Arc::downgrade(&copies));
        } else {
            started.push((request, Arc::clone(&copies)));
        }
        engine.attach(request, copies).expect("the request is new");
    }
    for (request, copies) in started.into_iter().filter(|_| succeeded) {
        copies.is_due.store(true, Relaxed);
        let completer = Waker::from(Arc::new(Completer(request, Arc::downgrade(&copies))));
        if engine.wake_at_completion(request, &completer) != Ok(true) {
            copies.deliver();
        }
    }
    let complete = std::mem::take(&mut *lock(&COMPLETE));
    // A persistent request may have been started again since.
    let is_over = |completer: &&Arc<Completer>| engine.phase(completer.0) != Ok(Phase::Active);
    complete
        .iter()
        .filter(is_over)
        .filter_map(|completer| completer.1.upgrade())
        .for_each(|copies| copies.deliver());
}
