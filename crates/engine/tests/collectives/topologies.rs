//! Topologies, and the collectives on them.

use tutti_mpi_engine::coll::{Blocks, NeighbourExchange};
use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::topology::{Adjacency, Axis, Grid, Link, Topology, fill_dims};
use tutti_mpi_engine::{Class, Rank};

use crate::model::Memory;

/// The least difference between the greatest and the least of `slots` factors of `rest`, by trying all.
fn least_spread(rest: usize, slots: usize, (low, high): (usize, usize)) -> usize {
    if slots == 1 {
        return high.max(rest) - low.min(rest);
    }
    let factors = (1..=rest).filter(|&factor| rest.is_multiple_of(factor));
    factors
        .map(|factor| least_spread(rest / factor, slots - 1, (low.min(factor), high.max(factor))))
        .min()
        .unwrap()
}

#[test]
fn dimensions_are_as_even_as_can_be() {
    for (nodes, slots) in (1..=400).flat_map(|nodes| (1..=4).map(move |slots| (nodes, slots))) {
        let mut dims = vec![0; slots];
        fill_dims(nodes, &mut dims).unwrap();
        assert!(dims.iter().product::<usize>() == nodes && dims.iter().rev().is_sorted(), "{dims:?}");
        assert_eq!(dims[0] - dims[slots - 1], least_spread(nodes, slots, (nodes, 1)), "{dims:?}");
    }
    let mut dims = [0, 3, 0];
    assert_eq!(fill_dims(7, &mut dims).unwrap_err().class(), Class::Dims);
    fill_dims(24, &mut dims).unwrap();
    assert_eq!(dims, [4, 3, 2]);
    // The number with the most divisors that an `int` holds.
    for slots in [8, 12, 40] {
        let mut dims = vec![0; slots];
        fill_dims(2_095_133_040, &mut dims).unwrap();
        assert_eq!(dims.iter().product::<usize>(), 2_095_133_040);
    }
}

#[test]
fn a_grid_exchanges_with_each_neighbour_even_where_both_are_one_rank() {
    let axes = [(2, true), (3, false), (1, true)].map(|(len, periodic)| Axis { len, periodic });
    let grid = Grid::new(axes.into()).unwrap();
    Simulation::new(7, 1).run(async |world| {
        let Some(comm) = world.first_ranks(grid.size()).unwrap() else {
            return assert_eq!(world.rank(), Rank(6));
        };
        let me = u64::from(comm.rank().0);
        let (outgoing, incoming) =
            (Memory::new(1, &[0, 1, 2, 3, 4, 5].map(|side| 10 * me + side)), Memory::blank(2, 6));
        let [send, receive] =
            [&outgoing, &incoming].map(|memory| Blocks::Even { whole: memory.buf.clone(), each: 8 });
        let neighbours = Topology::Cartesian(grid.clone()).neighbours(comm.rank()).unwrap();
        comm.run(&NeighbourExchange { neighbours: neighbours.into(), send, receive }).await.unwrap();
        let across = 10 * ((me + 3) % 6);
        let below = if me % 3 > 0 { 10 * (me - 1) + 3 } else { u64::MAX };
        let above = if me % 3 < 2 { 10 * (me + 1) + 2 } else { u64::MAX };
        incoming.expect(&[across + 1, across, below, above, 10 * me + 5, 10 * me + 4]);

        let (column, _) = grid.sub(&comm, &[true, false, true]);
        assert_eq!(
            column.allgather_integers([me as i64]).await.unwrap(),
            [[me as i64 % 3], [me as i64 % 3 + 3]]
        );
    });
}

#[test]
fn edges_reach_both_of_their_ends() {
    let link = |rank, weight| Link { rank: Rank(rank), weight };
    let ends = Simulation::new(3, 2).run(async |world| {
        let edges = [(Rank(0), link(1, 5)), (Rank(1), link(1, 6))];
        let own = Adjacency::exchange(&world, if world.rank() == Rank(2) { &edges } else { &[] }, true)
            .await
            .unwrap();
        (own.sources, own.destinations)
    });
    assert_eq!(
        ends,
        [(vec![], vec![link(1, 5)]), (vec![link(0, 5), link(1, 6)], vec![link(1, 6)]), (vec![], vec![])]
    );
}
