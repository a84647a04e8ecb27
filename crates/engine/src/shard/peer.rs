//! What a shard remembers about each peer.

use std::collections::VecDeque;

use tutti_transport::{Limits, PeerId};

use super::frames::Note;
use super::wires::Route;
use crate::Traffic;

/// The next thing to do for a send, in the order in which messages must go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// Choose its protocol, and send the first frame.
    Begin(u32),
    /// Send its eager data from this offset.
    Continue(u32, usize),
    /// Take it back.
    Cancel(u32),
    /// Nothing: it was cancelled before it began.
    Skip,
}

/// A range of a long message that the receiver has cleared.
pub struct Stream {
    pub send: u32,
    pub receive: u32,
    pub range: std::ops::Range<usize>,
}

/// Where the `MORE` frames of a peer go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Incoming {
    #[default]
    Nowhere,
    Receive {
        receive: u32,
        offset: usize,
    },
    Unexpected(u32),
}

#[derive(Default)]
pub struct Peer {
    /// Whether a short message may go straight into the shared-memory ring.
    pub direct: bool,
    /// Whether the peer has asked for offers instead of data.
    pub throttled: bool,
    /// Whether it is throttled, or there has been trouble, so that a send needs a closer look.
    pub wary: bool,
    /// Whether anything in the shard has failed or been revoked.
    pub troubled: bool,
    /// Whether it is in the list of peers with something queued.
    pub listed: bool,
    pub sent: Traffic,
    pub way: Option<(Route, Limits)>,
    pub incoming: Incoming,
    /// Replies go first, so that they never wait behind data.
    pub notes: VecDeque<Note>,
    pub turns: VecDeque<Turn>,
    /// How many have left the front of `turns`, modulo 2^32. A turn's index plus this stays the same while it waits.
    pub turns_taken: u32,
    pub streams: VecDeque<Stream>,
    /// Whole frames through networks. Where both sides' counts agree, none is in flight.
    pub frames_sent: u64,
    pub frames_received: u64,
}

impl Peer {
    pub fn update_direct(&mut self) {
        self.wary = self.throttled || self.troubled;
        self.direct = matches!(self.way, Some((Route::Sm, _))) && !self.wary && self.turns.is_empty();
    }

    pub fn is_idle(&self) -> bool {
        self.notes.is_empty() && self.turns.is_empty() && self.streams.is_empty()
    }
}

/// The peers that a shard has exchanged frames with.
#[derive(Default)]
pub struct Peers {
    table: Vec<Option<Box<Peer>>>,
    /// Those with something queued.
    pub busy: Vec<PeerId>,
}

impl Peers {
    #[inline(always)]
    pub fn known(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.table.get_mut(id.index())?.as_deref_mut()
    }

    #[inline(always)]
    pub fn at(&mut self, id: PeerId) -> &mut Peer {
        if self.known(id).is_none() {
            self.add(id);
        }
        self.known(id).expect("it was added")
    }

    #[cold]
    fn add(&mut self, id: PeerId) {
        if self.table.len() <= id.index() {
            self.table.resize_with(id.index() + 1, || None);
        }
        self.table[id.index()] = Some(Box::default());
    }

    pub fn remove(&mut self, id: PeerId) {
        self.table.get_mut(id.index()).map(Option::take);
        self.busy.retain(|&listed| listed != id);
    }

    /// The peer, listed as having something queued.
    pub fn queue_for(&mut self, id: PeerId) -> &mut Peer {
        if !std::mem::replace(&mut self.at(id).listed, true) {
            self.busy.push(id);
        }
        self.at(id)
    }

    pub fn note(&mut self, id: PeerId, note: Note) {
        self.queue_for(id).notes.push_back(note);
    }

    pub fn turn(&mut self, id: PeerId, turn: Turn) {
        let peer = self.queue_for(id);
        peer.turns.push_back(turn);
        peer.direct = false;
    }

    pub fn make_wary(&mut self) {
        for peer in self.table.iter_mut().flatten() {
            peer.troubled = true;
            peer.update_direct();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        self.table.iter().zip(0..).filter_map(|(peer, id)| Some((PeerId(id), peer.as_deref()?)))
    }
}
