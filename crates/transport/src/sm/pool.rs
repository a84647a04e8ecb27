//! The sender's pool of buffers for payloads that do not fit a cell. All peers share it, so it does not grow
//! with the node.
//!
//! A buffer is in one of these states. Its *release count* is a shared word, and whoever raises it first owns a buffer
//! that has been read.
//!
//! | State | Listed in | Who may touch its bytes | It leaves the state |
//! |---|---|---|---|
//! | free | the [`Pool`] | nobody | when the owner lends it |
//! | being written | [`Loans`], as out | the owner writes | when the owner stamps the cell that names it |
//! | unread | the same | the peer reads | when the peer consumes that cell |
//! | read | the same, and the peer's [replies](super::replies) | nobody | when the owner raises the count, which frees it, or the peer does |
//! | taken for a reply | [`Loans`], as out | the peer writes, and after the stamp the owner reads | when the owner consumes the reply's cell |
//! | returned | [`Loans`], as back | nobody | when the owner lends it to that peer again, or frees it |
//!
//! Between cores that share no cache, a buffer that is streamed to at one time and goes back and forth at another is
//! several times slower than either. So there only a few buffers take replies, and those are *pinned*: a shortage does
//! not take them back while they are in use.

use std::collections::VecDeque;

use tutti_os::sync::AtomicU64;
use tutti_os::sync::Ordering::Relaxed;

/// The longest payload of a frame.
pub const LARGEST: usize = 32 << 10;
/// The smallest pool that has at least two buffers of each size.
pub const SMALLEST_POOL: usize = 8 * LARGEST;

/// Each buffer size, and the sixteenths of the pool that it gets.
const CLASSES: [(usize, usize); 5] = [(256, 1), (2 << 10, 3), (8 << 10, 2), (16 << 10, 4), (LARGEST, 6)];

/// A pinned buffer is out of use once so many of its size have been lent since it was.
const PATIENCE: u64 = 4096;

/// The buffers of a size that are in use at first: this many bytes of them, and at least four.
const FIRST_IN_USE: usize = 8 << 10;
/// Twice as many come into use once each has been lent this often, which makes the cost of their pages vanish.
const LOANS_TO_GROW: u64 = 256;

/// Which size of buffer is for `len` bytes, at most [`LARGEST`].
#[inline]
pub fn class_of(len: usize) -> u8 {
    CLASSES.iter().filter(|&&(bytes, _)| len > bytes).count() as u8
}

/// How many buffers a pool of `size` bytes has.
pub fn buffers(size: usize) -> usize {
    CLASSES.iter().map(|(bytes, sixteenths)| size / 16 * sixteenths / bytes).sum()
}

/// Counts the loans of one buffer that have ended. Its line stays with whichever rank usually ends them.
#[derive(Default)]
#[repr(C, align(64))]
pub struct ReleaseCount(AtomicU64);

impl ReleaseCount {
    /// Ends the loan that has this `serial`, unless the other rank has. Cells and their counts order the data.
    #[inline]
    pub fn take(&self, serial: u64) -> bool {
        self.0.compare_exchange(serial, serial + 1, Relaxed, Relaxed).is_ok()
    }
}

/// A buffer, as it is lent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// Where it lies in its pool.
    pub offset: u32,
    /// Which of the pool's release counts is for it.
    pub number: u32,
    /// How often it was lent before.
    pub serial: u64,
}

#[derive(Clone, Copy)]
struct Loan {
    buffer: Buffer,
    class: u8,
    /// The count of frames at which the peer has read it.
    until: u64,
    /// If it is pinned, its class's count of loans when it was last lent.
    pinned: Option<u64>,
}

/// The buffers that one peer holds.
#[derive(Default)]
pub struct Loans {
    /// Oldest first.
    out: VecDeque<Loan>,
    /// Those that came back with a reply, each with the reply's length, the latest last. They still count as held.
    back: Vec<(Loan, usize)>,
    held: [usize; CLASSES.len()],
    pinned: [usize; CLASSES.len()],
}

