//! Slurm's heterogeneous jobs and GPUs, several programs in a step, and spawning from a step.

use tutti_harness::{
    Cluster, Outcome, PASSED, Rig, Run, Scratch, any_abi, compile, mpirun, programs_folder, tree,
};

use crate::launch::shell;
use crate::output::python_after;
use crate::supervision::eventually;

const GPUS: &str = "echo $PMI_RANK $(hostname) ${CUDA_VISIBLE_DEVICES:-none}";
const PROTOCOLS: [&str; 2] = ["pmi2", "pmix"];

fn slurm() -> Option<Cluster> {
    Rig::Slurm.is_available().then(|| Rig::Slurm.start())
}

/// One of Slurm's commands, with its arguments.
fn command(line: &str) -> Run {
    let (program, arguments) = line.split_once(' ').unwrap();
    Run::new(program).words(arguments)
}

fn within(cluster: &Cluster, outer: &str, run: Run) -> Outcome {
    cluster.enter(run.under(command(outer))).run()
}

#[test]
fn mpirun_uses_every_component_of_a_heterogeneous_job() {
    let Some(cluster) = slurm() else { return };
    let everywhere = || mpirun().args(["sh", "-c", GPUS]);
    let job = "-w node1 -n1 -c4 : -w node2 -n2 --gpus-per-task=1";
    let expected = ["0 node1 none", "1 node2 0,1", "2 node2 0,1"];
    within(&cluster, &format!("salloc -Q {job}"), everywhere()).success().quiet().lines_are(expected);
    let in_step = format!("salloc -Q {job} srun --het-group=1 -n1");
    within(&cluster, &in_step, everywhere()).success().lines_are(["0 node2 0,1", "1 node2 0,1"]);

    let scratch = Scratch::new("hetjob");
    scratch.script("job", &format!("{} sh -c '{GPUS}' >out 2>&1", tree().bin("mpirun").display()));
    let submit = format!("mkfifo out && sbatch -Q -o /dev/null {job} job && cat out");
    cluster
        .enter(Run::new("sh").args(["-c", &submit]).current_dir(&scratch))
        .run()
        .success()
        .lines_are(expected);
}

#[test]
fn ranks_see_all_the_gpus_that_the_job_has_on_their_host() {
    let Some(cluster) = slurm() else { return };
    for request in [
        "--ntasks-per-node=2 --gpus-per-task=1",
        "--ntasks-per-node=2 --gpus-per-task=1 --cpus-per-gpu=2",
        "--ntasks-per-node=2 --gpus-per-node=2 --gpu-bind=single:1 -c2",
        "--ntasks-per-node=1 --gpus-per-task=2 srun -n1 -N1",
        "--gres=gpu:2 --ntasks-per-gpu=1",
    ] {
        let outcome = within(&cluster, &format!("salloc -Q -N2 {request}"), shell("-N 1", 2, GPUS));
        outcome.success().quiet().lines_are(["0 node1 0,1", "1 node2 0,1"]);
    }
    for (request, counts) in [("-n5 --gpus-per-task=1", [1, 4]), ("-n2 --gpus=7", [3, 4])] {
        let outcome = within(&cluster, &format!("salloc -Q -N2 {request}"), shell("-N 1", 2, GPUS));
        let mut seen: Vec<_> = outcome.success().stdout.lines().map(|line| line.split(',').count()).collect();
        seen.sort_unstable();
        outcome.check(seen == counts, &format!("{counts:?} GPUs on the hosts"));
    }
}

