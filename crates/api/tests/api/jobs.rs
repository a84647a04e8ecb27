//! How a job ends when one rank does, as the test attribute shows it.

use tutti_mpi::{ANY_SOURCE, Class, Comm, Result, Window, op};

use crate::fails;

#[tutti_mpi::test(ranks = 3)]
#[should_panic(expected = "rank 1 is unhappy")]
fn a_panic_on_one_rank_fails_the_test(world: &Comm) -> Result<()> {
    assert!(world.rank() != 1, "rank 1 is unhappy");
    world.barrier()
}

#[tutti_mpi::test(ranks = 2)]
#[should_panic(expected = "dest is 5")]
fn an_error_ends_the_job_though_others_wait(world: &Comm) -> Result<()> {
    let _window = Window::<u8>::new(world, 1)?;
    if world.rank() == 0 { world.send(&[0], 5, 0) } else { world.recv(&mut [0], 0, 0).map(drop) }
}

#[tutti_mpi::test(ranks = 2)]
#[should_panic(expected = "the closure of a reduction panicked")]
fn a_panic_in_a_reduction_ends_the_job(world: &Comm) {
    let _ = std::panic::catch_unwind(|| tutti_mpi::init()?.allreduce_one(0_u8, op::closure(|a, b| a / b)));
    let _ = world.barrier();
}

#[tutti_mpi::test(ranks = 2)]
#[should_panic(expected = "only 1 of 2 ranks")]
fn a_rank_that_leaves_early_does_not_pass(world: &Comm) {
    if world.rank() == 1 {
        std::process::exit(0);
    }
}

#[tutti_mpi::test(ranks = 1, mpirun = "--timeout 1")]
#[should_panic(expected = "time limit")]
fn a_test_has_a_time_limit(_: &Comm) {
    std::thread::sleep(std::time::Duration::from_secs(30));
}

#[tutti_mpi::test(ranks = 2, mpirun = "--with-ft ulfm")]
#[should_panic(expected = "only 1 of 2 ranks")]
fn a_wildcard_receive_that_a_death_fails_lets_go_of_its_buffer(world: &Comm) -> Result<()> {
    if world.rank() == 1 {
        std::process::exit(1);
    }
    let (mut dropped, mut leaked) = ([0], [0]);
    fails(world.start().recv(vec![0], ANY_SOURCE, 0)?.wait(), Class::ProcFailed, "rank 1");
    fails(
        world.scope(|start| start.recv(&mut dropped, ANY_SOURCE, 0).map(drop)),
        Class::ProcFailed,
        "rank 1",
    );
    world.scope(|start| start.recv(&mut leaked, ANY_SOURCE, 0).map(std::mem::forget))?;
    world.send(&[7], 0, 0)?;
    assert_eq!(world.try_probe::<i32>(0, 0)?.map(|status| status.count), Some(1));
    assert_eq!([dropped, leaked], [[0]; 2]);
    Ok(())
}

#[tutti_mpi::test(ranks = 2)]
#[should_panic(expected = "no rank can ever go on")]
fn ranks_that_wait_for_each_other_are_told_so(world: &Comm) -> Result<()> {
    world.recv(&mut [0], 1 - world.rank(), 0).map(drop)
}
