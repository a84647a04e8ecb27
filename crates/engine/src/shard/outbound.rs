//! The sender's side: choosing a protocol, and feeding frames to the transport as it has room.

use tutti_params::verbose;
use tutti_transport::remote::Registration;
use tutti_transport::{Header, Limits, Payload, PeerId, Sink, Urgency};

use super::endpoints::Route;
use super::faults::NO_ROUTE;
use super::frames::{Control, DATA, MESSAGE, MORE, SYNCHRONOUS};
use super::peer::{SendStep, Stream};
use super::rendezvous::{Event, LONG};
use super::{Shard, State};
use crate::request::Activity;
use crate::slab::NONE;
use crate::{Buf, Envelope, Error, RequestId, Scratch, Status};

/// Through shared memory, a longer synchronous message is quicker with a frame of its own before it, since its bytes
/// need no packing then.
const PACKED: usize = 1 << 10;

/// How a message is addressed.
#[derive(Clone, Copy)]
pub struct Message {
    pub to: PeerId,
    pub envelope: Envelope,
    /// Whether the send must not complete before it is matched.
    pub synchronous: bool,
    /// Whether the receiver must see it even while it computes.
    pub urgent: bool,
    /// Whether the program gets no request for the send.
    pub blocking: bool,
    /// The last nonblocking barrier that this rank has left.
    pub barrier: u8,
}

impl Message {
    #[inline(always)]
    fn header(&self) -> Header {
        Self::header_of(&self.envelope, self.barrier)
    }

    #[inline(always)]
    pub fn header_of(envelope: &Envelope, barrier: u8) -> Header {
        envelope.header(MESSAGE, barrier)
    }

    #[inline(always)]
    fn eager_limit(&self, limits: &Limits) -> usize {
        if self.blocking { limits.eager } else { limits.nonblocking_eager }
    }

    #[inline(always)]
    fn urgency(&self, otherwise: Urgency) -> Urgency {
        if self.urgent { Urgency::Always } else { otherwise }
    }
}

/// A send that could not be done at once.
pub struct Send {
    pub message: Message,
    pub buf: Buf,
    /// What is not accounted for yet: the bytes, and 1 for an answer where no byte depends on one.
    pub outstanding: usize,
    /// Nobody waits for it any more once it has a `copy`.
    pub request: Option<RequestId>,
    pub copy: Option<Scratch>,
    /// Whether it went by rendezvous only because the receiver's budget was spent.
    pub held_back: bool,
    /// What covers its buffer, once that has been offered in an RTS.
    pub registration: Option<(Route, Registration)>,
    /// The pipeline from its buffer, if that is on a GPU.
    ahead: Option<Box<tutti_gpu::ReadAhead>>,
    /// Where its first step was queued: see [`Peer::steps_taken`](super::peer::Peer::steps_taken).
    place: u32,
}

/// The length of each frame of a message of `len` bytes: short enough for the two copies to overlap. The last is about
/// as long as the others, so that any of their buffers suits any frame of a like reply.
pub(super) fn piece(len: usize, limits: &Limits) -> usize {
    let longest = (len / 4).next_power_of_two().max(limits.piece).min(limits.frame);
    len.div_ceil(len.div_ceil(longest).max(1)).next_multiple_of(64).min(longest)
}

impl State {
    /// Accounts for part of a send, and completes it if that was the last.
    pub(super) fn account_sent(&mut self, send: u32, amount: usize) {
        self.sends[send].outstanding -= amount;
        if self.sends[send].outstanding == 0 {
            self.end_send(send, Status::EMPTY);
        }
    }

    fn remove_send(&mut self, send: u32) -> Send {
        let send = self.sends.remove(send);
        if let Some((route, registration)) = send.registration {
            self.rendezvous.push(Event::Ended(route, registration));
        }
        send
    }

    pub(super) fn end_send(&mut self, send: u32, status: Status) {
        let Send { request: Some(request), message, .. } = self.remove_send(send) else { return };
        let verdict = if status.cancelled { self.faults.check_send(&message) } else { Ok(()) };
        self.requests.complete(request, verdict.map(|()| status).into());
    }

    /// Ends the sends to a peer that has died with `error`, and drops whatever else is or will be queued for it.
    pub(super) fn abandon_sends(&mut self, to: PeerId, error: &Error) {
        self.abandon_one_sided(to, error);
        let peer = self.peers.at(to);
        (peer.way, peer.has_faults) = (Some(NO_ROUTE), true);
        (peer.controls, peer.steps, peer.streams) = Default::default();
        peer.update_direct();
        let doomed: Vec<_> =
            self.sends.iter().filter(|(_, send)| send.message.to == to).map(|it| it.0).collect();
        for send in doomed {
            if let Some(request) = self.remove_send(send).request {
                self.requests.complete(request, Err(error.clone()).into());
            }
        }
    }

