use tutti_mpi::{Class, Comm, Result, SharedWindow};

use crate::{LONG, fails};

#[tutti_mpi::test(ranks = 3)]
fn parts_of_any_length_lie_side_by_side(world: &Comm) -> Result<()> {
    let mut window = SharedWindow::<u128>::new(world, world.rank())?;
    window.write((world.rank() + 1) % 3, |part| part.fill(world.rank() as u128 + 1))?;
    world.barrier()?;
    window.read(|parts| {
        assert_eq!(parts.all(), [1, 2, 2]);
        assert_eq!([parts.of(0), parts.of(2), parts.of(3)], [Some(&[][..]), Some(&[2, 2]), None]);
    })?;
    fails(window.write(3, |_| {}), Class::Rank, "3");
    SharedWindow::<u64>::new(world, 0)?.read(|parts| assert!(parts.all().is_empty()))
}

#[tutti_mpi::test(ranks = 3)]
fn no_slice_changes_under_its_holder(world: &Comm) -> Result<()> {
    let mut window = SharedWindow::<u32>::new(world, if world.rank() == 0 { LONG / 16 } else { 0 })?;
    for _ in 0..50 {
        window.write(0, |part| part.iter_mut().for_each(|item| *item += 1))?;
        assert!(window.read(|parts| parts.all().iter().all(|&item| item == parts.all()[0]))?);
    }
    world.barrier()?;
    window.read(|parts| assert_eq!(parts.all()[0], 150))
}

#[tutti_mpi::test(ranks = 2)]
fn ranks_must_agree_on_the_type(world: &Comm) {
    let made = if world.rank() == 0 {
        SharedWindow::<u8>::new(world, 3).map(drop)
    } else {
        SharedWindow::<u64>::new(world, 1).map(drop)
    };
    fails(made, Class::Type, "are not of type");
}
