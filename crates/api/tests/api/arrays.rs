use ndarray::{Array, Array2, Array3, ShapeBuilder, s};
use tutti_mpi::op::{self, Sum};
use tutti_mpi::{Comm, Result};

use crate::{Particle, particle};

fn cube(side: usize) -> Array3<usize> {
    Array::from_shape_fn((side, side, side), |(i, j, k)| 1_000_000 * i + 1000 * j + k)
}

#[tutti_mpi::test(ranks = 2)]
fn views_travel_in_their_logical_order(world: &Comm) -> Result<()> {
    for cube in [cube(4), cube(70)] {
        let row = cube.slice(s![1..2, 1..2, ..]);
        let views = [
            cube.view(),
            cube.t(),
            cube.slice(s![.., 2..3, ..]),
            cube.slice(s![..;-1, 1..;2, ..;-3]),
            cube.slice(s![.., 0..0, ..]),
            row.broadcast(cube.dim()).expect("the lengths suit"),
        ];
        for view in views {
            if world.rank() == 0 {
                world.blocking().send(view, 1, 0)?;
                world.blocking().send(view, 1, 0)?;
                continue;
            }
            assert!(world.recv_vec::<usize>(0, 0)?.0.iter().eq(view.iter()));
            let by_columns = Array3::<usize>::zeros(view.raw_dim().f());
            assert_eq!(world.start().recv(by_columns, 0, 0)?.wait()?.0, view);
        }
    }
    Ok(())
}

#[tutti_mpi::test(ranks = 3)]
fn collectives_touch_only_the_view(world: &Comm) -> Result<()> {
    let mut grid = Array2::from_elem((3, 4), world.rank() + 1);
    world.blocking().allreduce(grid.column_mut(0), Sum)?;
    world.blocking().allreduce(grid.column_mut(1), op::closure(|a: usize, b| a.max(b)))?;
    world.blocking().allgather(&[world.rank()], grid.slice_mut(s![..;-1, 2]))?;
    assert_eq!(grid.row(0).to_vec(), [6, 3, 2, world.rank() + 1]);

    let mut particles = Array2::from_shape_fn((2, 2), |(i, j)| particle(10 * world.rank() + 2 * i + j));
    world.blocking().bcast(particles.column_mut(1), 2)?;
    let expected: [Particle; 4] = [10 * world.rank(), 21, 10 * world.rank() + 2, 23].map(particle);
    assert!(particles.iter().eq(&expected));
    Ok(())
}
