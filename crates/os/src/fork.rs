//! The fork guard: a forked child has the library's memory, but is no part of the job.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::sync::{Once, OnceLock};

/// The `fcntl` commands for the signal that an open file sends under `O_ASYNC`.
const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;
/// A file is marked as [withheld](withhold) by naming this signal, which it never sends. The mark ends with the
/// file, so no list has to follow descriptors as they are closed and their numbers used again.
const MARK: i32 = libc::SIGWINCH;

static IN_CHILD: AtomicBool = AtomicBool::new(false);
static HOOKS: [OnceLock<fn()>; 8] = [const { OnceLock::new() }; _];
static HIGHEST_WITHHELD: AtomicI32 = AtomicI32::new(-1);
/// How many threads are forking, and how many are [accepting](accept_withheld). Each waits for the other kind.
static FORKING: AtomicU32 = AtomicU32::new(0);
static ACCEPTING: AtomicU32 = AtomicU32::new(0);

extern "C" fn begin_fork() {
    FORKING.fetch_add(1, SeqCst);
    while ACCEPTING.load(SeqCst) != 0 && !in_child() {
        std::thread::yield_now();
    }
}

extern "C" fn end_fork() {
    FORKING.fetch_sub(1, SeqCst);
}

extern "C" fn mark_child() {
    FORKING.store(0, Relaxed);
    if !IN_CHILD.swap(true, Relaxed) {
        let_go();
        HOOKS.iter().filter_map(OnceLock::get).for_each(|hook| hook());
    }
}

/// Replaces each withheld descriptor with one that leads nowhere, so that its number stays taken.
fn let_go() {
    // SAFETY: these calls touch no memory but `errno`, and change only descriptors that a child never uses.
    unsafe {
        let (errno, blank) = (*libc::__errno_location(), libc::eventfd(0, libc::EFD_CLOEXEC));
        for descriptor in 0..=HIGHEST_WITHHELD.load(Relaxed) {
            if libc::fcntl(descriptor, F_GETSIG) == MARK && libc::dup3(blank, descriptor, libc::O_CLOEXEC) < 0
            {
                libc::close(descriptor);
            }
        }
        libc::close(blank);
        *libc::__errno_location() = errno;
    }
}

/// Starts watching for forks. `on_fork` runs in each child, and may only do what a signal handler may.
pub fn guard(on_fork: fn()) {
    static INSTALL: Once = Once::new();
    let is_listed = HOOKS.iter().any(|hook| std::ptr::fn_addr_eq(*hook.get_or_init(|| on_fork), on_fork));
    assert!(is_listed, "there is room for every part of the library that has a hook");
    INSTALL.call_once(|| {
        // SAFETY: the handlers are async-signal-safe, and glibc forgets them when this library is unloaded.
        _ = unsafe { libc::pthread_atfork(Some(begin_fork), Some(end_fork), Some(mark_child)) }
    });
}

/// Keeps a socket from the children that are forked after [`guard`]. A child that held it open would hide this
/// process's death from the other end.
pub fn withhold(socket: impl AsFd) {
    let descriptor = socket.as_fd().as_raw_fd();
    HIGHEST_WITHHELD.fetch_max(descriptor, Relaxed);
    // SAFETY: the command touches no memory, and has no effect on a file without `O_ASYNC`.
    unsafe { libc::fcntl(descriptor, F_SETSIG, MARK) };
}

/// Withholds the connection that `accept` gives, with no fork in between. It must not block, and its thread must take no
/// signals.
pub fn accept_withheld<S: AsFd>(accept: impl FnOnce() -> std::io::Result<S>) -> std::io::Result<S> {
    ACCEPTING.fetch_add(1, SeqCst);
    while FORKING.load(SeqCst) != 0 {
        ACCEPTING.fetch_sub(1, SeqCst);
        std::thread::yield_now();
        ACCEPTING.fetch_add(1, SeqCst);
    }
    let connection = accept().inspect(|connection| withhold(connection));
    ACCEPTING.fetch_sub(1, SeqCst);
    connection
}

fn descriptors() -> HashSet<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let listed: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: asking for the flags changes nothing. It leaves out the descriptor of the listing itself.
    listed.into_iter().filter(|&descriptor| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } >= 0).collect()
}

/// Runs `start`, which sets up another library, and keeps the descriptors that it opens from the programs that this
/// process runs.
pub fn with_close_on_exec<T>(start: impl FnOnce() -> T) -> T {
    let before = descriptors();
    let started = start();
    for &descriptor in descriptors().difference(&before) {
        // SAFETY: the command touches no memory.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    started
}

/// Whether this process was forked from one that had called [`guard`].
#[inline]
pub fn in_child() -> bool {
    IN_CHILD.load(Relaxed)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_fork_waits_until_a_new_connection_is_withheld() {
        guard(|| {});
        let (tell, told) = channel();
        let acceptor = std::thread::spawn(move || {
            accept_withheld(|| {
                let (connection, _) = UnixStream::pair()?;
                tell.send(connection.as_raw_fd()).unwrap();
                std::thread::sleep(Duration::from_millis(50));
                Ok(connection)
            })
        });
        let (descriptor, mut status) = (told.recv().unwrap(), -1);
        // SAFETY: the child makes only system calls, and the parent passes a local variable.
        unsafe {
            match libc::fork() {
                0 => libc::_exit((libc::shutdown(descriptor, libc::SHUT_RD) == 0).into()),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(status, 0, "the child still has the socket");
        acceptor.join().unwrap().unwrap();
    }
}
