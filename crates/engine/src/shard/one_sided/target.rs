//! The target's side: carrying out commands as their frames arrive, and queueing the replies.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use tutti_datatype::Datatype;
use tutti_transport::{Header, Payload, PeerId, Sink, Urgency};

use super::exposure::Exposure;
use super::neighbour::FENCES;
use super::wire::{
    Access, COMMANDS, Command, KEY_REPLY, LAYOUTS, LONGEST_COPIED_GET, PIECE, REFUSED, REPLY, STREAM,
};
use super::{OneSided, Outlet, Window};
use crate::one_sided::{Action, GRANT, Place, copy_packed};
use crate::shard::State;
use crate::shard::frames::MESSAGE;
use crate::slab::NONE;
use crate::{Buf, Envelope, Rank, Tag, error};

const MALFORMED: &str = "a one-sided frame is malformed";
/// A link keeps this much room for its next replies.
const KEPT_ROOM: usize = 16 << 10;

/// The fences in which every rank tells every other that it has sent all its accesses, and no ack is needed.
///
/// One rank may leave such a fence before another has heard from all. Each frame says how many its origin has left, and
/// one that belongs to the next epoch waits here until this one is over.
#[derive(Default)]
pub struct Fences {
    /// How many this rank has left, and in how many it has heard from all others.
    pub left: u64,
    pub heard: u64,
    /// How many ranks it has heard from in the next.
    entered: usize,
    early: Vec<(PeerId, Header, Vec<u8>)>,
}

impl Fences {
    #[inline]
    pub fn is_early(&self, header: &Header) -> bool {
        header.barrier == (self.heard + 1) as u8
    }
}

/// A reply that waits for room. The first two say how much of it has gone.
enum Reply {
    Bytes(Vec<u8>, usize),
    Stream(Buf, usize),
    Refusal([u64; 2]),
}

/// What a target keeps for one origin.
#[derive(Default)]
pub struct Target {
    replies: VecDeque<Reply>,
    /// The bytes that follow those.
    pub tail: Vec<u8>,
    layouts: [Option<Datatype>; LAYOUTS],
    /// As much of the next as has come.
    next_layout: Vec<u8>,
    /// The start of an operand that the last part of a frame ended in.
    pub cut_operand: Vec<u8>,
    /// The address of the last selection, and its memory if that is exposed.
    selected: (usize, Option<Buf>),
}

impl Target {
    fn queue(&mut self, reply: Reply) {
        self.replies.extend((!self.tail.is_empty()).then(|| Reply::Bytes(std::mem::take(&mut self.tail), 0)));
        self.replies.push_back(reply);
    }

    #[inline]
    fn has_replies(&self) -> bool {
        !self.tail.is_empty() || !self.replies.is_empty()
    }

    /// Sends the replies. Returns whether all have gone.
    #[inline]
    pub fn send(&mut self, header: Header, outlet: &mut Outlet) -> bool {
        let is_short = self.replies.is_empty() && self.tail.capacity() <= KEPT_ROOM.min(outlet.limits.frame);
        if is_short && !self.tail.is_empty() {
            let is_sent =
                outlet.send(&Header { kind: REPLY, ..header }, Payload::bytes(&self.tail), Urgency::Never);
            if is_sent {
                self.tail.clear();
            }
            return is_sent;
        }
        is_short || self.send_queued(header, outlet)
    }

    #[inline(never)]
    fn send_queued(&mut self, header: Header, outlet: &mut Outlet) -> bool {
        let tail = std::mem::take(&mut self.tail);
        self.replies.extend((!tail.is_empty()).then_some(Reply::Bytes(tail, 0)));
        while let Some(reply) = self.replies.front_mut() {
            let (kind, data, done) = match reply {
                Reply::Bytes(bytes, done) => {
                    // SAFETY: the bytes stay in the queue until they have gone.
                    (REPLY, unsafe { Buf::bytes(bytes.as_ptr(), bytes.len()) }, done)
                }
                Reply::Stream(buf, done) => (STREAM, buf.clone(), done),
                // SAFETY: as above.
                Reply::Refusal(words) => (REFUSED, unsafe { Buf::bytes(words.as_ptr().cast(), 16) }, &mut 0),
            };
            let piece = outlet.piece(data.size(), kind == STREAM && data.address().is_some());
            while *done < data.size() {
                let (header, len) = (Header { kind, ..header }, piece.min(data.size() - *done));
                if !data.with_payload(*done, len, |payload| outlet.send(&header, payload, Urgency::Never)) {
                    return false;
                }
                *done += len;
            }
            self.replies.pop_front();
        }
        true
    }

