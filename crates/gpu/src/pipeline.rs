//! Pipelines through pinned host buffers. Each has two chunks, so that the device fills or drains one while a transport
//! works on the other, and a driver's call is paid for once a chunk and not once a frame.

use std::ops::Range;

use crate::detect::options;
use crate::device::Lane;
use crate::items::Items;
use crate::packing::Direction;

/// The shortest chunk that is worth the driver's calls.
const SHORTEST_CHUNK: usize = 128 << 10;

/// A message of few chunks would not overlap much, so it gets shorter ones.
fn chunk_for(len: usize) -> usize {
    (len / 4).max(SHORTEST_CHUNK).next_multiple_of(64).min(options().chunk)
}

/// A lane, and the part of the packed stream that its host buffer has or is getting.
type Chunk = (Lane, Range<usize>);

/// Reads device memory that is asked for in order. The memory must not change while this lives.
pub struct ReadAhead {
    items: Items,
    /// Where reading stops.
    end: usize,
    /// The one in use, and the one that follows it.
    chunks: [Option<Chunk>; 2],
}

impl ReadAhead {
    /// For the bytes of `items` below `end`.
    pub fn new(items: Items, end: usize) -> Self {
        Self { items, end, chunks: [None, None] }
    }

    fn fetch(&mut self, slot: usize, offset: usize) {
        let mut lane =
            self.chunks[slot].take().map_or_else(|| self.items.place().device().lane(), |(lane, _)| lane);
        let len = chunk_for(self.end).min(self.end - offset);
        lane.wait();
        self.items.start_chunk(&mut lane, Direction::Pack, offset, len);
        self.chunks[slot] = Some((lane, offset..offset + len));
    }

    /// The bytes from `offset` to the end of their chunk.
    fn at(&mut self, offset: usize) -> &[u8] {
        let holds = |chunk: &Option<Chunk>| chunk.as_ref().is_some_and(|(_, range)| range.contains(&offset));
        if !holds(&self.chunks[0]) {
            self.chunks.swap(0, 1);
            if !holds(&self.chunks[0]) {
                self.fetch(0, offset);
            }
            if let Some(next) =
                self.chunks[0].as_ref().map(|(_, range)| range.end).filter(|&next| next < self.end)
            {
                self.fetch(1, next);
            }
        }
        let (lane, range) = self.chunks[0].as_mut().expect("it was fetched");
        lane.wait();
        // SAFETY: the lane's buffer now holds the range, and is not refilled while the result borrows `self`.
        unsafe { std::slice::from_raw_parts(lane.host().add(offset - range.start), range.end - offset) }
    }

    /// Shows `visit` the `len` bytes from `offset`, in pieces with their offsets.
    pub fn each_piece(&mut self, mut offset: usize, len: usize, mut visit: impl FnMut(usize, &[u8])) {
        let end = offset + len;
        assert!(end <= self.end, "a range lies outside its buffer");
        while offset < end {
            let bytes = self.at(offset);
            let bytes = &bytes[..bytes.len().min(end - offset)];
            visit(offset, bytes);
            offset += bytes.len();
        }
    }

    /// Copies `len` bytes from `offset`.
    ///
    /// # Safety
    /// `out` must be writable for `len` bytes.
    pub unsafe fn read(&mut self, offset: usize, out: *mut u8, len: usize) {
        // SAFETY: each piece lies within the range.
        self.each_piece(offset, len, |at, bytes| unsafe {
            bytes.as_ptr().copy_to_nonoverlapping(out.add(at - offset), bytes.len())
        });
    }
}

/// Writes device memory that mostly comes in order. All of it has arrived once this is dropped.
pub struct WriteBehind {
    items: Items,
    /// The chunk that is being filled, and the lane of the one before it.
    filling: Option<Chunk>,
    draining: Option<Lane>,
}

impl WriteBehind {
    /// For `items`.
    pub fn new(items: Items) -> Self {
        Self { items, filling: None, draining: None }
    }

    /// Sends off the chunk that is being filled. Gives the lane of the one before, if there was one.
    fn flush(&mut self) -> Option<Lane> {
        let (mut lane, range) = self.filling.take()?;
        self.items.start_chunk(&mut lane, Direction::Unpack, range.start, range.len());
        self.draining.replace(lane)
    }

    /// Takes `bytes` for `offset`. What does not fit the items is dropped.
    pub fn write(&mut self, mut offset: usize, bytes: &[u8]) {
        let (mut bytes, chunk) =
            (&bytes[..bytes.len().min(self.items.len().saturating_sub(offset))], chunk_for(self.items.len()));
        while !bytes.is_empty() {
            if self.filling.as_ref().is_none_or(|(_, range)| range.end != offset || range.len() == chunk) {
                let mut lane = self.flush().unwrap_or_else(|| self.items.place().device().lane());
                lane.wait();
                self.filling = Some((lane, offset..offset));
            }
            let (lane, range) = self.filling.as_mut().expect("it was just made");
            let (now, later) = bytes.split_at(bytes.len().min(chunk - range.len()));
            // SAFETY: the lane is idle, and its buffer holds a chunk.
            unsafe { now.as_ptr().copy_to_nonoverlapping(lane.host().add(range.len()), now.len()) };
            range.end += now.len();
            (offset, bytes) = (range.end, later);
        }
    }
}

impl Drop for WriteBehind {
    fn drop(&mut self) {
        self.flush();
    }
}
