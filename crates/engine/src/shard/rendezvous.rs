//! The rendezvous after a match: the message is moved by whichever of the two ranks has the time.
//!
//! If both are waiting for it, frames through shared memory are quickest, since the two copies overlap. If one is
//! computing, the other copies straight from buffer to buffer. Neither can know the other's state, so they claim the
//! message's pieces from a shared word. Where a direct copy is impossible or refused, the range comes in frames.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use tutti_transport::PeerId;
use tutti_transport::sm::claim::{CLAIMS, End};

use super::Shard;
use super::frames::Control;
use crate::Buf;
use crate::slab::NONE;

/// Receives with more room than this are told to peers, who may then interrupt this rank with an RTS.
pub const LONG: usize = 16 << 10;

/// How long a waiting receiver gives the sender to claim a message, before it starts to copy for itself.
const GRACE: Duration = Duration::from_micros(4);

/// A message that two ranks copy between them.
#[derive(Clone, Copy)]
pub struct Share {
    pub peer: PeerId,
    pub send: u32,
    pub receive: u32,
    /// Where in the receiver's memory its pieces are claimed, and under which number. `NONE` if they are not.
    pub slot: u32,
    pub serial: u32,
    /// The peer's buffer, or 0 if it gave none.
    pub address: u64,
    pub len: usize,
}

impl Share {
    /// The length of a piece: half the message, until pieces are so long that a system call's cost vanishes.
    fn piece_len(&self) -> usize {
        let longest = (self.len / 16).max(512 << 10);
        self.len.div_ceil(2).min(longest).next_multiple_of(4096)
    }

    fn piece(&self, number: u16) -> Range<usize> {
        let start = usize::from(number) * self.piece_len();
        start..self.len.min(start + self.piece_len())
    }
}

/// A shard's long transfers.
pub struct Copies {
    matched: Vec<Share>,
    invitations: Vec<Share>,
    /// Each with the time before which it is left to the sender.
    pulls: VecDeque<(Share, Option<Instant>)>,
    pushes: VecDeque<Share>,
    free_slots: Vec<u32>,
    expecting: u32,
    has_news: bool,
    /// Whether the thread that is in the shard will stay until its receives are complete, with a core of its own.
    pub will_wait: bool,
    /// Valgrind can follow only the copies that its own process makes into its own memory.
    may_push: bool,
}

impl Copies {
    pub fn new() -> Self {
        Self {
            matched: Vec::new(),
            invitations: Vec::new(),
            pulls: VecDeque::new(),
            pushes: VecDeque::new(),
            free_slots: (0..CLAIMS as u32).collect(),
            expecting: 0,
            has_news: false,
            will_wait: false,
            may_push: !tutti_os::cross::under_valgrind(),
        }
    }

    /// Whether [`Shard::plan_copies`] has anything to do.
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    #[inline(always)]
    pub fn has_work(&self) -> bool {
        !self.pulls.is_empty() || !self.pushes.is_empty()
    }

    /// Counts a receive into `buf` as posted, or with a `change` of -1, as no longer posted.
    #[inline(always)]
    pub fn expect(&mut self, buf: &Buf, change: i32) {
        if buf.size() > LONG {
            self.expecting = self.expecting.wrapping_add_signed(change);
            self.has_news = true;
        }
    }

    pub fn matched(&mut self, peer: PeerId, send: u32, receive: u32, address: u64, len: usize) {
        self.matched.push(Share { peer, send, receive, slot: NONE, serial: 0, address, len });
        self.has_news = true;
    }

    /// Drops the transfers with a peer that has died.
    pub fn forget(&mut self, peer: PeerId) {
        let slots = self.pulls.iter().filter(|(share, _)| share.peer == peer).map(|(share, _)| share.slot);
        self.free_slots.extend(slots.filter(|&slot| slot != NONE));
        self.pulls.retain(|(share, _)| share.peer != peer);
        self.pushes.retain(|share| share.peer != peer);
        self.matched.retain(|share| share.peer != peer);
        self.invitations.retain(|share| share.peer != peer);
    }

    pub fn invited(&mut self, share: Share) {
        if share.address == 0 {
            self.invitations.push(share);
            self.has_news = true;
        } else if self.may_push {
            self.pushes.push_back(share);
        }
    }
}

impl Shard {
    /// Decides how each newly matched message is to move.
    #[inline(never)]
    pub(super) fn plan_copies(&mut self) {
        let mut invitations = std::mem::take(&mut self.state.copies.invitations);
        invitations.drain(..).for_each(|share| self.stream_rest(share));
        self.state.copies.invitations = invitations;
        let mut matched = std::mem::take(&mut self.state.copies.matched);
        matched.drain(..).for_each(|share| self.plan(share));
        (self.state.copies.matched, self.state.copies.has_news) = (matched, false);
        self.endpoints.sm.as_ref().inspect(|sm| sm.set_expecting(self.state.copies.expecting));
    }

