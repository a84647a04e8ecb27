//! Ranks that cannot be given Tutti's library run as one job or fail. They never run as several jobs of one rank.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use tutti_harness::{
    Abi, Outcome, Peer, Program, Rig, Run, Scratch, any_abi, compile, has_abi, mpirun, tree,
};

use crate::vendors::{can_run, conda_peers, rpath_to};

const SIZE: &str = "swapping/size.c";
const STOPPED: &str = "Open-MPI-cannot-join-a-job-of-Tuttis-mpirun";

/// Open MPI opens sockets as it starts.
fn run_alone(run: Run) -> Outcome {
    run.under(Rig::Loopback.command()).limit(180).run()
}

fn open_mpis() -> impl Iterator<Item = Peer> {
    [Peer::OpenMpi4, Peer::OpenMpi5].into_iter().filter(|&peer| Rig::Loopback.is_available() && can_run(peer))
}

#[test]
fn open_mpi_cannot_be_kept_for_several_ranks() {
    for peer in open_mpis() {
        let program = Program::new(SIZE).build_with(peer);
        let kept = |ranks| mpirun().arg("--keep-library").ranks(ranks);
        run_alone(kept(2).arg(&program)).failure().stdout_is("").stderr_has("use Open MPI's mpirun");
        let behind_a_shell = kept(2).args(["sh", "-c", "$0"]).arg(&program);
        run_alone(behind_a_shell).failure().stdout_is("").stderr_has(STOPPED);
        run_alone(kept(1).arg(&program)).success().stdout_is("one of 1\n");
    }
}

#[test]
fn tuttis_own_library_for_that_abi_can_be_kept() {
    if has_abi("kept", Abi::OpenMpi) {
        let kept = mpirun().arg("--keep-library").ranks(2).arg(compile(SIZE, Abi::OpenMpi));
        kept.run().success().lines_are(["one of 2"; 2]).quiet();
    }
}

#[test]
fn a_library_is_kept_in_a_shell_that_is_on_tutti() {
    if can_run(Peer::Mpich4) {
        let kept = mpirun()
            .arg("--keep-library")
            .ranks(1)
            .arg("ldd")
            .arg(Program::new(SIZE).build_with(Peer::Mpich4));
        let outcome = kept.under(tree().run("tutti").arg("exec")).run();
        let ours = tree().root().display().to_string();
        let library = outcome.success().stdout.lines().find(|line| line.contains("libmpich.so.12"));
        outcome.check(library.is_some_and(|line| !line.contains(&ours)), "MPICH's own library");
    }
}

#[test]
fn an_open_mpi_that_escapes_the_swap_fails() {
    for peer in open_mpis() {
        let program = Program::new(SIZE).build_with(peer);
        let unset = mpirun().ranks(2).words("env -u LD_AUDIT -u LD_LIBRARY_PATH").arg(&program);
        run_alone(unset).failure().stdout_is("").stderr_has(STOPPED);

        let scratch = Scratch::new("privileged");
        let privileged = scratch.join("size");
        fs::copy(&program, &privileged).unwrap();
        // The rig needs root, who may give a file to any group.
        chown(&privileged, None, Some(54321)).unwrap();
        fs::set_permissions(&privileged, fs::Permissions::from_mode(0o2755)).unwrap();
        // Where the file system ignores that mode, the library is swapped.
        let outcome = run_alone(mpirun().ranks(2).arg(&privileged));
        let is_stopped =
            !outcome.succeeded() && outcome.stdout.is_empty() && outcome.stderr.contains(STOPPED);
        outcome.check(is_stopped || outcome.stdout == "one of 2\n".repeat(2), "one job, or none");
        tree().run("tutti").arg("doctor").arg(&privileged).run().code(1).stdout_has("set-group-ID");
    }
}

#[test]
fn a_program_under_an_emptied_environment_joins_its_job() {
    let scratch = Scratch::new("emptied");
    let wrapper = scratch.script("wrapper", r#"exec env -i COLOUR=blue "$@""#);
    let theirs = conda_peers().map(|peer| Program::new(SIZE).flags([rpath_to(peer)]).build_with(peer));
    for program in theirs.chain([compile(SIZE, any_abi())]) {
        for run in [mpirun().ranks(2).words("env -i"), mpirun().ranks(2).arg(&wrapper)] {
            run.arg(&program).run().success().lines_are(["one of 2"; 2]).quiet();
        }
        let kept = mpirun().ranks(2).words("--keep-library env -i").arg(&program);
        kept.run().failure().stdout_is("").stderr_has("Leave out -i");
    }
    mpirun().ranks(1).arg(&wrapper).arg("env").run().success().stdout_is("COLOUR=blue\n").quiet();
}
