//! Sending: frames are copied into packets, and short ones that come in a burst share one.

use std::time::{Duration, Instant};

use super::buffers::Outgoing;
use super::packet::{ACK, CLOSE, CREDIT, DATA, FIN, HEAD, Head, NEEDED, SERVING};
use super::peer::{Peer, Reach};
use super::{Fabric, Ofi};
use crate::framing::{LONGEST, PREFIX, prefix};
use crate::{Error, Header, Payload, PeerId, Result, Urgency};

/// How many packets may be on their way to a peer. This bounds what its provider has to keep.
pub const WINDOW: u32 = 512;
/// This many buffers are kept for packets without frames.
pub const RESERVE: usize = 8;

/// Frames wait this long for a connection. After that they are queued, since the peer may have left.
const CONNECTING: Duration = Duration::from_secs(1);

/// The longest payload that waits for others to share a packet of that length.
pub fn longest_gathered(packet: usize) -> usize {
    (packet / 4).min(32 << 10)
}

fn flags_for(payload: &Payload<'_>) -> u32 {
    if payload.urgency == Urgency::Expendable { DATA } else { DATA | NEEDED }
}

impl Fabric {
    /// The longest frame for `peer`. It fits a large packet if there are any, and a quarter of the ordinary buffers.
    pub(super) fn longest_frame(&self, peer: &Peer) -> usize {
        let whole = if peer.large_packet > peer.packet { peer.large_packet - HEAD } else { LONGEST };
        whole.min(self.buffers.sends / 4 * (peer.packet - HEAD)) - PREFIX
    }

    /// Writes a packet of `first` and then `second` to a buffer, which must have room.
    #[inline(always)]
    fn fill(
        &mut self,
        peer: &mut Peer,
        slot: usize,
        flags: u32,
        first: &[u8],
        second: Payload<'_>,
    ) -> Outgoing {
        let len = HEAD + first.len() + second.size();
        let head = Head { token: peer.token, sender: self.me.0, flags, number: peer.sent, taken: peer.taken };
        let start = self.buffers.get(slot, len).start;
        // SAFETY: the buffer was free, and has room for the three parts.
        unsafe {
            start.cast::<[u8; HEAD]>().write(head.encode());
            start.add(HEAD).copy_from_nonoverlapping(first.as_ptr(), first.len());
            second.write_to(start.add(HEAD + first.len()));
        }
        (peer.sent, peer.reported) = (peer.sent.wrapping_add(flags & DATA), peer.taken);
        Outgoing { to: peer.id, len, flags }
    }

    fn queue(&mut self, peer: &mut Peer, slot: usize, packet: Outgoing) {
        self.buffers.outgoing[slot] = packet;
        peer.held += 1;
        peer.backlog.push_back(slot);
    }

    /// Sends an ordinary packet, or queues it. A buffer must be free.
    #[inline(always)]
    fn dispatch(&mut self, peer: &mut Peer, flags: u32, first: &[u8], second: Payload<'_>) -> Result<()> {
        let slot = self.buffers.free.pop().expect("there is room");
        let packet = self.fill(peer, slot, flags, first, second);
        if peer.backlog.is_empty() && self.injects(&packet) && flags & DATA != 0 {
            // SAFETY: the buffer has just been filled.
            let taken = unsafe { self.rails[0].inject(self.buffers.get(slot, packet.len), peer.address) };
            if !matches!(taken, Ok(false)) {
                self.buffers.free.push(slot);
                return taken.map(drop);
            }
        }
        self.queue(peer, slot, packet);
        self.post(peer)
    }

    /// Whether to inject a packet. The end of a signal or a heartbeat is worth knowing.
    #[inline(always)]
    fn injects(&self, packet: &Outgoing) -> bool {
        packet.flags & !(DATA | NEEDED | CREDIT | SERVING) == 0 && packet.len <= self.rails[0].longest_inject
    }

