//! Hosts, CPUs and variables, as the command lines of other launchers choose them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use tutti_harness::{
    Cluster, Peer, Program, Rig, Run, Scratch, any_abi, compile, has_peer, mpirun, repository, skip, tree,
};

use crate::launch::shell;

/// A script that says its rank, its host with the variables X and Y, and its CPUs.
const WHO: &str = r#"read host </proc/sys/kernel/hostname
while read key value; do [ $key != Cpus_allowed_list: ] || cpus=$value; done </proc/self/status
echo "@ ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} $host${X:+,X=$X}${Y:+,Y=$Y} $cpus""#;

const FILES: [(&str, &str); 14] = [
    ("ab", "a\nb\n"),
    ("hab", "head\na\nb\n"),
    ("abab", "a\nb\na\nb\n"),
    ("abba", "a\nb\nb\na\n"),
    ("a1b2a2", "a:1\nb:2\na:2\n"),
    ("a2b1", "a:2\nb:1\n"),
    ("a", "a slots=2\n"),
    ("b", "b slots=2\n"),
    ("slots11", "a slots=1\nb slots=1\n"),
    ("slots31", "a slots=3\nb slots=1\n"),
    ("slots22", "a slots=2\nb slots=2\n"),
    ("crowded", "a slots=1000\nb slots=1000\n"),
    ("everywhere", "head slots=1\na slots=1\nb slots=1\n"),
    ("ranks", "rank 0=b slot=1\nrank 1=a slot=0:0\nrank 2=b slot=0-1\n"),
];

struct Lab {
    cluster: Cluster,
    scratch: Scratch,
}

impl Lab {
    fn start() -> Option<Self> {
        let scratch = Scratch::new("placement");
        FILES.iter().for_each(|(name, content)| drop(scratch.write(name, content)));
        scratch.script("who", WHO);
        Rig::Hosts.is_available().then(|| Self { cluster: Rig::Hosts.start(), scratch })
    }

    /// Gives `launcher` a command line that may begin with variables, as in a shell.
    fn prepare(&self, launcher: Run, line: &str) -> Run {
        let words: Vec<_> = line.split_whitespace().collect();
        let variables =
            words.iter().map_while(|word| word.split_once('=').filter(|_| !word.starts_with('-')));
        let launcher = launcher.envs(variables.clone()).args(&words[variables.count()..]);
        self.cluster.enter(launcher.current_dir(&self.scratch))
    }

    /// What each rank says of its host and variables, and `with_cpus` of those.
    #[track_caller]
    fn ranks(&self, launcher: Run, line: &str, with_cpus: bool) -> String {
        Self::placement(&self.prepare(launcher, line).run(), with_cpus)
    }

    /// As [`Lab::ranks`] under a peer's launcher. Once ranks have ended, that of Open MPI 5 now and then hangs, and
    /// MPICH's dies of `SIGPIPE`.
    #[track_caller]
    fn peers_ranks(&self, peer: Peer, line: &str, with_cpus: bool) -> String {
        let attempt = || self.prepare(peer.run("mpiexec").unwrap(), line).limit(20).run();
        let ended = std::iter::repeat_with(attempt)
            .take(2)
            .find(|outcome| !outcome.timed_out && outcome.status.signal() != Some(libc::SIGPIPE));
        Self::placement(&ended.unwrap_or_else(attempt), with_cpus)
    }

    #[track_caller]
    fn placement(outcome: &tutti_harness::Outcome, with_cpus: bool) -> String {
        let lines = outcome.success().stdout.lines().filter_map(|line| line.strip_prefix("@ "));
        let mut ranks: Vec<Vec<_>> = lines.map(|line| line.split(' ').collect()).collect();
        ranks.sort_by_key(|words| words[0].parse::<u32>().unwrap());
        outcome.check(!ranks.is_empty(), "a line from each rank");
        ranks.iter().map(|words| words[1..2 + usize::from(with_cpus)].join("/")).collect::<Vec<_>>().join(" ")
    }
}

