//! Puts and gets on one node, in memory that is not mapped here.
//!
//! A target that is in MPI answers a frame several times sooner than the kernel copies, but one that computes takes
//! far longer. In a fence or between post and wait it will soon be in MPI. Under a lock nobody knows, so short accesses
//! are *offered*: the origin writes a ticket in the target's shared words, and sends them in a frame that names it.
//! Whoever clears the ticket carries them out: the target when the frame arrives, or after a few microseconds the
//! origin, by cross-memory copy.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use tutti_transport::remote::{Atomic, RemoteKey};
use tutti_transport::sm::window_area::WindowWords;
use tutti_transport::{Header, Urgency};

use super::OneSided;
use super::wire::{HEAD, LONGEST_COPIED_GET};
use crate::one_sided::{Place, apply};
use crate::shard::Shard;
use crate::shard::transfer::Direction;
use crate::{Buf, Rank};

/// Among a window's shared words, after those of its lock: in how many fences its rank has heard from all.
pub const FENCES: usize = 8;
/// Where the words for tickets start, and how many there are.
const TICKETS: (usize, usize) = (16, 16);

/// How long a target has to claim an offer.
const PATIENCE: Duration = Duration::from_micros(4);
/// How many polls the origin makes between looks at the clock.
const POLLS: u32 = 32;
/// After each offer in a row that was not claimed, twice as many batches are copied without one, up to this many.
const MOST_SKIPPED: u32 = 256;

/// What an origin keeps about a target on its node.
pub struct Neighbour {
    words: WindowWords,
    /// The short accesses of the next offer, and the length of their frame and of its reply together.
    held: Vec<(usize, Direction, Buf)>,
    held_bytes: usize,
    /// How many batches are still to be copied without an offer, and how many were last time.
    skips_left: u32,
    skips: u32,
}

fn ticket_word(words: &WindowWords, origin: u32) -> &AtomicU64 {
    &words[TICKETS.0 + origin as usize % TICKETS.1]
}

impl Neighbour {
    pub fn new(words: WindowWords) -> Self {
        Self { words, held: Vec::new(), held_bytes: 0, skips_left: 0, skips: 0 }
    }
}

impl OneSided {
    /// Takes an offer, unless its origin has taken it back.
    pub(super) fn claim(&self, header: &Header) -> bool {
        let words = self.windows.get(header.context[0] as u32).and_then(|window| window.words.as_ref());
        words.is_some_and(|words| {
            ticket_word(words, header.source).compare_exchange(header.context[1], 0, AcqRel, Acquire).is_ok()
        })
    }
}

impl Shard {
    /// Updates one of the shared words of `rank`, if they are mapped here.
    #[inline]
    pub fn update_shared_word(
        &mut self,
        window: u32,
        rank: Rank,
        index: usize,
        atomic: Atomic,
    ) -> Option<u64> {
        let own = &self.state.one_sided.windows[window];
        if rank == own.rank {
            return Some(apply(&own.words.as_ref()?[index], atomic));
        }
        let id = self.origin_link(window, rank);
        Some(apply(&self.state.one_sided.links[id].neighbour.as_ref()?.words[index], atomic))
    }

    /// Starts a put or a get on a neighbour, or holds it for an offer. Returns false if plain frames are the better way.
    #[inline]
    pub(super) fn copy_on_node(
        &mut self,
        id: u32,
        place: &Place,
        direction: Direction,
        buf: &Buf,
        is_passive: bool,
    ) -> bool {
        let link = &mut self.state.one_sided.links[id];
        let window = &self.state.one_sided.windows[link.window];
        let cost = HEAD + buf.size();
        let is_short = link.origin.fits(cost) && buf.size() <= LONGEST_COPIED_GET;
        if !is_passive && (!window.is_crowded || is_short) {
            return false;
        }
        let span = place.datatype.contiguous_span(place.count).filter(|_| buf.address().is_some());
        let (Some(neighbour), Some((offset, _))) = (&mut link.neighbour, span) else { return false };
        let address = place.address.wrapping_add_signed(offset);
        // The kernel must not overtake frames from before a fence, or reach memory that is not attached.
        if (window.fences.left > 0 && neighbour.words[FENCES].load(Acquire) < window.fences.left)
            || (window.is_dynamic && !link.remote.knows(address, buf.size()))
        {
            return false;
        }
        if !is_short {
            let doorbell = neighbour.words.doorbell();
            // With both ranks at it, the two copies of frames overlap.
            if !window.is_crowded && doorbell.is_waiting() && !doorbell.is_asleep() {
                return false;
            }
            let is_started = self.start_copy(id, (RemoteKey::default(), address), direction, buf);
            self.run_copies();
            return is_started;
        }
        if !link.origin.fits(neighbour.held_bytes + cost) {
            self.push_held(id);
        }
        let Some(neighbour) = &mut self.state.one_sided.links[id].neighbour else { return false };
        neighbour.held.push((address, direction, buf.clone()));
        neighbour.held_bytes += cost;
        true
    }

