//! Finding the job under other projects' launchers: Slurm's `srun`, Hydra and Open MPI's `mpirun`.

use std::path::PathBuf;

use tutti_harness::{
    Cluster, Outcome, Peer, Program, Rig, Run, Scratch, abis, any_abi, compile, has_peer, tree,
};

const MEMBER: &str = "joining/member.c";
const THREE_ON_TWO_NODES: [&str; 3] = ["0/3 node1", "1/3 node1", "2/3 node2"];

fn member() -> PathBuf {
    compile(MEMBER, any_abi())
}

fn slurm() -> Option<Cluster> {
    Rig::Slurm.is_available().then(|| Rig::Slurm.start())
}

fn srun(cluster: &Cluster, options: &str) -> Run {
    cluster.enter(Run::new("srun").words(options))
}

#[track_caller]
fn says_once(outcome: &Outcome, text: &str) {
    outcome.check(outcome.stderr.matches(text).count() == 1, &format!("{text:?} once on stderr"));
}

/// What must hold under every launcher. The ranks of `launch` print `ranks`, and the last is on `last_host`.
fn behaves_alike(launch: impl Fn() -> Run, ranks: &[&str], last_host: &str) {
    let member = member();
    let misspelt = launch().env("TUTTI_MCA_pmi_task_fram", "1").arg(&member).run();
    says_once(misspelt.success().lines_are(ranks), "tutti: ");
    says_once(&misspelt, "the nearest is pmi_task_farm");

    let alone = format!("0/1 {last_host}");
    launch().arg(&member).arg("child").run().success().lines_are(ranks.iter().chain([&alone.as_str()]));

    let twice = launch().args(["sh", "-c", "$0 && $0"]).arg(&member).run();
    twice
        .success()
        .check(twice.stdout.matches("0/1 ").count() == ranks.len(), "a one-rank job for each task");
    says_once(&twice, "an earlier MPI program has used this task's place");

    launch().arg(&member).arg("abort").limit(20).run().failure().stderr_has("MPI_Abort");
    launch().arg(&member).arg("exit").limit(20).run().failure().stderr_has("without calling MPI_Finalize");
    launch().arg(&member).arg("crash").limit(20).run().failure();
}

#[test]
fn srun_with_pmi2() {
    let Some(cluster) = slurm() else { return };
    behaves_alike(|| srun(&cluster, "--mpi=pmi2 -N2 -n3"), &THREE_ON_TWO_NODES, "node2");
    let cyclic = srun(&cluster, "--mpi=pmi2 -N2 --ntasks-per-node=2 -m cyclic").env("TUTTI_MCA_pmi", "pmi1");
    cyclic.arg(member()).run().success().lines_are(["0/4 node1", "1/4 node2", "2/4 node1", "3/4 node2"]);
}

#[test]
fn srun_with_pmix() {
    let Some(cluster) = slurm() else { return };
    let launch = || srun(&cluster, "--mpi=pmix -N2 -n3");
    behaves_alike(launch, &THREE_ON_TWO_NODES, "node2");
    let missing = launch().env("TUTTI_MCA_pmi_pmix_library", "libabsent.so").arg(member()).run();
    missing.failure().stdout_is("").stderr_has("libabsent.so").stderr_has("--mpi=pmi2");
}

#[test]
fn the_launchers_of_other_mpis() {
    if !Rig::Loopback.is_available() {
        return;
    }
    let (machine, ranks) = (Rig::Loopback.start(), ["0/2 localhost", "1/2 localhost"]);
    for peer in Peer::ALL.into_iter().filter(|&peer| has_peer(peer)) {
        // The peer's own library must not stand in for Tutti's.
        let launch = || machine.enter(peer.run("mpiexec").unwrap().env_remove("LD_LIBRARY_PATH"));
        let pair = || launch().ranks(2);
        match peer {
            Peer::Mpich4 | Peer::OpenMpi5 => behaves_alike(pair, &ranks, "localhost"),
            _ => _ = pair().arg(member()).run().success().lines_are(ranks).quiet(),
        }
        if matches!(peer, Peer::Mpich4 | Peer::OpenMpi5) {
            pair()
                .arg(compile("dynamic/spawn.c", any_abi()))
                .run()
                .success()
                .stdout_is(tutti_harness::PASSED);
        }
        if peer == Peer::Mpich4 {
            launch().arg("-pmi-port").ranks(2).arg(member()).run().success().lines_are(ranks);
        }
    }
}

#[test]
fn tasks_that_cannot_meet_are_refused_unless_they_are_a_farm() {
    let Some(cluster) = slurm() else { return };
    let refused = srun(&cluster, "--mpi=none -n2").arg(member()).run();
    refused.failure().stdout_is("").stderr_has("one of 2 tasks").stderr_has("--mpi=pmi2 or --mpi=pmix");
    let closed =
        srun(&cluster, "--mpi=pmi2 -n2").args(["bash", "-c", "exec $0 {PMI_FD}<&-"]).arg(member()).run();
    closed.failure().stdout_is("").stderr_has("was closed on the way to this program");

    for protocol in ["none", "pmi2"] {
        let farm = srun(&cluster, &format!("--mpi={protocol} -N2")).env("TUTTI_MCA_pmi_task_farm", "1");
        farm.arg(member()).run().success().lines_are(["0/1 node1", "0/1 node2"]);
    }
}

