//! Runs the job again on paper, on an MPI that buffers no send and synchronises in every collective.
//!
//! Each rank is held at its first step whose partner has not begun. If ranks are held in a cycle, the real run got
//! through only because Tutti was more generous. The program might then have made other choices, though, so a cycle is
//! reported only if no wildcard, probe or test has a part in it.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use tutti_evidence::Fault;
use tutti_evidence::journal::Collective;

use super::FindingSink;
use super::collectives::CollectiveId;
use super::findings::Side;
use super::matching::{Receive, Send};

/// A rank is let past a step whose partner is still unknown after this many more, which bounds the memory.
const MOST_STEPS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub enum Need {
    /// The receive for the send that was begun there. An MPI may do without it if it `is_optional`.
    Receiver { begun: u64, is_optional: bool },
    /// The send for the receive that was begun there.
    Sender { begun: u64 },
    /// The calls of all other members.
    Members(CollectiveId),
}

/// Something that a rank waited for.
#[derive(Clone, Copy)]
pub struct Step {
    pub place: u64,
    pub site: u32,
    pub need: Need,
    /// Whether the rank would wait for just this, whatever else had arrived.
    pub is_certain: bool,
}

#[derive(Default)]
struct Actor {
    steps: VecDeque<Step>,
    /// Its open receives from any source.
    wildcards: HashSet<u64>,
    /// Whether it has probed, and not received since.
    has_chosen: bool,
    /// Whether its threads leave it no one order.
    is_excused: bool,
}

struct OpenCollective {
    /// The rank and place of each call so far, but for those that are known to have been reached.
    ahead: Vec<(u32, u64)>,
    uncalled: u32,
    /// How many members have yet to get past it.
    remaining: u32,
    name: u32,
}

#[derive(Default)]
pub struct Replay {
    actors: BTreeMap<u32, Actor>,
    /// By the rank and place at which an operation was begun: those of its partner, and the send of the two.
    partners: HashMap<(u32, u64), ((u32, u64), Send)>,
    open_collectives: HashMap<CollectiveId, OpenCollective>,
}

impl Step {
    fn is_optional(&self) -> bool {
        matches!(self.need, Need::Receiver { is_optional: true, .. } | Need::Members(_))
    }
}

impl Replay {
    fn actor(&mut self, rank: u32) -> &mut Actor {
        self.actors.entry(rank).or_default()
    }

    pub fn stop_awaiting(&mut self, rank: u32) {
        self.actor(rank).is_excused = true;
    }

    pub fn choose(&mut self, rank: u32) {
        self.actor(rank).has_chosen = true;
    }

    pub fn post(&mut self, rank: u32, place: u64, is_wildcard: bool) {
        self.actor(rank).wildcards.extend(is_wildcard.then_some(place));
    }

    /// Ends the receive that was posted at `place`.
    pub fn settle(&mut self, rank: u32, place: u64) {
        let actor = self.actor(rank);
        actor.wildcards.remove(&place);
        actor.has_chosen = false;
    }

    pub fn push(&mut self, rank: u32, step: Step) {
        let actor = self.actor(rank);
        let is_certain = step.is_certain && actor.wildcards.is_empty() && !actor.has_chosen;
        actor.steps.push_back(Step { is_certain, ..step });
    }

    pub fn add_call(&mut self, rank: u32, place: u64, call: &Collective) {
        if call.may_synchronize {
            let collective_id = (call.scope.context, call.number);
            let new = || OpenCollective {
                ahead: Vec::new(),
                uncalled: call.members,
                remaining: call.members,
                name: call.scope.name,
            };
            let collective = self.open_collectives.entry(collective_id).or_insert_with(new);
            collective.ahead.push((rank, place));
            collective.uncalled -= 1;
            self.push(
                rank,
                Step { place, site: call.site, need: Need::Members(collective_id), is_certain: true },
            );
        }
    }

    pub fn pair(&mut self, send: Send, receive: &Receive) {
        let (sender, receiver) = ((send.from, send.place), (receive.rank, receive.place));
        self.partners.extend(send.is_awaited.then(|| (sender, (receiver, send.clone()))));
        self.partners.insert(receiver, (sender, send));
    }

    fn is_reached(actors: &BTreeMap<u32, Actor>, (rank, place): (u32, u64)) -> bool {
        actors.get(&rank).and_then(|actor| actor.steps.front()).is_none_or(|step| step.place >= place)
    }

