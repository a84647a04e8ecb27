//! Buffers on a GPU. They have no address, so every use of one comes to `read`, `write` or `copy_from`, and so here.
//!
//! So that a host buffer is no larger, the place is kept in the number of bytes skipped: the top bit says that there is
//! one, and the bits below it say which.

use std::cell::Cell;

use tutti_datatype::{Datatype, Kernel};
use tutti_gpu::{Items, Place, ReadAhead, Reduction, Room, Vendor, WriteBehind};
use tutti_transport::remote::{MemoryKind, Span};

use super::{Buf, Scratch};
use crate::Result;

const ON_DEVICE: usize = 1 << (usize::BITS - 1);
const PLACE_SHIFT: u32 = usize::BITS - 1 - Place::BITS;

pub(super) fn mark(place: Place) -> usize {
    ON_DEVICE | usize::from(place.to_bits()) << PLACE_SHIFT
}

#[inline]
pub(super) fn unmarked(skip: usize) -> usize {
    if skip & ON_DEVICE == 0 { skip } else { skip & ((1 << PLACE_SHIFT) - 1) }
}

impl Buf {
    /// Whether only a GPU's driver may touch the bytes.
    #[inline(always)]
    pub fn is_on_device(&self) -> bool {
        matches!(self.scattered, Some((_, skip)) if skip & ON_DEVICE != 0)
    }

    fn on_device(&self) -> Option<Items> {
        let (datatype, skip) = self.scattered.as_ref().filter(|_| self.is_on_device())?;
        let place = Place::from_bits(((skip & !ON_DEVICE) >> PLACE_SHIFT) as u16);
        // SAFETY: the driver gave the place, and the buffer's maker vouched for the bytes.
        Some(unsafe { Items::new(place, self.base, datatype, unmarked(*skip), self.len) })
    }

    fn items(&self) -> Items {
        self.on_device().expect("it is on a device")
    }

    /// What kind of memory it is.
    pub fn kind(&self) -> MemoryKind {
        match self.on_device().map(|items| items.place().number()) {
            None => MemoryKind::Host,
            Some((Vendor::Cuda, number)) => MemoryKind::Cuda(number),
            Some((Vendor::Hip, number)) => MemoryKind::Hip(number),
        }
    }

    #[inline(never)]
    pub(super) fn span_on_device(&self) -> Option<Span> {
        let start = self.on_device().filter(|items| !items.place().is_managed())?.start()?;
        Some(Span { start, len: self.len, kind: self.kind() })
    }

    /// # Safety
    /// As for [`Buf::read`].
    #[inline(never)]
    pub(super) unsafe fn read_device(&self, offset: usize, out: *mut u8, len: usize) {
        // SAFETY: the contract is the same.
        unsafe { self.items().read(offset, out, len) }
    }

    /// # Safety
    /// `from` must be readable for `len` bytes.
    #[inline(never)]
    pub(super) unsafe fn write_device(&self, offset: usize, from: *const u8, len: usize) {
        // SAFETY: the caller vouches for the bytes.
        self.items().write(offset, unsafe { std::slice::from_raw_parts(from, len) });
    }

    /// # Safety
    /// As for [`Buf::read`].
    pub(super) unsafe fn read_ahead(
        &self,
        ahead: &Cell<Option<Box<ReadAhead>>>,
        offset: usize,
        out: *mut u8,
        len: usize,
    ) {
        // SAFETY: the contract is the same.
        unsafe {
            if !self.is_on_device() {
                return self.read(offset, out, len);
            }
            let mut pipeline =
                ahead.take().unwrap_or_else(|| Box::new(ReadAhead::new(self.items(), self.len)));
            pipeline.read(offset, out, len);
            ahead.set(Some(pipeline));
        }
    }

    /// As [`Buf::write`] on a device, but the bytes are sure to be there only once `behind` has been dropped.
    #[inline(never)]
    pub(crate) fn write_behind(&self, behind: &mut Option<Box<WriteBehind>>, offset: usize, bytes: &[u8]) {
        behind.get_or_insert_with(|| Box::new(WriteBehind::new(self.items()))).write(offset, bytes);
    }

