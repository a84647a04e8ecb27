//! Each collective gives the same in its three forms.

use tutti_mpi::op::{self, Sum};
use tutti_mpi::{Class, Comm, Result};

use crate::{LONG, fails};

/// Checks that the call `$name` on `$comm` leaves `$expected` in a buffer of `$len` in every form. `$arguments` name
/// the two buffers as `$send` and `$recv`.
#[macro_export]
macro_rules! in_every_form {
    ($comm:expr, $send:ident = $sent:expr, $recv:ident = $len:expr, $name:ident $arguments:tt => $expected:expr) => {{
        let (sent, expected): (Vec<usize>, Vec<usize>) = ($sent, $expected);
        let fresh = || (sent.clone(), vec![0; $len]);
        let ($send, $recv) = fresh();
        assert_eq!($comm.blocking().$name $arguments?.1, expected, "blocking {}", stringify!($name));
        let ($send, $recv) = fresh();
        assert_eq!($comm.start().$name $arguments?.wait()?.1, expected, "nonblocking {}", stringify!($name));
        let ($send, $recv) = fresh();
        let mut request = $comm.prepare().$name $arguments?;
        for _ in 0..3 {
            request.buffers_mut()?.1.fill(0);
            request.start()?;
            request.wait()?;
            assert_eq!(request.buffers()?.1, expected, "persistent {}", stringify!($name));
        }
    }};
}

#[tutti_mpi::test(ranks = [1, 3], mpirun = "--check")]
fn collectives_that_move_data(world: &Comm) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let (root, ranks) = (size - 1, Vec::from_iter(0..size));
    let counts = Vec::from_iter(1..=size);
    let steps: Vec<_> = ranks.iter().flat_map(|&rank| vec![rank; rank + 1]).collect();
    let at_root = |all: &Vec<usize>| if me == root { all.clone() } else { vec![0; all.len()] };
    in_every_form!(world, s = vec![me], r = size, gather(s, r, root) => at_root(&ranks));
    in_every_form!(world, s = vec![me; me + 1], r = steps.len(), gatherv(s, r, &counts, root) => at_root(&steps));
    in_every_form!(world, s = ranks.clone(), r = 1, scatter(s, r, root) => vec![me]);
    in_every_form!(world, s = steps.clone(), r = me + 1, scatterv(s, &counts, r, root) => vec![me; me + 1]);
    in_every_form!(world, s = vec![me], r = size, allgather(s, r) => ranks.clone());
    in_every_form!(world, s = vec![me; me + 1], r = steps.len(), allgatherv(s, r, &counts) => steps.clone());
    in_every_form!(world, s = vec![me; size], r = size, alltoall(s, r) => ranks.clone());
    let own = vec![me + 1; size];
    in_every_form!(world, s = vec![me; size * (me + 1)], r = steps.len(), alltoallv(s, &own, r, &counts) => steps.clone());
    Ok(())
}

#[tutti_mpi::test(ranks = [1, 3], mpirun = "--check")]
fn collectives_that_combine_data(world: &Comm) -> Result<()> {
    let (me, size) = (world.rank(), world.size());
    let (counts, total) = (Vec::from_iter(1..=size), size * (size + 1) / 2);
    in_every_form!(world, s = vec![1], r = 1, reduce(s, r, Sum, 0) => vec![if me == 0 { size } else { 0 }]);
    in_every_form!(world, s = vec![1; LONG], r = LONG, allreduce_into(s, r, Sum) => vec![size; LONG]);
    in_every_form!(world, s = Vec::from_iter(0..size), r = 1, reduce_scatter(s, r, Sum) => vec![me * size]);
    in_every_form!(world, s = vec![1; total], r = me + 1, reduce_scatterv(s, r, &counts, Sum) => vec![size; me + 1]);
    in_every_form!(world, s = vec![1], r = 1, scan(s, r, Sum) => vec![me + 1]);
    in_every_form!(world, s = vec![1], r = 1, exscan(s, r, Sum) => vec![me]);
    let first = op::closure(|first: usize, _| first);
    in_every_form!(world, s = vec![me + 7], r = 1, scan(s, r, first) => vec![7]);
    Ok(())
}

#[tutti_mpi::test(ranks = 3)]
fn collectives_on_one_buffer_or_none_persist(world: &Comm) -> Result<()> {
    let (mut bcast, mut barrier) = (world.prepare().bcast(vec![0], 2)?, world.prepare().barrier()?);
    for round in 0..3 {
        bcast.buffers_mut()?[0] = 10 * round + world.rank();
        bcast.start()?;
        barrier.start()?;
        barrier.wait()?;
        bcast.wait()?;
        assert_eq!(bcast.buffers()?, &[10 * round + 2]);
    }
    Ok(())
}

#[tutti_mpi::test(ranks = 3)]
fn neighbourhood_collectives(world: &Comm) -> Result<()> {
    let (me, line) = (world.rank(), world.cart([3], [false])?);
    let beside = |value: &dyn Fn(usize) -> Vec<usize>, blank| {
        line.sources().into_iter().flat_map(|rank| rank.map_or(vec![0; blank], value)).collect()
    };
    assert_eq!(line.destinations(), [me.checked_sub(1), (me < 2).then_some(me + 1)]);
    in_every_form!(line, s = vec![me + 1], r = 2, neighbour_allgather(s, r) => beside(&|rank| vec![rank + 1], 1));
    in_every_form!(line, s = vec![me + 1; 2], r = 2, neighbour_alltoall(s, r) => beside(&|rank| vec![rank + 1], 1));
    let counts: Vec<_> = line.sources().iter().map(|rank| rank.map_or(0, |rank| rank + 1)).collect();
    let (steps, total): (Vec<_>, usize) = (beside(&|rank| vec![rank; rank + 1], 0), counts.iter().sum());
    in_every_form!(line, s = vec![me; me + 1], r = total, neighbour_allgatherv(s, r, &counts) => steps.clone());
    let own = [me + 1; 2];
    in_every_form!(line, s = vec![me; 2 * me + 2], r = total, neighbour_alltoallv(s, &own, r, &counts) => steps.clone());
    fails(world.start().neighbour_allgather(vec![0], vec![0]), Class::Topology, "no neighbours");
    Ok(())
}
