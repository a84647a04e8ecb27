//! Packing and unpacking on a device: by a kernel, or else by copies of evenly spaced rows.
//!
//! A way is used on a device only after it has given the same bytes there as the host's code does.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use tutti_datatype::{Datatype, Predefined};
use tutti_os::sync::lock;
use tutti_params::verbose;

use crate::device::{Device, Lane, Room};
use crate::driver::{Driver, Handle, Result};
use crate::kernels::{Kernels, LEVELS, Pack, Run};
use crate::notice;

/// How many datatypes' plans a device keeps.
const KEPT_PLANS: usize = 64;
/// The widest pitch that every device takes.
const WIDEST_PITCH: isize = i32::MAX as isize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Pack,
    Unpack,
}

#[derive(Clone, Copy)]
enum Way {
    Kernel(Kernels),
    Rows,
    /// A copy for each run, which is the last resort.
    Runs,
}

/// An array of a datatype, as nested loops over an item that is a list of runs.
pub(crate) struct Plan {
    /// Where the first byte lies.
    origin: isize,
    /// Innermost first. The loop over the array has no end, and any after it do nothing.
    counts: [usize; LEVELS],
    strides: [isize; LEVELS],
    item: usize,
    runs: Vec<Run>,
    /// Every length and distance has no lower bit than this has.
    bits: usize,
    /// The runs on the device, once a kernel has needed them.
    table: OnceLock<Room>,
}

impl Plan {
    fn of(datatype: &Datatype) -> Self {
        let (origin, loops, segments) = datatype.loops(LEVELS - 1);
        let (mut counts, mut strides) = ([usize::MAX; LEVELS], [0; LEVELS]);
        for (level, &(count, stride)) in
            loops.iter().rev().chain([&(usize::MAX, datatype.extent())]).enumerate()
        {
            (counts[level], strides[level]) = (count, stride);
        }
        let (mut item, mut bits) = (0, strides.iter().fold(0, |bits, &stride| bits | stride as usize));
        let run = |(offset, len): (isize, usize)| {
            (item, bits) = (item + len, bits | offset as usize | len);
            Run { start: item - len, offset }
        };
        let runs = segments.map(run).collect();
        Self { origin, counts, strides, item, runs, bits, table: OnceLock::new() }
    }

    fn run_len(&self, index: usize) -> usize {
        self.runs.get(index + 1).map_or(self.item, |next| next.start) - self.runs[index].start
    }

    fn item_offset(&self, mut index: usize) -> isize {
        let step = |(&count, &stride): (&usize, &isize)| {
            let within = index % count;
            index /= count;
            within as isize * stride
        };
        self.counts.iter().zip(&self.strides).map(step).sum()
    }

    fn table(&self, lane: &mut Lane) -> Result<*const Run> {
        if self.runs.len() > 1 && self.table.get().is_none() {
            let len = size_of_val(&self.runs[..]);
            let room = Room::on(lane.device, len)?;
            // SAFETY: both have `len` bytes, and the copy is waited for.
            unsafe { lane.copy(self.runs.as_ptr().cast(), room.start(), len) };
            lane.try_wait()?;
            self.table.get_or_init(|| room);
        }
        Ok(self.table.get().map_or(std::ptr::null(), |room| room.start().cast()))
    }
}

/// A range of a packed stream on its way between typed and flat memory.
struct Job<'a> {
    direction: Direction,
    plan: &'a Arc<Plan>,
    /// The first byte of the first item.
    typed: *mut u8,
    range: Range<usize>,
    flat: *mut u8,
}

impl Job<'_> {
    /// # Safety
    /// Both sides must be valid until the lane has been waited for.
    unsafe fn start(&self, way: Way, lane: &mut Lane) -> Result<()> {
        let Way::Kernel(kernels) = way else {
            // SAFETY: the contract is the same.
            return lane.try_start(|driver, stream| unsafe {
                self.copy_rows(driver, stream, matches!(way, Way::Rows))
            });
        };
        let Self { plan, typed, flat, ref range, .. } = *self;
        let bits = plan.bits | typed.addr() | flat.addr() | range.start | range.end;
        let argument = Pack {
            typed,
            flat,
            runs: plan.table(lane)?,
            first: range.start,
            len: range.len(),
            width: [8, 4].into_iter().find(|width| bits.is_multiple_of(*width)).unwrap_or(1),
            unpacks: (self.direction == Direction::Unpack).into(),
            item: plan.item,
            run_count: plan.runs.len(),
            counts: plan.counts,
            strides: plan.strides,
        };
        lane.plan = Some(Arc::clone(plan));
        // SAFETY: the caller vouches for both sides, and the lane keeps the table.
        unsafe { kernels.pack(lane, &argument) }
    }

    /// Copies each run of the item for as many items at once as the innermost loop has left.
    unsafe fn copy_rows(&self, driver: &dyn Driver, stream: Handle, has_rows: bool) -> Result<()> {
        let (plan, mut at) = (self.plan, self.range.start);
        while at < self.range.end {
            let (index, skip, left) = (at / plan.item, at % plan.item, self.range.end - at);
            let (pitch, end) = (plan.strides[0], plan.item.min(skip + left));
            let rows = match has_rows && skip == 0 && (plan.item as isize..=WIDEST_PITCH).contains(&pitch) {
                true => (left / plan.item).clamp(1, plan.counts[0] - index % plan.counts[0]),
                false => 1,
            };
            let first = plan.runs.partition_point(|run| run.start <= skip) - 1;
            for (number, run) in
                plan.runs.iter().enumerate().skip(first).take_while(|(_, run)| run.start < end)
            {
                let from = run.start.max(skip);
                let width = end.min(run.start + plan.run_len(number)) - from;
                let typed = self
                    .typed
                    .wrapping_offset(plan.item_offset(index) + run.offset)
                    .wrapping_add(from - run.start);
                let sides = (
                    (typed, pitch as usize),
                    (self.flat.wrapping_add(at - self.range.start + from - skip), plan.item),
                );
                let (from, to) = if self.direction == Direction::Pack { sides } else { (sides.1, sides.0) };
                // SAFETY: these bytes are within the range.
                unsafe {
                    match rows {
                        1 => driver.copy(from.0, to.0, width, stream)?,
                        _ => driver.copy_rows(from, to, width, rows, stream)?,
                    }
                }
            }
            at += (rows - 1) * plan.item + end - skip;
        }
        Ok(())
    }
}

