//! Putting frames into packets, and holding those until UCX has sent them.

use std::collections::VecDeque;

use super::packet::{HEAD, Head, MATTERS, Token};
use super::peer::FIRST_PACKET;
use super::worker::{Endpoint, Request, Worker};
use crate::burst::Burst;
use crate::framing::{PREFIX, prefix};
use crate::{Header, Payload, PeerId, Result, Urgency};

/// A frame no longer than this is copied even if it could be sent in place, and may be gathered with others.
pub const LONGEST_COPIED: usize = 4 << 10;
/// Short frames are gathered up to this length, so that the receiver can start on them while more are sent.
const LONGEST_GATHERED: usize = 32 << 10;
/// No frame is taken while UCX has this much to send to the peer.
const MOST_HELD: usize = 512 << 10;
/// How many buffers a shard keeps for later packets.
const MOST_SPARE: usize = 8;

/// A shard's buffers that are not in use.
pub type Spare = Vec<Vec<u8>>;

/// The means of sending to a peer.
pub struct Wire<'a> {
    pub worker: &'a mut Worker,
    pub endpoint: &'a Endpoint,
    pub spare: &'a mut Spare,
}

/// What is on its way to one peer.
pub struct Outbox {
    /// The head of the next packet.
    head: Head,
    /// That packet, with room for its head, or nothing if it has no frame yet.
    open: Vec<u8>,
    /// The packets that UCX has yet to send, oldest first, and their length.
    held: VecDeque<(Option<Request>, Vec<u8>)>,
    held_len: usize,
    /// A frame that UCX reads in place, and whether it has finished. It is the oldest that is held.
    in_place: Option<(Header, bool)>,
    /// The flags of packets that are owed to the peer, without frames.
    pub owed: Vec<u8>,
    /// Whether a packet has left, which shows that the connection has been made.
    is_connected: bool,
    pub burst: Burst,
}

fn recycle(spare: &mut Spare, mut buffer: Vec<u8>) {
    if spare.len() < MOST_SPARE {
        buffer.clear();
        spare.push(buffer);
    }
}

impl Outbox {
    pub fn new(token: Token, sender: PeerId) -> Self {
        Self {
            head: Head { token, flags: 0, sender: sender.0, number: FIRST_PACKET },
            open: Vec::new(),
            held: VecDeque::new(),
            held_len: 0,
            in_place: None,
            owed: Vec::new(),
            is_connected: false,
            burst: Burst::default(),
        }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.has_unsent() || !self.held.is_empty()
    }

