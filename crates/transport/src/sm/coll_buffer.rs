//! A rank's collective buffers. The ranks of a team each bring one, in which its owner posts data for the others.
//!
//! A buffer is free while its count of holders is 0. Its owner claims it for all members, and each gives it up once.
//! Members go through the same numbered rounds. In each, any of them may post, and each says in its own flags which
//! round it has last finished. A slot, with the data that it points to, is in one of these states:
//!
//! | State | Who may touch it | It leaves the state |
//! |---|---|---|
//! | free | the owner writes | when the owner posts a round in it |
//! | posted for round `n` | every member reads | when all members have finished round `n` |
//!
//! Two members that both post in a round, and both read, may use their swap regions instead. Those change hands:
//!
//! | State | Who may touch it | It leaves the state |
//! |---|---|---|
//! | a member's | that member writes | when it posts |
//! | posted | the other member reads | when that one has read it, and then it is that one's |
//!
//! A member that cannot spin any longer subscribes to the owner's flags, and the owner tells it of their next change.

use std::cell::UnsafeCell;

use tutti_os::fence::{self, Reach};
use tutti_os::sync::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use tutti_os::sync::{Apart, AtomicU32, AtomicU64};

/// The bytes of data in a buffer.
pub const DATA: usize = 512 << 10;
/// This many bytes travel in the line that says that they are there.
pub const INLINE: usize = 48;
/// How many posts may be unread.
pub const SLOTS: usize = if cfg!(loom) { 2 } else { 64 };
/// The most ranks in a team.
pub const MOST_MEMBERS: usize = if cfg!(loom) { 3 } else { 32 };
/// How many collective buffers a rank has.
pub const COLL_BUFFERS: usize = 20;

#[repr(C, align(64))]
struct Slot {
    round: AtomicU64,
    label: AtomicU64,
    inline: UnsafeCell<[u8; INLINE]>,
}

impl Default for Slot {
    fn default() -> Self {
        Self { round: AtomicU64::new(0), label: AtomicU64::new(0), inline: UnsafeCell::new([0; INLINE]) }
    }
}

/// What seldom changes, and so stays in everyone's cache.
#[derive(Default)]
#[repr(C)]
struct Subscriptions {
    /// A bit for each member.
    members: AtomicU32,
    /// Where the owner last ran.
    cpu: AtomicU32,
    /// What each wants to be told with.
    tags: [AtomicU32; MOST_MEMBERS],
}

/// All of a buffer but its data.
#[repr(C)]
pub struct Flags {
    finished: Apart<AtomicU64>,
    subscriptions: Apart<Subscriptions>,
    slots: [Slot; SLOTS],
}

impl Default for Flags {
    fn default() -> Self {
        let slots = std::array::from_fn(|_| Slot::default());
        Self { finished: Apart::default(), subscriptions: Apart::default(), slots }
    }
}

// SAFETY: the cells are reached only through raw pointers, by the states in the module's table.
unsafe impl Sync for Flags {}

/// How the owner's changes are ordered with subscriptions. All members must use the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fencing {
    /// The subscriber pays for both sides. Every member must have `membarrier`.
    Asymmetric,
    /// Each side has a full fence.
    Symmetric,
}

impl Flags {
    /// Makes it as if every slot held `round`, and the owner had finished that.
    pub fn reset(&self, round: u64) {
        self.finished.store(round, Relaxed);
        self.subscriptions.members.store(0, Relaxed);
        self.slots.iter().for_each(|slot| slot.round.store(round, Relaxed));
    }

    /// The [`INLINE`] bytes of a slot.
    #[inline(always)]
    pub fn inline(&self, slot: usize) -> *mut u8 {
        self.slots[slot % SLOTS].inline.get().cast()
    }

    /// Starts to fetch a slot that is about to be posted in.
    #[inline(always)]
    pub fn prepare_to_post(&self, slot: usize) {
        crate::copy::prefetch_for_writing(std::ptr::from_ref(&self.slots[slot % SLOTS]).cast());
    }

    /// Starts to fetch a slot that is about to be read.
    #[inline(always)]
    pub fn prepare_to_read(&self, slot: usize) {
        crate::copy::prefetch(std::ptr::from_ref(&self.slots[slot % SLOTS]).cast());
    }

    /// Publishes `round` in a free slot. The `label` describes its data. Call [`Flags::has_subscribers`] next.
    #[inline(always)]
    pub fn post(&self, slot: usize, round: u64, label: u64) {
        self.slots[slot % SLOTS].label.store(label, Relaxed);
        self.slots[slot % SLOTS].round.store(round, Release);
    }

