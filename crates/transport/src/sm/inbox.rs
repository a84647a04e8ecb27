//! Frames between ranks that have no rings, through the [node's segment](super::node_segment). A peer costs two bytes.
//!
//! A sender writes a frame in its own outbox, and links it into the receiver's list with one compare-and-swap. The
//! receiver takes the whole list at once, and gives each frame back through a list of the sender's in the same way.
//! Nobody waits for another's step, so a rank that is stopped or killed holds up only its own frames.
//!
//! | State of a frame's units | Who may touch them | They leave the state |
//! |---|---|---|
//! | free | the owner | when it links the frame into the receiver's `arrived` |
//! | sent | the receiver, once it has taken that list | when it links the frame into the owner's `returned`, or dies |
//! | returned | the owner, once it has taken that list | at once |

use std::ptr::NonNull;
use std::sync::Arc;

use tutti_os::doorbell::Doorbell;
use tutti_os::sync::AtomicU32;
use tutti_os::sync::Ordering::{Acquire, Relaxed, SeqCst};

use super::node_segment::{InboxHead, NodeSegment, UNIT, UNITS};
use crate::{Directory, Header, Payload, PeerId, Sink, Urgency};

/// The longest payload.
pub const LARGEST: usize = 4 << 10;
/// How often a rank writes to a peer is judged over this many frames.
const WINDOW: u32 = 512;

/// Starts a frame's first unit. The payload follows it.
#[repr(C, align(64))]
struct Prefix {
    /// The frame before it in its list. Frames are numbered from 1 by their first unit among all outboxes, and 0 is none.
    previous: u32,
    len: u32,
    header: Header,
}

/// A frame that has been sent, and has not come back.
#[derive(Clone, Copy, Default)]
struct Loan {
    to: u32,
    units: u8,
    is_urgent: bool,
}

/// What has been sent to one peer.
#[derive(Clone, Copy, Default)]
struct Usage {
    /// The frames in this window.
    recent: u8,
    /// The frames that have not come back.
    held: u8,
}

/// One shard's inbox and outbox. Peers are named by their index on the node.
pub struct Inbox {
    segment: Arc<NodeSegment>,
    directory: Arc<Directory>,
    heads: NonNull<[InboxHead]>,
    outboxes: *mut [u8],
    shard: usize,
    me: usize,
    /// A bit for each unit that is in use, for each that starts a frame, and for each frame that [`Inbox::wake_peers`]
    /// has seen.
    used: u128,
    lent: u128,
    seen: u128,
    /// Whether a frame has found no room since the last came back.
    is_full: bool,
    /// By first unit.
    loans: [Loan; UNITS],
    usage: Vec<Usage>,
    sent_in_window: u32,
    /// The frames that are being delivered, the latest first.
    taken: Vec<u32>,
}