    pub(super) fn cancel_send(&mut self, send: u32) {
        let Send { message: Message { to, .. }, request, held_back, place, .. } = &mut self.sends[send];
        let (to, peer) = (*to, self.peers.at(*to));
        *held_back = false;
        request.inspect(|&request| self.requests.at(request).activity = Activity::Committed);
        let step = peer.steps.get_mut(place.wrapping_sub(peer.steps_taken) as usize);
        match step.filter(|step| **step == SendStep::Begin(send)) {
            Some(step) => {
                *step = SendStep::Skip;
                while peer.steps.pop_back_if(|step| *step == SendStep::Skip).is_some() {}
                self.end_send(send, Status::CANCELLED);
            }
            None => self.peers.queue_step(to, SendStep::Cancel(send)),
        }
    }

    /// Queues the range that a CTS asks for.
    pub(super) fn stream(&mut self, to: PeerId, send: u32, receive: u32, range: std::ops::Range<usize>) {
        self.peers.queue_for(to).streams.push_back(Stream { send, receive, range });
    }
}

impl Shard {
    /// Sends a message that is not urgent by the fast path, or else as [`Shard::send_whole`] does.
    #[inline]
    pub fn send_now(&mut self, message: &Message, buf: &Buf) -> bool {
        (!message.synchronous && self.send_inline(message.to, || message.header(), buf).is_some())
            || self.send_whole(message, buf)
    }

    /// Sends a message as one frame, if it is short enough, it is its turn, and there is room.
    #[inline]
    pub fn send_whole(&mut self, message: &Message, buf: &Buf) -> bool {
        let (route, limits) = self.way(message.to);
        let (peer, len) = (self.state.peers.at(message.to), buf.size());
        if message.synchronous
            || (peer.needs_checks && (peer.throttled || self.state.faults.check_send(message).is_err()))
            || !peer.steps.is_empty()
            || len > limits.piece.min(message.eager_limit(&limits))
        {
            return false;
        }
        let (header, urgency) = (message.header(), message.urgency(Urgency::Never));
        if let Some(start) = buf.address().filter(|_| route == Route::Own && self.endpoints.own.is_empty()) {
            peer.count_message(len);
            // SAFETY: the buffer's maker vouches for its bytes, which are only copied. An empty one may be null.
            let bytes = if len == 0 { &[][..] } else { unsafe { std::slice::from_raw_parts(start, len) } };
            self.state.deliver(message.to, &header, bytes);
            self.settle();
            self.endpoints.own.ring();
            return true;
        }
        let sent = buf.with_payload(0, len, |payload| {
            self.endpoints.send(route, message.to, &header, payload.with(urgency), || peer.frames_sent += 1)
        });
        if let Ok(true) = sent {
            peer.count_message(len);
        }
        self.is_taken(message.to, sent)
    }

    /// Whether a frame for `to` has left. If the peer is lost, that ends the job, or else the frame is dropped.
    #[inline]
    fn is_taken(&mut self, to: PeerId, sent: tutti_transport::Result<bool>) -> bool {
        let sent = sent.or_else(|why| self.state.faults.suspect(to, why.0).map(|()| true));
        self.or_fatal(sent)
    }

    /// Queues a message behind those before it, and sends as much as there is room for.
    pub fn send_queued(&mut self, request: RequestId, message: Message, buf: Buf) {
        if self.state.faults.any
            && let Err(error) = self.state.faults.check_send(&message)
        {
            return self.state.requests.complete(request, Err(error).into());
        }
        let peer = self.state.peers.at(message.to);
        peer.count_message(buf.size());
        let (place, is_first) = (peer.steps_taken.wrapping_add(peer.steps.len() as u32), peer.is_idle());
        let send = Send {
            message,
            outstanding: buf.size(),
            buf,
            request: Some(request),
            copy: None,
            held_back: false,
            registration: None,
            ahead: None,
            place,
        };
        let send = self.state.sends.insert(send);
        self.state.requests.at(request).activity = Activity::Sending(send);
        let (route, limits) = self.way(message.to);
        let begun = if is_first { self.begin(route, &limits, send) } else { None };
        if let Some(step) = begun.unwrap_or(Some(SendStep::Begin(send))) {
            self.state.peers.queue_step(message.to, step);
            self.flush_peer(message.to);
        }
    }

