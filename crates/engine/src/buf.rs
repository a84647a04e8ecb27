//! The memory that a message is sent from or received into.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use tutti_datatype::Datatype;
use tutti_transport::remote::{MemoryKind, Span};
use tutti_transport::{Payload, copy};

use crate::{Result, error};

/// A stream of packed bytes, and where in memory each of them lies.
///
/// Making one is the unsafe step: it promises that the memory stays valid for whatever the buffer, or a part or
/// clone of it, is used for, until that operation is complete. The operations themselves are then safe.
#[derive(Clone)]
pub struct Buf {
    base: *mut u8,
    len: usize,
    /// For scattered memory: its type, and how much of the stream from `base` comes before this buffer.
    scattered: Option<(Datatype, usize)>,
}

// SAFETY: the promise made at construction holds whichever thread does the copying.
unsafe impl Send for Buf {}
// SAFETY: as above.
unsafe impl Sync for Buf {}

impl Buf {
    /// No bytes.
    pub const EMPTY: Self = Self { base: std::ptr::dangling_mut(), len: 0, scattered: None };

    /// `count` items of `datatype` at `base`.
    ///
    /// # Safety
    /// Until every operation on the result is complete, those items must stay readable, and if it is received
    /// into, writable and used by nothing else.
    #[inline(always)]
    pub unsafe fn new(base: *const u8, count: usize, datatype: &Datatype) -> Self {
        match datatype.direct_span(count) {
            Some((offset, len)) => {
                Self { base: base.cast_mut().wrapping_offset(offset), len, scattered: None }
            }
            None => Self {
                base: base.cast_mut(),
                len: count.saturating_mul(datatype.size()),
                scattered: Some((datatype.clone(), 0)),
            },
        }
    }

    /// `len` bytes at `start`.
    ///
    /// # Safety
    /// As for [`Buf::new`].
    #[inline(always)]
    pub unsafe fn bytes(start: *const u8, len: usize) -> Self {
        Self { base: start.cast_mut(), len, scattered: None }
    }

    /// The length of the packed stream.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Where the bytes are, if they are in one piece.
    #[inline(always)]
    pub fn address(&self) -> Option<*mut u8> {
        self.scattered.is_none().then_some(self.base)
    }

    /// What kind of memory it is.
    #[inline(always)]
    pub fn kind(&self) -> MemoryKind {
        MemoryKind::Host
    }

    /// The bytes as a transport may register them, if they are in one piece.
    #[inline]
    pub fn span(&self) -> Option<Span> {
        Some(Span { start: self.address()?, len: self.len, kind: self.kind() })
    }

    /// Where the bytes are if they are in one piece, even under AddressSanitizer, which withholds their
    /// [`address`](Self::address). It is only for telling whether two buffers are the same memory.
    #[inline(always)]
    pub fn location(&self) -> Option<usize> {
        let Some((datatype, skip)) = &self.scattered else { return Some(self.base.addr()) };
        let (offset, _) = datatype.contiguous_span((skip + self.len).div_ceil(datatype.size().max(1)))?;
        Some(self.base.addr().wrapping_add_signed(offset).wrapping_add(*skip))
    }

    /// `len` bytes of the packed stream, from `offset`.
    #[inline]
    pub fn part(&self, offset: usize, len: usize) -> Self {
        self.check(offset, len);
        match &self.scattered {
            None => Self { base: self.base.wrapping_add(offset), len, scattered: None },
            Some((datatype, skip)) => {
                Self { base: self.base, len, scattered: Some((datatype.clone(), skip + offset)) }
            }
        }
    }

    #[inline(always)]
    fn check(&self, offset: usize, len: usize) {
        assert!(len <= self.len && offset <= self.len - len, "a range lies outside its buffer");
    }

    /// Packs `len` bytes of the stream, from `offset`, to `out`.
    ///
    /// # Safety
    /// `out` must be writable for `len` bytes, apart from this buffer.
    #[inline]
    pub unsafe fn read(&self, offset: usize, out: *mut u8, len: usize) {
        self.check(offset, len);
        // SAFETY: the range is within the stream, which the buffer's maker vouched for.
        unsafe {
            match &self.scattered {
                None => copy::cached(self.base.wrapping_add(offset), out, len),
                Some(_) if len == 0 => {}
                Some((datatype, skip)) => {
                    datatype.pack(
                        self.base,
                        (skip + self.len).div_ceil(datatype.size()),
                        skip + offset,
                        out,
                        len,
                    );
                }
            }
        }
    }

    /// Unpacks `len` bytes at `from` into the stream at `offset`.
    #[inline(always)]
    unsafe fn write_raw(&self, offset: usize, from: *const u8, len: usize) {
        // SAFETY: the caller vouches for the range and for `from`, and the buffer's maker for the stream.
        unsafe {
            match &self.scattered {
                None => copy::cached(from, self.base.wrapping_add(offset), len),
                Some(_) if len == 0 => {}
                Some((datatype, skip)) => {
                    datatype.unpack(
                        self.base,
                        (skip + self.len).div_ceil(datatype.size()),
                        skip + offset,
                        from,
                        len,
                    );
                }
            }
        }
    }

    /// Unpacks `bytes` into the stream at `offset`. What does not fit is dropped.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the length is cut to what both the slice and the stream hold.
        unsafe { self.write_raw(offset, bytes.as_ptr(), bytes.len().min(self.len.saturating_sub(offset))) }
    }

    /// As [`Buf::write`], but past the caches where it can.
    pub(crate) fn write_uncached(&self, offset: usize, bytes: &[u8]) {
        match self.address().filter(|_| offset + bytes.len() <= self.len) {
            // SAFETY: the range lies within the stream, which the buffer's maker vouched for.
            Some(start) => unsafe { copy::streaming(bytes.as_ptr(), start.add(offset), bytes.len()) },
            None => self.write(offset, bytes),
        }
    }

    /// Copies the stream of `source`, or as much as fits, into this buffer, with which it must not overlap.
    pub fn copy_from(&self, source: &Self) {
        const STEP: usize = 8 << 10;
        let len = self.len.min(source.len);
        // SAFETY: every range is within `len`, which both streams hold, and `staging` holds each step.
        unsafe {
            match (source.address(), self.address()) {
                (Some(from), Some(to)) if from == to => {}
                (Some(from), _) => self.write_raw(0, from, len),
                (_, Some(to)) => source.read(0, to, len),
                _ => {
                    let mut staging = std::mem::MaybeUninit::<[u8; STEP]>::uninit();
                    for offset in (0..len).step_by(STEP) {
                        source.read(offset, staging.as_mut_ptr().cast(), STEP.min(len - offset));
                        self.write_raw(offset, staging.as_ptr().cast(), STEP.min(len - offset));
                    }
                }
            }
        }
    }

    /// Calls `send` with `len` bytes of the stream, from `offset`, as a frame's payload.
    #[inline]
    pub(crate) fn with_payload<R>(
        &self,
        offset: usize,
        len: usize,
        send: impl FnOnce(Payload<'_>) -> R,
    ) -> R {
        self.check(offset, len);
        // SAFETY: a transport gives a packer room for the payload's length.
        let pack = |out| unsafe { self.read(offset, out, len) };
        // SAFETY: the range is within the stream, and `pack` writes `len` bytes.
        send(unsafe {
            match self.address() {
                Some(start) => Payload::raw(start.wrapping_add(offset), len),
                None => Payload::packed(len, &pack),
            }
        })
    }
}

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
