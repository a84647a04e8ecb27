//! What the modelled cluster does, and how long each thing takes. `L`, `o` and `G` are the latency, overhead and time
//! for a byte at the level between two ranks, and `n` is the length.
//!
//! | What | Sender | In flight | Receiver |
//! |---|---|---|---|
//! | an eager message within a node | `o`, and a copy | `L` | `o + nG` |
//! | a long one, once both ends have posted | `o` | `2L` | `o + nG`, while it waits for anything |
//! | an eager message between nodes | `o`, and a copy | `L`, and both NICs | `o`, and a copy |
//! | a long one, once both ends have posted | `o` | `3L + o`, and both NICs | |
//! | a post in a collective buffer | `o`, and a copy | `L` | `o` for each wait, a cache line for each post, `nG` |
//!
//! A NIC takes `nG` in each direction, which its messages share. Nothing else is contended.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tutti_engine::coll::{Level, LinkCosts, Location};

use crate::events::{Queue, Time};
use crate::nic::Port;
use crate::shape::{COSTS, EAGER_LIMIT, Shape};

/// What every message has on the wire besides its payload.
const ENVELOPE: usize = 16;
/// Messages up to this length keep their bytes, since ranks send each other facts in them.
pub const KEPT: usize = 8;
const LINE: f64 = 64.0;
/// How many of a rank's last changes to its flags are remembered. Older ones have long been visible.
const REMEMBERED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// A message reaches the NICs.
    Start(u32),
    /// A port may be through with a message.
    Port(u32),
    Resume(u32),
}

/// The two ends of a message, as indices.
pub const SENDER: usize = 0;
pub const RECEIVER: usize = 1;

#[derive(Clone, Copy)]
pub struct Message {
    ranks: [u32; 2],
    pub len: usize,
    pub bytes: [u8; KEPT],
    /// Where the receiver wants those.
    pub room: Option<*mut u8>,
    /// When each end posted it, and when each can finish with it. Infinite until that is known.
    posted: [Time; 2],
    complete: [Time; 2],
    /// How many ports it has yet to get through, and how many ends have yet to finish with it.
    ports: u8,
    holders: u8,
}

impl Message {
    fn is_eager(&self) -> bool {
        self.len <= EAGER_LIMIT
    }
}

#[derive(Default)]
pub struct Rank {
    pub clock: Time,
    /// When it is to run again, if it is suspended.
    alarm: Option<Time>,
    /// Whether a change that it may be waiting for brings the alarm forward.
    is_waiting: bool,
    /// The messages for it that only one end has posted, by their sender.
    unmatched: FxHashMap<u32, VecDeque<u32>>,
    /// The long messages within the node that it is to copy, by when it can.
    pulls: Queue<u32>,
    /// The earliest time at which one of its messages completes, of those that it has heard of since it last waited.
    due: Option<Time>,
    /// Its last changes to its flags, and the ranks that wait for the next.
    changes: VecDeque<(u64, Time)>,
    watchers: Vec<u32>,
}

impl Rank {
    fn expect(&mut self, time: Time) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

pub struct Cluster {
    locations: Vec<Location>,
    ranks: Vec<Rank>,
    pub messages: Vec<Message>,
    free_messages: Vec<u32>,
    /// Out of each node, and into it.
    ports: Vec<Port>,
    pub events: Queue<Event>,
}

impl Cluster {
    pub fn new(shape: Shape) -> Self {
        Self {
            locations: shape.locations(),
            ranks: (0..shape.ranks()).map(|_| Rank::default()).collect(),
            messages: Vec::new(),
            free_messages: Vec::new(),
            ports: (0..2 * shape.nodes()).map(|_| Port::default()).collect(),
            events: Queue::default(),
        }
    }

    fn level(&self, [from, to]: [u32; 2]) -> Level {
        self.locations[from as usize].level(self.locations[to as usize])
    }

    pub fn link(&self, ranks: [u32; 2]) -> LinkCosts {
        COSTS.link(self.level(ranks))
    }

    pub fn rank(&mut self, rank: u32) -> &mut Rank {
        &mut self.ranks[rank as usize]
    }

