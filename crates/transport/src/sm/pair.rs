//! One shard's two rings with one peer: the path of a short message.

use std::ptr::NonNull;
use std::sync::Arc;

use tutti_os::cross::Process;
use tutti_os::sync::Ordering::Relaxed;

use super::claim::Claims;
use super::node::{Link, Node};
use super::pool::{Buffer, Loans, ReleaseCount};
use super::replies::Replies;
use super::ring::{Body, INLINE, Reader, Writer};
use super::segment::{Front, ShardHead};
use super::store_tuner::StoreTuner;
use crate::{Header, Urgency, copy};

/// Whose pool a frame's payload lies in.
pub(super) mod home {
    /// The writer's, where the reader may reply.
    pub const LENT: u64 = 0;
    /// The reader's.
    pub const RETURNED: u64 = 1;
    /// The writer's, for the reader only to read.
    pub const SHOWN: u64 = 2;
}

/// What a cell holds in place of a payload that does not fit it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Place {
    pub buffer: Buffer,
    pub home: u64,
}

const _: () = assert!(size_of::<Place>() <= INLINE);

impl Place {
    /// Reads the place of a frame whose payload is over [`INLINE`].
    #[inline(always)]
    fn of(body: &Body) -> Self {
        // SAFETY: it fits the cell, the writer put it there, and it is valid with any bits.
        unsafe { body.payload.as_ptr().cast::<Self>().read_unaligned() }
    }
}

/// The rings to and from one peer.
pub struct Pair {
    pub(super) writer: Writer,
    pub(super) reader: Reader,
    /// This rank's pool and the peer's.
    pools: [*mut [u8]; 2],
    their_release_counts: NonNull<[ReleaseCount]>,
    replies: Replies,
    replies_in_place: bool,
    their_shard: NonNull<ShardHead>,
    pub(super) link: Arc<Link>,
    pub(super) loans: Loans,
    pub(super) store_tuner: StoreTuner,
    /// The counts of frames by which the last urgent one, and the last RTS, will have been consumed.
    urgent: [u64; 2],
    /// How many frames had been consumed both ways, when [`Pair::has_stalled`] last looked.
    traffic: u64,
    /// How often the peer has had to announce a frame since this rank last slept.
    pub(super) announcements: u32,
    /// Whether the pages of the rings have been made.
    pub(super) is_populated: bool,
    /// Whether frames for the peer wait for room.
    pub(super) blocked: bool,
    /// Whether it holds buffers that frames for another peer wait for.
    pub(super) holds_buffers: bool,
    /// Whether the [marker](super::without_rings) has yet to be read.
    pub(super) awaits_marker: bool,
}

// SAFETY: the pointers lead into mappings that the pair or its transport keeps alive, and any thread may use.
unsafe impl Send for Pair {}

impl Pair {
    /// Takes the ends of `link`'s rings in `shard`.
    ///
    /// # Safety
    /// This must be the only call for that link and shard, and `node` must outlive the pair.
    pub(super) unsafe fn new(link: Arc<Link>, node: &Node, shard: usize) -> Self {
        let pool = |front: &Front| std::ptr::slice_from_raw_parts_mut(front.pool(shard), front.layout().pool);
        let (outbound, inbound) = (link.outbound.ring(shard), link.inbound.ring(shard));
        // SAFETY: the pair keeps the link alive, and the caller vouches that nothing else has these ends.
        let (writer, reader) =
            unsafe { (Writer::new(outbound.0, outbound.1), Reader::new(inbound.0, inbound.1)) };
        Self {
            writer,
            reader,
            pools: [pool(&node.front), pool(&link.front)],
            their_release_counts: NonNull::from(link.front.release_counts(shard)),
            replies: Replies::default(),
            replies_in_place: node.replies_in_place,
            their_shard: NonNull::from(&link.front.head().shards[shard]),
            link,
            loans: Loans::default(),
            store_tuner: StoreTuner::default(),
            urgent: [0; 2],
            traffic: 0,
            is_populated: false,
            announcements: 0,
            blocked: false,
            holds_buffers: false,
            awaits_marker: false,
        }
    }

