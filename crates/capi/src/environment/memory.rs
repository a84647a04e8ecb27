//! Kinds of memory. Every transport works on ordinary memory, so `MPI_Alloc_mem` is the C library's.

use tutti_engine::{Result, error};
use tutti_gpu::Vendor;

use crate::abi::Word;
use crate::arguments::Address;
use crate::info::{Hints, configure_gpus};

const CACHE_LINE: usize = 64;

/// The values of `MPIX_GPU_SUPPORT_CUDA`, `_ZE` and `_HIP`.
const GPU_TYPES: [Option<Vendor>; 3] = [Some(Vendor::Cuda), None, Some(Vendor::Hip)];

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

fn is_supported(vendor: Vendor) -> Word {
    configure_gpus();
    tutti_gpu::is_supported(vendor).into()
}

/// `MPIX_Query_cuda_support`.
pub fn query_cuda_support() -> Word {
    is_supported(Vendor::Cuda)
}

/// `MPIX_Query_hip_support` and `MPIX_Query_rocm_support`.
pub fn query_hip_support() -> Word {
    is_supported(Vendor::Hip)
}

/// `MPIX_Query_ze_support`.
pub fn query_ze_support() -> Word {
    false.into()
}

/// `MPIX_GPU_query_support`.
pub fn gpu_query_support(gpu_type: usize) -> Result<Word> {
    let vendor = GPU_TYPES
        .get(gpu_type)
        .ok_or_else(|| error!(Arg, "gpu_type is {gpu_type}, which is no MPIX_GPU_SUPPORT_ constant"))?;
    Ok(vendor.map_or(0, is_supported))
}
