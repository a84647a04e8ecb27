//! What an operation can be given: buffers whose items stay where they are when the buffer itself is moved.

#[cfg(feature = "ndarray")]
mod arrays;
mod device;
mod slices;

pub use device::{Device, DeviceBuffer, DeviceBufferMut};
pub use slices::{Source, Target};
use tutti_datatype::Datatype;
use tutti_engine::{Buf, Result};

use crate::Data;
use crate::data::{buf, datatype};
use crate::sealed::Sealed;

/// What the methods of [`Start`](crate::Start) can send from: a [`Source`], a [`Device`], or with the feature `ndarray`,
/// an `Array`, a reference to one, or a view.
///
/// An array's items travel in its logical order, with the last index changing fastest, whatever its strides are.
#[cfg_attr(feature = "ndarray", doc = include_str!("arrays.md"))]
#[diagnostic::on_unimplemented(message = "`{Self}` is no buffer that MPI can send from")]
pub trait Readable: Send + Sealed {
    /// The type of the items.
    type Item: Data;

    #[doc(hidden)]
    fn region(&self) -> Region;
}

/// What the methods of [`Start`](crate::Start) can receive into: each [`Readable`] that is owned or borrowed mutably.
#[diagnostic::on_unimplemented(message = "`{Self}` is no buffer that MPI can receive into")]
pub trait Writable: Readable {
    #[doc(hidden)]
    fn region_mut(&mut self) -> Region;
}

/// Where the items of a buffer are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    first: *mut u8,
    pub(crate) len: usize,
    layout: Layout,
}

// SAFETY: it only describes memory.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Layout {
    Host,
    Device,
    /// In host memory, with a length and a stride in items for each axis.
    #[cfg_attr(not(feature = "ndarray"), expect(dead_code))]
    Strided(Vec<(usize, isize)>),
}

impl Region {
    pub(crate) const EMPTY: Self = Self { first: std::ptr::dangling_mut(), len: 0, layout: Layout::Host };

    #[inline(always)]
    fn of_slice<T>(items: *const [T]) -> Self {
        Self { first: items.cast_mut().cast(), len: items.len(), layout: Layout::Host }
    }

    /// # Safety
    /// It must be a region of `T`s, and they must be kept as [`Buf::new`] says.
    #[inline(always)]
    pub(crate) unsafe fn buf<T: Data>(&self) -> Result<Buf> {
        // SAFETY: each arm describes only the region's items, which the caller keeps.
        unsafe {
            Ok(match &self.layout {
                Layout::Host => buf(std::ptr::slice_from_raw_parts(self.first.cast::<T>(), self.len)),
                Layout::Device => {
                    device::require_driver(self.first)?;
                    Buf::new(self.first, self.len, &datatype::<T>())
                }
                Layout::Strided(axes) => {
                    Buf::new(self.first, 1, &strided(axes, datatype::<T>(), size_of::<T>())?)
                }
            })
        }
    }
}

fn strided(axes: &[(usize, isize)], item: Datatype, item_size: usize) -> tutti_datatype::Result<Datatype> {
    axes.iter().rev().try_fold(item, |inner, &(len, stride)| {
        Datatype::hvector(len as i64, 1, stride as i64 * item_size as i64, &inner)
    })
}
