//! libfabric: real software providers, and a library in front of them that makes faults.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tutti_harness::{
    Outcome, PASSED, Peer, Rig, Run, any_abi, compile, faults, has_peer, has_programs, mpirun,
};

use crate::network::{carries_everything, mishap, passed, program};

pub fn is_available(rig: Rig) -> bool {
    rig.is_available() && has_programs("libfabric", &["fi_info"])
}

/// An `mpirun` whose job fails if it leaves a file in its private `/dev/shm`.
fn over(provider: &str) -> Run {
    let script = r#"mount -t tmpfs tmpfs /dev/shm && "$@" && ! ls -A /dev/shm | grep ."#;
    let run = mpirun().words("--mca btl ofi,self").env("FI_PROVIDER", provider);
    run.under(Run::new("sh").args(["-c", script, "sh"])).under(Rig::Loopback.command())
}

fn faulty_library() -> PathBuf {
    faults::faulty_fabric().build(any_abi())
}

fn with_fault(run: Run, fault: &str) -> Run {
    run.env("FAULT", fault).words("--mca btl_ofi_library").arg(faulty_library())
}

/// Four ranks on two hosts, whose fabric is used unasked, as hardware would be.
fn on_hosts(fault: &str, options: &str) -> Outcome {
    let run = with_fault(mpirun().under(Rig::Hosts.command()), fault).words(options);
    let run = run.words("--host a:2,b:2 --mca btl_ofi_provider_include tcp;ofi_rxm");
    run.ranks(4).arg(program("traffic")).run()
}

#[test]
fn tcp_under_rxm_carries_everything() {
    if is_available(Rig::Loopback) {
        carries_everything(|| over("tcp;ofi_rxm"));
    }
}

#[test]
fn shm_carries_everything() {
    if is_available(Rig::Loopback) {
        carries_everything(|| over("shm"));
    }
}

#[test]
fn udp_under_rxd_carries_everything() {
    if is_available(Rig::Loopback) {
        carries_everything(|| over("udp;ofi_rxd"));
    }
}

fn version_2() -> Option<impl Fn(&str) -> Run> {
    let library =
        has_peer(Peer::Mpich5).then(|| Peer::Mpich5.prefix().unwrap().join("lib/libfabric.so.1"))?;
    is_available(Rig::Loopback)
        .then_some(move |provider: &str| over(provider).words("--mca btl_ofi_library").arg(&library))
}

#[test]
fn version_2_of_libfabric_works_too() {
    let Some(over) = version_2() else { return };
    for provider in ["tcp", "tcp;ofi_rxm", "shm", "udp;ofi_rxd"] {
        passed(over(provider).ranks(2).arg(program("traffic")).run());
    }
    passed(mishap(over("tcp"), "head_to_head").run());
}

/// Version 2 loses what a process has sent just before it exits. A time limit that ran out would end the run too.
#[test]
fn a_rank_that_only_receives_hears_its_peer_leave() {
    let Some(over) = version_2() else { return };
    for _ in 0..3 {
        passed(mishap(over("tcp;ofi_rxm").words("--mca btl_tcp_timeout 900"), "one_way").run());
    }
}

#[test]
fn a_peer_that_never_answers_a_rank_that_leaves_is_given_up() {
    if is_available(Rig::Loopback) {
        passed(
            over("tcp;ofi_rxm").words("--mca btl_tcp_timeout 3").ranks(2).arg(program("unanswered")).run(),
        );
    }
}

/// Two hosts whose fabric is their link `data`. They have another link for the launcher.
fn over_data_link() -> Run {
    let run = crate::network::on_hosts("ip -n $host address add 198.51.100.$n/24 dev data");
    run.words(
        "--host a,b --mca btl ofi,self --mca btl_ofi_provider_include tcp;ofi_rxm --mca btl_ofi_nics data",
    )
    .words("--mca btl_tcp_timeout 3")
}

#[test]
fn a_cut_link_ends_the_job_and_a_stopped_peer_does_not() {
    if is_available(Rig::Hosts) {
        let cut = |options| {
            mishap(over_data_link().words(options), "cut")
                .arg("PATH=$PATH:/usr/sbin ip link set data down")
                .spawn()
        };
        let (fabric_alone, both) =
            (cut("--mca btl_tcp_if_include eth0"), cut("--mca btl_tcp_if_include data"));
        let harmless = ["stopped", "lingers"].map(|name| mishap(over_data_link(), name).spawn());
        fabric_alone
            .wait()
            .failure()
            .stderr_has("but has not answered on the fabric")
            .stderr_has("the link is cut");
        both.wait().failure().stderr_has("is down or the link is cut");
        harmless.into_iter().for_each(|run| passed(run.wait()));
    }
}

#[test]
fn long_messages_are_striped_over_the_nics_that_are_named() {
    if is_available(Rig::Hosts) {
        let run = over_data_link().words("--mca btl_ofi_nics data,ETH0 --mca mpi_verbose transport");
        run.ranks(2).arg(program("traffic")).run().success().stdout_has(PASSED).stderr_has("striped over 2");
    }
}

