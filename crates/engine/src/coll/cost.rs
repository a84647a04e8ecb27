//! The terms of the cost formulas. Each algorithm's file has its own formula, in nanoseconds.

use super::choice::{Kind, Offers, Variant};
use super::layout::{Parts, Shape};
use super::settings::Tuning;
use super::shared::PIECE;
use super::{Costs, Level};

/// The most ranks of a node whose rings stay in a core's caches and TLB, and the time that each takes if there are more.
const WARM_PEERS: usize = 128;
const COLD_PEER: f64 = 2000.0;
/// The share of a message's overhead in which it has the NIC to itself.
const NIC_SHARE: f64 = 1.0 / 16.0;
/// See [`Model::sharing_out`].
const LANES: f64 = 500.0;
/// A longer message waits for its receive, and then takes its receiver's time but not its sender's.
const EAGER: f64 = 16384.0;
/// See [`Model::if_small`] and [`Model::unless_dealt`].
const FEW_NODES: usize = 8;
const FEW_BYTES: f64 = 64.0;
/// Finding a block and starting to copy it takes as long as copying this many bytes.
const BLOCK: f64 = 64.0;

/// A team of one shape, and an operation of one variant.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub shape: &'a Shape,
    pub variant: Variant,
    pub costs: &'a Costs,
    pub tuning: &'a Tuning,
}

/// What the busiest rank does in one round of messages.
#[derive(Clone, Copy, Default)]
pub struct Round {
    /// How many messages it sends and receives.
    pub messages: f64,
    /// The bytes that it sends or receives, whichever are more.
    pub bytes: f64,
    /// The time that it spends copying and combining.
    pub work: f64,
    /// The share of the members that are as busy.
    pub busy: f64,
}

/// One level of a tree.
pub struct Fan {
    /// The children of a rank, and how many ranks each stands for.
    pub children: f64,
    pub width: f64,
}

impl<'a> Model<'a> {
    pub fn size(&self) -> f64 {
        self.shape.size as f64
    }

    pub fn others(&self) -> f64 {
        self.size() - 1.0
    }

    /// The rounds in which something doubles until all members have it.
    pub fn doublings(&self) -> f64 {
        self.shape.size.next_power_of_two().ilog2().into()
    }

    pub fn is_on_node(&self) -> bool {
        self.shape.level != Level::Network
    }

    /// `cost`, if every member may send `bytes` to every other at once. Between nodes that is more than the least, so
    /// it is only for a few bytes from one rank of each.
    pub fn if_small(&self, bytes: f64, cost: f64) -> f64 {
        let is_of_leaders = self.shape.load <= 1.0 && self.tuning.node_aware;
        let on_network = if is_of_leaders && bytes <= FEW_BYTES { FEW_NODES } else { 2 };
        let most = if self.is_on_node() { self.tuning.flat_limit } else { on_network };
        if self.shape.size <= most { cost } else { Offers::IF_FORCED }
    }

    /// `cost`, for an algorithm whose partners are near in rank. If ranks are dealt round the nodes, it sends twice the
    /// least between them or more. Among a few nodes, that would save only a few rounds.
    pub fn unless_dealt(&self, cost: f64) -> f64 {
        let is_dealt = self.parts().is_some_and(|parts| parts.is_dealt && parts.leaders.size <= FEW_NODES);
        if is_dealt && !self.is_on_node() { Offers::IF_FORCED } else { cost }
    }

    /// The share of the other members that a rank reaches at the team's level, if that is the network.
    pub fn far_share(&self) -> f64 {
        let parts = self.shape.parts.as_ref().filter(|_| !self.is_on_node());
        parts.map_or(1.0, |parts| (self.size() - parts.lanes as f64) / self.others())
    }

    /// What it costs to use the rings of `count` peers. In a large team on a node those are cold, and take memory.
    pub fn peers(&self, count: f64) -> f64 {
        if self.is_on_node() && self.shape.size > WARM_PEERS { count * COLD_PEER } else { 0.0 }
    }

    pub fn all_peers(&self) -> f64 {
        self.peers(self.others())
    }