/// How one device packs.
#[derive(Default)]
pub(crate) struct Packing {
    way: OnceLock<Way>,
    /// The latest last. Each holds its datatype, whose identity could otherwise pass to another.
    plans: Mutex<VecDeque<(Datatype, Arc<Plan>)>>,
}

impl Packing {
    fn plan(&self, datatype: &Datatype) -> Arc<Plan> {
        let mut plans = lock(&self.plans);
        let known = plans.iter().rposition(|(known, _)| known == datatype).and_then(|at| plans.remove(at));
        let (datatype, plan) = known.unwrap_or_else(|| (datatype.clone(), Arc::new(Plan::of(datatype))));
        if plans.len() == KEPT_PLANS {
            plans.pop_front();
        }
        plans.push_back((datatype, Arc::clone(&plan)));
        plan
    }

    /// Queues a move of `range` of the packed stream of an array between there and `flat`.
    ///
    /// # Safety
    /// Both sides must be on the lane's device, and valid until the lane has been waited for.
    pub unsafe fn start(
        &self,
        lane: &mut Lane,
        direction: Direction,
        (base, datatype): (*mut u8, &Datatype),
        range: Range<usize>,
        flat: *mut u8,
    ) {
        if !range.is_empty() {
            let (way, plan) = (*self.way.get_or_init(|| choose(lane.device)), &self.plan(datatype));
            let job = Job { direction, plan, typed: base.wrapping_offset(plan.origin), range, flat };
            // SAFETY: the contract is the same.
            let started = unsafe { job.start(way, lane) };
            lane.expect(started);
        }
    }
}

/// The best way that works on `device`.
fn choose(device: &'static Device) -> Way {
    let ways = Kernels::of(device)
        .map(|it| (Way::Kernel(it), "a kernel"))
        .into_iter()
        .chain([(Way::Rows, "2-D copies")]);
    for (way, name) in ways {
        match check(device, way) {
            Ok(()) => {
                verbose!(Protocol, "GPU {} packs with {name}", device.ordinal);
                return way;
            }
            Err(error) => notice(format_args!(
                "GPU {} does not pack with {name}, and takes a slower way: {error}",
                device.ordinal
            )),
        }
    }
    Way::Runs
}

/// Packs and unpacks samples of every width and depth, from within an item, and compares with the host's results.
fn check(device: &'static Device, way: Way) -> Result<()> {
    const SPAN: usize = 32 << 10;
    const COUNT: usize = 3;
    let samples = |element: &Datatype| -> tutti_datatype::Result<_> {
        let (size, list) = (element.size() as i64, Datatype::indexed(&[2, 1, 3], &[1, 4, 6], element)?);
        let plane = Datatype::hvector(3, 1, 201 * size, &Datatype::vector(9, 1, 2, &list)?)?;
        Ok([Datatype::vector(300, 2, 3, element)?, Datatype::hvector(2, 1, 640 * size, &plane)?, list])
    };
    let room = Room::on(device, 2 * SPAN)?;
    let (typed, flat, mut lane) = (room.start(), room.start().wrapping_add(SPAN), device.lane());
    for element in [Predefined::Byte, Predefined::Float, Predefined::Double].map(Datatype::predefined) {
        for datatype in samples(element).map_err(|error| error.to_string())? {
            let (plan, range) =
                (&Arc::new(Plan::of(&datatype)), element.size()..COUNT * datatype.size() - element.size());
            for direction in [Direction::Pack, Direction::Unpack] {
                let mut expected: Vec<_> = (0..2 * SPAN).map(|index| (index % 251) as u8).collect();
                let mut actual = expected.clone();
                let job = Job {
                    direction,
                    plan,
                    typed: typed.wrapping_offset(plan.origin),
                    range: range.clone(),
                    flat,
                };
                // SAFETY: three items of each sample fit in `SPAN` bytes, typed or packed, and the lane is waited for.
                unsafe {
                    lane.copy(actual.as_ptr(), typed, actual.len());
                    let started = job.start(way, &mut lane);
                    lane.copy(typed, actual.as_mut_ptr(), actual.len());
                    lane.try_wait().and(started)?;
                    let (typed, flat) = (expected.as_mut_ptr(), expected.as_mut_ptr().add(SPAN));
                    match direction {
                        Direction::Pack => datatype.pack(typed, COUNT, range.start, flat, range.len()),
                        Direction::Unpack => datatype.unpack(typed, COUNT, range.start, flat, range.len()),
                    }
                }
                if actual != expected {
                    return Err("a sample came out differently from the host's".into());
                }
            }
        }
    }
    Ok(())
}
