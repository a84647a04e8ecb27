//! An origin's frames for one target, and the buffers that wait for the replies.
//!
//! Short commands collect in a batch, which is sent when it is full or someone waits for it. The data of a long access
//! goes in pieces, straight from the user's buffer.

use std::collections::VecDeque;
use std::sync::Arc;

use tutti_datatype::Datatype;
use tutti_transport::{Header, Payload, Urgency};

use super::Outlet;
use super::wire::{Access, COMMANDS, Command, HEAD, LAYOUTS, LONGEST_COPIED_GET};
use crate::one_sided::{Action, Place};
use crate::{Buf, Scratch};

/// Every transport takes a frame of this length.
const SHORTEST_LIMIT: usize = 64;
/// A batch is sent once it asks for this many bytes, and an update fetches no more with one command.
const BATCH_FETCHES: usize = 64 << 10;
/// A longer get takes several commands.
const LONGEST_GET: usize = 1 << 30;
/// Nothing is sent while this many bytes of replies are due, which bounds the target's memory.
const MOST_DUE: usize = 1 << 20;

enum Step {
    /// A batch, and how many bytes it asks for.
    Commands(Vec<u8>, usize),
    /// A long access, of which `done` bytes have gone. `_copy` holds the data if that is not the user's.
    Pieces { access: Access, data: Buf, done: usize, _copy: Option<Arc<Scratch>> },
}

/// Counts that only grow. An access is complete when they have reached what they were just after it began.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    /// Batches and long accesses that have been sent.
    pub steps: u64,
    /// Buffers that replies have filled, and acks.
    pub results: u64,
}

#[derive(Default)]
pub struct Origin {
    /// The longest batch, once the route is known.
    pub limit: usize,
    /// Whether the target may refuse an access. A long one is then selected first, so that none of it takes effect.
    pub is_dynamic: bool,
    batch: Vec<u8>,
    batch_fetches: usize,
    /// Whether the batch is to go without waiting for more.
    is_due: bool,
    /// What goes before the batch.
    steps: VecDeque<Step>,
    /// Where the replies go, each with its length, and how much of the first has come.
    results: VecDeque<(Buf, usize)>,
    filled: usize,
    /// How many bytes the frames that have left ask for, less those that have come.
    bytes_due: usize,
    pub done: Marks,
    /// The counts of results at the last that is the user's, and at the last get that is streamed.
    last_borrowed: u64,
    last_streamed: u64,
    /// Whether a command has been queued since the last that has a reply.
    pub is_unconfirmed: bool,
    /// The datatypes that the target keeps, and how many it has been sent.
    layouts: [Option<Datatype>; LAYOUTS],
    layouts_sent: usize,
}

impl Origin {
    fn limit(&self) -> usize {
        self.limit.max(SHORTEST_LIMIT)
    }