    /// Working out the shares of several lanes, and keeping a group's members in step for them, which is quick if
    /// each has a core and none waits for the network.
    pub fn sharing_out(&self, lanes: f64) -> f64 {
        let has_own_cores = self.is_on_node() && self.shape.load <= 1.0;
        if lanes > 1.0 { LANES * if has_own_cores { 0.1 } else { 1.0 } } else { 0.0 }
    }

    /// Copying `count` blocks of `bytes` one by one.
    pub fn copy_blocks(&self, count: f64, bytes: f64) -> f64 {
        self.copy(count * (bytes + BLOCK))
    }

    /// Putting blocks of `bytes` in the order of their lanes and groups, and handing them to the leaders of their lanes.
    pub fn arranging(&self, parts: &Parts, lanes: f64, bytes: f64) -> f64 {
        let followers = if lanes > 1.0 { (parts.within.size as f64 / lanes).ceil() - 1.0 } else { 0.0 };
        let handing = Model { shape: &parts.within, ..*self }.fan(followers, bytes, 0.0, lanes);
        let sorting = if parts.in_order && lanes == 1.0 { 0.0 } else { self.copy_blocks(self.size(), bytes) };
        sorting + if followers > 0.0 { handing } else { 0.0 }
    }

    /// The two more rounds of a hypercube whose size is no power of two: `bytes` in, and the `result` out.
    pub fn twins(&self, bytes: f64, result: f64) -> f64 {
        match (self.shape.size - (1 << self.shape.size.ilog2())) as f64 {
            0.0 => 0.0,
            pairs => self.fan(1.0, bytes, self.combine(bytes), pairs) + self.fan(1.0, result, 0.0, pairs),
        }
    }

    /// The best number of segments, as a power of two, for `bytes` that pass along all members, and the time with it.
    /// Each member works on each byte for `per_byte`.
    pub fn chain(&self, bytes: f64, per_byte: f64) -> (u8, f64) {
        let is_relay = !self.is_on_node() && self.parts().is_some_and(|parts| parts.in_order);
        let time = |bits: u8| {
            let (segments, segment) = (f64::from(1 << bits), bytes / f64::from(1 << bits));
            let (busy, work) = ((segments / self.size()).min(1.0), segment * per_byte);
            let round = match is_relay {
                true => self.relay(segment, work),
                false if self.shape.parts.is_none() => {
                    self.round(Round { messages: 2.0, bytes: segment, work, busy })
                        + self.protocol(1.0, segment)
                }
                false => self.round(Round { messages: 2.0, bytes: segment, work, busy }),
            };
            (bits, (self.others() - 1.0 + segments) * round)
        };
        // The time falls and then rises.
        (0..12)
            .map(time)
            .take_while(|&(bits, cost)| bits == 0 || cost < time(bits - 1).1)
            .last()
            .unwrap_or_default()
    }

    pub fn copy(&self, bytes: f64) -> f64 {
        bytes * self.costs.copy
    }

    pub fn combine(&self, bytes: f64) -> f64 {
        bytes * self.costs.combine
    }

    /// The time of a round. On the network, ranks compete for their NIC; on a node, for their cores, and then each round
    /// waits for the scheduler too.
    pub fn round(&self, Round { messages, bytes, work, busy }: Round) -> f64 {
        // The teams of all lanes work in step, so a busy member's counterparts on its node are busy too.
        let busy = if self.is_on_node() || self.shape.parts.is_some() { busy } else { 1.0 };
        let (link, load) = (self.costs.link(self.shape.level), (self.shape.load * busy).max(1.0));
        let (handling, moving) = (messages * link.overhead + work, bytes * link.per_byte);
        match self.is_on_node() {
            false => {
                let queueing = ((load - 1.0) * messages * link.overhead * NIC_SHARE - moving * load).max(0.0);
                // Among many messages, the processor works on some while the NIC moves others.
                let (longer, shorter) = (handling.max(moving * load), handling.min(moving * load));
                link.latency + longer + shorter / (messages / 8.0).max(1.0) + queueing
            }
            true => {
                link.latency
                    + (handling + moving) * load
                    + (self.shape.load - 1.0) * self.costs.context_switch
            }
        }
    }

