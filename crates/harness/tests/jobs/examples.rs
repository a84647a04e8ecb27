//! The programs in `examples/`, in each language.

use std::fs;
use std::path::PathBuf;

use tutti_harness::{Abi, Program, Rig, Run, Scratch, any_abi, cache, has_abi, mpirun, repository, skip};

use crate::rust::built;

fn compiled(name: &str) -> PathBuf {
    Program::new(repository().join("examples").join(name)).build(any_abi())
}

fn ring_says(ranks: usize) -> String {
    format!("The token went round {ranks} ranks and came back as {}.\n", ranks * (ranks - 1) / 2)
}

#[test]
fn the_ring_runs_alone_under_mpirun_and_beside_c() {
    let ring = built("examples/ring");
    Run::new(&ring).run().success().stdout_is(&ring_says(1));
    mpirun().ranks(4).arg(&ring).run().success().stdout_is(&ring_says(4));
    mpirun()
        .ranks(2)
        .arg(compiled("ring.c"))
        .arg(":")
        .ranks(3)
        .arg(&ring)
        .run()
        .success()
        .stdout_is(&ring_says(5));
}

#[test]
fn the_ring_runs_under_srun() {
    if Rig::Slurm.is_available() {
        let (ring, cluster) = (built("examples/ring"), Rig::Slurm.start());
        cluster
            .enter(Run::new("srun").words("--mpi=pmi2 -n 2").arg(ring))
            .run()
            .success()
            .stdout_is(&ring_says(2));
    }
}

/// The plate that the heat solvers must write, worked out on one array, and their last line.
fn plate() -> (Vec<u8>, String) {
    const ROWS: usize = 61;
    const COLUMNS: usize = 83;
    let mut cells = vec![[0.0_f64; COLUMNS + 2]; ROWS + 2];
    cells[0].fill(100.0);
    cells.iter_mut().for_each(|row| row[0] = 50.0);
    let inside = || (1..=ROWS).flat_map(|row| (1..=COLUMNS).map(move |column| (row, column)));
    let mut old = cells.clone();
    for _ in 0..200 {
        old.clone_from(&cells);
        for (i, j) in inside() {
            cells[i][j] = 0.25 * ((old[i - 1][j] + old[i + 1][j]) + (old[i][j - 1] + old[i][j + 1]));
        }
    }
    let change = inside().map(|(i, j)| (cells[i][j] - old[i][j]).abs()).fold(0.0, f64::max);
    let bytes = inside().flat_map(|(i, j)| cells[i][j].to_ne_bytes()).collect();
    (bytes, format!("The last step changed a cell by at most {change:.9}.\n"))
}

#[track_caller]
fn solves_the_plate(program: &[PathBuf]) {
    let (scratch, (bytes, line)) = (Scratch::new("heat"), plate());
    for ranks in [1, 6] {
        // It is longer than the plate, so it must be emptied.
        let file = scratch.write("plate", vec![1; 2 * bytes.len()]);
        let outcome = mpirun().env("OPENBLAS_NUM_THREADS", "1").ranks(ranks).args(program).arg(&file).run();
        outcome
            .success()
            .stdout_is(&line)
            .check(fs::read(file).unwrap() == bytes, "the same bits as on one array");
    }
}

#[test]
fn heat_in_rust() {
    solves_the_plate(&[built("examples/heat")]);
}

#[test]
fn heat_in_c() {
    solves_the_plate(&[compiled("heat.c")]);
}

#[test]
fn heat_in_fortran() {
    solves_the_plate(&[compiled("heat.f90")]);
}

#[test]
fn heat_in_python() {
    match cache::python_environment("examples", &["--only-binary=:all:", "mpi4py", "numpy"]) {
        Ok(_) if !has_abi("mpi4py", Abi::Mpich) => {}
        Ok(python) => solves_the_plate(&[python.join("bin/python"), repository().join("examples/heat.py")]),
        Err(error) => skip("mpi4py", &format!("{error:#}")),
    }
}
