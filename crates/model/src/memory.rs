//! The memory of a modelled job. Payloads have addresses and no memory. Collective buffers are real, since the ranks
//! read each other's flags there, but their data is never touched.

use std::cell::Cell;
use std::io;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use tutti_engine::Buf;
use tutti_transport::sm::coll_area::Mapped;
use tutti_transport::sm::coll_buffer::CollBuffers;

/// Hands out addresses at which no process can have memory, so that any use of them is a fault.
#[derive(Default)]
pub struct Nowhere(Cell<usize>);

impl Nowhere {
    const START: usize = 1 << 62;

    pub fn buf(&self, len: usize) -> Buf {
        let offset = self.0.replace(self.0.get() + len.next_multiple_of(64) + 64);
        // SAFETY: under a model the engine reads and writes no payload.
        unsafe { Buf::bytes(std::ptr::without_provenance(Self::START + offset), len) }
    }

    pub fn has(address: *const u8) -> bool {
        address.addr() >= Self::START
    }
}

/// The collective buffers of all ranks.
pub struct Areas(*mut [CollBuffers]);

impl Areas {
    pub fn new(ranks: usize) -> io::Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), ranks * size_of::<CollBuffers>(), access, flags) }?;
        Ok(Self(std::ptr::slice_from_raw_parts_mut(start.cast(), ranks)))
    }

    pub fn of(&self, rank: u32) -> Mapped {
        // SAFETY: all zeros is their first state, and a job drops its ranks before this.
        Mapped::modelled(unsafe { &(*self.0)[rank as usize] })
    }

    /// The rank in whose buffers `address` lies.
    pub fn owner(&self, address: *const u8) -> Option<u32> {
        let rank = address.addr().wrapping_sub(self.0.addr()) / size_of::<CollBuffers>();
        (rank < self.0.len()).then_some(rank as u32)
    }
}

impl Drop for Areas {
    fn drop(&mut self) {
        // SAFETY: this value owns the range, and nothing refers to it any more.
        let _ = unsafe { munmap(self.0.cast(), self.0.len() * size_of::<CollBuffers>()) };
    }
}