    /// What the network's protocol adds to a round in which a rank sends `count` messages of `bytes`: an eager message
    /// is copied at both ends, and a long one waits for a round trip.
    fn protocol(&self, count: f64, bytes: f64) -> f64 {
        match (self.is_on_node(), bytes <= EAGER) {
            (true, _) => 0.0,
            (false, true) => self.copy((count + 1.0) * bytes),
            (false, false) => 2.0 * self.costs.link(Level::Network).latency,
        }
    }

    /// The part of a node's team within which every member finds its partner in a hypercube, `distance` places away.
    pub fn at(&self, distance: usize) -> Self {
        let holds = |parts: &&Parts| parts.in_order && parts.within.size.is_multiple_of(2 * distance);
        let is_cube = self.is_on_node() && self.shape.size.is_power_of_two();
        let parts = self.even_parts().filter(holds).filter(|_| is_cube);
        parts.map_or(*self, |parts| Self { shape: &parts.within, ..*self }.at(distance))
    }

    /// A round in which each member passes `bytes` to the next, where the ranks of each node are adjacent. One link
    /// then crosses each NIC, but one between two sockets may be slower.
    pub fn relay(&self, bytes: f64, work: f64) -> f64 {
        let across = self.round(Round { messages: 2.0, bytes, work, busy: 0.0 }) + self.protocol(1.0, bytes);
        across.max(bytes * self.costs.link(Level::Node).per_byte + work)
    }

    /// One step `within` the groups for each of them, and between those a round of `bytes` in every lane. On the
    /// network the two overlap.
    pub fn striped(&self, parts: &Parts, within: f64, bytes: f64, work: f64) -> f64 {
        let across = Model { shape: &parts.lane, ..*self }.exchange(1.0, bytes, 0.0);
        let step = if self.is_on_node() { within + across } else { within.max(across) };
        within + (parts.leaders.size as f64 - 1.0) * (step + work + LANES)
    }

    /// A round in which one member deals out `count` messages of `bytes` each, beside `peers` that do the same. On a
    /// node that is split, the receivers copy long ones themselves, all at once.
    pub fn deal(&self, count: f64, bytes: f64, peers: f64) -> f64 {
        let busy = 2.0 * peers / self.size();
        match (self.is_on_node() && self.shape.parts.is_some(), bytes <= EAGER) {
            (false, _) => self.fan(count, bytes, 0.0, peers),
            (true, true) => {
                self.round(Round { messages: count + 1.0, bytes, work: self.copy(count * bytes), busy })
            }
            (true, false) => {
                self.round(Round { messages: count + 1.0, bytes, work: 0.0, busy: busy * count })
            }
        }
    }

    /// A round in which every member sends `count` messages of `bytes` each, and receives as many.
    pub fn exchange(&self, count: f64, bytes: f64, work: f64) -> f64 {
        self.round(Round { messages: 2.0 * count, bytes: count * bytes, work, busy: 1.0 })
            + self.protocol(count, bytes)
    }

    /// A round in which one member sends or receives `count` messages of `bytes` each, beside `peers` that do the same.
    pub fn fan(&self, count: f64, bytes: f64, work: f64, peers: f64) -> f64 {
        let busy = peers / self.size() * if self.is_on_node() { 2.0 } else { 1.0 };
        self.round(Round { messages: count + 1.0, bytes: count * bytes, work, busy })
            + self.protocol(count, bytes)
    }

    /// The radices worth trying, as powers of two, for algorithms that take `log p` rounds.
    pub fn radices(&self) -> impl Iterator<Item = u8> + use<> {
        1..=(self.doublings() as u8).clamp(1, self.tuning.radix_bits)
    }

