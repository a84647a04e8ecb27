//! `mpirun --check`.

use std::path::Path;

use tutti_harness::{PASSED, Program, Rig, Run, abis, any_abi, compile, has_programs, mpirun, repository};

use crate::deadlocks::{FAULTY, faulty, snapshot};

const CLEAN: &str = "mpirun: --check found nothing wrong.\n\
                     Not checked: the program's own loads; paths that this run did not take.\n";

fn checked(ranks: usize) -> Run {
    mpirun().arg("--check").ranks(ranks)
}

/// Addresses differ from run to run.
fn without_addresses(text: &str) -> String {
    let mut parts = text.split(" at 0x");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        text + " at 0x…" + part.trim_start_matches(|it: char| it.is_ascii_hexdigit())
    })
}

/// Runs `program` with each argument, and expects that one error or warning with these words.
#[track_caller]
fn each_is_reported(program: &Path, cases: &[(&str, &str, &str)]) {
    for (mistake, heading, words) in cases {
        let outcome = checked(3).arg(program).arg(mistake).run();
        let headings =
            outcome.stderr.lines().filter(|line| line.starts_with("Error") || line.starts_with("Warning"));
        outcome.stderr_has(words).check(headings.eq([*heading]), heading);
        outcome.check(outcome.succeeded() == heading.starts_with("Warning"), "that only an error fails");
    }
}

#[test]
fn misuse_of_windows_is_reported() {
    const CONFLICT: &str = "Error: one-sided accesses conflict.";
    const CHANGED: &str = "Error: a buffer was changed before its operation was complete.";
    const FALSE: &str = "Error: an assertion is false.";
    let cases = [
        ("two_puts", CONFLICT, "rank 2  MPI_Put writes bytes 8 to 11 of rank 0 in window #1"),
        ("put_and_get", CONFLICT, "MPI_Get reads bytes 12 to 15"),
        ("unlike_atomics", CONFLICT, "atomically, as MPI_FLOAT"),
        ("send_from_window", CONFLICT, "MPI_Send reads bytes 0 to 3"),
        (
            "store_and_get",
            "Warning: a store may come before or after a one-sided read.",
            "a store to byte 20 of",
        ),
        ("changed_get", CHANGED, "MPI_Win_fence found origin_addr changed"),
        ("changed_put", CHANGED, "MPI_Win_unlock found origin_addr changed"),
        ("open_epoch", "Error: an epoch was never closed.", "MPI_Put, with no fence after it"),
        ("no_precede", FALSE, "MPI_Win_fence with MPI_MODE_NOPRECEDE"),
        ("no_put", FALSE, "MPI_Win_fence with MPI_MODE_NOPUT"),
        ("no_store", FALSE, "MPI_Win_fence with MPI_MODE_NOSTORE"),
        ("no_succeed", FALSE, "rank 1  MPI_Win_fence with MPI_MODE_NOSUCCEED"),
        ("unchecked_lock", FALSE, "takes an exclusive lock on window #1, with MPI_MODE_NOCHECK"),
        ("unchecked_start", FALSE, "need not have been called"),
    ];
    each_is_reported(&compile("diagnosis/misuse.c", any_abi()), &cases);
}

#[test]
fn misuse_of_buffers_collectives_and_threads_is_reported() {
    const CHANGED: &str = "Error: a buffer was changed before its operation was complete.";
    const SHORT: &str = "Error: a buffer is shorter than its count.";
    let cases = [
        ("changed_receive", CHANGED, "MPI_Wait found buf changed"),
        ("changed_result", CHANGED, "rank 2  MPI_Wait found recvbuf changed"),
        (
            "send_from_receive",
            "Error: two operations use one buffer at once, and one writes it.",
            "shares 8 bytes",
        ),
        ("skipped", "Error: a rank skipped a collective.", "rank 2  MPI_Finalize, without having called it"),
        ("wildcard", "Warning: a wildcard receive could have matched another sender.", "from any source"),
        ("short_block", SHORT, "malloc gave at most 40 bytes"),
        ("short_large_block", SHORT, "MPI_Recv with buf, 1179648 bytes"),
        ("short_mapping", SHORT, "only the first 6 can be read"),
        ("funneled", "Error: a call breaks the thread level.", "at the level THREAD_FUNNELED"),
        ("crash", "Error: a message is sent as one type, and received as another.", "which did not finalize"),
        ("refused", "Error: a call was refused.", "dest is 7"),
    ];
    each_is_reported(&compile("diagnosis/misuse.c", any_abi()), &cases);
}

