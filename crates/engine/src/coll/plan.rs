//! What a communicator works out at its first collective, and shares with its duplicates.

use super::layout::{Builder, Layout, Rules, Shape};
use super::settings::Tuning;
use super::{Costs, Level};
use crate::{Comm, Rank};

pub struct Plan {
    pub tuning: Tuning,
    pub costs: Costs,
    /// This process's own group.
    pub layout: Layout,
    /// For reductions that must not depend on where ranks are: the group as if each had a node of its own.
    pub unplaced: Option<Box<Self>>,
    /// How many of its teams may have collective buffers.
    pub seats: usize,
    /// Whether nonblocking operations use those too. They must then take turns, which across nodes would cost more than
    /// it saves.
    pub shares_nonblocking: bool,
}

impl Plan {
    #[cold]
    pub fn of(comm: &Comm) -> Self {
        let mut plan = Self::new(comm, true);
        plan.unplaced = plan.tuning.reproducible.then(|| Box::new(Self::new(comm, false)));
        plan
    }

    fn new(comm: &Comm, is_placed: bool) -> Self {
        let (engine, members, me) = (comm.engine(), comm.group().members(), comm.rank().index());
        let (tuning, machine) = (Tuning::read(engine.registry()), engine.machine());
        let shares = engine.shards[comm.shard_number].lock().has_coll_area();
        let mut builder = Builder {
            rules: Rules { flat_limit: tuning.flat_limit, node_aware: tuning.node_aware, shares },
            ranks_per_core: machine.ranks_per_core,
            locate: &|rank: Rank| {
                if members.len() > 2 { (machine.locate)(members[rank.index()]) } else { Default::default() }
            },
            seats: 0,
        };
        // Each job numbers its nodes in its own way, and knows nothing of where another's ranks are.
        let nodes = members.iter().map(|&peer| engine.directory().node(peer)).collect::<Option<Vec<_>>>();
        let (layout, costs) = match nodes.filter(|_| is_placed) {
            Some(nodes) => (builder.whole(&nodes, me), machine.costs),
            None => (builder.flat(None, me, Shape::flat(members.len(), Level::Network, 1.0)), Costs::CLUSTER),
        };
        let (seats, is_on_node) = (builder.seats, layout.shape.level != Level::Network);
        let shares_nonblocking = shares && is_on_node && members.len() > 1 && comm.remote_group().is_none();
        Self { tuning, costs, layout, unplaced: None, seats, shares_nonblocking }
    }
}