    /// The levels of a tree whose radix is `1 << bits`, from the leaves up.
    pub fn fans(&self, bits: u8) -> impl Iterator<Item = Fan> + use<> {
        let size = self.shape.size;
        let widths = std::iter::successors(Some(1), move |width| Some(width << bits));
        let fan = move |width: usize| Fan {
            children: (size.div_ceil(width).min(1 << bits) - 1) as f64,
            width: width as f64,
        };
        widths.take_while(move |&width| width < size).map(fan)
    }

    /// The time to go up or down such a tree. `edge` gives the bytes and the work for a child of some width.
    pub fn tree(&self, bits: u8, edge: impl Fn(f64) -> (f64, f64)) -> f64 {
        let level = |Fan { children, width }| {
            let (bytes, work) = edge(width);
            self.fan(children, bytes, children * work, self.size() / (width * (children + 1.0)))
        };
        self.fans(bits).map(level).sum()
    }

    /// The time through collective buffers, if each member posts `written` bytes and reads every other's post. Of the
    /// bytes `read`, some are `combined` where they lie.
    pub fn shared(&self, written: f64, read: f64, combined: f64) -> f64 {
        self.through_buffers(self.others(), written, written + read, combined, 1.0)
    }

    /// Likewise, for a rank that reads `bytes` from each of `writers` while they write the next piece.
    pub fn shared_one_way(&self, writers: f64, bytes: f64, combined: f64, busy: f64) -> f64 {
        self.through_buffers(writers, bytes, bytes.min(PIECE as f64) + writers * bytes, combined, busy)
    }

    /// A message is copied in and out, so each of those costs half of one. A post needs no matching.
    fn through_buffers(&self, writers: f64, written: f64, copied: f64, combined: f64, busy: f64) -> f64 {
        let rounds = (written / (2 * PIECE) as f64).ceil().max(1.0);
        let work = (self.combine(combined) - self.copy(combined)).max(0.0) / rounds;
        rounds
            * self.round(Round { messages: (writers + 1.0) / 4.0, bytes: copied / 2.0 / rounds, work, busy })
    }

    /// The time of the best algorithm for `kind` in another team.
    pub fn best(&self, kind: Kind, shape: &Shape, bytes: f64) -> f64 {
        let variant = if kind.is_reduction() && self.variant == Variant::Ordered {
            self.variant
        } else {
            Variant::Plain
        };
        if shape.size == 1 {
            0.0
        } else {
            Offers::of(Model { shape, variant, ..*self }, kind, bytes).best().1
        }
    }

    /// The teams into which this one is split, if working in them gives the right result.
    pub fn parts(&self) -> Option<&'a Parts> {
        self.shape.parts.as_deref().filter(|parts| parts.in_order || self.variant != Variant::Ordered)
    }

    /// Those teams, if all groups have one size.
    pub fn even_parts(&self) -> Option<&'a Parts> {
        self.parts().filter(|parts| parts.lanes > 1 && parts.lanes == parts.within.size)
    }

    /// The best number of segments, as a power of two, for `bytes` that pass through the levels, and the time with it.
    /// `stages` gives the time of a segment within the groups and across them, which overlap on the network.
    pub fn pipeline(&self, bytes: f64, stages: impl Fn(f64) -> (f64, f64)) -> (u8, f64) {
        let time = |bits: u8| {
            let segments = f64::from(1 << bits);
            let (within, across) = stages(bytes / segments);
            // Only the first round across goes on by itself while the group works, and there may be several.
            let steady = within + across - if self.is_on_node() { 0.0 } else { within.min(across) / 2.0 };
            (bits, within + across + (segments - 1.0) * steady)
        };
        if self.is_on_node() {
            // Segments that stay in the cache, on which the ranks of different levels work at once.
            return time(((bytes / (4 * self.tuning.piece) as f64) as usize).max(1).ilog2().min(10) as u8);
        }
        let is_worth_it =
            |bits: &u8| *bits == 0 || bytes / f64::from(1 << bits) >= (self.tuning.piece / 8) as f64;
        let times = [0, 2, 4].into_iter().filter(is_worth_it).map(time);
        times.min_by(|one, other| one.1.total_cmp(&other.1)).unwrap_or_default()
    }
}
