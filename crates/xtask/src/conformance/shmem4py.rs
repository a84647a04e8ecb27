//! shmem4py's tests, on the module that Tutti's `oshcc` builds from its source. A case is one module of tests.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tutti_workbench::cache::{self, FETCH_LIMIT};
use tutti_workbench::{Abi, Run};

use super::case::{Case, Context, Suite};
use super::mpi4py::{judge, source_distribution, test_modules};

pub const SUITE: Suite = Suite { name: "shmem4py", abis: &Abi::ALL, usual_abis: &[Abi::Mpich], fetch, cases };

const VERSION: &str = "1.0.0";

fn environment() -> Result<PathBuf> {
    // The package and its tests rely on what NumPy 2 refuses, such as -1 for an unsigned integer.
    let packages = ["--only-binary=:all:", "numpy<2", "cffi", "setuptools", "wheel"];
    cache::python_environment(&format!("shmem4py-{VERSION}/environment"), &packages)
}

fn fetch() -> Result<PathBuf> {
    source_distribution(&environment()?, "shmem4py", VERSION)
}

/// Builds the package, once for each version of the headers. `mpirun` gives it the library of the tree under test.
fn build(context: &Context, source: &Path) -> Result<PathBuf> {
    let mut headers = DefaultHasher::new();
    for name in ["shmem.h", "shmem-functions.h"] {
        fs::read(context.tree.include(context.abi).join(name))?.hash(&mut headers);
    }
    cache::once(&format!("shmem4py-{VERSION}/{}-{:016x}", context.abi, headers.finish()), |folder| {
        let pip = Run::new(environment()?.join("bin/python"))
            .words("-m pip install --quiet --no-deps --no-build-isolation --no-cache-dir --target")
            .arg(folder)
            .arg(source.join(format!("shmem4py-{VERSION}.tar.gz")));
        // Optimising its 1,600 wrappers would take minutes.
        let variables = [("TUTTI_ABI", context.abi.name()), ("CFLAGS", "-O0 -g0")];
        pip.path_first(context.tree.bin("")).envs(variables).limit(FETCH_LIMIT).output().map(drop)
    })
}

fn cases(context: &Context, source: &Path) -> Result<Vec<Case>> {
    let (python, package) = (environment()?.join("bin/python"), build(context, source)?);
    let mut cases = Vec::new();
    let forms = [(2, ""), (2, "--mca btl tcp,self"), (1, ""), (3, "")];
    for (pes, options) in forms.into_iter().filter(|form| context.fabric.is_none() || form.1.is_empty()) {
        let form = format!("-n {pes} {options}").trim_end().to_owned();
        for module in test_modules(source)? {
            let run =
                context.mpirun(pes).words(options).arg(&python).arg(source.join(format!("test/{module}.py")));
            // NumPy would start a spinning thread for each core, in each PE.
            let run = run.arg("-v").env("PYTHONPATH", &package).env("OPENBLAS_NUM_THREADS", "1");
            cases.push(Case {
                group: format!("shmem4py, {form}"),
                skips_allowed: Some(0),
                judge,
                ..context.case(format!("shmem4py/{module}"), form.clone(), run)
            });
        }
    }
    Ok(cases)
}