    /// Hands the provider as much of the backlog as it takes.
    pub(super) fn post(&mut self, peer: &mut Peer) -> Result<()> {
        while let Some(&slot) = peer.backlog.front() {
            let packet = self.buffers.outgoing[slot];
            let (buffer, injects) = (self.buffers.get(slot, packet.len), self.injects(&packet));
            // SAFETY: the buffer and its context are not free again until the send has completed.
            let taken = unsafe {
                if injects {
                    self.rails[0].inject(buffer, peer.address)
                } else {
                    self.rails[0].send(buffer, peer.address, &self.buffers.contexts[slot])
                }
            };
            if let Ok(false) = taken {
                break;
            }
            peer.backlog.pop_front();
            if injects || taken.is_err() {
                self.release(peer, slot);
            }
            taken.map(drop).or_else(|why| self.fail_send(peer, packet.flags, why))?;
        }
        Ok(())
    }

    /// Judges the failure of a packet with `flags`. During the closing handshake the peer may have exited.
    pub(super) fn fail_send(&mut self, peer: &mut Peer, flags: u32, why: Error) -> Result<()> {
        if flags & NEEDED != 0 || !peer.closing.has_begun() {
            return Err(why);
        }
        self.give_up(peer, Reach::Exited);
        Ok(())
    }

    #[inline]
    pub(super) fn release(&mut self, peer: &mut Peer, slot: usize) {
        self.buffers.give_back(slot);
        peer.held -= 1;
    }

    /// No peer may hold more than half of the buffers that it and the pool have, so one that is stuck stops no other.
    #[inline]
    pub(super) fn has_room(&self, peer: &Peer, packets: usize) -> bool {
        packets + RESERVE + peer.held <= self.buffers.free.len()
            && peer.sent.wrapping_sub(peer.confirmed) < WINDOW
    }

    /// Sends a frame in as many ordinary packets as it takes, if there is room for all.
    #[inline]
    pub(super) fn copy(&mut self, peer: &mut Peer, header: &Header, payload: Payload<'_>) -> Result<bool> {
        let prefix = prefix(header, payload.size());
        if HEAD + PREFIX + payload.size() > peer.packet {
            return self.split(peer, &prefix, payload);
        }
        let has_room = self.has_room(peer, 1);
        if has_room {
            self.dispatch(peer, flags_for(&payload), &prefix, payload)?;
        }
        Ok(has_room)
    }

    #[inline(never)]
    fn split(&mut self, peer: &mut Peer, prefix: &[u8], payload: Payload<'_>) -> Result<bool> {
        let (len, flags) = (payload.size(), flags_for(&payload));
        let packets = (PREFIX + len).div_ceil(peer.packet - HEAD);
        if !self.has_room(peer, packets) {
            return Ok(false);
        }
        let mut packed = Vec::new();
        let start = payload.address().unwrap_or_else(|| {
            payload.append_to(&mut packed);
            packed.as_ptr()
        });
        // Packets of one length let the receiver's copy of each overlap with the sending of the next.
        let room = (PREFIX + len).div_ceil(packets);
        let (mut first, mut offset) = (prefix, 0);
        while offset < len {
            let piece = (len - offset).min(room - first.len());
            // SAFETY: the piece is part of the payload, or of its copy.
            self.dispatch(peer, flags, first, unsafe { Payload::raw(start.add(offset), piece) })?;
            (first, offset) = (&[], offset + piece);
        }
        Ok(true)
    }

    /// Sends a long message or a piece of one, in one large packet if it can.
    pub(super) fn stream(&mut self, peer: &mut Peer, header: &Header, payload: Payload<'_>) -> Result<bool> {
        let len = HEAD + PREFIX + payload.size();
        let suits =
            payload.size() > self.tuning.longest_split && len > peer.packet && len <= peer.large_packet;
        // SAFETY: the buffers were made for the first rail.
        if !(suits && unsafe { self.buffers.has_large(&self.rails[0]) }) {
            return self.copy(peer, header, payload);
        }
        match self.has_room(peer, 0).then(|| self.buffers.take_large()).flatten() {
            Some(slot) => {
                let packet =
                    self.fill(peer, slot, flags_for(&payload), &prefix(header, payload.size()), payload);
                self.queue(peer, slot, packet);
                self.post(peer).map(|()| true)
            }
            // Other peers have them all, and may be slow.
            None if peer.held == 0 => self.copy(peer, header, payload),
            None => Ok(false),
        }
    }