#[test]
fn a_provider_that_was_asked_for_and_is_missing_is_an_error() {
    if is_available(Rig::Loopback) {
        mishap(over("efa"), "sockets")
            .run()
            .failure()
            .stderr_has("no provider")
            .stderr_has("FI_PROVIDER=efa");
        mishap(with_fault(over("shm"), "crash"), "sockets")
            .run()
            .failure()
            .stderr_has("crashed with signal 11");
    }
}

/// Checks that each rank of `ranks_by_node` saw its place, and each node's probe a job of its own. Gives the job's key.
#[track_caller]
fn recorded_key(outcome: &Outcome, ranks_by_node: &[usize]) -> String {
    let records = outcome.success().stdout.lines().filter_map(|line| line.split_once(", key "));
    let (probes, ranks): (Vec<_>, Vec<_>) = records.partition(|record| record.0 == "local rank 0 of 1");
    let mut places: Vec<_> = ranks.iter().map(|record| record.0).collect();
    let place = |&count: &usize| (0..count).map(move |rank| format!("local rank {rank} of {count}"));
    let mut expected: Vec<_> = ranks_by_node.iter().flat_map(place).collect();
    places.sort();
    expected.sort();
    outcome.check(
        places == expected && probes.len() == ranks_by_node.len(),
        "a probe on each node, and every place",
    );
    let keys: BTreeSet<_> = ranks.iter().map(|record| record.1).collect();
    outcome
        .check(keys.len() == 1 && !keys.contains(probes[0].1), "one key for the job, and another for probes");
    ranks[0].1.to_owned()
}

#[test]
fn providers_get_a_fresh_key_and_their_place_on_the_node() {
    if is_available(Rig::Hosts) {
        let outcome = on_hosts("none", "");
        outcome.quiet();
        let other = mishap(with_fault(over("shm"), "none"), "sockets").run();
        assert_ne!(recorded_key(&outcome, &[2, 2]), recorded_key(&other, &[2]));
    }
}

#[test]
fn under_srun_too_whatever_the_environment_said() {
    if is_available(Rig::Slurm) {
        let (cluster, stale) = (Rig::Slurm.start(), "00000000-0000-0000-0000-000000000001");
        let key_of = |options, ranks_by_node| {
            let srun = Run::new("srun").words("--overcommit").words(options).env("FI_PSM2_UUID", stale);
            let srun = srun.envs([
                ("MPI_LOCALRANKID", "0"),
                ("MPI_LOCALNRANKS", "1"),
                ("FI_PROVIDER", "udp;ofi_rxd"),
            ]);
            let srun =
                srun.env("TUTTI_MCA_btl", "ofi,sm,self").env("TUTTI_MCA_btl_ofi_library", faulty_library());
            let outcome = cluster.enter(srun.arg(compile("launch/act.c", any_abi())).words("0 finish")).run();
            recorded_key(&outcome, ranks_by_node)
        };
        let keys = [
            key_of("--mpi=pmi2 -N1 -n12", &[12]),
            key_of("--mpi=pmix -N2 -n5 -m cyclic", &[3, 2]),
            stale.into(),
        ];
        assert_eq!(BTreeSet::from(keys).len(), 3);
    }
}

#[test]
fn intels_psm3_runs_over_sockets() {
    if Rig::Hosts.is_available() && has_peer(Peer::Intel) {
        let libraries = Peer::Intel.prefix().unwrap().join("lib");
        let run = mpirun()
            .under(Rig::Hosts.command())
            .words("--host a:2,b:2 --mca btl ofi,self --mca btl_ofi_library");
        let run = run.arg(libraries.join("libfabric.so.1")).env("FI_PROVIDER_PATH", &libraries);
        let run = run.envs([("FI_PROVIDER", "psm3"), ("PSM3_HAL", "sockets")]);
        run.arg(compile("p2p/basics.c", any_abi())).run().success().stdout_has(PASSED);
    }
}

#[track_caller]
fn falls_back(fault: &str, options: &str, cause: &str) {
    if is_available(Rig::Hosts) {
        let outcome = on_hosts(fault, options);
        outcome.success().stdout_has(PASSED).stderr_has(cause);
        outcome.check(outcome.stderr.matches("goes on over TCP").count() == 1, "one notice");
    }
}

#[test]
fn a_crash_in_the_probe_falls_back_to_tcp() {
    falls_back("crash", "", "crashed with signal 11");
}

#[test]
fn a_hang_in_the_probe_falls_back_to_tcp() {
    falls_back("hang", "--mca btl_ofi_probe_timeout 1", "hung for 1 s");
}

#[test]
fn running_out_of_contexts_falls_back_to_tcp() {
    falls_back("contexts", "", "run out of hardware contexts");
}
