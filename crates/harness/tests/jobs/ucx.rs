//! UCX, in Debian's version and conda-forge's, over TCP.

use tutti_harness::{PASSED, Peer, Program, Rig, Run, any_abi, compile, has_peer, has_programs, mpirun};

use crate::failures::{SURVIVORS, plays};
use crate::network::{carries_everything, mishap, on_hosts, passed, program};

/// Makes Tutti use UCX's gets, puts and atomic operations, as it does on a card.
const WITH_RMA: &str = "--mca btl_ucx_rma always";

fn is_available(rig: Rig) -> bool {
    rig.is_available() && has_programs("UCX", &["ucx_info"])
}

fn over_ucx() -> Run {
    mpirun().words("--mca btl ucx,self").under(Rig::Loopback.command())
}

fn newest(run: Run) -> Run {
    run.words("--mca btl_ucx_library").arg(Peer::OpenMpi5.prefix().unwrap().join("lib/libucp.so.0"))
}

/// Gives `test` the means to make a run use each version in turn.
fn with_each_version(rig: Rig, test: impl Fn(fn(Run) -> Run)) {
    if is_available(rig) {
        test(|run| run);
        if has_peer(Peer::OpenMpi5) {
            test(newest);
        }
    }
}

#[test]
fn frames_carry_everything() {
    if is_available(Rig::Loopback) {
        carries_everything(over_ucx);
        passed(mishap(over_ucx(), "flood").run());
    }
}

#[test]
fn the_newest_versions_remote_memory_carries_everything() {
    if is_available(Rig::Loopback) && has_peer(Peer::OpenMpi5) {
        carries_everything(|| newest(over_ucx()).words(WITH_RMA));
    }
}

#[test]
fn a_buffer_is_registered_again_only_when_it_has_other_pages() {
    if is_available(Rig::Loopback) {
        let registrations = |treated| {
            let run = over_ucx().words(WITH_RMA).words("--mca mpi_verbose protocol").ranks(2);
            let outcome = run.arg(program("registered")).arg(treated).run();
            outcome.success().stdout_has(PASSED).stderr_has("by a get");
            outcome.stderr.matches("rank 0: protocol: UCX has registered").count()
        };
        assert_eq!([registrations("kept"), registrations("remapped")], [1, 4]);
    }
}

#[test]
fn nothing_in_the_process_is_patched_unless_the_user_asks() {
    let untouched =
        Program::new("network/untouched.c").flags(["-Wl,-z,relro,-z,now", "-ldl"]).build(any_abi());
    with_each_version(Rig::Loopback, |version| {
        let start = || version(over_ucx()).words(WITH_RMA).ranks(2).arg(&untouched);
        passed(start().run());
        start().env("UCX_HANDLE_ERRORS", "bt").run().failure().stderr_has("has become `signal 4: UCX's`");
        start()
            .env("UCX_MEM_EVENTS", "y")
            .env("UCX_MEMTYPE_CACHE", "y")
            .run()
            .failure()
            .stderr_has("has become `code of");
    });
}

#[test]
fn survivors_go_on() {
    with_each_version(Rig::Loopback, |version| {
        let start = || version(over_ucx()).words("--with-ft ulfm").ranks(4);
        plays(start().arg(compile(SURVIVORS, any_abi())), "messages");
        plays(start().words(WITH_RMA).arg(compile(SURVIVORS, any_abi())), "late");
    });
}

#[test]
fn a_cut_link_ends_the_job_and_a_stopped_peer_does_not() {
    if is_available(Rig::Hosts) {
        let start = || {
            let run = on_hosts("ip -n $host address add 198.51.100.$n/24 dev data");
            run.words("--host a,b --mca btl ucx,self -x UCX_NET_DEVICES=data --mca btl_tcp_timeout 3")
        };
        let cut =
            mishap(start().words(WITH_RMA), "cut").arg("PATH=$PATH:/usr/sbin ip link set data down").spawn();
        let stopped = mishap(start(), "stopped").spawn();
        cut.wait().failure().stderr_has("over UCX").stderr_has("the link is cut");
        passed(stopped.wait());
    }
}

#[test]
fn a_peer_that_exits_first_is_no_error() {
    with_each_version(Rig::Loopback, |version| {
        let runs =
            ["", WITH_RMA].map(|options| mishap(version(over_ucx()).words(options), "lingers").spawn());
        runs.into_iter().for_each(|run| passed(run.wait()));
    });
}

#[test]
fn without_a_card_only_pml_or_btl_chooses_it() {
    if is_available(Rig::Hosts) {
        let cluster = Rig::Hosts.start();
        let run = |options| {
            let run = mpirun().words("--host a,b --mca mpi_verbose transport").words(options);
            cluster.enter(run.ranks(2).arg(program("mishap")).arg("sockets")).run()
        };
        run("").success().stderr_lacks("UCX 1.");
        run("--mca pml ucx").success().stderr_has("UCX 1.");
        run("--mca pml ucx --mca btl self,vader").success().stderr_has("UCX 1.");
        run("--mca pml ucx --mca btl ^ucx").success().stderr_lacks("UCX 1.");
        let fallback = run("--mca pml ucx --mca btl_ucx_library /no/libucp.so");
        fallback.success().stdout_has(PASSED).stderr_has("/no/libucp.so").stderr_has("goes on over TCP");
    }
}

#[test]
fn if_btl_names_it_and_it_cannot_be_used_that_is_an_error() {
    if is_available(Rig::Loopback) {
        let fails = |run: Run, cause| _ = mishap(run, "sockets").run().failure().stderr_has(cause);
        fails(over_ucx().words("--mca btl_ucx_library libc.so.6"), "UCX 1.10 or later is needed");
        fails(over_ucx().env("UCX_TLS", "self"), "no network device");
    }
}
