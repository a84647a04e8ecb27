//! Receiving: completions, and putting a peer's packets in order.

use std::mem::MaybeUninit;

use super::operations::{Context, Ended, Work};
use super::outbound::WINDOW;
use super::packet::{ACK, CLOSE, CREDIT, DATA, FIN, HEARTBEAT, Head, NEEDED};
use super::peer::{Peer, Reach};
use super::{Ofi, sys};
use crate::closing::Signal;
use crate::{Error, PeerId, Result, Sink, Urgency};

impl Peer {
    /// Handles a packet that has the right token.
    #[inline]
    fn accept(&mut self, head: &Head, body: &[u8], sink: &mut dyn Sink) -> Result<()> {
        self.was_heard = true;
        if head.taken.wrapping_sub(self.confirmed) as i32 > 0 {
            self.confirmed = head.taken;
        }
        // One that comes after a gap proves nothing: the missing packet may have been lost with a connection.
        if head.number.wrapping_sub(self.taken) as i32 <= 0 {
            self.silence.end();
        }
        if head.flags & (HEARTBEAT | ACK | FIN) != 0 {
            self.hear_flags(head.flags);
        }
        if head.flags & DATA != 0 && head.number == self.taken {
            self.take(head.flags, body, sink)?;
            while !self.early.is_empty()
                && let Some((flags, body)) = self.early.remove(&self.taken)
            {
                self.take(flags, &body, sink)?;
            }
        } else if head.flags & DATA != 0 {
            self.early.insert(head.number, (head.flags, body.to_vec()));
        }
        if self.taken.wrapping_sub(self.reported) >= WINDOW / 4 {
            self.owed |= CREDIT;
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, flags: u32, body: &[u8], sink: &mut dyn Sink) -> Result<()> {
        (self.taken, self.has_talked) = (self.taken.wrapping_add(1), true);
        if flags & NEEDED != 0 {
            self.closing.note_frame(Urgency::Never);
        } else if flags & CLOSE != 0 {
            self.hear(Signal::Close);
        }
        self.decoder.feed(body, self.id, sink).map_err(|_| Error("it sent a malformed frame".into()))
    }

    #[cold]
    fn hear_flags(&mut self, flags: u32) {
        self.owed |= if flags & HEARTBEAT != 0 { CREDIT } else { 0 };
        let signals = [(ACK, Signal::Ack), (FIN, Signal::Fin)];
        signals.into_iter().filter(|(flag, _)| flags & flag != 0).for_each(|(_, signal)| self.hear(signal));
    }

    fn hear(&mut self, signal: Signal) {
        match self.closing.hear(signal) {
            Some(Signal::Ack) => (self.owed, self.acks_owed) = (self.owed | ACK, self.acks_owed + 1),
            Some(_) => self.owed |= FIN,
            None => {}
        }
    }
}

impl Ofi {
    /// Acts on the operations that have ended on a rail. Returns how many had, and whether any was more than a heartbeat.
    #[inline]
    pub(super) fn poll_rail(&mut self, rail: usize, sink: &mut dyn Sink) -> Result<(usize, bool)> {
        match self.fabric.rails[rail].complete(&mut MaybeUninit::uninit())? {
            Ended::Well([]) => Ok((0, false)),
            ended => self.finish_all(ended, sink),
        }
    }

    #[inline(never)]
    fn finish_all(&mut self, ended: Ended<'_>, sink: &mut dyn Sink) -> Result<(usize, bool)> {
        // SAFETY: the completions are fresh, and contexts last as long as the fabric.
        let work = |context| unsafe { Context::work_of(context) };
        match ended {
            Ended::Well(entries) => {
                let mut works = entries.iter().filter_map(|entry| Some((work(entry.op_context)?, entry.len)));
                let any =
                    works.try_fold(false, |any, (work, len)| Ok(self.finish(work, Ok(len), sink)? | any))?;
                Ok((entries.len(), any))
            }
            Ended::Badly(context, code, why) => match work(context) {
                // Only a stranger sends what does not fit, and a receive that is cancelled had no packet.
                Some(work @ Work::Receive(_))
                    if [sys::ETRUNC, libc::EMSGSIZE, libc::ECANCELED].contains(&code) =>
                {
                    self.finish(work, Ok(0), sink)
                }
                work => work.map_or(Ok(false), |work| self.finish(work, Err(why), sink)),
            }
            .map(|any| (1, any)),
        }
    }

