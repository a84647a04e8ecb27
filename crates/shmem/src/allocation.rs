//! The collective calls that allocate symmetric memory. An address of 0 is C's null pointer.

use tutti_datatype::Builtin;
use tutti_engine::{Error, Result, error};
use tutti_os::sync::lock;
use tutti_params::Value;

use crate::Pe;

impl Pe {
    /// `shmem_malloc` and `shmem_align`.
    pub fn allocate(&self, len: usize, alignment: usize) -> Result<usize> {
        if len == 0 {
            return Ok(0);
        }
        if !alignment.is_power_of_two() {
            return Err(error!(Arg, "alignment is {alignment}, which is not a power of two"));
        }
        let (len, alignment) = self.agree(len, alignment)?;
        let offset =
            (alignment <= self.memory.alignment).then(|| lock(&self.heap).allocate(len, alignment)).flatten();
        Ok(self.address_or_warning(offset))
    }

    /// `shmem_calloc`.
    pub fn allocate_zeroed(&self, len: usize) -> Result<usize> {
        let address = self.allocate(len, 1)?;
        if address != 0 {
            // SAFETY: the block is new, and that long.
            unsafe { (address as *mut u8).write_bytes(0, len) };
            self.barrier_all()?;
        }
        Ok(address)
    }

    /// `shmem_realloc`.
    pub fn reallocate(&self, address: usize, len: usize) -> Result<usize> {
        if address == 0 || len == 0 {
            return self.free(address).and_then(|()| self.allocate(len, 1));
        }
        let (offset, old_len) = self.block(address)?;
        let (len, _) = self.agree(len, 1)?;
        let offset = lock(&self.heap).resize(offset, len);
        let moved = self.address_or_warning(offset);
        if moved != 0 && moved != address {
            // SAFETY: both blocks are in the heap, and no PE accesses either between the two barriers.
            unsafe { (address as *const u8).copy_to(moved as *mut u8, old_len.min(len)) };
        }
        self.barrier_all().map(|()| moved)
    }

    /// `shmem_free`.
    pub fn free(&self, address: usize) -> Result<()> {
        if address != 0 {
            let (offset, _) = self.block(address)?;
            self.barrier_all()?;
            lock(&self.heap).release(offset);
        }
        Ok(())
    }

    /// The offset and length of the block at `address`.
    fn block(&self, address: usize) -> Result<(usize, usize)> {
        let offset = address.wrapping_sub(self.memory.areas[0].start);
        let refusal = || -> Error {
            error!(Base, "ptr is {address:#x}, which did not come from shmem_malloc, or has been freed")
        };
        lock(&self.heap).block(offset).map(|len| (offset, len)).ok_or_else(refusal)
    }

    /// A barrier that gives the greatest of the PEs' lengths and alignments, so that the heaps stay alike even if
    /// those differ.
    fn agree(&self, len: usize, alignment: usize) -> Result<(usize, usize)> {
        self.quiet()?;
        let len = i64::try_from(len).unwrap_or(i64::MAX);
        let requests = [len, -len, alignment.ilog2().into()];
        let [most, least, log] =
            self.engine().block_on(self.comm.allreduce_integers(requests, Builtin::Max))?;
        if most != -least {
            self.warn(
                "the PEs ask for different sizes in one allocation of symmetric memory, which OpenSHMEM does not \
                 allow; each gets the greatest",
            );
        }
        Ok((most as usize, 1 << log))
    }

    fn address_or_warning(&self, offset: Option<usize>) -> usize {
        let heap = &self.memory.areas[0];
        if offset.is_none() {
            self.warn(&format!(
                "an allocation does not fit in the symmetric heap of {}, and gives NULL; to make the heap larger, set \
                 SHMEM_SYMMETRIC_SIZE",
                Value::Size(heap.len)
            ));
        }
        offset.map_or(0, |offset| heap.start + offset)
    }
}
