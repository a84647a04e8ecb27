//! libfabric on cards that this machine lacks, as `mock_fabric.c` plays them.

use tutti_harness::{Outcome, PASSED, Rig, Run, any_abi, compile, faults, mpirun};

use crate::fabric::is_available;
use crate::network::{passed, program};

/// An `mpirun` on a node with cards for `providers`, after `setup` has run there.
fn on_node(providers: &str, setup: &str) -> Run {
    let run = mpirun()
        .words("--mca btl ofi,self --mca btl_ofi_library")
        .arg(faults::mock_fabric().build(any_abi()));
    let script = format!("set -e; {setup}\nexec \"$@\"");
    run.env("MOCK_PROVIDERS", providers)
        .under(Run::new("sh").args(["-c", &script, "sh"]))
        .under(Rig::Loopback.command())
}

fn with(providers: &str) -> Run {
    on_node(providers, "")
}

/// Has the ranks send long messages from memory that is `treated` so.
#[track_caller]
fn traced(run: Run, treated: &str) -> Outcome {
    let outcome = run.env("MOCK_TRACE", "1").arg(program("registered")).arg(treated).run();
    outcome.success().stdout_has(PASSED);
    outcome
}

/// The rest of each line of the trace that starts so, sorted.
fn events<'a>(outcome: &'a Outcome, rank: usize, start: &str) -> Vec<&'a str> {
    let start = format!("mock: rank {rank} {start} ");
    let mut events: Vec<_> = outcome.stdout.lines().filter_map(|line| line.strip_prefix(&start)).collect();
    events.sort_unstable();
    events
}

/// The NICs that each of `ranks` has opened.
fn nics(outcome: &Outcome, ranks: usize) -> Vec<String> {
    let of = |rank| {
        events(outcome, rank, "opens")
            .iter()
            .filter_map(|it| it.split([' ', ',']).nth(2))
            .collect::<Vec<_>>()
            .join(" ")
    };
    (0..ranks).map(of).collect()
}

/// Ranks that have no privileges, and so no userfaultfd of the kind that libfabric 1 asks for.
fn as_ordinary_user(run: Run) -> Run {
    run.words("setpriv --bounding-set -all --inh-caps -all")
}

#[test]
fn each_card_carries_messages_and_windows_within_its_limits() {
    if is_available(Rig::Loopback) {
        for provider in ["efa", "efa-direct", "cxi", "verbs", "opx", "psm3"] {
            let start = || with(provider).env("MOCK_LONGEST", "700000");
            passed(start().ranks(2).arg(program("traffic")).run());
            passed(start().ranks(2).arg(compile("windows/atomic.c", any_abi())).run());
        }
    }
}

#[test]
fn the_fabric_is_preferred_to_a_management_port() {
    if is_available(Rig::Loopback) {
        assert_eq!(nics(&traced(with("verbs cxi").ranks(2), "kept"), 2), ["cxi0", "cxi0"]);
        let run = with("verbs").envs([("MOCK_NICS", "2"), ("MOCK_SLOW_NIC", "0")]);
        assert_eq!(nics(&traced(run.ranks(2), "kept"), 2), ["mlx5_1", "mlx5_1"]);
    }
}

#[test]
fn the_setting_chooses_nics() {
    if is_available(Rig::Loopback) {
        let start = |nics| with("verbs cxi").env("MOCK_NICS", "3").words("--mca btl_ofi_nics").arg(nics);
        let outcome = traced(start(" mlx5_2 , ib9").ranks(2), "kept");
        assert_eq!(nics(outcome.stderr_has("names ib9"), 2), ["mlx5_2", "mlx5_2"]);
        assert_eq!(nics(&traced(start("^cxi0").ranks(2), "kept"), 2), ["cxi1", "cxi2"]);
        start("ib9").ranks(2).arg(program("traffic")).run().failure().stderr_has("cxi0, cxi1, cxi2, mlx5_0");
    }
}

#[test]
fn ranks_are_spread_over_the_nearest_nics() {
    if is_available(Rig::Loopback) {
        let setup = "mount -t tmpfs none /sys; cd /sys; mkdir -p bus/pci/devices; cd bus/pci/devices
            for n in 0 1 2; do mkdir 0fab:0$n:00.0; echo 0-9999 >0fab:0$n:00.0/local_cpulist; done
            echo 10000 >0fab:00:00.0/local_cpulist; cd /";
        let outcome = traced(on_node("efa", setup).env("MOCK_NICS", "3").ranks(3), "kept");
        assert_eq!(nics(&outcome, 3), ["rdmap1", "rdmap2", "rdmap1"]);
    }
}

