//! `mpirun --profile`, and its page and trace.

use std::fs;
use std::path::Path;

use tutti_harness::{Program, Run, Scratch, any_abi, compile, has_programs, mpirun};

use crate::deadlocks::{faulty, snapshot};

/// What the Python `expression` gives for the JSON file at `path`, which it knows as `it`.
pub fn query(path: &Path, expression: &str) -> String {
    let script = format!("import json, sys; it = json.load(open(sys.argv[1])); print({expression})");
    Run::new("python3").arg("-c").arg(script).arg(path).run().success().stdout.trim().into()
}

/// The cells of the rows of the table under `title`.
fn rows<'a>(text: &'a str, title: &str) -> Vec<Vec<&'a str>> {
    let lines = text.lines().skip_while(|line| *line != title).skip(2).take_while(|line| !line.is_empty());
    lines.map(|line| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()).collect()
}

#[test]
fn the_slow_rank_and_the_line_are_named() {
    let outcome = mpirun().words("--profile -n 3").arg(faulty("imbalance").build(any_abi())).run();
    let text =
        &outcome.success().stderr_has("mpirun: profile: 3 ranks ran for").stderr_has("on rank 2.\n").stderr;
    // Times differ from run to run, and with them the order of all but the first row.
    let (sites, waits) = (rows(text, "Time of a rank at each call site"), rows(text, "Who waited for whom"));
    let mut counts: Vec<_> =
        sites.iter().map(|row| format!("{} {}\n", row[1], row[row.len() - 2..].join(" "))).collect();
    counts[1..].sort();
    snapshot("imbalance", &format!("{}{}\n", counts.concat(), waits[0][2..].join(" | ")));
}

#[test]
fn a_name_stays_text_in_the_page_and_the_trace() {
    const NAME: &str = r#"</title><script>alert("x")</script>&"#;
    let scratch = Scratch::new("profile");
    let run =
        mpirun().words("-n 3 --profile-html page.html --profile-trace trace.json").current_dir(&scratch);
    run.arg(faulty("imbalance").build(any_abi())).arg(NAME).run().success();
    let page = fs::read_to_string(scratch.join("page.html")).unwrap();
    assert!(page.contains("on communicator &quot;&lt;/title&gt;&lt;script&gt;alert(&quot;x&quot;)"));
    assert!(["<script", " src=", " href=", "url("].iter().all(|outside| !page.contains(outside)));
    assert!(page.contains("<title>rank 2 sent to rank 0: 320."), "the heat map has the ring");
    if has_programs("trace", &["python3"]) {
        let trace = |expression| query(&scratch.join("trace.json"), expression);
        assert_eq!(trace("it['otherData']['format'], it['otherData']['version']"), "tutti-trace 1");
        let reductions =
            "[e['args']['communicator'] for e in it['traceEvents'] if e['name'] == 'MPI_Allreduce']";
        assert_eq!(
            trace(&format!("len({reductions}), {reductions}[0]")),
            format!("30 communicator \"{NAME}\"")
        );
    }
}

#[test]
fn a_full_trace_keeps_the_longest_calls_and_the_totals_keep_all() {
    let scratch = Scratch::new("bounded");
    let run =
        mpirun().words("-n 3 --profile-trace trace.json --mca mpi_profile_events 300").current_dir(&scratch);
    let outcome = run.arg(compile("diagnosis/many_calls.c", any_abi())).run();
    let text = &outcome.success().stderr;
    assert!(rows(text, "Time of a rank in each call").iter().any(|row| row[1] == "15003"), "{text}");
    let waitall = rows(text, "Who waited for whom").into_iter().find(|row| row.contains(&"MPI_Waitall"));
    assert_eq!(waitall.unwrap()[2..4], ["rank 0", "rank 1"], "{text}");
    if has_programs("trace", &["python3"]) {
        let calls = "[e['name'] for e in it['traceEvents'] if e['ph'] == 'X']";
        assert_eq!(
            query(&scratch.join("trace.json"), &format!("len({calls}) <= 300, 'MPI_Waitall' in {calls}")),
            "True True"
        );
    }
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_the_run() {
    let outcome = mpirun().words("--profile-html /no/such/page.html -n 1 echo ran").run();
    outcome.code(1).stdout_is("").stderr_has("cannot write the profile to /no/such/page.html");
    mpirun().words("--profile-trace -n 1 true").run().code(1).stderr_has("needs the name of a file");
}

#[test]
fn a_wrapper_is_told_apart_by_its_callers_however_the_job_ends() {
    let program = Program::new("diagnosis/wrapped.c").flags(["-g"]).build(any_abi());
    for (options, end) in [("", "finalize"), ("", "crash"), ("--timeout 2", "spin")] {
        let outcome = mpirun().words("--profile -n 2").words(options).arg(&program).arg(end).run();
        let sites = rows(&outcome.stderr, "Time of a rank at each call site");
        for (calls, size, line) in [("10", "8 B", 15), ("14", "32 B", 16)] {
            let site = format!("exchange at wrapped.c:9, from main at wrapped.c:{line}");
            let is_it = |row: &Vec<&str>| row[1..3] == [calls, size] && row.last() == Some(&&*site);
            outcome.check(sites.iter().any(is_it), &site);
        }
        outcome.check(
            outcome.stderr.contains("cut short on ranks 0-1") == (end != "finalize"),
            "to say if it is whole",
        );
    }
}
