//! The seeded random program, briefly in every setup. `cargo xtask conformance random` runs it for long.

use tutti_harness::random::{self, Setup};
use tutti_harness::{Abi, Outcome, Scratch, abis, any_abi, has_programs, mpirun};

fn run(setup: Setup, abi: Abi, ranks: usize, arguments: &str) -> Outcome {
    let folder = Scratch::new("random");
    let job = setup.apply(mpirun()).ranks(ranks).arg(random::program().build(abi)).words(arguments);
    job.current_dir(&folder).limit(600).run()
}

#[track_caller]
fn passes(setup: Setup, ranks: usize, arguments: &str) {
    if setup.rig.is_available() {
        let outcome = run(setup, any_abi(), ranks, arguments);
        outcome.check(random::judge(&outcome).is_ok(), "a pass, and nothing on stderr");
    }
}

#[test]
fn on_shared_memory_with_every_abi() {
    for (seed, abi) in (1..).zip(abis()).filter(|_| random::SM.rig.is_available()) {
        let outcome = run(random::SM, abi, 3, &format!("--seed {seed} --steps 52 --in-turn 1"));
        outcome.check(random::judge(&outcome).is_ok(), "a pass, and nothing on stderr");
    }
}

#[test]
fn with_threads() {
    passes(random::SM, 2, "--seed 4 --steps 80 --threads 4");
}

#[test]
fn with_no_cross_memory_copy() {
    passes(random::SM_NO_CMA, 3, "--seed 5 --steps 50");
}

#[test]
fn with_the_smallest_buffers() {
    passes(random::SM_SMALL, 4, "--seed 6 --steps 40 --max-bytes 200000");
}

#[test]
fn with_inboxes_that_give_way_to_rings() {
    let settings = "--mca btl_sm_inbox_ranks 1 --mca btl_sm_ring_after 100";
    let (program, folder) = (random::program().build(any_abi()), Scratch::new("random"));
    let job = mpirun().words(settings).ranks(4).arg(program).current_dir(&folder).limit(600);
    if random::SM.rig.is_available() {
        let outcome = job
            .words("--seed 12 --steps 26 --threads 2 --max-bytes 4000")
            .under(random::SM.rig.command())
            .run();
        outcome.check(random::judge(&outcome).is_ok(), "a pass, and nothing on stderr");
    }
}

#[test]
fn over_tcp() {
    passes(random::TCP, 3, "--seed 7 --steps 42 --in-turn 1 --threads 2");
}

#[test]
fn over_libfabric() {
    if has_programs("libfabric", &["fi_info"]) {
        passes(random::OFI_TCP, 3, "--seed 8 --steps 26 --in-turn 1");
        passes(random::OFI_SHM, 2, "--seed 9 --steps 40");
    }
}

#[test]
fn on_two_hosts() {
    passes(random::HOSTS, 5, "--seed 10 --steps 26 --in-turn 1");
}

/// Past 64 ranks on a node, the rings and pools are at their smallest, and sets of ranks need more than one word.
#[test]
fn on_more_than_64_ranks() {
    passes(
        random::SM,
        67,
        "--seed 11 --steps 10 --in-turn 1 --max-bytes 20000 --chapters ^ports,spawn --watchdog 400",
    );
}

/// Runs the program with a library in front of Tutti that spoils one call in the way that `fault` names.
fn sabotaged(fault: &str) -> Outcome {
    let library =
        tutti_harness::Program::new("faults/saboteur.c").flags(["-shared", "-fPIC"]).build(any_abi());
    let job = mpirun()
        .ranks(2)
        .arg("env")
        .arg(format!("LD_PRELOAD={}", library.display()))
        .arg(format!("FAULT={fault}"));
    job.arg(random::program().build(any_abi())).words("--seed 12 --chapters messages --watchdog 5").run()
}

#[test]
fn a_wrong_byte_is_reported_with_the_command_that_repeats_it() {
    sabotaged("byte").failure().stderr_has("1 wrong bytes").stderr_has("mpirun -n 2").stderr_has("--seed 12");
}

#[test]
fn the_watchdog_reports_a_hang() {
    sabotaged("hang").failure().stderr_has("no progress for 5 s").stderr_has("--seed 12");
}
