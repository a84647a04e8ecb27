//! What a shard remembers about each peer.

use std::collections::VecDeque;

use tutti_transport::{Limits, PeerId};

use super::endpoints::Route;
use super::frames::Control;
use crate::Traffic;

/// The next thing to do for a send, in the order in which messages must go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendStep {
    /// Choose its protocol, and send the first frame.
    Begin(u32),
    /// Send its eager data from this offset.
    Continue(u32, usize),
    /// Take it back.
    Cancel(u32),
    /// Nothing: it was cancelled before it began.
    Skip,
}

/// A range of a long message that a CTS has asked for.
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

/// The fields stay in this order, since the compiler would add two counts that lie together with slower instructions.
#[derive(Default)]
#[repr(C)]
pub struct Peer {
    /// Whether a short message may go straight into the shared-memory ring.
    pub direct: bool,
    /// Whether the peer has asked that every message go by rendezvous.
    pub throttled: bool,
    /// Whether it is throttled, or there has been a fault, so that a send needs a closer look.
    pub needs_checks: bool,
    /// Whether anything in the shard has failed or been revoked.
    pub has_faults: bool,
    /// Whether it is in the list of peers with something queued.
    pub listed: bool,
    /// How many messages have been sent to it. Their length in all is `bytes_sent`.
    pub messages_sent: u64,
    pub way: Option<(Route, Limits)>,
    pub incoming: Incoming,
    /// Replies go first, so that they never wait behind data.
    pub controls: VecDeque<Control>,
    pub steps: VecDeque<SendStep>,
    /// How many have left the front of `steps`, modulo 2^32. A step's index plus this stays the same while it waits.
    pub steps_taken: u32,
    pub streams: VecDeque<Stream>,
    /// The links of windows that have something to send.
    pub one_sided: Vec<u32>,
    /// Whole frames through networks. Where both sides' counts agree, none is in flight.
    pub frames_sent: u64,
    pub frames_received: u64,
    pub bytes_sent: u64,
}

impl Peer {
    #[inline(always)]
    pub fn count_message(&mut self, bytes: usize) {
        self.messages_sent += 1;
        self.bytes_sent += bytes as u64;
    }

    pub fn traffic(&self) -> Traffic {
        Traffic { messages: self.messages_sent, bytes: self.bytes_sent }
    }

    pub fn update_direct(&mut self) {
        self.needs_checks = self.throttled || self.has_faults;
        self.direct = matches!(self.way, Some((Route::Sm, _))) && !self.needs_checks && self.steps.is_empty();
    }

    pub fn is_idle(&self) -> bool {
        self.controls.is_empty()
            && self.steps.is_empty()
            && self.streams.is_empty()
            && self.one_sided.is_empty()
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

    pub fn queue_control(&mut self, id: PeerId, control: Control) {
        self.queue_for(id).controls.push_back(control);
    }

    pub fn queue_step(&mut self, id: PeerId, step: SendStep) {
        let peer = self.queue_for(id);
        peer.steps.push_back(step);
        peer.direct = false;
    }

    pub fn disable_short_paths(&mut self) {
        for peer in self.table.iter_mut().flatten() {
            peer.has_faults = true;
            peer.update_direct();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (PeerId, &Peer)> {
        self.table.iter().zip(0..).filter_map(|(peer, id)| Some((PeerId(id), peer.as_deref()?)))
    }
}
