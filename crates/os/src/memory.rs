//! Shared memory with no name: it is reached through a descriptor, and goes when its last user does.

use std::io::{self, Write};
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::limits::{self, InForce, Limit};

/// Has the kernel make the pages of a range now, which is several times quicker than a fault for each. It changes no
/// byte, and before Linux 5.14 it does nothing.
pub fn populate(start: *mut u8, len: usize) {
    let before = start.addr() % page_size();
    // SAFETY: the advice changes no contents, and the kernel checks the range.
    let _ = unsafe {
        rustix::mm::madvise(
            start.wrapping_sub(before).cast(),
            before + len,
            rustix::mm::Advice::LinuxPopulateWrite,
        )
    };
}

/// Gives the free pages of all the C allocator's arenas back to the kernel.
#[cold]
pub fn trim_heap() {
    // SAFETY: it takes no pointers, and touches only memory that is free.
    unsafe { libc::malloc_trim(0) };
}

/// The size of a page.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::SHRINK);

/// Zeroed memory that other processes can map. Only the pages that are touched cost anything.
#[derive(Debug)]
pub struct SharedMemory(OwnedFd);

impl SharedMemory {
    /// Makes `len` bytes. `label` shows in `/proc`, and need not be unique.
    pub fn new(label: &str, len: usize) -> io::Result<Self> {
        let memory = Self(memfd_create(label, MemfdFlags::CLOEXEC)?);
        memory.resize(len)?;
        Ok(memory)
    }

    /// A copy of `bytes` that nobody can change, for [`SharedMemory::map_sealed`].
    pub fn sealed(label: &str, bytes: &[u8]) -> io::Result<Self> {
        let memory = Self(memfd_create(label, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        memory.resize(bytes.len())?;
        let mut file = std::fs::File::from(memory.0);
        file.write_all(bytes)?;
        fcntl_add_seals(&file, SEALS)?;
        Ok(Self(file.into()))
    }

    /// Maps all of what [`SharedMemory::sealed`] made.
    pub fn map_sealed(&self) -> io::Result<Sealed> {
        if !fcntl_get_seals(&self.0)?.contains(SEALS) {
            return Err(io::Error::other("the shared memory is not sealed"));
        }
        // Kernels before 6.7 refuse any shared mapping of it. A private one that is never written shares the pages too.
        self.map_with(0, fstat(&self.0)?.st_size as usize, ProtFlags::READ, MapFlags::PRIVATE).map(Sealed)
    }

    /// Changes the length.
    pub fn resize(&self, len: usize) -> io::Result<()> {
        // The kernel would raise SIGXFSZ, which kills the process.
        if Limit::FileSize.get().is_some_and(|most| len as u64 > most) {
            let (size, limit) = (len.div_ceil(1024), InForce(&[Limit::FileSize]));
            let why = format!("{size} KiB of shared memory count as a file that is too large{limit}");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        Ok(ftruncate(&self.0, len as u64)?)
    }

    /// Maps `len` bytes from `offset`, a multiple of the page size.
    pub fn map(&self, offset: usize, len: usize) -> io::Result<Mapping> {
        let size = fstat(&self.0)?.st_size as usize;
        if offset.checked_add(len).is_none_or(|end| end > size) {
            return Err(io::Error::other("the shared memory is shorter than its owner said"));
        }
        self.map_with(offset, len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED)
    }

    fn map_with(&self, offset: usize, len: usize, access: ProtFlags, flags: MapFlags) -> io::Result<Mapping> {
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let start = unsafe { mmap(std::ptr::null_mut(), len, access, flags, &self.0, offset as u64) };
        let start = start.map_err(|error| limits::name_in(error, &[Limit::AddressSpace]))?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        #[cfg(loom)]
        crate::sync::note_mapping(start.as_ptr(), len, fstat(&self.0)?.st_ino, offset);
        Ok(Mapping { start, len })
    }
}

impl From<OwnedFd> for SharedMemory {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for SharedMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Part of a [`SharedMemory`], mapped for reading and writing.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping hands out only raw pointers, and may be unmapped from any thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// The first byte, which is page-aligned.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Gives the pages back to the kernel, so that they read as zeros in every process.
    ///
    /// # Safety
    /// Nothing may be using them.
    pub unsafe fn discard(&self) -> io::Result<()> {
        // SAFETY: this value owns the range, and the caller vouches that nobody relies on its contents.
        Ok(unsafe {
            rustix::mm::madvise(self.start.as_ptr().cast(), self.len, rustix::mm::Advice::LinuxRemove)
        }?)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range, and users of its pointers keep it alive.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// Bytes that several processes have mapped, and none can change.
pub struct Sealed(Mapping);

impl Deref for Sealed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is readable, and the seals keep every process from changing or shortening it.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr(), self.0.len) }
    }
}
