//! The `self` transport: a rank's frames to itself.

use std::collections::VecDeque;

use tutti_os::doorbell::Bell;

use crate::{Error, Header, Limits, Payload, PeerId, Result, Sink, Transport};

/// Long messages need no frames of data, because the engine copies them from buffer to buffer.
const LIMITS: Limits = Limits::new(16 << 10, 16 << 10, 16 << 10);

/// A queue of frames from a rank to itself.
pub struct Loopback {
    me: PeerId,
    bell: Bell,
    frames: VecDeque<(Header, usize)>,
    payloads: Vec<u8>,
}

impl Loopback {
    /// The transport of the rank `me`, whose threads sleep on `bell`.
    pub fn new(me: PeerId, bell: Bell) -> Self {
        Self { me, bell, frames: VecDeque::new(), payloads: Vec::new() }
    }

    /// Whether no frame waits, so that the next may be delivered without a copy here. [`Loopback::ring`] must follow.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Wakes the rank's threads, since a frame has come.
    #[inline]
    pub fn ring(&self) {
        self.bell.ring();
    }
}

impl Transport for Loopback {
    fn name(&self) -> &'static str {
        "self"
    }

    fn connect(&mut self, peer: PeerId) -> Result<Limits> {
        if peer == self.me { Ok(LIMITS) } else { Err(Error("it is another process".into())) }
    }

    fn send(&mut self, _: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        if self.payloads.len() > 16 * LIMITS.frame || self.frames.len() > 1024 {
            return Ok(false);
        }
        payload.append_to(&mut self.payloads);
        self.frames.push_back((*header, payload.size()));
        self.ring();
        Ok(true)
    }

    #[inline]
    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        if self.frames.is_empty() {
            return Ok(false);
        }
        let mut rest = self.payloads.as_slice();
        for (header, len) in self.frames.drain(..) {
            let payload;
            (payload, rest) = rest.split_at(len);
            sink.deliver(self.me, &header, payload);
        }
        self.payloads.clear();
        Ok(true)
    }

    fn has_left(&mut self) -> bool {
        self.frames.is_empty()
    }
}