    /// Whether there is something that UCX has not been given.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.open.is_empty() || !self.owed.is_empty()
    }

    /// Whether UCX has no room just now. It signals its descriptor when that ends.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.held.is_empty()
    }

    #[inline]
    fn begin_packet(&mut self, spare: &mut Spare) {
        if self.open.is_empty() {
            self.open = spare.pop().unwrap_or_default();
            self.open.extend_from_slice(&[0; HEAD]);
        }
    }

    /// Adds a frame's prefix to the open packet.
    #[inline]
    fn begin_frame(&mut self, spare: &mut Spare, header: &Header, payload: &Payload<'_>) {
        self.begin_packet(spare);
        self.open.extend_from_slice(&prefix(header, payload.size()));
        if payload.urgency != Urgency::Expendable {
            self.head.flags |= MATTERS;
        }
    }

    /// Gives UCX the open packet, and after it the bytes of `rest`. Returns whether it has sent them already.
    ///
    /// # Safety
    /// If not, those bytes must stay readable for as long as the packet is held.
    #[inline]
    unsafe fn post(&mut self, wire: &mut Wire<'_>, rest: Option<(*const u8, usize)>) -> Result<bool> {
        let mut packet = std::mem::take(&mut self.open);
        packet[..HEAD].copy_from_slice(&self.head.encode());
        (self.head.number, self.head.flags) = (self.head.number.wrapping_add(1), 0);
        let (header, (data, len)) =
            rest.map_or((&[][..], (packet.as_ptr(), packet.len())), |rest| (&packet, rest));
        // SAFETY: the packet is held until its request has ended, and the caller vouches for the rest.
        let request = unsafe { wire.worker.send(wire.endpoint, header, data, len) }?;
        let is_sent = request.is_none();
        if is_sent {
            self.is_connected = true;
            recycle(wire.spare, packet);
        } else {
            self.held_len += packet.len();
            self.held.push_back((request, packet));
        }
        Ok(is_sent)
    }

    #[inline]
    fn post_open(&mut self, wire: &mut Wire<'_>) -> Result<()> {
        // SAFETY: no other bytes go with it.
        if self.open.is_empty() { Ok(()) } else { unsafe { self.post(wire, None) }.map(drop) }
    }

    /// Whether the connection has been made, which an empty packet finds out. A frame that was taken before then would
    /// be stranded if this rank were stopped or killed.
    #[inline]
    pub fn connect(&mut self, wire: &mut Wire<'_>) -> Result<bool> {
        if !self.is_connected && !self.is_blocked() {
            self.begin_packet(wire.spare);
            self.post_open(wire)?;
        }
        Ok(self.is_connected)
    }

    /// Copies a frame into a packet, if there is room. The packet leaves at once, unless more frames are expected
    /// because it `gathers`, or UCX could not send it yet anyway.
    #[inline]
    pub fn copy(
        &mut self,
        wire: &mut Wire<'_>,
        header: &Header,
        payload: Payload<'_>,
        gathers: bool,
    ) -> Result<bool> {
        if self.held_len >= MOST_HELD {
            return Ok(false);
        }
        let longest = LONGEST_GATHERED.min(wire.worker.context.limits.frame);
        if self.open.len() + PREFIX + payload.size() > longest {
            self.post_open(wire)?;
        }
        self.begin_frame(wire.spare, header, &payload);
        payload.append_to(&mut self.open);
        if !(gathers || self.is_blocked()) || self.open.len() > longest {
            self.post_open(wire)?;
        }
        Ok(true)
    }

    /// If a frame is being sent in place, says whether that was this one, and is over.
    #[inline]
    pub fn end_in_place(&mut self, header: &Header) -> Option<bool> {
        self.in_place?;
        Some(self.in_place.take_if(|(own, is_over)| own == header && *is_over).is_some())
    }

    /// Starts to send a frame from `start`, where its payload is. Returns whether it has left already.
    ///
    /// # Safety
    /// If not, the payload must stay readable until [`Outbox::end_in_place`] has said so, or the endpoint is closed.
    pub unsafe fn send_in_place(
        &mut self,
        wire: &mut Wire<'_>,
        header: &Header,
        payload: Payload<'_>,
        start: *const u8,
    ) -> Result<bool> {
        self.post_open(wire)?;
        if self.is_blocked() {
            return Ok(false);
        }
        self.begin_frame(wire.spare, header, &payload);
        // SAFETY: the caller vouches for the payload.
        let is_sent = unsafe { self.post(wire, Some((start, payload.size()))) }?;
        self.in_place = (!is_sent).then_some((*header, false));
        Ok(is_sent)
    }

    /// Sends what has been gathered, if UCX has room, and what is owed.
    pub fn flush(&mut self, wire: &mut Wire<'_>) -> Result<()> {
        for flags in std::mem::take(&mut self.owed) {
            self.begin_packet(wire.spare);
            self.head.flags |= flags;
            self.post_open(wire)?;
        }
        if self.is_blocked() { Ok(()) } else { self.post_open(wire) }
    }

    /// Drops what UCX has not been given.
    pub fn discard(&mut self) {
        (self.open, self.owed) = Default::default();
    }

    /// Frees the packets that UCX has finished with. Returns whether any of them had frames.
    pub fn reap(&mut self, worker: &mut Worker, spare: &mut Spare) -> Result<bool> {
        let mut any = false;
        while let Some(result) = self.held.front_mut().and_then(|(request, _)| worker.test(request)) {
            let (_, packet) = self.held.pop_front().expect("it was just tested");
            (self.held_len, self.is_connected) = (self.held_len - packet.len(), true);
            // A frame may also have been refused for a signal that was in its way.
            any |= packet.len() > HEAD || self.held.is_empty();
            self.in_place.iter_mut().for_each(|(_, is_over)| *is_over = true);
            recycle(spare, packet);
            result?;
        }
        Ok(any)
    }

    /// Gives up the requests, for a worker that is about to be destroyed. The packets stay.
    pub fn detach_all(&mut self, worker: &mut Worker) {
        self.held
            .iter_mut()
            .filter_map(|(request, _)| request.take())
            .for_each(|request| worker.detach(request));
    }
}
