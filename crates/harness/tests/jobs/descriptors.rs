//! Ranks with more peers than descriptors.

use tutti_harness::{Outcome, PASSED, Rig, Run, Scratch, any_abi, compile, mpirun};

const TRANSPORTS: [&str; 2] = ["sm,self", "tcp,self"];

/// Runs a job in which only rank 0 has the limits that `ulimit` sets.
fn job(ulimit: &str, btl: &str, ranks: usize, is_exhausted: bool) -> Outcome {
    let folder = Scratch::new("descriptors");
    let script = format!(r#"[ "$OMPI_COMM_WORLD_RANK" != 0 ] || {{ {ulimit}; }}; exec "$@""#);
    let run: Run = mpirun().under(Rig::Loopback.command()).args(["--mca", "btl", btl]).ranks(ranks);
    let run = run.args(["sh", "-c", &script, "sh"]).arg(compile("limits/descriptors.c", any_abi()));
    run.args(is_exhausted.then(|| folder.join("exhausted"))).limit(180).run()
}

#[test]
fn peers_may_outnumber_the_soft_limit_and_take_few_of_the_programs_numbers() {
    if Rig::Loopback.is_available() {
        for btl in TRANSPORTS {
            job("ulimit -Sn 48", btl, 60, false).success().stdout_has(PASSED);
        }
    }
}

#[test]
fn shared_memory_needs_no_descriptor_for_each_peer() {
    if Rig::Loopback.is_available() {
        job("ulimit -n 24", "sm,self", 40, false).success().stdout_has(PASSED);
    }
}

#[test]
fn a_rank_that_has_used_up_its_soft_limit_can_still_be_reached() {
    if Rig::Loopback.is_available() {
        for btl in TRANSPORTS {
            job("ulimit -Sn 128", btl, 3, true).success().stdout_has(PASSED);
        }
    }
}

#[test]
fn the_hard_limit_is_named_when_it_stops_a_job() {
    if Rig::Loopback.is_available() {
        for btl in TRANSPORTS {
            job("ulimit -n 128", btl, 2, true).code(1).stderr_has("`ulimit -n`").stderr_lacks("container");
        }
    }
}

#[test]
fn a_port_whose_owner_has_no_descriptor_fails_its_accept() {
    if Rig::Loopback.is_available() {
        let job = mpirun().ranks(2).arg(compile("dynamic/no_descriptor.c", any_abi()));
        job.under(Rig::Loopback.command()).run().success().stdout_has(PASSED);
    }
}