    fn plan(&mut self, mut share: Share) {
        let Share { peer, send, receive, len, .. } = share;
        let state = &mut self.state;
        if peer == self.directory.me() {
            state.receives[receive].buf.copy_from(&state.sends[send].buf);
            state.account_received(receive, len);
            return state.account_sent(send, len);
        }
        let reachable = self.endpoints.sm.as_mut().and_then(|sm| sm.pair(peer)?.process()).is_some();
        let target = state.receives[receive].buf.address().filter(|_| reachable && share.address != 0);
        let (Some(target), Some(sm)) = (target, &self.endpoints.sm) else {
            return state.peers.queue_control(peer, Control::Cts { send, receive, offset: 0, len });
        };
        let (copies, mut not_before) = (&mut state.copies, None);
        if (copies.will_wait || copies.may_push)
            && let Some(slot) = copies.free_slots.pop()
        {
            let serial = sm.claims()[slot as usize].open(len.div_ceil(share.piece_len()) as u16);
            let address = if copies.will_wait { 0 } else { target as u64 };
            state.peers.queue_control(peer, Control::ShareCopy { send, receive, slot, serial, address, len });
            (share.slot, share.serial, not_before) =
                (slot, serial, copies.will_wait.then(|| Instant::now() + GRACE));
        }
        copies.pulls.push_back((share, not_before));
    }

    /// Sends in frames whatever of a message its receiver has not taken.
    fn stream_rest(&mut self, share: Share) {
        let pair = self.endpoints.sm.as_mut().and_then(|sm| sm.pair(share.peer));
        let rest =
            pair.and_then(|pair| pair.their_claims().get(share.slot as usize)?.claim_rest(share.serial));
        if let Some((first, end)) = rest {
            self.state.stream(
                share.peer,
                share.send,
                share.receive,
                share.piece(first).start..share.piece(end - 1).end,
            );
        }
    }

    /// Copies one piece. A rank's own receives come first, since in an exchange the peer is busy with its own.
    #[inline(never)]
    pub(super) fn copy_one(&mut self) -> bool {
        if let Some(&(share, Some(not_before))) = self.state.copies.pulls.front()
            && self
                .endpoints
                .sm
                .as_ref()
                .is_some_and(|sm| sm.claims()[share.slot as usize].is_open(share.serial))
            && Instant::now() < not_before
        {
            return true;
        }
        if let Some((share, _)) = self.state.copies.pulls.pop_front() {
            self.pull(share);
        } else if let Some(share) = self.state.copies.pushes.pop_front() {
            self.push(share);
        }
        self.flush();
        true
    }

    /// Copies a message that its sender was not invited to help with, if there is one.
    pub fn pull_unaided(&mut self) -> bool {
        let pulls = &mut self.state.copies.pulls;
        let unaided = pulls.iter().position(|(share, _)| share.slot == NONE);
        unaided.inspect(|&at| pulls.swap(0, at)).is_some() && self.copy_one()
    }

    /// The operations of a share may be over, so they are looked up only after a claim has succeeded.
    fn pull(&mut self, share: Share) {
        let Share { peer, send, receive, slot, serial, .. } = share;
        let (state, sm) = (&mut self.state, self.endpoints.sm.as_mut().expect("a copy was planned"));
        let process = sm.pair(peer).and_then(|pair| pair.process()).expect("a copy was planned");
        let claims = sm.claims().get(slot as usize);
        let range =
            claims.map_or(Some(0..share.len), |claims| Some(share.piece(claims.claim(serial, End::Front)?)));
        if let Some((offset, len)) = range.map(|range| (range.start, range.len())) {
            let target = state.receives[receive].buf.part(offset, len).address().expect("a copy was planned");
            // SAFETY: the range is part of a buffer that is being received into.
            if unsafe { process.read(share.address + offset as u64, target, len) }.is_ok() {
                state.peers.queue_control(peer, Control::Fin { send, bytes: len });
                state.account_received(receive, len);
            } else {
                state.peers.queue_control(peer, Control::Cts { send, receive, offset, len });
            }
        }
        match claims {
            Some(claims) if claims.is_open(serial) => state.copies.pulls.push_front((share, None)),
            Some(_) => state.copies.free_slots.push(slot),
            None => {}
        }
    }

    fn push(&mut self, share: Share) {
        let Share { peer, send, receive, slot, serial, .. } = share;
        let state = &mut self.state;
        let Some(pair) = self.endpoints.sm.as_mut().and_then(|sm| sm.pair(peer)) else { return };
        let (Some(process), Some(claims)) = (pair.process(), pair.their_claims().get(slot as usize)) else {
            return;
        };
        let Some(range) = claims.claim(serial, End::Back).map(|number| share.piece(number)) else { return };
        let source =
            state.sends[send].buf.part(range.start, range.len()).address().expect("its RTS gave its address");
        // SAFETY: the receiver offered its buffer, and the claim makes this range the sender's to write.
        if unsafe { process.write(share.address + range.start as u64, source, range.len()) }.is_ok() {
            state.peers.queue_control(peer, Control::SenderFin { receive, bytes: range.len() });
            state.account_sent(send, range.len());
        } else {
            state.stream(peer, send, receive, range);
        }
        if claims.is_open(serial) {
            state.copies.pushes.push_front(share);
        }
    }
}
