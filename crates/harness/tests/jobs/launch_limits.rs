//! Under `ulimit`, `mpirun` and its daemons work, or name the limit.

use tutti_harness::{Rig, Run, Scratch, mpirun};

use crate::launch::shell;

/// Runs a command under `ulimit` with these `options`, and with `redirection` applied.
fn limited(options: &str, redirection: &str) -> Run {
    let script = format!(r#"ulimit {options} && exec "$@" {redirection}"#);
    Run::new("sh").args(["-c", &script, "sh"]).env("RUST_BACKTRACE", "1")
}

#[test]
fn output_past_the_limit_on_files_names_it() {
    let scratch = Scratch::new("file-size");
    for (options, redirection) in [("", ">log"), ("-outfile-pattern log", "")] {
        let run = shell(options, 2, "seq 10000").under(limited("-f 1", redirection)).current_dir(&scratch);
        run.run().code(1).stderr_has("ulimit -f allows 512 bytes");
    }
    let own_file = shell("", 1, "exec seq 10000 >log").under(limited("-f 1", "")).current_dir(&scratch);
    own_file.run().code(128 + libc::SIGXFSZ).stderr_has("ulimit -f");
}

#[test]
fn daemons_start_where_no_file_may_be_written() {
    if Rig::Loopback.is_available() {
        let scratch = Scratch::new("agent");
        scratch.script("agent", r#"echo welcome; shift; exec "$@""#);
        let run = shell("--mca launch_agent ./agent -H a,b", 2, "echo $PMI_RANK").under(limited("-f 0", ""));
        run.under(Rig::Loopback.command()).current_dir(&scratch).run().success().lines_are(["0", "1"]);
    }
}

#[test]
fn any_limit_on_descriptors_is_enough_or_is_named() {
    let statuses = (4..32).map(|limit| {
        let outcome = shell("", 2, "true").under(limited(&format!("-n {limit}"), "")).run();
        if !outcome.succeeded() {
            outcome.stderr_has("ulimit -").check(outcome.stderr.lines().count() == 1, "one line");
        }
        outcome.succeeded()
    });
    assert_eq!(statuses.collect::<Vec<_>>().last(), Some(&true));
    shell("", 2, "true").under(limited("-Sn 5", "")).run().success();
}

#[test]
fn more_ranks_than_a_host_can_hold_are_refused_at_once() {
    let outcome = mpirun().words("-n 16777216 true").under(limited("-v 2000000", "")).run();
    outcome.code(1).stderr_has("16777216 ranks").check(outcome.stderr.lines().count() == 1, "one line");
}

#[test]
fn the_limits_of_other_hosts_count_too() {
    if Rig::Loopback.is_available() {
        let scratch = Scratch::new("agent");
        scratch.script("agent", r#"[ $1 = a ] || ulimit -n 40; shift; exec "$@""#);
        let run = |words| {
            let run =
                mpirun().words("--mca launch_agent ./agent").words(words).under(limited("-v 2000000", ""));
            run.under(Rig::Loopback.command()).current_dir(&scratch).run()
        };
        run("-H a,b -n 16777216 true")
            .code(1)
            .stderr_has("16777216 ranks are more than")
            .stderr_has("ulimit -Hn");
        run("-H a:5,b:5 true").code(1).stderr_has("on host b, 5 ranks").stderr_has("(ulimit -Hn) is 40");
    }
}

#[test]
fn memory_that_runs_out_names_the_limit() {
    // Placing this many ranks takes more than the limit allows.
    let outcome = mpirun().words("-H localhost:16777216 true").under(limited("-v 60000", "")).run();
    outcome
        .code(1)
        .stderr_has("ulimit -v is 60000 KiB")
        .check(outcome.stderr.lines().count() == 1, "one line");
}
