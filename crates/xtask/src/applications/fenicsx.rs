//! FEniCSx, which builds its meshes with one sparse exchange after another, each ended by `MPI_Ibarrier`.

use tutti_workbench::Abi;

use super::{Application, Origin, says};

const DEBIAN: Application = Application {
    name: "fenicsx",
    abi: Abi::OpenMpi,
    origin: Origin::Debian(&["python3-dolfinx"]),
    // It compiles its forms into a cache, which the job's ranks then share with no other job.
    command: |run, job| Ok(job.python(run, "poisson.py").env("XDG_CACHE_HOME", &job.folder)),
    is_right: |outcome, job| {
        says(outcome, &format!("1152 cells on {} ranks integral 2.000000 error 0.000000", job.ranks))
    },
};

const CONDA: Application = Application {
    abi: Abi::Mpich,
    origin: Origin::CondaApart("conda-fenicsx", &["mpich", "fenics-dolfinx=0.11"]),
    ..DEBIAN
};

/// Both builds. Their exchanges overtake each other only among more than two ranks.
pub const BUILDS: &[Application] = &[DEBIAN, CONDA];