    /// The last round that was posted in a slot.
    #[inline(always)]
    pub fn posted(&self, slot: usize) -> u64 {
        self.slots[slot % SLOTS].round.load(Acquire)
    }

    /// The label of that round.
    #[inline(always)]
    pub fn label(&self, slot: usize) -> u64 {
        self.slots[slot % SLOTS].label.load(Relaxed)
    }

    /// Says that the owner reads nothing more of `round` or those before it. Call [`Flags::has_subscribers`] next.
    #[inline(always)]
    pub fn finish(&self, round: u64) {
        self.finished.store(round, Release);
    }

    /// The last round that the owner has finished.
    #[inline(always)]
    pub fn finished(&self) -> u64 {
        self.finished.load(Acquire)
    }

    /// Whether anyone must be told of the change that the owner has just made.
    #[inline(always)]
    pub fn has_subscribers(&self, fencing: Fencing) -> bool {
        match fencing {
            Fencing::Asymmetric => fence::light(),
            Fencing::Symmetric => tutti_os::sync::fence(SeqCst),
        }
        self.subscriptions.members.load(Relaxed) != 0
    }

    /// Ends all subscriptions, and gives each member with its tag. The owner must tell every one.
    pub fn take_subscribers(&self) -> impl Iterator<Item = (usize, u32)> {
        let members = self.subscriptions.members.swap(0, AcqRel);
        let listed = (0..MOST_MEMBERS).filter(move |member| members >> member & 1 != 0);
        listed.map(|member| (member, self.subscriptions.tags[member].load(Relaxed)))
    }

    /// Asks that `member` be told of the next change. It must then look at the flags again, and either wait until it is
    /// told or [`unsubscribe`](Self::unsubscribe).
    pub fn subscribe(&self, member: usize, tag: u32, fencing: Fencing) {
        self.subscriptions.tags[member].store(tag, Relaxed);
        self.subscriptions.members.fetch_or(1 << member, AcqRel);
        match fencing {
            Fencing::Asymmetric => fence::heavy_or_wait(Reach::Machine),
            Fencing::Symmetric => tutti_os::sync::fence(SeqCst),
        }
    }

    /// Returns false if it is too late, so that `member` will be told.
    #[must_use]
    pub fn unsubscribe(&self, member: usize) -> bool {
        self.subscriptions.members.fetch_and(!(1 << member), AcqRel) >> member & 1 != 0
    }

    /// Says where the owner runs.
    #[inline(always)]
    pub fn set_cpu(&self, cpu: u32) {
        if self.cpu() != cpu {
            self.subscriptions.cpu.store(cpu, Relaxed);
        }
    }

    /// Where the owner last said that it ran.
    #[inline(always)]
    pub fn cpu(&self) -> u32 {
        self.subscriptions.cpu.load(Relaxed)
    }
}

/// One collective buffer. Short data lies in the pages of its flags.
#[repr(C, align(4096))]
pub struct CollBuffer {
    /// Its flags.
    pub flags: Flags,
    data: UnsafeCell<[u8; DATA]>,
}

// SAFETY: as for `Flags`.
unsafe impl Sync for CollBuffer {}

impl CollBuffer {
    /// The first of its [`DATA`] bytes, which starts a cache line.
    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        self.data.get().cast()
    }
}

/// The collective buffers, in shared memory. All zeros is the first state, and a page costs nothing until it is used.
#[repr(C)]
pub struct CollBuffers {
    /// How many ranks have yet to give up each.
    holders: [AtomicU32; COLL_BUFFERS],
    buffers: [CollBuffer; COLL_BUFFERS],
}

impl CollBuffers {
    /// Takes a free buffer for so many `holders`, unless that would leave fewer than `spare`. The lowest goes first, as
    /// its pages are the likeliest to be there.
    pub fn claim(&self, holders: u32, spare: usize) -> Option<usize> {
        let free = self.holders.iter().filter(|count| count.load(Relaxed) == 0).count();
        let is_taken = |count: &AtomicU32| count.compare_exchange(0, holders, Acquire, Relaxed).is_ok();
        (free > spare).then(|| self.holders.iter().position(is_taken))?
    }

    /// Says that so many `holders` are done with a buffer.
    pub fn release(&self, number: usize, holders: u32) {
        self.holders[number].fetch_sub(holders, Release);
    }

    /// The buffer with this number, if there is one.
    pub fn get(&self, number: usize) -> Option<&CollBuffer> {
        self.buffers.get(number)
    }
}
