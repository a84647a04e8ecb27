//! Every algorithm on machines whose nodes, NUMA nodes and cache groups are uneven, with the ranks in any order.

use tutti_datatype::{Builtin, Datatype, Predefined};
use tutti_mpi_engine::Rank;
use tutti_mpi_engine::coll::{
    Allreduce, Location, Operands, Operator, Reduce, ReduceScatter, Root, Scan, Shares,
};
use tutti_mpi_engine::sim::Simulation;
use tutti_params::Source;

use crate::algorithms::{check, collectives, forced};
use crate::model::{Case, Memory, Trial};

/// Puts the ranks on a machine of this `shape`, each `stride` places on from the last.
pub fn place(simulation: Simulation, shape: &str, stride: usize) -> Simulation {
    let places = Location::parse_shape(shape, false).unwrap();
    let mut order: Vec<_> = (0..places.len()).collect();
    order.sort_by_key(|place| place % stride);
    let locations: Vec<_> = order.into_iter().map(|place| places[place]).collect();
    Simulation {
        nodes: locations.iter().map(|it| it.node).collect(),
        locations: locations.into(),
        ..simulation
    }
}

#[test]
fn every_algorithm_agrees_with_the_model_on_uneven_machines() {
    for (shape, stride) in
        [("1x3+1x1+1x2", 1), ("1x2+1x5+1x3", 3), ("3x1", 1), ("1x2x2x2+1x1x3x2", 1), ("1x3x2x2", 5)]
    {
        for (collective, algorithms) in collectives() {
            for &algorithm in algorithms {
                println!("{collective} by {algorithm} on {shape}");
                let step = if ["levels", "lanes"].contains(&algorithm) { 1 } else { 7 };
                check(&place(forced(1, collective, algorithm), shape, stride), collective, step);
            }
        }
    }
}

#[test]
fn a_scan_agrees_with_the_model_when_ranks_are_dealt_round_the_nodes() {
    for (nodes, ranks) in [(2, 3), (2, 6), (3, 7), (4, 16), (5, 13), (7, 8), (9, 26)] {
        let dealt = Simulation {
            nodes: (0..ranks).map(|rank| rank % nodes).collect(),
            ..forced(1, "scan", "levels")
        };
        check(&dealt, "scan", 1);
    }
}

#[test]
fn stripes_agree_with_the_model_on_even_machines() {
    for (shape, stride) in [("4x2", 1), ("3x3", 2), ("2x2x1x2", 1)] {
        for collective in ["allgather", "reduce_scatter"] {
            check(&place(forced(1, collective, "striped"), shape, stride), collective, 1);
        }
    }
}

#[test]
fn long_data_passes_through_the_levels_in_segments() {
    for (shape, stride, number) in [("1x2+2x3", 1, 1), ("1x2+2x3", 2, 4), ("1x2x1x2+1x3", 1, 2)] {
        for collective in ["bcast", "reduce", "allreduce", "scan"] {
            for algorithm in ["levels", "lanes"].into_iter().take(if collective == "scan" { 1 } else { 2 }) {
                let mut simulation = place(forced(1, collective, algorithm), shape, stride);
                // Only the bytes count, so more segments are always better.
                simulation.costs.links.iter_mut().for_each(|link| (link.latency, link.overhead) = (0.0, 0.0));
                let case = Case { count: 301, ..Case::numbered(number) };
                simulation.run(async |world| Trial::new(&world, case).check(collective).await);
            }
        }
    }
}

/// The bits of each kind of sum of terms whose order matters.
fn sums(shape: &str, stride: usize, is_reproducible: bool) -> Vec<Vec<u64>> {
    let simulation = place(forced(stride, "barrier", "auto"), shape, stride);
    simulation.registry.set("coll_reproducible", &is_reproducible.to_string(), Source::CommandLine).unwrap();
    let sum = Operator::Kernel(Builtin::Sum.kernel(Datatype::predefined(Predefined::Double)).unwrap());
    simulation.run(async |world| {
        let term = |index: i32| (-3.7f64).powi((world.rank().0 as i32 * 7 + index) % 23).to_bits();
        let (input, output) =
            (Memory::new(1, &(0..24).map(term).collect::<Vec<_>>()), Memory::blank(1, 4 * 24));
        let operands = |number: usize, len| Operands {
            input: input.buf.clone(),
            output: output.buf.part(number * 8 * 24, len),
            operator: sum.clone(),
        };
        world.run(&Allreduce(operands(0, 8 * 24))).await.unwrap();
        let len = if world.rank() == Rank(5) { 8 * 24 } else { 0 };
        world.run(&Reduce { operands: operands(1, len), root: Root::Rank(Rank(5)) }).await.unwrap();
        world.run(&Scan { operands: operands(2, 8 * 24), exclusive: false }).await.unwrap();
        world.run(&ReduceScatter { operands: operands(3, 16), shares: Shares::even(16, 12) }).await.unwrap();
        output.words
    })
}

#[test]
fn a_setting_makes_the_bits_independent_of_placement() {
    assert_ne!(sums("3x4", 1, false), sums("3x4", 4, false));
    let first = sums("12", 1, true);
    for (shape, stride) in [("3x4", 1), ("3x4", 4), ("1x7+1x5", 2), ("1x2x2x3", 1)] {
        assert_eq!(sums(shape, stride, true), first, "{shape}");
    }
}
