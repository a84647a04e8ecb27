//! Bad arguments, error handlers and error codes.

use tutti_harness::{PASSED, abis, any_abi, compile, mpirun, passes};

#[test]
fn bad_arguments_give_their_classes() {
    passes("errors/arguments.c", &[2]);
}

#[test]
fn handlers_and_codes_of_the_users_own() {
    passes("errors/handlers.c", &[1]);
}

#[test]
fn a_fatal_error_names_the_call_the_argument_and_its_value() {
    for abi in abis() {
        let program = compile("errors/fatal.c", abi);
        for (case, words) in [
            ("rank", "MPI_Send: dest is 7, but the ranks of this communicator are 0 to 1 (MPI_ERR_RANK)"),
            ("count", "MPI_Recv: count is -3, which is negative (MPI_ERR_COUNT)"),
            ("early", "MPI_Comm_rank: MPI_COMM_WORLD cannot be used before MPI_Init"),
            ("late", "MPI_Comm_rank: MPI_COMM_WORLD cannot be used after MPI_Finalize"),
        ] {
            mpirun().ranks(2).arg(&program).arg(case).limit(20).run().failure().stderr_has(words);
        }
    }
}

#[test]
fn the_initial_handler_can_be_chosen() {
    let program = compile("errors/initial.c", any_abi());
    let job = mpirun().ranks(2).words("--initial-errhandler mpi_errors_return").arg(&program);
    job.run().success().stdout_is(PASSED);
    mpirun().ranks(1).arg(&program).arg("spawn").run().success().stdout_is(PASSED);
    mpirun().ranks(1).arg(&program).run().failure().stderr_has("before MPI_Init");
}

#[test]
fn a_handler_may_throw() {
    passes("errors/throwing.cpp", &[1]);
}

#[test]
fn an_error_that_no_call_can_return_ends_the_job() {
    let program = compile("errors/unclaimed.c", any_abi());
    let outcome = mpirun().ranks(2).arg(program).run();
    outcome.code(1).stderr_has("nothing waits for").stderr_has("the buffer holds only 4");
}

#[test]
fn partitioned_calls_reject_misuse() {
    passes("errors/partitioned.c", &[1]);
}
