//! OpenSHMEM, alone and beside MPI.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tutti_harness::{
    Abi, PASSED, Peer, Program, Rig, Run, Scratch, abis, any_abi, has_abi, has_peer, has_programs,
    repository, tree,
};

use crate::abi::exported_names;

fn program(name: &str) -> Program {
    Program::new(format!("shmem/{name}.c")).wrapper("oshcc")
}

fn built(name: &str) -> PathBuf {
    program(name).build(any_abi())
}

fn oshrun(pes: usize) -> Run {
    tree().run("oshrun").ranks(pes)
}

fn over_tcp(pes: usize) -> Run {
    oshrun(pes).words("--mca btl tcp,self").under(Rig::Loopback.command())
}

#[track_caller]
fn passes(job: Run) {
    job.limit(120).run().success().stdout_is(PASSED);
}

const PROGRAMS: [&str; 5] = ["types", "teams", "contention", "passive", "legacy"];

#[test]
fn every_operation_works_on_one_node() {
    for name in PROGRAMS {
        passes(oshrun(3).arg(built(name)));
        passes(Run::new(built(name)));
    }
    passes(oshrun(11).arg(built("teams")));
}

#[test]
fn teams_and_blocks_leave_nothing_behind_and_cost_linear_time() {
    passes(oshrun(1).arg(built("flat_memory")));
}

#[test]
fn the_example_runs() {
    let example = Program::new(repository().join("examples/ring_shmem.c")).wrapper("oshcc");
    oshrun(4).arg(example.build(any_abi())).run().success().stdout_is("The token went around 4 PEs.\n");
}

#[test]
fn every_operation_works_over_tcp() {
    if Rig::Loopback.is_available() {
        PROGRAMS.iter().for_each(|name| passes(over_tcp(3).arg(built(name))));
        passes(over_tcp(2).arg(built("memory")).arg("1"));
    }
}

#[test]
fn loads_and_messages_mix_on_two_hosts() {
    if Rig::Hosts.is_available() {
        let cluster = Rig::Hosts.start();
        let job = |name| cluster.enter(oshrun(4).words("--host a:2,b:2").arg(built(name)));
        ["teams", "contention", "legacy"].into_iter().for_each(|name| passes(job(name)));
        passes(job("memory").arg("2"));
    }
}

#[test]
fn loads_and_rdma_mix_on_two_hosts() {
    if let Some(run) = crate::windows::over_rdma(oshrun(3)) {
        passes(run.env("SHMEM_SYMMETRIC_SIZE", "8m").arg(built("contention")));
    }
}

#[test]
fn globals_are_symmetric_however_the_program_is_linked() {
    let large_data = if cfg!(target_arch = "x86_64") { "-mcmodel=medium" } else { "-pie" };
    for flags in ["-fPIE -pie -Wl,-z,now", "-no-pie -Wl,-z,norelro", large_data] {
        passes(oshrun(2).arg(program("memory").flags(flags.split(' ')).build(any_abi())).arg("2"));
    }
}

#[test]
fn different_programs_share_only_the_heap() {
    let other = program("mistakes").flags(["-O2"]).build(any_abi());
    let job = |case| oshrun(1).arg(built("mistakes")).args([case, ":"]).ranks(1).arg(&other).arg(case);
    passes(job("sizes"));
    job("relock").run().failure().stderr_has("the PEs run different programs");
}

#[test]
fn a_forked_child_never_writes_into_a_pe() {
    let outcome = oshrun(2).arg(built("forking")).run();
    outcome
        .success()
        .stdout_is(PASSED)
        .stderr_has("shmem_long_p: it cannot be used in a process that a PE has forked");
}

#[test]
fn a_mistake_gets_a_message_that_names_the_call() {
    for (case, call, cause) in [
        ("early", "shmem_barrier_all", "before shmem_init"),
        ("late", "shmem_quiet", "after shmem_finalize"),
        ("stack", "shmem_long_put: dest is 0x", "not a symmetric address"),
        ("malloc", "shmem_double_atomic_fetch: source is 0x", "not a symmetric address"),
        ("wait", "shmem_long_wait_until: ivar is 0x", "not a symmetric address"),
        ("stride", "shmem_iput64: dest is 0x", "not a symmetric address"),
        ("overrun", "shmem_getmem", "past the end of the symmetric heap"),
        ("pe", "shmem_int_p", "pe is 2, but the PEs are 0 to 1"),
        ("negative", "shmem_longdouble_g", "pe is -1"),
        ("root", "shmem_broadcastmem", "PE_root is 2"),
        ("set", "shmem_barrier", "not in that active set"),
        ("null", "shmem_putmem", "source is a null pointer"),
        ("misaligned", "shmem_long_atomic_inc", "not aligned"),
        ("context", "shmem_ctx_long_p", "has been destroyed"),
        ("cmp", "shmem_long_test", "cmp is 9"),
        ("free", "shmem_free", "did not come from shmem_malloc"),
        ("unlock", "shmem_clear_lock", "does not hold the lock"),
        ("relock", "shmem_set_lock", "holds the lock already"),
        ("leave", "shmem_barrier_all", "PE 1 has finalized or exited"),
    ] {
        oshrun(2).arg(built("mistakes")).arg(case).run().code(1).stderr_has(call).stderr_has(cause);
    }
}

