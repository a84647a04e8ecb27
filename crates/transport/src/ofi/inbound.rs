//! Receiving: putting a peer's packets in order, and reading what it lends.

use super::endpoint::{Local, Registration, Remote};
use super::outbound::WINDOW;
use super::packet::{COUNTS, DATA, Head, LEAVES, LENDS, Loan, RETURNS};
use super::pages::Pages;
use super::{Fabric, Peer, sys};
use crate::framing::LONGEST;
use crate::{Error, Result, Sink};

/// Where a loan is read to.
pub enum Target {
    /// The buffer of its receive.
    User(Option<Registration>),
    /// Memory from which it is then delivered.
    Bounce(Pages),
}

/// A loan that is being read. Later packets wait for it.
pub struct Reading {
    from: Remote,
    into: Local,
    pub target: Target,
    pub has_started: bool,
}

fn malformed() -> Error {
    Error("it sent a malformed frame".into())
}

impl Fabric {
    /// Handles a packet that has the right token.
    #[inline]
    pub(super) fn accept(
        &mut self,
        peer: &mut Peer,
        head: &Head,
        body: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if head.taken.wrapping_sub(peer.confirmed) as i32 > 0 {
            peer.confirmed = head.taken;
        }
        if head.flags & RETURNS != 0
            && let Some((_, registration)) = &mut peer.lent
        {
            *registration = None;
        }
        if head.flags & LEAVES != 0 {
            (peer.left_at, peer.asked_for, peer.is_unanswered) =
                (Some(head.number), Some(head.number), false);
        }
        if head.flags & DATA != 0 && head.number == peer.taken && peer.reading.is_none() {
            self.take(peer, head.flags, body, sink)?;
        } else if head.flags & DATA != 0 {
            peer.early.insert(head.number, (head.flags, body.to_vec()));
        }
        self.catch_up(peer, sink)
    }

    /// Takes the packets whose turn has come, and notes whether the peer should hear of that.
    #[inline]
    fn catch_up(&mut self, peer: &mut Peer, sink: &mut dyn Sink) -> Result<()> {
        while !peer.early.is_empty()
            && peer.reading.is_none()
            && let Some((flags, body)) = peer.early.remove(&peer.taken)
        {
            self.take(peer, flags, &body, sink)?;
        }
        let is_complete =
            peer.asked_for.take_if(|&mut count| peer.taken.wrapping_sub(count) as i32 >= 0).is_some();
        if is_complete || peer.taken.wrapping_sub(peer.reported) >= WINDOW / 4 {
            peer.owed |= COUNTS;
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, peer: &mut Peer, flags: u32, body: &[u8], sink: &mut dyn Sink) -> Result<()> {
        peer.left_at.take_if(|&mut count| count == peer.taken);
        peer.taken = peer.taken.wrapping_add(1);
        if flags & LENDS == 0 {
            return peer.decoder.feed(body, peer.id, sink).map_err(|_| malformed());
        }
        self.take_loan(peer, body, sink)
    }

    #[inline(never)]
    fn take_loan(&mut self, peer: &mut Peer, body: &[u8], sink: &mut dyn Sink) -> Result<()> {
        let (Loan { from, len }, body) = Loan::split(body).ok_or_else(malformed)?;
        peer.decoder.feed(body, peer.id, sink).map_err(|_| malformed())?;
        let part = peer.decoder.open.filter(|part| self.may_register && part.rest() == len);
        let destination = part.and_then(|part| self.expose(sink.destination(peer.id, &part)?, len));
        let (into, target) = match destination {
            Some(destination) => destination,
            None => {
                // SAFETY: the fabric drops its peers and its spare pages before its endpoint.
                let pages =
                    self.spare.take().map_or_else(|| unsafe { Pages::new(&self.endpoint, LONGEST) }, Ok)?;
                (pages.part(0, len), Target::Bounce(pages))
            }
        };
        peer.reading = Some(Reading { from, into, target, has_started: false });
        Ok(())
    }

    /// Makes a destination fit to be read into, unless it cannot be registered.
    fn expose(&self, start: *mut u8, len: usize) -> Option<(Local, Target)> {
        // SAFETY: a destination lasts until it is reported as filled, and its registration is dropped before that.
        let register =
            || unsafe { self.endpoint.register(start, len, sys::READ) }.map(|(registration, _)| registration);
        let registration = self.endpoint.needs_local_registration().then(register).transpose().ok()?;
        let desc = registration.as_ref().map_or(std::ptr::null_mut(), |it| it.desc);
        Some((Local { start, len, desc }, Target::User(registration)))
    }

    /// Starts the read that is due, if there is one and the provider takes it.
    pub(super) fn start_reading(&self, peer: &mut Peer) -> Result<()> {
        if let Some(reading) = peer.reading.as_mut().filter(|reading| !reading.has_started) {
            // SAFETY: the peer is boxed and never dropped, and keeps the memory until the read has completed.
            reading.has_started =
                unsafe { self.endpoint.read(reading.into, peer.address, reading.from, &peer.context) }?;
        }
        Ok(())
    }

    pub(super) fn end_reading(&mut self, peer: &mut Peer, sink: &mut dyn Sink) -> Result<()> {
        let Reading { into, target, .. } = peer.reading.take().expect("a read was started");
        match target {
            Target::User(registration) => {
                drop(registration);
                sink.written_in_place(peer.id, &peer.decoder.open.expect("it had a landing"), into.len);
                peer.decoder.advance(into.len);
            }
            Target::Bounce(pages) => {
                // SAFETY: the read has filled this range of the pages.
                let bytes = unsafe { std::slice::from_raw_parts(into.start, into.len) };
                peer.decoder.feed(bytes, peer.id, sink).map_err(|_| malformed())?;
                self.spare = Some(pages);
            }
        }
        peer.owed |= RETURNS;
        self.catch_up(peer, sink)
    }
}
