//! What Tutti keeps in each of the program's contexts: streams, pinned host buffers and device memory of its own.

use std::alloc::{Layout, alloc, handle_alloc_error};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use tutti_os::sync::lock;

use crate::detect::options;
use crate::driver::{Driver, Handle, Memory, Result, Vendor};
use crate::kernels::Kernels;
use crate::packing::{Packing, Plan};

/// Each context that a buffer has been seen in. One that the program destroys is never matched again.
static DEVICES: RwLock<Vec<&'static Device>> = RwLock::new(Vec::new());

/// The most device memory that is kept for later reductions.
const KEPT_ROOM: usize = 64 << 20;

/// Where a buffer is that is not the host's: its context, and whether it is managed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(u16);

impl Place {
    /// How many bits [`to_bits`](Self::to_bits) takes.
    pub const BITS: u32 = 15;

    /// The place as a number.
    #[inline]
    pub fn to_bits(self) -> u16 {
        self.0
    }

    /// The place that gave this number.
    #[inline]
    pub fn from_bits(bits: u16) -> Self {
        Self(bits)
    }

    pub(crate) fn device(self) -> &'static Device {
        DEVICES.read().expect("a panic ends the job")[usize::from(self.0 >> 1)]
    }

    /// Whether the driver moves it between the host and the devices, so that neither a card nor a peer can reach it.
    pub fn is_managed(self) -> bool {
        self.0 & 1 != 0
    }

    /// The device's vendor and number.
    pub fn number(self) -> (Vendor, u8) {
        (self.device().driver.vendor(), self.device().ordinal as u8)
    }

    /// Whether one kernel can work on both.
    pub fn shares_context_with(self, other: Self) -> bool {
        self.0 >> 1 == other.0 >> 1
    }
}

/// One context of the program's.
pub(crate) struct Device {
    pub driver: &'static dyn Driver,
    pub ordinal: i32,
    context: (Handle, u64),
    lanes: Mutex<Vec<Resources>>,
    rooms: Mutex<Vec<(usize, usize)>>,
    pub kernels: OnceLock<Option<Kernels>>,
    pub packing: Packing,
    /// Whether each operation and element that has been tried works in a kernel.
    pub reductions: Mutex<BTreeMap<(u8, u8), bool>>,
}

/// Ends the process, since data that MPI has promised to deliver cannot be moved.
#[cold]
pub(crate) fn fail(vendor: Vendor, error: &str) -> ! {
    eprintln!("tutti: a buffer in {vendor} memory cannot be copied: {error}");
    // SAFETY: it takes no pointer. Exit handlers would call the driver, which may be in no state for that.
    unsafe { libc::_exit(1) }
}

impl Device {
    pub fn place_of(driver: &'static dyn Driver, memory: Memory) -> Place {
        let context = driver.context_for(memory).unwrap_or_else(|error| fail(driver.vendor(), &error));
        let find = |all: &[&Self]| {
            all.iter().rposition(|it| it.context == context && it.driver.vendor() == driver.vendor())
        };
        let known = find(&DEVICES.read().expect("a panic ends the job"));
        let index = known.unwrap_or_else(|| {
            let mut all = DEVICES.write().expect("a panic ends the job");
            find(&all).unwrap_or_else(|| {
                let (lanes, rooms, kernels, packing, reductions) = Default::default();
                all.push(Box::leak(Box::new(Self {
                    driver,
                    ordinal: memory.ordinal,
                    context,
                    lanes,
                    rooms,
                    kernels,
                    packing,
                    reductions,
                })));
                all.len() - 1
            })
        });
        if index >> (Place::BITS - 1) != 0 {
            fail(driver.vendor(), &format!("the program has used more than {index} contexts"));
        }
        Place((index as u16) << 1 | u16::from(memory.is_managed))
    }

    /// Runs `work` in this context, and leaves the thread's own as it was.
    pub fn within<R>(&self, work: impl FnOnce(&dyn Driver) -> Result<R>) -> Result<R> {
        let before = self.driver.enter(self.context.0)?;
        let result = work(self.driver);
        self.driver.leave(before);
        result
    }

    /// As [`within`](Self::within), for what has no other way.
    pub fn must<R>(&self, work: impl FnOnce(&dyn Driver) -> Result<R>) -> R {
        self.within(work).unwrap_or_else(|error| fail(self.driver.vendor(), &error))
    }