impl Loans {
    /// Whether the peer holds nothing.
    pub fn is_empty(&self) -> bool {
        self.out.is_empty() && self.back.is_empty()
    }

    /// Whether a peer that has consumed `consumed` frames has yet to read some buffer.
    pub fn has_unread(&self, consumed: u64) -> bool {
        self.out.back().is_some_and(|loan| consumed < loan.until)
    }

    /// Notes that a reply of `len` bytes has been read from the buffer at `offset`.
    #[inline]
    pub fn came_back(&mut self, offset: u32, len: usize) {
        let place = self.out.iter().rposition(|loan| loan.buffer.offset == offset);
        let mut loan = place.and_then(|place| self.out.remove(place)).expect("a peer's ring is corrupt");
        loan.buffer.serial += 1;
        self.back.push((loan, len));
    }
}

/// The buffers of one size. They are lent in the order of their addresses, so that the pieces of a message lie one
/// after another, and the reader's prefetcher runs on from each into the next.
struct Class {
    start: usize,
    /// The number of the first.
    first: usize,
    /// The serial of each one's next loan, if it is free.
    serials: Box<[Option<u64>]>,
    /// How many of them are in use, and how many of those are free. The pages of the rest have never been touched.
    in_use: usize,
    free: usize,
    pinned: usize,
    next: usize,
    /// How many loans there have been.
    lent: u64,
}

/// The buffers of a pool that no peer holds.
pub struct Pool([Class; CLASSES.len()]);

impl Pool {
    /// Divides `size` bytes.
    pub fn new(size: usize) -> Self {
        let (mut start, mut first) = (0, 0);
        Self(CLASSES.map(|(bytes, sixteenths)| {
            let count = size / 16 * sixteenths / bytes;
            let free = count.min((FIRST_IN_USE / bytes).max(4));
            let class = Class {
                start,
                first,
                serials: vec![Some(0); count].into(),
                in_use: free,
                free,
                pinned: 0,
                next: 0,
                lent: 0,
            };
            (start, first) = (start + count * bytes, first + count);
            class
        }))
    }

    /// Lends a buffer of `class` until the peer has consumed `until` frames, and says whether it could `pin` it. No
    /// peer gets more than half of them, so that a stalled one does not stop the others. At most half of the pool's,
    /// and of a peer's share, are pinned.
    #[inline]
    pub fn lend(&mut self, class: u8, loans: &mut Loans, until: u64, pin: bool) -> Option<(Buffer, bool)> {
        let at = usize::from(class);
        let (count, ours) = (self.0[at].serials.len(), &mut self.0[at]);
        if ours.free == 0 || loans.held[at] == count / 2 {
            return None;
        }
        let mut turns = (ours.next..ours.in_use).chain(0..ours.next);
        let (index, serial) = turns.find_map(|index| Some((index, ours.serials[index].take()?)))?;
        let pin = pin && ours.pinned < count / 2 && loans.pinned[at] < count / 4;
        (ours.next, ours.free, ours.lent) = (index + 1, ours.free - 1, ours.lent + 1);
        ours.pinned += usize::from(pin);
        loans.pinned[at] += usize::from(pin);
        loans.held[at] += 1;
        let offset = ours.start + index * CLASSES[at].0;
        let buffer = Buffer { offset: offset as u32, number: (ours.first + index) as u32, serial };
        loans.out.push_back(Loan { buffer, class, until, pinned: pin.then_some(ours.lent) });
        Some((buffer, pin))
    }

    /// Brings more buffers of `class` into use, if few are free just after a [reclaim](Pool::reclaim), or they have
    /// been lent often. Gives their bytes.
    pub fn grow(&mut self, class: u8) -> Option<std::ops::Range<usize>> {
        let (ours, bytes) = (&mut self.0[usize::from(class)], CLASSES[usize::from(class)].0);
        let (before, after) = (ours.in_use, ours.serials.len().min(2 * ours.in_use));
        let is_due = ours.free <= before / 4 || ours.lent >= LOANS_TO_GROW * before as u64;
        (is_due && after > before).then(|| {
            (ours.in_use, ours.free) = (after, ours.free + after - before);
            ours.start + before * bytes..ours.start + after * bytes
        })
    }

