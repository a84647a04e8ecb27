//! What start-up and each further peer cost, as jobs grow.

use tutti_harness::{Rig, any_abi, compile, mpirun};

/// The number that follows `words` in `text`.
#[track_caller]
fn number_after(text: &str, words: &str) -> u64 {
    let rest = text.split_once(words).unwrap_or_else(|| panic!("no `{words}` in {text}")).1;
    rest.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse().unwrap()
}

#[test]
fn no_launcher_works_harder_on_more_hosts_or_for_an_all_to_all() {
    if !Rig::ManyHosts.is_available() {
        return;
    }
    let (cluster, program) = (Rig::ManyHosts.start(), compile("scale/start_up.c", any_abi()));
    let counts = |hosts: usize, arguments: &str| {
        let options = format!(
            "--mca launch_statistics 1 --mca launch_radix 4 --mca mpi_deadlock ignore -H h[1-{hosts}]"
        );
        let run = mpirun().words(&options).ranks(hosts).arg(&program).words(arguments);
        let outcome = cluster.enter(run.env("TUTTI_MCA_launch_agent", "sh /run/agent")).run();
        outcome.success();
        let [head, daemon] =
            ["mpirun took ", "any daemon at most "].map(|it| number_after(&outcome.stderr, it));
        let sockets = number_after(&outcome.stdout, "sockets ");
        println!(
            "{hosts} hosts {arguments}: mpirun {head} messages, a daemon {daemon}, rank 0 {sockets} sockets"
        );
        // Six from each of four children, and the rest from the parent and the rank. A child that is slow to end may
        // report its exits in several messages.
        assert!(head <= 40 && daemon <= 50);
        sockets
    };
    for hosts in [16, 64, 128] {
        // A barrier of radix 4 meets six peers for every two doublings of the job.
        assert!(counts(hosts, "") <= 8 + 3 * u64::from(hosts.ilog2()));
    }
    counts(16, "all-to-all");
}

#[test]
fn a_peer_on_a_large_node_costs_little_memory() {
    const RANKS: u64 = 128;
    let program = compile("scale/memory.c", any_abi());
    let outcome = mpirun().ranks(RANKS as usize).arg("--oversubscribe").arg(program).limit(120).run();
    let [before, after] = ["before ", "after "].map(|it| number_after(&outcome.success().stdout, it));
    // Rings and their page tables would cost 12 KiB for each peer.
    assert!(after <= before + 3 * RANKS, "{}", outcome.stdout);
}
