//! Making each system call and libfabric call of a small job fail in turn.

use std::fmt;
use std::io;
use std::path::PathBuf;

use libc::{
    EACCES, EADDRINUSE, EAGAIN, ECONNREFUSED, ECONNRESET, EINTR, EIO, EMFILE, ENOBUFS, ENOLCK, ENOMEM,
    ENOSPC, EPERM, ETIMEDOUT,
};
use tutti_workbench::{Abi, Outcome, Run, Tree};

use crate::random::{self, Setup};
use crate::{PASSED, Program, Scratch, programs_folder};

/// The job: a step from each chapter of the random program, which then makes no system calls of its own.
const JOB: &str = "--seed 1 --in-turn 1 --steps 13 --max-bytes 400000 --pauses 0 --watchdog 0";

/// How `inject.c` names `mpirun` among the ranks.
const MPIRUN: i32 = -1;

/// A system call, and the errors that Linux can give for it however it is used.
struct SystemCall {
    name: &'static str,
    number: libc::c_long,
    errors: &'static [i32],
}

macro_rules! system_calls {
    ($($(#[$condition:meta])? $name:ident $errors:expr,)*) => {
        &[$($(#[$condition])? SystemCall { name: stringify!($name), number: libc::$name, errors: &$errors },)*]
    };
}

const SYSTEM_CALLS: &[SystemCall] = system_calls! {
    SYS_accept4 [EMFILE, ENOMEM],
    SYS_bind [EADDRINUSE],
    SYS_clone [EAGAIN],
    SYS_clone3 [EAGAIN],
    SYS_connect [ECONNREFUSED, ETIMEDOUT],
    SYS_epoll_create1 [EMFILE],
    SYS_epoll_ctl [ENOSPC],
    SYS_epoll_pwait [EINTR],
    SYS_eventfd2 [EMFILE],
    SYS_fcntl [ENOLCK],
    SYS_fdatasync [EIO],
    SYS_fstat [ENOMEM],
    SYS_fstatfs [EIO],
    SYS_ftruncate [ENOSPC],
    SYS_futex [EINTR],
    SYS_getcwd [EACCES],
    SYS_getdents64 [EIO],
    SYS_getsockname [ENOBUFS],
    SYS_listen [EADDRINUSE],
    SYS_madvise [EAGAIN],
    SYS_membarrier [ENOMEM],
    SYS_memfd_create [EMFILE],
    SYS_mmap [ENOMEM],
    SYS_openat [EMFILE],
    #[cfg(target_arch = "x86_64")] SYS_open [EMFILE],
    SYS_pidfd_open [EMFILE],
    SYS_pipe2 [EMFILE],
    #[cfg(target_arch = "x86_64")] SYS_poll [EINTR, ENOMEM],
    SYS_ppoll [EINTR, ENOMEM],
    SYS_pread64 [EIO, EINTR],
    SYS_process_vm_readv [EPERM, ENOMEM],
    SYS_process_vm_writev [EPERM, ENOMEM],
    SYS_pwrite64 [ENOSPC, EINTR],
    SYS_read [ENOMEM],
    SYS_readv [ECONNRESET],
    SYS_recvfrom [ECONNRESET, EINTR],
    SYS_recvmsg [ENOMEM, EINTR],
    SYS_sched_getaffinity [EPERM],
    SYS_sched_setaffinity [EPERM],
    SYS_sendmsg [ENOBUFS, EINTR],
    SYS_sendto [ENOBUFS, EINTR],
    SYS_setsockopt [ENOBUFS],
    SYS_signalfd4 [EMFILE],
    SYS_socket [EMFILE],
    SYS_socketpair [EMFILE],
    SYS_statx [ENOMEM],
    SYS_timerfd_create [EMFILE],
    SYS_write [ENOMEM],
    SYS_writev [ENOMEM],
};

/// The calls that `faulty_fabric.c` can fail, and how many of each the job makes at least.
const FABRIC_CALLS: &[(&str, u64)] = &[
    ("fi_getinfo", 1),
    ("fi_fabric", 1),
    ("fi_domain", 1),
    ("fi_cq_open", 1),
    ("fi_av_open", 1),
    ("fi_endpoint", 1),
    ("fi_getname", 1),
    ("fi_av_insert", 2),
    ("fi_mr_reg", 4),
    ("fi_recv", 200),
    ("fi_send", 50),
    ("fi_inject", 50),
    ("fi_read", 4),
    ("fi_writemsg", 2),
    ("fi_cq_read", 500),
    ("completion", 200),
];

/// A library in front of libfabric that misbehaves as the variable `FAULT` says.
pub fn faulty_fabric() -> Program {
    stand_in("network/faulty_fabric.c")
}

/// A libfabric whose providers keep the rules of real cards.
pub fn mock_fabric() -> Program {
    stand_in("network/mock_fabric.c")
}

fn stand_in(source: &str) -> Program {
    let versions = programs_folder().join("network/stand_in.map");
    let versions = format!("-Wl,--version-script={}", versions.display());
    Program::new(source).flags(["-shared", "-fPIC", "-ldl", &versions])
}

/// One call that fails in one process.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// The job's transports.
    pub setup: Setup,
    /// The name of the call.
    pub call: &'static str,
    /// A rank, or -1 for `mpirun`.
    pub subject: i32,
    /// Which of the process's calls of that name fails, from 1.
    nth: u64,
    /// Whether all later ones fail too.
    pub persists: bool,
    /// The call's number and the error, if it is a system call.
    system: Option<(libc::c_long, i32)>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subject {
            MPIRUN => write!(f, "mpirun")?,
            rank => write!(f, "rank {rank}")?,
        }
        write!(f, ", call {}{}", self.nth, if self.persists { " and later" } else { "" })?;
        self.system.map_or(Ok(()), |(_, error)| write!(f, ": {}", io::Error::from_raw_os_error(error)))
    }
}

/// Which of `count` calls to fail: each of the first twelve, and then fewer and fewer.
fn occurrences(count: u64) -> impl Iterator<Item = u64> {
    let next = |&nth: &u64| Some(if nth < 12 { nth + 1 } else { nth + nth / 3 });
    std::iter::successors(Some(1), next).take_while(move |&nth| nth <= count)
}

/// The programs with which faults are injected into jobs of one tree.
pub struct Injector {
    tree: Tree,
    inject: PathBuf,
    fabric: PathBuf,
    job: PathBuf,
}

impl Injector {
    /// Compiles them.
    pub fn new(tree: &Tree, abi: Abi) -> Injector {
        let build = |program: Program| program.build_in(tree, abi);
        Injector {
            tree: tree.clone(),
            inject: build(Program::new("faults/inject.c").flags(["-O2", "-Wl,--as-needed"])),
            fabric: build(faulty_fabric()),
            job: build(random::program()),
        }
    }

    fn job(&self, setup: Setup, mpirun: Run) -> Run {
        setup.apply(mpirun).words("--mca dpm_timeout 45").ranks(3).arg(&self.job).words(JOB)
    }

    fn mpirun_under(&self, arguments: &str) -> Run {
        self.tree.run("mpirun").under(Run::new(&self.inject).words(arguments))
    }

    /// Runs the job once to count its system calls, and gives a fault for each. Panics if the job fails.
    pub fn system_faults(&self, setup: Setup) -> Vec<Fault> {
        let numbers: Vec<_> = SYSTEM_CALLS.iter().map(|call| call.number.to_string()).collect();
        let counting = self.job(setup, self.mpirun_under(&format!("count {}", numbers.join(","))));
        let folder = Scratch::new("faults");
        let outcome = counting.current_dir(&folder).limit(300).run();
        let mut faults = Vec::new();
        for line in outcome.success().stdout.lines().filter_map(|line| line.strip_prefix("counted: ")) {
            let fields: Vec<i64> = line.split(' ').flat_map(str::parse).collect();
            let [subject, number, count] = fields[..] else { panic!("inject printed {line:?}") };
            let call = SYSTEM_CALLS.iter().find(|call| call.number == number).expect("it was asked for");
            for (&error, nth) in
                call.errors.iter().flat_map(|it| occurrences(count as u64).map(move |nth| (it, nth)))
            {
                let (call, system) = (call.name.trim_start_matches("SYS_"), Some((number, error)));
                let fault = Fault { setup, call, subject: subject as i32, nth, persists: false, system };
                faults.push(fault);
                // A shortage may last, but signals do not interrupt a call for ever.
                faults.extend(
                    (error != EINTR && nth.is_power_of_two()).then_some(Fault { persists: true, ..fault }),
                );
            }
        }
        faults
    }

    /// A fault for each call of libfabric.
    pub fn fabric_faults(&self) -> Vec<Fault> {
        let fault = |call, nth, subject| Fault {
            setup: random::OFI_TCP,
            call,
            subject,
            nth,
            persists: false,
            system: None,
        };
        let each = |&(call, count)| {
            occurrences(count).flat_map(move |nth| [0, 1].map(|rank| fault(call, nth, rank)))
        };
        FABRIC_CALLS.iter().flat_map(each).collect()
    }

    /// The job with `fault`. It makes files in its working directory.
    pub fn run(&self, fault: &Fault) -> Run {
        let Fault { call, subject, nth, .. } = *fault;
        let mpirun = match fault.system {
            Some((number, error)) => {
                let last = if fault.persists { i64::MAX as u64 } else { nth };
                self.mpirun_under(&format!("fail {number} {subject} {error} {nth} {last}"))
            }
            None => {
                let mpirun = self.tree.run("mpirun").words("--mca btl_ofi_library").arg(&self.fabric);
                mpirun.env("FAULT", format!("{call} {nth} {subject}"))
            }
        };
        self.job(fault.setup, mpirun)
    }
}

/// Whether the run got as far as its fault. How many calls a job makes depends on timing.
pub fn was_injected(outcome: &Outcome) -> bool {
    outcome.stderr.contains("injected: ")
}

/// Says why a run with a fault is wrong, if it is. It must give the right result, or fail with a message of Tutti's.
pub fn judge(outcome: &Outcome) -> Result<(), String> {
    const SYMPTOMS: &[&str] = &["random: FAILED", "panicked", "killed by signal", "deadlock", "inject: "];
    let mut said = outcome.stderr.lines().filter(|line| !line.starts_with("injected: "));
    if outcome.timed_out {
        return Err("it hangs".into());
    }
    // When even a small allocation fails, Rust and the C library can only say so and abort.
    let is_out_of_memory =
        |line: &str| line.starts_with("memory allocation of") || line.ends_with("out of memory");
    if !outcome.succeeded() && said.clone().any(is_out_of_memory) {
        return Ok(());
    }
    if let Some(line) = said.clone().find(|line| SYMPTOMS.iter().any(|symptom| line.contains(symptom))) {
        return Err(line.into());
    }
    match outcome.status.code() {
        Some(0) if outcome.stdout.contains(PASSED) => Ok(()),
        Some(0) => Err("it succeeded without finishing".into()),
        Some(1..128) if said.any(|line| line.starts_with("tutti: ") || line.starts_with("mpirun: ")) => {
            Ok(())
        }
        _ => Err(format!("{}, and no explanation", outcome.status)),
    }
}