    fn their_shard(&self) -> &ShardHead {
        // SAFETY: it lies in the link's mapping.
        unsafe { self.their_shard.as_ref() }
    }

    /// Where `len` bytes start in `buffer`, which is this rank's or the peer's.
    #[inline(always)]
    pub(super) fn start(&self, buffer: &Buffer, is_theirs: bool, len: usize) -> *mut u8 {
        let (pool, offset) = (self.pools[usize::from(is_theirs)], buffer.offset as usize);
        assert!(offset + len <= pool.len(), "a peer's ring is corrupt");
        pool.cast::<u8>().wrapping_add(offset)
    }

    /// Takes a buffer of the peer's, of `class`, that this rank has read. Also gives how much of it was read.
    #[inline]
    pub(super) fn take_for_reply(&mut self, class: u8) -> Option<(Buffer, usize)> {
        // SAFETY: the release counts lie in the link's mapping.
        self.replies.take(class, unsafe { self.their_release_counts.as_ref() })
    }

    /// Has the peer read every frame so far before it sends much more. A rank that only sends, and always finds room,
    /// would otherwise never see that it has been asked to stop.
    pub(super) fn require_reading(&self) {
        self.reader.require_reading(self.writer.written());
    }

    /// Whether a cell is free, and the peer has not [asked](Self::require_reading) this rank to read first.
    #[inline(always)]
    pub(super) fn has_room(&mut self) -> bool {
        self.writer.must_read() < self.reader.due() && self.writer.has_room()
    }

    /// Whether `len` bytes fit a cell, and one is free.
    #[inline(always)]
    pub fn has_cell_for(&mut self, len: usize) -> bool {
        len <= INLINE && (self.writer.has_known_room() || self.has_room())
    }

    /// Sends a frame of `len` bytes from `start`.
    ///
    /// # Safety
    /// The bytes must be readable, and [`Pair::has_cell_for`] must have said yes to them.
    #[inline(always)]
    pub unsafe fn send_inline(&mut self, header: &Header, start: *const u8, len: usize) {
        // SAFETY: the caller vouches for the cell and the bytes.
        unsafe {
            self.push(
                header,
                len,
                Urgency::Never,
                #[inline(always)]
                |cell| copy::short(start, cell, len),
            );
        }
    }

    /// Publishes a frame, with whatever `fill` writes to the cell's payload.
    ///
    /// # Safety
    /// The writer must have room, and `fill` may write at most [`INLINE`] bytes.
    #[inline(always)]
    pub(super) unsafe fn push(
        &mut self,
        header: &Header,
        len: usize,
        urgency: Urgency,
        fill: impl FnOnce(*mut u8),
    ) {
        // SAFETY: the caller vouches for the room, so the cell is this writer's until it is stamped.
        let polled = unsafe {
            self.writer.push(
                #[inline(always)]
                |body: *mut Body| {
                    fill((&raw mut (*body).payload).cast());
                    (*body).context = header.context;
                    (*body).source = header.source;
                    (*body).tag = header.tag;
                    (*body).kind = header.kind;
                    (*body).barrier = header.barrier;
                    (*body).len = len as u16;
                },
            )
        };
        match urgency {
            Urgency::Expendable | Urgency::Never => {}
            Urgency::Always => self.urgent[0] = self.writer.written(),
            Urgency::IfExpected => self.urgent[1] = self.writer.written(),
        }
        if !polled {
            self.announce();
        }
    }

    #[inline(always)]
    fn announce(&self) {
        self.their_shard().ready_mask.announce(self.link.outbound.number, &self.link.bell);
    }