    /// Adds a short frame to a packet that waits for the next poll, if there is room. A full one is sent.
    #[inline(never)]
    fn gather(&mut self, peer: &mut Peer, header: &Header, payload: Payload<'_>) -> Result<bool> {
        let (prefix, flags, added) =
            (prefix(header, payload.size()), flags_for(&payload), PREFIX + payload.size());
        // Once a packet holds a needed frame, its head says so.
        let takes_more =
            |packet: &Outgoing| packet.flags == DATA | NEEDED && packet.len + added <= peer.packet;
        if let Some(&slot) = peer.backlog.back().filter(|&&slot| takes_more(&self.buffers.outgoing[slot])) {
            let len = self.buffers.outgoing[slot].len;
            let end = self.buffers.get(slot, len + added).start.wrapping_add(len);
            // SAFETY: the provider has not taken the buffer yet, and it has room for both parts.
            unsafe {
                end.cast::<[u8; PREFIX]>().write(prefix);
                payload.write_to(end.add(PREFIX));
            }
            self.buffers.outgoing[slot].len += added;
            return Ok(true);
        }
        self.post(peer)?;
        let has_room = self.has_room(peer, 1);
        if has_room {
            let slot = self.buffers.free.pop().expect("there is room");
            let packet = self.fill(peer, slot, flags, &prefix, payload);
            self.queue(peer, slot, packet);
        }
        Ok(has_room)
    }

    /// Returns whether the provider has taken a packet for `peer`. Until then, a send that seemed complete would
    /// leave only if this process kept running.
    #[cold]
    fn connect(&mut self, peer: &mut Peer) -> Result<bool> {
        if peer.connecting_since.is_none() && !peer.was_heard {
            peer.owed |= CREDIT;
            self.answer(peer)?;
        }
        let waited = peer.connecting_since.get_or_insert_with(Instant::now).elapsed();
        peer.is_connected = peer.backlog.is_empty() || waited > CONNECTING;
        Ok(peer.is_connected)
    }

    /// Sends the flags that are owed, if a buffer is free.
    pub(super) fn answer(&mut self, peer: &mut Peer) -> Result<()> {
        // A peer that takes nothing needs no more reminders.
        if !peer.backlog.is_empty() && peer.owed & (CLOSE | ACK | FIN) == 0 {
            return Ok(());
        }
        while peer.owed != 0 && !self.buffers.free.is_empty() && peer.reach == Reach::Alive {
            peer.acks_owed = peer.acks_owed.saturating_sub(1);
            let flags = std::mem::replace(&mut peer.owed, if peer.acks_owed > 0 { ACK } else { 0 });
            self.dispatch(peer, flags, &[], Payload::bytes(&[]))?;
        }
        Ok(())
    }
}

impl Ofi {
    /// Sends a frame. One that is part of a long message `is_steady`.
    #[inline(always)]
    pub(super) fn send_frame(
        &mut self,
        to: PeerId,
        header: &Header,
        payload: Payload<'_>,
        is_steady: bool,
    ) -> Result<bool> {
        let polls = self.polls;
        let sent = self.with(to, |fabric, peer| {
            peer.closing.note_frame(payload.urgency);
            peer.has_talked = true;
            if peer.reach != Reach::Alive {
                let is_needed = peer.reach == Reach::Exited && payload.urgency != Urgency::Expendable;
                return if is_needed {
                    Err(Error("it has finalized MPI and exited".into()))
                } else {
                    Ok(true)
                };
            }
            if !peer.is_connected && !fabric.connect(peer)? {
                return Ok(false);
            }
            if is_steady || payload.size() > fabric.tuning.longest_split {
                return fabric.stream(peer, header, payload);
            }
            let is_short = payload.size() <= longest_gathered(peer.packet);
            peer.close_frames =
                if peer.burst.gathers(is_short, polls) { peer.close_frames.saturating_add(1) } else { 0 };
            let sent = if peer.close_frames > fabric.tuning.frames_before_gathering {
                fabric.gather(peer, header, payload)
            } else {
                fabric.copy(peer, header, payload)
            };
            peer.burst.note_sent(polls);
            sent
        });
        if !self.busy.is_empty() {
            self.watch.iter_mut().for_each(|watch| watch.reminder.set());
        }
        sent
    }
}
