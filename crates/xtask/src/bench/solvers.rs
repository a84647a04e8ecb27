//! Applications' solver time, apart from their start-up. A case is `NAME:RANKS`, or `NAME:RANKS:STEPS` for another length.
//!
//! The problems are in `bench/solvers`. They are small, so that ranks communicate often, and run for many steps.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tutti_workbench::{Peer, Run, repository};

use crate::applications::{Job, LAMMPS, Origin, PETSC, has_words, petsc_folder};

/// What follows a case in the name of its other figure: the time from launch to exit, less the solver's.
pub const START_UP: &str = "/start-up";

struct Solver {
    name: &'static str,
    origin: Origin,
    /// Enough for over 10 s on two cores.
    steps: u32,
    /// Completes a run of `mpirun`, and prepares its input.
    command: fn(Run, &Job, u32) -> Result<Run>,
    /// The solver's seconds and the number of ranks follow these words.
    timed: &'static str,
    /// What a right answer has.
    answer: &'static str,
}

const SOLVERS: [Solver; 4] = [
    Solver {
        name: "lammps",
        origin: LAMMPS.origin,
        steps: 11_000,
        command: |run, _, steps| {
            Ok(run.words(&format!("lmp -var steps {steps} -in")).arg(input("lammps.in")))
        },
        timed: "Loop time of",
        answer: "energy -4.6 atoms 4000",
    },
    Solver {
        name: "openfoam",
        origin: Origin::Unpacked(&["openfoam", "libopenfoam"]),
        steps: 1000,
        command: openfoam,
        timed: "solver time",
        answer: "procs, stable",
    },
    Solver {
        name: "petsc",
        origin: PETSC.origin,
        steps: 3000,
        command: |run, job, steps| {
            let python = run.env("PETSC_DIR", petsc_folder(job)?).arg(job.prefix.join("bin/python3"));
            Ok(python.arg(input("poisson.py")).arg(steps.to_string()))
        },
        timed: "solver time",
        answer: "sum 13824.00",
    },
    Solver {
        name: "armci",
        origin: Origin::Unpacked(&["libarmci-mpi-dev"]),
        steps: 1200,
        command: |run, job, steps| {
            let library = job.prefix.join(format!("lib/{ARCH}-linux-gnu/libarmci-openmpi.a"));
            let compiler =
                Peer::OpenMpi4.run("mpicc")?.words("-O2 -o armci -I").arg(job.prefix.join("include"));
            compiler.arg(input("armci.c")).arg(library).arg("-lm").current_dir(&job.folder).output()?;
            Ok(run.arg("./armci").arg(steps.to_string()))
        },
        timed: "solver time",
        answer: "procs, 0 wrong",
    },
];

fn input(name: &str) -> PathBuf {
    repository().join("bench/solvers").join(name)
}

/// A lid-driven cavity. OpenFOAM's own clock counts whole seconds, so the ends of its time loop are timed as it prints them.
fn openfoam(run: Run, job: &Job, steps: u32) -> Result<Run> {
    const TIMED: &str = r#""$@" | tee log | grep --line-buffered -E '^(Starting time loop|End)$' |
        while read -r _; do date +%s.%N; done >times
        awk 'FILENAME == "times" { t[FNR] = $1 } /^nProcs/ { n = $3 } /^Courant/ { c = $6 } /FATAL/ { print }
             END { if (2 in t) print "solver time", t[2] - t[1], "on", n, "procs,", (c > 0 && c < 1 ? "stable" : "unstable") }' times log"#;
    Run::new("cp").arg("-r").arg(input("cavity/.")).arg(&job.folder).output()?;
    let append = |name: &str, line: String| {
        writeln!(File::options().append(true).open(job.folder.join(name))?, "{line}")
    };
    append("system/controlDict", format!("endTime {steps}e-3;"))?;
    append(
        "system/decomposeParDict",
        format!("numberOfSubdomains {0}; coeffs {{ n (1 1 {0}); }}", job.ranks),
    )?;
    let libraries =
        ["lib/openmpi-system", "lib", &format!("lib/{ARCH}-linux-gnu")].map(|it| job.prefix.join(it));
    let libraries = std::env::join_paths(libraries)?;
    let program = |run: Run, name: &str| {
        let run =
            run.env("WM_PROJECT_DIR", job.prefix.join("share/openfoam")).env("LD_LIBRARY_PATH", &libraries);
        run.env("PWD", &job.folder).current_dir(&job.folder).arg(job.prefix.join("bin").join(name))
    };
    for tool in ["blockMesh", "decomposePar"] {
        program(Run::new("env"), tool).output()?;
    }
    Ok(program(run, "icoFoam").arg("-parallel").under(Run::new("sh").args(["-c", TIMED, "sh"])))
}

fn parse(case: &str) -> Result<(&'static Solver, usize, u32)> {
    let mut parts = case.split(':');
    let name = parts.next();
    let solver = SOLVERS.iter().find(|solver| Some(solver.name) == name);
    let solver = solver.context("a case is of lammps, openfoam, petsc or armci")?;
    let ranks = parts.next().and_then(|it| it.parse().ok()).context("a case is NAME:RANKS[:STEPS]")?;
    Ok((solver, ranks, parts.next().map_or(Ok(solver.steps), str::parse)?))
}

/// Installs the application of a case.
pub fn install(case: &str) -> Result<PathBuf> {
    parse(case)?.0.origin.install()
}

/// Runs each case once, under the `mpirun` for so many ranks, and gives both of its figures in seconds.
pub fn measure(
    mpirun: impl Fn(usize) -> Result<Run>,
    folder: &Path,
    cases: &[String],
) -> Result<BTreeMap<String, f64>> {
    let mut figures = BTreeMap::new();
    for case in cases {
        let (solver, ranks, steps) = parse(case)?;
        let job = Job { prefix: install(case)?, folder: folder.join(solver.name), ranks };
        crate::empty_folder(&job.folder)?;
        let run = mpirun(ranks)?.envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")]);
        let outcome = (solver.command)(run.current_dir(&job.folder), &job, steps)?.try_run()?;
        fs::write(job.folder.join("output"), &outcome.stdout)?;
        let seconds = solver_seconds(&outcome.stdout, solver.timed, ranks);
        ensure!(
            outcome.succeeded() && has_words(&outcome.stdout, solver.answer),
            "no right answer: {outcome}"
        );
        let seconds = seconds.with_context(|| format!("no solver time for {ranks} ranks: {outcome}"))?;
        figures.insert(case.clone(), seconds);
        figures.insert(format!("{case}{START_UP}"), outcome.elapsed.as_secs_f64() - seconds);
    }
    Ok(figures)
}

/// Reads `TIMED SECONDS on RANKS procs`. Several jobs of one rank would each give another count.
fn solver_seconds(printed: &str, timed: &str, ranks: usize) -> Option<f64> {
    let (seconds, rest) = printed.split_once(timed)?.1.trim_start().split_once(' ')?;
    seconds.parse().ok().filter(|_| rest.starts_with(&format!("on {ranks} procs")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_counts_only_for_the_whole_job() {
        let read =
            |ranks| super::solver_seconds("Step\nLoop time of 12.5 on 8 procs for 3", "Loop time of", ranks);
        assert_eq!([read(8), read(2)], [Some(12.5), None]);
    }
}