    /// The route to `peer`, connecting on first use.
    #[inline]
    pub(super) fn way(&mut self, peer: PeerId) -> (Route, Limits) {
        self.state.peers.at(peer).way.unwrap_or_else(|| self.connect(peer))
    }

    #[cold]
    fn connect(&mut self, id: PeerId) -> (Route, Limits) {
        let way = self.endpoints.connect(id).unwrap_or_else(|reasons| {
            let suspect = self
                .state
                .faults
                .suspect(id, format!("cannot reach {}: {reasons}", self.directory.describe(id)));
            self.or_fatal(suspect);
            NO_ROUTE
        });
        if let (Some(transport), Limits { frame, eager, .. }) = (self.endpoints.get(way.0), way.1) {
            verbose!(
                Transport,
                "{} to {}: eager up to {eager} bytes, frames of {frame}, {}",
                transport.name(),
                self.directory.describe(id),
                match transport.remote_memory().and_then(|memory| memory.limits(id)) {
                    Some(limits) if limits.uses_processor => "cross-memory copy",
                    Some(_) => "RDMA",
                    None => "no remote memory",
                }
            );
        }
        let peer = self.state.peers.at(id);
        (peer.way, peer.has_faults) = (Some(way), self.state.faults.any);
        peer.update_direct();
        way
    }

    /// Sends what is queued for every peer. Returns whether any frame went.
    pub(super) fn flush(&mut self) -> bool {
        let (mut any, mut index) = (false, 0);
        while let Some(&id) = self.state.peers.busy.get(index) {
            // An all-to-all on a large node would otherwise try each of its peers in every turn.
            if self.endpoints.sm.as_mut().map(|sm| sm.peers_without_room())
                == Some(self.state.peers.busy.len())
            {
                break;
            }
            any |= self.flush_peer(id);
            if self.state.peers.at(id).is_idle() {
                self.state.peers.at(id).listed = false;
                self.state.peers.busy.swap_remove(index);
            } else {
                index += 1;
            }
        }
        any
    }

    fn flush_peer(&mut self, id: PeerId) -> bool {
        let (route, limits) = self.way(id);
        let mut any = false;
        while let Some(&control) = self.state.peers.at(id).controls.front()
            && self.send_control(route, id, Header::default(), control, &[], control.urgency())
        {
            self.state.peers.at(id).controls.pop_front();
            if let (Control::Throttle { on: true }, Some(transport)) = (control, self.endpoints.get(route)) {
                transport.require_reading(id);
            }
            any = true;
        }
        while let Some(&step) = self.state.peers.at(id).steps.front()
            && let Some(next) = self.take_step(route, &limits, step, id)
        {
            let peer = self.state.peers.at(id);
            peer.steps.pop_front();
            match next {
                Some(next) => peer.steps.push_front(next),
                None => peer.steps_taken = peer.steps_taken.wrapping_add(1),
            }
            any = true;
        }
        while self.send_data(route, &limits, id) {
            any = true;
        }
        any |= !self.state.peers.at(id).one_sided.is_empty() && self.send_one_sided(id);
        let peer = self.state.peers.at(id);
        peer.update_direct();
        if let Some(transport) = self.endpoints.get(route) {
            transport.set_blocked(id, !peer.is_idle());
        }
        any
    }

    fn send_control(
        &mut self,
        route: Route,
        to: PeerId,
        header: Header,
        control: Control,
        key: &[u8],
        urgency: Urgency,
    ) -> bool {
        let (kind, words) = control.encode();
        let with_key = (!key.is_empty()).then(|| [words.as_flattened(), key].concat());
        let sent = self.endpoints.send(
            route,
            to,
            &Header { kind, ..header },
            Payload::bytes(with_key.as_deref().unwrap_or(words.as_flattened())).with(urgency),
            || self.state.peers.at(to).frames_sent += 1,
        );
        self.is_taken(to, sent)
    }

    /// Sends a range of a send's data as one frame, and accounts for it.
    fn send_range(&mut self, route: Route, send: u32, header: &Header, offset: usize, len: usize) -> bool {
        let Send { message, buf, ahead, .. } = &mut self.state.sends[send];
        let urgency = message.urgency(Urgency::Never);
        let sent = buf.with_next_payload(ahead, (offset, len), |payload| {
            let count = || self.state.peers.at(message.to).frames_sent += 1;
            self.endpoints.send(route, message.to, header, payload.with(urgency), count)
        });
        let sent = self.is_taken(self.state.sends[send].message.to, sent);
        if sent {
            self.state.account_sent(send, len);
        }
        sent
    }

