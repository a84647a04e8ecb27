//! `--check`, which fails the test if it finds an error.

use tutti_mpi::{Comm, Lock, Result, Window, op};

use crate::ring;

#[tutti_mpi::test(ranks = 3, mpirun = "--check --profile")]
fn a_correct_program_passes(world: &Comm) -> Result<()> {
    let (previous, next) = ring(world);
    world.scope(|start| {
        start.send(vec![[1.0, 2.0]], next, 0)?;
        world.recv_vec::<f64>(previous, 0).map(drop)
    })?;
    assert_eq!(world.start().allreduce(vec![1], op::Sum)?.wait()?, [3]);
    let mut window = Window::<u32>::new(world, 3)?;
    window.fence(|epoch| epoch.put(&[1], 0, world.rank()))?;
    window.lock(Lock::Exclusive, 0, |epoch| epoch.put(&[2], 0, 0))
}

#[tutti_mpi::test(ranks = 2, mpirun = "--check")]
#[should_panic(expected = "Comm::recv of 1 × f32\n          in api::checking::unlike_types_are_reported")]
fn unlike_types_are_reported(world: &Comm) -> Result<()> {
    if world.rank() == 0 { world.send(&[1_i32], 1, 0) } else { world.recv(&mut [0_f32], 0, 0).map(drop) }
}

#[tutti_mpi::test(ranks = 2, mpirun = "--check")]
#[should_panic(expected = "Comm::allreduce with Max on the world")]
fn unlike_reductions_are_reported(world: &Comm) -> Result<()> {
    if world.rank() == 0 { world.allreduce_one(1, op::Sum) } else { world.allreduce_one(1, op::Max) }
        .map(drop)
}

#[tutti_mpi::test(ranks = 2, mpirun = "--check")]
#[should_panic(expected = "Epoch::put writes bytes 4 to 7 of rank 0")]
fn conflicting_puts_are_reported(world: &Comm) -> Result<()> {
    Window::<u32>::new(world, 2)?.fence(|epoch| epoch.put(&[1], 0, 1))
}
