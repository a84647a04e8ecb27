//! The memory that a message is sent from or received into.

mod device;
mod scratch;

use tutti_datatype::{Datatype, sanitizer};
use tutti_gpu::ReadAhead;
use tutti_transport::remote::{MemoryKind, Span};
use tutti_transport::{Payload, copy};

pub use device::{DeviceKernel, HostCopy};
pub use scratch::Scratch;

/// A stream of packed bytes, and where in memory each of them lies.
///
/// Making one is the unsafe step: it promises that the memory stays valid for whatever the buffer, or a part or
/// clone of it, is used for, until that operation is complete. The operations themselves are then safe.
#[derive(Clone)]
pub struct Buf {
    base: *mut u8,
    len: usize,
    /// For scattered memory: its type, and how much of the stream from `base` comes before this buffer. Memory on
    /// a GPU counts as scattered, and has its place in the high bits of that number: see [`device`].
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
            // SAFETY: the promise is the same.
            None => unsafe { Self::without_direct_span(base, count, datatype, true) },
        }
    }

    /// As [`Buf::new`], for items that have no [`Datatype::direct_span`]. Unless they `may_be_on_device`, no driver is
    /// asked about them.
    ///
    /// # Safety
    /// As for [`Buf::new`].
    #[inline(never)]
    pub unsafe fn without_direct_span(
        base: *const u8,
        count: usize,
        datatype: &Datatype,
        may_be_on_device: bool,
    ) -> Self {
        let (base, len) = (base.cast_mut(), count.saturating_mul(datatype.size()));
        let mut skip = 0;
        if tutti_gpu::is_active() {
            let first = base.wrapping_offset(datatype.true_lb());
            match (may_be_on_device && len > 0).then(|| tutti_gpu::locate(first)).flatten() {
                Some(place) => skip = device::mark(place),
                None if let Some((offset, _)) =
                    datatype.contiguous_span(count).filter(|_| !sanitizer::is_present()) =>
                {
                    return Self { base: base.wrapping_offset(offset), len, scattered: None };
                }
                None => {}
            }
        }
        Self { base, len, scattered: Some((datatype.clone(), skip)) }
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

    /// Where the bytes are, if they are in one piece that the processor may use.
    #[inline(always)]
    pub fn address(&self) -> Option<*mut u8> {
        self.scattered.is_none().then_some(self.base)
    }

    /// The bytes as a transport may register them, if they are in one piece.
    #[inline]
    pub fn span(&self) -> Option<Span> {
        match self.address() {
            Some(start) => Some(Span { start, len: self.len, kind: MemoryKind::Host }),
            None => self.span_on_device(),
        }
    }

    /// Where the bytes are if they are in one piece, even on a GPU or under AddressSanitizer, where they have no
    /// [`address`](Self::address). It is only for telling whether two buffers are the same memory.
    #[inline(always)]
    pub fn location(&self) -> Option<usize> {
        let Some((datatype, skip)) = &self.scattered else { return Some(self.base.addr()) };
        let skip = device::unmarked(*skip);
        let (offset, _) = datatype.contiguous_span((skip + self.len).div_ceil(datatype.size().max(1)))?;
        Some(self.base.addr().wrapping_add_signed(offset).wrapping_add(skip))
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
                Some(_) if self.is_on_device() => self.read_device(offset, out, len),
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
                Some(_) if self.is_on_device() => self.write_device(offset, from, len),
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
    #[inline]
    pub fn copy_from(&self, source: &Self) {
        crate::sim::if_modelled!(model => return model.copy_between(source, self));
        match source.address().zip(self.address()) {
            // SAFETY: both streams are in one piece, and hold the shorter one's length.
            Some((from, to)) if from != to => unsafe { self.write_raw(0, from, self.len.min(source.len)) },
            Some(_) => {}
            None => self.copy_scattered(source),
        }
    }

    /// Copies `len` bytes from `from` in the stream of `source`, or as many as fit, to `offset` in this one. The two must
    /// not overlap.
    #[inline(always)]
    pub(crate) fn copy_range(&self, offset: usize, source: &Self, from: usize, len: usize) {
        #[inline(never)]
        fn by_parts(to: &Buf, offset: usize, source: &Buf, from: usize, len: usize) {
            to.part(offset.min(to.len), len).copy_from(&source.part(from, len));
        }

        let len = len.min(self.len.saturating_sub(offset));
        crate::sim::if_modelled!(_ => return by_parts(self, offset, source, from, len));
        source.check(from, len);
        match source.address().zip(self.address()) {
            // SAFETY: both streams are in one piece, and hold their ranges.
            Some((start, to)) => unsafe {
                copy::cached(start.wrapping_add(from), to.wrapping_add(offset), len)
            },
            None => by_parts(self, offset, source, from, len),
        }
    }

    #[inline(never)]
    fn copy_scattered(&self, source: &Self) {
        const STEP: usize = 8 << 10;
        let len = self.len.min(source.len);
        // SAFETY: every range is within `len`, which both streams hold, and `staging` holds each step.
        unsafe {
            match (source.address(), self.address()) {
                (Some(from), _) => self.write_raw(0, from, len),
                (_, Some(to)) => source.read(0, to, len),
                _ if self.is_on_device() || source.is_on_device() => self.copy_with_device(source, len),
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

    /// As [`Buf::with_payload`], for one frame after another. `ahead` keeps the pipeline, if this is on a device.
    #[inline]
    pub(crate) fn with_next_payload<R>(
        &self,
        ahead: &mut Option<Box<ReadAhead>>,
        (offset, len): (usize, usize),
        send: impl FnOnce(Payload<'_>) -> R,
    ) -> R {
        self.check(offset, len);
        let ahead = std::cell::Cell::from_mut(ahead);
        // SAFETY: a transport gives a packer room for the payload's length.
        let pack = |out| unsafe { self.read_ahead(ahead, offset, out, len) };
        // SAFETY: the range is within the stream, and `pack` writes `len` bytes.
        send(unsafe { self.payload(offset, len, &pack) })
    }

    /// # Safety
    /// The range must be within the stream, and `pack` must write it.
    #[inline(always)]
    unsafe fn payload<'a>(&self, offset: usize, len: usize, pack: &'a dyn Fn(*mut u8)) -> Payload<'a> {
        // SAFETY: the contract is the same.
        unsafe {
            match self.address() {
                Some(start) => Payload::raw(start.wrapping_add(offset), len),
                None => Payload::packed(len, pack),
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
        send(unsafe { self.payload(offset, len, &pack) })
    }
}
