//! At 1,024 ranks: the results are right, and the busiest rank's messages grow as each algorithm's cost says.

use tutti_mpi_engine::Comm;
use tutti_mpi_engine::sim::Simulation;
use tutti_transport::Limits;

use crate::algorithms::forced;
use crate::model::{Case, Trial};

const RANKS: usize = 1024;
const LOG: u64 = 10;
const CASE: Case = Case { count: 1, root: 5, in_place: false, irregular: false, gaps: false };

/// How many messages this rank has sent, in all or only to other nodes.
fn sent(world: &Comm, only_away: bool) -> u64 {
    let (directory, statistics) = (world.engine().directory(), world.engine().statistics());
    let counted = statistics.sent.iter().filter(|(peer, ..)| !only_away || !directory.is_nearby(*peer));
    counted.map(|(.., traffic)| traffic.messages).sum()
}

/// Checks each collective, with the most messages that a rank sends and the number that all send.
fn check(mut simulation: Simulation, only_away: bool, expected: &[(&str, u64, u64)]) {
    simulation.limits = Limits::new(1 << 16, 1 << 15, 1 << 15);
    let counts = simulation.run(async |world| {
        let mut counts = Vec::new();
        for (collective, ..) in expected {
            let before = sent(&world, only_away);
            Trial::new(&world, CASE).check(collective).await;
            counts.push(sent(&world, only_away) - before);
        }
        counts
    });
    for (index, &(collective, most, total)) in expected.iter().enumerate() {
        let counts = || counts.iter().map(|counts| counts[index]);
        assert_eq!((counts().max(), counts().sum()), (Some(most), total), "{collective}");
    }
}

/// Each rank has a node of its own, latency costs nothing, and the radix is 2.
fn apart(mut simulation: Simulation) -> Simulation {
    simulation.registry.set("coll_max_radix", "2", tutti_params::Source::CommandLine).unwrap();
    simulation.costs.links.iter_mut().for_each(|link| link.latency = 0.0);
    Simulation { nodes: (0..RANKS as u32).collect(), ..simulation }
}

#[test]
fn short_messages_take_logarithmic_rounds() {
    let (p, scans) = (RANKS as u64, 2);
    let expected = [
        ("barrier", LOG, p * LOG),
        ("bcast", LOG, p - 1),
        ("reduce", 1, p - 1),
        ("allreduce", LOG, p * LOG),
        ("gather", 1, p - 1),
        ("scatter", LOG, p - 1),
        ("allgather", LOG, p * LOG),
        ("alltoall", LOG, p * LOG),
        // Of its two items, half of the ranks give away both and then half give one. Each then goes down a tree.
        ("reduce_scatter", 2, p + 2 * (p / 4 - 1)),
        ("scan", scans * LOG, scans * (p * LOG - (p - 1))),
    ];
    check(apart(Simulation::new(RANKS, 1)), false, &expected);
}

#[test]
fn algorithms_for_long_messages_cost_what_they_say() {
    let p = RANKS as u64;
    // A single item is never split, so half of the ranks drop out of each round of halving.
    check(apart(forced(RANKS, "allreduce", "halving")), false, &[("allreduce", LOG + 1, p * LOG + p - 1)]);
    check(apart(forced(RANKS, "scan", "chain")), false, &[("scan", 2, 2 * (p - 1))]);
}

#[test]
fn only_one_rank_of_each_node_uses_the_network() {
    let (nodes, log) = (32, 5);
    let simulation = Simulation {
        nodes: (0..RANKS as u32).map(|rank| rank / 32).collect(),
        ..apart(Simulation::new(1, 2))
    };
    let expected = [
        ("barrier", log, nodes * log),
        ("bcast", log, nodes - 1),
        ("reduce", 1, nodes - 1),
        ("allreduce", log, nodes * log),
    ];
    check(simulation, true, &expected);
}
