//! Kinds of memory. Every transport works on ordinary memory, so `MPI_Alloc_mem` is the C library's.

use tutti_engine::{Result, error};

use crate::abi::Word;
use crate::arguments::Address;
use crate::info::Hints;

const CACHE_LINE: usize = 64;

/// `MPI_Alloc_mem`.
pub fn alloc_mem(size: usize, info: Hints) -> Result<Address> {
    let wanted = info.get("mpi_minimum_memory_alignment").and_then(|text| text.parse::<usize>().ok());
    let alignment = wanted.filter(|bytes| bytes.is_power_of_two()).unwrap_or(0).max(CACHE_LINE);
    let mut start = std::ptr::null_mut();
    // SAFETY: the alignment is a power of two and a multiple of a pointer's size.
    match unsafe { libc::posix_memalign(&mut start, alignment, size.max(1)) } {
        0 => Ok(Address(start as Word)),
        _ => Err(error!(NoMem, "size is {size}, and that much memory cannot be allocated")),
    }
}

/// `MPI_Free_mem`.
pub fn free_mem(base: Address) -> Result<()> {
    // SAFETY: the user promises that it came from `MPI_Alloc_mem`.
    unsafe { libc::free(base.pointer().cast()) };
    Ok(())
}

/// `MPIX_Query_cuda_support` and its kin. Tutti takes no GPU memory, so a program has to stage its buffers.
pub fn query_gpu_support() -> Word {
    false.into()
}

/// `MPIX_GPU_query_support`.
pub fn gpu_query_support() -> Result<Word> {
    Ok(query_gpu_support())
}
