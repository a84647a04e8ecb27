//! What a shard knows of a peer.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use crate::burst::Burst;
use crate::closing::Closing;
use crate::framing::Decoder;
use crate::liveness::Silence;
use crate::{Directory, PeerId};

/// Where the counts of packets start. They wrap soon after, so that every test of a hundred packets covers that.
const FIRST_PACKET: u32 = u32::MAX - 50;

/// What a shard publishes.
#[derive(borsh::BorshSerialize, borsh::BorshDeserialize)]
pub struct Listing {
    /// The longest packet that it can receive.
    pub longest_packet: usize,
    /// The name of its endpoint on each of its NICs.
    pub names: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Alive,
    /// It has gone, as it had said that it might.
    Exited,
    /// Its loss has been reported, and frames for it are dropped.
    Lost,
}

/// The counts are of packets of data, and wrap. Any two that are compared are at most a window apart.
pub struct Peer {
    pub id: PeerId,
    pub reach: Reach,
    /// The provider's number for it, on each rail that both have. The first is also in `address`.
    pub rails: Vec<u64>,
    pub address: u64,
    pub token: u64,
    /// The longest ordinary packet for it, and the longest of any kind.
    pub packet: usize,
    pub large_packet: usize,
    /// How many have been sent, and how many of those it has said that it took.
    pub sent: u32,
    pub confirmed: u32,
    /// How many have been taken from it, and how many it has been told of.
    pub taken: u32,
    pub reported: u32,
    /// How many buffers it holds, and those of them that the provider has not taken yet.
    pub held: usize,
    pub backlog: VecDeque<usize>,
    pub burst: Burst,
    /// How many frames in a row were close enough together to be gathered.
    pub close_frames: u8,
    /// The flags that its next packet without frames must have, and how many must have [`ACK`](super::packet::ACK).
    pub owed: u32,
    pub acks_owed: u32,
    /// Packets that have overtaken others, by number, with their flags.
    pub early: BTreeMap<u32, (u32, Vec<u8>)>,
    pub decoder: Decoder,
    /// How many operations on its memory are in flight.
    pub operations: usize,
    /// When it was last sent [`SERVING`](super::packet::SERVING).
    pub told_serving: Option<Instant>,
    pub closing: Closing,
    pub silence: Silence,
    /// Whether a frame has gone either way, so that it will say when it leaves.
    pub has_talked: bool,
    /// Whether frames may be queued for it, and until then, when the first was offered.
    pub is_connected: bool,
    pub connecting_since: Option<Instant>,
    /// Whether any packet has come from it, and whether it has been asked for one.
    pub was_heard: bool,
    pub was_asked: bool,
    is_listed: bool,
}

/// What packets for `rank` must carry.
pub fn token(directory: &Directory, rank: PeerId) -> u64 {
    let identity = directory.identity(rank);
    let derived = directory.secret(identity.job).derive(&format!("ofi token {identity:?}"));
    u128::from_le_bytes(derived) as u64
}

impl Peer {
    pub fn new(id: PeerId, token: u64, rails: Vec<u64>, [packet, large_packet]: [usize; 2]) -> Self {
        Self {
            id,
            reach: Reach::Alive,
            address: rails[0],
            rails,
            token,
            packet,
            large_packet,
            sent: FIRST_PACKET,
            confirmed: FIRST_PACKET,
            taken: FIRST_PACKET,
            reported: FIRST_PACKET,
            held: 0,
            backlog: VecDeque::new(),
            burst: Burst::default(),
            close_frames: 0,
            owed: 0,
            acks_owed: 0,
            early: BTreeMap::new(),
            decoder: Decoder::default(),
            operations: 0,
            told_serving: None,
            closing: Closing::default(),
            silence: Silence::default(),
            has_talked: false,
            is_connected: false,
            connecting_since: None,
            was_heard: false,
            was_asked: false,
            is_listed: false,
        }
    }

    /// Adds it to those that the next poll sends something to, if there is anything.
    #[inline]
    pub fn enlist(&mut self, busy: &mut Vec<PeerId>) {
        let has_work = self.owed != 0 || !self.backlog.is_empty();
        if has_work && self.reach == Reach::Alive && !std::mem::replace(&mut self.is_listed, true) {
            busy.push(self.id);
        }
    }

    pub fn delist(&mut self) {
        self.is_listed = false;
    }
}
