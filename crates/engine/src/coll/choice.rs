//! Choosing an algorithm: each collective offers those that apply, with their costs, and the cheapest is taken.
//!
//! A choice rests only on what all members know alike: the team's [shape](super::layout::Shape), the settings, and the
//! length to within a factor of two. A team makes it once for each.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::cost::Model;
use super::layout::Parts;
use super::settings::Algorithm;
use super::team::Team;
use super::{
    allgather, allreduce, alltoall, barrier, bcast, gather, reduce, reduce_scatter, scan, scatter, shared,
};

/// A collective with its own algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    /// The neighbourhood collectives, for which there is nothing to choose.
    Neighbours,
}

impl Kind {
    pub const WITH_CHOICE: [Self; 10] = [
        Self::Barrier,
        Self::Bcast,
        Self::Reduce,
        Self::Allreduce,
        Self::ReduceScatter,
        Self::Scan,
        Self::Gather,
        Self::Scatter,
        Self::Allgather,
        Self::Alltoall,
    ];

    /// As in the name of its setting.
    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Bcast => "bcast",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce_scatter",
            Self::Scan => "scan",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Allgather => "allgather",
            Self::Alltoall => "alltoall",
            Self::Neighbours => "neighbours",
        }
    }

    pub fn is_reduction(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter | Self::Scan)
    }
}

/// What rules out some of a collective's algorithms.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    Plain,
    /// A reduction whose operation does not commute.
    Ordered,
    /// Ranks do not know the lengths of each other's blocks.
    Uneven,
}

/// What a team does for an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    /// What it does if it has collective buffers, unless that is the same: `flat`, or a reduction's `pairwise`.
    pub shared: Option<Algorithm>,
    /// What it does with messages.
    pub algorithm: Algorithm,
    /// The algorithm's radix, or its number of segments, as a power of two.
    pub bits: u8,
}

impl Choice {
    /// It is never 0.
    fn encode(self) -> u16 {
        let shared = self.shared.map_or(0, |shared| 1 + u16::from(shared == Algorithm::Pairwise));
        1 << 15 | u16::from(self.bits) << 8 | (self.algorithm as u16) << 4 | shared
    }

    #[inline(always)]
    fn decode(code: u16) -> Self {
        let shared = match code & 3 {
            0 => None,
            1 => Some(Algorithm::Flat),
            _ => Some(Algorithm::Pairwise),
        };
        Self {
            shared,
            algorithm: Algorithm::numbered(usize::from(code >> 4 & 15)),
            bits: (code >> 8 & 15) as u8,
        }
    }
}

/// The alternate form gives the number of segments too.
impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, number) = (self.algorithm.name(), 1 << self.bits);
        match (self.shared, self.algorithm) {
            (Some(Algorithm::Flat), _) => f.write_str("shared"),
            (Some(shared), _) => write!(f, "shared, {}", shared.name()),
            (_, Algorithm::Levels | Algorithm::Lanes | Algorithm::Chain) if number > 1 => {
                if f.alternate() {
                    write!(f, "{name} in {number} segments")
                } else {
                    write!(f, "{name} in segments")
                }
            }
            _ if number > 2 => write!(f, "{name} of radix {number}"),
            _ => f.write_str(name),
        }
    }
}

/// The algorithms that apply to one operation, with their costs.
pub struct Offers<'a> {
    pub model: Model<'a>,
    kind: Kind,
    /// The cheapest of each algorithm, with its bits.
    messages: [Option<(u8, f64)>; Algorithm::COUNT],
    shared: Option<(Algorithm, f64)>,
}

impl<'a> Offers<'a> {
    /// The cost of an algorithm that is to be used only when a setting asks for it.
    pub const IF_FORCED: f64 = 1e30;

    /// `bytes` is the whole length for broadcasts and reductions, and otherwise that of one block.
    pub fn of(model: Model<'a>, kind: Kind, bytes: f64) -> Self {
        let mut offers = Self { model, kind, messages: [None; Algorithm::COUNT], shared: None };
        let offer = match kind {
            Kind::Barrier | Kind::Neighbours => barrier::offer,
            Kind::Bcast => bcast::offer,
            Kind::Reduce => reduce::offer,
            Kind::Allreduce => allreduce::offer,
            Kind::ReduceScatter => reduce_scatter::offer,
            Kind::Scan => scan::offer,
            Kind::Gather => gather::offer,
            Kind::Scatter => scatter::offer,
            Kind::Allgather => allgather::offer,
            Kind::Alltoall => alltoall::offer,
        };
        offer(&mut offers, bytes);
        if bytes * model.size() > shared::LONGEST as f64 {
            offers.shared = None;
        }
        offers
    }

    pub fn add(&mut self, algorithm: Algorithm, cost: f64) {
        self.add_with(algorithm, (0, cost));
    }

    /// Adds an algorithm with the bits of its radix or segments.
    pub fn add_with(&mut self, algorithm: Algorithm, (bits, cost): (u8, f64)) {
        let best = &mut self.messages[algorithm as usize];
        if best.is_none_or(|best| cost < best.1) {
            *best = Some((bits, cost));
        }
    }

    /// Adds an algorithm with each radix.
    pub fn add_radices(&mut self, algorithm: Algorithm, cost: impl Fn(u8) -> f64) {
        self.model.radices().for_each(|bits| self.add_with(algorithm, (bits, cost(bits))));
    }

    /// The team's parts with each algorithm that works in them, and its number of lanes.
    fn levels(&self) -> impl Iterator<Item = (&'a Parts, Algorithm, f64)> + use<'a> {
        let ways = |parts: &'a Parts| {
            let lanes = (parts.lanes > 1).then_some((parts, Algorithm::Lanes, parts.lanes as f64));
            std::iter::once((parts, Algorithm::Levels, 1.0)).chain(lanes)
        };
        self.model.parts().into_iter().flat_map(ways)
    }

