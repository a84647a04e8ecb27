//! Damaged hostfiles, rankfiles, lists, schedulers' variables, topologies and policies.

use tutti_fuzz::Fuzzer;
use tutti_mpi_placement::{
    Allocation, MAX_HOSTS, MAX_RANKS, Policy, Rankfile, Topology, hosts, parse_rankmap,
};

/// A short range may stand for as many hosts as a list can name.
const ALL_HOSTS: usize = 400 * MAX_HOSTS;

#[test]
fn hostfiles() {
    let samples = [
        "a slots=2 max_slots=4\r\nb:3 # the second\n\nc\nc\n",
        "\u{feff}node[08-09]-x slots = 2 user=me\n[::1]:4\nfe80::1%eth0\n",
        "me@a.example:2 ifhn=a-ib binding=user:0,1\nb cpu='3'\n",
    ];
    Fuzzer::new(samples).allow_memory(ALL_HOSTS).run(|content| hosts::parse_file("hosts", content).is_ok());
}

#[test]
fn host_lists() {
    let samples = ["a:2,b,b,node[1-4]", "[::1]:2,r[1-2]n[01,03]:*"];
    Fuzzer::new(samples).allow_memory(ALL_HOSTS).run_on_text(|list| hosts::parse_list(list).is_ok());
}

#[test]
fn schedulers_variables() {
    let samples = [
        "SLURM_JOB_NODELIST=n[1-2],m\nSLURM_TASKS_PER_NODE=4(x2),1\nSLURM_CPUS_PER_TASK=2",
        "SLURM_NODELIST=a,b\nSLURM_JOB_CPUS_PER_NODE=8(x2)\nSLURM_TASKS_PER_NODE=1\nSLURM_STEP_NUM_TASKS=1",
        "LSB_MCPU_HOSTS=a 2 b 3\nLSB_HOSTS=a a b",
    ];
    Fuzzer::new(samples).allow_memory(ALL_HOSTS).run_on_text(|variables| {
        let variable =
            |name: &str| variables.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        Allocation::detect(|name| variable(name).map(String::from)).is_ok_and(|found| found.is_some())
    });
}

#[test]
fn topologies() {
    // Each level may list 65,536 CPUs.
    let fuzzer = Fuzzer::new(["0-7 core=0-1/2-3/4,6/5,7 socket=0-3/4-7", "0,2"]).allow_memory(32 << 20);
    fuzzer.run_on_text(|text| text.parse::<Topology>().is_ok());
}

#[test]
fn policies() {
    let fuzzer =
        Fuzzer::new(["ppr:2:socket:PE=2:OVERSUBSCRIBE", "numa:span", "core:overload-allowed", "node"]);
    fuzzer.allow_memory(32 << 20).run_on_text(|text| {
        let mut policy = Policy::default();
        let results = [policy.set_map_by(text), policy.set_rank_by(text), policy.set_bind_to(text)];
        // The launcher sends its policy to the other hosts as text.
        assert_eq!(policy.to_string().parse::<Policy>().unwrap().to_string(), policy.to_string());
        results.iter().any(Result::is_ok) | text.parse::<Policy>().is_ok()
    });
}

#[test]
fn rankfiles() {
    let samples = [
        "rank 0=a slot=1:0-2\r\nrank 1 = +n1 slot=0,3 # the second\n",
        "rank 1=b slot=0:*\nrank 0=a slot=2\n",
    ];
    let topology: Topology = "0-7 core=0-1/2-3/4-5/6-7 socket=0-3/4-7".parse().unwrap();
    Fuzzer::new(samples).allow_memory(32 << 20).run_on_text(|content| {
        let Ok(rankfile) = Rankfile::parse("ranks", content) else { return false };
        let _ = rankfile.hosts(&["a", "b"]);
        let mut policy = Policy::default();
        policy.pin_to_rankfile(&rankfile, false);
        policy.to_string().parse::<Policy>().unwrap().unusable_cpus(&topology, 2);
        true
    });
}

#[test]
fn rankmaps() {
    // It may stand for as many ranks as a job can have.
    let fuzzer = Fuzzer::new(["(vector,(0,2,2),(1,1,3))"]).allow_memory(16 * MAX_RANKS as usize);
    fuzzer.run_on_text(|text| parse_rankmap(text).is_ok());
}
