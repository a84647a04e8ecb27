//! Trying a network's library in a child process, where it may crash or hang without harm to the job.

use std::io::{self, PipeReader, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use crate::{Error, Result};

/// Runs `work` in a child process for at most `limit`, and gives what it returned, which must be short. `setting`
/// names where the limit comes from.
pub fn in_child(limit: Duration, setting: &str, work: impl FnOnce() -> Vec<u8>) -> Result<Vec<u8>> {
    let failure = |error| Error(format!("cannot start a process to probe it: {error}"));
    let (reader, mut writer) = io::pipe().map_err(failure)?;
    // SAFETY: the child never returns from here. The C library's locks are reset by `fork`, and if the child
    // waits for any other that a thread held, it runs out of time.
    let child = match unsafe { libc::fork() } {
        ..0 => return Err(failure(io::Error::last_os_error())),
        0 => {
            let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
            let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
            for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
                // SAFETY: the default action is always valid. The program's handler would report a crash of its own.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            // The mark tells an empty answer from none.
            let _ = catch_unwind(AssertUnwindSafe(|| writer.write_all(&[&b"="[..], &work()].concat())));
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(0) }
        }
        pid => Pid::from_raw(pid).expect("it is positive"),
    };
    drop(writer);
    let answer = read_once(reader, Instant::now() + limit);
    if answer.is_none() {
        let _ = process::kill_process(child, Signal::KILL);
    }
    let signal = reap(child);
    match (answer.as_deref(), signal) {
        (Some([_mark, answer @ ..]), _) => Ok(answer.to_vec()),
        (Some(_), Some(signal)) => {
            Err(Error(format!("it crashed with signal {signal} while probing the hardware")))
        }
        (Some(_), None) => Err(Error("it exited while probing the hardware".into())),
        (None, _) => Err(Error(format!(
            "it hung for {} s while probing the hardware (see {setting})",
            limit.as_secs()
        ))),
    }
}

/// What one write put in the pipe, or nothing at its end. Gives `None` at the deadline.
fn read_once(mut pipe: PipeReader, deadline: Instant) -> Option<Vec<u8>> {
    loop {
        let left = deadline.checked_duration_since(Instant::now())?.try_into().ok()?;
        if poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&left)) == Ok(1) {
            let mut answer = vec![0; libc::PIPE_BUF];
            let len = pipe.read(&mut answer).unwrap_or(0);
            answer.truncate(len);
            return Some(answer);
        }
    }
}

/// Waits for the child, but not for one that is stuck in a driver. Gives the signal that ended it.
fn reap(child: Pid) -> Option<i32> {
    for _ in 0..1000 {
        match process::waitpid(Some(child), WaitOptions::NOHANG).ok()? {
            Some((_, status)) => return status.terminating_signal(),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    None
}
