//! Deadlocks are found and explained, and nothing else is taken for one.

use std::path::PathBuf;
use std::{env, fs};

use tutti_harness::{
    Abi, Outcome, PASSED, Peer, Program, Rig, Run, abis, any_abi, cache, compile, has_abi, has_peer,
    has_programs, mpirun, programs_folder, repository, skip,
};

pub const FAULTY: i32 = 70;
const SUSPECTED: &str = "mpirun: suspected deadlock";

/// One of the programs in `examples/faulty`.
pub fn faulty(name: &str) -> Program {
    Program::new(repository().join(format!("examples/faulty/{name}.c")))
}

/// Compares `text` with a file in `tests/snapshots`, or with `TUTTI_TEST_BLESS` set, rewrites that.
#[track_caller]
pub fn snapshot(name: &str, text: &str) {
    let path = repository().join(format!("crates/harness/tests/snapshots/{name}.txt"));
    if env::var_os("TUTTI_TEST_BLESS").is_some() {
        fs::write(&path, text).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap_or_default();
    assert!(text == expected, "{} has\n{expected}\nbut the output is\n{text}", path.display());
}

/// Runs jobs side by side, since they only sleep.
fn together(runs: impl IntoIterator<Item = Run>) -> Vec<Outcome> {
    let running: Vec<_> = runs.into_iter().map(Run::spawn).collect();
    running.into_iter().map(|it| it.wait()).collect()
}

fn job(ranks: usize, program: PathBuf) -> Run {
    mpirun().ranks(ranks).arg(program)
}

#[test]
fn the_examples_are_explained() {
    let examples = [
        ("wrong_tag", 2),
        ("ring", 24),
        ("skipped_collective", 4),
        ("wrong_communicator", 2),
        ("long_sends", 2),
    ];
    let first = examples.map(|example| (example, any_abi()));
    let cases: Vec<(_, Abi)> =
        first.into_iter().chain(abis()[1..].iter().map(|&abi| (examples[0], abi))).collect();
    let outcomes = together(cases.iter().map(|&((name, ranks), abi)| job(ranks, faulty(name).build(abi))));
    for (((name, _), _), outcome) in cases.iter().zip(outcomes) {
        snapshot(name, &outcome.code(FAULTY).stderr);
    }
}

#[test]
fn threads_windows_probes_and_spawned_jobs_are_covered() {
    let ways = ["joined_thread", "window_lock", "probe_and_waitany", "spawned", "ended"];
    let program = compile("diagnosis/stuck.c", any_abi());
    let run = |way| job(2, program.clone()).arg(way).under(Rig::Loopback.command());
    if Rig::Loopback.is_available() {
        ways.iter().zip(together(ways.map(run))).for_each(|(way, it)| snapshot(way, &it.code(FAULTY).stderr));
    }
}

#[test]
fn the_survivors_of_a_failure_can_deadlock_too() {
    let run = mpirun().words("-n 3 --with-ft ulfm").arg(compile("diagnosis/stuck.c", any_abi()));
    run.arg("survivors")
        .run()
        .code(FAULTY)
        .stderr_has("The other ranks go on")
        .stderr_has("Cycle: 0 → 1 → 0");
}

#[test]
fn a_vendors_binary_without_debugging_information_gives_function_names() {
    if has_peer(Peer::Mpich4) && has_abi("vendor deadlock", Abi::Mpich) {
        let outcome = job(2, faulty("ring").flags(["-g0"]).build_with(Peer::Mpich4)).run();
        outcome.code(FAULTY).stderr_has("MPI_Recv from rank 1, tag 0").stderr_has("in shift (ring+0x");
    }
}

#[test]
fn a_deadlock_across_hosts_is_explained_alike() {
    if Rig::Hosts.is_available() {
        let cluster = Rig::Hosts.start();
        let names = ["wrong_tag", "long_sends"];
        let run = |name| cluster.enter(mpirun().words("-H a,b").arg(faulty(name).build(any_abi())));
        names
            .iter()
            .zip(together(names.map(run)))
            .for_each(|(name, it)| snapshot(name, &it.code(FAULTY).stderr));
    }
}

#[test]
fn the_threads_of_libfabric_leave_no_doubt() {
    if has_programs("fabric deadlock", &["fi_info"]) && Rig::Loopback.is_available() {
        let run = mpirun().words("-n 2 --mca btl ofi,self").env("FI_PROVIDER", "sockets");
        let outcome = run.arg(faulty("wrong_tag").build(any_abi())).under(Rig::Loopback.command()).run();
        snapshot("wrong_tag", &outcome.code(FAULTY).stderr);
    }
}

#[test]
fn nor_does_the_thread_of_ucx() {
    if has_programs("UCX deadlock", &["ucx_info"]) && Rig::Loopback.is_available() {
        let run = mpirun().words("-n 2 --mca btl ucx,self").arg(faulty("wrong_tag").build(any_abi()));
        snapshot("wrong_tag", &run.under(Rig::Loopback.command()).run().code(FAULTY).stderr);
    }
}

#[test]
fn whatever_may_yet_go_on_gets_no_verdict() {
    let program = compile("diagnosis/slow.c", any_abi());
    let budget = "--mca pml_unexpected_budget 64k --mca pml_unexpected_patience_ms 4000 --mca btl sm,self";
    let run = |way| mpirun().ranks(2).words(budget).arg(&program).arg(way);
    let outcomes = together(
        ["rank", "stopped", "flood", "brief_request", "thread", "alarm", "request", "port"].map(run),
    );
    for (index, outcome) in outcomes.iter().enumerate() {
        outcome.success().stdout_is(PASSED);
        // In the last four, every rank is blocked in MPI for long.
        if index < 4 || !outcome.stderr.starts_with(SUSPECTED) {
            outcome.quiet();
        }
    }
}

#[test]
fn what_may_still_act_makes_a_suspicion_and_no_verdict() {
    let thread = "a thread outside MPI is running, or can be woken";
    let ways = [
        ("sigterm", "a handler for SIGTERM may run", 0),
        ("sigint", "a handler for SIGINT may run", 0),
        ("sigquit", "a handler for SIGQUIT may run", 0),
        ("sigwait", thread, 0),
        ("shared_memory", thread, 0),
        ("watchdog", thread, 3),
        ("child", "a child process may act", FAULTY),
    ];
    let program = compile("diagnosis/suspect.c", any_abi());
    let jobs = ways.map(|(way, ..)| job(2, program.clone()).arg(way).spawn());
    for ((_, doubt, code), running) in ways.into_iter().zip(jobs) {
        running.wait_for("only a suspicion");
        let line = running.wait_for("signal ");
        let numbers: Vec<i32> = line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        // SAFETY: it takes no pointer. The process is one of the job's, which has just given its number.
        assert_eq!(unsafe { libc::kill(numbers[0], numbers[1]) }, 0);
        let outcome = running.wait();
        outcome.code(code).stderr_has(&format!("  On rank 0, {doubt}.\n"));
        outcome.check(outcome.stderr.matches(SUSPECTED).count() == 1, "one suspicion");
    }
}

#[test]
fn the_idle_threads_and_handlers_of_fortran_and_python_leave_no_doubt() {
    let ended = |run: Run| {
        let outcome = run.run();
        outcome
            .code(FAULTY)
            .stderr_has("Cycle: 0 → 1 → 0")
            .check(!outcome.stderr.contains(SUSPECTED), "no doubt");
    };
    if has_programs("Fortran deadlock", &["gfortran"]) {
        ended(job(2, Program::new("diagnosis/stuck.f90").flags(["-fopenmp"]).build(any_abi())));
    }
    let Some(abi) = abis().into_iter().find(|&abi| abi != Abi::Standard) else { return };
    match cache::python_environment("examples", &["--only-binary=:all:", "mpi4py", "numpy"]) {
        Err(error) => skip("Python deadlock", &format!("{error:#}")),
        Ok(python) => {
            let run = mpirun().words("-n 2 --bind-to none").arg(python.join("bin/python"));
            ended(run.arg(programs_folder().join("diagnosis/stuck.py")).env("MPI4PY_MPIABI", abi.name()));
        }
    }
}

#[test]
fn a_deadlocked_job_can_be_left_running() {
    let run = |action| mpirun().words("-n 2 --mca mpi_deadlock").arg(action);
    let program = faulty("wrong_tag").build(any_abi());
    let (reporting, ignoring) =
        (run("report").arg(&program).spawn(), run("ignore").words("--timeout 5").arg(&program));
    let ignored = ignoring.run();
    ignored.code(124).check(!ignored.stderr.contains("deadlock"), "no verdict");
    reporting.wait_for("Near miss");
    reporting.signal(libc::SIGINT);
    reporting.wait().code(130);
}
