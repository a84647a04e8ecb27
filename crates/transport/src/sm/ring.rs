//! A ring with one writer and one reader, in which a frame's flag, header and short payload share a cell.
//!
//! A cell is two cache lines. Up to 32 bytes of payload lie in the first, and then the second is not touched. A reader
//! that waits fetches both, so that the second costs no further trip between the cores.
//!
//! There is no shared head or tail. A cell is full when its stamp is the number of the frame that is due, and
//! the writer looks at the reader's count only when it has run out of cells that it knows to be free.
//!
//! Counts have 64 bits, so that one that was noted long ago still compares rightly. A stamp has room for only the low
//! 32, which is enough because every cell is stamped anew in each lap.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use tutti_os::fence;
use tutti_os::sync::Ordering::{Acquire, Relaxed, Release};
use tutti_os::sync::{Apart, AtomicU32, AtomicU64, UnsafeCell};

/// The longest payload that a cell holds.
pub const INLINE: usize = 96;

/// A frame, as it lies in a cell.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
#[allow(missing_docs, reason = "the fields are those of a header")]
pub struct Body {
    /// The payload's length. If that is over [`INLINE`], `payload` says which buffer has it.
    pub len: u16,
    pub kind: u8,
    pub barrier: u8,
    pub source: u32,
    pub tag: u32,
    pub context: [u64; 2],
    pub payload: MaybeUninit<[u8; INLINE]>,
}

impl Default for Body {
    fn default() -> Self {
        Self {
            len: 0,
            kind: 0,
            barrier: 0,
            source: 0,
            tag: 0,
            context: [0; 2],
            payload: MaybeUninit::zeroed(),
        }
    }
}

/// One place in a ring. All zeros is an empty cell.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Cell {
    stamp: AtomicU32,
    body: UnsafeCell<Body>,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Cell>() == 128);

/// What the two ends of a ring tell each other. All zeros is its first state.
#[derive(Default)]
#[repr(C)]
pub struct Control {
    /// Whether the reader polls this ring unasked. It seldom changes, so the writer has it cached.
    polled: Apart<AtomicU32>,
    /// A frame of the ring that goes the other way, which the writer must read before it sends much more.
    must_read: Apart<AtomicU64>,
    progress: Apart<Progress>,
}

/// The reader has this line cached until the writer runs short.
#[derive(Default)]
#[repr(C)]
struct Progress {
    /// The frame that the reader is to take next. It is 0 until the first has been taken.
    due: AtomicU64,
    writer_blocked: AtomicU32,
}

/// A position that goes round the cells.
struct Cursor {
    control: NonNull<Control>,
    at: NonNull<Cell>,
    first: NonNull<Cell>,
    end: NonNull<Cell>,
    /// The number of the frame that is due.
    due: u64,
}

// SAFETY: the cursor points to shared memory that any thread may use, by the ring's protocol.
unsafe impl Send for Cursor {}

impl Cursor {
    fn new(control: &Control, cells: &[Cell]) -> Self {
        let first = NonNull::from(cells).cast::<Cell>();
        // SAFETY: this is one past the slice's end.
        let end = unsafe { first.add(cells.len()) };
        // Stamps wrap just after the first lap, so that every test of a few hundred frames covers that. Any sooner, and
        // a cell that was never written would pass for the frame whose stamp is 0.
        let due = (1 << 32) - cells.len() as u64;
        Self { control: NonNull::from(control), at: first, first, end, due }
    }

    #[inline(always)]
    fn control(&self) -> &Control {
        // SAFETY: whoever made this end vouched that the ring outlives it.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    fn cell(&self) -> &Cell {
        // SAFETY: `at` is always one of the ring's cells.
        unsafe { self.at.as_ref() }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.due += 1;
        // SAFETY: the result is at most `end`.
        let next = unsafe { self.at.add(1) };
        self.at = if next == self.end { self.first } else { next };
    }
}

/// The writing end.
pub struct Writer {
    cursor: Cursor,
    /// The number of the first frame that has no room, as far as this end knows.
    limit: u64,
    capacity: u64,
}

impl Writer {
    /// Takes the writing end of a fresh ring.
    ///
    /// # Safety
    /// The ring must have cells, outlive the result, and have no other writer.
    pub unsafe fn new(control: &Control, cells: &[Cell]) -> Self {
        let (cursor, capacity) = (Cursor::new(control, cells), cells.len() as u64);
        Self { limit: cursor.due + capacity, cursor, capacity }
    }

