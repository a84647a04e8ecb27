//! What `#[tutti_mpi::test]` expands to. The test program has three roles: it runs the test, it is that test's
//! `mpirun`, and it is each rank.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::panic::catch_unwind;
use std::process::{self, Command, ExitCode, Stdio, Termination};

use crate::Comm;

const ROLE: &str = "TUTTI_TEST_ROLE";
/// Each rank ends with this line, so that a job which did not find the test cannot pass.
const PASSED: &str = "\n[a rank has passed]\n";
/// What would make the launcher spread the ranks over a scheduler's hosts.
const ALLOCATION: &[&str] = &[
    "SLURM_JOB_NODELIST",
    "SLURM_NODELIST",
    "PBS_NODEFILE",
    "LSB_MCPU_HOSTS",
    "LSB_DJOB_HOSTFILE",
    "LSB_HOSTS",
    "PE_HOSTFILE",
];

/// Runs before `main`, because the launcher forks and so must be the only thread.
pub extern "C" fn launch_if_asked() {
    if env::var_os(ROLE).is_none_or(|role| role != "launcher") {
        return;
    }
    launch(env::args_os().skip(1).collect());
}

/// Becomes `mpirun`, with these `arguments`.
fn launch(arguments: Vec<OsString>) -> ! {
    // SAFETY: it installs no handler. Rust does the same on its way to `main`.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let setup = tutti_launch::Setup {
        prefix: Default::default(),
        program: env::current_exe().unwrap_or_default(),
        catalogue: tutti_runtime::settings(),
        swap_library: |_, _| Ok(()),
    };
    process::exit((tutti_launch::mpirun(arguments, &setup) != ExitCode::SUCCESS).into());
}

/// The options of `mpirun` for a test. Tests run side by side, and bound ranks would all take the first cores.
fn usual_options(ranks: u32, options: &str) -> Vec<OsString> {
    let all = format!("-n {ranks} --timeout 60 --bind-to none -x {ROLE}=rank {options}");
    all.split_whitespace().map(Into::into).collect()
}

/// Makes the rest of an example in the documentation run on `ranks` ranks. It must be the example's first call.
pub fn on_ranks(ranks: u32) {
    on_ranks_with(ranks, "");
}

/// As [`on_ranks`], with `options` for `mpirun`.
pub fn on_ranks_with(ranks: u32, options: &str) {
    if env::var_os(ROLE).is_none() {
        let program = env::current_exe().expect("a running program has a path");
        launch(
            usual_options(ranks, options)
                .into_iter()
                .chain([program.into()])
                .chain(env::args_os().skip(1))
                .collect(),
        );
    }
}

/// Runs the test at `path`, which starts with its crate, as a job on each of `counts` ranks. The `options` of
/// `mpirun` override the usual ones.
#[track_caller]
pub fn run<R: Termination>(path: &str, counts: &[u32], options: &str, test: fn(&'static Comm) -> R) {
    if env::var_os(ROLE).is_some_and(|role| role == "rank") {
        be_a_rank(test);
    }
    let name = path.split_once("::").map_or(path, |(_, name)| name);
    for &ranks in counts {
        let job = launcher(name, ranks, options).and_then(|mut launcher| launcher.output());
        let job = job.unwrap_or_else(|error| panic!("cannot start the test's ranks: {error}"));
        let [stdout, stderr] = [&job.stdout, &job.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let is_the_tests = |line: &&str| !["", PASSED.trim(), "running 1 test"].contains(line);
        stdout.lines().filter(is_the_tests).for_each(|line| println!("{line}"));
        assert!(job.status.success(), "the test failed on {ranks} ranks:\n{stderr}");
        let passed = stdout.matches(PASSED.trim()).count();
        assert!(passed == ranks as usize, "only {passed} of {ranks} ranks came to the test's end:\n{stderr}");
        eprint!("{stderr}");
    }
}

fn launcher(name: &str, ranks: u32, options: &str) -> std::io::Result<Command> {
    let program = env::current_exe()?;
    let mut launcher = Command::new(&program);
    launcher.arg0("mpirun").env(ROLE, "launcher").stdin(Stdio::null());
    ALLOCATION.iter().for_each(|name| _ = launcher.env_remove(name));
    launcher.args(usual_options(ranks, options));
    // With more threads the test harness waits with a time limit, and a deadlock could then only be suspected.
    launcher
        .arg(program)
        .arg(name)
        .args("--exact --include-ignored --nocapture --quiet --test-threads=1".split(' '));
    Ok(launcher)
}

/// It exits by itself, so that `#[should_panic]` applies to the job and not to each rank.
fn be_a_rank<R: Termination>(test: fn(&'static Comm) -> R) -> ! {
    let passed = catch_unwind(|| crate::init().map(test).report() == ExitCode::SUCCESS).unwrap_or(false);
    if passed {
        print!("{PASSED}");
    }
    process::exit((!passed).into())
}
