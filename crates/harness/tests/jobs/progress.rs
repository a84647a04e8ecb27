//! Operations finish while their peers stay outside MPI, and floods neither hang a job nor exhaust its memory.

use tutti_harness::{Rig, Run, Scratch, any_abi, compile, has_programs, mpirun};

use crate::network::passed;

fn finishes_without_the_absent(start: impl Fn() -> Run) {
    for (source, ranks) in [("messages.c", 2), ("targets.c", 3), ("collectives.c", 4)] {
        let (program, folder) = (compile(&format!("progress/{source}"), any_abi()), Scratch::new("absent"));
        let budget = if source == "messages.c" { "--mca pml_unexpected_budget 64k" } else { "" };
        passed(start().words(budget).ranks(ranks).arg(program).arg(folder.join("count")).limit(180).run());
    }
}

#[test]
fn over_shared_memory() {
    finishes_without_the_absent(mpirun);
}

#[test]
fn over_shared_memory_with_only_frames_and_trees() {
    let settings =
        "--mca btl_sm_single_copy_mechanism none --mca rma_shared_memory false --mca coll_flat_limit 2";
    finishes_without_the_absent(|| mpirun().words(settings));
}

#[test]
fn over_tcp() {
    if Rig::Loopback.is_available() {
        finishes_without_the_absent(|| mpirun().words("--mca btl tcp,self").under(Rig::Loopback.command()));
    }
}

#[test]
fn over_libfabric() {
    if Rig::Loopback.is_available() && has_programs("libfabric", &["fi_info"]) {
        let start = || mpirun().words("--mca btl ofi,self").env("FI_PROVIDER", "tcp;ofi_rxm");
        finishes_without_the_absent(|| start().under(Rig::Loopback.command()));
    }
}

#[test]
fn over_shared_memory_and_tcp_together() {
    if Rig::Hosts.is_available() {
        finishes_without_the_absent(|| mpirun().words("--host a:2,b:2").under(Rig::Hosts.command()));
    }
}

fn flood(options: &str, arguments: &str) {
    let program = compile("progress/backlog.c", any_abi());
    passed(mpirun().ranks(3).words(options).arg(program).words(arguments).limit(180).run());
}

#[test]
fn a_receiver_with_other_traffic_still_gets_the_message_behind_a_flood() {
    for manner in ["heartbeat", "polls_heartbeat"] {
        flood(
            "--mca pml_unexpected_budget 1m --mca pml_unexpected_patience_ms 50",
            &format!("{manner} 4000 1024"),
        );
    }
}

#[test]
fn a_receiver_that_polls_during_a_flood_stays_under_100_mb() {
    // A receiver that keeps up with the sender never makes it wait, so the sender has no other reason to poll.
    flood("", "polls 200000 1024");
    flood("", "polls 700000 8");
    flood("", "late 200000 1024");
}

#[test]
fn floods_that_different_threads_take_stay_under_100_mb() {
    flood("", "late,polls,late 100000 1024");
}