    /// Carries out the accesses that a link holds, or queues them behind commands that need the target anyway.
    #[inline]
    pub(super) fn push_held(&mut self, id: u32) {
        if self.state.one_sided.links[id].neighbour.as_ref().is_some_and(|it| !it.held.is_empty()) {
            self.carry_out_held(id);
        }
    }

    #[inline(never)]
    fn carry_out_held(&mut self, id: u32) -> Option<()> {
        let link = &mut self.state.one_sided.links[id];
        let neighbour = link.neighbour.as_mut()?;
        let mut held = std::mem::take(&mut neighbour.held);
        neighbour.held_bytes = 0;
        let is_idle = link.origin.is_idle();
        let is_offered =
            is_idle && neighbour.skips_left == 0 && !self.state.one_sided.windows[link.window].is_crowded;
        neighbour.skips_left = neighbour.skips_left.saturating_sub(1);
        if is_offered || !is_idle {
            held.iter()
                .for_each(|(address, direction, buf)| link.copy_in_frames(*address, *direction, buf, None));
        }
        if is_idle && !(is_offered && self.make_offer(id)?) {
            for (address, direction, buf) in &held {
                if !self.start_copy(id, (RemoteKey::default(), *address), *direction, buf) {
                    self.state.one_sided.links[id].copy_in_frames(*address, *direction, buf, None);
                }
            }
            self.run_copies();
            // The target may be making an offer to this rank.
            self.exchange();
        }
        held.clear();
        self.state.one_sided.links[id].neighbour.as_mut().map(|neighbour| neighbour.held = held)
    }

    /// Offers a link's batch, before which there is nothing. Returns whether the target has claimed it. If not, the batch
    /// is dropped.
    fn make_offer(&mut self, id: u32) -> Option<bool> {
        self.state.one_sided.offers += 1;
        let ticket = u64::from(self.directory.me().0) << 40 ^ self.state.one_sided.offers;
        let swap = |shard: &Self, from: u64, to: u64| {
            let link = &shard.state.one_sided.links[id];
            let word = ticket_word(&link.neighbour.as_ref()?.words, link.header.source);
            Some(word.compare_exchange(from, to, AcqRel, Acquire).is_ok())
        };
        let (mut is_sent, mut is_claimed) = (false, false);
        if swap(self, 0, ticket)? {
            is_sent = self.with_outlet(id, |link, header, outlet| {
                link.origin.confirm();
                let header = Header { context: [header.context[0], ticket], ..header };
                link.origin.send_batch(header, outlet, Urgency::Never);
            });
            is_claimed = (is_sent && self.await_reply(id)) || !swap(self, ticket, 0)?;
        }
        let link = &mut self.state.one_sided.links[id];
        let neighbour = link.neighbour.as_mut()?;
        neighbour.skips = if is_claimed { 0 } else { (2 * neighbour.skips + 1).min(MOST_SKIPPED) };
        neighbour.skips_left = neighbour.skips / 2;
        match (is_claimed, is_sent) {
            (true, _) => {}
            (false, true) => link.origin.clear_results(),
            (false, false) => link.origin.clear(),
        }
        Some(is_claimed)
    }

    /// Makes progress for a moment, until a link has all its replies. Returns whether that came about.
    fn await_reply(&mut self, id: u32) -> bool {
        let mut since = None;
        loop {
            for _ in 0..POLLS {
                if self.with_waiter(true, Self::exchange)
                    && !self.state.one_sided.links[id].origin.awaits_replies()
                {
                    return true;
                }
                std::hint::spin_loop();
            }
            if since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                return false;
            }
        }
    }
}
