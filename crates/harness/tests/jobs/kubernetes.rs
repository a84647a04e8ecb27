//! The example for Kubeflow's mpi-operator, in the ssh rig with what that operator gives its pods.

use std::fs;

use tutti_harness::{Rig, Run, Scratch, any_abi, compile, mpirun, repository, tree};

const SSH_ARGUMENTS: &str = "-o ConnectionAttempts=10";
const WORKERS: [&str; 2] = ["ring-worker-0.ring.default.svc", "ring-worker-1.ring.default.svc"];

/// Gives the workers their names after two seconds, and runs the launcher meanwhile.
const LATE_NAMES: &str = r#"grep -v svc /etc/hosts >hosts; cat hosts >/etc/hosts
sed -i 's/^a,b,/*.svc,a,b,/' /run/rig/known
(sleep 2; printf '192.0.2.1 %s\n192.0.2.2 %s\n' $0 >>/etc/hosts) &
exec "$@""#;

#[test]
fn the_launcher_runs_with_each_vendors_variables_and_waits_for_names() {
    let Some(cluster) = Rig::Hosts.is_available().then(|| Rig::Hosts.start()) else { return };
    let job = fs::read_to_string(repository().join("packaging/kubernetes/mpijob.yaml")).unwrap();
    let between = |start, end| job.split_once(start).and_then(|(_, rest)| rest.split_once(end)).unwrap().0;
    let (slots, command) =
        (between("slotsPerWorker: ", "\n"), between("command: [", "]").replace([',', '"'], ""));
    let (launcher, arguments) = command.split_once(' ').unwrap();

    let scratch = Scratch::new("kubernetes");
    let program = compile("joining/member.c", any_abi());
    scratch.script("ring", &format!("exec {}", program.display()));
    scratch.script("ssh", r#"echo "$@" >>ssh.log; exec /usr/bin/ssh "$@""#);
    let open_mpi = [
        ("OMPI_MCA_orte_keep_fqdn_hostnames", "true"),
        ("OMPI_MCA_orte_default_hostfile", "hostfile"),
        ("OMPI_MCA_plm_rsh_args", SSH_ARGUMENTS),
        ("OMPI_MCA_orte_set_default_slots", slots),
    ];
    let mpich = [("HYDRA_HOST_FILE", "hostfile"), ("HYDRA_LAUNCH_EXTRA_ARGS", SSH_ARGUMENTS)];
    let intel = [
        ("I_MPI_HYDRA_HOST_FILE", "hostfile"),
        ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", SSH_ARGUMENTS),
        ("I_MPI_PERHOST", slots),
    ];
    let common =
        [("K_MPI_JOB_ROLE", "launcher"), ("NVIDIA_VISIBLE_DEVICES", ""), ("NVIDIA_DRIVER_CAPABILITIES", "")];
    for (count, variables) in [(" slots=", &open_mpi[..]), (":", &mpich), (":", &intel)] {
        scratch.write("hostfile", WORKERS.map(|name| format!("{name}{count}{slots}\n")).concat());
        let log = scratch.write("ssh.log", "");
        let run = tree().run(launcher).words(arguments).envs(variables.iter().copied().chain(common));
        let run = run.under(Run::new("sh").args(["-c", LATE_NAMES, &WORKERS.join(" ")]));
        let outcome = cluster.enter(run.path_first(&scratch).current_dir(&scratch)).run();
        outcome.success().lines_are(["0/4 a", "1/4 a", "2/4 b", "3/4 b"]).quiet();
        let log = fs::read_to_string(log).unwrap();
        assert!(log.lines().count() > 2 && log.lines().all(|line| line.contains(SSH_ARGUMENTS)), "{log}");
    }
}

#[test]
fn a_name_that_never_comes_is_reported() {
    if Rig::Hosts.is_available() {
        let job = mpirun()
            .words("--mca launch_wait_for_hosts 1 --mca launch_start_timeout 4 --host a,nowhere true");
        let outcome = job.under(Rig::Hosts.command()).run();
        outcome.failure().stderr_has("cannot start on host nowhere").stderr_has("Could not resolve hostname");
    }
}
