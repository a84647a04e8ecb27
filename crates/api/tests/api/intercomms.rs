use tutti_mpi::op::Sum;
use tutti_mpi::{Class, Comm, InterComm, Result, Root};

use crate::{fails, in_every_form};

/// Between ranks 0 and 1, and ranks 2 to 4.
fn two_and_three(world: &Comm) -> Result<InterComm> {
    let is_first = world.rank() < 2;
    world.split(is_first.into(), 0)?.intercomm(0, world, if is_first { 2 } else { 0 }, 7)
}

#[tutti_mpi::test(ranks = 5, mpirun = "--check")]
fn messages_go_to_the_other_group(world: &Comm) -> Result<()> {
    let inter = two_and_three(world)?;
    assert_eq!(inter.size() + inter.remote_size(), 5);
    assert_eq!(inter.remote_group().union(&inter.group()).intersection(&world.group()).size(), 5);
    if inter.rank() < 2 {
        let mut other = [0];
        inter.sendrecv(&[world.rank()], inter.rank(), &mut other, inter.rank(), 0)?;
        assert_eq!(other, [world.rank() ^ 2]);
    }
    let merged = inter.dup()?.merge(world.rank() < 2)?;
    assert_eq!(merged.allgather_one(world.rank())?, [2, 3, 4, 0, 1]);
    let pair = inter.split(inter.rank() as u32, 0)?;
    assert_eq!(pair.map(|pair| pair.remote_size()), (world.rank() < 4).then_some(1));
    Ok(())
}

#[tutti_mpi::test(ranks = 5, mpirun = "--check")]
fn collectives_go_to_the_other_group(world: &Comm) -> Result<()> {
    let (inter, me) = (two_and_three(world)?, world.rank());
    let (others, remote) = (if me < 2 { vec![2, 3, 4] } else { vec![0, 1] }, inter.remote_size());
    let root = [Root::Sibling, Root::Me, Root::Remote(1)][me.min(2)];
    let at_root = |all: Vec<usize>| if me == 1 { all } else { vec![0; all.len()] };
    in_every_form!(inter, s = vec![me], r = 3, gather(s, r, root) => at_root(vec![2, 3, 4]));
    in_every_form!(inter, s = vec![me], r = 3, gatherv(s, r, &[1; 3], root) => at_root(vec![2, 3, 4]));
    in_every_form!(inter, s = vec![2, 3, 4], r = 1, scatter(s, r, root) => vec![if me < 2 { 0 } else { me }]);
    in_every_form!(inter, s = vec![me], r = 1, reduce(s, r, Sum, root) => at_root(vec![9]));
    in_every_form!(inter, s = vec![me], r = remote, allgather(s, r) => others.clone());
    in_every_form!(inter, s = vec![me; remote], r = remote, alltoall(s, r) => others.clone());
    in_every_form!(inter, s = vec![me], r = 1, allreduce_into(s, r, Sum) => vec![others.iter().sum()]);
    in_every_form!(inter, s = vec![1; 6], r = remote, reduce_scatter(s, r, Sum) => vec![remote; remote]);

    let mut item = [me];
    inter.bcast(&mut item, root)?;
    assert_eq!(item, [me.min(1)]);
    fails(inter.bcast(&mut item, Root::Remote(3)), Class::Root, "root is 3");
    inter.barrier()
}
