//! Goes through all journals in an order in which the job could have run, and keeps each rank's [`Clock`].
//!
//! A receive follows its send, and a synchronous send the posting of its receive. A collective call is taken to follow
//! all members' calls unless the run shows otherwise, which can only hide a race, and never make one up.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::RangeInclusive;

use tutti_evidence::Fault;
use tutti_evidence::journal::{Event, Handshake};

use super::FindingSink;
use super::accesses::Accesses;
use super::clock::Clock;
use super::collectives::CollectiveId;
use super::matching::{Receive, Send};
use super::wildcards::{Match, Wildcards};

/// Past this many events of one rank that wait for another's, the order is given up.
const MOST_QUEUED: usize = 1 << 19;

/// A rank, and a place in its journal.
type Place = (u32, u64);
/// The receiver, the context, the sender, the tag, and the sender's place.
type SendKey = (u32, [u8; 16], u32, u32, u64);
/// The window, the rank that notifies, the one that waits, and whether that opens an epoch.
type Channel = ([u8; 16], u32, u32, bool);

fn key_of(send: &Send) -> SendKey {
    (send.to, send.scope.context, send.from, send.tag, send.place)
}

fn sends_with(to: u32, context: [u8; 16], from: u32, tag: u32) -> RangeInclusive<SendKey> {
    (to, context, from, tag, 0)..=(to, context, from, tag, u64::MAX)
}

#[derive(Default)]
struct Timeline {
    /// The events that have not been reached, with their places.
    queue: VecDeque<(u64, Event)>,
    clock: Clock,
}

/// A receive that has been posted.
struct Post {
    wanted: (Option<u32>, Option<u32>),
    clock: Clock,
    /// Whether it is complete, and is kept only for a synchronous send.
    is_complete: bool,
}

struct Gathering {
    /// The members whose calls are in a queue.
    queued: Vec<u32>,
    uncalled: u32,
    /// How many members have yet to leave it.
    remaining: u32,
    clock: Clock,
}

#[derive(Default)]
pub struct Ordering {
    timelines: BTreeMap<u32, Timeline>,
    /// The sends that no receive has completed. Those that are still in a queue have no clock.
    sends: BTreeMap<SendKey, Option<Clock>>,
    /// The sends that are not complete, and whether they are synchronous.
    open_sends: HashMap<Place, (SendKey, bool)>,
    posts: HashMap<Place, Post>,
    /// The send of each receive, and the receive of each synchronous send.
    senders: HashMap<Place, Send>,
    receivers: HashMap<Place, Place>,
    gatherings: HashMap<CollectiveId, Gathering>,
    /// Notifications that nobody has waited for, with their assertion and site. Those in a queue have no clock.
    channels: HashMap<Channel, VecDeque<(Option<Clock>, bool, u32)>>,
    wildcards: Wildcards,
    accesses: Accesses,
    /// Whether some message cannot be followed, so that no race can be proved from there on.
    is_lost: bool,
}

