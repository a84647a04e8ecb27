//! Starting a process without copying the launcher's memory, and ending all that the launcher has started.

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

use rustix::process::{WaitId, WaitIdOptions, WaitOptions};

use super::{limits, signals};
use crate::logic::message::End;

/// A process to start. It leads a process group of its own, and is killed if the calling thread ends.
pub(super) struct Process<'a> {
    /// Looked for in the launcher's `PATH` if it has no slash.
    pub(super) program: &'a OsStr,
    pub(super) arguments: &'a [CString],
    /// Each as `NAME=VALUE`.
    pub(super) environment: Vec<&'a CString>,
    pub(super) directory: Option<&'a Path>,
    pub(super) stdio: [BorrowedFd<'a>; 3],
    /// One more descriptor to inherit, under the number that it has here.
    pub(super) inherited: Option<BorrowedFd<'a>>,
    pub(super) cpus: Option<&'a [u32]>,
    pub(super) descriptor_limit: Option<libc::rlimit>,
}

/// All that the child reads, made in advance because it must not allocate.
struct Prepared {
    program: CString,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    directory: Option<CString>,
    stdio: [c_int; 3],
    inherited: Option<c_int>,
    cpu_mask: Vec<u64>,
    descriptor_limit: Option<libc::rlimit>,
    no_signals: libc::sigset_t,
    parent: libc::pid_t,
    /// Where the child leaves `errno` if it cannot run the program.
    error: c_int,
}

/// `text` for a system call.
pub(super) fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes())
        .map_err(|_| io::Error::other("an argument or variable holds a NUL"))
}

/// The child's whole life before it is the new program.
extern "C" fn become_program(prepared: *mut c_void) -> c_int {
    // SAFETY: the parent's thread is suspended, so the child alone uses `Prepared` and that thread's `errno`.
    // It only makes system calls, with pointers that `Prepared` keeps valid, and no signal has a handler.
    unsafe {
        let it = &mut *prepared.cast::<Prepared>();
        libc::setpgid(0, 0);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        let ready = libc::getppid() == it.parent
            && (0..).zip(it.stdio).all(|(to, from)| libc::dup2(from, to) == to)
            && it.inherited.is_none_or(|descriptor| libc::fcntl(descriptor, libc::F_SETFD, 0) == 0)
            && it.directory.as_ref().is_none_or(|directory| libc::chdir(directory.as_ptr()) == 0);
        if ready {
            if !it.cpu_mask.is_empty() {
                // Binding is only ever for speed, so a sandbox that forbids it does not stop the job.
                libc::sched_setaffinity(0, size_of_val(&it.cpu_mask[..]), it.cpu_mask.as_ptr().cast());
            }
            if let Some(limit) = &it.descriptor_limit {
                libc::setrlimit(libc::RLIMIT_NOFILE, limit);
            }
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &it.no_signals, ptr::null_mut());
            libc::execvpe(it.program.as_ptr(), it.argv.as_ptr(), it.envp.as_ptr());
        }
        it.error = *libc::__errno_location();
        libc::_exit(127)
    }
}

impl Process<'_> {
    /// Gives the new process's id once it runs the program. `std::process::Command` would have to `fork` to set
    /// all this up, which takes several times as long.
    pub(super) fn start(&self) -> io::Result<i32> {
        let mut cpu_mask = Vec::new();
        for &cpu in self.cpus.unwrap_or_default() {
            cpu_mask.resize(cpu_mask.len().max(cpu as usize / 64 + 1), 0);
            cpu_mask[cpu as usize / 64] |= 1 << (cpu % 64);
        }
        let mut prepared = Prepared {
            program: c_string(self.program)?,
            argv: self.arguments.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect(),
            envp: self.environment.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect(),
            directory: self.directory.map(c_string).transpose()?,
            stdio: self.stdio.map(|descriptor| descriptor.as_raw_fd()),
            inherited: self.inherited.map(|descriptor| descriptor.as_raw_fd()),
            cpu_mask,
            descriptor_limit: self.descriptor_limit,
            no_signals: signals::set_of([]),
            parent: std::process::id() as libc::pid_t,
            error: 0,
        };
        // `execvpe` copies the arguments to its stack when it hands a script to the shell.
        let mut stack = Vec::<u128>::with_capacity(4096 + prepared.argv.len());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the stack is aligned and unused, and it and `prepared` outlive the child's use of them,
        // because `CLONE_VFORK` returns only when the child has called exec or exited.
        let pid = unsafe { libc::clone(become_program, top.cast(), flags, (&raw mut prepared).cast()) };
        match (pid, prepared.error) {
            (-1, _) => Err(limits::of_starting(io::Error::last_os_error())),
            (_, 0) => Ok(pid),
            (_, error) => Err(io::Error::from_raw_os_error(error)),
        }
    }
}

/// Collects a child that has ended.
pub(super) fn reap() -> Option<(i32, End)> {
    let (pid, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
    let end = match status.terminating_signal() {
        Some(signal) => End::Signal { signal },
        None => End::Exit { status: status.exit_status().unwrap_or(1) },
    };
    Some((pid.as_raw_pid(), end))
}

/// The signal that killed the process behind `pidfd`, which need not be a child. Linux tells this since 6.15,
/// once the process's parent has reaped it.
pub(super) fn fatal_signal(pidfd: BorrowedFd) -> Option<i32> {
    /// The first version of the kernel's `struct pidfd_info`.
    #[repr(C)]
    #[derive(Default)]
    struct Info {
        mask: u64,
        cgroup: u64,
        ids: [u32; 11],
        wait_status: c_int,
    }
    const GET_INFO: libc::Ioctl = libc::_IOWR::<Info>(0xff, 11);
    const WITH_EXIT: u64 = 1 << 3;
    let mut info = Info { mask: WITH_EXIT, ..Info::default() };
    // SAFETY: the request number holds the size of `info`, and the kernel writes no more than that.
    let is_known =
        unsafe { libc::ioctl(pidfd.as_raw_fd(), GET_INFO, &mut info) } == 0 && info.mask & WITH_EXIT != 0;
    (is_known && libc::WIFSIGNALED(info.wait_status)).then(|| libc::WTERMSIG(info.wait_status))
}

fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(WaitId::All, peek).is_ok()
}

/// This process's children, as far as `/proc` shows them.
pub(super) fn children() -> Vec<i32> {
    let me = std::process::id().to_string();
    // A `/proc` from another pid namespace has other numbers.
    if !has_children() || !fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&me)) {
        return Vec::new();
    }
    // Orphans are handed to the main thread. Without this list, which kernels may lack, every process is read.
    if let Ok(list) = fs::read_to_string(format!("/proc/self/task/{me}/children")) {
        return list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
    }
    let is_child = |pid: &i32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(1)) == Some(&me)
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}

/// Kills every descendant of this subreaper, but for the children `spared`.
///
/// It goes generation by generation, because only a child's id is sure not to have been reused.
pub(super) fn sweep(spared: &[i32]) {
    let give_up = Instant::now() + Duration::from_secs(2);
    loop {
        while reap().is_some() {}
        let killed =
            children().into_iter().filter(|pid| !spared.contains(pid) && signals::send(*pid, libc::SIGKILL));
        if killed.count() == 0 || Instant::now() > give_up {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
}
