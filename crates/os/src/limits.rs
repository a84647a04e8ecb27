//! The limits that `ulimit` puts on memory, file sizes and threads, and errors that name them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

/// A limit on this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// `ulimit -v`. Every mapping counts in full, also the pages that are never touched.
    AddressSpace,
    /// `ulimit -d`, which counts the heap and threads' stacks.
    Data,
    /// `ulimit -f`, which applies to shared memory too.
    FileSize,
    /// `ulimit -u`, which counts threads.
    Processes,
}

/// The limits that can refuse an allocation or a mapping.
pub const MEMORY: &[Limit] = &[Limit::AddressSpace, Limit::Data];

impl Limit {
    /// Its soft value, in bytes or processes, unless it is unlimited.
    pub fn get(self) -> Option<u64> {
        let resource = match self {
            Self::AddressSpace => Resource::As,
            Self::Data => Resource::Data,
            Self::FileSize => Resource::Fsize,
            Self::Processes => Resource::Nproc,
        };
        getrlimit(resource).current
    }
}

/// Prints as `` (`ulimit -v` allows 1024 KiB)`` for each of the limits that is set, to follow an error's text.
#[derive(Clone, Copy, Debug)]
pub struct InForce(pub &'static [Limit]);

impl fmt::Display for InForce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&limit| match (limit, limit.get()) {
            (_, None) => Ok(()),
            (Limit::AddressSpace, Some(bytes)) => write!(f, " (`ulimit -v` allows {} KiB)", bytes >> 10),
            (Limit::Data, Some(bytes)) => write!(f, " (`ulimit -d` allows {} KiB)", bytes >> 10),
            (Limit::FileSize, Some(bytes)) => write!(f, " (`ulimit -f` allows {} KiB)", bytes >> 10),
            (Limit::Processes, Some(count)) => write!(f, " (`ulimit -u` allows {count} threads)"),
        })
    }
}

/// Adds to `error` those of `limits` that are set.
pub fn name_in(error: impl Into<io::Error>, limits: &'static [Limit]) -> io::Error {
    let error = error.into();
    io::Error::new(error.kind(), format!("{error}{}", InForce(limits)))
}

/// The system's allocator, which names the limits on memory before a failed allocation aborts the process.
pub struct Allocator;

impl Allocator {
    /// A larger allocation that fails is most likely for the program's data, and so gives `MPI_ERR_NO_MEM` instead.
    const LARGEST_INTERNAL: usize = 16 << 20;

    #[inline(always)]
    fn checked(memory: *mut u8, size: usize) -> *mut u8 {
        if memory.is_null() {
            Self::report(size);
        }
        memory
    }

    #[cold]
    fn report(size: usize) {
        static REPORTED: AtomicBool = AtomicBool::new(false);
        let is_limited = MEMORY.iter().any(|limit| limit.get().is_some());
        if size <= Self::LARGEST_INTERNAL && is_limited && !REPORTED.swap(true, Relaxed) {
            // Nothing here may allocate, and one write keeps the line whole among other ranks' lines.
            let mut line = io::Cursor::new([0; 200]);
            let _ = writeln!(line, "tutti: this process is out of memory{}", InForce(MEMORY));
            let _ = io::stderr().write_all(&line.get_ref()[..line.position() as usize]);
        }
    }
}

// SAFETY: every call goes to the system's allocator unchanged, and its result comes back unchanged.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        Self::checked(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        Self::checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        Self::checked(unsafe { System.realloc(memory, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}