#[test]
fn appnum_is_the_line_of_multi_prog_or_the_component() {
    let Some(cluster) = slurm() else { return };
    let scratch = Scratch::new("appnum");
    std::fs::copy(compile("slurm/appnum.c", any_abi()), scratch.join("a")).unwrap();
    scratch.write("programs", "# all alike\n1,3 ./a\n0 ./a\n* ./a\n");
    scratch.write("unlike", "0-1 ./a air %t\n2-3 ./a ocean %t\n");
    let run = |line: String| cluster.enter(command(&line).current_dir(&scratch)).run();
    for protocol in PROTOCOLS {
        let srun = format!("srun -Q --mpi={protocol}");
        run(format!("{srun} -N2 --multi-prog -n 4 programs"))
            .success()
            .lines_are(["0 1", "1 0", "2 2", "3 0"]);
        run(format!("{srun} -N2 -n2 ./a")).success().lines_are(["0 0", "1 0"]);
    }
    let components = ["0 0", "1 0", "2 1"];
    run("srun -Q --mpi=pmi2 -N1 -n2 ./a : -N1 -n1 ./a".into()).success().lines_are(components);
    // With PMIx, Slurm 22.05's srun may never end after such tasks have: each component joins the same thread. So the
    // tasks report their own success.
    scratch.write("reporting", r#"line=$(./a) && echo "$line""#);
    // In an ordinary job, the PMI-2 server of that version never ends the fence of such a step.
    for job in ["", "salloc -Q -N2 -n8 "] {
        let line = format!("{job}srun -Q --mpi=pmix -N1 -n2 sh reporting : -N1 -n1 sh reporting");
        let step = cluster.enter(command(&line).current_dir(&scratch)).spawn();
        for line in components {
            step.wait_for(&format!("{line}\n"));
        }
        drop(step);
        run("scancel --quiet --user=root".into()).success();
    }
    // Under another name, srun cannot be found, as when it runs on a login node.
    std::os::unix::fs::symlink(tutti_harness::find_program("srun").unwrap(), scratch.join("far")).unwrap();
    run("./far --mpi=pmi2 -n4 --multi-prog unlike".into()).success().lines_are(["0 0", "1 0", "2 1", "3 1"]);
}

#[test]
fn the_tasks_of_srun_spawn() {
    let Some(cluster) = slurm() else { return };
    let (spawn, children) = (compile("dynamic/spawn.c", any_abi()), compile("slurm/children.c", any_abi()));
    for protocol in PROTOCOLS {
        let step = |options: &str| {
            command(&format!("salloc -Q -N2 --ntasks-per-node=2 srun --mpi={protocol} {options}"))
        };
        let run = |run: Run| cluster.enter(run).run();
        run(step("-n2 --ntasks-per-node=1").arg(&spawn).arg("node2")).success().stdout_is(PASSED);
        run(step("-N1 -n1 -w node2").arg(&children).arg("0"))
            .success()
            .lines_are(["node1", "node1", "node2"]);
        // No slot is free, and both ranks spawn at once.
        let full = command(&format!("srun -Q --mpi={protocol} -N2 -n2")).arg(&children).arg("1");
        run(full).success().quiet().lines_are(["node1", "node2"]);
    }
    let manager = command("salloc -Q -w node1 -n1 : -w node2 -n2 srun --mpi=pmi2").arg(&children).arg("0");
    cluster.enter(manager).run().success().lines_are(["node2", "node2"]);
}

#[test]
fn a_failure_of_a_spawner_or_its_child_ends_both_steps() {
    let Some(cluster) = slurm() else { return };
    let children = compile("slurm/children.c", any_abi());
    for protocol in PROTOCOLS {
        for (end, cause) in
            [("child-aborts", "MPI_Abort"), ("child-crashes", "SIGKILL"), ("parent-aborts", "MPI_Abort")]
        {
            let step = command(&format!("srun --mpi={protocol} -N2 -n2")).arg(&children).args(["1", end]);
            cluster.enter(step).run().failure().stderr_has(cause);
        }
    }
    let step = command("srun --mpi=pmix -n1").arg(&children).words("1 child-aborts");
    cluster.enter(step).run().code(7);
    let is_left =
        || cluster.enter(Run::new("sh").args(["-c", "grep -E '[(](children|tutti.*)[)] [^Z]' /proc/*/stat"]));
    assert!(eventually(|| is_left().run().stdout.is_empty()));
}

#[test]
fn python_has_its_pool_of_workers_and_writes_each_line_under_srun() {
    let Some(cluster) = slurm() else { return };
    for protocol in PROTOCOLS {
        let step = |options: &str| {
            let srun = command(&format!("salloc -Q -N2 -n3 srun --mpi={protocol} {options}"));
            python_after(srun.arg(tree().bin("tutti")).arg("exec"))
        };
        let (Some(one), Some(two)) = (step("-N1 -n1"), step("-n2")) else { return };
        cluster.enter(one.arg(programs_folder().join("slurm/pool.py"))).run().success().stdout_is("2 55\n");
        // The ranks never end by themselves, so they cannot have flushed at exit.
        let stuck = two.arg(programs_folder().join("output/last_words.py")).arg("deadlock");
        let running = cluster.enter(stuck).spawn();
        running.wait_for("reached\nreached\n");
        cluster.enter(command("scancel --signal=KILL --user=root")).run().success();
        running.wait().failure();
    }
}