    #[inline]
    fn finish(&mut self, work: Work, result: Result<usize>, sink: &mut dyn Sink) -> Result<bool> {
        match work {
            Work::Receive(slot) => self.finish_receive(slot, result, sink),
            Work::Send(slot) => {
                let packet = self.fabric.buffers.outgoing[slot];
                let peer = self.peers[packet.to.index()].as_deref_mut().expect("it was met");
                self.fabric.release(peer, slot);
                if let Err(why) = result {
                    self.serve(packet.to, sink, |fabric, peer, _| fabric.fail_send(peer, packet.flags, why))?;
                }
                Ok(packet.flags & !(HEARTBEAT | CREDIT) != 0)
            }
            Work::Remote(operation) => {
                self.finish_operation(operation, result.is_ok(), sink);
                Ok(true)
            }
        }
    }

    #[inline]
    fn finish_receive(&mut self, slot: usize, result: Result<usize>, sink: &mut dyn Sink) -> Result<bool> {
        let buffers = &mut self.fabric.buffers;
        buffers.unposted.push(slot);
        let len = match result {
            Ok(len) => len.min(buffers.large_packet),
            // A peer may die, or exit, in the middle of a packet, and the provider does not say which peer it was.
            Err(_)
                if self.tolerates_failures
                    || self.peers.iter().flatten().any(|it| it.closing.has_begun()) =>
            {
                0
            }
            Err(why) => return Err(Error(format!("lost a packet over libfabric: {why}"))),
        };
        let buffer = buffers.get(slot, len);
        // SAFETY: the receive has filled this much, and the buffer is not posted again before the next poll.
        let packet = Head::split(unsafe { std::slice::from_raw_parts(buffer.start, buffer.len) });
        let Some((head, body)) = packet.filter(|(head, _)| head.token == self.token) else {
            return Ok(false);
        };
        let from = PeerId(head.sender);
        if !matches!(self.peers.get(from.index()), Some(Some(_))) {
            if self.dead.contains(&from) {
                return Ok(false);
            }
            if let Err(why) = self.meet(from) {
                return sink.lose(from, self.loss(from, &why)).map(|()| true);
            }
        }
        let mut was_stalled = false;
        self.serve(from, sink, |_, peer, sink| {
            was_stalled = peer.sent.wrapping_sub(peer.confirmed) >= WINDOW || !peer.was_heard;
            peer.accept(&head, body, sink)
        })?;
        Ok(head.flags & !(HEARTBEAT | CREDIT) != 0 || was_stalled)
    }

    /// Delivers what has come from a peer that has died, and ends all that is under way with it.
    pub(super) fn forget_peer(&mut self, id: PeerId, sink: &mut dyn Sink) {
        /// Live peers may go on sending for ever.
        const MOST_POLLS: u32 = 4 * WINDOW;
        for _ in 0..MOST_POLLS {
            // An error that is no peer's will come again in the next poll.
            let _ = self.fabric.buffers.post_receives(&self.fabric.rails[0]);
            if !matches!(self.poll_rail(0, sink), Ok((1.., _))) {
                break;
            }
        }
        self.dead.insert(id);
        if let Some(Some(peer)) = self.peers.get_mut(id.index()) {
            self.fabric.give_up(peer, Reach::Lost);
            self.abandon_operations(id, sink);
        }
    }
}
