//! What ranks print is shown in time, unchanged, and also when they die.

use tutti_harness::{
    Abi, Rig, Run, Scratch, abis, any_abi, compile, has_programs, mpi4py, mpirun, programs_folder, tree,
};

use crate::launch::shell;

/// The ways in which the `last_words` programs end, with the job's exit status.
const ENDS: [(&str, i32); 3] = [("abort", 3), ("crash", 139), ("deadlock", 70)];

fn buffered() -> Run {
    mpirun().env_remove("PYTHONUNBUFFERED")
}

/// The Python with mpi4py, to run after `launcher`.
pub fn python_after(launcher: Run) -> Option<Run> {
    let (abi, python) = abis().into_iter().find(|&abi| abi != Abi::Standard).zip(mpi4py())?;
    Some(launcher.env_remove("PYTHONUNBUFFERED").env("MPI4PY_MPIABI", abi.name()).arg(python))
}

#[test]
fn python_loses_no_line_with_a_terminal_or_without() {
    for (options, ends) in [("", &ENDS[..]), ("--mca launch_pty never", &ENDS[1..2])] {
        for &(end, status) in ends {
            let Some(python) = python_after(mpirun().words(options).ranks(2)) else { return };
            let run = python.arg(programs_folder().join("output/last_words.py")).arg(end);
            run.run().code(status).lines_are(["reached"; 2]);
        }
    }
}

#[test]
fn cxx_loses_no_line_even_apart_from_stdio() {
    let program = compile("output/last_words.cpp", any_abi());
    for (end, status) in ENDS.into_iter().chain([("throw", 134)]) {
        mpirun().ranks(2).arg(&program).args(["unsynced", end]).run().code(status).lines_are(["reached"; 2]);
    }
    mpirun().ranks(2).arg(&program).words("synced crash").run().code(139).lines_are(["reached"; 2]);
    mpirun().ranks(1).arg(&program).words("early crash").run().code(137).stdout_is("reached\n");
}

#[test]
fn fortran_loses_no_line() {
    if has_programs("fortran", &["gfortran"]) {
        let program = compile("output/last_words.f90", any_abi());
        for (end, status) in ENDS {
            mpirun().ranks(2).arg(&program).arg(end).run().code(status).lines_are(["reached"; 2]);
        }
    }
}

#[test]
fn an_interpreter_loses_no_line_behind_a_wrapper_or_outside_mpi() {
    if !has_programs("interpreters", &["perl", "python3"]) {
        return;
    }
    let scratch = Scratch::new("interpreters");
    scratch.write("dies", r#"print "reached\n"; kill 9, $$;"#);
    scratch.script("wrapper", "exec perl dies");
    scratch.write("job.sh", "exec perl dies");
    for words in ["perl dies", "env A=1 perl dies", "./wrapper", "sh job.sh"] {
        buffered().ranks(1).words(words).current_dir(&scratch).run().code(137).stdout_is("reached\n");
    }
    let python = buffered().words("-n 1 python3 -I -c").arg("import os; print('reached'); os.abort()");
    python.run().code(134).stdout_is("reached\n");
}

#[test]
fn only_interpreters_get_a_terminal_unless_the_user_chooses() {
    let kind = "[ -t 1 ] && echo terminal || echo pipe";
    shell("", 1, kind).run().stdout_is("pipe\n");
    shell("", 1, kind).arg("perl").run().stdout_is("terminal\n");
    shell("--mca launch_pty always", 1, kind).run().stdout_is("terminal\n");
    shell("--mca launch_pty never", 1, kind).arg("perl").run().stdout_is("pipe\n");
    if has_programs("terminal", &["script"]) {
        let line = format!("{} -n 1 sh -c '{kind}'", tree().bin("mpirun").display());
        Run::new("script").args(["-qec", &line, "/dev/null"]).run().stdout_has("terminal");
    }
}

#[test]
fn a_terminal_passes_every_byte_on_unchanged() {
    let scratch = Scratch::new("binary");
    let bytes: Vec<_> =
        (0..3_000_000_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    std::fs::write(scratch.join("data"), bytes).unwrap();
    let compare = Run::new("sh").args(["-c", r#""$@" | cmp - data"#, "sh"]);
    let run = mpirun().words("-n 1 --mca launch_pty always cat data").under(compare);
    run.current_dir(&scratch).run().success().quiet();
}

#[test]
fn an_error_message_does_not_overtake_a_line_on_a_terminal() {
    let merged = "--merge-stderr-to-stdout --mca launch_pty always";
    for _ in 0..10 {
        shell(merged, 1, "echo line; echo error >&2").run().success().stdout_is("line\nerror\n");
    }
}

#[test]
fn ranks_that_get_no_terminal_run_and_lose_no_line() {
    if !(Rig::Loopback.is_available() && has_programs("interpreters", &["python3"])) {
        return;
    }
    let script = "import os, sys; print(sys.stdout.isatty()); os._exit(0)";
    for (mount, expected) in [
        ("-t devpts -o newinstance,max=1 devpts", ["True", "False", "False"]),
        ("-t tmpfs tmpfs", ["False"; 3]),
    ] {
        let setup = format!(r#"mount {mount} /dev/pts && exec "$@""#);
        let container = Run::new("unshare").args(["--mount", "sh", "-c", &setup, "sh"]);
        buffered().words("-n 3 python3 -c").arg(script).under(container).run().success().lines_are(expected);
    }
}

#[test]
fn a_line_that_is_redrawn_or_keeps_growing_shows_before_it_ends() {
    for (piece, seen) in [(r"\r50%%", "50%"), (".", "...")] {
        let script = format!("while [ ! -e stop ]; do printf '{piece}'; sleep 0.02; done; echo");
        let scratch = Scratch::new("progress");
        let running = shell("", 1, &script).current_dir(&scratch).spawn();
        running.wait_for(seen);
        scratch.write("stop", "");
        let outcome = running.wait();
        outcome.success().check(outcome.stdout.matches('\n').count() == 1, "one line");
    }
}

#[test]
fn a_progress_bar_stays_out_of_another_ranks_lines() {
    let script = r"for i in $(seq 30); do [ $PMI_RANK = 0 ] && printf '\r#' || echo whole; sleep 0.02; done";
    let outcome = shell("--mca launch_pty always", 2, script).run();
    let whole = outcome.success().stdout.split('\n').filter(|&line| line == "whole").count();
    outcome.check(whole == 30 && outcome.stdout.matches('#').count() == 30, "30 whole lines, and 30 frames");
}
