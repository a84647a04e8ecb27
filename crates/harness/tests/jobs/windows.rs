//! One-sided communication.

use tutti_harness::{PASSED, Rig, Run, Scratch, any_abi, compile, mpirun, passes};

fn passes_under(run: Run, source: &str) {
    run.ranks(3).arg(compile(source, any_abi())).run().success().stdout_has(PASSED);
}

const PROGRAMS: [&str; 4] = ["windows/modes.c", "windows/atomic.c", "windows/passive.c", "windows/errors.c"];

#[test]
fn every_kind_of_window_works_with_every_kind_of_epoch() {
    passes("windows/modes.c", &[1, 3]);
}

#[test]
fn misuse_gives_the_right_class() {
    passes("windows/errors.c", &[2]);
}

#[test]
fn updates_are_atomic() {
    passes_under(mpirun(), "windows/atomic.c");
}

#[test]
fn a_target_that_computes_is_served() {
    passes_under(mpirun(), "windows/passive.c");
}

#[test]
fn a_stopped_target_on_the_node_is_not_needed_for_puts_and_gets() {
    passes_under(mpirun().limit(20), "windows/stopped.c");
}

#[test]
fn a_target_takes_a_long_update_with_no_memory_to_spare() {
    mpirun().ranks(2).arg(compile("windows/no_memory.c", any_abi())).run().success().stdout_has(PASSED);
}

#[test]
fn all_of_it_works_over_messages() {
    PROGRAMS.iter().for_each(|source| passes_under(mpirun().words("--mca rma_shared_memory false"), source));
}

#[test]
fn all_of_it_works_over_tcp() {
    if Rig::Loopback.is_available() {
        let tcp = || mpirun().words("--mca btl tcp,self").under(Rig::Loopback.command());
        PROGRAMS.iter().for_each(|source| passes_under(tcp(), source));
    }
}

#[test]
fn locking_all_ranks_opens_sockets_only_to_those_that_are_accessed() {
    if Rig::Loopback.is_available() {
        let job = mpirun().words("--mca btl tcp,self").ranks(40).arg(compile("scale/lock_all.c", any_abi()));
        job.under(Rig::Loopback.command()).run().success().stdout_has(PASSED);
    }
}

/// Two ranks on one host and one on another, between which libfabric has RDMA and atomics.
pub fn over_rdma(run: Run) -> Option<Run> {
    let options = "--host a:2,b:1 --mca btl ofi,sm,self --mca mpi_verbose protocol";
    let run = run.words(options).env("FI_PROVIDER", "tcp;ofi_rxm").under(Rig::Hosts.command());
    crate::fabric::is_available(Rig::Hosts).then_some(run)
}

#[test]
fn all_of_it_works_with_shared_memory_and_rdma_together() {
    for source in ["windows/modes.c", "windows/passive.c"] {
        let Some(run) = over_rdma(mpirun()) else { return };
        let outcome = run.ranks(3).arg(compile(source, any_abi())).run();
        outcome.success().stdout_has(PASSED).stderr_has("by RDMA").stderr_has("use the network's atomics");
    }
}

#[test]
fn memory_is_shared_through_tmpdir_base_which_is_left_empty() {
    let folder = Scratch::new("windows");
    passes_under(mpirun().words("--mca tmpdir_base").arg(&*folder), "windows/modes.c");
    assert_eq!(std::fs::read_dir(&*folder).unwrap().count(), 0);
}

#[test]
fn a_rank_that_writes_between_its_reads_is_not_suspected_of_hanging() {
    let program = compile("windows/reads_and_writes.c", any_abi());
    mpirun().ranks(1).arg(program).run().success().stdout_has(PASSED).quiet();
}
