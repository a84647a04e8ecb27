//! The fast path: a message goes straight into a shared-memory ring, and straight out of it, with no request or queue.
//!
//! Each function here may decline, having changed nothing. The call then takes the general path.

use tutti_transport::sm::Pair;
use tutti_transport::{Header, PeerId};

use super::Shard;
use super::frames::MESSAGE;
use super::inbound::status;
use crate::{Buf, Context, Envelope, Status};

impl Shard {
    /// Writes a message that fits a cell to the peer's ring, if nothing stands in the way. Its `header` is made last,
    /// which spares registers.
    #[inline(always)]
    pub fn send_inline(&mut self, to: PeerId, header: impl FnOnce() -> Header, buf: &Buf) -> Option<()> {
        let peer = self.state.peers.known(to).filter(|peer| peer.direct)?;
        let pair = self.endpoints.sm.as_mut()?.pair(to)?;
        let start = buf.address()?;
        pair.has_cell_for(buf.size()).then_some(())?;
        peer.count_message(buf.size());
        // SAFETY: there is a cell for the bytes, which the buffer's maker vouches for.
        unsafe { pair.send_inline(&header(), start, buf.size()) };
        Some(())
    }

    /// The ring from `from`, if a receive in `context` may take its next frame without breaking the order of
    /// matching. Now and then it may not, so that other rings and the networks get their turn.
    #[inline(always)]
    fn ring_from(&mut self, from: PeerId, context: Context) -> Option<&mut Pair> {
        if self.state.posted.may_hold(context) || self.state.unexpected.may_hold(context) {
            return None;
        }
        self.endpoints.sm.as_mut()?.pair(from).filter(|pair| pair.due() as u8 != u8::MAX)
    }

    /// Takes a message with `envelope` that lies whole in the next cell from `from`, and gives `report` its status.
    #[inline(always)]
    pub fn receive_inline(
        &mut self,
        from: PeerId,
        envelope: &Envelope,
        buf: &Buf,
        report: impl FnOnce(Status),
    ) -> Option<()> {
        let pair = self.ring_from(from, envelope.context)?;
        // SAFETY: the buffer's maker vouches for its bytes.
        let len = unsafe { pair.read_inline(&envelope.header(MESSAGE, 0), buf.address()?, buf.size()) }?;
        report(status(envelope, len));
        pair.free_cell();
        Some(())
    }

    /// As [`Shard::receive_inline`], for any message of one frame, which it waits for for up to `spins` turns.
    #[inline(always)]
    pub fn receive_direct(
        &mut self,
        from: PeerId,
        pattern: &Envelope,
        buf: &Buf,
        spins: u32,
    ) -> Option<Status> {
        let mut pair = self.ring_from(from, pattern.context)?;
        if !pair.has_frame() {
            pair = self.await_frame(from, spins)?;
        }
        let (header, payload) = pair.peek()?;
        let (envelope, len) = (Envelope::of(&header), payload.len());
        if header.kind != MESSAGE || !pattern.accepts(&envelope) || len > buf.size() {
            return None;
        }
        buf.write(0, payload);
        pair.consume();
        Some(status(&envelope, len))
    }

    /// Describes the message that [`Shard::receive_direct`] would take, and leaves it in the ring, so that it is still
    /// copied only once. Also gives the last barrier that its sender had left.
    #[inline]
    pub fn probe_direct(&mut self, from: PeerId, pattern: &Envelope, spins: u32) -> Option<(Status, u8)> {
        let mut pair = self.ring_from(from, pattern.context)?;
        if !pair.has_frame() {
            pair = self.await_frame(from, spins)?;
        }
        let (header, payload) = pair.peek()?;
        let envelope = Envelope::of(&header);
        (header.kind == MESSAGE && pattern.accepts(&envelope))
            .then(|| (status(&envelope, payload.len()), header.barrier))
    }

    /// Spins on one ring, if nothing else needs attention.
    #[inline(never)]
    fn await_frame(&mut self, from: PeerId, spins: u32) -> Option<&mut Pair> {
        let is_idle = self.state.peers.busy.is_empty()
            && !self.state.transfers.has_copies()
            && !self.endpoints.is_network_active();
        let sm = self.endpoints.sm.as_mut().filter(|_| is_idle)?;
        sm.await_frame(from, spins).then(|| sm.pair(from))?
    }
}
