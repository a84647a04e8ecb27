//! Builds and runs real MPI jobs for tests. `docs/contributing.md` has an example.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TUTTI_TEST_ABI` | the ABIs to build and test, separated by commas; all three by default |
//! | `TUTTI_TEST_PROFILE` | the Cargo profile of the tree under test; `dev` by default |
//! | `TUTTI_TEST_TREE` | an installed tree to test as it is, with nothing built |

pub mod faults;
pub mod gpu;
mod program;
pub mod random;
mod rig;
mod scratch;

use std::env;
use std::process::Command;
use std::sync::LazyLock;

pub use program::{Program, compile, programs_folder};
pub use rig::{Cluster, Rig};
pub use scratch::Scratch;
pub use tutti_workbench::{
    Abi, Outcome, Peer, Run, Running, Tree, cache, find_program, isolate_network, repository,
};

/// The ABIs under test.
pub fn abis() -> Vec<Abi> {
    let Ok(names) = env::var("TUTTI_TEST_ABI") else { return Abi::ALL.to_vec() };
    names
        .split(',')
        .map(|name| name.parse().unwrap_or_else(|error| panic!("TUTTI_TEST_ABI: {error}")))
        .collect()
}

/// The first ABI under test, for tests of what does not depend on the ABI.
pub fn any_abi() -> Abi {
    abis()[0]
}

/// The Tutti under test, which the first call builds and installs.
pub fn tree() -> &'static Tree {
    static TREE: LazyLock<Result<Tree, String>> = LazyLock::new(install);
    TREE.as_ref().unwrap_or_else(|error| panic!("cannot install Tutti: {error}"))
}

fn install() -> Result<Tree, String> {
    if let Some(root) = env::var_os("TUTTI_TEST_TREE") {
        return std::path::absolute(root).map(Tree::at).map_err(|error| error.to_string());
    }
    let profile = env::var("TUTTI_TEST_PROFILE").unwrap_or_else(|_| "dev".into());
    let tree = Tree::for_profile(&profile);
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(repository())
        .args(["xtask", "install", "--profile", &profile, "--prefix"])
        .arg(tree.root());
    cargo.args(abis().iter().flat_map(|abi| ["--abi", abi.name()]));
    let status = cargo.status().map_err(|error| error.to_string())?;
    if status.success() { Ok(tree) } else { Err(format!("`cargo xtask install` ended with {status}")) }
}

/// A run of Tutti's `mpirun`.
pub fn mpirun() -> Run {
    tree().run("mpirun")
}

/// Asserts that a program written with `check.h` passes on every ABI, at each of the rank counts.
#[track_caller]
pub fn passes(source: &str, rank_counts: &[usize]) {
    for abi in abis() {
        let program = compile(source, abi);
        for &ranks in rank_counts {
            mpirun().ranks(ranks).arg(&program).run().success().stdout_has(PASSED);
        }
    }
}

/// What `check_finalize` of `check.h` prints on rank 0.
pub const PASSED: &str = "passed\n";

/// Reports that `group` cannot run on this machine; the test should then return. Fails the test in CI.
#[track_caller]
pub fn skip(group: &str, reason: &str) {
    if let Err(error) = tutti_workbench::report_skip(group, reason) {
        panic!("{error}");
    }
}

/// Whether all of `programs` are installed. If one is not, `group` is [skipped](skip).
#[must_use]
#[track_caller]
pub fn has_programs(group: &str, programs: &[&str]) -> bool {
    let Some(missing) = programs.iter().find(|name| find_program(name).is_none()) else { return true };
    skip(group, &format!("{missing} is not installed"));
    false
}

/// Whether `peer` is installed or could be fetched. If not, its tests are [skipped](skip).
#[must_use]
#[track_caller]
pub fn has_peer(peer: Peer) -> bool {
    let Err(error) = peer.bin("mpicc") else { return true };
    skip(peer.name(), &format!("{error:#}"));
    false
}

/// A Python that has mpi4py's wheel. If that cannot be fetched, its tests are [skipped](skip).
#[track_caller]
pub fn mpi4py() -> Option<std::path::PathBuf> {
    let environment = cache::python_environment("mpi4py-wheel", &["--only-binary=:all:", "mpi4py"]);
    environment
        .inspect_err(|error| skip("mpi4py", &format!("{error:#}")))
        .ok()
        .map(|it| it.join("bin/python"))
}

/// Whether `abi` is under test. If not, `group` is [skipped](skip).
#[must_use]
#[track_caller]
pub fn has_abi(group: &str, abi: Abi) -> bool {
    let tested = abis().contains(&abi);
    if !tested {
        skip(group, &format!("TUTTI_TEST_ABI leaves out {abi}"));
    }
    tested
}
