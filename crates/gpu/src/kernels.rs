//! Loading and launching the kernels of `kernels/kernels.cu`, whose structs these mirror.

use std::ffi::CStr;

use crate::detect::options;
use crate::device::{Device, Lane};
use crate::driver::{Handle, Result};
use crate::notice;

const PTX: &CStr = match CStr::from_bytes_with_nul(
    concat!(include_str!("../kernels/generated/kernels.ptx"), "\0").as_bytes(),
) {
    Ok(ptx) => ptx,
    Err(_) => panic!("PTX is text"),
};

/// How many nested loops the packing kernel has.
pub(crate) const LEVELS: usize = 4;
const THREADS_PER_BLOCK: u32 = 256;
/// Enough to fill any device. Each thread then takes several elements.
const MOST_BLOCKS: usize = 4096;

/// Where a run of an item starts in the packed stream, and in memory from the item's first byte.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Run {
    pub start: usize,
    pub offset: isize,
}

#[repr(C)]
pub(crate) struct Pack {
    pub typed: *mut u8,
    pub flat: *mut u8,
    pub runs: *const Run,
    pub first: usize,
    pub len: usize,
    pub width: usize,
    pub unpacks: usize,
    pub item: usize,
    pub run_count: usize,
    pub counts: [usize; LEVELS],
    pub strides: [isize; LEVELS],
}

#[repr(C)]
pub(crate) struct Reduce {
    pub a: *const u8,
    pub b: *const u8,
    pub out: *mut u8,
    pub count: usize,
    pub operation: usize,
    pub element: usize,
}

/// The kernels, in one context.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    pack: Handle,
    reduce: Handle,
}

impl Kernels {
    /// Loads them on first use, if the device can run them.
    pub fn of(device: &Device) -> Option<Self> {
        let load = || {
            let loaded = device
                .within(|driver| driver.load_kernels(PTX, [c"tutti_pack", c"tutti_reduce"]).transpose());
            let complain = |error: &String| {
                notice(format_args!(
                    "GPU {} cannot load Tutti's kernels, so strided types and reductions take slower ways: {error}",
                    device.ordinal
                ))
            };
            loaded.inspect_err(complain).ok()?.map(|[pack, reduce]| Self { pack, reduce })
        };
        *device.kernels.get_or_init(|| options().kernels.then(load).flatten())
    }

    /// # Safety
    /// What the argument points to must be valid until the lane has been waited for.
    pub unsafe fn pack(self, lane: &mut Lane, argument: &Pack) -> Result<()> {
        // SAFETY: the argument has the kernel's type.
        unsafe { launch(lane, self.pack, argument.len / argument.width, argument) }
    }

    /// # Safety
    /// As for [`pack`](Self::pack).
    pub unsafe fn reduce(self, lane: &mut Lane, argument: &Reduce) -> Result<()> {
        // SAFETY: the argument has the kernel's type.
        unsafe { launch(lane, self.reduce, argument.count, argument) }
    }
}

unsafe fn launch<T>(lane: &mut Lane, kernel: Handle, elements: usize, argument: &T) -> Result<()> {
    let shape =
        (elements.div_ceil(THREADS_PER_BLOCK as usize).clamp(1, MOST_BLOCKS) as u32, THREADS_PER_BLOCK);
    // SAFETY: the caller vouches for the argument.
    lane.try_start(|driver, stream| unsafe {
        driver.launch(kernel, shape, std::ptr::from_ref(argument).cast(), stream)
    })
}