#[test]
fn a_lone_program_in_a_batch_script_is_a_job_of_its_own() {
    let Some(cluster) = slurm() else { return };
    let scratch = Scratch::new("batch");
    let script = scratch.script("job", "$1 && srun --mpi=pmi2 $1; echo finished");
    // `sbatch --wait` polls for seconds, and a pipe tells at once.
    // Submitted from inside a step, the script inherits that step's variables.
    let sbatch = "sbatch -Q -N2 -n3 -o /dev/null --wrap '$0 $1 >out 2>&1'";
    let in_step = format!("srun --mpi=pmi2 -N2 sh -c \"[ \\$SLURM_PROCID = 1 ] || {sbatch}\"");
    let submit = &format!("mkfifo out && {in_step} && cat out");
    let batch = Run::new("sh").args(["-c", submit]).arg(script).arg(member()).current_dir(&scratch);
    cluster
        .enter(batch)
        .run()
        .success()
        .lines_are(THREE_ON_TWO_NODES.iter().chain(&["0/1 node1", "finished"]));
}

#[test]
fn a_program_typed_in_an_interactive_step_is_a_job_of_its_own() {
    let Some(cluster) = slurm() else { return };
    for protocol in ["none", "pmi2", "pmix"] {
        let shell = format!("srun --mpi={protocol} -w node1 -n2 --pty bash --norc");
        let mut terminal = cluster.enter(Run::new("script").args(["-qec", &shell, "/dev/null"])).spawn();
        terminal.wait_for("bash-");
        // A step started from that shell is not one, though it has the shell's variables.
        terminal.write(&format!(
            "{0}; srun --overlap --mpi=none -n2 {0} </dev/null; echo end$((1))\n",
            member().display()
        ));
        let screen = terminal.wait_for("end1");
        assert!(
            screen.matches("0/1 node1").count() == 1 && screen.contains("one of 2 tasks"),
            "{protocol}: {screen}"
        );
        terminal.write("exit 0\n");
        terminal.wait().success();
    }
}

#[test]
fn a_step_inside_a_step_ignores_the_outer_protocol() {
    let Some(cluster) = slurm() else { return };
    for outer in ["pmi2", "pmix"] {
        let nested =
            |inner| srun(&cluster, &format!("--mpi={outer} -w node1 -n1 -c2 srun --overlap -c1 {inner}"));
        nested("--mpi=none -n2").arg(member()).run().failure().stderr_has("offers neither PMI nor PMIx");
        for inner in ["--mpi=pmi2 -n2", "--mpi=pmix -n2"] {
            nested(inner).arg(member()).run().success().lines_are(["0/2 node1", "1/2 node1"]);
        }
    }
}

#[test]
fn binaries_of_other_mpis_run_on_tutti_under_srun() {
    let Some(cluster) = slurm() else { return };
    let peers = Peer::ALL.into_iter().filter(|&peer| abis().contains(&peer.abi()) && has_peer(peer));
    for (peer, protocol) in peers.zip(["pmi2", "pmix"].into_iter().cycle()) {
        let (program, options) = (Program::new(MEMBER).build_with(peer), format!("--mpi={protocol} -N2 -n3"));
        let exec = srun(&cluster, &options).arg(tree().bin("tutti")).arg("exec").arg(&program);
        exec.run().success().lines_are(THREE_ON_TWO_NODES);
        let script = format!("eval \"$($0 env)\" && srun {options} $1");
        let after_env = Run::new("sh").args(["-c", &script]).arg(tree().bin("tutti")).arg(&program);
        cluster.enter(after_env).run().success().lines_are(THREE_ON_TWO_NODES);
    }
}

#[test]
fn jobs_with_equal_ids_share_a_node_also_between_users() {
    let Some(cluster) = slurm() else { return };
    // The other user may not be able to reach the checkout.
    let scratch = Scratch::new("users");
    Run::new("cp").arg("-a").arg(tree().root()).arg(scratch.join("tree")).run().success();
    Run::new("cp").arg(member()).arg(scratch.join("member")).run().success();
    Run::new("chmod").args(["-R", "a+rX"]).arg(&*scratch).run().success();

    let ids = "env SLURM_JOB_ID=1 SLURM_JOBID=1 SLURM_STEP_ID=0 SLURM_STEPID=0 PMI_JOBID=1.0";
    let launchers = [
        format!("srun --mpi=pmi2 -w node1 -n2 {ids} tree/bin/tutti exec"),
        format!(
            "srun --mpi=none -w node1 -n1 -c2 {ids} env -u SLURM_JOB_NODELIST -u SLURM_NODELIST tree/bin/mpirun -n 2"
        ),
    ];
    for launcher in &launchers {
        let job = |user: u32| {
            let become_user = format!("--reuid={user} --regid={user} --clear-groups {launcher} ./member");
            cluster.enter(Run::new("setpriv").words(&become_user).current_dir(&scratch))
        };
        let first = job(0).arg("hold").spawn();
        first.wait_for("0/2");
        for user in [65534, 0] {
            job(user).run().success().lines_are(["0/2 node1", "1/2 node1"]);
        }
        first.wait().success().lines_are(["0/2 node1", "1/2 node1"]);
    }
}
