//! Learning that memory has been unmapped, so that a cached registration of it is not used again.
//!
//! It patches nothing. The kernel reports `munmap`, `mremap`, `brk` and `MADV_DONTNEED` through a userfaultfd, and holds
//! the calling thread until a thread of Tutti's has read the report. That thread must not allocate, nor wait for anyone
//! who does, since the caller may be inside `free`. Ranges are registered for write protection, which is never turned
//! on, so no page fault comes here.

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use tutti_os::sync::lock;

/// How many ranges can be watched.
const SLOTS: usize = 1024;

// From `linux/userfaultfd.h`. Every argument is an array of 64-bit words.
const USER_MODE_ONLY: i32 = 1;
const API: (u32, u64) = (0xc018_aa3f, 0xaa);
const FEATURES_REMAP_REMOVE_UNMAP: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const REGISTER: u32 = 0xc020_aa00;
const MODE_WRITE_PROTECT: u64 = 2;
const UNREGISTER: u32 = 0x8010_aa01;
const WRITE_PROTECT: u32 = 0xc018_aa06;
const EVENT_REMAP: u8 = 0x14;

fn open(flags: i32) -> Option<OwnedFd> {
    // Valgrind does not know the call, and says so at length.
    if tutti_os::cross::under_valgrind() {
        return None;
    }
    // SAFETY: the call takes only flags, and a descriptor that it gives is new.
    unsafe {
        let descriptor = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | libc::O_NONBLOCK | flags);
        (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor as i32))
    }
}

/// Whether a library gets a userfaultfd. An ordinary user gets none unless it `asks_for_user_mode_only`.
pub fn has_userfaultfd(asks_for_user_mode_only: bool) -> bool {
    open(if asks_for_user_mode_only { USER_MODE_ONLY } else { 0 }).is_some()
}

#[derive(Clone, PartialEq, Eq)]
enum Slot {
    Free,
    Intact(Range<usize>),
    Stale,
}

impl Slot {
    fn overlaps(&self, other: &Range<usize>) -> bool {
        matches!(self, Self::Intact(own) if own.start < other.end && other.start < own.end)
    }
}

/// The process's monitor.
pub struct MemoryMonitor {
    descriptor: OwnedFd,
    /// Held from before a report is read until it has been acted on.
    slots: Mutex<Box<[Slot]>>,
    changes: AtomicU64,
    /// A page of its own that stays registered.
    probe: Range<usize>,
}

/// A range that is watched until this is dropped.
pub struct Watch {
    monitor: &'static MemoryMonitor,
    slot: usize,
}

impl MemoryMonitor {
    /// Starts it, the first time. Gives `None` where the kernel or a sandbox does not allow it.
    pub fn get() -> Option<&'static Self> {
        static MONITOR: OnceLock<Option<&'static MemoryMonitor>> = OnceLock::new();
        *MONITOR.get_or_init(Self::start)
    }

    fn start() -> Option<&'static Self> {
        let (descriptor, len) = (open(USER_MODE_ONLY).or_else(|| open(0))?, rustix::param::page_size());
        // SAFETY: the mapping is new.
        let page = unsafe {
            mm::mmap_anonymous(
                std::ptr::null_mut(),
                len,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )
        };
        let probe = page.ok().map(|page| page.addr()..page.addr() + len)?;
        let slots = Mutex::new(vec![Slot::Free; SLOTS].into());
        let monitor = Self { descriptor, slots, changes: AtomicU64::new(0), probe };
        let works = monitor.control(API.0, [API.1, FEATURES_REMAP_REMOVE_UNMAP, 0, 0])
            && monitor.control_range(REGISTER, &monitor.probe, MODE_WRITE_PROTECT)
            && monitor.is_current();
        let monitor: &'static Self = works.then(|| Box::leak(Box::new(monitor)))?;
        tutti_os::fork::withhold(&monitor.descriptor);
        tutti_os::thread::spawn_quiet("tutti-fabric", || monitor.serve()).ok().map(|_| monitor)
    }

    fn control(&self, request: u32, mut words: [u64; 4]) -> bool {
        // SAFETY: each request reads and writes at most four words, and none changes what memory holds.
        unsafe { libc::ioctl(self.descriptor.as_raw_fd(), request as _, words.as_mut_ptr()) == 0 }
    }

    fn control_range(&self, request: u32, range: &Range<usize>, mode: u64) -> bool {
        self.control(request, [range.start as u64, range.len() as u64, mode, 0])
    }

    fn serve(&self) {
        loop {
            let _ = poll(&mut [PollFd::new(&self.descriptor, PollFlags::IN)], None);
            let (mut slots, mut report) = (lock(&self.slots), [0; 32]);
            match rustix::io::read(&self.descriptor, &mut report) {
                Ok(32) => {}
                Err(Errno::AGAIN | Errno::INTR) => continue,
                // The program has closed the descriptor, so nothing is current any more.
                _ => return,
            }
            let [_, start, end, len] =
                std::array::from_fn(|i| u64::from_ne_bytes(report.as_chunks().0[i]) as usize);
            let gone = start..if report[0] == EVENT_REMAP { start + len } else { end };
            slots.iter_mut().filter(|slot| slot.overlaps(&gone)).for_each(|slot| *slot = Slot::Stale);
            self.changes.fetch_add(1, Relaxed);
        }
    }

    /// Whether every change so far has been reported. Another thread may have unmapped memory that this one has mapped
    /// anew, with the report still to come. The kernel refuses this request meanwhile.
    pub fn is_current(&self) -> bool {
        self.control_range(WRITE_PROTECT, &self.probe, 0)
    }

    /// A number that grows soon after any watch has gone stale.
    pub fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    /// Starts to watch the pages of `bytes`. It cannot if they map a file, or if another userfaultfd has them.
    pub fn watch(&'static self, bytes: Range<usize>) -> Option<Watch> {
        let page = rustix::param::page_size();
        let pages = bytes.start / page * page..bytes.end.next_multiple_of(page);
        let mut slots = lock(&self.slots);
        let slot = slots.iter().position(|slot| *slot == Slot::Free)?;
        self.control_range(REGISTER, &pages, MODE_WRITE_PROTECT).then(|| {
            slots[slot] = Slot::Intact(pages);
            Watch { monitor: self, slot }
        })
    }
}

