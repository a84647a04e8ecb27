//! Sending: frames are copied into packets, or lent to the receiver, who reads them.

use std::time::Instant;

use super::packet::{COUNTS, DATA, HEAD, Head, LEAVES, LENDS, Loan, PACKET};
use super::{Fabric, Ofi, Peer, SENDS, sys};
use crate::framing::{PREFIX, prefix};
use crate::{Header, Payload, PeerId, Result};

/// How many packets may be on their way to a peer. This bounds what its provider has to keep.
pub const WINDOW: u32 = 512;
/// How many buffers one peer may hold: enough for the longest frame.
const SHARE: usize = SENDS * 3 / 8;

/// A buffer that has been filled.
#[derive(Clone, Copy, Default)]
pub struct Outgoing {
    pub to: PeerId,
    len: usize,
    pub flags: u32,
}

impl Fabric {
    /// Puts `first` and then `second` into a packet, and sends it or queues it. A buffer must be free.
    #[inline(always)]
    fn dispatch(&mut self, peer: &mut Peer, flags: u32, first: &[u8], second: Payload<'_>) -> Result<()> {
        let (slot, len) = (self.free.pop().expect("there is room"), HEAD + first.len() + second.size());
        let head = Head { token: peer.token, sender: self.me.0, flags, number: peer.sent, taken: peer.taken };
        assert!(len <= PACKET);
        let start = self.buffer(slot, len).start;
        // SAFETY: the buffer was free, and has room for the three parts.
        unsafe {
            start.cast::<[u8; HEAD]>().write(head.encode());
            start.add(HEAD).copy_from_nonoverlapping(first.as_ptr(), first.len());
            second.write_to(start.add(HEAD + first.len()));
        }
        (peer.sent, peer.reported) = (peer.sent.wrapping_add(flags & DATA), peer.taken);
        if peer.backlog.is_empty() && self.is_brief(flags, len) {
            // SAFETY: the buffer has just been filled.
            let taken = unsafe { self.endpoint.inject(self.buffer(slot, len), peer.address) };
            if !matches!(taken, Ok(false)) {
                self.free.push(slot);
                return taken.map(drop);
            }
        }
        self.outgoing[slot] = Outgoing { to: peer.id, len, flags };
        peer.held += 1;
        peer.backlog.push_back(slot);
        self.post(peer)
    }

    /// Whether to inject a packet. The end of one without data is worth knowing, since the process may be about to
    /// exit.
    #[inline(always)]
    fn is_brief(&self, flags: u32, len: usize) -> bool {
        flags & DATA != 0 && len <= self.endpoint.inject_size
    }

    /// Hands the provider as much of the backlog as it takes.
    pub(super) fn post(&mut self, peer: &mut Peer) -> Result<()> {
        while let Some(&slot) = peer.backlog.front() {
            let Outgoing { len, flags, .. } = self.outgoing[slot];
            let (buffer, is_brief) = (self.buffer(slot, len), self.is_brief(flags, len));
            // SAFETY: the buffer and its context are not free again until the send has completed.
            let taken = unsafe {
                if is_brief {
                    self.endpoint.inject(buffer, peer.address)
                } else {
                    self.endpoint.send(buffer, peer.address, &self.contexts[slot])
                }
            };
            if let Ok(false) = taken {
                break;
            }
            peer.backlog.pop_front();
            if is_brief || taken.is_err() {
                self.release(peer, slot);
            }
            if peer.needs_packet(flags) {
                taken?;
            }
        }
        Ok(())
    }

    pub(super) fn release(&mut self, peer: &mut Peer, slot: usize) {
        self.free.push(slot);
        peer.held -= 1;
    }

    fn has_room(&self, peer: &Peer, packets: usize) -> bool {
        // The last buffers are kept for answers.
        packets + 8 <= self.free.len()
            && peer.held + packets <= SHARE
            && peer.sent.wrapping_sub(peer.confirmed) < WINDOW
    }

    /// Sends a frame in as many packets as it takes, if there is room for all.
    pub(super) fn copy(&mut self, peer: &mut Peer, header: &Header, payload: Payload<'_>) -> Result<bool> {
        const ROOM: usize = PACKET - HEAD;
        let (len, prefix) = (payload.size(), prefix(header, payload.size()));
        if !self.has_room(peer, (PREFIX + len).div_ceil(ROOM)) {
            return Ok(false);
        }
        if PREFIX + len <= ROOM {
            return self.dispatch(peer, DATA, &prefix, payload).map(|()| true);
        }
        let mut packed = Vec::new();
        let start = payload.address().unwrap_or_else(|| {
            payload.append_to(&mut packed);
            packed.as_ptr()
        });
        let (mut first, mut offset) = (&prefix[..], 0);
        while offset < len {
            let piece = (len - offset).min(ROOM - first.len());
            // SAFETY: the piece is part of the payload, or of its copy.
            self.dispatch(peer, DATA, first, unsafe { Payload::raw(start.add(offset), piece) })?;
            (first, offset) = (&[], offset + piece);
        }
        Ok(true)
    }

    /// Offers a frame to be read where it is. Returns false if it has to be copied instead.
    ///
    /// # Safety
    /// The payload must stay where it is until the loan has been returned.
    pub(super) unsafe fn lend(
        &mut self,
        peer: &mut Peer,
        header: &Header,
        payload: Payload<'_>,
    ) -> Result<bool> {
        /// This much goes in the packet, so that the receiver has a first part. It keeps the rest aligned.
        const SAMPLE: usize = 64;
        let len = payload.size();
        let suits = self.may_register && len > self.eager_limit.max(PACKET) && len <= self.endpoint.longest;
        let Some(start) = payload.address().filter(|_| suits && self.has_room(peer, 1)) else {
            return Ok(false);
        };
        // SAFETY: both ranges are part of the payload, for which the caller vouches.
        let (sample, registered) = unsafe {
            (
                Payload::raw(start, SAMPLE),
                self.endpoint.register(start.add(SAMPLE), len - SAMPLE, sys::REMOTE_READ),
            )
        };
        let Ok((registration, from)) = registered else { return Ok(false) };
        peer.lent = Some((*header, Some(registration)));
        let first = [&Loan { from, len: len - SAMPLE }.encode()[..], &prefix(header, len)].concat();
        self.dispatch(peer, DATA | LENDS, &first, sample).map(|()| true)
    }

    /// Sends the answers that are owed, if a buffer is free.
    pub(super) fn answer(&mut self, peer: &mut Peer) -> Result<()> {
        if peer.owed == 0 || self.free.is_empty() {
            return Ok(());
        }
        let flags = std::mem::take(&mut peer.owed);
        self.dispatch(peer, flags | COUNTS, &[], Payload::bytes(&[]))
    }
}

impl Ofi {
    /// Tells every peer that may still wait for this rank that it may now exit.
    pub(super) fn take_leave(&mut self) {
        for peer in self.peers.iter_mut().flatten().filter(|peer| peer.farewell.is_none()) {
            peer.farewell = Some(Instant::now());
            if !(peer.left_at.is_some() && peer.confirmed == peer.sent) {
                peer.owed |= LEAVES;
                peer.enlist(&mut self.busy);
            }
        }
    }
}
