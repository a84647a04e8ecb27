//! `--encrypt`, with a program between two of the rig's hosts that captures and alters their traffic.

use std::fs;

use tutti_harness::{Cluster, Outcome, PASSED, Rig, Run, Scratch, any_abi, compile, mpirun, random};

const WORDS: &str = "private words";
const TAMPERED: &str = "an encrypted record was changed, replayed or dropped";
const PORT: &str = "5000";
const HEAD: &str = "192.0.2.10";
const HOST_B: &str = "192.0.2.2";

/// The rig, in which host a reaches `address` and [`PORT`] only through the namespace `middle`.
struct Wiretap {
    cluster: Cluster,
    scratch: Scratch,
    address: &'static str,
}

impl Wiretap {
    fn start(address: &'static str) -> Option<Self> {
        let cluster = Rig::Hosts.is_available().then(|| Rig::Hosts.start())?;
        let script = "ip netns add middle; ip -n a link add tap up type veth peer name tap netns middle
            ip -n middle address add $0/24 dev tap; ip -n middle link set tap up
            ip -n a route add $0 dev tap src 192.0.2.1 table 7; ip -n a rule add ipproto tcp dport $1 table 7
            ip netns exec a sh -c 'echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter'";
        cluster.enter(Run::new("sh").args(["-ec", script, address, PORT])).run().success();
        Some(Self { cluster, scratch: Scratch::new("encryption"), address })
    }

    /// Runs `job` while the middle does `action`, and gives what passed there too.
    fn run(&self, action: &str, job: Run) -> (Outcome, String) {
        let capture = self.scratch.join("capture");
        let middle = Run::new(compile("encryption/middle.c", any_abi())).args([self.address, PORT, action]);
        let middle = self.cluster.enter(middle.arg(&capture)).spawn();
        middle.wait_for("listening");
        let outcome = self.cluster.enter(job).run();
        middle.wait().success();
        (outcome, String::from_utf8_lossy(&fs::read(capture).unwrap()).into_owned())
    }
}

#[test]
fn messages_cannot_be_read_or_altered() {
    let Some(wiretap) = Wiretap::start(HOST_B) else { return };
    let job = |options| {
        let job =
            mpirun().words("--host a,b --mca btl_tcp_timeout 6 --mca btl_tcp_if_include eth0").words(options);
        job.args(["--mca", "btl_tcp_port_min_v4", PORT]).arg(compile("encryption/letter.c", any_abi()))
    };
    for (options, copies) in [("", true), ("--encrypt", false)] {
        let (outcome, capture) = wiretap.run("pass", job(options));
        outcome.success().stdout_is(PASSED).quiet();
        assert!(capture.len() > 2000 && capture.contains(WORDS) == copies, "{options}");
    }
    for action in ["change", "change-length", "replay", "drop"] {
        let (outcome, _) = wiretap.run(action, job("--encrypt"));
        outcome.failure().stderr_has("cannot trust the connection to rank 0 on a").stderr_has(TAMPERED);
    }
}

#[test]
fn the_environment_and_the_output_cannot_be_read_or_altered() {
    let Some(wiretap) = Wiretap::start(HEAD) else { return };
    let job = |options, then| {
        let job = mpirun()
            .words("--host a --mca launch_link_timeout 8")
            .args(["--mca", "launch_ports", PORT])
            .words(options);
        job.env("LETTER", WORDS.repeat(100)).args(["sh", "-c", &format!(r#"echo "output: $LETTER"; {then}"#)])
    };
    for (options, copies) in [("", true), ("--encrypt", false)] {
        let (outcome, capture) = wiretap.run("pass", job(options, ""));
        outcome.success().stdout_has(WORDS).quiet();
        assert!(capture.len() > 2000, "{options}");
        assert_eq!(
            [WORDS, "LETTER", "output: private"].map(|text| capture.contains(text)),
            [copies; 3],
            "{options}"
        );
    }
    for action in ["change", "replay", "drop"] {
        wiretap
            .run(action, job("--encrypt", "sleep 30"))
            .0
            .failure()
            .stderr_has("lost host a")
            .stderr_has(TAMPERED);
    }
}

#[test]
fn the_random_program_passes_with_and_without_threads() {
    if !Rig::Loopback.is_available() {
        return;
    }
    for arguments in ["--seed 3 --steps 40 --threads 1 --max-bytes 3000000", "--seed 4 --steps 30"] {
        let (scratch, job) =
            (Scratch::new("encryption"), mpirun().words("-n 3 --encrypt --mca btl tcp,self"));
        let job = job.arg(random::program().build(any_abi())).words(arguments).current_dir(&scratch);
        let outcome = job.under(Rig::Loopback.command()).limit(180).run();
        outcome.check(random::judge(&outcome).is_ok(), "a pass");
    }
}

#[test]
fn other_jobs_must_encrypt_too() {
    let Some(cluster) = Rig::Hosts.is_available().then(|| Rig::Hosts.start()) else { return };
    let program = compile("dynamic/ports.c", any_abi());
    let job = |options, words| cluster.enter(mpirun().ranks(2).words(options).arg(&program).words(words));
    let server = job("--encrypt --host a:2", "serve 2").spawn();
    let printed = server.wait_for("\nopen\n");
    let call = |options| job(options, "call 2").arg(printed.lines().next().unwrap()).run();
    call("--host b:2").failure().stderr_has("only one of the two ends encrypts");
    call("--encrypt --host b:2").success().stdout_is(PASSED);
    server.wait().success().stdout_has(PASSED);

    let parents = mpirun().words("-n 2 --encrypt --host a:2,b:4").arg(compile("dynamic/spawn.c", any_abi()));
    cluster.enter(parents.arg("b")).run().success().stdout_is(PASSED);
}

#[test]
fn the_setting_works_under_srun_with_its_diagnosis() {
    let Some(cluster) = Rig::Slurm.is_available().then(|| Rig::Slurm.start()) else { return };
    let srun = |script| {
        let srun =
            Run::new("srun").words("--mpi=pmi2 -N2 -n2 sh -c").arg(script).env("TUTTI_MCA_mpi_check", "1");
        cluster.enter(srun.arg(compile("encryption/letter.c", any_abi()))).run()
    };
    srun("TUTTI_MCA_mpi_encrypt=1 exec $0")
        .success()
        .stdout_is(PASSED)
        .stderr_has("--check found nothing wrong");
    srun("TUTTI_MCA_mpi_encrypt=$SLURM_PROCID exec $0")
        .failure()
        .stderr_has("only one of the two ends encrypts");
}

#[test]
fn what_cannot_encrypt_is_refused() {
    let job = |options| {
        mpirun().words("-n 2 --encrypt").words(options).arg(compile("encryption/letter.c", any_abi()))
    };
    for (options, words) in [
        ("--mca btl ofi,sm,self", "libfabric cannot encrypt, but the setting btl"),
        ("--mca btl ucx,tcp,self", "UCX cannot encrypt, but the setting btl"),
        ("--mca pml ucx", "UCX cannot encrypt, but the setting pml"),
        ("--keep-library", "plain text"),
    ] {
        job(options).run().failure().stderr_has(words);
    }
    job("").run().success().stdout_is(PASSED).quiet();
}
