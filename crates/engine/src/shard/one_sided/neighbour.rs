//! Puts and gets on one node, in memory that is not mapped here.
//!
//! A target that is in MPI answers a frame several times sooner than the kernel copies, but one that computes takes
//! far longer. In a fence or between post and wait it will soon be in MPI. Under a lock nobody knows, so short accesses
//! are *offered*, in a frame with a ticket that is greater than the origin's last. Whoever first raises the origin's word
//! at the target to that ticket carries them out: the target when the frame arrives, or the origin by cross-memory copy,
//! once it has waited as long as that takes. So while the target keeps up, the word stays in its cache.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use tutti_transport::remote::{Atomic, RemoteKey};
use tutti_transport::sm::window_area::{WORDS, WindowWords};
use tutti_transport::{Header, Urgency};

use super::wire::{HEAD, LONGEST_COPIED_GET};
use super::{OneSided, Window};
use crate::one_sided::{Place, apply};
use crate::shard::transfer::Direction;
use crate::shard::{Caller, Shard};
use crate::{Buf, Rank};

/// Among a window's shared words, after those of its lock: in how many fences its rank has heard from all.
pub const FENCES: usize = 8;
/// The first of the words for tickets. Each rank of the node has one, as far as they go.
const TICKETS: usize = 16;

/// How long a target has to claim an offer, and how much longer for each access in it.
const PATIENCE: (Duration, Duration) = (Duration::from_micros(3), Duration::from_micros(1));
/// In a crowd no offer is made, and more accesses than this cost more to copy than to wait for the target's turn.
const MOST_COPIED_IN_CROWD: usize = 8;
/// How many polls the origin makes between looks at the clock.
const POLLS: u32 = 32;
/// After each offer in a row that was not claimed, twice as many accesses are copied without one, up to this many.
const MOST_SKIPPED: u32 = 256;

/// What an origin keeps about a target on its node.
pub struct Neighbour {
    words: WindowWords,
    /// The short accesses of the next offer, and the length of their frame and of its reply together.
    held: Vec<(usize, Direction, Buf)>,
    held_bytes: usize,
    /// That of the last offer.
    ticket: u64,
    /// How many accesses are still to be copied without an offer, and how many were last time.
    skips_left: u32,
    skips: u32,
}

/// Returns whether this call was the first to raise the word of the node's rank number `place` to `ticket`.
fn claim(words: &WindowWords, place: usize, ticket: u64) -> bool {
    words.get(TICKETS + place).is_some_and(|word| word.fetch_max(ticket, AcqRel) < ticket)
}

impl Window {
    /// The tag of an offer from the node's rank number `place`. The rest of it tells this window from an earlier one with
    /// the same number, since an offer that was taken back may arrive after its window has been freed.
    fn offer_tag(&self, place: u8) -> u32 {
        self.context.family().0[0] as u32 | u32::from(place)
    }
}

impl Neighbour {
    pub fn new(words: WindowWords) -> Self {
        Self { words, held: Vec::new(), held_bytes: 0, ticket: 0, skips_left: 0, skips: 0 }
    }
}

impl OneSided {
    /// Takes an offer, unless its origin has taken it back.
    pub(super) fn claim(&self, header: &Header) -> bool {
        let place = header.tag as u8;
        let window =
            self.windows.get(header.context[0] as u32).filter(|it| it.offer_tag(place) == header.tag);
        window
            .and_then(|it| it.words.as_ref())
            .is_some_and(|words| claim(words, place.into(), header.context[1]))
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
            // Two copies of frames take less than the kernel's one, and may overlap.
            if doorbell.is_waiting() && !doorbell.is_asleep() {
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
        let Window { is_crowded, place, .. } = self.state.one_sided.windows[link.window];
        let needs_target = !link.origin.is_idle() || (is_crowded && held.len() > MOST_COPIED_IN_CROWD);
        let is_offered = !needs_target && !is_crowded && neighbour.skips_left == 0 && TICKETS + place < WORDS;
        neighbour.skips_left = neighbour.skips_left.saturating_sub(held.len() as u32);
        if is_offered || needs_target {
            held.iter()
                .for_each(|(address, direction, buf)| link.copy_in_frames(*address, *direction, buf, None));
        }
        if !(needs_target || (is_offered && self.make_offer(id, held.len() as u32)?)) {
            for (address, direction, buf) in &held {
                if !self.start_copy(id, (RemoteKey::default(), *address), *direction, buf) {
                    self.state.one_sided.links[id].copy_in_frames(*address, *direction, buf, None);
                }
                self.run_copies();
                if !is_crowded {
                    // The target may be making an offer to this rank.
                    self.with_waiter(Caller::Spinning, Self::exchange);
                }
            }
        }
        held.clear();
        self.state.one_sided.links[id].neighbour.as_mut().map(|neighbour| neighbour.held = held)
    }

    /// Offers a link's batch, before which there is nothing. Returns whether the target has claimed it. If not, the batch
    /// is dropped.
    fn make_offer(&mut self, id: u32, accesses: u32) -> Option<bool> {
        let link = &mut self.state.one_sided.links[id];
        let (window, neighbour) = (&self.state.one_sided.windows[link.window], link.neighbour.as_mut()?);
        neighbour.ticket += 1;
        let (place, ticket, tag) = (window.place, neighbour.ticket, window.offer_tag(window.place as u8));
        let is_sent = self.with_outlet(id, |link, header, outlet| {
            link.origin.confirm();
            let header = Header { context: [header.context[0], ticket], tag, ..header };
            link.origin.send_batch(header, outlet, Urgency::Never);
        });
        let is_answered = is_sent && self.await_reply(id, PATIENCE.0 + PATIENCE.1 * accesses);
        let link = &mut self.state.one_sided.links[id];
        let neighbour = link.neighbour.as_mut()?;
        let is_claimed = is_answered || (is_sent && !claim(&neighbour.words, place, ticket));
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
    fn await_reply(&mut self, id: u32, patience: Duration) -> bool {
        let mut since = None;
        loop {
            for _ in 0..POLLS {
                if self.with_waiter(Caller::Spinning, Self::exchange)
                    && !self.state.one_sided.links[id].origin.awaits_replies()
                {
                    return true;
                }
                std::hint::spin_loop();
            }
            if since.get_or_insert_with(Instant::now).elapsed() >= patience {
                return false;
            }
        }
    }
}
