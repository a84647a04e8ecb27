//! The calls of `calls.c` through the Rust API, on two ranks, and measured in the same way.

use std::time::Instant;

use ndarray::Array2;
use tutti_mpi::op::{Max, Sum};
use tutti_mpi::{Comm, Result, SharedWindow, Window};

const BATCHES: usize = 7;
const BATCH_SECONDS: f64 = 0.012;
const PARTITIONS: usize = 4;

fn timed(world: &Comm, repeats: u32, run: &mut impl FnMut(f64) -> Result<()>) -> Result<f64> {
    world.barrier()?;
    let start = Instant::now();
    (0..repeats).try_for_each(|stamp| run(f64::from(stamp & 255)))?;
    world.allreduce_one(start.elapsed().as_secs_f64(), Max)
}

/// The microseconds that `run` takes.
fn measure(world: &Comm, mut run: impl FnMut(f64) -> Result<()>) -> Result<f64> {
    let mut repeats = 1;
    timed(world, 1, &mut run)?;
    while timed(world, repeats, &mut run)? < BATCH_SECONDS {
        repeats *= 2;
    }
    let mut times = (0..BATCHES).map(|_| timed(world, repeats, &mut run)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(1e6 * times[BATCHES / 2] / f64::from(repeats))
}

/// Half of a round trip on a `Comm` or an `InterComm`.
macro_rules! latency {
    ($world:expr, $comm:expr, $peer:expr, $send:ident, $recv:ident) => {{
        let (comm, peer, me) = ($comm, $peer, $world.rank());
        let bounce = |stamp| {
            $send[0] = stamp;
            if me == 0 {
                comm.send(&$send, peer, 0)?;
            }
            comm.recv(&mut $recv, peer, 0)?;
            if me == 1 {
                comm.send(&$send, peer, 0)?;
            }
            assert!($recv[0] == stamp);
            Ok(())
        };
        Ok(measure($world, bounce)? / 2.0)
    }};
}

fn column(world: &Comm, count: usize) -> Result<f64> {
    let (me, mut send, mut recv) = (world.rank(), Array2::ones((count, 4)), Array2::<f64>::ones((count, 4)));
    let bounce = |stamp| {
        send[[0, 0]] = stamp;
        if me == 0 {
            world.blocking().send(send.column(0), 1, 0)?;
        }
        world.blocking().recv(recv.column_mut(0), 1 - me, 0)?;
        if me == 1 {
            world.blocking().send(send.column(0), 0, 0)?;
        }
        assert!(recv[[0, 0]] == stamp);
        Ok(())
    };
    Ok(measure(world, bounce)? / 2.0)
}

fn persistent(world: &Comm, send: Vec<f64>, recv: Vec<f64>) -> Result<f64> {
    let me = world.rank();
    let (mut send, mut recv) =
        (world.prepare().send(send, 1 - me, 0)?, world.prepare().recv(recv, 1 - me, 0)?);
    let bounce = |stamp| {
        send.buffers_mut()?[0] = stamp;
        for turn in 0..2 {
            if turn == me {
                send.start().and_then(|()| send.wait())?
            } else {
                recv.start().and_then(|()| recv.wait().map(drop))?
            }
        }
        assert!(recv.buffers()?[0] == stamp);
        Ok(())
    };
    Ok(measure(world, bounce)? / 2.0)
}

fn partitioned(world: &Comm, send: Vec<f64>, recv: Vec<f64>) -> Result<f64> {
    let mut send = world.partitioned_send(send, PARTITIONS, 1 - world.rank(), 0)?;
    let mut recv = world.partitioned_recv(recv, PARTITIONS, 1 - world.rank(), 0)?;
    measure(world, |stamp| {
        recv.start()?;
        send.start()?;
        for mut partition in send.partitions() {
            partition[0] = stamp;
            partition.ready()?;
        }
        send.wait()?;
        assert!(recv.wait()?[0] == stamp);
        Ok(())
    })
}

fn figure(world: &Comm, name: &str, count: usize) -> Result<f64> {
    let (me, other, mut send, mut recv) =
        (world.rank(), 1 - world.rank(), vec![1.0; count], vec![1.0; count]);
    match name {
        "latency" => latency!(world, world, other, send, recv),
        "intercomm" => {
            latency!(world, world.split(me as u32, 0)?.intercomm(0, world, other, 0)?, 0, send, recv)
        }
        "column" => column(world, count),
        "persistent" => persistent(world, send, recv),
        "partitioned" => partitioned(world, send, recv),
        "mprobe" => measure(world, |stamp| {
            send[0] = stamp;
            world.send(&send, other, 0)?;
            world.matched_probe(other, 0)?.recv(&mut recv).map(|_| assert!(recv[0] == stamp))
        }),
        "barrier" => measure(world, |_| world.barrier()),
        "allreduce" => measure(world, |stamp| {
            send[0] = stamp;
            world.allreduce(&send, &mut recv, Sum).map(|()| assert!(recv[0] == 2.0 * stamp))
        }),
        "iscan" => measure(world, |stamp| {
            send[0] = stamp;
            (send, recv) =
                world.start().scan(std::mem::take(&mut send), std::mem::take(&mut recv), Sum)?.wait()?;
            assert!(recv[0] == (me + 1) as f64 * stamp);
            Ok(())
        }),
        "persistent-allreduce" => {
            let mut sum = world.prepare().allreduce(recv, Sum)?;
            measure(world, |stamp| {
                sum.buffers_mut()?[0] = stamp;
                sum.start()?;
                sum.wait()?;
                sum.buffers().map(|sum| assert!(sum[0] == 2.0 * stamp))
            })
        }
        "neighbours" => {
            let graph = world.graph(&[other], &[other])?;
            measure(world, |stamp| {
                send[0] = stamp;
                graph.neighbour_alltoall(&send, &mut recv).map(|()| assert!(recv[0] == stamp))
            })
        }
        "shared" => {
            let mut window = SharedWindow::new(world, count)?;
            measure(world, |stamp| window.write(me, |part| part[0] = stamp))
        }
        "agree" => {
            measure(world, |stamp| world.agree(stamp as u32).map(|it| assert!(it.bits == stamp as u32)))
        }
        "put" => {
            let mut window = Window::new(world, count)?;
            measure(world, |stamp| {
                send[0] = stamp;
                window.fence(|epoch| epoch.put(&send, other, 0))
            })
        }
        _ => tutti_mpi::abort(2, &format!("there is no case {name}")),
    }
}

fn main() -> Result<()> {
    let world = tutti_mpi::init()?;
    for case in std::env::args().skip(1) {
        let (name, bytes) = case.split_once(':').unwrap_or((&case, "8"));
        let figure = figure(world, name, bytes.parse().map_or(1, |bytes: usize| bytes / 8))?;
        if world.rank() == 0 {
            println!("{case} {figure:.4}");
        }
    }
    Ok(())
}
