//! Memory of Tutti's own that a card may pin.

use std::ptr::null_mut;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use tutti_os::limits::{InForce, MEMORY};

use super::endpoint::{Endpoint, MemoryRegion};
use super::operations::Local;
use super::sys;
use crate::remote::{MemoryKind, Span};
use crate::{Error, Result};

/// Whole pages that no child inherits, so that a fork cannot move them from under the card.
pub struct Pages {
    start: *mut u8,
    len: usize,
    pub registration: Option<MemoryRegion>,
}

impl Pages {
    /// Maps `len` bytes, and registers them with `endpoint` if there is one.
    ///
    /// # Safety
    /// They must be dropped before `endpoint` is.
    pub unsafe fn new(endpoint: Option<&Endpoint>, len: usize) -> Result<Self> {
        // SAFETY: the mapping is new, and outlives its registration.
        unsafe {
            let start =
                mm::mmap_anonymous(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
                    .map_err(|error| Error(format!("cannot map {len} bytes: {error}{}", InForce(MEMORY))))?;
            let _ = mm::madvise(start, len, Advice::LinuxDontFork);
            let mut pages = Self { start: start.cast(), len, registration: None };
            if let Some(endpoint) = endpoint {
                let span = Span { start: pages.start, len, kind: MemoryKind::Host };
                let registered = endpoint.register(span, sys::SEND | sys::RECV | sys::READ | sys::WRITE);
                pages.registration =
                    Some(registered.map_err(|error| Error(format!("{error} (see `ulimit -l`)")))?);
            }
            Ok(pages)
        }
    }

    /// `len` bytes from `offset`.
    #[inline]
    pub fn part(&self, offset: usize, len: usize) -> Local {
        assert!(offset + len <= self.len);
        Local {
            start: self.start.wrapping_add(offset),
            len,
            desc: self.registration.as_ref().map_or(null_mut(), |it| it.mem_desc),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.registration = None;
        // SAFETY: this is the whole mapping, and whoever gave it to an operation has waited for the end of that.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}
