//! The receiver's side: matching frames with receives, and keeping the messages that come too early.

use std::collections::HashMap;
use std::task::Waker;

use tutti_transport::{Header, Payload, PeerId, Sink};

use super::claims::Claim;
use super::flow::BOOKKEEPING;
use super::frames::{CONTROL_LEN, Control, DATA, MESSAGE, MORE, SYNCHRONOUS};
use super::one_sided::{ATOMIC_TOKEN, COMMANDS, REFUSED};
use super::peer::Incoming;
use super::rendezvous::{Event, Source};
use super::{Caller, Shard, State};
use crate::matching::Unexpected;
use crate::request::Activity;
use crate::slab::NONE;
use crate::task::NO_WAKER;
use crate::{Buf, Envelope, Error, Outcome, RequestId, Status, error};

/// The longest unexpected message that is kept without an allocation.
const SHORT: usize = 32;

/// A receive that waits for its message.
pub struct Receive {
    pub buf: Buf,
    pub request: RequestId,
}

/// A receive whose message is on its way.
pub struct Receiving {
    pub buf: Buf,
    request: RequestId,
    from: PeerId,
    envelope: Envelope,
    len: usize,
    /// The bytes that are not accounted for yet.
    outstanding: usize,
    /// The pipeline to its buffer, if that is on a GPU.
    behind: Option<Box<tutti_gpu::WriteBehind>>,
}

enum Body {
    Short([u8; SHORT]),
    /// As much as has arrived.
    Long(Vec<u8>),
    /// It is still with the sender.
    AtSender(Source),
    /// The sender died before all of it had come.
    Lost(Error),
}

/// A message that waits for its receive.
pub struct Arrival {
    from: PeerId,
    pub len: usize,
    /// The sender's name for it, if the sender waits for an answer.
    send: u32,
    body: Body,
    /// Whether a matched probe has taken it.
    reserved: bool,
    /// The last nonblocking barrier that its sender had left.
    barrier: u8,
    /// Whether it came while senders were being held back.
    is_over_budget: bool,
}

/// Finds a waiting message by its sender's name for it. Only a cancellation brings this up to date, so other messages
/// pay nothing, and an entry may be stale.
#[derive(Default)]
pub struct Cancellable {
    ids: HashMap<(PeerId, u32), u32>,
    /// The place in the order of arrival of the newest message that has been entered.
    newest: u64,
}

impl Cancellable {
    fn take(&mut self, unexpected: &mut Unexpected<Arrival>, from: PeerId, send: u32) -> Option<u32> {
        if self.ids.len() > 2 * unexpected.len() {
            *self = Self::default();
        }
        let known = self.newest;
        for (id, place, arrival) in unexpected.iter_back().take_while(|&(_, place, _)| place > known) {
            self.newest = self.newest.max(place);
            self.ids.extend((arrival.send != NONE).then_some(((arrival.from, arrival.send), id)));
        }
        let id = self.ids.remove(&(from, send))?;
        let (_, arrival) = unexpected.get_mut(id)?;
        ((arrival.from, arrival.send) == (from, send) && !arrival.reserved).then_some(id)
    }
}

impl Arrival {
    fn new(from: PeerId, header: &Header, len: usize, send: u32, body: Body) -> Self {
        Self { from, len, send, body, reserved: false, barrier: header.barrier, is_over_budget: false }
    }

    /// The memory that it takes.
    fn cost(&self) -> usize {
        match &self.body {
            Body::Long(_) => BOOKKEEPING + self.len,
            Body::AtSender(source) => BOOKKEEPING + source.key.len(),
            Body::Short(_) | Body::Lost(_) => BOOKKEEPING,
        }
    }
}

#[inline(always)]
pub(super) fn status(envelope: &Envelope, bytes: usize) -> Status {
    Status { source: envelope.source, tag: envelope.tag, bytes, cancelled: false }
}

/// How receiving `len` bytes into `buf` ends.
#[inline(always)]
fn outcome(envelope: &Envelope, len: usize, buf: &Buf) -> Outcome {
    let error = (len > buf.size()).then(|| truncated(envelope, len, buf.size()));
    Outcome { status: status(envelope, len.min(buf.size())), error }
}

#[cold]
fn truncated(Envelope { source, tag, .. }: &Envelope, len: usize, room: usize) -> Error {
    error!(
        Truncate,
        "the message from rank {source} with tag {tag} has {len} bytes, but the buffer holds only {room}"
    )
}

