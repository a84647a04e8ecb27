//! Typed memory on a device, and copying ranges of its packed stream.

use tutti_datatype::Datatype;

use crate::detect::options;
use crate::device::{Lane, Place};
use crate::packing::Direction;
use crate::pipeline::{ReadAhead, WriteBehind};

/// Bytes `skip..skip + len` of the packed stream of an array on a device. Offsets count from `skip`.
#[derive(Clone)]
pub struct Items {
    place: Place,
    base: *mut u8,
    datatype: Datatype,
    skip: usize,
    len: usize,
}

// SAFETY: its maker has vouched for the memory, and each use enters the context on its own thread.
unsafe impl Send for Items {}

impl Items {
    /// Items of `datatype` from `base`.
    ///
    /// # Safety
    /// The bytes must be at `place`, and valid for whatever the result is used for.
    pub unsafe fn new(place: Place, base: *mut u8, datatype: &Datatype, skip: usize, len: usize) -> Self {
        Self { place, base, datatype: datatype.clone(), skip, len }
    }

    /// Where they are.
    pub fn place(&self) -> Place {
        self.place
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The first byte, if they are in one piece.
    pub fn start(&self) -> Option<*mut u8> {
        let (offset, _) =
            self.datatype.contiguous_span((self.skip + self.len).div_ceil(self.datatype.size().max(1)))?;
        Some(self.base.wrapping_offset(offset).wrapping_add(self.skip))
    }

    /// Queues a move of `len` bytes, at most a chunk, between the stream at `offset` and the lane's host buffer.
    pub(crate) fn start_chunk(&self, lane: &mut Lane, direction: Direction, offset: usize, len: usize) {
        assert!(len <= options().chunk && offset + len <= self.len, "a range lies outside its buffer");
        let host = lane.host();
        let device = self.start().map_or_else(|| lane.scratch(), |start| start.wrapping_add(offset));
        // SAFETY: the range is within the items, which their maker vouched for, and fits the lane's buffers.
        unsafe {
            if direction == Direction::Unpack {
                lane.copy(host, device, len);
            }
            if self.start().is_none() {
                self.start_packing(lane, direction, offset, device, len);
            }
            if direction == Direction::Pack {
                lane.copy(device, host, len);
            }
        }
    }

    /// # Safety
    /// `flat` must be `len` bytes on the same device, until the lane has been waited for.
    unsafe fn start_packing(
        &self,
        lane: &mut Lane,
        direction: Direction,
        offset: usize,
        flat: *mut u8,
        len: usize,
    ) {
        let range = self.skip + offset..self.skip + offset + len;
        // SAFETY: the caller vouches for one side, and the items' maker for the other.
        unsafe { lane.device.packing.start(lane, direction, (self.base, &self.datatype), range, flat) }
    }

    /// Packs `len` bytes from `offset` to the host.
    ///
    /// # Safety
    /// `out` must be writable for `len` bytes.
    pub unsafe fn read(&self, offset: usize, out: *mut u8, len: usize) {
        // SAFETY: the contract is the same.
        unsafe { ReadAhead::new(self.clone(), offset + len).read(offset, out, len) }
    }

    /// Unpacks the host's `bytes` at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        WriteBehind::new(self.clone()).write(offset, bytes);
    }

    /// Copies the first `len` bytes of `source` here. The two must not overlap.
    pub fn copy_from(&self, source: &Self, len: usize) {
        assert!(len <= self.len.min(source.len), "a range lies outside its buffer");
        let (device, is_near) = (self.place.device(), self.place.shares_context_with(source.place));
        let is_same_vendor = device.driver.vendor() == source.place.number().0;
        // SAFETY: the makers of both vouch for `len` bytes, and dropping a lane waits for it.
        unsafe {
            match (source.start(), self.start()) {
                (Some(from), Some(to)) if from == to || len == 0 => {}
                (Some(from), Some(to)) if is_same_vendor => device.lane().copy(from, to, len),
                (Some(from), _) if is_near => {
                    self.start_packing(&mut device.lane(), Direction::Unpack, 0, from, len)
                }
                (_, Some(to)) if is_near => {
                    source.start_packing(&mut device.lane(), Direction::Pack, 0, to, len)
                }
                _ if is_near => {
                    let mut lane = device.lane();
                    for offset in (0..len).step_by(options().chunk) {
                        let (flat, step) = (lane.scratch(), options().chunk.min(len - offset));
                        source.start_packing(&mut lane, Direction::Pack, offset, flat, step);
                        lane.wait();
                        self.start_packing(&mut lane, Direction::Unpack, offset, flat, step);
                        lane.wait();
                    }
                }
                _ => {
                    let mut behind = WriteBehind::new(self.clone());
                    ReadAhead::new(source.clone(), len)
                        .each_piece(0, len, |offset, bytes| behind.write(offset, bytes));
                }
            }
        }
    }
}
