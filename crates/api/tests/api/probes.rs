use tutti_mpi::{ANY_SOURCE, ANY_TAG, Class, Comm, Result};

use crate::{LONG, fails};

#[tutti_mpi::test(ranks = 2, mpirun = "--check")]
fn a_matched_message_is_out_of_reach_of_other_receives(world: &Comm) -> Result<()> {
    if world.rank() == 0 {
        return (0..3).try_for_each(|tag| world.send(&vec![tag; tag as usize + 1], 1, tag));
    }
    let first = world.matched_probe::<u32>(ANY_SOURCE, ANY_TAG)?;
    let second = loop {
        if let Some(message) = world.try_matched_probe::<u32>(0, ANY_TAG)? {
            break message;
        }
    };
    assert_eq!(world.matched_probe::<u32>(0, ANY_TAG)?.recv_vec()?.0, [2; 3]);
    assert_eq!(second.status()?.count, 2);
    assert_eq!(second.start(vec![0; 2])?.wait()?.0, [1; 2]);
    assert_eq!(first.recv(&mut [9])?.count, 1);
    Ok(())
}

#[tutti_mpi::test(ranks = 2)]
fn a_message_that_is_not_kept_still_frees_its_sender(world: &Comm) -> Result<()> {
    if world.rank() == 0 {
        world.ssend(&vec![0_u8; LONG], 1, 0)?;
        return world.ssend(&[0_u8; 3], 1, 0);
    }
    drop(world.matched_probe::<u8>(0, 0)?);
    fails(world.matched_probe::<u16>(0, 0)?.recv_vec(), Class::Type, "3 bytes");
    assert!(world.try_matched_probe::<u8>(0, 0)?.is_none());
    assert_eq!(world.matched_probe::<u8>(None, 0)?.recv_vec()?.1.source, None);
    Ok(())
}
