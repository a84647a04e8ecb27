use std::thread;

use tutti_mpi::{Class, Comm, Result};

use crate::{LONG, Particle, fails, particle, ring};

#[tutti_mpi::test(ranks = [1, 3], mpirun = "--check")]
fn a_halo_is_exchanged_again_and_again(world: &Comm) -> Result<()> {
    let (previous, next) = ring(world);
    for len in [1, LONG / 8] {
        let mut send = world.prepare().ssend(vec![Particle::default(); len], next, 0)?;
        let mut receive = world.prepare().recv(vec![Particle::default(); len + 1], previous, 0)?;
        for round in 0..3 {
            send.buffers_mut()?.fill(particle(round + world.rank()));
            receive.start()?;
            send.start()?;
            let status = futures_lite::future::block_on(receive.completion())?;
            send.wait()?;
            assert_eq!((status.count, receive.buffers()?[len - 1]), (len, particle(round + previous)));
        }
    }
    Ok(())
}

#[tutti_mpi::test(ranks = 1)]
fn buffers_are_out_of_reach_while_they_are_in_use(world: &Comm) -> Result<()> {
    let mut receive = world.prepare().recv(vec![0], 0, 0)?;
    fails(receive.wait(), Class::Request, "not been started");
    receive.start()?;
    assert!(!receive.is_done());
    fails(receive.buffers(), Class::Request, "wait for it");
    fails(receive.buffers_mut(), Class::Request, "wait for it");
    fails(receive.start(), Class::Request, "wait for it");
    world.send(&[5], 0, 0)?;
    receive.wait()?;
    receive.buffers_mut()?.push(6);
    fails(receive.start(), Class::Buffer, "moved or changed");
    Ok(())
}

#[tutti_mpi::test(ranks = 2)]
fn a_started_send_outlives_its_request_and_a_receive_does_not(world: &Comm) -> Result<()> {
    let other = 1 - world.rank();
    world.prepare().recv(vec![0_usize; LONG], other, 0)?.start()?;
    world.barrier()?;
    world.prepare().send(vec![world.rank(); LONG], other, 0)?.start()?;
    assert_eq!(world.recv_vec::<usize>(other, 0)?.0, vec![other; LONG]);
    Ok(())
}

#[tutti_mpi::test(ranks = 2)]
fn partitions_leave_one_by_one(world: &Comm) -> Result<()> {
    if world.rank() == 0 {
        let mut send = world.partitioned_send(vec![0; LONG], 4, 1, 0)?;
        assert_eq!(send.partitions().count(), 0);
        for round in 1..4 {
            send.start()?;
            thread::scope(|threads| {
                for mut partition in send.partitions().skip(2) {
                    partition.fill(round);
                    threads.spawn(|| partition.ready().expect("it is sent"));
                }
            });
            fails(send.wait(), Class::Request, "partition 0 was never");
            world.barrier()?;
            send.partitions().try_for_each(|partition| partition.ready())?;
            send.wait()?;
        }
        return Ok(());
    }
    fails(world.partitioned_recv(vec![0; 3], 2, 0, 0), Class::Count, "3 items");
    let mut receive = world.partitioned_recv(vec![9; LONG], 2, 0, 0)?;
    for round in 1..4 {
        receive.start()?;
        while receive.arrived(1)?.is_none() {}
        assert_eq!([receive.arrived(0)?, receive.arrived(1)?], [None, Some(&vec![round; LONG / 2][..])]);
        fails(receive.arrived(2), Class::Arg, "there are 2");
        world.barrier()?;
        assert_eq!(receive.wait()?[LONG / 2 - 1..][..2], [0, round]);
    }
    Ok(())
}
