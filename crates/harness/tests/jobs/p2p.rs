//! Point-to-point messages and requests, through the C interface.

use tutti_harness::{PASSED, Scratch, any_abi, compile, has_programs, mpirun, passes};

#[test]
fn sends_receives_and_probes() {
    passes("p2p/basics.c", &[1, 3]);
}

#[test]
fn waits_tests_and_special_requests() {
    passes("p2p/requests.c", &[2]);
}

#[test]
fn repeated_probes_synchronous_sends_and_starts_work_as_the_first_do() {
    passes("p2p/repeated.c", &[2]);
    let program = compile("p2p/repeated.c", any_abi());
    mpirun().ranks(2).arg(program).arg("multiple").run().success().stdout_has(PASSED);
}

#[test]
fn a_setting_lets_threads_call_at_once_below_their_level() {
    let job = mpirun().ranks(2).words("--bind-to none --mca mpi_thread_multiple 1");
    job.arg(compile("p2p/funneled.c", any_abi())).run().success().stdout_has(PASSED);
}

#[test]
fn ranks_that_send_much_before_they_receive_still_finish() {
    let program = compile("p2p/flood.c", any_abi());
    for options in ["", "--mca pml_unexpected_budget 4m"] {
        mpirun().ranks(3).words(options).arg(&program).run().success().stdout_has(PASSED);
    }
}

#[test]
fn messages_move_while_a_rank_is_outside_mpi() {
    let program = compile("network/away.c", any_abi());
    for mechanism in ["cma", "none"] {
        let folder = Scratch::new("away");
        let job = mpirun().ranks(2).words("--mca btl_sm_single_copy_mechanism").arg(mechanism);
        job.arg(&program).arg(&*folder).run().success().stdout_has(PASSED);
    }
}

#[test]
fn long_messages_arrive_whenever_their_ranks_begin_to_wait() {
    passes("p2p/late_waits.c", &[2, 5]);
}

#[test]
fn replies_arrive_whole_however_their_buffers_are_written() {
    let program = compile("p2p/replies.c", any_abi());
    for (streaming, strings) in [("auto", "never"), ("auto", "always"), ("always", "auto")] {
        for (ranks, pool) in [(2, "0"), (2, "256k"), (5, "512k")] {
            let job = mpirun().ranks(ranks).args(["--mca", "btl_sm_streaming", streaming]);
            let job = job.args(["--mca", "btl_sm_string_copy", strings]);
            job.args(["--mca", "btl_sm_pool_size", pool]).arg(&program).run().success().stdout_has(PASSED);
        }
    }
}

#[test]
fn one_rank_alone_may_keep_from_replying_in_place() {
    for source in ["p2p/replies.c", "collectives/rounds.c"] {
        let program = compile(source, any_abi());
        let job = mpirun().ranks(1).words("env TUTTI_MCA_btl_sm_reply_in_place=0").arg(&program);
        job.words(": -n 1").arg(&program).run().success().stdout_has(PASSED);
    }
}

#[test]
fn valgrind_does_not_take_a_reply_for_the_unset_bytes_that_it_answers() {
    if has_programs("valgrind", &["valgrind"]) {
        let program = compile("p2p/replies.c", any_abi());
        let job = mpirun().ranks(1).words("valgrind -q --error-exitcode=9").arg(&program).arg("unset");
        job.words(": -n 1").arg(&program).arg("unset").limit(180).run().success().quiet();
    }
}

#[test]
fn buffered_and_partitioned_sends() {
    passes("p2p/buffered.c", &[2]);
}

#[test]
fn a_polling_probe_finds_nothing_from_beyond_a_nonblocking_barrier() {
    let program = compile("p2p/sparse_rounds.c", any_abi());
    for (ranks, options) in [(2, ""), (4, ""), (5, "--mca coll_flat_limit 2")] {
        mpirun().ranks(ranks).words(options).arg(&program).limit(180).run().success().stdout_has(PASSED);
    }
}