impl Sink for State {
    #[inline]
    fn deliver(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        if header.kind != MESSAGE {
            return self.deliver_other(from, header, payload);
        }
        let envelope = Envelope::of(header);
        let Some(id) = self.posted.find(&envelope) else {
            return self.keep_whole(from, header, NONE, payload);
        };
        let Receive { buf, request } = self.unpost(id);
        buf.write(0, payload);
        self.requests.complete(request, outcome(&envelope, payload.len(), &buf));
    }

    #[inline(always)]
    fn is_waiting(&self) -> bool {
        self.posted.len() + self.receives.len() > 0
    }

    fn complete(&mut self, token: u64, succeeded: bool) {
        if token & ATOMIC_TOKEN == 0 {
            self.end_piece(token, succeeded)
        } else {
            self.end_atomic(token, succeeded)
        }
    }

    fn lose(&mut self, peer: PeerId, why: tutti_transport::Error) -> tutti_transport::Result<()> {
        self.faults.suspect(peer, why.0)
    }

    fn part_with(&mut self, peer: PeerId) {
        self.forget_peer(peer);
    }
}

impl State {
    #[inline(always)]
    pub(super) fn unpost(&mut self, id: u32) -> Receive {
        let receive = self.posted.remove(id);
        self.rendezvous.expect(&receive.buf, -1);
        receive
    }

    #[inline(never)]
    fn keep_whole(&mut self, from: PeerId, header: &Header, send: u32, payload: &[u8]) {
        let (len, mut short) = (payload.len(), [0; SHORT]);
        let body = match short.get_mut(..len) {
            Some(room) => {
                // SAFETY: both are as long, and one is a local variable.
                unsafe { tutti_transport::copy::short(payload.as_ptr(), room.as_mut_ptr(), len) };
                Body::Short(short)
            }
            None => {
                let mut data = self.budget.storage(len);
                Payload::bytes(payload).append_to(&mut data);
                Body::Long(data)
            }
        };
        self.keep(Envelope::of(header), Arrival::new(from, header, len, send, body));
    }

    #[inline]
    fn keep(&mut self, envelope: Envelope, mut arrival: Arrival) -> u32 {
        arrival.is_over_budget = self.budget.will_grow();
        self.charge(arrival.from, arrival.cost());
        while let Some(prober) = self.probers.pop() {
            prober.wake();
        }
        self.unexpected.push(envelope, arrival)
    }

    #[inline(never)]
    fn deliver_other(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        match header.kind {
            MORE => self.take_more(from, payload),
            DATA => self.fill(header.tag, header.context[0] as usize, payload),
            COMMANDS..=REFUSED => self.deliver_one_sided(from, header, payload),
            SYNCHRONOUS => {
                let (&send, bytes) = payload.split_first_chunk().expect("a frame is malformed");
                let (send, envelope) = (u32::from_le_bytes(send), Envelope::of(header));
                let Some(id) = self.posted.find(&envelope) else {
                    return self.keep_whole(from, header, send, bytes);
                };
                let receive = self.unpost(id);
                self.accept_eager(from, envelope, bytes.len(), send, bytes, receive);
            }
            kind => {
                let decode = |(words, key)| Some((Control::decode(kind, words)?, key));
                let (control, key) =
                    payload.split_at_checked(CONTROL_LEN).and_then(decode).expect("a frame is malformed");
                self.handle_control(from, header, control, key);
            }
        }
    }

    fn handle_control(&mut self, from: PeerId, header: &Header, control: Control, key: &[u8]) {
        let envelope = Envelope::of(header);
        match control {
            Control::Eager { len, send } => match self.posted.find(&envelope) {
                Some(id) => {
                    let receive = self.unpost(id);
                    self.accept_eager(from, envelope, len, send, &[], receive);
                }
                None => {
                    let body = Body::Long(self.budget.storage(len));
                    let id = self.keep(envelope, Arrival::new(from, header, len, send, body));
                    self.peers.at(from).incoming = Incoming::Unexpected(id);
                }
            },
            Control::Rts { len, send, address } => {
                let source = Source { address, key: key.into() };
                match self.posted.find(&envelope) {
                    Some(id) => {
                        let receive = self.unpost(id);
                        self.accept_rts(from, envelope, len, send, source, receive);
                    }
                    None => {
                        _ = self.keep(envelope, Arrival::new(from, header, len, send, Body::AtSender(source)))
                    }
                }
            }
            Control::Cts { send, receive, offset, len } => {
                self.stream(from, send, receive, offset..offset + len)
            }
            Control::ShareCopy { send, receive, slot, serial, address, len } => {
                // A second invitation may cross the end of the send. Its claim is closed then.
                let local = self.sends.get(send).and_then(|send| send.buf.span());
                let claim = Claim::invited(from, slot, serial, len);
                self.rendezvous.push(Event::Invited { peer: from, send, receive, claim, address, local });
            }
            Control::SenderFin { receive, bytes } => self.account_received(receive, bytes),
            Control::Fin { send, bytes } => self.account_sent(send, bytes),
            Control::Cancel { send } => self.withdraw(from, send),
            Control::Cancelled { send } => self.end_send(send, Status::CANCELLED),
            Control::Throttle { on } => self.set_throttled(from, on),
            Control::Revoke { context } => _ = self.revoke(context, from),
        }
    }

