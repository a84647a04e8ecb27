//! Ranks that die: the others go on under `--with-ft ulfm`, and are ended under a launcher that would not do it.

use tutti_harness::{
    Abi, Peer, Program, Rig, Run, abis, any_abi, compile, has_abi, has_peer, mpi4py, mpirun, programs_folder,
    random, repository,
};

use crate::supervision::Mark;

pub const SURVIVORS: &str = "failures/survivors.c";
const SCENES: [&str; 6] = ["messages", "wildcards", "revocation", "two-groups", "stranger", "late"];

fn tolerant() -> Run {
    mpirun().words("--with-ft ulfm")
}

fn over_tcp() -> Run {
    tolerant().words("--mca btl tcp,self").under(Rig::Loopback.command())
}

/// A survivor whose check fails is just one more death to `mpirun`, so each must say that it came through.
#[track_caller]
pub fn plays(run: Run, scene: &str) {
    let survivors = if scene.starts_with("revocation") { 4 } else { 3 };
    let lines = (0..survivors).map(|rank| format!("rank {rank} came through")).chain(["passed".into()]);
    run.words(scene).run().success().lines_are(lines);
}

#[test]
fn survivors_go_on_on_one_node() {
    for abi in abis() {
        SCENES.iter().for_each(|scene| plays(tolerant().ranks(4).arg(compile(SURVIVORS, abi)), scene));
    }
    plays(tolerant().ranks(4).arg(compile(SURVIVORS, any_abi())), "messages threaded");
}

#[test]
fn survivors_go_on_with_inboxes() {
    let start = || tolerant().words("--mca btl_sm_inbox_ranks 1 --mca btl_sm_ring_after 255").ranks(4);
    SCENES.iter().for_each(|scene| plays(start().arg(compile(SURVIVORS, any_abi())), scene));
}

#[test]
fn survivors_go_on_over_tcp() {
    if Rig::Loopback.is_available() {
        SCENES.iter().for_each(|scene| plays(over_tcp().ranks(4).arg(compile(SURVIVORS, any_abi())), scene));
    }
}

#[test]
fn survivors_go_on_over_libfabric() {
    if crate::fabric::is_available(Rig::Loopback) {
        let setups = [random::OFI_TCP, random::OFI_SHM].into_iter().cycle();
        for (scene, setup) in SCENES.iter().zip(setups) {
            plays(setup.apply(tolerant()).ranks(4).arg(compile(SURVIVORS, any_abi())), scene);
        }
    }
}

#[test]
fn survivors_go_on_without_a_host() {
    if Rig::Hosts.is_available() {
        let run = tolerant().under(Rig::Hosts.command()).words("--host a:3,b:1");
        plays(run.arg(compile(SURVIVORS, any_abi())), "host");
    }
}

#[test]
fn revoking_and_agreeing_need_no_option() {
    plays(mpirun().ranks(4).arg(compile(SURVIVORS, any_abi())), "revocation");
}

#[test]
fn open_mpis_binaries_survive() {
    if has_abi("failures", Abi::OpenMpi) && has_peer(Peer::OpenMpi5) {
        let program = Program::new(SURVIVORS)
            .flags(["-DMPIX_Comm_ishrink(a,b,c)=(*c=MPI_REQUEST_NULL,MPIX_Comm_shrink(a,b))"]);
        let program = program.build_with(Peer::OpenMpi5);
        ["messages", "wildcards", "revocation"]
            .iter()
            .for_each(|scene| plays(tolerant().ranks(4).arg(&program), scene));
    }
}

#[test]
fn fortran_survives() {
    let run = tolerant().ranks(3).arg(compile("failures/survivors.f90", any_abi()));
    run.run().success().lines_are(["2 live, 1 failed, revoked: T"; 2]);
}

#[test]
fn mpi4py_survives() {
    if has_abi("failures", Abi::OpenMpi)
        && Rig::Loopback.is_available()
        && let Some(python) = mpi4py()
    {
        for start in [tolerant, over_tcp] {
            let run = start().ranks(4).arg(&python).arg(programs_folder().join("failures/survivors.py"));
            run.run().success().lines_are(["3 ranks sum to 3"; 3]);
        }
    }
}

#[test]
fn deaths_at_random_moments_spoil_nothing() {
    let program = Program::new("failures/storm.c").flags(["-O2", "-lrt"]).build(any_abi());
    let starts: &[fn() -> Run] =
        if Rig::Loopback.is_available() { &[tolerant, over_tcp] } else { &[tolerant] };
    for (seed, start) in (0..8).flat_map(|seed| starts.iter().map(move |start| (seed, start))) {
        let outcome = start().ranks(6).arg(&program).arg(seed.to_string()).run();
        outcome.success().lines_are(["survivor 0", "survivor 1", "survivor 2"]);
    }
}

#[test]
fn the_example_solver_finishes_right() {
    let solver = Program::new(repository().join("examples/survivor.c")).flags(["-lm"]).build(any_abi());
    let outcome = tolerant().ranks(4).arg(&solver).run();
    outcome.success().stdout_is("3 of 4 ranks finished, and the result is right.\n");
    outcome.stderr_has("rank 3 on host").stderr_has("The other ranks go on");
    mpirun().ranks(4).arg(&solver).run().code(137).stdout_is("");
    if Rig::Hosts.is_available() {
        let run = tolerant().under(Rig::Hosts.command()).words("--host a:3,b:2").arg(&solver);
        run.words("0 99 3 100 1 420")
            .run()
            .success()
            .stdout_is("2 of 5 ranks finished, and the result is right.\n");
    }
}

#[test]
fn a_peer_that_lives_but_is_out_of_reach_still_ends_the_job() {
    if Rig::Loopback.is_available() {
        let run =
            over_tcp().words("--mca btl_tcp_timeout 3").ranks(2).arg(compile("failures/quiet.c", any_abi()));
        run.arg("cut").run().failure().stderr_has("lost the connection to rank");
    }
}

#[test]
fn a_crash_ends_a_step_under_pmi2_although_nobody_talks_to_the_dead() {
    if !Rig::Slurm.is_available() {
        return;
    }
    let (cluster, program) = (Rig::Slurm.start(), compile("failures/quiet.c", any_abi()));
    for (layout, report) in
        [("-N1 -n3", "rank 2 has ended without"), ("-N2 -n3", "lost the connection to rank 2")]
    {
        let mark = Mark::new(layout);
        let srun = cluster.enter(mark.on(Run::new("srun")).words("--mpi=pmi2").words(layout).arg(&program));
        srun.limit(30).run().failure().stderr_has(report);
        assert!(crate::supervision::eventually(|| mark.processes().len() <= 1), "only the child may stay");
    }
}