impl Ordering {
    pub fn give_up(&mut self) {
        let accesses = std::mem::take(&mut self.accesses);
        *self = Self { is_lost: true, accesses, ..Self::default() };
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub fn push(&mut self, rank: u32, place: u64, event: Event) {
        if self.is_lost {
            return;
        }
        let mut gather = |id, members| {
            let new = || Gathering {
                queued: Vec::new(),
                uncalled: members,
                remaining: members,
                clock: Clock::new(u32::MAX),
            };
            let gathering = self.gatherings.entry(id).or_insert_with(new);
            gathering.queued.push(rank);
            gathering.uncalled = gathering.uncalled.saturating_sub(1);
        };
        let timeline = self
            .timelines
            .entry(rank)
            .or_insert_with(|| Timeline { clock: Clock::new(rank), ..Timeline::default() });
        match &event {
            Event::Collective { call } => {
                let (context, number, members) = (call.scope.context, call.number, call.members);
                gather((context, number), members);
                timeline.queue.push_back((place, Event::CollectiveStarted { context, number, members }));
                timeline
                    .queue
                    .extend(call.is_blocking.then_some((place, Event::CollectiveEnded { context, number })));
                return;
            }
            &Event::CollectiveStarted { context, number, members } => gather((context, number), members),
            &Event::Send { scope, to, tag, .. } => {
                _ = self.sends.insert((to, scope.context, rank, tag, place), None)
            }
            Event::Notify { handshake: Handshake { context, peers, opens, unchecked, site } } => {
                for &peer in peers {
                    self.channels
                        .entry((*context, rank, peer, *opens))
                        .or_default()
                        .push_back((None, *unchecked, *site));
                }
            }
            _ => {}
        }
        timeline.queue.push_back((place, event));
        if timeline.queue.len() > MOST_QUEUED {
            self.give_up();
        }
    }

    pub fn pair(&mut self, send: &Send, receive: &Receive) {
        if !self.is_lost {
            self.receivers
                .extend(send.synchronous.then_some(((send.from, send.place), (receive.rank, receive.place))));
            self.senders.insert((receive.rank, receive.place), send.clone());
        }
    }

    /// The ranks whose queued events the next event of `rank` must follow. There is no answer while journals lack some.
    fn awaited(&self, rank: u32) -> Option<Vec<u32>> {
        let unless = |is_reached: bool, peer| Vec::from_iter((!is_reached).then_some(peer));
        Some(match &self.timelines.get(&rank)?.queue.front()?.1 {
            Event::Received { completion, .. } => {
                let send = self.senders.get(&(rank, completion.begun))?;
                unless(self.sends.get(&key_of(send)).is_none_or(Option::is_some), send.from)
            }
            Event::Sent { completion }
                if self.open_sends.get(&(rank, completion.begun)).is_some_and(|it| it.1) =>
            {
                let receive = self.receivers.get(&(rank, completion.begun))?;
                unless(self.posts.contains_key(receive), receive.0)
            }
            &Event::Probed { context, from, tag, .. } => {
                unless(self.sends.range(sends_with(rank, context, from, tag)).next()?.1.is_some(), from)
            }
            &Event::CollectiveEnded { context, number } => match self.gatherings.get(&(context, number)) {
                Some(gathering) if gathering.uncalled > 0 => return None,
                gathering => gathering.map(|it| it.queued.clone()).unwrap_or_default(),
            },
            Event::Await { handshake: Handshake { context, peers, opens, .. } } => {
                let first =
                    |&peer| Some((peer, self.channels.get(&(*context, peer, rank, *opens))?.front()?));
                let firsts: Vec<_> = peers.iter().map(first).collect::<Option<_>>()?;
                firsts.into_iter().filter(|(_, first)| first.0.is_none()).map(|(peer, _)| peer).collect()
            }
            _ => Vec::new(),
        })
    }

    /// The receive that `clock`'s rank posted at `begun` and at `site` is complete.
    fn receive(&mut self, sink: &mut FindingSink, clock: &mut Clock, begun: u64, site: u32) -> Option<()> {
        let send = self.senders.remove(&(clock.rank, begun))?;
        let post = self.posts.get_mut(&(clock.rank, begun))?;
        let wanted = post.wanted;
        post.is_complete = true;
        if !(send.synchronous && self.open_sends.contains_key(&(send.from, send.place))) {
            self.posts.remove(&(clock.rank, begun));
        }
        let sent = self.sends.remove(&key_of(&send))??;
        clock.join(&sent);
        let (context, from) = (send.scope.context, send.from);
        self.wildcards.add(
            sink,
            clock,
            context,
            Match { posted: begun, completed: clock.place, wanted, from, site, send: Some((send, sent)) },
        );
        Some(())
    }

    fn wait_for_group(&mut self, sink: &mut FindingSink, clock: &mut Clock, wait: &Handshake) {
        for &peer in &wait.peers {
            let channel = self.channels.get_mut(&(wait.context, peer, clock.rank, wait.opens));
            let Some((notified, unchecked, site)) = channel.and_then(VecDeque::pop_front) else { continue };
            let with =
                |unchecked| if unchecked { "with MPI_MODE_NOCHECK" } else { "without MPI_MODE_NOCHECK" };
            let is_early = wait.unchecked
                && !notified.as_ref().is_some_and(|it| clock.follows(it) || self.accesses.has_signalled(it));
            if unchecked != wait.unchecked || is_early {
                let late = if unchecked == wait.unchecked {
                    ", which need not have been called by then"
                } else {
                    ""
                };
                let sides = vec![
                    sink.side(clock.rank, wait.site, with(wait.unchecked)),
                    sink.side(peer, site, &format!("{}{late}", with(unchecked))),
                ];
                sink.findings.add(Fault::FalseAssertion, sides);
            }
            notified.inspect(|notified| clock.join(notified));
        }
    }

    /// Takes the next event of `rank`, which follows those of its partners that have been reached.
    fn step(&mut self, sink: &mut FindingSink, rank: u32) -> Option<()> {
        let timeline = self.timelines.get_mut(&rank)?;
        let (place, event) = timeline.queue.pop_front()?;
        let mut clock = std::mem::take(&mut timeline.clock);
        clock.place = place;
        match event {
            Event::Send { scope, to, tag, synchronous, .. } => {
                let key = (to, scope.context, rank, tag, place);
                self.sends.insert(key, Some(clock.clone()));
                self.open_sends.insert((rank, place), (key, synchronous));
            }
            Event::Receive { context, from, tag } => {
                from.is_none().then(|| self.wildcards.expect(rank, context));
                self.posts.insert(
                    (rank, place),
                    Post { wanted: (from, tag), clock: clock.clone(), is_complete: false },
                );
            }
            Event::Sent { completion } => {
                self.open_sends.remove(&(rank, completion.begun));
                if let Some(receive) = self.receivers.remove(&(rank, completion.begun))
                    && let Some(post) = self.posts.get(&receive)
                {
                    clock.join(&post.clock);
                    post.is_complete.then(|| self.posts.remove(&receive));
                }
            }
            Event::Received { completion, site, .. } => {
                _ = self.receive(sink, &mut clock, completion.begun, site)
            }
            Event::Void { begun } => {
                self.posts.remove(&(rank, begun));
                self.open_sends.remove(&(rank, begun)).map(|(key, _)| self.sends.remove(&key));
            }
            Event::Probed { context, from, tag, wanted, site, .. } => {
                // Earlier ones may belong to receives that are posted.
                let sent =
                    self.sends.range(sends_with(rank, context, from, tag)).rev().find_map(|it| it.1.as_ref());
                sent.inspect(|sent| clock.join(sent));
                wanted.0.is_none().then(|| self.wildcards.expect(rank, context));
                self.wildcards.add(
                    sink,
                    &mut clock,
                    context,
                    Match { posted: place, completed: place, wanted, from, site, send: None },
                );
            }
            Event::CollectiveStarted { context, number, .. } => {
                if let Some(gathering) = self.gatherings.get_mut(&(context, number)) {
                    gathering
                        .queued
                        .iter()
                        .position(|&it| it == rank)
                        .map(|index| gathering.queued.swap_remove(index));
                    gathering.clock.join(&clock);
                }
            }
            Event::CollectiveEnded { context, number } => {
                self.accesses.leave_collective(rank);
                if let Some(gathering) = self.gatherings.get_mut(&(context, number)) {
                    clock.join(&gathering.clock);
                    gathering.remaining = gathering.remaining.saturating_sub(1);
                    (gathering.remaining == 0).then(|| self.gatherings.remove(&(context, number)));
                }
            }
            Event::Notify { handshake: Handshake { context, peers, opens, .. } } => {
                clock.mark();
                for peer in peers {
                    let channel = self.channels.get_mut(&(context, rank, peer, opens));
                    channel
                        .and_then(|it| it.iter_mut().find(|it| it.0.is_none()))
                        .into_iter()
                        .for_each(|it| it.0 = Some(clock.clone()));
                }
            }
            Event::Await { handshake } => self.wait_for_group(sink, &mut clock, &handshake),
            event => self.accesses.read(&mut clock, event),
        }
        self.timelines.get_mut(&rank).map(|timeline| timeline.clock = clock)
    }

    /// Takes every event that the journals so far allow.
    pub fn advance(&mut self, sink: &mut FindingSink) {
        loop {
            let ranks: Vec<_> =
                self.timelines.iter().filter(|it| !it.1.queue.is_empty()).map(|it| *it.0).collect();
            let mut moved = false;
            for &rank in &ranks {
                while self.awaited(rank).is_some_and(|ranks| ranks.is_empty()) {
                    self.step(sink, rank);
                    moved = true;
                }
            }
            if moved {
                continue;
            }
            let Some(cycle) = crate::cycle::find(ranks, |rank| self.awaited(rank).unwrap_or_default()) else {
                return;
            };
            // The run shows that a call which was taken to wait did not.
            let is_assumed = |rank: &&u32| {
                !matches!(self.timelines[rank].queue[0].1, Event::Received { .. } | Event::Probed { .. })
            };
            let rank = *cycle.iter().find(is_assumed).unwrap_or(&cycle[0]);
            self.step(sink, rank);
        }
    }

    /// Draws the last conclusions. `unreceived` are the sends that no receive has taken.
    pub fn conclude(&mut self, sink: &mut FindingSink, unreceived: &[&Send]) {
        for &send in unreceived {
            if let Some(Some(sent)) = self.sends.get(&key_of(send)) {
                self.wildcards.add_unreceived(sink, send, sent);
            }
        }
        self.accesses.conclude(sink);
    }
}
