//! Starting and ending again and again, which leaks nothing and loses no setting.

use tutti_harness::{Abi, PASSED, Program, Run, abis, any_abi, compile, mpirun, tree};

/// A thousand cycles of `steps`, which `cycles.c` explains.
fn cycles(abi: Abi, steps: &str) -> Run {
    let handles = (abi == Abi::OpenMpi).then_some("-DHANDLES_ARE_SYMBOLS");
    let program = Program::new("lifetime/cycles.c").flags(["-Wl,--as-needed", "-ldl"]).flags(handles);
    let run = Run::new(program.build(abi)).arg(tree().library(abi)).args(["1000", steps]);
    // Blocks in glibc's thread caches would count as in use.
    run.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
}

#[track_caller]
fn leaks_nothing_on_two_ranks(steps: &str) {
    // The list of lent buffers grows, at moments that depend on timing, until it is as long as the pool allows. With
    // the usual pool that is more than the least leak would come to.
    let job =
        cycles(any_abi(), steps).under(mpirun().ranks(2).words("--mca btl_sm_pool_size 256k")).limit(300);
    job.run().success().stdout_is(&PASSED.repeat(2)).quiet();
}

#[test]
fn sessions_leak_nothing() {
    leaks_nothing_on_two_ranks("S");
}

#[test]
fn loads_that_use_mpi_and_openshmem_leak_nothing() {
    leaks_nothing_on_two_ranks("LTSO");
}

#[test]
fn a_library_that_joins_no_job_is_unloaded_and_leaves_nothing() {
    for abi in abis() {
        cycles(abi, "LT").limit(300).run().success().stdout_is(PASSED).quiet();
    }
}

#[test]
fn a_written_setting_and_its_index_outlive_every_holder() {
    let job =
        mpirun().ranks(2).words("--mca shmem_heap_size 64m").arg(compile("lifetime/holders.c", any_abi()));
    job.run().success().stdout_is(PASSED);
}