    /// Whether every command so far is known to have been carried out.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.is_unconfirmed && self.batch.is_empty() && self.steps.is_empty() && self.results.is_empty()
    }

    /// How many full batches and long accesses wait for room.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.steps.len()
    }

    /// Whether a command has yet to be answered.
    #[inline]
    pub fn awaits_replies(&self) -> bool {
        !self.results.is_empty()
    }

    /// Whether the target may still have to read its memory for a get.
    #[inline]
    pub fn awaits_stream(&self) -> bool {
        self.done.results < self.last_streamed
    }

    /// The marks at which everything so far has been sent, and the user's buffers are free. If `is_remote`, those at
    /// which all replies have come.
    #[inline]
    pub fn marks(&self, is_remote: bool) -> Marks {
        Marks {
            steps: self.done.steps + self.steps.len() as u64 + u64::from(!self.batch.is_empty()),
            results: if is_remote {
                self.done.results + self.results.len() as u64
            } else {
                self.last_borrowed
            },
        }
    }

    #[inline]
    pub fn make_due(&mut self) {
        self.is_due = !self.batch.is_empty();
    }

    #[inline(never)]
    fn seal(&mut self) {
        if !self.batch.is_empty() {
            let room = Vec::with_capacity(self.batch.len());
            let batch = std::mem::replace(&mut self.batch, room);
            self.steps.push_back(Step::Commands(batch, std::mem::take(&mut self.batch_fetches)));
        }
    }

    /// Adds a command to the batch. It must fit one, with its data.
    #[inline(always)]
    pub fn push(&mut self, command: Command, data: &Buf) {
        let len = HEAD + data.size();
        if self.batch.len() + len > self.limit() || self.batch_fetches >= BATCH_FETCHES {
            self.seal();
        }
        self.batch.reserve(len);
        // SAFETY: the room has just been reserved, and is written before the length covers it.
        unsafe {
            let end = self.batch.as_mut_ptr().add(self.batch.len());
            end.cast::<[u8; HEAD]>().write(command.head(data.size()));
            data.read(0, end.add(HEAD), data.size());
            self.batch.set_len(self.batch.len() + len);
        }
        self.is_unconfirmed = true;
    }

    /// As [`Origin::push`], with data that is in a slice.
    pub fn push_bytes(&mut self, command: Command, data: &[u8]) {
        // SAFETY: the bytes are copied before this returns.
        self.push(command, &unsafe { Buf::bytes(data.as_ptr(), data.len()) });
    }

    /// Queues a command that is to go at once, and that the target waits for, so that it needs no ack.
    pub fn notify(&mut self, command: Command, data: &[u8]) {
        let was_unconfirmed = self.is_unconfirmed;
        self.push_bytes(command, data);
        (self.is_unconfirmed, self.is_due) = (was_unconfirmed, true);
    }

    /// Says that the last command's reply goes to `result`.
    #[inline]
    pub fn expect(&mut self, result: &Buf) {
        self.results.push_back((result.clone(), result.size()));
        (self.last_borrowed, self.is_unconfirmed) = (self.done.results + self.results.len() as u64, false);
    }

    fn expect_ack(&mut self) {
        self.results.push_back((Buf::EMPTY, 1));
        self.is_unconfirmed = false;
    }

    /// Asks for an ack, unless a reply is due after the last command anyway.
    #[inline]
    pub fn confirm(&mut self) {
        if self.is_unconfirmed {
            self.push(Command::Ack, &Buf::EMPTY);
            self.expect_ack();
        }
    }

    /// Whether an access that sends so many bytes is copied into a batch.
    #[inline]
    pub fn fits(&self, sent: usize) -> bool {
        HEAD + sent <= self.limit()
    }

    /// Queues an access. If it is long and `wants_ack`, its last piece asks for one.
    #[inline]
    pub fn add(&mut self, place: &Place, action: Action, (sent, fetched): (&Buf, &Buf), wants_ack: bool) {
        let len = sent.size().max(fetched.size());
        let span = place.datatype.contiguous_span(place.count).filter(|_| !self.is_dynamic || self.fits(len));
        let position = span.map_or(0, |(offset, _)| place.address.wrapping_add_signed(offset));
        if span.is_none() {
            self.select(place, len);
        }
        let at = |position| (position, span.is_none());
        if matches!(action, Action::Update(_)) && (1..fetched.size()).contains(&sent.size()) {
            let (updated, rest) = (sent.size(), fetched.size() - sent.size());
            self.add_range(at(position), action, (sent, &fetched.part(0, updated)), false, None);
            self.add_range(
                at(position + updated),
                action,
                (&Buf::EMPTY, &fetched.part(updated, rest)),
                false,
                None,
            );
        } else {
            self.add_range(at(position), action, (sent, fetched), wants_ack, None);
        }
    }

    /// Queues an access at an address, or at an offset in the memory that was last selected.
    #[inline]
    pub fn add_range(
        &mut self,
        (position, is_scattered): (usize, bool),
        action: Action,
        (sent, fetched): (&Buf, &Buf),
        wants_ack: bool,
        copy: Option<Arc<Scratch>>,
    ) {
        let (sends, fetches) = (sent.size() > 0, fetched.size() > 0);
        let len = if fetches { fetched.size() } else { sent.size() };
        let access = Access { action, sends, fetches, wants_ack: false, is_scattered, position, len };
        if self.fits(sent.size()) && fetched.size() <= LONGEST_COPIED_GET {
            self.push(Command::Access(access), sent);
            self.batch_fetches += fetched.size();
        } else {
            self.add_long(Access { wants_ack: wants_ack && !fetches, ..access }, sent, copy);
        }
        if fetches {
            self.expect(fetched);
        }
    }

    #[inline(never)]
    fn add_long(&mut self, access: Access, sent: &Buf, copy: Option<Arc<Scratch>>) {
        if access.sends {
            self.seal();
            self.steps.push_back(Step::Pieces { access, data: sent.clone(), done: 0, _copy: copy });
            self.is_unconfirmed = true;
            return if access.wants_ack {
                self.expect_ack()
            };
        }
        let step = match access.action {
            Action::Update(operation) => operation.whole(BATCH_FETCHES),
            _ => {
                self.last_streamed = self.done.results + self.results.len() as u64 + 1;
                LONGEST_GET
            }
        };
        for offset in (0..access.len).step_by(step) {
            let (position, len) = (access.position + offset, step.min(access.len - offset));
            self.push(Command::Access(Access { position, len, ..access }), &Buf::EMPTY);
            self.batch_fetches += len;
        }
        self.seal();
    }

    /// Tells the target where the first `len` bytes of `place` are. A datatype that it has seen lately is not sent again.
    #[inline(never)]
    fn select(&mut self, place: &Place, len: usize) {
        let known = self.layouts.iter().position(|known| known.as_ref() == Some(place.datatype));
        let slot = known.unwrap_or(self.layouts_sent % LAYOUTS) as u8;
        if known.is_none() {
            let mut encoded = Vec::new();
            place.datatype.encode(&mut encoded);
            let mut parts = encoded.chunks(self.limit() - HEAD).peekable();
            while let Some(part) = parts.next() {
                self.push_bytes(Command::Layout { slot, is_last: parts.peek().is_none() }, part);
            }
            self.layouts[usize::from(slot)] = Some(place.datatype.clone());
            self.layouts_sent += 1;
        }
        self.push_bytes(Command::Select { slot, address: place.address }, &len.to_le_bytes());
    }

    /// Sends what is due. Returns whether all of it has gone.
    #[inline]
    pub fn send(&mut self, header: Header, outlet: &mut Outlet) -> bool {
        if !self.steps.is_empty() && !self.send_steps(header, outlet) {
            return false;
        }
        !self.is_due || (self.bytes_due < MOST_DUE && self.send_batch(header, outlet, Urgency::Always))
    }

    /// Sends the batch, before which there must be nothing. Returns false if there is no room.
    #[inline]
    pub fn send_batch(&mut self, header: Header, outlet: &mut Outlet, urgency: Urgency) -> bool {
        if !self.batch.is_empty() {
            if !outlet.send(&Header { kind: COMMANDS, ..header }, Payload::bytes(&self.batch), urgency) {
                return false;
            }
            self.batch.clear();
            self.bytes_due += std::mem::take(&mut self.batch_fetches);
            self.done.steps += 1;
        }
        self.is_due = false;
        true
    }

    #[inline(never)]
    fn send_steps(&mut self, header: Header, outlet: &mut Outlet) -> bool {
        while let Some(step) = self.steps.front_mut() {
            if self.bytes_due >= MOST_DUE {
                return false;
            }
            match step {
                Step::Commands(batch, fetches) => {
                    if !outlet.send(
                        &Header { kind: COMMANDS, ..header },
                        Payload::bytes(batch),
                        Urgency::Always,
                    ) {
                        return false;
                    }
                    self.bytes_due += *fetches;
                }
                Step::Pieces { access, data, done, .. } => {
                    let piece = outlet.piece(access.len, data.address().is_some() && !access.fetches);
                    let piece = match access.action {
                        Action::Update(operation) => operation.whole(piece),
                        _ => piece,
                    };
                    let len = piece.min(access.len - *done);
                    let is_last = *done + len == access.len;
                    let wants_ack = access.wants_ack && is_last;
                    let header =
                        Access { position: access.position + *done, wants_ack, ..*access }.header(header);
                    if !data
                        .with_payload(*done, len, |payload| outlet.send(&header, payload, Urgency::Always))
                    {
                        return false;
                    }
                    *done += len;
                    self.bytes_due += if access.fetches { len } else { 0 };
                    if !is_last {
                        continue;
                    }
                }
            }
            self.steps.pop_front();
            self.done.steps += 1;
        }
        true
    }

    /// Takes the next `len` bytes of the replies. They are `bytes`, or if that is empty, need not be written.
    #[inline]
    pub fn receive(&mut self, mut bytes: &[u8], mut len: usize) {
        self.bytes_due = self.bytes_due.saturating_sub(len);
        while len > 0 {
            let (result, wanted) =
                self.results.front().expect("a target sent a reply that was not asked for");
            let taken = len.min(wanted - self.filled);
            result.write(self.filled, bytes.split_off(..taken).unwrap_or_default());
            (self.filled, len) = (self.filled + taken, len - taken);
            if self.filled == *wanted {
                self.results.pop_front();
                (self.filled, self.done.results) = (0, self.done.results + 1);
            }
        }
    }

    /// Where the next `len` bytes of the replies go, if that is in one piece.
    pub fn destination(&self, len: usize) -> Option<*mut u8> {
        let (result, _) = self.results.front().filter(|(result, _)| self.filled + len <= result.size())?;
        Some(result.address()?.wrapping_add(self.filled))
    }

    /// Expects no more replies to the commands so far.
    pub fn clear_results(&mut self) {
        self.done.results += self.results.len() as u64;
        self.results.clear();
        (self.filled, self.bytes_due) = (0, 0);
    }

    /// Forgets every command that is not complete.
    pub fn clear(&mut self) {
        self.done.steps = self.marks(true).steps;
        self.batch.clear();
        self.steps.clear();
        (self.batch_fetches, self.is_due, self.is_unconfirmed) = (0, false, false);
        self.clear_results();
    }
}