    /// Adds `levels` and `lanes` as pipelines. `stages` takes the lanes and the length of a segment.
    pub fn add_levels(&mut self, n: f64, stages: fn(&Model<'_>, &Parts, f64, f64) -> (f64, f64)) {
        let model = self.model;
        for (parts, algorithm, lanes) in self.levels() {
            let stages = |segment| {
                let (within, across) = stages(&model, parts, lanes, segment);
                (within + model.sharing_out(lanes), across)
            };
            self.add_with(algorithm, model.pipeline(n, stages));
        }
    }

    /// Adds `levels` and `lanes`. `cost` takes the lanes and the length.
    pub fn add_unsegmented_levels(&mut self, n: f64, cost: fn(&Model<'_>, &Parts, f64, f64) -> f64) {
        for (parts, algorithm, lanes) in self.levels() {
            self.add(algorithm, cost(&self.model, parts, lanes, n) + self.model.sharing_out(lanes));
        }
    }

    /// Adds `flat` or `pairwise` on collective buffers.
    pub fn add_shared(&mut self, algorithm: Algorithm, cost: f64) {
        if self.model.shape.shares && self.shared.is_none_or(|best| cost < best.1) {
            self.shared = Some((algorithm, cost));
        }
    }

    /// The first of the cheapest that `is_allowed`.
    fn cheapest(&self, is_allowed: impl Fn(Algorithm) -> bool) -> Option<(Choice, f64)> {
        let offers = self.messages.iter().enumerate().filter_map(|(number, offer)| {
            offer.map(|(bits, cost)| {
                (Choice { shared: None, algorithm: Algorithm::numbered(number), bits }, cost)
            })
        });
        offers.filter(|offer| is_allowed(offer.0.algorithm)).min_by(|one, other| one.1.total_cmp(&other.1))
    }

    fn through_buffers(&self) -> Option<(Choice, f64)> {
        let (shared, cost) = self.shared?;
        // A reduction must give the same bits whether or not the team gets buffers.
        let has_same_order =
            |algorithm| matches!(algorithm, Algorithm::Flat | Algorithm::Pairwise | Algorithm::Chain);
        let (otherwise, _) =
            self.cheapest(|algorithm| !self.kind.is_reduction() || has_same_order(algorithm))?;
        Some((Choice { shared: Some(shared), ..otherwise }, cost))
    }

    /// The algorithm that the settings force, if it applies. Across nodes, one that is not made of levels is used in
    /// each level of the collectives that combine or copy there.
    fn forced(&self) -> Option<(Choice, f64)> {
        let forced = self.model.tuning.forced[self.kind as usize]?;
        let combines = matches!(
            self.kind,
            Kind::Barrier | Kind::Bcast | Kind::Reduce | Kind::Allreduce | Kind::Allgather
        );
        let levels = || self.cheapest(|algorithm| algorithm == Algorithm::Levels);
        match forced {
            Algorithm::Shared => self.through_buffers(),
            Algorithm::Levels | Algorithm::Lanes | Algorithm::Striped => {
                self.cheapest(|algorithm| algorithm == forced).or_else(levels)
            }
            _ if combines
                && !self.model.is_on_node()
                && let Some(levels) = levels() =>
            {
                Some(levels)
            }
            _ => self.cheapest(|algorithm| algorithm == forced),
        }
    }

    pub fn best(&self) -> (Choice, f64) {
        self.forced().unwrap_or_else(|| {
            let messages = self.cheapest(|_| true).expect("some algorithm applies to every team");
            self.through_buffers().filter(|shared| shared.1 <= messages.1).unwrap_or(messages)
        })
    }
}

/// Lengths are in classes: up to 1 byte, up to 2, up to 4, and so on.
pub const CLASSES: usize = 41;

/// The choice for lengths of one class.
pub fn choose(model: Model<'_>, kind: Kind, class: usize) -> Choice {
    Offers::of(model, kind, (1u64 << class) as f64).best().0
}

/// The choices that a team has made, for each collective's plain variant and its other one.
#[derive(Default)]
pub struct Choices([[OnceLock<Box<[AtomicU16; CLASSES]>>; 2]; Kind::WITH_CHOICE.len()]);

impl Team<'_> {
    /// What to do for an operation on `len` bytes, as [`Offers::of`] counts them.
    #[inline(always)]
    pub fn choose(&self, kind: Kind, variant: Variant, len: usize) -> Choice {
        let class = ((usize::BITS - len.saturating_sub(1).leading_zeros()) as usize).min(CLASSES - 1);
        let made = self.layout.choices.0[kind as usize][usize::from(variant != Variant::Plain)].get();
        Choice::decode(match made.map_or(0, |made| made[class].load(Relaxed)) {
            0 => self.choose_anew(kind, variant, class),
            code => code,
        })
    }

    #[cold]
    fn choose_anew(&self, kind: Kind, variant: Variant, class: usize) -> u16 {
        let (plan, shape) = (self.call.plan, &self.layout.shape);
        let choice = choose(Model { shape, variant, costs: &plan.costs, tuning: &plan.tuning }, kind, class);
        tutti_params::verbose!(
            Algorithm,
            "{}",
            super::explain::describe(shape, kind, variant, class, choice)
        );
        let made = &self.layout.choices.0[kind as usize][usize::from(variant != Variant::Plain)];
        made.get_or_init(|| Box::new([const { AtomicU16::new(0) }; CLASSES]))[class]
            .store(choice.encode(), Relaxed);
        choice.encode()
    }
}