    /// Copies `len` bytes between buffers that have no address, of which at least one is on a device.
    #[inline(never)]
    pub(super) fn copy_with_device(&self, source: &Self, len: usize) {
        const STEP: usize = 64 << 10;
        match (source.on_device(), self.on_device()) {
            (Some(from), Some(to)) => to.copy_from(&from, len),
            (Some(from), None) => {
                ReadAhead::new(from, len).each_piece(0, len, |offset, bytes| self.write(offset, bytes))
            }
            (None, _) => {
                let (mut behind, mut staging) = (WriteBehind::new(self.items()), vec![0; STEP.min(len)]);
                for offset in (0..len).step_by(STEP) {
                    let piece = &mut staging[..STEP.min(len - offset)];
                    // SAFETY: the piece has that length.
                    unsafe { source.read(offset, piece.as_mut_ptr(), piece.len()) };
                    behind.write(offset, piece);
                }
            }
        }
    }
}

/// A predefined operation that runs on the device of some buffers.
pub struct DeviceKernel {
    reduction: Reduction,
    place: Place,
}

impl DeviceKernel {
    /// `kernel`, if each of `bufs` that has data is in one aligned piece on the same device, which can run it.
    pub fn new(kernel: &Kernel, bufs: [&Buf; 2]) -> Option<Self> {
        let place = bufs[0].on_device()?.place();
        let reduction = Reduction::new(place, kernel)?;
        let suits = |items: Items| {
            items.place().shares_context_with(place)
                && items.start().is_some_and(|it| reduction.is_aligned(it))
        };
        bufs.iter()
            .all(|buf| buf.len == 0 || buf.on_device().is_some_and(suits))
            .then_some(Self { reduction, place })
    }

    /// `len` bytes on the same device, unless it has too few.
    ///
    /// # Safety
    /// The room must outlive every operation on the buffer.
    pub(crate) unsafe fn scratch(&self, len: usize) -> Option<(Room, Buf)> {
        let room = Room::new(self.place, len)?;
        // SAFETY: the caller vouches for the lifetime.
        let buf = unsafe { Buf::new(room.start(), len, Datatype::byte()) };
        Some((room, buf))
    }

    /// Computes `out = left op right`. They are equally long, and whole elements of the buffers that this was made for
    /// or of its scratch. `out` is one of the others or overlaps neither.
    pub fn combine(&self, left: &Buf, right: &Buf, out: &Buf) {
        if out.len > 0 {
            let start = |buf: &Buf| {
                buf.items().start().filter(|_| buf.len == out.len).expect("operands are packed alike")
            };
            // SAFETY: the makers of the buffers vouch for their bytes.
            unsafe { self.reduction.combine(start(left), start(right), start(out), out.len) }
        }
    }
}

/// Items on a device, copied to the host in the same layout, for code that can work only there.
pub struct HostCopy {
    device: Buf,
    host: Buf,
    /// From the start of the memory to the items' base.
    shift: isize,
    memory: Scratch,
}

impl HostCopy {
    /// Copies `count` items of `datatype` at `base`, if they are on a device.
    ///
    /// # Safety
    /// As for [`Buf::new`].
    #[inline]
    pub unsafe fn of(base: *const u8, count: usize, datatype: &Datatype) -> Result<Option<Self>> {
        // SAFETY: the promise is the same.
        let device = tutti_gpu::is_active().then(|| unsafe { Buf::new(base, count, datatype) });
        let Some(device) = device.filter(Buf::is_on_device) else { return Ok(None) };
        let (low, span) = datatype.span(count)?;
        let skew = low.rem_euclid(datatype.alignment() as isize);
        let (memory, shift) = (Scratch::new(span + skew as usize)?, skew - low);
        // SAFETY: the memory holds the items' span, and lives as long as the buffer.
        let host = unsafe {
            Buf::without_direct_span(memory.start().wrapping_offset(shift), count, datatype, false)
        };
        host.copy_from(&device);
        Ok(Some(Self { device, host, shift, memory }))
    }

    /// The base of the copy.
    pub fn base(&self) -> *mut u8 {
        self.memory.start().wrapping_offset(self.shift)
    }

    /// Copies the items back to the device.
    pub fn write_back(&self) {
        self.device.copy_from(&self.host);
    }
}
