//! A shard's buffers for packets.
//!
//! They are numbered in three runs: for ordinary packets, for large ones, and for receiving. Large packets carry the
//! long messages that cannot move by RMA. Any packet may land in any buffer for receiving, so those are all large.

use super::endpoint::Endpoint;
use super::operations::{Context, Local, Work};
use super::packet::HEAD;
use super::pages::Pages;
use super::remote::{OPERATIONS, WORDS};
use super::tuning::Tuning;
use crate::framing::PREFIX;
use crate::{PeerId, Result};

/// With its head, such a packet is past the size up to which `ofi_rxm` copies it piece by piece.
const LARGE_PACKET: usize = (256 << 10) + HEAD + PREFIX;
const LARGE_BUFFERS: usize = 4;
/// How much memory the ordinary buffers have, and those for receiving, unless that makes too few or too many.
const SEND_MEMORY: usize = 2 << 20;
const RECEIVE_MEMORY: usize = 2 << 20;

/// What a buffer for sending holds.
#[derive(Clone, Copy, Default)]
pub struct Outgoing {
    pub to: PeerId,
    pub len: usize,
    pub flags: u32,
}

pub struct Buffers {
    pub pages: Pages,
    /// They are mapped when they are first wanted, and if that fails, done without.
    pub large_pages: Option<Option<Pages>>,
    /// By buffer: where it starts in its pages, its context, and what it holds.
    offsets: Box<[usize]>,
    pub contexts: Box<[Context]>,
    pub outgoing: Box<[Outgoing]>,
    pub free: Vec<usize>,
    free_large: Vec<usize>,
    pub unposted: Vec<usize>,
    /// How many ordinary ones there are, and how many for receiving.
    pub sends: usize,
    pub receives: usize,
    /// The longest ordinary packet, and the longest of any kind.
    pub packet: usize,
    pub large_packet: usize,
    is_registered: bool,
}

/// The distance between buffers. Their first lines then fall in different sets of the cache.
fn stride(len: usize) -> usize {
    len.next_multiple_of(128) + 64
}

impl Buffers {
    /// Makes them. Where too little memory may be pinned, it does without large packets.
    ///
    /// # Safety
    /// They must be dropped before `endpoint` is.
    pub unsafe fn new(endpoint: &Endpoint, tuning: &Tuning) -> Result<Self> {
        let packet = tuning.packet.min(endpoint.longest_send);
        let make = |large_packet: usize| {
            let sends = (SEND_MEMORY / packet).clamp(32, 128);
            let receives = (RECEIVE_MEMORY / large_packet).clamp(16, 256).min(endpoint.most_receives);
            let (first_send, first_large) = (OPERATIONS * WORDS, sends + LARGE_BUFFERS);
            let first_receive = first_send + sends * stride(packet);
            let offsets = (0..sends).map(|i| first_send + i * stride(packet));
            let offsets = offsets.chain((0..LARGE_BUFFERS).map(|i| i * stride(large_packet)));
            let work = |slot| if slot < first_large { Work::Send(slot) } else { Work::Receive(slot) };
            let len = first_receive + receives * stride(large_packet);
            Ok(Self {
                // SAFETY: the caller's promise is the same.
                pages: unsafe { Pages::new(tuning.uses_descriptors.then_some(endpoint), len) }?,
                large_pages: None,
                offsets: offsets
                    .chain((0..receives).map(|i| first_receive + i * stride(large_packet)))
                    .collect(),
                contexts: (0..first_large + receives).map(work).map(Context::new).collect(),
                outgoing: vec![Outgoing::default(); first_large].into(),
                free: (0..sends).collect(),
                free_large: (sends..first_large).collect(),
                unposted: (first_large..first_large + receives).collect(),
                sends,
                receives,
                packet,
                large_packet,
                is_registered: tuning.uses_descriptors,
            })
        };
        make(LARGE_PACKET.clamp(packet, endpoint.longest_send)).or_else(|_: crate::Error| make(packet))
    }

    fn is_large(&self, slot: usize) -> bool {
        (self.sends..self.sends + LARGE_BUFFERS).contains(&slot)
    }

    /// The first `len` bytes of a buffer.
    #[inline]
    pub fn get(&self, slot: usize, len: usize) -> Local {
        match &self.large_pages {
            Some(Some(pages)) if self.is_large(slot) => pages.part(self.offsets[slot], len),
            _ => self.pages.part(self.offsets[slot], len),
        }
    }

    /// The words of an atomic operation, by its place in the table.
    pub fn words(&self, operation: usize) -> Local {
        self.pages.part(operation * WORDS, WORDS)
    }

    /// Whether there are large buffers, free or not.
    ///
    /// # Safety
    /// `endpoint` must be the one that this was made for.
    pub unsafe fn has_large(&mut self, endpoint: &Endpoint) -> bool {
        let (endpoint, len) =
            (self.is_registered.then_some(endpoint), LARGE_BUFFERS * stride(self.large_packet));
        // SAFETY: they are dropped with the others.
        self.large_pages.get_or_insert_with(|| unsafe { Pages::new(endpoint, len) }.ok()).is_some()
    }

    /// Takes a large buffer, if [there are any](Buffers::has_large).
    pub fn take_large(&mut self) -> Option<usize> {
        self.free_large.pop()
    }

    #[inline]
    pub fn give_back(&mut self, slot: usize) {
        if slot < self.sends { self.free.push(slot) } else { self.free_large.push(slot) }
    }

    /// Posts as many of the idle buffers for receiving as the provider takes.
    pub fn post_receives(&mut self, endpoint: &Endpoint) -> Result<()> {
        while let Some(&slot) = self.unposted.last()
            // SAFETY: the buffer and its context are left alone until the receive has completed.
            && unsafe { endpoint.receive(self.get(slot, self.large_packet), &self.contexts[slot]) }?
        {
            self.unposted.pop();
        }
        Ok(())
    }
}