    /// Has a rank that is about to be suspended run again at `alarm`, or sooner if it `is_waiting` and is woken.
    pub fn set_alarm(&mut self, rank: u32, alarm: Time, is_waiting: bool) {
        (self.rank(rank).alarm, self.rank(rank).is_waiting) = (Some(alarm), is_waiting);
        if alarm.is_finite() {
            self.events.push(alarm, Event::Resume(rank));
        }
    }

    fn wake(&mut self, rank: u32, time: Time) {
        let Rank { clock, alarm, is_waiting, .. } = *self.rank(rank);
        if is_waiting && alarm.is_some_and(|alarm| time.max(clock) < alarm) {
            self.set_alarm(rank, time.max(clock), true);
        }
    }

    /// Handles events until it is a rank's turn, and gives that rank.
    pub fn next_turn(&mut self) -> Option<u32> {
        loop {
            match self.events.pop()? {
                (now, Event::Resume(rank)) if self.rank(rank).alarm == Some(now) => {
                    (self.rank(rank).clock, self.rank(rank).alarm) = (now, None);
                    return Some(rank);
                }
                (_, Event::Resume(_)) => {}
                (now, Event::Start(message)) => self.enter_ports(now, message),
                (now, Event::Port(port)) => self.leave_port(now, port),
            }
        }
    }

    /// Posts one `end` of the next message between `ranks`, with the length of that end's buffer.
    pub fn post(&mut self, end: usize, ranks: [u32; 2], len: usize) -> u32 {
        let (link, is_near) = (self.link(ranks), self.level(ranks) != Level::Network);
        let own = self.rank(ranks[end]);
        match (end, len <= EAGER_LIMIT) {
            (SENDER, true) => own.clock += link.overhead + len as f64 * COSTS.copy,
            (SENDER, false) => own.clock += link.overhead,
            _ => {}
        }
        let (now, number) = (own.clock, self.find_match(end, ranks, len));
        let message = &mut self.messages[number as usize];
        // The operations that are timed give both ends one length.
        assert_eq!(message.len, len, "the two ends of a message differ");
        message.posted[end] = now;
        let (is_eager, both_posted) = (message.is_eager(), message.posted[0].max(message.posted[1]));
        match (is_eager, is_near) {
            (true, _) if end == RECEIVER => {}
            (true, true) => {
                message.complete[SENDER] = now;
                self.complete(number, now + link.latency);
            }
            (true, false) => {
                message.complete[SENDER] = now;
                self.events.push(now + link.latency, Event::Start(number));
            }
            _ if both_posted.is_infinite() => {}
            (false, true) => {
                self.rank(ranks[RECEIVER]).pulls.push(both_posted + 2.0 * link.latency, number);
                self.wake(ranks[RECEIVER], both_posted + 2.0 * link.latency);
            }
            (false, false) => {
                self.events.push(both_posted + 3.0 * link.latency + link.overhead, Event::Start(number))
            }
        }
        number
    }

    /// The oldest message between `ranks` that lacks this `end`, or else a new one.
    fn find_match(&mut self, end: usize, ranks: [u32; 2], len: usize) -> u32 {
        let unmatched = &mut self.ranks[ranks[RECEIVER] as usize].unmatched;
        let queue = unmatched.entry(ranks[SENDER]).or_default();
        if let Some(number) =
            queue.pop_front_if(|number| self.messages[*number as usize].posted[end].is_infinite())
        {
            if queue.is_empty() {
                unmatched.remove(&ranks[SENDER]);
            }
            return number;
        }
        let unknown = [Time::INFINITY; 2];
        let message = Message {
            ranks,
            len,
            bytes: [0; KEPT],
            room: None,
            posted: unknown,
            complete: unknown,
            ports: 2,
            holders: 2,
        };
        let number = self.free_messages.pop().unwrap_or_else(|| {
            self.messages.push(message);
            self.messages.len() as u32 - 1
        });
        self.messages[number as usize] = message;
        queue.push_back(number);
        number
    }

    fn complete(&mut self, number: u32, time: Time) {
        for end in [SENDER, RECEIVER] {
            let message = &mut self.messages[number as usize];
            if message.complete[end].is_infinite() {
                message.complete[end] = time;
                let rank = message.ranks[end];
                self.rank(rank).expect(time);
                self.wake(rank, time);
            }
        }
    }

