//! `mpirun ... tutti doctor --network`, on sound networks and on faulty ones.

use tutti_harness::{Outcome, Program, Rig, Run, any_abi, has_programs, mpirun, tree};

use crate::network::on_hosts;

fn doctor(mpirun: Run) -> Run {
    mpirun.arg(tree().bin("tutti")).words("doctor --network")
}

#[track_caller]
fn found_nothing_wrong(outcome: &Outcome) -> &Outcome {
    for finding in
        ["data          right at", "one-sided     right", "fork          safe", "latency", "bandwidth"]
    {
        outcome.success().stdout_has(finding);
    }
    outcome
}

#[test]
fn it_says_what_each_rank_got_on_every_transport() {
    if Rig::Hosts.is_available() && has_programs("fabrics", &["fi_info", "ucx_info"]) {
        let cluster = Rig::Hosts.start();
        for (options, what, why) in [
            ("", "tcp between hosts, on the NIC eth0", "This host has no fabric card"),
            (
                "--mca pml ucx --mca btl_ucx_rma always",
                "ucx between hosts, by UCX 1.",
                "The setting pml prefers UCX",
            ),
            (
                "--mca btl ofi,sm --mca btl_ofi_provider_include tcp;ofi_rxm",
                "ofi between hosts",
                "btl names ofi",
            ),
        ] {
            let outcome = cluster.enter(doctor(mpirun().words("--host a:2,b:1").words(options))).run();
            found_nothing_wrong(&outcome).stdout_has("ranks 0-1 on a: sm within the host");
            outcome
                .stdout_has(&format!("ranks 0-2 on a, b: {what}"))
                .stdout_has(why)
                .stdout_has("rank 1 on a to rank 2 on b");
        }
    }
}

#[test]
fn it_names_a_slow_link_and_a_library_that_was_passed_over() {
    if Rig::Hosts.is_available() {
        let throttled = on_hosts(
            "[ $host = a ] || tc -n $host qdisc add dev eth0 root tbf rate 8mbit burst 4k latency 1s",
        );
        let options =
            "--host a,b --mca btl_tcp_if_include eth0 --mca pml ucx --mca btl_ucx_library /no/libucp.so";
        let outcome = doctor(throttled.words(options)).run();
        outcome
            .success()
            .stdout_has("warning  slow link     rank 0 on a to rank 1 on b")
            .stdout_has(" MB/s back");
        outcome.stdout_has("warning  transport").stdout_has("/no/libucp.so").stdout_has("fork          safe");
    }
}

#[test]
fn it_finds_wrong_bytes() {
    if Rig::Loopback.is_available() && has_programs("UCX", &["ucx_info"]) {
        let fault = Program::new("network/corrupting.c").flags(["-shared", "-fPIC", "-ldl"]).build(any_abi());
        let run = mpirun().words("-n 2 --mca btl ucx,self -x").arg(format!("LD_PRELOAD={}", fault.display()));
        let outcome = doctor(run).arg("--json").under(Rig::Loopback.command()).run();
        outcome.code(1).stdout_has(r#""topic": "data", "status": "error""#).stdout_has("is wrong from byte");
    }
}

#[test]
fn it_needs_a_job() {
    tree().run("tutti").words("doctor --network").run().code(1).stdout_has("Fix: run it on the hosts");
    tree()
        .run("tutti")
        .words("doctor --network --mca btl tcp")
        .run()
        .code(1)
        .stderr_has("give --mca to mpirun");
}