#[test]
fn long_messages_are_striped_where_nics_outnumber_ranks() {
    if is_available(Rig::Loopback) {
        for (provider, reads) in [("cxi", ["cxi1", "cxi3"]), ("efa-direct", ["rdmap1", "rdmap3"])] {
            assert_eq!(
                events(&traced(with(provider).env("MOCK_NICS", "4").ranks(2), "kept"), 1, "reads on"),
                reads
            );
        }
        let run = with("cxi").env("MOCK_NICS", "4").words("--mca btl_ofi_max_nics 1");
        assert_eq!(nics(&traced(run.ranks(2), "kept"), 2), ["cxi0", "cxi1"]);
    }
}

#[test]
fn an_ordinary_user_registers_a_buffer_once_until_its_pages_change() {
    if is_available(Rig::Loopback) {
        let registrations = |options, treated| {
            let outcome = traced(as_ordinary_user(with("verbs").words(options).ranks(2)), treated);
            [0, 1].map(|rank| events(&outcome, rank, "registers").len())
        };
        assert_eq!(registrations("", "kept"), [1, 1]);
        assert_eq!(registrations("", "remapped"), [4, 4]);
        assert_eq!(registrations("--mca btl_ofi_registration_cache 0", "kept"), [4, 4]);
    }
}

#[test]
fn no_provider_is_given_a_monitor_that_cannot_start() {
    if is_available(Rig::Loopback) {
        // Where anyone may have a userfaultfd, that is right for all.
        let is_open =
            std::fs::read("/proc/sys/vm/unprivileged_userfaultfd").is_ok_and(|it| it.starts_with(b"1"));
        for (provider, opens) in [
            ("cxi", "cxi on cxi0, monitor default"),
            ("efa efa-direct", "efa on rdmap0, monitor disabled, FI_MR_LOCAL"),
        ] {
            let outcome = traced(as_ordinary_user(with(provider).ranks(2)), "kept");
            outcome.stdout_has(if is_open { "monitor userfaultfd" } else { opens });
        }
        assert_eq!(
            events(&traced(with("efa efa-direct").ranks(2), "kept"), 0, "opens"),
            ["efa on rdmap0, monitor userfaultfd"]
        );
    }
}

#[test]
fn a_child_sees_memory_that_is_registered() {
    if is_available(Rig::Loopback) {
        let outcome = traced(with("cxi").env("CXI_FORK_SAFE", "1").ranks(2), "forked");
        outcome.stdout_has("reads on").quiet();
        let outcome = traced(with("verbs").env("RDMAV_FORK_SAFE", "1").ranks(2), "forked");
        outcome.stdout_has("reads on").quiet();
    }
}

#[track_caller]
fn was_pipelined(outcome: &Outcome, cause: &str) {
    outcome.stdout_has("sends a large packet").stderr_has(cause);
    outcome.check(
        !outcome.stdout.contains("reads on") && outcome.stderr.lines().count() == 1,
        "no RMA, and one notice",
    );
}

#[test]
fn an_old_kernel_is_asked_whether_it_copies_pinned_pages() {
    if is_available(Rig::Loopback) {
        let on_old_kernel =
            |options| traced(with("verbs").ranks(2).words("setarch --uname-2.6").words(options), "forked");
        let silent = tutti_harness::Program::new("network/old_kernel.c").build(any_abi());
        was_pipelined(&on_old_kernel(silent.to_str().unwrap()), "a forked child would lose it");
        // This one has the feature under an old number, and can be asked unless io_uring is turned off.
        if std::fs::read("/proc/sys/kernel/io_uring_disabled").is_ok_and(|it| it.starts_with(b"0")) {
            on_old_kernel("").stdout_has("reads on").quiet();
        }
    }
}

#[test]
fn memory_that_cannot_be_pinned_goes_through_large_buffers() {
    if is_available(Rig::Loopback) {
        was_pipelined(&traced(with("verbs").env("MOCK_PINNED", "2000000").ranks(2), "kept"), "ulimit -l");
    }
}
