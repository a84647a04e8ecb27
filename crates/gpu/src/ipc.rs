//! Copying straight from another process's device memory on the same node.
//!
//! Opening an allocation takes far longer than most copies, so the receiver keeps those that it has opened. An address
//! may be freed and allocated again, so each is known by the driver's unique number for it too.
//!
//! The first message from an allocation carries its own first and last bytes, which the sender has read through the
//! host. The receiver compares them with what its copy brought.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tutti_os::sync::lock;
use tutti_params::verbose;

use crate::detect::options;
use crate::device::Device;
use crate::driver::{IpcHandle, Result};
use crate::{locate, notice};

/// An allocation that is kept open keeps its memory from being reused, even once its owner has freed it.
const KEPT_OPEN: usize = 64;
const SAMPLE: usize = 16;

/// The latest allocations that have been offered, and opened.
static OFFERED: Mutex<VecDeque<u64>> = Mutex::new(VecDeque::new());
static OPENED: Mutex<VecDeque<Opened>> = Mutex::new(VecDeque::new());
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// What a peer needs to copy from an allocation. Only processes on one node exchange it, as its bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Key {
    handle: IpcHandle,
    vendor: u64,
    id: u64,
    base: usize,
    len: usize,
    /// The range whose ends are in `sample`, which is empty if there is none.
    sampled: [usize; 2],
    sample: [[u8; SAMPLE]; 2],
}

struct Opened {
    peer: u32,
    key: Key,
    device: &'static Device,
    /// `None` if it cannot be opened.
    start: Option<usize>,
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(start) = self.start.filter(|_| self.device.is_alive()) {
            let _ = self.device.within(|driver| {
                // SAFETY: it was opened, and copies are waited for while the list is locked.
                unsafe { driver.close(std::ptr::without_provenance_mut(start)) };
                Ok(())
            });
        }
    }
}

/// The first and the last bytes of `len` at `start`, read through the host.
unsafe fn ends(device: &'static Device, start: *const u8, len: usize) -> [[u8; SAMPLE]; 2] {
    let mut lane = device.lane();
    // SAFETY: the caller vouches for the range, which is at least as long as a sample. The lane's buffer holds both.
    unsafe {
        lane.copy(start, lane.host(), SAMPLE);
        lane.copy(start.wrapping_add(len - SAMPLE), lane.host().add(SAMPLE), SAMPLE);
        lane.wait();
        lane.host().cast::<[[u8; SAMPLE]; 2]>().read()
    }
}

impl Key {
    /// The key for `len` bytes at `start`, unless that memory cannot be shared, as that of a pool cannot.
    ///
    /// # Safety
    /// The bytes must be readable device memory.
    pub unsafe fn offer(start: *const u8, len: usize) -> Option<Self> {
        let device =
            locate(start).filter(|place| options().ipc && !place.is_managed() && len >= SAMPLE)?.device();
        let log = |error: &String| {
            verbose!(Protocol, "{len} bytes on GPU {} cannot be shared: {error}", device.ordinal)
        };
        let found = device.within(|driver| driver.export(start)).inspect_err(log).ok();
        let found = found.filter(|found| start.addr() + len <= found.base + found.len)?;
        let is_new = {
            let mut offered = lock(&OFFERED);
            let is_new = !offered.contains(&found.id);
            if is_new {
                offered.truncate(KEPT_OPEN);
                offered.push_front(found.id);
            }
            is_new
        };
        // SAFETY: the caller vouches for the bytes.
        let sample = is_new.then(|| ([start.addr(), len], unsafe { ends(device, start, len) }));
        let ((sampled, sample), vendor) = (sample.unwrap_or_default(), device.driver.vendor() as u64);
        Some(Self {
            handle: found.handle,
            vendor,
            id: found.id,
            base: found.base,
            len: found.len,
            sampled,
            sample,
        })
    }

    /// Its bytes.
    pub fn to_bytes(self) -> [u8; size_of::<Self>()] {
        // SAFETY: it has only integers, and no padding.
        unsafe { std::mem::transmute(self) }
    }

    /// The key that has these bytes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        // SAFETY: any bytes make its integers.
        bytes
            .try_into()
            .ok()
            .map(|bytes| unsafe { std::mem::transmute::<[u8; size_of::<Self>()], Self>(bytes) })
    }

    /// Copies `len` bytes from `address` in the process `peer` to device memory. If that cannot be done, the bytes at
    /// `to` are undefined, and the result is false.
    ///
    /// # Safety
    /// `to` must be writable for `len` bytes.
    pub unsafe fn get(&self, peer: u32, address: usize, to: *mut u8, len: usize) -> bool {
        let Some(device) = locate(to).map(|place| place.device()) else { return false };
        let is_inside = address
            .checked_sub(self.base)
            .and_then(|offset| offset.checked_add(len))
            .is_some_and(|end| end <= self.len);
        if !options().ipc
            || HAS_FAILED.load(Relaxed)
            || !is_inside
            || device.driver.vendor() as u64 != self.vendor
        {
            return false;
        }
        let mut opened = lock(&OPENED);
        let Some(start) = self.open(&mut opened, peer, device) else { return false };
        let from = std::ptr::without_provenance(start + (address - self.base));
        let copy = || -> Result<()> {
            let mut lane = device.lane();
            // SAFETY: the source lies within the allocation, the caller vouches for `to`, and the lane is waited for.
            lane.try_start(|driver, stream| unsafe { driver.copy(from, to, len, stream) })
                .and(lane.try_wait())?;
            // SAFETY: the caller vouches for `to`.
            let is_wrong = self.sampled == [address, len]
                && len >= SAMPLE
                && unsafe { ends(device, to, len) } != self.sample;
            if is_wrong { Err("a copy differed from what the sender had read".into()) } else { Ok(()) }
        };
        match copy() {
            Ok(()) => verbose!(Protocol, "{len} bytes to GPU {}: device to device, by IPC", device.ordinal),
            Err(error) => {
                HAS_FAILED.store(true, Relaxed);
                notice(format_args!("messages between GPUs on this node now go through the host: {error}"));
            }
        }
        !HAS_FAILED.load(Relaxed)
    }

    /// Where the allocation is in this process.
    fn open(&self, opened: &mut VecDeque<Opened>, peer: u32, device: &'static Device) -> Option<usize> {
        let is_it = |it: &Opened| {
            it.peer == peer
                && it.key.id == self.id
                && it.key.base == self.base
                && std::ptr::eq(it.device, device)
        };
        let known = opened.iter().position(is_it).and_then(|at| opened.remove(at));
        let entry = known.unwrap_or_else(|| {
            // What lay at these addresses before has been freed. And a handle may be open in only one context at a time.
            opened.retain(|it| {
                it.peer != peer
                    || it.key.base + it.key.len <= self.base
                    || self.base + self.len <= it.key.base
            });
            opened.truncate(KEPT_OPEN - 1);
            let log = |error: &String| {
                verbose!(Protocol, "a peer's memory cannot be opened on GPU {}: {error}", device.ordinal)
            };
            let start = device.within(|driver| driver.open(self.handle)).inspect_err(log).ok();
            Opened { peer, key: *self, device, start: start.map(<*mut u8>::addr) }
        });
        opened.push_front(entry);
        opened[0].start
    }
}

/// Closes what has been opened of a process that has gone, whose number may pass to another.
pub fn forget(peer: u32) {
    lock(&OPENED).retain(|it| it.peer != peer);
}
