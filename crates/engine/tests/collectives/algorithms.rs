//! Every algorithm of every collective, at 1 to 17 ranks.

use std::cell::Cell;

use tutti_datatype::{Builtin, Datatype, Predefined};
use tutti_mpi_engine::coll::{self, Allreduce, Bcast, Operands, Operator, Root};
use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::{Bridge, Class, Pending, Rank, Tag};
use tutti_params::{Kind, Source};
use tutti_transport::Limits;

use crate::model::{Case, Memory, Trial};

/// The name of each collective, with those of its algorithms.
pub fn collectives() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    coll::SETTINGS.iter().filter_map(|spec| match spec.kind {
        Kind::Choice { choices, .. } => {
            Some((spec.name.strip_prefix("coll_")?.strip_suffix("_algorithm")?, choices))
        }
        _ => None,
    })
}

/// A job in which a few items make a long message of several pieces.
pub fn forced(size: usize, collective: &str, algorithm: &str) -> Simulation {
    let mut simulation = Simulation::new(size, size as u64);
    simulation.limits = Limits::new(256, 256, 128);
    for (name, value) in [(&*format!("coll_{collective}_algorithm"), algorithm), ("coll_piece_size", "100")] {
        simulation.registry.register(coll::SETTINGS).unwrap();
        simulation.registry.set(name, value, Source::CommandLine).unwrap();
    }
    simulation
}

/// Runs one in every `step` of the cases. Each size takes others.
pub fn check(simulation: &Simulation, collective: &str, step: usize) {
    simulation.run(async |world| {
        for number in (world.size() % step..24).step_by(step) {
            Trial::new(&world, Case::numbered(number)).check(collective).await;
        }
        assert_eq!(world.engine().statistics().requests, 0);
    });
}

#[test]
fn every_algorithm_agrees_with_the_model() {
    for (collective, algorithms) in collectives() {
        // The others need levels or shared memory.
        for algorithm in
            algorithms.iter().filter(|name| !["shared", "levels", "lanes", "striped"].contains(name))
        {
            println!("{collective} by {algorithm}");
            (1..=17).for_each(|size| {
                check(&forced(size, collective, algorithm), collective, if size < 5 { 1 } else { 7 })
            });
        }
    }
}

#[test]
fn intercommunicators_agree_with_the_model() {
    for (first, size) in [(1, 2), (1, 4), (3, 4), (3, 8)] {
        let nodes = (0..size as u32).map(|rank| rank / 2).collect();
        Simulation { nodes, ..Simulation::new(size, 3) }.run(async |world| {
            let high = world.rank().index() >= first;
            let side = world.split(Some(high.into()), 0).await.unwrap().unwrap();
            let bridge = || Bridge::new(&world, Rank::from(if high { 0 } else { first }), Tag(1));
            let inter = side.intercomm_create(Rank(0), bridge).await.unwrap();
            for (collective, _) in collectives() {
                for number in 0..24 {
                    Trial::new(&inter, Case::numbered(number)).check(collective).await;
                }
            }
        });
    }
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_rank_enters() {
    for (algorithm, per_node) in [("flat", 17), ("dissemination", 17), ("auto", 3)] {
        for size in 2..=17 {
            let nodes = (0..size as u32).map(|rank| rank / per_node).collect();
            let entered = Cell::new(0);
            Simulation { nodes, ..forced(size, "barrier", algorithm) }.run(async |world| {
                for (round, late) in [0, size / 2, size - 1].into_iter().enumerate() {
                    let nothing = tutti_mpi_engine::Buf::EMPTY;
                    for _ in 0..if world.rank().index() == late { 20 } else { 0 } {
                        let arrival = world.recv_async(&nothing, world.rank(), Tag(0));
                        world.send_async(&nothing, world.rank(), Tag(0)).await.unwrap();
                        arrival.await.unwrap();
                    }
                    entered.set(entered.get() + 1);
                    world.barrier().await.unwrap();
                    assert!(entered.get() >= (round + 1) * size);
                }
            });
        }
    }
}

#[test]
fn rounding_is_the_same_on_every_rank_and_in_every_run() {
    let sum = Builtin::Sum.kernel(Datatype::predefined(Predefined::Double)).unwrap();
    for algorithm in ["flat", "binomial", "doubling", "halving", "pairwise"] {
        let sums = [1, 2].map(|seed| {
            Simulation { seed, ..forced(11, "allreduce", algorithm) }.run(async |world| {
                let term = |index: i32| (-3.7f64).powi((world.rank().0 as i32 * 7 + index) % 23).to_bits();
                let memory = Memory::new(1, &(0..30).map(term).collect::<Vec<_>>());
                let (input, output) = (memory.buf.clone(), memory.buf.clone());
                world
                    .run(&Allreduce(Operands { input, output, operator: Operator::Kernel(sum.clone()) }))
                    .await
                    .unwrap();
                memory.words
            })
        });
        assert!(sums.iter().flatten().all(|bits| *bits == sums[0][0]), "{algorithm}");
    }
}

#[test]
fn a_rank_with_the_wrong_count_fails_and_nobody_hangs() {
    for (count, class) in [(3, Class::Truncate), (50, Class::Other)] {
        let results = forced(8, "bcast", "binomial").run(async |world| {
            let memory = Memory::blank(1, if world.rank() == Rank(4) { count } else { 40 });
            let result = world.run(&Bcast { buf: memory.buf.clone(), root: Root::Rank(Rank(0)) }).await;
            world.barrier().await.unwrap();
            result.map_err(|error| error.class())
        });
        assert_eq!(results[..5], [Ok(()), Ok(()), Ok(()), Ok(()), Err(class)]);
    }
}

#[test]
fn persistent_operations_may_start_in_any_order() {
    Simulation::new(5, 9).run(async |world| {
        let (engine, first) = (world.engine(), world.rank() == Rank(0));
        let memories = [7, 8].map(|value| Memory::new(1, &[value]));
        let bcast = |memory: &Memory| Bcast { buf: memory.buf.clone(), root: Root::Rank(Rank(0)) };
        let mut requests = memories.each_ref().map(|memory| world.prepare(bcast(memory)).unwrap());
        for _ in 0..3 {
            if first {
                requests.reverse();
            } else {
                memories.iter().for_each(|memory| memory.buf.write(0, &[0; 8]));
            }
            requests.iter().for_each(|&request| engine.start(request).unwrap());
            world.barrier().await.unwrap();
            for request in requests {
                Pending::new(engine, Ok(request)).await.unwrap();
            }
            memories[0].expect(&[7]);
            memories[1].expect(&[8]);
        }
    });
}