    /// Whether the program has not destroyed the context.
    pub fn is_alive(&self) -> bool {
        let memory = Memory { ordinal: self.ordinal, context: Some(self.context.0), is_managed: false };
        self.driver.context_for(memory) == Ok(self.context)
    }

    /// A lane that nothing else is using.
    pub fn lane(&'static self) -> Lane {
        let make = || {
            let layout = Layout::from_size_align(options().chunk, 64 << 10).expect("the setting has a range");
            // SAFETY: the size is not zero.
            let host = unsafe { alloc(layout) };
            if host.is_null() {
                handle_alloc_error(layout);
            }
            let stream = self.must(|driver| {
                // SAFETY: the buffer is never freed. Unpinned, as under a low `ulimit -l`, it is only slower.
                let _ = unsafe { driver.pin(host, layout.size()) };
                driver.create_stream()
            });
            Resources { stream, host: host.expose_provenance(), scratch: 0 }
        };
        let spare = lock(&self.lanes).pop();
        Lane { device: self, resources: spare.unwrap_or_else(make), is_busy: false, plan: None }
    }
}

#[derive(Clone, Copy)]
struct Resources {
    stream: Handle,
    host: usize,
    /// 0 until it is needed.
    scratch: usize,
}

/// A stream, with a chunk of pinned host memory and one of device memory. Dropping it waits for its work.
pub(crate) struct Lane {
    pub device: &'static Device,
    resources: Resources,
    is_busy: bool,
    /// What a kernel on the stream is reading.
    pub plan: Option<Arc<Plan>>,
}

impl Lane {
    pub fn host(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.resources.host)
    }

    pub fn scratch(&mut self) -> *mut u8 {
        if self.resources.scratch == 0 {
            self.resources.scratch = self.device.must(|driver| driver.allocate(options().chunk)).addr();
        }
        std::ptr::without_provenance_mut(self.resources.scratch)
    }

    /// Lets `work` queue something on the stream.
    pub fn try_start(&mut self, work: impl FnOnce(&dyn Driver, Handle) -> Result<()>) -> Result<()> {
        self.is_busy = true;
        self.device.within(|driver| work(driver, self.resources.stream))
    }

    /// Queues a copy.
    ///
    /// # Safety
    /// Both ranges must stay valid until the lane has been waited for.
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the contract is the same.
        let started = self.try_start(|driver, stream| unsafe { driver.copy(from, to, len, stream) });
        self.expect(started);
    }

    pub fn expect(&self, result: Result<()>) {
        result.unwrap_or_else(|error| fail(self.device.driver.vendor(), &error));
    }

    pub fn try_wait(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_busy) {
            self.device.within(|driver| driver.wait(self.resources.stream))?;
        }
        self.plan = None;
        Ok(())
    }

    pub fn wait(&mut self) {
        let waited = self.try_wait();
        self.expect(waited);
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.wait();
        lock(&self.device.lanes).push(self.resources);
    }
}

/// Device memory of the library's own. Allocating and freeing stall a device, so some is kept for the next time.
pub struct Room {
    device: &'static Device,
    start: usize,
    len: usize,
}

impl Room {
    /// At least `len` bytes in the context of `place`, unless the device has too little.
    pub fn new(place: Place, len: usize) -> Option<Self> {
        Self::on(place.device(), len).ok()
    }

    pub(crate) fn on(device: &'static Device, len: usize) -> Result<Self> {
        let len = len.max(1).next_power_of_two();
        let kept = {
            let mut rooms = lock(&device.rooms);
            rooms.iter().position(|&(_, size)| size == len).map(|at| rooms.swap_remove(at).0)
        };
        let start =
            kept.map_or_else(|| device.within(|driver| driver.allocate(len)).map(<*mut u8>::addr), Ok)?;
        Ok(Self { device, start, len })
    }

    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        std::ptr::without_provenance_mut(self.start)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut rooms = lock(&self.device.rooms);
        if rooms.iter().map(|&(_, len)| len).sum::<usize>() + self.len <= KEPT_ROOM {
            return rooms.push((self.start, self.len));
        }
        drop(rooms);
        let _ = self.device.within(|driver| {
            // SAFETY: it came from `allocate`, and its users have waited for their work.
            unsafe { driver.free(self.start()) };
            Ok(())
        });
    }
}