    /// Sends the frame that `step` calls for, if there is room, and gives the step that follows from it.
    fn take_step(
        &mut self,
        route: Route,
        limits: &Limits,
        step: SendStep,
        to: PeerId,
    ) -> Option<Option<SendStep>> {
        match step {
            SendStep::Skip => Some(None),
            SendStep::Begin(send) => self.begin(route, limits, send),
            SendStep::Continue(send, offset) => {
                let total = self.state.sends[send].buf.size();
                let end = total.min(offset + piece(total, limits));
                let sent = self.send_range(
                    route,
                    send,
                    &Header { kind: MORE, ..Header::default() },
                    offset,
                    end - offset,
                );
                sent.then_some((end < total).then_some(SendStep::Continue(send, end)))
            }
            SendStep::Cancel(send) => self
                .send_control(route, to, Header::default(), Control::Cancel { send }, &[], Urgency::Always)
                .then_some(None),
        }
    }

    fn begin(&mut self, route: Route, limits: &Limits, send: u32) -> Option<Option<SendStep>> {
        let Send { message, ref buf, .. } = self.state.sends[send];
        let (len, header, mut key) = (buf.size(), message.header(), Vec::new());
        let (short, throttled) =
            (len <= message.eager_limit(limits), self.state.peers.at(message.to).throttled);
        if short && !throttled && !message.synchronous && len <= limits.piece {
            return self.send_range(route, send, &header, 0, len).then_some(None);
        }
        if short
            && !throttled
            && message.synchronous
            && len + size_of_val(&send) <= limits.piece
            && (len <= PACKED || route != Route::Sm)
        {
            return self.send_synchronous(route, send).then_some(None);
        }
        let (control, outstanding, next) = if short && !throttled {
            let start = Control::Eager { len, send: if message.synchronous { send } else { NONE } };
            (start, len + usize::from(message.synchronous), (len > 0).then_some(SendStep::Continue(send, 0)))
        } else {
            // A message that is held back may be moved later, so its address is not given out.
            let address;
            (address, key) =
                (!short).then(|| self.offer(route, limits.frame, send)).flatten().unwrap_or_default();
            (Control::Rts { len, send, address }, len.max(1), None)
        };
        // The receiver does not say whether it expects a message as short as this.
        let is_short_rts = matches!(control, Control::Rts { .. }) && len <= LONG;
        let urgency = message.urgency(if is_short_rts { Urgency::Always } else { control.urgency() });
        self.send_control(route, message.to, header, control, &key, urgency).then(|| {
            let send = &mut self.state.sends[send];
            (send.outstanding, send.held_back) = (outstanding, short && throttled && !message.synchronous);
            next
        })
    }

    /// Sends a synchronous message as one frame, if there is room. Only its answer is then outstanding.
    fn send_synchronous(&mut self, route: Route, send: u32) -> bool {
        let Send { message, ref buf, .. } = self.state.sends[send];
        let number = send.to_le_bytes();
        // SAFETY: a transport gives a packer room for the payload's length.
        let pack = |out: *mut u8| unsafe {
            out.cast::<[u8; 4]>().write(number);
            buf.read(0, out.add(number.len()), buf.size());
        };
        // SAFETY: `pack` writes this many bytes.
        let payload = unsafe { Payload::packed(number.len() + buf.size(), &pack) }.with(Urgency::Always);
        let count = || self.state.peers.at(message.to).frames_sent += 1;
        let sent = self.endpoints.send(
            route,
            message.to,
            &Header { kind: SYNCHRONOUS, ..message.header() },
            payload,
            count,
        );
        let sent = self.is_taken(message.to, sent);
        if sent {
            self.state.sends[send].outstanding = 1;
        }
        sent
    }

    /// Sends the next frame of the data that a CTS asked for, if there is any, and room for it.
    fn send_data(&mut self, route: Route, limits: &Limits, to: PeerId) -> bool {
        let Some(Stream { send, receive, range }) = self.state.peers.at(to).streams.front() else {
            return false;
        };
        let header =
            Header { context: [range.start as u64, 0], tag: *receive, kind: DATA, ..Header::default() };
        let (send, range) = (*send, range.clone());
        let buf = &self.state.sends[send].buf;
        // A network reads such a buffer in place and passes it on bit by bit, so more frames are only more calls.
        let is_in_place = matches!(route, Route::Network(_)) && buf.address().is_some();
        let limits = if is_in_place { &Limits { piece: limits.frame, ..*limits } } else { limits };
        let len = range.len().min(piece(buf.size(), limits));
        let sent = self.send_range(route, send, &header, range.start, len);
        let streams = &mut self.state.peers.at(to).streams;
        if sent && len == range.len() {
            streams.pop_front();
        } else if sent {
            streams[0].range.start += len;
        }
        sent
    }
}