impl Watch {
    /// Whether the range still has the pages that it had. Ask [`MemoryMonitor::is_current`] first.
    pub fn is_intact(&self) -> bool {
        lock(&self.monitor.slots)[self.slot] != Slot::Stale
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut slots = lock(&self.monitor.slots);
        // Each registered range splits a mapping, and a process may have only so many.
        if let Slot::Intact(pages) = std::mem::replace(&mut slots[self.slot], Slot::Free)
            && !slots.iter().any(|slot| slot.overlaps(&pages))
        {
            self.monitor.control_range(UNREGISTER, &pages, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 1 << 18;

    /// Whether watches on the first and the last quarter of a mapping are intact after `change` to its first half.
    fn after(monitor: &'static MemoryMonitor, change: unsafe fn(*mut libc::c_void)) -> [bool; 2] {
        // SAFETY: the mapping is new, and is left as the change leaves it.
        unsafe {
            let start = mm::mmap_anonymous(
                std::ptr::null_mut(),
                2 * LEN,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )
            .unwrap();
            let watch = |offset| monitor.watch(start.addr() + offset..start.addr() + offset + 100).unwrap();
            let (watches, overlapping) = ([watch(5), watch(LEN + LEN / 2)], watch(0));
            drop(overlapping);
            start.write_bytes(1, 2 * LEN);
            change(start);
            watches.map(|watch| watch.is_intact())
        }
    }

    /// What the kernel says. AArch64 has it only from Linux 6.10.
    fn has_write_protection() -> bool {
        let mut answer = [API.1, 0, 0];
        // SAFETY: the request reads and writes three words.
        let ask = |descriptor: OwnedFd| unsafe {
            libc::ioctl(descriptor.as_raw_fd(), API.0 as _, answer.as_mut_ptr())
        };
        open(USER_MODE_ONLY).map(ask) == Some(0) && answer[1] & 1 != 0
    }

    #[test]
    fn every_way_to_lose_pages_is_noticed() {
        let Some(monitor) = MemoryMonitor::get() else { return assert!(!has_write_protection()) };
        assert_eq!(after(monitor, |_| {}), [true, true]);
        // SAFETY: each changes only the first half of the mapping, which nothing uses afterwards.
        let changes: [unsafe fn(*mut libc::c_void); 4] = unsafe {
            [
                |start| mm::munmap(start, LEN).unwrap(),
                |start| mm::madvise(start, LEN, mm::Advice::LinuxDontNeed).unwrap(),
                |start| {
                    _ = mm::mmap_anonymous(start, LEN, ProtFlags::READ, MapFlags::PRIVATE | MapFlags::FIXED)
                        .unwrap()
                },
                |start| {
                    _ = mm::mremap(start, rustix::param::page_size(), 4 * LEN, mm::MremapFlags::MAYMOVE)
                        .unwrap()
                },
            ]
        };
        changes.into_iter().for_each(|change| assert_eq!(after(monitor, change), [false, true]));
    }
}