    /// The number of the last frame written.
    #[inline]
    pub fn written(&self) -> u64 {
        self.cursor.due - 1
    }

    /// The number of the last frame that the reader is done with.
    #[inline]
    pub fn consumed(&mut self) -> u64 {
        self.limit = self.limit.max(self.cursor.control().progress.due.load(Acquire) + self.capacity);
        self.known_consumed()
    }

    /// What [`Writer::consumed`] last said.
    #[inline]
    pub fn known_consumed(&self) -> u64 {
        self.limit - self.capacity - 1
    }

    /// Whether a cell is known to be free, without a look at the reader's count.
    #[inline(always)]
    pub fn has_known_room(&self) -> bool {
        self.cursor.due != self.limit
    }

    /// What [`Reader::require_reading`] last said.
    #[inline(always)]
    pub fn must_read(&self) -> u64 {
        self.cursor.control().must_read.load(Relaxed)
    }

    /// Whether a cell is free.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        if !self.has_known_room() {
            self.consumed();
        }
        self.has_known_room()
    }

    /// Lets `fill` write the next frame, and publishes it. Returns whether the reader will see it unasked.
    ///
    /// # Safety
    /// [`Writer::has_room`] must have returned true since the last frame.
    #[inline(always)]
    #[must_use = "a frame that the reader does not poll for must be announced"]
    pub unsafe fn push(&mut self, fill: impl FnOnce(*mut Body)) -> bool {
        let cell = self.cursor.cell();
        cell.body.with_mut(fill);
        cell.stamp.store(self.cursor.due as u32, Release);
        self.cursor.advance();
        fence::light();
        self.cursor.control().polled.load(Relaxed) != 0
    }

    /// Tells the reader whether this end waits for it to make room.
    pub fn set_blocked(&self, blocked: bool) {
        self.cursor.control().progress.writer_blocked.store(blocked.into(), Relaxed);
    }
}

/// The reading end.
pub struct Reader {
    cursor: Cursor,
}

impl Reader {
    /// Takes the reading end of a fresh ring.
    ///
    /// # Safety
    /// The ring must have cells, outlive the result, and have no other reader.
    pub unsafe fn new(control: &Control, cells: &[Cell]) -> Self {
        Self { cursor: Cursor::new(control, cells) }
    }

    /// The number of the next frame.
    #[inline(always)]
    pub fn due(&self) -> u64 {
        self.cursor.due
    }

    /// The next frame, if it has arrived.
    #[inline(always)]
    pub fn peek(&self) -> Option<&Body> {
        let cell = self.cursor.cell();
        let arrived = cell.stamp.load(Acquire) == self.cursor.due as u32;
        // SAFETY: the stamp hands the body over, and `consume`, which hands it back, ends this borrow.
        arrived.then(|| cell.body.with(|body| unsafe { &*body }))
    }

    /// Has the kernel make the pages of this ring, and of the one that `writer` writes to.
    pub fn populate(&self, writer: &Writer) {
        for Cursor { first, end, .. } in [&self.cursor, &writer.cursor] {
            tutti_os::memory::populate(first.as_ptr().cast(), end.addr().get() - first.addr().get());
        }
    }

    /// Starts to fetch the second line of the next cell, for a reader that has found it empty.
    #[inline(always)]
    pub fn prefetch(&self) {
        crate::copy::prefetch(self.cursor.at.as_ptr().cast::<u8>().wrapping_add(64));
    }

    /// Frees the frame that `peek` gave. Returns whether the writer waits for that, and should be woken.
    #[inline(always)]
    #[must_use = "a blocked writer must be woken"]
    pub fn consume(&mut self) -> bool {
        self.cursor.advance();
        self.cursor.control().progress.due.store(self.cursor.due, Release);
        fence::light();
        self.is_writer_blocked()
    }

    /// Whether the writer has frames that it found no room for.
    #[inline(always)]
    pub fn is_writer_blocked(&self) -> bool {
        self.cursor.control().progress.writer_blocked.load(Relaxed) != 0
    }

    /// Tells the writer to read the ring that goes the other way, up to `frame`, before it sends much more.
    pub fn require_reading(&self, frame: u64) {
        self.cursor.control().must_read.store(frame, Relaxed);
    }

    /// Tells the writer whether this end polls unasked. After it stops, it owes a heavy fence and one more look.
    pub fn set_polled(&self, polled: bool) {
        self.cursor.control().polled.store(polled.into(), Relaxed);
    }
}
