//! The levels of a communicator: its ranks are split by node, each node's by NUMA node, and those by cache group.
//!
//! A rank knows the node of every other, and the finer places only of those on its own node. So a [`Shape`], on which
//! all members of a team must agree, says less than a [`Layout`], which is one member's view.

use std::collections::HashMap;
use std::ops::Range;

use super::choice::Choices;
use super::shared::MOST_MEMBERS;
use super::{Level, Location};
use crate::Rank;

/// What the levels depend on, besides where ranks are.
#[derive(Clone, Copy)]
pub struct Rules {
    /// The most ranks of a node that are not split further.
    pub flat_limit: usize,
    pub node_aware: bool,
    /// Whether the ranks of a node have collective buffers.
    pub shares: bool,
}

/// What the choice of an algorithm knows of a team.
#[derive(Clone)]
pub struct Shape {
    pub size: usize,
    pub level: Level,
    /// While all members are busy, how many ranks compete for each NIC, or within a node, for each core.
    pub load: f64,
    /// Whether it may have collective buffers.
    pub shares: bool,
    pub parts: Option<Box<Parts>>,
}

/// The teams into which one is split.
#[derive(Clone)]
pub struct Parts {
    /// The largest group.
    pub within: Shape,
    /// One member of each group.
    pub leaders: Shape,
    /// Likewise, while `lanes` such teams work at once. That is the size of the smallest group.
    pub lane: Shape,
    pub lanes: usize,
    /// Whether the members of each group are adjacent.
    pub in_order: bool,
    /// Whether the members are dealt round the groups, one to each in turn.
    pub is_dealt: bool,
}

/// A team's members by group. Groups are numbered in the order of their first members.
pub struct Groups {
    /// Where each group starts among the members, when they are sorted by group, and then their number.
    starts: Vec<u32>,
    /// The members so sorted, and the place of each among them. Both are empty if that is their own order.
    sorted: Vec<u32>,
    places: Vec<u32>,
}

impl Groups {
    fn by(size: usize, key: impl Fn(usize) -> u32) -> Self {
        let (mut numbers, mut starts, mut last) = (HashMap::new(), vec![0], None);
        let group = |member| {
            let (key, count) = (key(member), numbers.len());
            let group = match last {
                Some((same, group)) if same == key => group,
                _ => *numbers.entry(key).or_insert(count),
            };
            last = Some((key, group));
            starts.resize(numbers.len() + 1, 0);
            starts[group + 1] += 1;
            group
        };
        let groups: Vec<usize> = (0..size).map(group).collect();
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        let (mut sorted, mut places) = (Vec::new(), Vec::new());
        if !groups.is_sorted() {
            let mut next = starts.clone();
            (sorted, places) = (vec![0; size], vec![0; size]);
            for (member, &group) in groups.iter().enumerate() {
                (sorted[next[group] as usize], places[member]) = (member as u32, next[group]);
                next[group] += 1;
            }
        }
        Self { starts, sorted, places }
    }

    /// The groups at the widest level that divides `locations`. Where the hardware gives none, ranks of a node that are
    /// too many for one team are cut in runs.
    fn of(locations: &[Location], level: Level, rules: Rules) -> Option<Self> {
        let size = locations.len();
        let groups = match level {
            Level::Network if !rules.node_aware => return None,
            Level::Network => Some(Self::by(size, |member| locations[member].node)),
            Level::Node => Some(Self::by(size, |member| locations[member].numa)),
            Level::Numa => Some(Self::by(size, |member| locations[member].cache)),
            Level::Cache => None,
        };
        groups.filter(|groups| groups.count() < size).or_else(|| {
            let runs = size.div_ceil(rules.flat_limit).min(rules.flat_limit);
            (level != Level::Network && runs > 1)
                .then(|| Self::by(size, |member| (member * runs / size) as u32))
        })
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn in_order(&self) -> bool {
        self.sorted.is_empty()
    }

    fn is_dealt(&self) -> bool {
        let is_in_turn = |group| self.members(group).all(|member| member % self.count() == group);
        !self.in_order() && (0..self.count()).all(is_in_turn)
    }

    /// The places of a group's members, when all are sorted by group.
    pub fn places(&self, group: usize) -> Range<usize> {
        self.starts[group] as usize..self.starts[group + 1] as usize
    }

    /// The member in a place.
    pub fn member(&self, place: usize) -> usize {
        self.sorted.get(place).map_or(place, |&member| member as usize)
    }

    pub fn members(&self, group: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.places(group).map(|place| self.member(place))
    }

    pub fn place(&self, member: usize) -> usize {
        self.places.get(member).map_or(member, |&place| place as usize)
    }

    /// The group of a member, and its number within that.
    pub fn find(&self, member: usize) -> (usize, usize) {
        let place = self.place(member);
        let group = self.starts.partition_point(|&start| start as usize <= place) - 1;
        (group, place - self.starts[group] as usize)
    }

    /// Each group is cut in a run of places for each of `lanes`. The first member of a run is the lane's leader.
    pub fn run(&self, group: usize, lane: usize, lanes: usize) -> Range<usize> {
        let places = self.places(group);
        let start = |lane: usize| places.start + (lane * places.len()).div_ceil(lanes);
        start(lane)..start(lane + 1)
    }
}

fn level_of(locations: &[Location]) -> Level {
    locations.iter().map(|&other| locations[0].level(other)).max().unwrap_or(Level::Cache)
}

impl Shape {
    /// A team that is not split.
    pub fn flat(size: usize, level: Level, load: f64) -> Self {
        Self { size, level, load: load.max(1.0), shares: false, parts: None }
    }

