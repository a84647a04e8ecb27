//! The limits that `ulimit` sets: getting the most out of them, and naming the one that a failure comes from.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::LazyLock;
use std::{fs, ptr, thread};

use rustix::process::{Resource, getrlimit};

use super::{plain, signals};
use crate::logic::message::HostLimits;

/// For each rank: two pipes, two sockets, a pidfd or PMI socket, and perhaps standard input.
const DESCRIPTORS_PER_RANK: u64 = 6;
const SPARE_DESCRIPTORS: u64 = 16;
const LARGEST_PID_MAX: u64 = 1 << 22;

/// The limit on descriptors that this process was given. Reading it first raises the soft limit to the hard one.
pub(super) static GIVEN_DESCRIPTORS: LazyLock<Option<libc::rlimit>> = LazyLock::new(|| {
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid `rlimit`.
    let raised = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut old) == 0
            && libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: old.rlim_max, ..old }) == 0
    };
    raised.then_some(old)
});

/// Takes all the descriptors that this process may have, and makes a write past `ulimit -f` fail instead of kill.
pub(crate) fn prepare() {
    LazyLock::force(&GIVEN_DESCRIPTORS);
    // SAFETY: the set is initialised. Ranks and agents start with no signal blocked.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &signals::set_of([libc::SIGXFSZ]), ptr::null_mut()) };
}

/// How many descriptors the launcher needs for `ranks` ranks on its host.
pub(super) fn descriptors_for(ranks: u64) -> u64 {
    ranks * DESCRIPTORS_PER_RANK + SPARE_DESCRIPTORS
}

impl HostLimits {
    pub(crate) fn here() -> Self {
        let pid_max =
            fs::read_to_string("/proc/sys/kernel/pid_max").ok().and_then(|text| text.trim().parse().ok());
        Self {
            descriptors: getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX),
            processes: pid_max.unwrap_or(LARGEST_PID_MAX),
        }
    }

    /// The most ranks that the host can run.
    pub(crate) fn most_ranks(self) -> u64 {
        self.processes.min(self.descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_PER_RANK)
    }

    /// Says why the host cannot run `ranks` ranks, if it cannot.
    pub(crate) fn check(self, ranks: u64) -> Result<(), String> {
        let (Self { descriptors, processes }, needed) = (self, descriptors_for(ranks));
        if ranks <= self.most_ranks() {
            Ok(())
        } else if needed > descriptors {
            Err(format!(
                "{ranks} ranks need {needed} open files in the launcher, and the hard limit (ulimit -Hn) is {descriptors}"
            ))
        } else {
            Err(format!("{ranks} ranks are more than the {processes} processes of kernel.pid_max"))
        }
    }
}

/// The option and the value in KiB of the limit on memory, if there is one.
fn memory_limit() -> Option<(char, u64)> {
    let limits = [('v', Resource::As), ('d', Resource::Data)];
    limits.into_iter().find_map(|(option, resource)| Some((option, getrlimit(resource).current? >> 10)))
}

/// The limit on memory, to end a message with. It is empty if there is none.
pub(super) fn memory_note() -> String {
    memory_limit().map(|(option, size)| format!(" (ulimit -{option} is {size} KiB)")).unwrap_or_default()
}

/// Replaces the error number that Rust puts in `text` by the limit that causes such errors, if one is set.
pub(crate) fn explain(text: &str) -> String {
    let parts =
        text.split_once(" (os error ").and_then(|(before, rest)| Some((before, rest.split_once(')')?)));
    let Some((before, (number, after))) = parts else { return text.to_owned() };
    let limit = |resource| getrlimit(resource).current;
    let note = match number.parse() {
        Ok(libc::EFBIG) => limit(Resource::Fsize).map(|size| format!(" (ulimit -f allows {size} bytes)")),
        Ok(libc::EMFILE) => limit(Resource::Nofile).map(|count| format!(" (ulimit -n is {count})")),
        Ok(libc::ENOMEM) => Some(memory_note()),
        _ => None,
    };
    format!("{before}{}{after}", note.unwrap_or_default())
}

/// Names the limits that may have kept a thread or a process from starting, which `EAGAIN` does not tell apart.
pub(super) fn of_starting(error: io::Error) -> io::Error {
    if error.raw_os_error() != Some(libc::EAGAIN) {
        return error;
    }
    let processes = getrlimit(Resource::Nproc).current.map(|count| format!(" (ulimit -u is {count})"));
    io::Error::other(format!("{}{}{}", plain(&error), memory_note(), processes.unwrap_or_default()))
}

/// Starts a thread that only makes system calls, and so needs little stack.
pub(super) fn start_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<()> {
    thread::Builder::new().stack_size(256 << 10).spawn(work).map(drop).map_err(of_starting)
}

/// The system's allocator. When memory runs out, it names the limit and exits with status 1.
pub struct Allocator;

/// Gives `block` back unless it is null. Nothing here allocates.
fn granted(block: *mut u8, size: usize) -> *mut u8 {
    if !block.is_null() {
        return block;
    }
    let mut line = io::Cursor::new([0; 128]);
    // The buffer is long enough, and with no standard error the status is all that can be given.
    let _ = write!(line, "tutti: out of memory: cannot allocate {size} bytes");
    let _ = match memory_limit() {
        Some((option, size)) => writeln!(line, " (ulimit -{option} is {size} KiB)"),
        None => writeln!(line),
    };
    let _ = rustix::io::write(io::stderr(), &line.get_ref()[..line.position() as usize]);
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(1) }
}

// SAFETY: every call goes to the system's allocator, with the same arguments and the same result.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
