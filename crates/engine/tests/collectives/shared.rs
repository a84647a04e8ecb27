//! The collective buffers, in real shared memory, in every form of call.

use tutti_mpi_engine::coll::{Bcast, Root};
use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::{Class, Comm, Pending, Rank};
use tutti_transport::Limits;

use crate::algorithms::collectives;
use crate::levels::place;
use crate::model::{Case, Form, Memory, Trial};

fn simulation(shape: &str, stride: usize, seed: u64) -> Simulation {
    let mut simulation =
        Simulation { shared_memory: true, crowded: seed % 2 == 1, ..Simulation::new(1, seed) };
    simulation.limits = Limits::new(1 << 16, 1 << 15, 1 << 15);
    place(simulation, shape, stride)
}

/// Lets every team take its buffers.
fn warm_up(world: &std::sync::Arc<Comm>, form: Form) {
    (0..3).for_each(|_| {
        world.engine().block_on(Trial::new(world, Case::numbered(8)).in_form(form).check("barrier"))
    });
}

fn check_all(world: &std::sync::Arc<Comm>, form: Form, case: Case) {
    for (collective, _) in collectives() {
        world.engine().block_on(Trial::new(world, case).in_form(form).check(collective));
    }
}

fn sent_within_node(world: &Comm) -> u64 {
    let (directory, statistics) = (world.engine().directory(), world.engine().statistics());
    statistics.sent.iter().filter(|sent| directory.is_nearby(sent.0)).map(|sent| sent.2.bytes).sum()
}

#[test]
fn every_form_agrees_with_the_model() {
    let machines = [("2", 1), ("2", 1), ("5", 1), ("1x2x2x2", 3), ("1x3+1x2", 2), ("19", 1)];
    for (seed, (shape, stride)) in machines.into_iter().enumerate() {
        simulation(shape, stride, seed as u64).run_blocking(|world| {
            let step = if world.size() == 2 { 1 } else { 2 * world.size() - 5 };
            for (first, form) in [Form::Blocking, Form::Nonblocking, Form::Persistent].into_iter().enumerate()
            {
                warm_up(&world, form);
                (first..24).step_by(step).for_each(|number| check_all(&world, form, Case::numbered(number)));
            }
        });
    }
}

#[test]
fn stripes_use_the_buffers_once_for_each_group() {
    for (shape, form) in [("3x2", Form::Blocking), ("1x3x1x2", Form::Nonblocking)] {
        let simulation = simulation(shape, 1, 0);
        for name in ["coll_allgather_algorithm", "coll_reduce_scatter_algorithm"] {
            simulation.registry.set(name, "striped", tutti_params::Source::CommandLine).unwrap();
        }
        simulation.run_blocking(|world| {
            for (number, collective) in (0..16).zip(["allgather", "reduce_scatter"].into_iter().cycle()) {
                let trial = Trial::new(&world, Case::numbered(number / 2)).in_form(form);
                world.engine().block_on(trial.check(collective));
            }
        });
    }
}

#[test]
fn long_data_goes_in_pieces() {
    for (seed, shape, form, number) in [
        (0, "2", Form::Blocking, 0),
        (1, "3", Form::Nonblocking, 1),
        (2, "3", Form::Blocking, 2),
        (3, "2", Form::Blocking, 2),
        (5, "4", Form::Persistent, 2),
    ] {
        simulation(shape, 1, seed).run_blocking(|world| {
            warm_up(&world, form);
            check_all(&world, form, Case { count: 35_001, ..Case::numbered(number) });
        });
    }
}

#[test]
fn short_operations_send_no_data_within_a_node_of_any_size_or_job() {
    for (shape, form) in [("4", Form::Blocking), ("4", Form::Nonblocking), ("1x18+1x3", Form::Blocking)] {
        simulation(shape, 1, 0).run_blocking(|world| {
            let case = Case { root: 0, ..Case::numbered(8) };
            warm_up(&world, form);
            let before = sent_within_node(&world);
            for collective in ["bcast", "reduce", "allreduce", "gather", "scatter", "allgather"] {
                world.engine().block_on(Trial::new(&world, case).in_form(form).check(collective));
                assert_eq!(sent_within_node(&world), before, "{collective} on {shape}");
            }
        });
    }
}

#[test]
fn nonblocking_operations_overlap_and_outrun_the_buffers() {
    for seed in 0..4 {
        simulation("3", 1, seed).run_blocking(|world| {
            let (engine, root) = (world.engine(), |number: usize| Rank::from(number / 100));
            let items = |number: usize| vec![number as u64; number % 7 * 40 + 1];
            let memory = |number| match world.rank() == root(number) {
                true => Memory::new(1, &items(number)),
                false => Memory::blank(1, items(number).len()),
            };
            let memories: Vec<_> = (0..250).map(memory).collect();
            let start =
                |number: usize| Bcast { buf: memories[number].buf.clone(), root: Root::Rank(root(number)) };
            let started: Vec<_> =
                (0..250).map(|number| Pending::new(engine, world.start(start(number)))).collect();
            for (number, operation) in started.into_iter().enumerate().rev() {
                engine.block_on(operation).unwrap();
                memories[number].expect(&items(number));
            }
        });
    }
}

#[test]
fn a_rank_with_the_wrong_count_fails_and_the_next_operations_work() {
    for (count, class) in [(3, Class::Truncate), (50_000, Class::Other)] {
        let results = simulation("3", 1, 0).run_blocking(|world| {
            warm_up(&world, Form::Blocking);
            let memory = Memory::blank(1, if world.rank() == Rank(1) { count } else { 20_000 });
            let result = world.perform(&Bcast { buf: memory.buf.clone(), root: Root::Rank(Rank(0)) });
            check_all(&world, Form::Blocking, Case::numbered(0));
            result.map_err(|error| error.class())
        });
        assert_eq!(results, [Ok(()), Err(class), Ok(())]);
    }
}
