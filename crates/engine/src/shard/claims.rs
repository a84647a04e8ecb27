//! How two ranks that both can copy a long message share the work: they claim its pieces from a word in the receiver's
//! shared memory, the receiver from the front and the sender from the back.

use std::ops::Range;
use std::time::{Duration, Instant};

use tutti_transport::PeerId;
use tutti_transport::remote::{CLAIMS, Claims, End, RemoteMemory};

use super::frames::Control;
use super::transfer::Direction;

/// How long a rank that could copy a message leaves it to the other, in case frames can carry it: at least the first
/// time, and at most the second. Between them it is a nanosecond for so many bytes, a fraction of the kernel's copy.
const HEAD_START: (Duration, Duration, usize) = (Duration::from_micros(8), Duration::from_micros(40), 32);

/// One rank's view of a message whose pieces are claimed.
#[derive(Clone, Copy)]
pub struct Claim {
    /// The receiver, or `None` if that is this rank.
    receiver: Option<PeerId>,
    /// Which of the receiver's words it is, and the number that the message has there.
    pub slot: u32,
    pub serial: u32,
    len: usize,
    /// Until then it is left to the other rank.
    not_before: Option<Instant>,
    /// Whether the receiver has asked for frames.
    pub wants_frames: bool,
}

impl Claim {
    /// The sender's view of what `receiver` has opened.
    pub fn invited(receiver: PeerId, slot: u32, serial: u32, len: usize) -> Self {
        Self { receiver: Some(receiver), slot, serial, len, not_before: None, wants_frames: false }
    }

    /// Invites the sender to write pieces to `address`, or if that is 0, to send the rest in frames.
    pub fn invitation(&mut self, send: u32, receive: u32, address: u64) -> Control {
        self.wants_frames = address == 0;
        Control::ShareCopy { send, receive, slot: self.slot, serial: self.serial, address, len: self.len }
    }

    /// Leaves the message to the other rank for a moment.
    pub fn give_head_start(&mut self) {
        let (least, most, bytes) = HEAD_START;
        self.not_before =
            Some(crate::sim::now() + most.min(least + Duration::from_nanos((self.len / bytes) as u64)));
    }

    /// Cuts that short.
    pub fn end_head_start(&mut self) {
        self.not_before = None;
    }

    /// The length of a piece: half the message, until pieces are so long that a system call's cost vanishes.
    fn piece_len(&self) -> usize {
        let longest = (self.len / 16).max(512 << 10);
        self.len.div_ceil(2).min(longest).next_multiple_of(4096)
    }

    fn bytes(&self, first: u16, end: u16) -> Range<usize> {
        usize::from(first) * self.piece_len()..self.len.min(usize::from(end) * self.piece_len())
    }

    fn word<'a>(&self, memory: &'a mut dyn RemoteMemory) -> Option<&'a Claims> {
        memory.claims(self.receiver).get(self.slot as usize)
    }

    /// Whether any piece is left.
    pub fn is_open(&self, memory: &mut dyn RemoteMemory) -> bool {
        self.word(memory).is_some_and(|word| word.is_open(self.serial))
    }

    /// Whether the other rank still has its head start. That lasts for as long as it `is_about_to_answer`.
    pub fn is_left_to_peer(&mut self, memory: &mut dyn RemoteMemory, is_about_to_answer: bool) -> bool {
        let lasts =
            |&time: &Instant| self.is_open(memory) && (is_about_to_answer || crate::sim::now() < time);
        self.not_before = self.not_before.filter(lasts);
        self.not_before.is_some()
    }

    /// Takes one piece, if any is left.
    pub fn take(&self, memory: &mut dyn RemoteMemory, direction: Direction) -> Option<Range<usize>> {
        let end = if direction == Direction::Get { End::Front } else { End::Back };
        self.word(memory)?.claim(self.serial, end).map(|number| self.bytes(number, number + 1))
    }

    /// Takes all that is left, if anything is.
    pub fn take_rest(&self, memory: &mut dyn RemoteMemory) -> Option<Range<usize>> {
        self.word(memory)?.claim_rest(self.serial).map(|(first, end)| self.bytes(first, end))
    }
}

/// This shard's words that are free.
pub struct Slots(Vec<u32>);

impl Default for Slots {
    fn default() -> Self {
        Self((0..CLAIMS as u32).collect())
    }
}

impl Slots {
    /// Opens `len` bytes to claims, if the transport has a word free.
    pub fn open(&mut self, memory: &mut dyn RemoteMemory, len: usize) -> Option<Claim> {
        let words = memory.claims(None);
        let slot = self.0.pop_if(|slot| (*slot as usize) < words.len())?;
        let claim = Claim { receiver: None, slot, serial: 0, len, not_before: None, wants_frames: false };
        Some(Claim { serial: words[slot as usize].open(len.div_ceil(claim.piece_len()) as u16), ..claim })
    }

    /// Frees the word of a message that this rank opened, and of which nothing is left.
    pub fn close(&mut self, claim: &Claim) {
        self.0.extend(claim.receiver.is_none().then_some(claim.slot));
    }
}
