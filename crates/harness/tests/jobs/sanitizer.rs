//! AddressSanitizer sees the bytes that Tutti moves, and no others.

use std::path::PathBuf;

use tutti_harness::{PASSED, Program, Rig, Scratch, any_abi, compile, has_programs, mpirun};

fn sanitized(source: &str, flags: &[&str]) -> PathBuf {
    Program::new(source).flags(["-fsanitize=address"]).flags(flags).build(any_abi())
}

#[test]
fn a_receive_that_overruns_its_buffer_is_reported_at_every_size() {
    for linking in [&[][..], &["-static-libasan"]] {
        let program = sanitized("sanitizer/overrun.c", linking);
        for bytes in ["8", "4000", "4000000"] {
            let job = mpirun().ranks(2).arg(&program).arg(bytes).env("ASAN_OPTIONS", "symbolize=0");
            job.run().failure().stderr_has("heap-buffer-overflow").stderr_has("WRITE of size 1 ");
        }
    }
}

#[test]
fn every_kind_of_call_is_checked_exactly_on_every_transport() {
    let program = sanitized("sanitizer/calls.c", &[]);
    let run = |transport| mpirun().words("-n 2 --mca btl").arg(transport).arg(&program).limit(180);
    let mut jobs = vec![run("sm,self")];
    if Rig::Loopback.is_available() {
        jobs.push(run("tcp,self").under(Rig::Loopback.command()));
        if has_programs("libfabric", &["fi_info"]) {
            jobs.push(run("ofi,self").env("FI_PROVIDER", "tcp;ofi_rxm").under(Rig::Loopback.command()));
        }
    }
    for job in jobs {
        let folder = Scratch::new("sanitizer");
        job.current_dir(&folder).run().success().stdout_is(PASSED);
    }
}

#[test]
fn correct_programs_pass_with_it_on_some_ranks() {
    for source in ["p2p/basics.c", "collectives/forms.c", "windows/modes.c"] {
        let job = mpirun().env("ASAN_OPTIONS", "detect_leaks=0").limit(180);
        let job = job.ranks(2).arg(sanitized(source, &[])).arg(":");
        job.ranks(1).arg(compile(source, any_abi())).run().success().stdout_has(PASSED);
    }
}
