//! `mpirun` on several hosts, through real ssh and real Slurm.

use std::fs;

use tutti_harness::{Rig, Run, Scratch, any_abi, compile, mpirun};

use crate::launch::shell;
use crate::supervision::{Mark, eventually};

const WHERE: &str = "echo $PMI_RANK $(hostname) $MPI_LOCALRANKID";
const WAIT: &str = "echo up $(hostname); sleep 100; exit 1";

#[test]
fn ranks_go_to_the_named_hosts_with_the_users_environment() {
    if !Rig::Hosts.is_available() {
        return;
    }
    let (cluster, scratch) = (Rig::Hosts.start(), Scratch::new("hostfile"));
    let run = |words: &str, ranks| cluster.enter(shell(words, ranks, WHERE).current_dir(&scratch)).run();
    run("-H a,b,head", 3).success().quiet().lines_are(["0 a 0", "1 b 0", "2 head 0"]);
    scratch.write("hosts", "a slots=2 # first\r\nb:2");
    run("--hostfile hosts --map-by node", 4).success().lines_are(["0 a 0", "1 b 0", "2 a 1", "3 b 1"]);
    // With one child to a node, it is `a` that starts `b`.
    let chain = "--mca launch_radix 1 --mca launch_ports 50000-50003 -hosts a,b -ppn 2";
    run(chain, 4).success().lines_are(["0 a 0", "1 a 1", "2 b 0", "3 b 1"]);

    let script = "echo $(pwd) $MINE ${DISPLAY:-none} $(wc -c)";
    let run = shell("-H a", 1, script).env("MINE", "kept").env("DISPLAY", ":7").current_dir(&scratch);
    let expected = format!("{} kept none 3000000\n", scratch.display());
    cluster.enter(run).stdin(vec![b'x'; 3_000_000]).run().success().stdout_is(&expected);
}

#[test]
fn a_host_that_cannot_run_the_job_is_named() {
    if !Rig::Hosts.is_available() {
        return;
    }
    let (cluster, scratch) = (Rig::Hosts.start(), Scratch::new("unreachable"));
    let run = |words: &str| cluster.enter(mpirun().words(words).current_dir(&scratch)).run();
    run("-H a,nowhere true").code(1).stderr_has("cannot start on host nowhere").stderr_has("resolve");
    // Each host has a `/dev/shm` of its own.
    cluster.enter(Run::new("sh").args(["-c", "ln -s /bin/true /dev/shm/only-here"])).run().success();
    run("-H head,b /dev/shm/only-here").code(127).stderr_has("cannot run /dev/shm/only-here on host b");
    scratch.script("stuck", "echo thinking; exec sleep 100");
    let stuck = run("-H a --mca launch_agent ./stuck --mca launch_start_timeout 1 true");
    stuck.code(1).stderr_has("host a: no daemon called back within 1 s");
    scratch.write("hosts", "a\nb slots=many\n");
    run("--hostfile hosts true").code(1).stderr_has("hosts:2");
}

#[test]
fn a_dead_daemon_or_launcher_or_a_cut_link_ends_the_job_everywhere() {
    if !Rig::Hosts.is_available() {
        return;
    }
    let cluster = Rig::Hosts.start();
    let inside = |script: &str| cluster.enter(Run::new("sh").args(["-c", script])).run();
    let kill_on_b =
        "for p in $(ip netns pids b); do [ $(cat /proc/$p/comm) != tutti-node ] || kill -9 $p; done";
    for (blow, expected) in [
        (Some(kill_on_b), "lost host b: its daemon has ended"),
        (None, ""),
        (Some("ip link set to-b down"), "lost host b: nothing heard for 3 s"),
    ] {
        let mark = Mark::new("remote");
        let running = mark.on(cluster.enter(shell("-H a,b --mca launch_link_timeout 3", 2, WAIT))).spawn();
        ["up a", "up b"].into_iter().for_each(|line| drop(running.wait_for(line)));
        match blow {
            Some(script) => drop(inside(script)),
            None => mark.signal("mpirun", libc::SIGKILL),
        }
        running.wait().failure().stderr_has(expected);
        mark.all_end();
        let no_daemon = "! cat /proc/*/stat 2>/dev/null | grep '(tutti.*) [^Z]'";
        assert!(eventually(|| inside(no_daemon).succeeded()));
    }
}

#[test]
fn stray_connections_do_not_disturb_a_launch_and_no_command_line_has_the_secret() {
    if !Rig::Loopback.is_available() {
        return;
    }
    let scratch = Scratch::new("strays");
    // Before it starts the daemon, the agent leaves a silent connection, garbage, and a response with a wrong proof.
    let strays = r#"port=/dev/tcp/127.0.0.1/50000
        exec 3<>$port 4<>$port 5<>$port || exit
        echo GET / HTTP/1.1 >&4
        printf '\x38\0\0\0\x34\0\0\0%016d\1\0\0\0%032d' 0 0 >&5
        cat <&5 | wc -c >answered
        echo "$@" >command; shift; exec "$@""#;
    scratch.write("agent", strays);
    let run =
        mpirun().args(["--mca", "launch_agent", "bash agent"]).words("--mca launch_ports 50000 -H other");
    let run =
        run.words("printenv TUTTI_LAUNCHER_SECRET").under(Rig::Loopback.command()).current_dir(&scratch);
    let outcome = run.run();
    let read = |name| fs::read_to_string(scratch.join(name)).unwrap();
    assert!(!read("command").contains(outcome.success().quiet().stdout.trim()));
    assert_eq!(read("answered").trim(), "48", "a challenge, and nothing after it");
}

#[test]
fn an_mpi_failure_on_another_host_is_reported() {
    if Rig::Hosts.is_available() {
        let run = mpirun().words("-H a,b,head").arg(compile("launch/act.c", any_abi())).words("1 crash");
        run.under(Rig::Hosts.command())
            .run()
            .code(139)
            .stdout_has("will crash")
            .stderr_has("rank 1 on host b");
    }
}

#[test]
fn in_slurm_the_allocation_gives_the_hosts_and_counts() {
    if !Rig::Slurm.is_available() {
        return;
    }
    let cluster = Rig::Slurm.start();
    let within = |slurm: &str, options: &str| {
        let mut words = slurm.split(' ');
        let outer = Run::new(words.next().unwrap()).args(words);
        cluster.enter(mpirun().words(options).args(["sh", "-c", WHERE]).under(outer)).run()
    };
    let two_each = ["0 node1 0", "1 node1 1", "2 node2 0", "3 node2 1"];
    within("salloc -Q -N2 --ntasks-per-node=2", "").success().lines_are(two_each);
    within("salloc -Q -n4 -c2", "--mca launch_radix 1").success().lines_are(two_each);
    within("salloc -Q -N2 -n8", "-n 1 -H node2").success().lines_are(["0 node2 0"]);
    within("salloc -Q -N1 -w node1", "-H node2").failure().stderr_has("node2");
    // From inside a step that has one task, on one of the job's nodes.
    within("salloc -Q -N2 -n2 srun -N1 -n1", "-N 1").success().lines_are(["0 node1 0", "1 node2 0"]);
}