    /// The memory that an access is for, if it is exposed.
    #[inline(always)]
    pub fn locate(&self, exposure: &mut Exposure, access: &Access) -> Option<Buf> {
        if access.is_scattered {
            return Some(self.selected.1.as_ref()?.part(access.position, access.len));
        }
        let (place, written) = (Place::bytes(access.position, access.len), access.sent().min(access.len));
        // SAFETY: whoever exposed the memory vouched for it.
        exposure.holds(access.position, access.len).then(|| unsafe { place.buf(written, access.len) })
    }

    #[inline]
    fn carry_out(&mut self, window: &mut Window, access: Access, data: &[u8]) {
        let fetched = if access.fetches { access.len } else { 0 };
        // Whoever sees the effect of an access sees that of all before it.
        fence(Release);
        match (self.locate(&mut window.exposure, &access), access.action) {
            (None, _) => {
                let address = if access.is_scattered { self.selected.0 } else { access.position };
                self.queue(Reply::Refusal([address as u64, fetched as u64].map(u64::to_le)));
            }
            (Some(memory), Action::Copy) if fetched > LONGEST_COPIED_GET => {
                self.queue(Reply::Stream(memory, 0))
            }
            (Some(memory), action) => {
                self.tail.reserve(fetched);
                // SAFETY: both buffers are done with here, and the room that was reserved is written before it counts.
                unsafe {
                    let sent = Buf::bytes(data.as_ptr(), data.len());
                    let room = Buf::bytes(self.tail.as_mut_ptr().add(self.tail.len()), fetched);
                    match action {
                        Action::Copy if access.fetches => copy_packed(&memory, &room),
                        Action::Copy => copy_packed(&sent, &memory),
                        _ => (window.update)(action, &memory, &sent, &room),
                    }
                    self.tail.set_len(self.tail.len() + fetched);
                }
            }
        }
        if access.wants_ack {
            self.tail.push(0);
        }
    }

    fn select(&mut self, exposure: &mut Exposure, slot: u8, address: usize, len: usize) {
        let datatype = self.layouts[usize::from(slot)].as_ref().expect(MALFORMED);
        let place = Place { address, count: len.div_ceil(datatype.size()), datatype };
        // SAFETY: whoever exposed the memory vouched for it. A sanitizer sees its bytes as they are packed or unpacked.
        self.selected = (address, exposure.covers(&place).then(|| unsafe { place.buf(0, len) }));
    }

    fn describe_region(&mut self, exposure: &mut Exposure, address: usize, origin: Rank) {
        let end = self.tail.len() + KEY_REPLY;
        if let Some((start, region)) = exposure.find(address) {
            region.known_to.push(origin);
            let key = region.registered.as_ref().map(|registered| &registered.1[..]);
            let words = [start, region.end, key.map_or(0, |key| key.len() + 1)];
            self.tail
                .extend(words.map(usize::to_le_bytes).as_flattened().iter().chain(key.unwrap_or_default()));
        }
        self.tail.resize(end, 0);
    }
}

impl OneSided {
    /// The link that a frame has come over, unless its window has been freed.
    #[inline]
    pub(super) fn link_of(&mut self, from: PeerId, header: &Header) -> Option<u32> {
        let (window, theirs, rank) =
            (header.context[0] as u32, (header.context[0] >> 32) as u32, Rank(header.source));
        (self.windows.get(window)?.peers.get(rank)? == from).then(|| self.link(window, rank, theirs))
    }
}