    /// Lends a buffer of `class` that came back once more. Also gives how much of it was read.
    #[inline]
    pub fn renew(&self, class: u8, loans: &mut Loans, until: u64) -> Option<(Buffer, usize)> {
        let (loan, read) = loans.back.remove(loans.back.iter().rposition(|(loan, _)| loan.class == class)?);
        let pinned = loan.pinned.map(|_| self.0[usize::from(class)].lent);
        loans.out.push_back(Loan { until, pinned, ..loan });
        Some((loan.buffer, read))
    }

    /// Takes back what a peer that has consumed `consumed` frames is done with.
    pub fn reclaim(&mut self, loans: &mut Loans, consumed: u64, release_counts: &[ReleaseCount]) {
        self.free_if(loans, PATIENCE, |Loan { buffer, until, .. }| {
            consumed >= *until && release_counts[buffer.number as usize].take(buffer.serial)
        });
    }

    /// Takes back everything from a peer that has died.
    pub fn seize(&mut self, loans: &mut Loans, release_counts: &[ReleaseCount]) {
        self.free_if(loans, 0, |Loan { buffer, .. }| {
            release_counts[buffer.number as usize].take(buffer.serial);
            true
        });
    }

    /// Frees returned buffers, and the lent ones that `release` takes back. A pinned buffer is kept for `grace` more
    /// loans.
    fn free_if(&mut self, loans: &mut Loans, grace: u64, release: impl Fn(&Loan) -> bool) {
        let Loans { out, back, held, pinned } = loans;
        let mut stays = |loan: &Loan, is_out: bool| {
            let (at, ours) = (usize::from(loan.class), &mut self.0[usize::from(loan.class)]);
            if loan.pinned.is_some_and(|then| ours.lent - then < grace) || (is_out && !release(loan)) {
                return true;
            }
            ours.serials[loan.buffer.number as usize - ours.first] =
                Some(loan.buffer.serial + u64::from(is_out));
            ours.free += 1;
            ours.pinned -= usize::from(loan.pinned.is_some());
            pinned[at] -= usize::from(loan.pinned.is_some());
            held[at] -= 1;
            false
        };
        back.retain(|(loan, _)| stays(loan, false));
        out.retain(|loan| stays(loan, true));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn smallest() -> (Pool, Vec<ReleaseCount>) {
        let release_counts =
            std::iter::repeat_with(ReleaseCount::default).take(buffers(SMALLEST_POOL)).collect();
        (Pool::new(SMALLEST_POOL), release_counts)
    }

    fn lend(pool: &mut Pool, loans: &mut Loans, until: u64) -> Option<Buffer> {
        pool.lend(class_of(LARGEST), loans, until, false).map(|(buffer, _)| buffer)
    }

    #[test]
    fn a_stalled_peer_leaves_buffers_for_the_others() {
        let (mut pool, release_counts) = smallest();
        let (mut stalled, mut other) = (Loans::default(), Loans::default());
        let first = lend(&mut pool, &mut stalled, 1 << 32).unwrap().offset;
        assert_eq!(lend(&mut pool, &mut stalled, (1 << 32) + 1), None);
        let second = lend(&mut pool, &mut other, 1).unwrap().offset;
        assert!(first.abs_diff(second) as usize >= LARGEST && second as usize + LARGEST <= SMALLEST_POOL);

        pool.reclaim(&mut stalled, u32::MAX.into(), &release_counts);
        assert!(!stalled.is_empty());
        pool.reclaim(&mut stalled, 1 << 32, &release_counts);
        assert!(lend(&mut pool, &mut stalled, 1).is_some());
        assert_eq!(lend(&mut pool, &mut Loans::default(), 1).unwrap().offset, first);
    }

    #[test]
    fn more_buffers_come_into_use_only_when_they_are_needed() {
        let (size, class) = (16 * SMALLEST_POOL, class_of(2 << 10));
        let release_counts: Vec<_> =
            std::iter::repeat_with(ReleaseCount::default).take(buffers(size)).collect();
        let offsets = |reads: bool| {
            let (mut pool, mut loans) = (Pool::new(size), Loans::default());
            let lend = |frame: u64| {
                let lent = pool.lend(class, &mut loans, frame, false).or_else(|| {
                    pool.reclaim(&mut loans, if reads { frame - 1 } else { 0 }, &release_counts);
                    pool.grow(class);
                    pool.lend(class, &mut loans, frame, false)
                });
                lent.unwrap().0.offset
            };
            (1..=100).map(lend).collect::<std::collections::BTreeSet<_>>().len()
        };
        assert_eq!((offsets(true), offsets(false)), (4, 100));
    }

    #[test]
    fn a_loan_counts_as_read_however_many_frames_have_followed_it() {
        for later in [1 << 31, 3 << 30, 1 << 32, 1 << 40] {
            let ((mut pool, release_counts), mut loans) = (smallest(), Loans::default());
            lend(&mut pool, &mut loans, 7).unwrap();
            assert!(loans.has_unread(6) && !loans.has_unread(7 + later));
            pool.reclaim(&mut loans, 7 + later, &release_counts);
            assert!(loans.is_empty());
        }
    }

    #[test]
    fn a_buffer_that_was_read_goes_to_the_pool_or_the_reader_but_never_to_both() {
        let ((mut pool, release_counts), mut loans) = (smallest(), Loans::default());
        let take = |buffer: Buffer| release_counts[buffer.number as usize].take(buffer.serial);

        let reclaimed = lend(&mut pool, &mut loans, 1).unwrap();
        pool.reclaim(&mut loans, 1, &release_counts);
        assert!(loans.is_empty() && !take(reclaimed));

        let taken = lend(&mut pool, &mut loans, 2).unwrap();
        assert!(take(taken));
        pool.reclaim(&mut loans, 2, &release_counts);
        assert_eq!(lend(&mut pool, &mut loans, 3), None);

        loans.came_back(taken.offset, LARGEST - 1);
        let (renewed, read) = pool.renew(class_of(LARGEST), &mut loans, 3).unwrap();
        assert_eq!((renewed.offset, read), (taken.offset, LARGEST - 1));
        assert!(!take(taken) && take(renewed));
    }

    #[test]
    fn a_peer_that_dies_holding_a_buffer_loses_it() {
        let ((mut pool, release_counts), mut loans) = (smallest(), Loans::default());
        for turn in 0..8 {
            let buffer = lend(&mut pool, &mut loans, turn).unwrap();
            assert!(turn % 2 == 0 || release_counts[buffer.number as usize].take(buffer.serial));
            pool.seize(&mut loans, &release_counts);
        }
        assert!(loans.is_empty());
    }

    #[test]
    fn pinned_buffers_outlast_shortages_until_they_fall_out_of_use_and_never_cause_one() {
        let ((mut pool, release_counts), class) = (smallest(), class_of(8 << 10));
        let mut peers: [Loans; 3] = Default::default();
        let pinned = peers.each_mut().map(|loans| pool.lend(class, loans, 1, true).unwrap().1);
        assert_eq!(pinned, [true, true, false]);
        let [first, _, last] = &mut peers;
        for turn in 2..PATIENCE + 2 {
            pool.reclaim(first, 1, &release_counts);
            assert!(!first.is_empty() || turn >= PATIENCE, "{turn}");
            pool.reclaim(last, turn, &release_counts);
            assert!(pool.lend(class, last, turn, false).is_some());
        }
        assert!(first.is_empty());
    }
}
