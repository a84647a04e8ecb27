//! Programs that distributions built with other MPIs: how to run each, and its right answer.
//!
//! The answers are those that Open MPI 4.1 or MPICH 4.0 gives. Each also shows the size of the job, since a program
//! that runs as several one-rank jobs can still print a right result.

pub mod fenicsx;
mod unpacked;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tutti_workbench::{Abi, Outcome, Run, cache, repository};

use crate::packages;

/// Where a program comes from.
#[derive(Clone, Copy)]
pub enum Origin {
    Debian(&'static [&'static str]),
    /// Debian's too, but kept in the cache.
    Unpacked(&'static [&'static str]),
    /// conda-forge's MPICH builds, whose binaries have a `DT_RPATH`.
    Conda,
    /// conda-forge's too, in an environment of this name with these packages.
    CondaApart(&'static str, &'static [&'static str]),
}

pub struct Application {
    pub name: &'static str,
    pub abi: Abi,
    pub origin: Origin,
    /// Completes a run of `mpirun`, and writes any input files.
    pub command: fn(Run, &Job) -> Result<Run>,
    pub is_right: fn(&Outcome, &Job) -> bool,
}

/// One run of an application.
pub struct Job {
    /// `/usr`, or the folder in the cache that stands for it.
    pub prefix: PathBuf,
    /// The working directory.
    pub folder: PathBuf,
    pub ranks: usize,
}

impl Origin {
    /// Installs it if need be, and returns its prefix.
    pub fn install(self) -> Result<PathBuf> {
        match self {
            Origin::Debian(names) => packages::ensure_installed(names).map(|()| "/usr".into()),
            Origin::Unpacked(names) => packages::unpack(names),
            Origin::Conda => {
                cache::conda_environment("programs/conda", &["mpich", "petsc4py", "h5py=*=mpi_mpich_*"])
            }
            Origin::CondaApart(name, packages) => {
                cache::conda_environment(&format!("programs/{name}"), packages)
            }
        }
    }
}

impl Application {
    /// Installs it, and makes an empty folder to run it in.
    pub fn job(&self, folder: &Path, ranks: usize) -> Result<Job> {
        crate::empty_folder(folder)?;
        Ok(Job { prefix: self.origin.install()?, folder: folder.into(), ranks })
    }

    /// The whole command, from a run of `mpirun` that has its rank count.
    pub fn run(&self, mpirun: Run, job: &Job) -> Result<Run> {
        let one_thread = [("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")];
        (self.command)(mpirun.envs(one_thread).current_dir(&job.folder), job)
    }
}

impl Job {
    /// Copies an example input, with the first words of the lines that end in each label replaced.
    fn adapt_input(&self, example: &Path, name: &str, changes: &[(&str, &str)]) -> Result<()> {
        let text =
            fs::read_to_string(example).with_context(|| format!("cannot read {}", example.display()))?;
        let adapt = |line: &str| match changes.iter().find(|(label, _)| line.trim_end().ends_with(label)) {
            Some((label, value)) => format!("{value} {label}\n"),
            None => format!("{line}\n"),
        };
        Ok(fs::write(self.folder.join(name), text.lines().map(adapt).collect::<String>())?)
    }

    fn python(&self, run: Run, script: &str) -> Run {
        run.arg(self.prefix.join("bin/python3")).arg(input(script))
    }
}

/// One of the repository's inputs for these programs.
fn input(name: &str) -> PathBuf {
    repository().join("conformance/programs").join(name)
}

fn says(outcome: &Outcome, words: &str) -> bool {
    has_words(&outcome.stdout, words)
}

/// Whether `text` has this run of words, however they are spaced.
pub fn has_words(text: &str, words: &str) -> bool {
    text.split_whitespace().collect::<Vec<_>>().join(" ").contains(words)
}

pub const HPCC: Application = Application {
    name: "hpcc",
    abi: Abi::OpenMpi,
    origin: Origin::Debian(&["hpcc"]),
    command: |run, job| {
        let example = job.prefix.join("share/doc/hpcc/examples/_hpccinf.txt");
        job.adapt_input(
            &example,
            "hpccinf.txt",
            &[(" Ns", "500"), (" Ps", "1"), (" Qs", &job.ranks.to_string())],
        )?;
        Ok(run.arg("hpcc"))
    },
    is_right: |_, job| {
        let report = fs::read_to_string(job.folder.join("hpccoutf.txt")).unwrap_or_default();
        report.contains("\nSuccess=1\n") && report.contains(&format!("\nCommWorldProcs={}\n", job.ranks))
    },
};

pub const LAMMPS: Application = Application {
    name: "lammps",
    abi: Abi::OpenMpi,
    origin: Origin::Debian(&["lammps", "lammps-examples"]),
    command: |run, job| Ok(run.words("lmp -in").arg(job.prefix.join("share/lammps/examples/melt/in.melt"))),
    is_right: |outcome, job| {
        says(outcome, "250 1.6645597 -4.7774327") && says(outcome, &format!("on {} procs", job.ranks))
    },
};

fn scalapack(run: Run, job: &Job, build: &str) -> Result<Run> {
    let tests = job.prefix.join(format!("lib/{ARCH}-linux-gnu/scalapack/{build}-tests"));
    let grids = [("(ordered pairs of P & Q)", "3"), ("values of P", "1 2 1"), ("values of Q", "1 1 2")];
    job.adapt_input(&tests.join("LU.dat"), "LU.dat", &grids)?;
    Ok(run.arg(tests.join("xdlu")))
}

const SCALAPACK: Application = Application {
    name: "scalapack",
    abi: Abi::OpenMpi,
    origin: Origin::Debian(&["scalapack-mpi-test"]),
    command: |run, job| scalapack(run, job, "openmpi"),
    is_right: |outcome, _| {
        says(outcome, " 0 tests completed and failed")
            && says(outcome, " 0 tests skipped")
            && says(outcome, "180 tests completed and passed")
    },
};

const NETPIPE_OPTIONS: &str = "-i -u 65536 -n 10";

const NETPIPE: Application = Application {
    name: "netpipe",
    abi: Abi::OpenMpi,
    origin: Origin::Debian(&["netpipe-openmpi"]),
    command: |run, _| Ok(run.arg("NPopenmpi").words(NETPIPE_OPTIONS)),
    is_right: |outcome, _| outcome.stderr.matches("Integrity check passed").count() == 28,
};

/// Where Debian's PETSc is.
pub fn petsc_folder(job: &Job) -> Result<PathBuf> {
    // The development packages, which FEniCSx needs, put links beside the version's folder.
    let versions = fs::read_dir(job.prefix.join("lib/petscdir"))?.flatten();
    let mut builds = versions.map(|version| version.path().join(format!("{ARCH}-linux-gnu-real")));
    builds.find(|build| build.is_dir()).context("PETSc is not installed")
}

pub const PETSC: Application = Application {
    name: "petsc4py",
    abi: Abi::OpenMpi,
    origin: Origin::Debian(&["python3-petsc4py"]),
    command: |run, job| Ok(job.python(run, "ksp.py").env("PETSC_DIR", petsc_folder(job)?)),
    is_right: |outcome, _| says(outcome, "size 2 its 50 sum 85850.000"),
};

const HDF5: Application = Application {
    name: "h5py",
    abi: Abi::OpenMpi,
    origin: Origin::Debian(&["python3-h5py-mpi"]),
    command: |run, job| Ok(job.python(run, "h5.py")),
    is_right: |outcome, _| outcome.stdout == "sum 3000\n",
};

/// All but [`fenicsx`]. The answers hold at two ranks, and those of [`HPCC`] and [`LAMMPS`] at any number.
pub const APPLICATIONS: &[Application] = &[
    HPCC,
    LAMMPS,
    SCALAPACK,
    Application { abi: Abi::Mpich, command: |run, job| scalapack(run, job, "mpich"), ..SCALAPACK },
    Application {
        name: "mumps",
        abi: Abi::OpenMpi,
        origin: Origin::Debian(&["mumps-test"]),
        command: |run, job| {
            let tests = job.prefix.join("lib/mumps");
            Ok(run.arg(tests.join("dsimpletest")).stdin(fs::read(tests.join("input_simpletest_real"))?))
        },
        is_right: |outcome, _| {
            let solution = outcome.stdout.split_once("Solution is").unwrap_or_default().1.split_whitespace();
            let rounded = solution
                .take(5)
                .filter_map(|number| number.parse::<f64>().ok())
                .map(|number| (number * 1e6).round() / 1e6);
            rounded.eq([1.0, 2.0, 3.0, 4.0, 5.0]) && says(outcome, "#MPI = 2")
        },
    },
    NETPIPE,
    Application {
        abi: Abi::Mpich,
        origin: Origin::Debian(&["netpipe-mpich2"]),
        command: |run, _| Ok(run.arg("NPmpich2").words(NETPIPE_OPTIONS)),
        ..NETPIPE
    },
    PETSC,
    Application {
        abi: Abi::Mpich,
        origin: Origin::Conda,
        command: |run, job| Ok(job.python(run, "ksp.py")),
        ..PETSC
    },
    HDF5,
    Application { abi: Abi::Mpich, origin: Origin::Conda, ..HDF5 },
    unpacked::COARRAYS,
    unpacked::ELK,
    unpacked::GROMACS,
    unpacked::MUSIC,
    unpacked::NWCHEM,
    unpacked::QUANTUM_ESPRESSO,
    unpacked::SCOTCH,
];