impl State {
    /// Handles one frame.
    #[inline(never)]
    pub(in crate::shard) fn deliver_one_sided(&mut self, from: PeerId, header: &Header, payload: &[u8]) {
        let is_offer = header.kind == COMMANDS && header.context[1] != 0;
        if is_offer && !self.one_sided.claim(header) {
            return;
        }
        let Some(id) = self.one_sided.link_of(from, header) else { return };
        let link = &mut self.one_sided.links[id];
        let window = &mut self.one_sided.windows[link.window];
        match header.kind {
            COMMANDS | PIECE if window.fences.is_early(header) => {
                return window.fences.early.push((from, *header, payload.to_vec()));
            }
            COMMANDS => self.obey(id, payload),
            PIECE => link.target.carry_out(
                window,
                Access::of_piece(header, payload.len()).expect(MALFORMED),
                payload,
            ),
            REFUSED => {
                let words = <[_; 2]>::try_from(payload.as_chunks().0).expect(MALFORMED);
                let ([address, left_out], rank) = (words.map(usize::from_le_bytes), link.rank);
                link.flushes.fail(error!(
                    RmaRange,
                    "an access at {address:#x} reaches outside the memory that rank {rank} has attached"
                ));
                link.origin.receive(&[], left_out);
                return self.review_link(id);
            }
            _ => {
                link.origin.receive(payload, payload.len());
                return self.review_link(id);
            }
        }
        if self.one_sided.links[id].target.has_replies() {
            self.list_link(id);
        }
    }

    #[inline]
    fn obey(&mut self, id: u32, mut commands: &[u8]) {
        while !commands.is_empty() {
            let link = &mut self.one_sided.links[id];
            match Command::decode(&mut commands).expect(MALFORMED) {
                (Command::Access(access), data) => {
                    link.target.carry_out(&mut self.one_sided.windows[link.window], access, data)
                }
                (Command::Ack, _) => link.target.tail.push(0),
                (command, data) => self.obey_other(id, command, data),
            }
        }
    }

    #[inline(never)]
    fn obey_other(&mut self, id: u32, command: Command, data: &[u8]) {
        let link = &mut self.one_sided.links[id];
        let (number, target) = (link.window, &mut link.target);
        let window = &mut self.one_sided.windows[number];
        match command {
            Command::Access(_) | Command::Ack => unreachable!("the caller has dealt with these"),
            Command::Fence => self.count_fence(number),
            Command::Notify(tag) => {
                let envelope = Envelope { context: window.context, source: link.rank, tag: Tag(tag.into()) };
                let from = link.peer;
                self.deliver(from, &envelope.header(MESSAGE, 0), data);
            }
            Command::Lock(request) if !window.lock.ask(id, request) => self.answer_lock(id, false),
            Command::Lock(_) => self.grant_locks(number),
            Command::Unlock(kind) => {
                window.lock.release(kind);
                self.grant_locks(number);
            }
            Command::Layout { slot, is_last } => {
                target.next_layout.extend_from_slice(data);
                if is_last {
                    let datatype = Datatype::decode(&mut &std::mem::take(&mut target.next_layout)[..]);
                    target.layouts[usize::from(slot)] = Some(datatype.expect(MALFORMED));
                }
            }
            Command::Select { slot, address } => {
                let len = usize::from_le_bytes(data.try_into().expect(MALFORMED));
                target.select(&mut window.exposure, slot, address, len);
            }
            Command::Key(address) => target.describe_region(&mut window.exposure, address, link.rank),
            Command::Forget(start) => link.remote.forget(start),
            Command::EndNetworkAtomics(rank) => {
                let other = window.links.get(rank.index()).copied().filter(|&other| other != NONE);
                let is_busy = other.is_some_and(|other| self.one_sided.links[other].remote.atomics.end());
                self.one_sided.links[id].target.tail.push(is_busy.into());
            }
        }
    }

    fn grant_locks(&mut self, window: u32) {
        while let Some(id) = self.one_sided.windows[window].lock.grant() {
            self.answer_lock(id, true);
        }
    }

    fn answer_lock(&mut self, id: u32, is_granted: bool) {
        self.one_sided.links[id].origin.notify(Command::Notify(GRANT.0 as u8), &[is_granted.into()]);
        self.list_link(id);
    }

    fn count_fence(&mut self, window: u32) {
        let Window { fences, peers, words, .. } = &mut self.one_sided.windows[window];
        fences.entered += 1;
        if fences.entered == peers.size() - 1 {
            (fences.entered, fences.heard) = (0, fences.heard + 1);
            words.as_ref().inspect(|words| words[FENCES].store(fences.heard, Release));
            for (from, header, payload) in std::mem::take(&mut fences.early) {
                self.deliver_one_sided(from, &header, &payload);
            }
        }
    }
}
