//! Buffers in CUDA or HIP memory.

use tutti_engine::{Result, error};

use super::{Layout, Readable, Region, Writable};
use crate::Data;
use crate::sealed::Sealed;

/// Items that lie side by side in CUDA or HIP memory. Implement it for the allocations of your GPU crate, and pass them
/// in a [`Device`].
///
/// # Safety
/// [`address`](Self::address) must be that of [`count`](Self::count) items. They must stay there, and nothing but MPI
/// may write them, for as long as the value is borrowed or is only moved. So kernels that write them must be over when
/// `address` returns.
pub unsafe trait DeviceBuffer: Send + Sync {
    /// The type of the items.
    type Item: Data;

    /// The device pointer to the first item.
    fn address(&self) -> *const Self::Item;

    /// How many items there are.
    fn count(&self) -> usize;
}

/// A [`DeviceBuffer`] that can be received into.
///
/// # Safety
/// Nothing else may use the items for as long as the value is borrowed mutably or is only moved.
pub unsafe trait DeviceBufferMut: DeviceBuffer {}

// SAFETY: the borrow keeps the buffer as it is.
unsafe impl<D: DeviceBuffer> DeviceBuffer for &D {
    type Item = D::Item;

    fn address(&self) -> *const D::Item {
        D::address(self)
    }

    fn count(&self) -> usize {
        D::count(self)
    }
}

// SAFETY: as above.
unsafe impl<D: DeviceBuffer> DeviceBuffer for &mut D {
    type Item = D::Item;

    fn address(&self) -> *const D::Item {
        D::address(self)
    }

    fn count(&self) -> usize {
        D::count(self)
    }
}

// SAFETY: the borrow is the only way to the buffer.
unsafe impl<D: DeviceBufferMut> DeviceBufferMut for &mut D {}

/// A [`DeviceBuffer`], or a reference to one, as the methods of [`Start`](crate::Start) take it.
///
/// ```
/// use tutti_mpi::{Comm, Device, DeviceBufferMut, Result, op::Sum};
///
/// fn add_up(world: &Comm, gradients: &mut impl DeviceBufferMut<Item = f32>) -> Result<()> {
///     world.blocking().allreduce(Device(gradients), Sum).map(drop)
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Device<D>(pub D);

impl<D: DeviceBuffer> Sealed for Device<D> {}

impl<D: DeviceBuffer> Readable for Device<D> {
    type Item = D::Item;

    fn region(&self) -> Region {
        Region { first: self.0.address().cast_mut().cast(), len: self.0.count(), layout: Layout::Device }
    }
}

impl<D: DeviceBufferMut> Writable for Device<D> {
    fn region_mut(&mut self) -> Region {
        self.region()
    }
}

/// Fails unless a driver will be asked about `address`, which the processor would otherwise try to read.
pub fn require_driver(address: *const u8) -> Result<()> {
    tutti_gpu::look_for_drivers();
    match tutti_gpu::refusal(address) {
        Some(refusal) => Err(error!(Buffer, "the buffer {refusal}")),
        None if tutti_gpu::is_active() => Ok(()),
        None => Err(error!(
            Buffer,
            "the buffer is a `Device`, but the program has loaded no CUDA or HIP driver, or \
             mpi_assert_memory_alloc_kinds rules such memory out"
        )),
    }
}
