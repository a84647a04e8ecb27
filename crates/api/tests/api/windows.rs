use tutti_mpi::op::{Replace, Sum};
use tutti_mpi::{Class, Comm, Lock, Result, Window};

use crate::{LONG, Particle, fails, particle, ring};

fn fences_order_puts_and_gets(world: &Comm) -> Result<()> {
    let ((previous, next), mut window) = (ring(world), Window::new(world, 3)?);
    window.fence(|epoch| epoch.put(&[particle(world.rank()); 2], next, 1))?;
    let expected = [Particle::default(), particle(previous), particle(previous)];
    assert_eq!(window.local(|items| items.to_vec())?, expected);

    let (mut now, mut later) = ([Particle::default()], [Particle::default()]);
    window.fence(|epoch| {
        epoch.get_later(&mut later, next, 2)?;
        epoch.get(&mut now, next, 1).map(|()| assert_eq!(now, [particle(world.rank())]))
    })?;
    assert_eq!(later, now);
    Ok(())
}

fn long_accesses_free_their_buffers(world: &Comm) -> Result<()> {
    let (other, mut window) = (ring(world).1, Window::new(world, LONG)?);
    window.fence(|epoch| epoch.put(&vec![other + 1; LONG], other, 0))?;
    assert!(window.local(|items| items.iter().all(|&item| item == world.rank() + 1))?);
    Ok(())
}

fn locks_and_atomics_lose_no_update(world: &Comm) -> Result<()> {
    let mut window = Window::<u64>::new(world, if world.rank() == 0 { 5 } else { 0 })?;
    let mut tickets = 0;
    for _ in 0..20 {
        window.lock(Lock::Exclusive, 0, |epoch| {
            let mut count = [0];
            epoch.get(&mut count, 0, 0)?;
            epoch.put(&[count[0] + 1], 0, 0)
        })?;
        tickets += window.lock_all(|epoch| {
            epoch.accumulate(&[2], Sum, 0, 1)?;
            epoch.accumulate(&[7], Replace, 0, 4)?;
            epoch.flush()?;
            epoch.fetch_and_op(1, Sum, 0, 2)
        })?;
    }
    let won = window.lock(Lock::Shared, 0, |epoch| epoch.compare_and_swap(0, 8, 0, 3))? == 0;
    assert_eq!([world.allreduce_one(tickets, Sum)?, world.allreduce_one(won.into(), Sum)?], [59 * 30, 1]);
    let expected: &[u64] = if world.rank() == 0 { &[60, 120, 60, 8, 7] } else { &[] };
    window.local(|items| assert_eq!(items, expected))
}

#[tutti_mpi::test(ranks = 2)]
fn mistakes_are_errors(world: &Comm) -> Result<()> {
    fails(Window::<u64>::new(world, usize::MAX), Class::Size, "do not fit");
    let mut window = Window::<u8>::new(world, 2)?;
    fails(window.fence(|epoch| epoch.put(&[0; 2], 1, 1)), Class::RmaRange, "2 bytes");
    fails(window.fence(|epoch| epoch.put(&[0], 1, usize::MAX)), Class::RmaRange, "no item");
    fails(window.fence(|epoch| epoch.compare_and_swap(0, 1, 0, 0)), Class::RmaSync, "needs a lock");
    fails(window.lock(Lock::Shared, 0, |epoch| epoch.put(&[0], 1, 0)), Class::RmaSync, "rank 1");
    fails(window.lock(Lock::Shared, 2, |_| Ok(())), Class::Rank, "2");
    Ok(())
}

fn accesses(world: &Comm) -> Result<()> {
    fences_order_puts_and_gets(world)?;
    long_accesses_free_their_buffers(world)?;
    locks_and_atomics_lose_no_update(world)
}

#[tutti_mpi::test(ranks = 3)]
fn accesses_work_through_shared_memory(world: &Comm) -> Result<()> {
    accesses(world)
}

/// Between nodes a window works by messages, which complete later.
#[tutti_mpi::test(ranks = 3, mpirun = "--mca rma_shared_memory false")]
fn accesses_work_by_messages(world: &Comm) -> Result<()> {
    accesses(world)
}

/// Plain copies would overlap, and leave a mix of the ranks' values.
#[tutti_mpi::test(ranks = 3)]
fn conflicting_accesses_take_turns(world: &Comm) -> Result<()> {
    let mut window = Window::<usize>::new(world, LONG)?;
    window.lock_all(|epoch| {
        let (own, mut seen) = (vec![world.rank() + 1; LONG], vec![0; LONG]);
        for _ in 0..100 {
            epoch.put(&own, 0, 0)?;
            epoch.get(&mut seen, 0, 0)?;
            assert!(seen.iter().step_by(512).all(|&item| item == seen[LONG - 1]));
        }
        Ok(())
    })
}