    /// Whether the first step of `rank` can be taken.
    fn is_free(&mut self, rank: u32) -> bool {
        let Self { actors, partners, open_collectives } = self;
        let actor = &actors[&rank];
        match actor.steps.front().map(|step| step.need) {
            None => false,
            _ if actor.is_excused || actor.steps.len() > MOST_STEPS => true,
            Some(Need::Receiver { begun, .. } | Need::Sender { begun }) => {
                partners.get(&(rank, begun)).is_some_and(|&(partner, _)| Self::is_reached(actors, partner))
            }
            Some(Need::Members(collective_id)) => {
                open_collectives.get_mut(&collective_id).is_none_or(|collective| {
                    while collective.ahead.pop_if(|call| Self::is_reached(actors, *call)).is_some() {}
                    collective.ahead.is_empty() && collective.uncalled == 0
                })
            }
        }
    }

    fn take_step(&mut self, rank: u32) {
        match self.actor(rank).steps.pop_front().map(|step| step.need) {
            Some(Need::Receiver { begun, .. } | Need::Sender { begun }) => {
                _ = self.partners.remove(&(rank, begun))
            }
            Some(Need::Members(collective_id)) => {
                let is_over = |collective: &mut OpenCollective| {
                    collective.remaining -= 1;
                    collective.remaining == 0
                };
                if self.open_collectives.get_mut(&collective_id).is_some_and(is_over) {
                    self.open_collectives.remove(&collective_id);
                }
            }
            None => {}
        }
    }

    /// The ranks that are known to hold up `rank`.
    fn awaited(&self, rank: u32) -> Vec<u32> {
        let calls = match self.actors.get(&rank).and_then(|actor| actor.steps.front()).map(|step| step.need) {
            Some(Need::Receiver { begun, .. } | Need::Sender { begun }) => {
                Vec::from_iter(self.partners.get(&(rank, begun)).map(|it| it.0))
            }
            Some(Need::Members(collective_id)) => {
                self.open_collectives.get(&collective_id).map(|it| it.ahead.clone()).unwrap_or_default()
            }
            None => Vec::new(),
        };
        let mut ranks: Vec<_> = calls
            .into_iter()
            .filter(|&call| !Self::is_reached(&self.actors, call))
            .map(|call| call.0)
            .collect();
        ranks.sort_unstable();
        ranks
    }

    fn side(&self, sink: &FindingSink, rank: u32, step: &Step) -> Side {
        let detail = match step.need {
            Need::Receiver { begun, .. } | Need::Sender { begun } => {
                let ((peer, _), send) = &self.partners[&(rank, begun)];
                let way = if matches!(step.need, Need::Sender { .. }) { "from" } else { "to" };
                format!("{way} rank {peer}, tag {}, on {}", send.tag, sink.name_table.text(send.scope.name))
            }
            Need::Members(collective_id) => {
                format!("on {}", sink.name_table.text(self.open_collectives[&collective_id].name))
            }
        };
        sink.side(rank, step.site, &detail)
    }

    /// Takes every step that the journals so far allow.
    pub fn advance(&mut self, sink: &mut FindingSink) {
        let ranks: Vec<_> = self.actors.keys().copied().collect();
        loop {
            let mut moved = false;
            for &rank in &ranks {
                while self.is_free(rank) {
                    self.take_step(rank);
                    moved = true;
                }
            }
            if moved {
                continue;
            }
            let Some(mut cycle) = crate::cycle::find(ranks.iter().copied(), |rank| self.awaited(rank)) else {
                return;
            };
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index]);
            cycle.rotate_left(lowest.unwrap_or(0));
            let steps: Vec<_> = cycle.iter().map(|&rank| (rank, self.actors[&rank].steps[0])).collect();
            let optional: Vec<_> =
                steps.iter().filter(|(_, step)| step.is_optional()).map(|it| it.0).collect();
            if !optional.is_empty() && steps.iter().all(|(_, step)| step.is_certain) {
                let sides = steps.iter().map(|(rank, step)| self.side(sink, *rank, step)).collect();
                sink.findings.add(Fault::Buffering, sides);
            }
            // Go on as the real run did.
            if optional.is_empty() { cycle } else { optional }
                .into_iter()
                .for_each(|rank| self.take_step(rank));
        }
    }
}
