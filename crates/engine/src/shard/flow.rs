//! Flow control. A receiver keeps unexpected data up to a budget. Past it, senders use rendezvous for all, so
//! that a blocking send waits for its receive.
//!
//! The program may need more buffering than that, so the budget grows when the receiver seems stuck. A thread that
//! blocks with nothing to do says so after one *patience*. A rank that polls, or has other traffic, may yet be about to
//! receive. For it the budget first grows after [`BUSY_PATIENCES`] of them in MPI with no message taken off the
//! backlog.

use std::time::{Duration, Instant};

use tutti_params::Registry;
use tutti_transport::PeerId;

use super::frames::Control;
use super::{Shard, State};
use crate::{Scratch, Status, settings};

/// What a waiting message costs beside its bytes.
pub(super) const BOOKKEEPING: usize = 192;
const BUSY_PATIENCES: u32 = 10;
/// Storage is kept for reuse while the backlog is over this fraction of the budget.
const SPARING: usize = 16;

pub struct Budget {
    used: usize,
    limit: usize,
    /// The limit before any growth.
    configured: usize,
    /// The peers that have been asked to use rendezvous.
    throttled: Vec<PeerId>,
    /// This rank is never held back: it could not receive meanwhile.
    me: PeerId,
    patience: Duration,
    /// For how long the rank has made progress with senders held back and no relief, and when it last did.
    stalled: Duration,
    last_review: Option<Instant>,
    /// The storage of messages that have left a long backlog, for those that join it. The allocator has an arena for each
    /// thread, so a backlog that the progress thread began and the user's thread refills would take its memory twice.
    spare: Vec<Vec<u8>>,
    /// The longest backlog that has gone since the heap was last trimmed. An arena may still hold its storage.
    untrimmed: usize,
}

impl Budget {
    pub fn new(registry: &Registry, me: PeerId) -> Self {
        let limit = registry.get(&settings::UNEXPECTED_BUDGET);
        let patience = Duration::from_millis(registry.get(&settings::BUDGET_PATIENCE) as u64);
        let (throttled, stalled) = (Vec::new(), Duration::ZERO);
        Self {
            used: 0,
            limit,
            configured: limit,
            throttled,
            me,
            patience,
            stalled,
            last_review: None,
            spare: Vec::new(),
            untrimmed: 0,
        }
    }

    /// Empty storage for an unexpected message of `len` bytes.
    #[inline]
    pub fn storage(&mut self, len: usize) -> Vec<u8> {
        let mut freed = 0;
        while freed < len
            && let Some(spare) = self.spare.pop()
        {
            if (len..=len + len / 8).contains(&spare.capacity()) {
                return spare;
            }
            freed += spare.capacity();
        }
        // Trimming costs the user's heap page faults too, so it waits until two arenas could pass the budget.
        if self.untrimmed > self.configured.saturating_sub(self.used) {
            self.untrimmed = 0;
            tutti_os::memory::trim_heap();
        }
        Vec::with_capacity(len)
    }

    #[cold]
    fn free_spare(&mut self) {
        let freed: usize = std::mem::take(&mut self.spare).iter().map(|it| BOOKKEEPING + it.capacity()).sum();
        self.untrimmed = self.untrimmed.max(self.used + freed);
    }

    /// Takes back the `storage` of a message that has been received.
    #[inline]
    pub fn recycle(&mut self, mut storage: Vec<u8>) {
        if self.used > self.configured / SPARING {
            storage.clear();
            self.spare.push(storage);
        }
    }

    /// Notes that a message has been received which had filled the budget. A heartbeat that comes and goes is none.
    #[inline]
    pub fn note_relief(&mut self) {
        self.stalled = Duration::ZERO;
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.throttled.retain(|&throttled| throttled != peer);
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// Whether senders are held back, who will be let go if this rank waits long enough.
    #[inline]
    pub fn will_grow(&self) -> bool {
        !self.throttled.is_empty()
    }
}

impl State {
    /// Counts an unexpected message from `from`.
    #[inline]
    pub(super) fn charge(&mut self, from: PeerId, cost: usize) {
        self.budget.used += cost;
        if self.budget.used > self.budget.limit
            && from != self.budget.me
            && !self.budget.throttled.contains(&from)
        {
            self.budget.throttled.push(from);
            self.peers.queue_control(from, Control::Throttle { on: true });
        }
    }

    /// Counts an unexpected message as gone.
    #[inline]
    pub(super) fn refund(&mut self, cost: usize) {
        self.budget.used -= cost;
        if self.budget.used <= self.budget.configured / 2 {
            if !self.budget.spare.is_empty() && self.budget.used <= self.budget.configured / SPARING {
                self.budget.free_spare();
            }
            self.budget.limit = self.budget.configured;
            self.resume();
        }
    }

    #[inline]
    fn resume(&mut self) {
        while let Some(peer) = self.budget.throttled.pop() {
            self.budget.last_review = None;
            self.peers.queue_control(peer, Control::Throttle { on: false });
        }
    }

    /// Obeys the receiver `to`. When it has room again, the sends that were held back complete, each from a copy.
    pub(super) fn set_throttled(&mut self, to: PeerId, on: bool) {
        let peer = self.peers.at(to);
        peer.throttled = on;
        peer.update_direct();
        if on {
            return;
        }
        let released = self.sends.iter().filter(|(_, send)| send.held_back && send.message.to == to);
        for id in released.map(|(id, _)| id).collect::<Vec<_>>() {
            let send = &mut self.sends[id];
            // With no memory for a copy, the send goes on waiting for its receive.
            let Ok(copy) = Scratch::copy_of(&send.buf) else { continue };
            // SAFETY: the send owns the copy, and nothing uses its buffer after it is removed.
            send.buf = unsafe { send.copy.insert(copy).buf() };
            send.held_back = false;
            send.request.take().inspect(|&request| self.requests.complete(request, Status::EMPTY.into()));
        }
    }
}

impl Shard {
    /// Whether any sender is being held back.
    #[inline]
    pub fn is_throttling(&self) -> bool {
        self.state.budget.will_grow()
    }

    /// Counts the time for which senders have been held back in vain, and lets the budget grow when that is up.
    #[cold]
    pub(super) fn review_budget(&mut self) {
        let (budget, now) = (&mut self.state.budget, Instant::now());
        // A longer gap was spent computing.
        budget.stalled +=
            budget.last_review.replace(now).map_or(Duration::ZERO, |last| budget.patience.min(now - last));
        if budget.stalled >= BUSY_PATIENCES * budget.patience {
            budget.stalled -= budget.patience;
            self.grow_budget();
        }
    }

    /// Lets the senders go on, with room for half the configured budget more.
    pub fn grow_budget(&mut self) {
        let budget = &mut self.state.budget;
        budget.limit = budget.used.max(budget.limit).saturating_add(budget.configured / 2);
        self.state.resume();
        self.settle();
    }
}
