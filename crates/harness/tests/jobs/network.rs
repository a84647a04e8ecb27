//! TCP: on a private loopback, and between two private hosts.

use std::path::PathBuf;

use tutti_harness::{Outcome, PASSED, Program, Rig, Run, Scratch, any_abi, compile, mpirun};

/// Programs of other topics, which must pass over every transport too.
pub const BORROWED: &[&str] = &["p2p/basics.c", "collectives/forms.c", "windows/atomic.c"];

pub fn program(name: &str) -> PathBuf {
    Program::new(format!("network/{name}.c")).flags(["-O2"]).build(any_abi())
}

pub fn mishap(run: Run, name: &str) -> Run {
    run.ranks(2).arg(program("mishap")).arg(name)
}

#[track_caller]
pub fn passed(outcome: Outcome) {
    outcome.success().stdout_has(PASSED).quiet();
}

/// Runs the programs that load a transport, each with an `mpirun` from `start`.
#[track_caller]
pub fn carries_everything(start: impl Fn() -> Run) {
    let folder = Scratch::new("away");
    passed(start().ranks(2).arg(program("traffic")).run());
    passed(start().ranks(2).arg(program("traffic")).arg("threads").run());
    passed(start().ranks(2).arg(program("away")).arg(&*folder).run());
    passed(mishap(start(), "forks").run());
    for source in BORROWED {
        passed(start().ranks(3).arg(compile(source, any_abi())).run());
    }
}

fn over_tcp() -> Run {
    mpirun().words("--mca btl tcp,self").under(Rig::Loopback.command())
}

/// An `mpirun` beside the hosts `a` and `b`, once `setup` has run with `$host` and `$n` set for each.
pub fn on_hosts(setup: &str) -> Run {
    let script = format!(
        "set -e; ip link add data netns a type veth peer name data netns b; n=0
         for host in a b; do n=$((n + 1)); ip -n $host link set data up; {setup}; done; exec \"$@\""
    );
    mpirun().under(Run::new("sh").args(["-c", &script, "sh"])).under(Rig::Hosts.command())
}

#[test]
fn tcp_carries_everything() {
    if Rig::Loopback.is_available() {
        carries_everything(over_tcp);
        passed(mishap(over_tcp(), "flood").run());
    }
}

#[test]
fn a_blocking_send_has_a_higher_eager_limit_unless_the_setting_gives_one() {
    if Rig::Loopback.is_available() {
        passed(mishap(over_tcp(), "head_to_head").run());
        let limited = mishap(over_tcp().words("--mca btl_tcp_eager_limit 240k"), "head_to_head");
        limited.run().stderr_has("deadlock");
    }
}

#[test]
fn a_pair_shares_one_connection_and_one_node_needs_none() {
    if Rig::Loopback.is_available() {
        mishap(mpirun().under(Rig::Loopback.command()), "sockets").run().success().lines_are([
            "0 sockets",
            "0 sockets",
            "passed",
        ]);
        // The listener, its spare descriptor, and the connection.
        mishap(over_tcp(), "sockets").run().success().lines_are(["3 sockets", "3 sockets", "passed"]);
    }
}

#[test]
fn strays_on_the_ports_do_no_harm() {
    if Rig::Loopback.is_available() {
        let on_ports =
            |count| over_tcp().words("--mca btl_tcp_port_min_v4 7000 --mca btl_tcp_port_range_v4").arg(count);
        passed(mishap(on_ports("2"), "strays").run());
        mishap(on_ports("1"), "sockets").run().failure().stderr_has("no port from 7000 to 7000 is free");
    }
}

#[test]
fn an_interface_that_is_missing_is_named() {
    if Rig::Loopback.is_available() {
        let outcome = mishap(over_tcp().words("--mca btl_tcp_if_include ib0"), "sockets").run();
        outcome.failure().stderr_has("\"ib0\"").stderr_has("lo (127.0.0.1)");
    }
}

#[test]
fn a_peer_that_is_stopped_or_has_finalized_is_no_error() {
    if Rig::Loopback.is_available() {
        let runs = ["stopped", "lingers"]
            .map(|name| mishap(over_tcp().words("--mca btl_tcp_timeout 3"), name).spawn());
        runs.into_iter().for_each(|run| passed(run.wait()));
    }
}

#[test]
fn a_peer_that_vanishes_is_named() {
    if Rig::Loopback.is_available() {
        mishap(over_tcp(), "vanishes").run().failure().stderr_has("lost the connection to rank");
    }
}

#[test]
fn two_nodes_mix_tcp_with_shared_memory_despite_equal_bridges() {
    if Rig::Hosts.is_available() {
        // The bridges lead back to a rank with the same port, and the network on `data` drops everything.
        let setup = "ip -n $host link add docker0 up type bridge; ip -n $host address add 172.17.0.1/16 dev docker0
            ip -n $host link add inner up master docker0 type veth peer name outer; ip -n $host link set outer up
            ip -n $host address add 198.51.100.$n/24 dev data
            ip -n $host neighbour add 198.51.100.$((3 - n)) lladdr 02:00:00:00:00:09 dev data
            ip -n $host address add fd00::$n/64 dev eth0 nodad";
        let start = || on_hosts(setup).words("--host a:2,b:2 --mca btl_tcp_port_min_v4 7000").ranks(4);
        // That leaves IPv6 as the only way, and it is tried after the dead network.
        passed(start().words("--mca btl_tcp_if_exclude 192.0.2.0/24").arg(program("traffic")).run());
        for source in BORROWED {
            passed(start().arg(compile(source, any_abi())).run());
        }
        let bridged = start().words("--mca btl_tcp_if_include docker0").arg(program("traffic")).run();
        bridged.failure().stderr_has("172.17.0.1:700").stderr_has("another rank listens there");
    }
}

#[test]
fn a_cut_link_ends_the_job_and_names_the_host() {
    if Rig::Hosts.is_available() {
        let start = on_hosts("ip -n $host address add 198.51.100.$n/24 dev data")
            .words("--host a,b --mca btl_tcp_if_include data --mca btl_tcp_timeout 3");
        let outcome = mishap(start, "cut").arg("PATH=$PATH:/usr/sbin ip link set data down").run();
        outcome.failure().stderr_has("rank 1 on b").stderr_has("the link is cut");
    }
}

#[test]
fn a_reset_connection_ends_the_job_whatever_came_before() {
    if Rig::Loopback.is_available() {
        let runs = ["nothing", "disconnect", "session", "all_finalized"]
            .map(|before| over_tcp().ranks(2).arg(program("reset")).arg(before).spawn());
        for outcome in runs.map(|run| run.wait()) {
            outcome.code(1).stderr_has("connection").stderr_lacks("ended without finalizing");
        }
    }
}

#[test]
fn sparse_exchanges_keep_to_their_rounds() {
    if Rig::Loopback.is_available() {
        passed(over_tcp().ranks(3).arg(compile("p2p/sparse_rounds.c", any_abi())).limit(180).run());
    }
}

#[test]
fn a_congestion_control_that_the_kernel_lacks_is_named() {
    if Rig::Loopback.is_available() {
        let outcome = mishap(over_tcp().words("--mca btl_tcp_congestion absent"), "sockets").run();
        outcome.success().stdout_has(PASSED).stderr_has("btl_tcp_congestion is `absent`");
    }
}
