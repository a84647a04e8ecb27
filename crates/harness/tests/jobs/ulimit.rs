//! Under `ulimit -v` or `ulimit -f`, a rank works or its message names that limit.

use std::path::{Path, PathBuf};

use tutti_harness::{Outcome, PASSED, Program, Run, Scratch, any_abi, compile, mpirun, random};

/// Runs four ranks, whose limit `option` is `kibibytes`. mpirun itself has no limit.
fn limited(start: Run, option: &str, kibibytes: u64, program: &Path, arguments: &str) -> Outcome {
    let script = format!(r#"ulimit {option} {kibibytes} && exec "$@""#);
    let folder = Scratch::new("ulimit");
    let job = start.ranks(4).args(["bash", "-c", &script, "bash"]).arg(program).words(arguments);
    job.current_dir(&folder).limit(180).run()
}

/// Returns whether the job passed.
#[track_caller]
fn works_or_names(outcome: &Outcome, option: &str) -> bool {
    let is_misleading =
        ["container", "SIGXFSZ", "SIGSEGV", "panicked"].iter().any(|it| outcome.stderr.contains(it));
    outcome.check(!is_misleading, "no crash and no wrong advice");
    if outcome.succeeded() {
        outcome.stdout_has(PASSED);
    } else {
        outcome.failure().stderr_has(&format!("`ulimit {option}` allows"));
    }
    outcome.succeeded()
}

fn program() -> PathBuf {
    compile("limits/ulimit.c", any_abi())
}

#[test]
fn shared_memory_shrinks_to_fit_and_windows_do_without_it() {
    let arguments = "--steps 20 --in-turn 1 --chapters ^files,ports --max-bytes 300000";
    limited(mpirun(), "-f", 12000, &random::program().build(any_abi()), arguments)
        .success()
        .stdout_has(PASSED);
    limited(mpirun(), "-f", 12000, &program(), "window").success().stdout_has(PASSED);
}

#[test]
fn what_cannot_fit_the_limit_on_files_names_it() {
    for (kibibytes, case) in [(0, "window"), (100, "window"), (12000, "shared"), (12000, "file")] {
        let outcome = limited(mpirun(), "-f", kibibytes, &program(), case);
        assert!(!works_or_names(&outcome, "-f"), "{outcome}");
        outcome.stderr_has(&format!("allows {kibibytes} KiB"));
    }
}

/// The KiB that a rank takes before it calls MPI. Below that, the loader fails and not Tutti.
fn size_of_library() -> u64 {
    std::fs::metadata(tutti_harness::tree().library(any_abi())).unwrap().len() / 1024 + 4096
}

/// Raises `ulimit -v` from the least with which a rank loads, until the job passes.
#[track_caller]
fn passes_with_enough_address_space(program: &Path, arguments: &str) {
    let spare = [0, 1, 2, 4, 6, 8, 12, 16, 32, 64, 128, 256, 512, 2048].map(|mebibytes| mebibytes << 10);
    let attempt = |spare| limited(mpirun(), "-v", size_of_library() + spare, program, arguments);
    let mut loaded = spare
        .into_iter()
        .map(attempt)
        .filter(|it| !it.stderr.contains("error while loading shared libraries"));
    let failures = loaded.position(|outcome| works_or_names(&outcome, "-v"));
    assert!(failures.is_some_and(|count| count > 0), "it passed after {failures:?} failures");
}

#[test]
fn any_limit_on_address_space_is_named_until_windows_fit() {
    passes_with_enough_address_space(&program(), "shared");
}

#[test]
fn the_symmetric_heap_fits_or_names_the_limit() {
    let program = Program::new("shmem/teams.c").wrapper("oshcc").build(any_abi());
    passes_with_enough_address_space(&program, "");
    assert!(works_or_names(&limited(mpirun(), "-f", 12000, &program, ""), "-f"));
}

#[test]
fn a_small_allocation_that_fails_names_the_limit() {
    let outcome =
        mpirun().ranks(1).arg(compile("limits/memory.c", any_abi())).arg("exhaust").limit(120).run();
    outcome.failure().stderr_has("`ulimit -v` allows");
}
