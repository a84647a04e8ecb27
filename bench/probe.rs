//! Some cases of `probe.c` on the Rust API, measured in the same way.

use std::time::Instant;

use tutti_mpi::op::{Max, Sum};
use tutti_mpi::{Comm, Result};

const BATCHES: usize = 7;
const BATCH_SECONDS: f64 = 0.012;

fn timed(world: &Comm, repeats: u32, run: &mut impl FnMut(u8) -> Result<()>) -> Result<f64> {
    world.barrier()?;
    let start = Instant::now();
    (0..repeats).try_for_each(|stamp| run(stamp as u8))?;
    world.allreduce_one(start.elapsed().as_secs_f64(), Max)
}

/// The microseconds that `run` takes.
fn measure(world: &Comm, mut run: impl FnMut(u8) -> Result<()>) -> Result<f64> {
    let mut repeats = 1;
    timed(world, 1, &mut run)?;
    while timed(world, repeats, &mut run)? < BATCH_SECONDS {
        repeats *= 2;
    }
    let mut times = (0..BATCHES).map(|_| timed(world, repeats, &mut run)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(1e6 * times[BATCHES / 2] / f64::from(repeats))
}

fn latency(world: &Comm, bytes: usize) -> Result<f64> {
    let (me, mut send, mut recv) = (world.rank(), vec![1; bytes], vec![1; bytes]);
    let bounce = |stamp| {
        (send[0], send[bytes - 1]) = (stamp, stamp);
        if me == 0 {
            world.send(&send, 1, 0)?;
        }
        world.recv(&mut recv, 1 - me, 0)?;
        if me == 1 {
            world.send(&send, 0, 0)?;
        }
        assert!(recv[0] == stamp && recv[bytes - 1] == stamp);
        Ok(())
    };
    Ok(measure(world, bounce)? / 2.0)
}

fn allreduce(world: &Comm, count: usize) -> Result<f64> {
    let (ranks, mut send, mut recv) = (world.size() as f64, vec![1.0; count], vec![1.0; count]);
    measure(world, |stamp| {
        (send[0], send[count - 1]) = (f64::from(stamp), f64::from(stamp));
        world.allreduce(&send, &mut recv, Sum)?;
        assert!(recv[0] == f64::from(stamp) * ranks && recv[count - 1] == recv[0]);
        Ok(())
    })
}

fn main() -> Result<()> {
    let world = tutti_mpi::init()?;
    for case in std::env::args().skip(1) {
        let (name, bytes) = case.split_once(':').unwrap_or((&case, "8"));
        let figure = match (name, bytes.parse()) {
            ("latency", Ok(bytes)) => latency(world, bytes)?,
            ("allreduce", Ok(bytes)) => allreduce(world, bytes / 8)?,
            ("barrier", _) => measure(world, |_| world.barrier())?,
            _ => continue,
        };
        if world.rank() == 0 {
            println!("{case} {figure:.4}");
        }
    }
    Ok(())
}