    fn take_more(&mut self, from: PeerId, bytes: &[u8]) {
        match &mut self.peers.at(from).incoming {
            Incoming::Receive { receive, offset } => {
                let (receive, at) = (*receive, *offset);
                *offset += bytes.len();
                self.fill(receive, at, bytes);
            }
            &mut Incoming::Unexpected(id) => match self.unexpected.get_mut(id) {
                Some((_, Arrival { body: Body::Long(data), .. })) => Payload::bytes(bytes).append_to(data),
                _ => unreachable!("a message stays until it is matched, which redirects its data"),
            },
            Incoming::Nowhere => panic!("a peer sent data for no message"),
        }
    }

    fn fill(&mut self, receive: u32, offset: usize, bytes: &[u8]) {
        let Receiving { buf, len, behind, .. } = &mut self.receives[receive];
        if buf.is_on_device() {
            buf.write_behind(behind, offset, bytes)
        } else if *len < self.uncached_from {
            buf.write(offset, bytes)
        } else {
            buf.write_uncached(offset, bytes)
        }
        self.account_received(receive, bytes.len());
    }

    /// Accounts for part of a receive, and completes it if that was the last.
    pub(super) fn account_received(&mut self, receive: u32, bytes: usize) {
        self.receives[receive].outstanding -= bytes;
        if self.receives[receive].outstanding == 0 {
            let Receiving { buf, request, envelope, len, behind, .. } = self.receives.remove(receive);
            drop(behind);
            self.requests.complete(request, outcome(&envelope, len, &buf));
        }
    }

    fn begin_receiving(
        &mut self,
        from: PeerId,
        envelope: Envelope,
        len: usize,
        Receive { buf, request }: Receive,
    ) -> u32 {
        self.requests.resume(request);
        self.requests.at(request).activity = Activity::Committed;
        self.receives.insert(Receiving { buf, request, from, envelope, len, outstanding: len, behind: None })
    }

    /// Matches an eager message, of which `so_far` has arrived.
    fn accept_eager(
        &mut self,
        from: PeerId,
        envelope: Envelope,
        len: usize,
        send: u32,
        so_far: &[u8],
        receive: Receive,
    ) {
        if send != NONE {
            self.peers.queue_control(from, Control::Fin { send, bytes: 1 });
        }
        if so_far.len() == len {
            receive.buf.write(0, so_far);
            return self.requests.complete(receive.request, outcome(&envelope, len, &receive.buf));
        }
        let receive = self.begin_receiving(from, envelope, len, receive);
        self.peers.at(from).incoming = Incoming::Receive { receive, offset: so_far.len() };
        self.fill(receive, 0, so_far);
    }

    /// Matches a message that is still with its sender.
    fn accept_rts(
        &mut self,
        from: PeerId,
        envelope: Envelope,
        len: usize,
        send: u32,
        source: Source,
        receive: Receive,
    ) {
        let wanted = len.min(receive.buf.size());
        let receive = self.begin_receiving(from, envelope, len, receive);
        if wanted < len.max(1) {
            self.peers.queue_control(from, Control::Fin { send, bytes: len.max(1) - wanted });
            self.account_received(receive, len - wanted);
        }
        if wanted > 0 {
            self.rendezvous.push(Event::Matched { peer: from, send, receive, source, len: wanted });
        }
    }

