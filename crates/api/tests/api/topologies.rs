use tutti_mpi::{Class, Comm, Edge, Result};

use crate::{fails, ring};

#[tutti_mpi::test(ranks = 4)]
fn communicators_divide_the_ranks(world: &Comm) -> Result<()> {
    let me = world.rank();
    let half = world.split(me as u32 % 2, -(me as i32))?;
    assert_eq!(half.allgather_one(me)?, [2 + me % 2, me % 2]);
    assert_eq!(world.split_by_node()?.size(), 4);
    let chosen = world.subset(&[3, 1])?.map(|comm| comm.allgather_one(me)).transpose()?;
    assert_eq!(chosen, (me % 2 == 1).then(|| vec![3, 1]));
    fails(world.subset(&[1, 1]), Class::Rank, "twice");

    let copy = world.dup()?;
    copy.send(&[1], me, 0)?;
    world.send(&[2], me, 0)?;
    assert_eq!([world.recv_one::<i32>(me, 0)?.0, copy.recv_one(me, 0)?.0], [2, 1]);
    Ok(())
}

#[tutti_mpi::test(ranks = 6)]
fn a_grid_knows_its_neighbours(world: &Comm) -> Result<()> {
    fails(world.cart([4, 0], [false; 2]), Class::Dims, "4");
    let grid = world.cart([0, 0], [false, true])?;
    let (me, [row, column]) = (grid.rank(), grid.coords());
    assert_eq!((grid.dims(), 2 * row + column), ([3, 2], me));
    assert_eq!([grid.rank_at([1, -1]), grid.rank_at([3, 0])], [Some(3), None]);
    let [up, down] = grid.shift(0, 1)?;
    assert_eq!([up, down], [me.checked_sub(2), Some(me + 2).filter(|&rank| rank < 6)]);
    assert_eq!(grid.sub(&[0])?.allgather_one(me)?, [column, column + 2, column + 4]);
    fails(grid.sub(&[2]), Class::Dims, "axis 2");

    let mut heard = [[9; 2]; 4];
    grid.neighbour_alltoall(&[0, 1, 2, 3].map(|side| [me, side]), &mut heard)?;
    let from = |rank: Option<usize>, side| rank.map_or([9; 2], |rank| [rank, side]);
    assert_eq!(heard, [from(up, 1), from(down, 0), [me ^ 1, 3], [me ^ 1, 2]]);
    Ok(())
}

#[tutti_mpi::test(ranks = 3)]
fn a_graph_has_directed_edges(world: &Comm) -> Result<()> {
    fails(world.graph(&[3], &[]), Class::Rank, "rank 3");
    let (previous, next) = ring(world);
    let (graph, mut heard) = (world.graph(&[previous], &[next])?, [9]);
    graph.neighbour_allgather(&[world.rank()], &mut heard)?;
    assert_eq!(heard, [previous]);
    fails(graph.neighbour_allgather(&[0], &mut []), Class::Count, "`recv`");
    Ok(())
}

#[tutti_mpi::test(ranks = 3)]
fn any_rank_may_give_any_edge(world: &Comm) -> Result<()> {
    let ((previous, next), me) = (ring(world), world.rank());
    let graph = world.graph_of_edges(&[Edge { from: next, to: previous, weight: me as u32 }])?;
    assert_eq!([graph.sources(), graph.destinations()], [[Some(previous)], [Some(next)]]);
    assert_eq!(graph.weights(), Some([vec![next as u32], vec![previous as u32]]));
    assert_eq!(world.graph(&[], &[])?.weights(), None);
    fails(world.graph_of_edges(&[Edge { from: 0, to: 3, weight: 0 }]), Class::Rank, "3");
    Ok(())
}
