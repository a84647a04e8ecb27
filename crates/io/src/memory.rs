//! The memory side of an access.

use std::sync::Arc;

use tutti_datatype::Datatype;
use tutti_engine::{Buf, Result, Scratch, error};

/// Typed memory that a file operation reads or fills.
#[derive(Clone)]
pub struct Memory {
    pub(crate) base: *mut u8,
    pub(crate) count: usize,
    pub(crate) datatype: Datatype,
    /// What keeps the memory alive, if it is the library's own.
    pub(crate) owner: Option<Arc<Scratch>>,
}

// SAFETY: whoever made it has lent the memory to the operation, whichever thread carries that out.
unsafe impl Send for Memory {}
// SAFETY: as for `Send`.
unsafe impl Sync for Memory {}

impl Memory {
    /// `count` items of `datatype` at `base`.
    ///
    /// # Safety
    /// Until the operation that is given this has completed, the items must stay readable and
    /// unchanged for a write, or writable and unused for a read.
    pub unsafe fn new(base: *mut u8, count: usize, datatype: Datatype) -> Self {
        Self { base, count, datatype, owner: None }
    }

    /// Uninitialised bytes.
    pub(crate) fn allocate(bytes: usize) -> Result<Self> {
        let owner = Scratch::new(bytes)?;
        Ok(Self {
            base: owner.start(),
            count: bytes,
            datatype: Datatype::byte().clone(),
            owner: Some(Arc::new(owner)),
        })
    }

    /// One item of `datatype` in these bytes, which must hold it.
    pub(crate) fn typed(&self, datatype: &Datatype) -> Self {
        debug_assert!(
            datatype.true_lb() >= 0 && datatype.true_lb() + datatype.true_extent() <= self.count as isize
        );
        Self { base: self.base, count: 1, datatype: datatype.clone(), owner: self.owner.clone() }
    }

    /// The same memory for messages, which must be complete before the file operation is.
    pub(crate) fn buf(&self) -> Buf {
        // SAFETY: the memory is valid for as long as the file operation lasts.
        unsafe { Buf::new(self.base, self.count, &self.datatype) }
    }

    /// Where byte `offset` of the packed stream is, if the stream lies in host memory as it is.
    pub(crate) fn address_of(&self, offset: usize) -> Option<*mut u8> {
        Some(self.buf().address()?.wrapping_add(offset))
    }
}

/// Makes room for `bytes` in a vector that is used for its capacity alone.
pub(crate) fn reserve(room: &mut Vec<u8>, bytes: usize) -> Result<*mut u8> {
    room.try_reserve_exact(bytes)
        .map_err(|_| error!(NoMem, "no memory for a file buffer of {bytes} bytes"))?;
    Ok(room.as_mut_ptr())
}

/// Plain integers as a buffer.
///
/// # Safety
/// Any bytes must be a valid `T`, and `values` must outlive the operations on the result, unused.
pub(crate) unsafe fn plain<T: Copy>(values: &mut [T]) -> Buf {
    // SAFETY: the caller keeps the values alive and leaves them alone.
    unsafe { Buf::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
}
