//! `cargo xtask test`: every test, from one build.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use tutti_workbench::{Abi, Tree, repository, target_folder};

use crate::arch::Arch;
use crate::cargo::{cargo, show_tests};
use crate::install::{Build, install_for_tests};
use crate::{Task, packages, refuse_arguments};

pub const TASK: Task = Task {
    name: "test",
    help: "
Installs the Debian packages in .ci/packages.txt, builds Tutti, and runs the unit tests, the job tests, the loom
models, a quick part of the outside suites, and some job tests again on the release build. Then it builds for AArch64.
It names what this machine cannot run; when CI=true, that fails.",
    run,
};

/// The arguments of `cargo xtask conformance` that choose the part. Compiling MPICH's tests costs more than running
/// them, so of its largest folders there is only a sample.
const QUICK_CONFORMANCE: &str = "--quick imb
    mpich/attr mpich/coll mpich/comm mpich/datatype mpich/errhan mpich/group mpich/info mpich/init mpich/io mpich/mpi_t
    mpich/part mpich/pt2pt mpich/spawn mpich/topo mpich/errors/pt2pt mpich/errors/rma
    mpich/rma/acc_pairtype mpich/rma/compare_and_swap mpich/rma/getfence1 mpich/rma/linked_list_fop mpich/rma/mixedsync
    mpich/rma/putpscw1 mpich/rma/reqops mpich/rma/strided_getacc_indexed mpich/rma/win_shared_noncontig_put
    mpich/threads/init mpich/threads/part mpich/threads/rma mpich/threads/comm/idup_deadlock
    mpich/threads/pt2pt/mt_mprobe_sendrecv mpich/threads/pt2pt/multisend4";

/// The job tests that run again on the `release` build, which is what users get. It is optimised across crates and has
/// no debug assertions, so races and undefined behaviour may show only there.
const RELEASE_TESTS: &str = "random:: p2p::sends_receives_and_probes p2p::waits_tests_and_special_requests
    collectives::every_collective_works_in_every_form windows::updates_are_atomic network::tcp_carries_everything";

fn run(arguments: &mut lexopt::Parser) -> Result<()> {
    refuse_arguments(arguments)?;
    packages::install()?;
    // The dev profile builds soonest, and has the debug assertions.
    let mut build = Build::new("dev");
    build.with_tests = true;
    let tree = install_for_tests(&build)?;
    let skips = target_folder().join("skipped.txt");
    fs::write(&skips, "")?;

    // The log is long, so its end repeats what failed tests printed.
    let (mut failures, mut summary) = (String::new(), String::new());
    let mut failed = Vec::new();
    let mut run_stage = |name, stage: &mut dyn FnMut() -> Result<()>| {
        let started = Instant::now();
        let passed = stage().inspect_err(|error| eprintln!("{error:#}")).is_ok();
        summary +=
            &format!("{name}: {} in {:.0?}\n", if passed { "passed" } else { "FAILED" }, started.elapsed());
        failed.extend((!passed).then_some(name));
    };
    for (name, mut command) in stages(&tree)? {
        command
            .env("TUTTI_TEST_TREE", tree.root())
            .env("TUTTI_TEST_SKIPS", &skips)
            .env_remove("TUTTI_TEST_ABI");
        run_stage(name, &mut || show_tests(&mut command, &mut failures));
    }
    run_stage("release build", &mut || test_release(&skips, &mut failures));
    run_stage("build for AArch64", &mut build_for_arm);
    print!("\n{failures}{summary}{}", distinct_lines(&skips)?);
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn stages(tree: &Tree) -> Result<Vec<(&'static str, Command)>> {
    let mut crates = cargo("test");
    crates.args(["--workspace", "--exclude=xtask", "--no-fail-fast"]);

    // Apart, because a workspace build would replace this program while it runs.
    let mut tasks = cargo("test");
    tasks.arg("--package=xtask");

    let mut loom = cargo("test");
    loom.args(["--profile=quick", "--test=loom"]).env("RUSTFLAGS", "--cfg loom");
    loom.env("CARGO_TARGET_DIR", target_folder().join("loom"));
    for entry in fs::read_dir(repository().join("crates"))? {
        let entry = entry?;
        if ["tests/loom.rs", "tests/loom"].iter().any(|models| entry.path().join(models).exists()) {
            loom.arg(format!("--package=tutti-mpi-{}", entry.file_name().display()));
        }
    }

    let mut conformance = Command::new(std::env::current_exe()?);
    conformance.arg("conformance").args(QUICK_CONFORMANCE.split_whitespace()).arg("--tree").arg(tree.root());
    Ok(vec![
        ("unit and job tests", crates),
        ("xtask's tests", tasks),
        ("loom models", loom),
        ("outside suites", conformance),
    ])
}

fn test_release(skips: &Path, failures: &mut String) -> Result<()> {
    let mut build = Build::new("release");
    build.choose_abi(Abi::Mpich);
    let tree = install_for_tests(&build)?;
    // These are the packages of the first stage, so that its test program is used again.
    let mut jobs = cargo("test");
    jobs.args(["--workspace", "--exclude=xtask", "--test=jobs", "--"]).args(RELEASE_TESTS.split_whitespace());
    jobs.env("TUTTI_TEST_TREE", tree.root()).env("TUTTI_TEST_SKIPS", skips);
    show_tests(jobs.env("TUTTI_TEST_ABI", Abi::Mpich.name()), failures)
}

/// `cargo xtask conformance aarch64` runs the result.
fn build_for_arm() -> Result<()> {
    let mut build = Build::new("dev");
    build.arch = Arch::Aarch64;
    if tutti_workbench::find_program(&build.arch.compiler("cc")).is_none() {
        return tutti_workbench::report_skip("aarch64", "there is no cross compiler");
    }
    build.choose_abi(Abi::Mpich);
    build.compile()
}

fn distinct_lines(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file)?;
    Ok(text.split_inclusive('\n').collect::<std::collections::BTreeSet<_>>().into_iter().collect())
}
