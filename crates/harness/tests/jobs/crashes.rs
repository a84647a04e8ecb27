//! The report on a rank that crashes or aborts.

use tutti_harness::{Outcome, Program, any_abi, mpirun};

fn crash(options: &str, how: &str) -> Outcome {
    let program = Program::new("diagnosis/crashes.c").flags(["-g"]).build(any_abi());
    mpirun().words(options).arg(program).arg(how).run()
}

#[test]
fn like_stacks_are_folded_and_the_signal_still_kills() {
    let outcome = crash("-n 3", "null");
    outcome
        .code(128 + libc::SIGSEGV)
        .stderr_has("ranks 0-2  signal 11")
        .stderr_has("in store at crashes.c:16");
    outcome
        .stderr_has("from main at crashes.c:35")
        .stderr_has("could not write at 0xc, which comes from a null");
}

#[test]
fn an_overflow_of_the_stack_is_named() {
    crash("-n 1", "overflow")
        .failure()
        .stderr_has("recurse at crashes.c:20, ")
        .stderr_has("stack has overflowed");
}

#[test]
fn aborts_and_fatal_errors_have_their_lines() {
    crash("-n 1", "abort").code(3).stderr_has("in MPI_Abort").stderr_has("main at crashes.c:37");
    crash("-n 1", "fatal").failure().stderr_has("in MPI_Send").stderr_has("main at crashes.c:38");
}

#[test]
fn a_fault_inside_a_call_names_the_call_and_the_buffer() {
    let plain = crash("-n 1", "inside");
    plain
        .failure()
        .stderr_has(") in MPI_Send")
        .stderr_has("past the end of the memory")
        .stderr_has("Its send buffer");
    crash("-n 1 --check", "inside").failure().stderr_has("could not read buf at byte ").stderr_has(" of 64.");
}

#[test]
fn the_handler_is_there_only_where_and_while_it_is_wanted() {
    crash("-n 1", "none").success().stdout_is("1 0\n");
    crash("-n 1", "own_handler").success().stdout_is("1 1\n").quiet();
    crash("-n 1 --mca mpi_crash_report 0", "none").success().stdout_is("0 0\n");
}