    /// Makes `error` the end of every message that has not come whole from a peer that has died.
    pub(super) fn abandon_receives(&mut self, from: PeerId, error: &Error) {
        let doomed: Vec<_> = self.receives.iter().filter(|(_, it)| it.from == from).map(|it| it.0).collect();
        for id in doomed {
            let Receiving { request, envelope, .. } = self.receives.remove(id);
            self.requests
                .complete(request, Outcome { status: status(&envelope, 0), error: Some(error.clone()) });
        }
        for id in self.unexpected.ids() {
            let Some((_, arrival)) = self.unexpected.get_mut(id).filter(|it| it.1.from == from) else {
                continue;
            };
            let is_whole = match &arrival.body {
                Body::Short(_) => true,
                Body::Long(data) => data.len() == arrival.len,
                Body::AtSender(_) | Body::Lost(_) => false,
            };
            if !is_whole {
                let cost = arrival.cost();
                arrival.body = Body::Lost(error.clone());
                let freed = cost - arrival.cost();
                self.refund(freed);
            }
        }
    }

    /// Drops a message that its sender has cancelled, if it is still unmatched.
    fn withdraw(&mut self, from: PeerId, send: u32) {
        if let Some(id) = self.cancellable.take(&mut self.unexpected, from, send) {
            self.unexpected.reserve(id);
            let cost = self.unexpected.remove(id).1.cost();
            self.refund(cost);
            self.peers.queue_control(from, Control::Cancelled { send });
        }
    }
}

impl Shard {
    /// Starts a receive, for a `caller` that may wait for it at once.
    #[inline(always)]
    pub fn post(&mut self, pattern: Envelope, receive: Receive, caller: Caller) {
        if self.state.unexpected.may_hold(pattern.context) && self.state.faults.any {
            return self.post_checked(pattern, receive, caller);
        }
        self.post_unchecked(pattern, receive, caller);
    }

    #[inline(always)]
    pub(super) fn post_unchecked(&mut self, pattern: Envelope, receive: Receive, caller: Caller) {
        if let Some(id) = self.state.unexpected.find(&pattern) {
            self.state.unexpected.reserve(id);
            return self.with_waiter(caller, |shard| shard.accept(id, receive));
        }
        let request = receive.request;
        self.state.rendezvous.expect(&receive.buf, 1);
        self.state.requests.at(request).activity = Activity::Posted(self.state.posted.push(pattern, receive));
        if self.state.rendezvous.has_news() {
            self.advance_rendezvous();
        }
    }

    /// Receives a message that has been reserved.
    #[inline(never)]
    pub fn accept(&mut self, id: u32, receive: Receive) {
        let (envelope, arrival) = self.state.unexpected.remove(id);
        self.state.refund(arrival.cost());
        if !arrival.is_over_budget {
            self.state.budget.note_relief();
        }
        let Arrival { from, len, send, .. } = arrival;
        match arrival.body {
            Body::Short(data) => self.state.accept_eager(from, envelope, len, send, &data[..len], receive),
            Body::Long(data) => {
                self.state.accept_eager(from, envelope, len, send, &data, receive);
                self.state.budget.recycle(data);
            }
            Body::AtSender(source) => self.state.accept_rts(from, envelope, len, send, source, receive),
            Body::Lost(error) => {
                let outcome = Outcome { status: status(&envelope, 0), error: Some(error) };
                self.state.requests.complete(receive.request, outcome);
            }
        }
        self.settle();
    }

    /// Looks for a message, and gives the number of the last barrier that its sender had left.
    pub fn find(&mut self, pattern: &Envelope) -> Option<(u32, u8)> {
        let id = self.state.unexpected.find(pattern)?;
        Some((id, self.state.unexpected.get_mut(id)?.1.barrier))
    }

    /// Describes a message that has just been found, and if `reserve`, keeps it for [`Shard::accept`].
    pub fn probe(&mut self, id: u32, reserve: bool) -> Status {
        if reserve {
            self.state.unexpected.reserve(id);
        }
        let (envelope, arrival) = self.state.unexpected.get_mut(id).expect("it has just been found");
        arrival.reserved = reserve;
        status(envelope, arrival.len)
    }

    /// Leaves `waker` to be woken by the next unexpected message.
    pub fn wake_on_arrival(&mut self, waker: &Waker) {
        if !self.state.probers.iter().chain([&NO_WAKER]).any(|known| known.will_wake(waker)) {
            self.state.probers.push(waker.clone());
        }
    }

    /// Whether `id` is a message that a probe has reserved.
    pub fn is_reserved(&mut self, id: u32) -> bool {
        self.state.unexpected.get_mut(id).is_some_and(|(_, arrival)| arrival.reserved)
    }
}
