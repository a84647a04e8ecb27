//! Showing AddressSanitizer the bytes that the library moves.
//!
//! It checks only instrumented code and some functions of the C library. Tutti's copy loops, a peer's cross-memory
//! copy and a network card all pass it by. So in a process that has it, no datatype has a
//! [`direct_span`](Datatype::direct_span). Every user buffer is then handled as if it had gaps, by `pack` and `unpack`,
//! which check exactly the bytes that they are about to move. Other processes test nothing new on their short paths.

use crate::{Datatype, Predefined};

/// Whether memory is about to be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It is read.
    Read,
    /// It is written.
    Write,
}

/// Takes an address and a length. It ends the process, unless the user has asked the sanitizer to go on.
type Report = unsafe extern "C" fn(usize, usize);

/// The sanitizer's functions, or nulls.
#[repr(C)]
struct Runtime {
    /// Gives the first bad address of a range, or 0.
    first_poisoned: Option<unsafe extern "C" fn(usize, usize) -> usize>,
    report_read: Option<Report>,
    report_write: Option<Report>,
}

// Stable Rust has no weak symbols. Unlike `dlsym`, they also make a program that has the sanitizer linked statically
// export these functions.
std::arch::global_asm!(
    ".weak __asan_region_is_poisoned, __asan_report_load_n_noabort, __asan_report_store_n_noabort",
    ".pushsection .data.rel.ro.tutti_sanitizer, \"aw\"",
    ".balign 8",
    ".globl TUTTI_SANITIZER",
    ".hidden TUTTI_SANITIZER",
    "TUTTI_SANITIZER:",
    ".quad __asan_region_is_poisoned, __asan_report_load_n_noabort, __asan_report_store_n_noabort",
    ".popsection",
);

unsafe extern "C" {
    // Only the loader writes it, before any code runs.
    safe static TUTTI_SANITIZER: Runtime;
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        for named in Predefined::ALL.iter().filter(|_| is_present()) {
            // SAFETY: constructors run before anything can use a datatype.
            unsafe { named.datatype().inner().forbid_direct_access() };
        }
    }
    on_load
};

/// Whether this process has AddressSanitizer.
#[inline]
pub fn is_present() -> bool {
    TUTTI_SANITIZER.first_poisoned.is_some()
}

/// Has the sanitizer, if there is one, report any of `len` bytes at `start` that the program may not use. Returns
/// whether all are good.
pub fn check_bytes(start: *const u8, len: usize, access: Access) -> bool {
    let Runtime { first_poisoned, report_read, report_write } = TUTTI_SANITIZER;
    let report = if access == Access::Read { report_read } else { report_write };
    let Some((first_poisoned, report)) = first_poisoned.zip(report) else { return true };
    // SAFETY: both functions take any range, and read only the sanitizer's own records.
    unsafe {
        let bad = first_poisoned(start.addr(), len);
        if bad != 0 {
            report(bad, start.addr().wrapping_add(len).wrapping_sub(bad));
        }
        bad == 0
    }
}

impl Datatype {
    /// [`check_bytes`] for bytes `offset..offset + len` of the packed stream of `count` items at `base`.
    #[inline]
    pub fn check_memory(&self, base: *const u8, count: usize, offset: usize, len: usize, access: Access) {
        if is_present() {
            self.check_segments(base, count, offset, len, access);
        }
    }

    #[cold]
    #[inline(never)]
    fn check_segments(&self, base: *const u8, count: usize, offset: usize, mut left: usize, access: Access) {
        for (start, len) in self.segments(count, offset) {
            let len = len.min(left);
            left -= len;
            if !check_bytes(base.wrapping_offset(start), len, access) || left == 0 {
                break;
            }
        }
    }
}
