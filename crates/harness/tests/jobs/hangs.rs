//! Hangs that are no deadlock of the whole job, debuggers, and diagnosis under `srun`.

use std::cell::RefCell;

use tutti_harness::{
    Rig, Run, Running, any_abi, compile, has_programs, mpi4py, mpirun, programs_folder, tree,
};

use crate::supervision::eventually;

const HANGS: &str = "diagnosis/hangs.c";

fn hang(ranks: usize, way: &str) -> Running {
    mpirun().ranks(ranks).arg(compile(HANGS, any_abi())).arg(way).spawn()
}

/// What `tutti ps` shows of a job, once that has all of `parts`.
#[track_caller]
fn assert_ps_shows(ps: impl Fn() -> Run, parts: &[&str]) {
    let shown = RefCell::new(String::new());
    let has_all = || {
        shown.replace(ps().run().stdout);
        parts.iter().all(|part| shown.borrow().contains(part))
    };
    assert!(eventually(has_all), "{}", shown.borrow());
}

fn ps_of(job: &Running) -> Run {
    tree().run("tutti").arg("ps").arg(job.pid().to_string())
}

#[test]
fn some_ranks_are_reported_and_pollers_are_suspected_while_the_job_runs_on() {
    let (some, polls) = (hang(5, "some"), hang(2, "polls"));
    some.wait_for("the other ranks still run");
    polls.wait_for("this is only a suspicion");
    let [some, polls] = [some, polls].map(|job| {
        job.signal(libc::SIGTERM);
        job.wait()
    });
    some.code(143)
        .stderr_has("deadlock among some ranks")
        .stderr_has("ranks 2-3  MPI_Recv from rank 1, tag 5")
        .stderr_has("Cycle: 1 → 2 → 1")
        .check(!some.stderr.contains("rank 4"), "no word of a rank that may yet get its message");
    polls
        .code(143)
        .stderr_has("polling in vain with MPI_Iprobe from rank 1, tag 7, on MPI_COMM_WORLD")
        .stderr_has("in main at hangs.c:21");
}

#[test]
fn a_job_that_communicates_between_its_polls_is_not_suspected() {
    let program = compile("diagnosis/steps.c", any_abi());
    for job in ["messages", "collectives"].map(|steps| mpirun().ranks(2).arg(&program).arg(steps).spawn()) {
        job.wait().success().stderr_lacks("suspected");
    }
}

#[test]
fn ps_shows_where_ranks_compute_and_sleep() {
    let job = hang(2, "computes");
    let sleeping = if cfg!(target_arch = "x86_64") { "now in main at hangs.c:27" } else { "rank 1" };
    assert_ps_shows(
        || ps_of(&job),
        &["now in compute at hangs.c:7", "called from main at hangs.c:26", sleeping],
    );
}

#[test]
fn ps_shows_python_lines() {
    let Some(python) = mpi4py() else { return };
    let exports = Run::new(&python).args(["-c", "import ctypes; ctypes.pythonapi._Py_DumpTraceback"]).run();
    if !exports.succeeded() {
        return tutti_harness::skip("python-lines", "this Python does not export _Py_DumpTraceback");
    }
    let job = mpirun().ranks(2).arg(python).arg(programs_folder().join("diagnosis/hangs.py")).spawn();
    assert_ps_shows(|| ps_of(&job), &["in exchange at hangs.py:10", "called from <module> at hangs.py:15"]);
}

#[test]
fn a_debugger_finds_the_ranks_while_they_wait_in_init() {
    if !has_programs("gdb", &["gdb"]) {
        return;
    }
    let program = compile("scale/start_up.c", any_abi());
    let row = |rank: usize| {
        let (table, at) = ("(*(char ***) &MPIR_proctable)", 3 * rank);
        [
            format!(r#"printf "row %s\n", {table}[{at} + 1]"#),
            format!(
                r#"eval "shell sleep 1; grep -z ^PMI_RANK= /proc/%d/environ; echo", *(int *) &{table}[{at} + 2]"#
            ),
        ]
    };
    let start = [
        "set language c",
        "starti",
        "set *(int *) &MPIR_being_debugged = 1",
        "break MPIR_Breakpoint",
        "continue",
    ];
    let size = r#"printf "state %d, size %d\n", *(int *) &MPIR_debug_state, *(int *) &MPIR_proctable_size"#;
    let commands = start.into_iter().chain([size]).map(String::from).chain((0..2).flat_map(row));
    let commands = commands.chain(["echo released\\n".into(), "continue".into()]);
    let gdb = Run::new("gdb").words("-batch -nx").args(commands.flat_map(|command| ["-ex".into(), command]));
    let outcome =
        gdb.arg("--args").arg(tree().root().join("bin/mpirun")).words("-n 2").arg(&program).limit(120).run();
    outcome.success().stdout_has("state 1, size 2").stdout_has(&format!("row {}", program.display()));
    let (held, after) = outcome.stdout.split_once("released").unwrap();
    outcome.check(held.contains("PMI_RANK=0") && held.contains("PMI_RANK=1"), "the process of each rank");
    outcome.check(
        after.contains("sockets") && after.contains("exited normally"),
        "the job's end only afterwards",
    );
}

#[test]
fn diagnosis_works_under_srun() {
    if !Rig::Slurm.is_available() {
        return;
    }
    let (cluster, program) = (Rig::Slurm.start(), compile(HANGS, any_abi()));
    for protocol in ["pmi2", "pmix"] {
        let srun = |ranks: usize| Run::new("srun").words(&format!("--mpi={protocol} -N2 -n{ranks}"));
        let deadlock = cluster.enter(srun(3).arg(&program).arg("ring")).run();
        deadlock.failure().stderr_has("tutti: deadlock: every rank").stderr_has("in main at hangs.c:29");

        let crash = cluster.enter(srun(3).arg(&program).arg("crash")).run();
        crash.failure().stderr_has("SIGABRT").stderr_has("main at hangs.c:31");

        let start_up = compile("scale/start_up.c", any_abi());
        let watched = srun(3).env("TUTTI_MCA_mpi_check", "1").env("TUTTI_MCA_mpi_profile", "1");
        let outcome = cluster.enter(watched.arg(start_up).arg("all-to-all")).run();
        outcome.success().stderr_has("tutti: --check found nothing wrong").stderr_has("MPI_Sendrecv");
    }

    let job =
        cluster.enter(Run::new("srun").words("--mpi=pmi2 -N2 -n2").arg(&program).arg("computes")).spawn();
    let script = r#"$0 ps --all $($0 ps | awk 'NR == 2 { print $1 }')"#;
    let on_first_node =
        || Run::new("ip").words("netns exec node1 sh -c").arg(script).arg(tree().root().join("bin/tutti"));
    assert_ps_shows(
        || cluster.enter(on_first_node()),
        &["now in compute at hangs.c:7", "rank 1  on host node2"],
    );
    drop(job);
}