    /// Whether a frame from the peer has arrived.
    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.reader.prefetch();
        self.reader.peek().is_some()
    }

    /// The number of the next frame from the peer.
    #[inline(always)]
    pub fn due(&self) -> u64 {
        self.reader.due()
    }

    /// Copies the next frame if it has `header`, and its payload lies in its cell and fits in `room` bytes at `start`.
    /// Returns the payload's length. [`Pair::free_cell`] must follow.
    ///
    /// # Safety
    /// Those bytes must be writable.
    #[inline(always)]
    pub unsafe fn read_inline(&self, header: &Header, start: *mut u8, room: usize) -> Option<usize> {
        let body = self.reader.peek()?;
        let len = usize::from(body.len);
        if len > INLINE || len > room || body.kind != header.kind {
            return None;
        }
        if { body.context } != header.context || body.source != header.source || body.tag != header.tag {
            return None;
        }
        // SAFETY: the cell holds `len` bytes, and the caller vouches for the room.
        unsafe { copy::short(body.payload.as_ptr().cast(), start, len) };
        Some(len)
    }

    /// The next frame from the peer, if it has arrived.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Header, &[u8])> {
        let body = self.reader.peek()?;
        let Body { context, source, tag, kind, barrier, .. } = *body;
        let header = Header { context, source, tag, kind, barrier };
        let (len, mut start) = (usize::from(body.len), body.payload.as_ptr().cast::<u8>());
        if len > INLINE {
            let Place { buffer, home } = Place::of(body);
            start = self.start(&buffer, home != home::RETURNED, len);
        }
        // SAFETY: the bytes lie in the cell or a pool, and the writer leaves both alone until `consume`.
        Some((header, unsafe { std::slice::from_raw_parts(start, len) }))
    }

    /// Frees the frame that [`Pair::peek`] gave.
    #[inline(always)]
    pub fn consume(&mut self) {
        if let Some(body) = self.reader.peek().filter(|body| usize::from(body.len) > INLINE) {
            self.keep(Place::of(body), body.len.into());
        }
        self.free_cell();
    }

    /// Keeps a buffer from which `len` bytes were read, for a frame that goes the other way.
    #[inline(never)]
    fn keep(&mut self, Place { buffer, home }: Place, len: usize) {
        match home {
            home::LENT if self.replies_in_place => self.replies.remember(buffer, len),
            home::RETURNED => self.loans.came_back(buffer.offset, len),
            _ => {}
        }
    }

    /// Frees a frame whose payload lies in its cell.
    #[inline(always)]
    pub fn free_cell(&mut self) {
        if self.reader.consume() {
            self.wake();
        }
    }

    pub(super) fn is_peer_waiting(&self) -> bool {
        self.link.bell.is_waiting()
    }

    #[inline(never)]
    fn wake(&self) {
        // A blocked writer pays for a heavy fence before it sleeps, which spares each frame a full one here.
        let doorbell = &self.link.bell;
        if !self.link.fenced || doorbell.is_asleep() {
            doorbell.ring();
        }
    }

    /// Wakes the peer's progress thread if this rank may be waiting for a peer that is not in MPI. Returns whether
    /// that may yet be called for.
    pub(super) fn wake_peers(&mut self) -> bool {
        let written = self.writer.written();
        let consumed = if self.writer.known_consumed() == written { written } else { self.writer.consumed() };
        let [urgent, offered] = self.urgent.map(|mark| consumed < mark);
        let doorbell = &self.link.bell;
        let owed = urgent
            || self.blocked
            || self.holds_buffers
            || self.reader.is_writer_blocked()
            || (consumed < written && doorbell.has_operations());
        if (owed || (offered && self.their_shard().expecting.load(Relaxed) != 0)) && !doorbell.is_waiting() {
            doorbell.request_progress();
        }
        owed || offered
    }

    /// Whether no frame has been consumed, by either end, since this was last asked.
    pub(super) fn has_stalled(&mut self) -> bool {
        if self.writer.known_consumed() != self.writer.written() {
            self.writer.consumed();
        }
        let traffic = self.writer.known_consumed() + self.reader.due();
        std::mem::replace(&mut self.traffic, traffic) == traffic
    }

    /// The peer's process, if this one may copy to and from its memory.
    #[inline]
    pub(super) fn process(&self) -> Option<Process> {
        self.link.process
    }

    /// The long messages that the peer has opened to claims.
    pub(super) fn their_claims(&self) -> &[Claims] {
        &self.their_shard().claims
    }
}