#[test]
fn threads_that_meet_in_calls_are_reported() {
    let start = |mistake| {
        checked(2).words("--timeout 3").arg(compile("diagnosis/misuse.c", any_abi())).arg(mistake).spawn()
    };
    let [concurrent, serialized] = ["concurrent", "serialized"].map(start);
    concurrent.wait().failure().stderr_has("Error: two threads are in collectives on one communicator");
    serialized.wait().failure().stderr_has("from another thread, at the level THREAD_SERIALIZED");
}

#[test]
fn openshmem_is_checked() {
    let program = Program::new("diagnosis/shmem.c").wrapper("oshcc").build(any_abi());
    checked(3).arg(&program).run().success().stderr_has("nothing wrong");
    let cases = [
        ("two_puts", "Error: one-sided accesses conflict.", "shmem_long_p writes bytes"),
        (
            "changed_source",
            "Error: a buffer was changed before its operation was complete.",
            "shmem_quiet found source",
        ),
        (
            "unlike_roots",
            "Error: ranks give a collective different roots.",
            "with root 1 on SHMEM_TEAM_WORLD",
        ),
        ("unlike_calls", "Error: ranks call different collectives.", "shmem_sync_all"),
    ];
    each_is_reported(&program, &cases);
}

#[test]
fn each_misuse_is_reported_with_its_lines() {
    let examples = [
        ("wrong_type", 2, FAULTY),
        ("changed_buffer", 2, FAULTY),
        ("overlapping_receives", 3, FAULTY),
        ("needs_buffering", 2, 0),
        ("leftovers", 2, FAULTY),
    ];
    for abi in abis() {
        for (name, ranks, status) in examples {
            let outcome = checked(ranks).arg(faulty(name).build(abi)).run();
            snapshot(name, &without_addresses(&outcome.code(status).stderr));
        }
    }
}

#[test]
fn unlike_collectives_are_reported_though_they_end_the_job() {
    let outcome = checked(4).arg(faulty("unlike_collectives").build(any_abi())).run();
    let report = outcome.failure().stderr_has("--check found").stderr.find("mpirun: --check").unwrap();
    snapshot("unlike_collectives", &outcome.stderr[report..]);
}

#[test]
fn a_deadlock_gets_both_reports() {
    let outcome = checked(2).arg(faulty("wrong_collective").build(any_abi())).run();
    snapshot("wrong_collective", &outcome.code(FAULTY).stderr);
}

#[test]
fn fortran_gets_its_own_lines() {
    if has_programs("Fortran", &["gfortran"]) {
        let program = Program::new(repository().join("examples/faulty/wrong_kind.f90")).build(any_abi());
        snapshot("wrong_kind", &checked(2).arg(program).run().code(FAULTY).stderr);
    }
}

#[test]
fn a_misuse_across_hosts_is_reported_alike() {
    if Rig::Hosts.is_available() {
        let run = checked(2).words("-H a,b").arg(faulty("wrong_type").build(any_abi()));
        snapshot("wrong_type", &run.under(Rig::Hosts.command()).run().code(FAULTY).stderr);
    }
}

#[test]
fn correct_programs_get_no_report() {
    for abi in abis() {
        let outcome = checked(3).arg(compile("diagnosis/innocent_windows.c", abi)).run();
        outcome.success().stdout_is(PASSED).check(outcome.stderr == CLEAN, "no finding");
        // Its function `choices` does let two senders race.
        let outcome = checked(3).arg(compile("diagnosis/innocent.c", abi)).run();
        let is_race =
            |finding: &str| finding.starts_with("Warning: a wildcard") && finding.contains("in choices");
        let mut findings =
            outcome.stderr.split("\n\n").skip(1).filter(|part| !part.starts_with("Not checked"));
        outcome
            .success()
            .stdout_is(PASSED)
            .stderr_has("found 0 errors")
            .check(findings.all(is_race), "no other finding");
    }
}

#[test]
fn a_job_with_no_calls_is_not_called_clean() {
    checked(1).arg("true").run().success().stderr_has("nothing to check");
}