fn ones(mut bits: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

fn mask(first: usize, units: usize) -> u128 {
    ((1 << units) - 1) << first
}

/// The first of `units` consecutive bits that are clear in `used`.
fn find_room(used: u128, units: usize) -> Option<usize> {
    ones((0..units).fold(u128::MAX, |starts, shift| starts & !used >> shift)).next()
}

impl Inbox {
    /// Takes the inbox of this rank, which is attached.
    ///
    /// # Safety
    /// This must be the only call for that segment and shard.
    pub unsafe fn new(segment: Arc<NodeSegment>, directory: Arc<Directory>, shard: usize) -> Self {
        Self {
            me: segment.index_of(&directory, directory.me()).expect("this rank is attached"),
            heads: NonNull::from(segment.inboxes(shard)),
            outboxes: segment.outboxes(shard),
            usage: vec![Usage::default(); directory.ranks_on_node()],
            segment,
            directory,
            shard,
            used: 0,
            lent: 0,
            seen: 0,
            is_full: false,
            loans: [Loan::default(); UNITS],
            sent_in_window: 0,
            taken: Vec::new(),
        }
    }

    #[inline]
    fn head(&self, rank: usize) -> &InboxHead {
        // SAFETY: the heads lie in the segment, which this keeps mapped.
        &(unsafe { self.heads.as_ref() })[rank]
    }

    fn doorbell(&self, rank: usize) -> &Doorbell {
        &self.segment.heads()[rank].doorbell
    }

    /// The index of `peer`, if it has an inbox here.
    pub fn index_of(&self, peer: PeerId) -> Option<usize> {
        self.segment.index_of(&self.directory, peer)
    }

    /// The prefix of `frame`, with room for `len` bytes after it.
    fn prefix(&self, frame: u32, len: usize) -> *mut Prefix {
        let offset = (frame as usize - 1) * UNIT;
        assert!(offset + size_of::<Prefix>() + len <= self.outboxes.len(), "a peer's outbox is corrupt");
        self.outboxes.cast::<u8>().wrapping_add(offset).cast()
    }

    /// Hands `frame` over to whoever takes `list`.
    ///
    /// # Safety
    /// It must be this rank's to touch.
    unsafe fn link(&self, frame: u32, list: &AtomicU32) {
        let mut previous = list.load(Relaxed);
        loop {
            // SAFETY: the frame is the caller's until the exchange succeeds.
            unsafe { (*self.prefix(frame, 0)).previous = previous };
            match list.compare_exchange(previous, frame, SeqCst, Relaxed) {
                Ok(_) => return,
                Err(latest) => previous = latest,
            }
        }
    }

    /// The frame before `frame` in its list.
    ///
    /// # Safety
    /// This rank must have taken that list, and not passed the frame on.
    unsafe fn previous(&self, frame: u32) -> u32 {
        // SAFETY: the caller vouches that the frame is this rank's.
        unsafe { (*self.prefix(frame, 0)).previous }
    }

    fn free(&mut self, first: usize) {
        let Loan { to, units, .. } = self.loans[first];
        self.used &= !mask(first, units.into());
        self.lent &= !(1 << first);
        self.seen &= self.lent;
        self.is_full = false;
        self.usage[to as usize].held -= 1;
    }

    /// Frees the frames that have come back.
    fn reclaim(&mut self) {
        let returned = &self.head(self.me).returned.latest;
        let mut frame = if returned.load(SeqCst) == 0 { 0 } else { returned.swap(0, Acquire) };
        while frame != 0 {
            self.free((frame as usize - 1) % UNITS);
            // SAFETY: the list was just taken, and its frames are not used again before this loop ends.
            frame = unsafe { self.previous(frame) };
        }
    }

    /// How many frames `peer` has been sent of late, or has yet to read, whichever is more.
    pub fn traffic(&mut self, peer: usize) -> u8 {
        self.reclaim();
        self.usage[peer].recent.max(self.usage[peer].held)
    }

    /// How many peers are blocked, if the outbox is full, so that trying them again is in vain.
    pub fn peers_without_room(&mut self) -> usize {
        self.reclaim();
        if self.is_full { self.head(self.me).returned.blocked.load(Relaxed) as usize } else { 0 }
    }

    /// Sends a frame of at most [`LARGEST`] bytes, if there is room.
    pub fn try_send(&mut self, to: usize, header: &Header, payload: Payload<'_>) -> bool {
        let (len, units) = (payload.size(), (size_of::<Prefix>() + payload.size()).div_ceil(UNIT));
        assert!(len <= LARGEST);
        self.reclaim();
        if self.head(self.me).arrived.must_read.load(Relaxed) != 0 {
            return false;
        }
        let Some(first) = find_room(self.used, units) else {
            self.is_full = true;
            return false;
        };
        self.used |= mask(first, units);
        self.lent |= 1 << first;
        self.loans[first] =
            Loan { to: to as u32, units: units as u8, is_urgent: payload.urgency == Urgency::Always };
        self.sent_in_window = (self.sent_in_window + 1) % WINDOW;
        if self.sent_in_window == 0 {
            self.usage.iter_mut().for_each(|usage| usage.recent = 0);
        }
        let Usage { recent, held } = self.usage[to];
        self.usage[to] = Usage { recent: recent.saturating_add(1), held: held + 1 };

        let frame = (self.me * UNITS + first + 1) as u32;
        let prefix = self.prefix(frame, len);
        // SAFETY: the units were free, and have room for the prefix and the payload.
        unsafe {
            prefix.write(Prefix { previous: 0, len: len as u32, header: *header });
            payload.write_to(prefix.add(1).cast());
            self.link(frame, &self.head(to).arrived.latest);
        }
        self.doorbell(to).ring();
        true
    }

    /// Whether [`Inbox::drain`] has anything to do.
    #[inline]
    pub fn has_work(&self) -> bool {
        let arrived = &self.head(self.me).arrived;
        arrived.latest.load(Relaxed) | arrived.must_read.load(Relaxed) != 0
    }

    /// Delivers every frame that has arrived.
    #[inline(never)]
    pub fn drain(&mut self, sink: &mut (impl Sink + ?Sized)) {
        let arrived = &self.head(self.me).arrived;
        arrived.must_read.swap(0, Acquire);
        let mut frame = arrived.latest.swap(0, Acquire);
        while frame != 0 {
            self.taken.push(frame);
            // SAFETY: the list was just taken.
            frame = unsafe { self.previous(frame) };
        }
        while let Some(frame) = self.taken.pop() {
            let from = (frame as usize - 1) / UNITS;
            let returned = &self.head(from).returned;
            // SAFETY: the frame is this rank's until it is linked again, and its payload lies within the outboxes.
            unsafe {
                let Prefix { len, header, .. } = self.prefix(frame, 0).read();
                let payload = self.prefix(frame, len as usize).add(1).cast::<u8>();
                sink.deliver(
                    self.directory.on_node()[from],
                    &header,
                    std::slice::from_raw_parts(payload, len as usize),
                );
                self.link(frame, &returned.latest);
            }
            if returned.blocked.load(SeqCst) != 0 {
                self.doorbell(from).ring();
            }
        }
    }

    /// Has `peer` read its frames before it sends more. A rank that only sends would otherwise never see that it has
    /// been asked to stop.
    pub fn require_reading(&self, peer: usize) {
        self.head(peer).arrived.must_read.store(1, SeqCst);
        self.doorbell(peer).ring();
    }

    /// Tells `peer`, and whoever gives frames back, whether frames for it wait for room. Returns whether they did.
    pub fn set_blocked(&self, peer: usize, blocked: bool) -> bool {
        let (word, bit) =
            (&self.segment.blocked_senders(self.shard, peer)[self.me / 64], 1 << (self.me % 64));
        let was_blocked = word.load(Relaxed) & bit != 0;
        let count = &self.head(self.me).returned.blocked;
        if blocked && !was_blocked {
            word.fetch_or(bit, SeqCst);
            count.fetch_add(1, SeqCst);
            // It may be asleep, and this rank may go on to compute.
            self.doorbell(peer).ring();
        } else if was_blocked && !blocked {
            word.fetch_and(!bit, Relaxed);
            count.fetch_sub(1, Relaxed);
        }
        was_blocked
    }

    /// Takes back the frames of a peer that has died, and forgets that either waited for the other.
    pub fn forget(&mut self, peer: usize) {
        self.reclaim();
        for first in ones(self.lent) {
            if self.loans[first].to as usize == peer {
                self.free(first);
            }
        }
        self.set_blocked(peer, false);
        self.segment.blocked_senders(self.shard, self.me)[peer / 64].fetch_and(!(1 << (peer % 64)), Relaxed);
    }

    /// Wakes the progress thread of the peers that are not in MPI, and that this rank may be waiting for. With
    /// `only_stalled` a frame counts only if it was unread at the last call too. Returns whether there are any such.
    pub fn wake_peers(&mut self, only_stalled: bool) -> bool {
        self.reclaim();
        let frames = if only_stalled { std::mem::replace(&mut self.seen, self.lent) } else { self.lent };
        let is_blocked = self.head(self.me).returned.blocked.load(Relaxed) != 0;
        let readers = ones(frames)
            .map(|first| self.loans[first])
            .filter(|loan| is_blocked || loan.is_urgent || self.doorbell(loan.to as usize).has_operations())
            .map(|loan| loan.to as usize);
        let words = self.segment.blocked_senders(self.shard, self.me).iter().enumerate();
        let senders =
            words.flat_map(|(at, word)| ones(word.load(Relaxed).into()).map(move |bit| 64 * at + bit));
        let mut any = false;
        for doorbell in readers.chain(senders).map(|peer| self.doorbell(peer)) {
            if !doorbell.is_waiting() {
                doorbell.request_progress();
            }
            any = true;
        }
        any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_the_first_gap_that_is_long_enough() {
        assert_eq!([1, 2, 3].map(|units| find_room(0b1001_1101, units)), [Some(1), Some(5), Some(8)]);
        assert_eq!([2, 3].map(|units| find_room(u128::MAX >> 2, units)), [Some(126), None]);
    }
}