    fn enter_ports(&mut self, now: Time, number: u32) {
        let Message { ranks, len, .. } = self.messages[number as usize];
        let alone = (len + ENVELOPE) as f64 * self.link(ranks).per_byte;
        for end in [SENDER, RECEIVER] {
            let port = 2 * self.locations[ranks[end] as usize].node + end as u32;
            self.ports[port as usize].start(now, alone, number);
            self.schedule_port(now, port);
        }
    }

    /// Sees to it that the port has an event no later than its next message is through.
    fn schedule_port(&mut self, now: Time, number: u32) {
        let port = &mut self.ports[number as usize];
        if let Some(end) = port.next_end().filter(|&end| port.due.is_none_or(|due| end < due)) {
            port.due = Some(end.max(now));
            self.events.push(end.max(now), Event::Port(number));
        }
    }

    fn leave_port(&mut self, now: Time, port: u32) {
        if self.ports[port as usize].due.take_if(|due| *due == now).is_none() {
            return;
        }
        while let Some(number) = self.ports[port as usize].end(now) {
            self.messages[number as usize].ports -= 1;
            if self.messages[number as usize].ports == 0 {
                self.complete(number, now);
            }
        }
        self.schedule_port(now, port);
    }

    /// Has `rank` copy the long message that has been ready for longest. If none is ready, gives the time until which
    /// it has nothing to do, as far as is known.
    pub fn pull_or_rest(&mut self, rank: u32) -> Option<Time> {
        let own = self.rank(rank);
        let due = own.due.take().unwrap_or(Time::INFINITY);
        if due <= own.clock || own.pulls.first() > own.clock {
            return Some(due.min(own.pulls.first()));
        }
        let (_, number) = own.pulls.pop()?;
        let Message { ranks, len, .. } = self.messages[number as usize];
        let (link, own) = (self.link(ranks), self.rank(rank));
        own.clock += link.overhead + len as f64 * link.per_byte;
        let now = own.clock;
        self.complete(number, now);
        None
    }

    /// Has one `end` finish with a message, if it is complete for that end.
    pub fn finish(&mut self, end: usize, number: u32) -> Option<Message> {
        let Message { ranks, complete, .. } = self.messages[number as usize];
        if complete[end] > self.rank(ranks[end]).clock {
            self.rank(ranks[end]).expect(complete[end]);
            return None;
        }
        self.messages[number as usize].holders -= 1;
        let message = self.messages[number as usize];
        self.free_messages.extend((message.holders == 0).then_some(number));
        if end == RECEIVER && message.is_eager() {
            let link = self.link(message.ranks);
            let per_byte =
                if self.level(message.ranks) == Level::Network { COSTS.copy } else { link.per_byte };
            self.rank(message.ranks[end]).clock += link.overhead + message.len as f64 * per_byte;
        }
        Some(message)
    }

    /// Notes that `rank` makes the `change` to its flags now.
    pub fn publish(&mut self, rank: u32, change: u64) {
        let own = self.rank(rank);
        own.changes.truncate(REMEMBERED - 1);
        own.changes.push_front((change, own.clock));
        let now = own.clock;
        while let Some(watcher) = self.rank(rank).watchers.pop() {
            self.wake(watcher, now + self.link([rank, watcher]).latency);
        }
    }

    /// Has the next change that `owner` makes wake `watcher`.
    pub fn watch(&mut self, owner: u32, watcher: u32) {
        self.rank(owner).watchers.push(watcher);
    }

    /// Has `reader` take in `changes` that their owners have made. It fetches all their lines at once.
    pub fn notice(&mut self, reader: u32, changes: impl Iterator<Item = (u32, u64)>) {
        let (mut start, mut overhead, mut lines) = (self.rank(reader).clock, 0.0, 0.0);
        for (owner, change) in changes {
            let link = self.link([owner, reader]);
            let made = self.rank(owner).changes.iter().find(|it| it.0 == change);
            start = made.map_or(start, |it| start.max(it.1 + link.latency));
            (overhead, lines) = (link.overhead.max(overhead), lines + LINE * link.per_byte);
        }
        self.rank(reader).clock = start + overhead + lines;
    }
}