#[test]
fn what_only_bends_the_rules_gets_one_warning() {
    for (case, warning) in [
        ("collective", "shmem_long_sum_reduce: source is not a symmetric address"),
        ("sizes", "different sizes"),
        ("full", "heap of 1536k, and gives NULL; to make the heap larger, set SHMEM_SYMMETRIC_SIZE"),
    ] {
        let outcome = oshrun(2).env("SHMEM_SYMMETRIC_SIZE", "1.5m").arg(built("mistakes")).arg(case).run();
        outcome
            .success()
            .stderr_has(warning)
            .check(outcome.stderr.lines().count() == 1, "one line on stderr");
    }
}

#[test]
fn a_deadlock_is_found_and_names_the_calls() {
    let outcome = oshrun(2).arg(built("mistakes")).arg("stuck").run();
    outcome.failure().stderr_has("deadlock").stderr_has("shmem_wait_until").stderr_has("shmem_barrier_all");
}

#[test]
fn one_pe_can_end_the_job() {
    oshrun(2).arg(built("mistakes")).arg("fail").run().code(7);
    oshrun(2).arg(built("mistakes")).arg("global").run().code(9).stdout_has("unflushed");
}

#[test]
fn the_variables_work() {
    let with = |name, value| {
        oshrun(2).words("--mca shmem_heap_size 3m").env(name, value).arg(built("profiled")).run()
    };
    let version = with("SMA_VERSION", "");
    version.success().stderr_has("OpenSHMEM 1.5").check(version.stderr.lines().count() == 1, "one line");
    with("SHMEM_INFO", "1").success().stderr_has("SHMEM_SYMMETRIC_SIZE").stderr_has("now 3m");
    with("SHMEM_DEBUG", "1").success().stderr_has("PE 1: heap: 3145728 bytes");
    with("SHMEM_SYMMETRIC_SIZE", "lots")
        .failure()
        .stderr_has("shmem_init: the variable SHMEM_SYMMETRIC_SIZE");
    with("SHMEM_SYMMETRIC_SIZE", "900000t").failure().stderr_has("lower SHMEM_SYMMETRIC_SIZE");
}

#[test]
fn every_abi_has_it_with_twins_and_strict_headers() {
    for abi in abis() {
        passes(oshrun(2).arg(program("profiled").build(abi)));
    }
    let scratch = Scratch::new("headers");
    let source = scratch.write("all.c", "#include <mpp/shmemx.h>\n#include <pshmem.h>\n");
    for language in ["-std=c99 -pedantic", "-std=c11 -pedantic", "-x c++"] {
        let compiler = tree().compiler("oshcc", any_abi()).words("-fsyntax-only -Wall -Wextra -Werror");
        compiler.words(language).arg(&source).run().success().quiet();
    }
}

const ORDERS: [&str; 4] = ["MSms", "MSsm", "SMms", "SMsm"];

#[test]
fn mpi_and_openshmem_start_and_end_in_any_order_clean_under_valgrind() {
    if has_programs("valgrind", &["valgrind"]) {
        for order in ORDERS {
            let valgrind = oshrun(2).words("valgrind -q --error-exitcode=9 --leak-check=full");
            valgrind.arg(built("with_mpi")).arg(order).limit(180).run().success().stdout_is(PASSED).quiet();
        }
    }
}

#[test]
fn either_may_outlive_or_follow_the_other_over_tcp() {
    if Rig::Loopback.is_available() {
        for order in ORDERS.into_iter().chain(["MmSs", "SsMSm"]) {
            passes(over_tcp(2).arg(built("with_mpi")).arg(order));
        }
    }
}

#[test]
fn open_mpis_binaries_run() {
    for peer in [Peer::OpenMpi4, Peer::OpenMpi5] {
        if !has_abi("oshcc", Abi::OpenMpi) || !has_peer(peer) {
            continue;
        }
        passes(oshrun(3).arg(program("legacy").build_with(peer)));
        let hybrid = program("with_mpi").flags(["-lmpi"]).build_with(peer);
        ["SIi", "SI", "SMms"].into_iter().for_each(|order| passes(oshrun(2).arg(&hybrid).arg(order)));
        if peer == Peer::OpenMpi5 {
            passes(oshrun(3).arg(program("memory").build_with(peer)).arg("3"));
        }

        // Whatever its headers declare and its library has, Tutti has too.
        let headers = peer.run("oshcc").unwrap().words("-E -x c -");
        let declared = headers.stdin("#include <shmemx.h>\n#include <pshmem.h>\n").output().unwrap();
        let declared: BTreeSet<_> = declared.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
        let found = peer.run("oshcc").unwrap().arg("--showme:libdirs").output().unwrap();
        let theirs =
            exported_names(&Path::new(found.split_whitespace().next().unwrap()).join("liboshmem.so"));
        let (ours, needed) = (exported_names(&tree().library(Abi::OpenMpi)), theirs.iter());
        let needed: Vec<_> = needed.filter(|name| declared.contains(name.as_str())).collect();
        let missing: Vec<_> = needed.iter().filter(|name| !ours.contains(**name)).collect();
        assert!(needed.len() > 1000 && missing.is_empty(), "of {}, Tutti lacks {missing:?}", needed.len());
    }
}
