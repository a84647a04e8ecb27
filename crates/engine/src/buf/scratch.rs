//! Host memory of the library's own.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use super::Buf;
use crate::{Result, error};

/// Uninitialised memory of the library's own, aligned for any type. Failing to get it is `MPI_ERR_NO_MEM`.
pub struct Scratch {
    start: NonNull<u8>,
    layout: Layout,
    len: usize,
}

// SAFETY: it owns its allocation, and hands out only raw pointers.
unsafe impl Send for Scratch {}
// SAFETY: as above.
unsafe impl Sync for Scratch {}

impl Scratch {
    /// Allocates `len` bytes.
    pub fn new(len: usize) -> Result<Self> {
        let allocate = |layout: Layout| {
            // SAFETY: the layout's size is not zero.
            NonNull::new(unsafe { alloc::alloc(layout) }).map(|start| Self { start, layout, len })
        };
        let layout = Layout::from_size_align(len.max(1), 16).ok();
        layout.and_then(allocate).ok_or_else(|| error!(NoMem, "cannot allocate {len} bytes"))
    }

    /// A packed copy of `source`.
    pub fn copy_of(source: &Buf) -> Result<Self> {
        let copy = Self::new(source.size())?;
        // SAFETY: the copy is new, and as long as the stream.
        unsafe { source.read(0, copy.start(), source.size()) };
        Ok(copy)
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// All of the memory.
    ///
    /// # Safety
    /// This must outlive every operation on the result. A [`Pending`](crate::Pending) that is declared after it
    /// sees to that.
    #[inline]
    pub unsafe fn buf(&self) -> Buf {
        // SAFETY: the caller vouches for the lifetime.
        unsafe { Buf::bytes(self.start(), self.len) }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start(), self.layout) }
    }
}