/// Whether the tests may use the CPUs 0 and 1, and have two cores.
fn has_two_cores() -> bool {
    let may_use = |cpu| Run::new("taskset").args(["-c", cpu, "true"]).run().succeeded();
    let has = may_use("0") && may_use("1") && mpirun().arg("echo").run().stdout.len() > 1;
    if !has {
        skip("binding", "it needs two cores, and the CPUs 0 and 1");
    }
    has
}

/// Runs each line under `peer`'s launcher and under Tutti's. The launchers bind differently by default, so CPUs are
/// compared only for the lines that choose them.
fn compare(peer: Peer, choose_hosts: &[&str], choose_cpus: &[&str]) {
    let Some(lab) = Lab::start().filter(|_| has_peer(peer) && has_two_cores()) else { return };
    let lines =
        choose_hosts.iter().map(|line| (line, false)).chain(choose_cpus.iter().map(|line| (line, true)));
    let difference = |(line, with_cpus): (&&str, bool)| {
        let theirs = lab.peers_ranks(peer, line, with_cpus);
        let ours = lab.ranks(tree().run("mpiexec.hydra"), line, with_cpus);
        (ours != theirs).then(|| format!("{line}: {} gives {theirs}, and Tutti {ours}", peer.name()))
    };
    let differences: Vec<_> = lines.filter_map(difference).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn open_mpi_4_places_ranks_alike() {
    let hosts = [
        "OMPI_MCA_orte_default_hostfile=slots11 -n 2 ./who",
        "OMPI_MCA_orte_default_hostfile=ab OMPI_MCA_orte_set_default_slots=3 ./who",
        "-machinefile abab -x Y=1 -n 4 ./who",
        "--hostfile slots31 --oversubscribe -n 9 ./who",
        "--hostfile slots31 --map-by node:oversubscribe -n 7 ./who",
        "--hostfile slots22 --mca rmaps_base_mapping_policy node -n 2 ./who : -n 2 ./who",
        "--hostfile abba --mca rmaps seq ./who",
        "--hostfile slots22 --host b,a -n 2 ./who",
        "--hostfile everywhere --nolocal -n 2 ./who",
        "-n 1 --hostfile b ./who : -n 1 --hostfile a ./who : -n 1 ./who",
        "-H head:2 -n 1 -x X=1 ./who : -n 1 -x X=2 ./who",
        "Y=7 -H a --mca mca_base_env_list X=5;Y ./who",
    ];
    let cpus = [
        "--rankfile ranks ./who",
        "--cpu-set 1 -n 1 ./who",
        "--cpu-list 1,0 --bind-to cpu-list:ordered -n 2 ./who",
        "OMPI_MCA_hwloc_base_binding_policy=core -n 2 ./who",
    ];
    compare(Peer::OpenMpi4, &hosts, &cpus);
}

#[test]
fn open_mpi_5_places_ranks_alike() {
    let hosts = [
        "PRTE_MCA_prte_default_hostfile=slots22 PRTE_MCA_rmaps_default_mapping_policy=node ./who",
        "--host b,a,b --map-by seq ./who",
        "--hostfile slots31 --map-by slot:oversubscribe -n 7 ./who",
        "--hostfile crowded --map-by slot:pe=2 -n 2 ./who",
        "X=1 Y=2 --unset-env X -n 1 ./who",
    ];
    compare(Peer::OpenMpi5, &hosts, &["--map-by pe-list=1,0:ordered -n 2 ./who", "--cpu-set 0,1 -n 2 ./who"]);
}

#[test]
fn hydra_places_ranks_alike() {
    let hosts = [
        "HYDRA_HOST_FILE=ab -n 3 ./who",
        "HYDRA_HOST_FILE=ab -hosts b -n 2 ./who",
        "-machinefile abab ./who",
        "-hostfile a2b1 -n 5 ./who",
        "-host a,b -n 4 ./who",
        "-launcher fork -hosts a,b ./who",
        "-f a1b2a2 -n 1 ./who : -n 3 ./who : -n 3 ./who",
        "-f a2b1 -ppn 1 -n 3 ./who",
        "-f a2b1 -order-nodes ascending ./who",
        "-f hab -skip-launch-node -n 3 ./who",
        "-f ab -rankmap 1,1,0 -n 3 ./who",
        "X=1 Y=2 -hosts head,a -genvlist X ./who",
        "-genv=X=1 -n 1 -env X 2 ./who : -n 1 ./who",
    ];
    compare(Peer::Mpich5, &hosts, &["-bind-to user:1,0 -n 3 ./who", "HYDRA_BINDING=rr -n 3 ./who"]);
}

#[test]
fn intel_mpi_places_ranks_alike() {
    let hosts = [
        "I_MPI_HYDRA_HOST_FILE=ab -n 3 ./who",
        "I_MPI_HYDRA_HOST_FILE=a2b1 I_MPI_PERHOST=1 -n 4 ./who",
        "-f ab -grr 3 -n 4 ./who",
        "-n 1 -host b ./who : -n 2 -host a ./who",
        "X=1 Y=2 -n 1 -envexcl X ./who : -n 1 ./who",
    ];
    let cpus = [
        "-genv I_MPI_PIN_PROCESSOR_LIST 1,0 -n 2 ./who",
        "I_MPI_PIN_DOMAIN=[2,1] -n 2 ./who",
        "I_MPI_PIN_DOMAIN=core -n 1 ./who",
        "-cpu-bind list:1:0 -n 2 ./who",
    ];
    compare(Peer::Intel, &hosts, &cpus);
}

/// The other launchers fail on these lines, or differ on purpose.
#[test]
fn each_program_has_its_own_hosts_and_variables() {
    let Some(lab) = Lab::start() else { return };
    lab.scratch.write("relative", "rank 1=+n0\r\nrank 0=+n1\r\n");
    for (line, expected) in [
        ("-n 1 -x X=1 ./who : -n 1 ./who : -n 1 -x X=3 ./who", "head,X=1 head,X=3 head,X=3"),
        ("X=1 -n 1 --append-env X[:] 2 --prepend-env X[+] 0 ./who", "head,X=0+1:2"),
        ("X=1 -n 1 -envnone ./who : -n 1 ./who", "head head,X=1"),
        ("-machinefile abab --bind-to none ./who", "a a b b"),
        ("I_MPI_HYDRA_BOOTSTRAP_EXEC=srun -H a ./who", "a"),
        ("--map-by seq:file=abba -n 1 ./who : ./who", "a b b a"),
        ("--hostfile b : --rankfile relative --hostfile a ./who", "a b"),
    ] {
        assert_eq!(lab.ranks(mpirun(), line, false), expected, "{line}");
    }
    for (line, expected) in [
        (
            "--hostfile ab --map-by seq -n 3 true",
            "3 ranks need a host each, but sequential mapping has only 2",
        ),
        ("--rankfile ranks -n 4 true", "the rankfile has only 3"),
        ("HYDRA_HOST_FILE=missing true", "HYDRA_HOST_FILE: cannot read the hostfile missing"),
        ("--nolocal true", "no host to run on but this one"),
        ("--hostfile slots11 --nooversubscribe -n 3 true", "3 ranks do not fit in 2 slots"),
    ] {
        lab.prepare(mpirun(), line).run().code(1).stderr_has(expected);
    }
    let shown = lab.prepare(mpirun(), "--hostfile slots31 --display allocation -n 1 true").run();
    shown.success().stderr_has("[a] slots=3\n[b] slots=1\n");
}

#[test]
fn a_spawns_keys_work_or_draw_a_message() {
    let Some(lab) = Lab::start() else { return };
    let program = compile("placement/spawn.c", any_abi());
    let spawn = |keys: &str| {
        let line = format!("-H head:1 --add-host a:3,b:3 -x X=! {} {keys}", program.display());
        lab.prepare(mpirun(), &line).run()
    };
    spawn("hostfile b soft 1:3 mine 1").success().quiet().lines_are(["0 b!", "1 b!", "2 b!"]);
    let alone = lab.prepare(Run::new(&program), "OMPI_MCA_orte_default_hostfile=slots31").run();
    alone.success().quiet().lines_are(["0 a", "1 a", "2 a"]);
    let outcome = spawn("host a,b map_by node bind_to core add-host c");
    outcome.success().lines_are(["0 a!", "1 b!", "2 a!"]);
    outcome
        .stderr_has("ignoring the info key bind_to")
        .stderr_has("add-host of MPI_Comm_spawn. The host c is not");
}

#[test]
fn openmps_pinned_threads_do_not_share_a_cpu() {
    if !Rig::Loopback.is_available() || !has_two_cores() {
        return;
    }
    // Jobs learn of each other within a network namespace, and other tests must not be among them.
    let cluster = Rig::Loopback.start();
    let program = Program::new("placement/threads.c").flags(["-fopenmp"]).build(any_abi());
    let job = |words, variable: (&str, &str)| {
        cluster.enter(mpirun().words(words).arg(&program).envs([variable, ("OMP_NUM_THREADS", "1")]))
    };
    let distinct = |text: &str| BTreeSet::from_iter(text.lines()).len();
    for variable in [("OMP_PROC_BIND", "spread"), ("OMP_PLACES", "threads")] {
        let outcome = job("--stdin none", variable).run();
        outcome
            .success()
            .check(distinct(&outcome.stdout) == outcome.stdout.lines().count(), "a CPU for each rank");
    }

    let first = job("-n 1", ("OMP_PROC_BIND", "true")).spawn();
    let taken = first.wait_for(".\n");
    let second = job("-n 1 --stdin none", ("OMP_PROC_BIND", "true")).run();
    second.success().check(distinct(&(taken + &second.stdout)) == 2, "another CPU than the first job's");
    first.wait().success();
}

#[test]
fn open_mpis_output_options_and_small_ones_work() {
    let scratch = Scratch::new("small");
    let run = |words, script| shell(words, 1, script).current_dir(&scratch).run();
    run("--output tag,merge,dir=logs:raw", "echo err >&2").success().stdout_is("[1,0]<stdout>:err\n");
    assert!(scratch.join("logs/1/rank.0/stdout").exists());
    run("-usize 40", "echo $OMPI_UNIVERSE_SIZE").success().quiet().stdout_is("40\n");
    run("--mca orte_fork_agent echo", "word").success().quiet().stdout_is("sh -c word\n");
    let running = shell("--report-pid -", 1, "true").spawn();
    let pid = running.pid();
    running.wait().success().stdout_is(&format!("{pid}\n"));
    shell("", 1, "sleep 100").env("I_MPI_JOB_TIMEOUT", "1").run().code(124);

    scratch.write(
        ".openmpi/mca-params.conf",
        "pml = ob1\nrmaps_base_oversubscribe = 1\nrmaps_base_n_pernode = 2\n",
    );
    let at_home =
        |words| mpirun().words(words).arg("echo").env("HOME", &*scratch).current_dir(&scratch).run();
    let unread = at_home("-n 1");
    unread.success().stderr_has("ignoring rmaps_base_n_pernode, from").stderr_has("mca-params.conf:3. Pass");
    unread.check(unread.stderr.lines().count() == 1, "one line");
    at_home("--tune .openmpi/mca-params.conf").success().quiet().stdout_is("\n\n");
}

#[test]
fn every_harmless_name_is_accepted_in_silence_by_the_launcher_and_its_ranks() {
    let page = fs::read_to_string(repository().join("docs/generated/launchers.md")).unwrap();
    let harmless = |title: &str| -> Vec<String> {
        let section = page.split("\n## ").find(|text| text.starts_with(title)).unwrap();
        let rows = section.lines().filter_map(|line| Some(line.split_once(" | harmless | ")?.0));
        rows.flat_map(|row| row.split('`').skip(1).step_by(2)).map(|name| name.replace('*', "")).collect()
    };
    let mut run = mpirun().envs(harmless("Variables").into_iter().map(|name| (name, "1")));
    for name in harmless("MCA names").iter().filter(|name| !name.starts_with('_') && !name.ends_with('_')) {
        run = run.args(["--mca", name, "1"]);
    }
    let own =
        "-launcher ssh --mca launch_signal_grace 9 --mca launch_ports 50000-50100 --mca mapby core -n 2";
    let program = compile("joining/member.c", any_abi());
    run.words(own).arg(&program).run().success().quiet();
    Run::new(program).env("TUTTI_MCA_launch_radix", "4").run().success().quiet();
}
