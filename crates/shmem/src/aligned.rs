//! Mapping the heap at a multiple of its own length, so that an aligned offset is an aligned address on every PE.

use std::io;

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use tutti_os::memory::SharedMemory;

/// A mapping that starts at a chosen multiple.
pub struct AlignedMapping {
    pub start: usize,
    len: usize,
}

impl AlignedMapping {
    /// Maps `len` bytes of a `file` from its offset, or else new private memory. All sizes are whole pages.
    pub fn new(file: Option<(&SharedMemory, usize)>, len: usize, alignment: usize) -> io::Result<Self> {
        let (access, private) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address.
        let room =
            unsafe { mmap_anonymous(std::ptr::null_mut(), len + alignment, ProtFlags::empty(), private) }?;
        let mapping = Self { start: room.addr().next_multiple_of(alignment), len };
        let (start, before) = (mapping.start as *mut _, mapping.start - room.addr());
        // SAFETY: every range lies within the room that was just reserved, which nothing else uses.
        unsafe {
            if before > 0 {
                munmap(room, before)?;
            }
            munmap((mapping.start + len) as *mut _, alignment - before)?;
            match file {
                Some((file, offset)) => {
                    mmap(start, len, access, MapFlags::SHARED | MapFlags::FIXED, file, offset as u64)
                }
                None => mmap_anonymous(start, len, access, private | MapFlags::FIXED),
            }?;
        }
        Ok(mapping)
    }
}

impl Drop for AlignedMapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range, and the heap in it has ended.
        let _ = unsafe { munmap(self.start as *mut _, self.len) };
    }
}
