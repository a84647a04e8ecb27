//! `MPI_Wtime` on a node that has been up for long.

use tutti_harness::{PASSED, Rig, Run, any_abi, compile, mpirun, skip};

const PROGRAM: &str = "clock/origin.c";

/// Runs a command in a time namespace that is 100 days ahead.
const LATER: &str = "unshare --time --monotonic 8640000 --fork";

fn can_move_the_clock() -> bool {
    Run::new("env")
        .words(LATER)
        .arg("true")
        .output()
        .inspect_err(|error| skip("clock", &format!("{error:#}")))
        .is_ok()
}

#[test]
fn under_mpirun_it_starts_near_zero_for_all_ranks_at_once() {
    if !can_move_the_clock() {
        return;
    }
    let program = compile(PROGRAM, any_abi());
    let job = mpirun().ranks(3).arg(&program).arg("early");
    job.under(Run::new("env").words(LATER)).run().success().stdout_is(PASSED);
    let one_apart = mpirun().ranks(1).arg(&program).words(": -n 1").words(LATER).arg(&program);
    one_apart.run().success().stdout_is(PASSED);
}

#[test]
fn under_srun_the_ranks_of_each_node_agree() {
    if !(Rig::Slurm.is_available() && can_move_the_clock()) {
        return;
    }
    let cluster = Rig::Slurm.start();
    for options in ["--mpi=pmi2 -N2 --ntasks-per-node=2", "--mpi=pmix -N1 -n3"] {
        let srun = Run::new("srun").words(options).words(LATER).arg(compile(PROGRAM, any_abi()));
        cluster.enter(srun).run().success().stdout_is(PASSED);
    }
}