    /// The team of the ranks at `locations`. If they are on one node, each core has `ranks_per_core`.
    pub fn of(locations: &[Location], rules: Rules, ranks_per_core: f64) -> Self {
        Self::with_groups(locations, rules, ranks_per_core).0
    }

    fn sharing(self, rules: Rules) -> Self {
        let is_few = (2..=rules.flat_limit.min(MOST_MEMBERS)).contains(&self.size);
        Self { shares: rules.shares && self.level != Level::Network && is_few, ..self }
    }

    fn with_groups(locations: &[Location], rules: Rules, ranks_per_core: f64) -> (Self, Option<Groups>) {
        let (size, level) = (locations.len(), level_of(locations));
        let whole = |load| Self::flat(size, level, load).sharing(rules);
        let Some(groups) = Groups::of(locations, level, rules) else {
            return (whole(if level == Level::Network { 1.0 } else { ranks_per_core }), None);
        };
        let (count, len) = (groups.count(), |group: &usize| groups.places(*group).len());
        let largest = (0..count).max_by_key(len).unwrap_or(0);
        let lanes = (0..count).map(|group| len(&group)).min().unwrap_or(1);
        let (within, load, load_of_a_lane) = if level == Level::Network {
            // All ranks must assume the same of the nodes that they do not know.
            let guess =
                |member| Location { cache: (member / rules.flat_limit) as u32, ..Location::default() };
            let guesses: Vec<_> = (0..len(&largest)).map(guess).collect();
            (Self::of(&guesses, Rules { shares: true, ..rules }, 1.0), len(&largest) as f64, 1.0)
        } else {
            let known: Vec<_> = groups.members(largest).map(|member| locations[member]).collect();
            let load_of_a_lane = ranks_per_core * count as f64 / size as f64;
            (Self::of(&known, rules, ranks_per_core), ranks_per_core, load_of_a_lane)
        };
        let parts = Parts {
            within,
            leaders: Self::flat(count, level, load_of_a_lane).sharing(rules),
            lane: Self::flat(count, level, load_of_a_lane * lanes as f64),
            lanes,
            in_order: groups.in_order(),
            is_dealt: groups.is_dealt(),
        };
        (Self { parts: Some(Box::new(parts)), ..whole(load) }, Some(groups))
    }
}

/// A team, as one rank sees it.
pub struct Layout {
    /// The rank of each member, unless all ranks are members.
    pub ranks: Option<Box<[Rank]>>,
    /// The member that this rank is, or that leads for it.
    pub me: usize,
    pub shape: Shape,
    pub choices: Choices,
    /// Its number among the teams that may have collective buffers.
    pub seat: Option<usize>,
    pub split: Option<Box<Split>>,
}

/// The teams into which one is split, as one rank sees them.
pub struct Split {
    pub groups: Groups,
    pub within: Layout,
    /// The first member of each group.
    pub leaders: Layout,
    /// The leaders of this rank's lane, the number of that, and how many there are.
    pub lane: Layout,
    pub own_lane: usize,
    pub lanes: usize,
}

/// Makes the layouts of one rank.
pub struct Builder<'a> {
    pub rules: Rules,
    pub ranks_per_core: f64,
    /// Where a rank of this node is.
    pub locate: &'a dyn Fn(Rank) -> Location,
    /// How many teams have been given a seat.
    pub seats: usize,
}

impl Builder<'_> {
    /// A team that is not split, and for which `shape` is all there is to know.
    pub fn flat(&mut self, ranks: Option<Box<[Rank]>>, me: usize, shape: Shape) -> Layout {
        let seat = shape.shares.then_some(self.seats);
        self.seats += usize::from(shape.shares);
        Layout { ranks, me, shape, choices: Choices::default(), seat, split: None }
    }

    /// The whole group, whose ranks are on these `nodes`.
    pub fn whole(&mut self, nodes: &[u32], me: usize) -> Layout {
        if nodes.iter().all(|&node| node == nodes[me]) {
            return self.on_node(None, nodes.len(), me);
        }
        let locations: Vec<_> = nodes.iter().map(|&node| Location { node, ..Location::default() }).collect();
        self.team(None, &locations, me)
    }

    fn on_node(&mut self, ranks: Option<Box<[Rank]>>, size: usize, me: usize) -> Layout {
        let rank = |member: usize| ranks.as_ref().map_or(Rank::from(member), |ranks| ranks[member]);
        let locations: Vec<_> =
            (0..size).map(|member| Location { node: 0, ..(self.locate)(rank(member)) }).collect();
        self.team(ranks, &locations, me)
    }

    fn team(&mut self, ranks: Option<Box<[Rank]>>, locations: &[Location], me: usize) -> Layout {
        let (shape, groups) = Shape::with_groups(locations, self.rules, self.ranks_per_core);
        let split = groups.zip(shape.parts.as_deref()).map(|(groups, parts)| {
            let rank = |member: usize| ranks.as_ref().map_or(Rank::from(member), |ranks| ranks[member]);
            let (group, number) = groups.find(me);
            let size = groups.places(group).len();
            let leaders = |lane: usize| {
                let leader = |group| rank(groups.member(groups.run(group, lane, parts.lanes).start));
                Some((0..groups.count()).map(leader).collect())
            };
            let own_lane = number * parts.lanes / size;
            Box::new(Split {
                within: self.on_node(Some(groups.members(group).map(rank).collect()), size, number),
                leaders: self.flat(leaders(0), group, parts.leaders.clone()),
                lane: self.flat(leaders(own_lane), group, parts.lane.clone()),
                own_lane,
                lanes: parts.lanes,
                groups,
            })
        });
        Layout { split, ..self.flat(ranks, me, shape) }
    }
}
