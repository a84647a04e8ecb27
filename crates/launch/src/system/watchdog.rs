//! The pair of processes on each host, of which either ends the ranks and removes the files if the other is killed.

use std::fs::{self, DirBuilder};
use std::io::{self, IsTerminal, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{geteuid, getpid, set_child_subreaper};

use super::signals::{self, Signals};
use super::{context, limits, mpir, process};
use crate::logic::message::End;
use crate::logic::signal_name;

/// What the supervisor gets from its watchdog.
pub(crate) struct WatchdogHandle {
    /// Carries the table for a debugger and the answer, and comes to its end when the watchdog does.
    pub(super) socket: UnixStream,
    pub(super) signals: Signals,
}

impl WatchdogHandle {
    /// The watchdog's process, which is the one that the user knows.
    pub(crate) fn pid(&self) -> u32 {
        std::os::unix::process::parent_id()
    }
}

/// Runs `supervise` in a child process, and returns its exit status. No other thread may exist.
///
/// `folder` exists for as long as either process does. If standard input is a terminal, the child reads it
/// only with `pass_terminal`.
pub(crate) fn run_with_watchdog(
    folder: Option<&Path>,
    pass_terminal: bool,
    supervise: impl FnOnce(WatchdogHandle) -> u8,
) -> io::Result<u8> {
    let signals = Signals::capture()?;
    let (socket, held) = UnixStream::pair()?;
    let typed = (pass_terminal && io::stdin().is_terminal()).then(io::pipe).transpose()?;
    // A shell that ran `exec mpirun` has left its background jobs here, and they are not the launcher's to kill.
    let spared = process::children();
    // Without it, which only an emulator denies, ranks are still ended through their process groups.
    let _ = set_child_subreaper(Some(getpid()));
    // SAFETY: there is one thread, so the child is a complete copy.
    match unsafe { libc::fork() } {
        -1 => Err(context("cannot start a process")(limits::of_starting(io::Error::last_os_error()))),
        0 => {
            drop(held);
            if let Some((reader, writer)) = typed {
                drop(writer);
                // SAFETY: this replaces descriptor 0, which nothing in the process has read from or owns.
                unsafe { libc::dup2(reader.as_raw_fd(), 0) };
            }
            // Its own group and name keep one `kill` of a group, or of all `mpirun`s, from hitting both.
            let _ = rustix::process::setpgid(None, None);
            let _ = rustix::thread::set_name(c"tutti-node");
            let _ = set_child_subreaper(Some(getpid()));
            let status = match folder.map(make_private).transpose() {
                Ok(_) => supervise(WatchdogHandle { socket, signals }),
                Err(error) => crate::complain(&error),
            };
            remove(folder);
            // SAFETY: `_exit` has no preconditions, and all output has been written unbuffered.
            unsafe { libc::_exit(status.into()) }
        }
        supervisor => {
            drop(socket);
            let end = watch(supervisor, &signals, &held, typed.map(|(_, writer)| writer));
            if end != (End::Exit { status: 0 }) {
                process::sweep(&spared);
                remove(folder);
            }
            match end {
                End::Exit { status } => Ok(status as u8),
                End::Signal { signal } => Err(io::Error::other(format!(
                    "the ranks' supervisor was killed by {}{}",
                    signal_name(signal),
                    limits::memory_note()
                ))),
                End::Forwarded { .. } | End::Vanished => Ok(1),
            }
        }
    }
}

/// Hosts that share a file system share the folder, so it may be there already, but only as this user's.
fn make_private(folder: &Path) -> io::Result<()> {
    let make = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        match fs::symlink_metadata(folder)? {
            found if found.is_dir() && found.uid() == geteuid().as_raw() => Ok(()),
            _ => Err(io::Error::other("it belongs to another user")),
        }
    };
    make().map_err(context(format!("cannot make {} in tmpdir_base", folder.display())))
}

fn remove(folder: Option<&Path>) {
    if let Some(folder) = folder {
        // The other process, or another host, may have been quicker.
        let _ = fs::remove_dir_all(folder);
    }
}

/// Passes signals and typed input to the supervisor until it ends.
fn watch(supervisor: i32, signals: &Signals, socket: &UnixStream, mut typed: Option<PipeWriter>) -> End {
    const BACKGROUND_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
    let (terminal, mut awaits_table) = (io::stdin(), true);
    loop {
        // Nothing tells a running job that it has been brought to the foreground, so it has to look.
        let listening = typed.as_ref().is_some_and(|pipe| is_foreground() && has_room(pipe));
        // A socket that has closed would be reported unasked, so the signals stand in for it afterwards.
        let table = if awaits_table { socket.as_fd() } else { signals.as_fd() };
        let mut watched = [
            PollFd::new(signals, PollFlags::IN),
            PollFd::from_borrowed_fd(table, PollFlags::IN),
            PollFd::new(&terminal, PollFlags::IN),
        ];
        let timeout = (typed.is_some() && !listening).then_some(&BACKGROUND_CHECK);
        let _ = poll(&mut watched[..2 + usize::from(listening)], timeout);
        if awaits_table && !watched[1].revents().is_empty() {
            mpir::publish(socket);
            awaits_table = false;
        }
        if !watched[2].revents().is_empty() && is_foreground() {
            let mut line = [0; libc::PIPE_BUF];
            typed = typed.filter(|mut pipe| match rustix::io::read(&terminal, &mut line) {
                Ok(length) => length > 0 && pipe.write_all(&line[..length]).is_ok(),
                Err(error) => error == rustix::io::Errno::AGAIN,
            });
        }
        while let Some(signal) = signals.take() {
            if signal != libc::SIGCHLD {
                signals::send(supervisor, signal);
            }
            if signal == libc::SIGTSTP {
                signals::send(getpid().as_raw_pid(), libc::SIGSTOP);
            }
        }
        if let Some((_, end)) = std::iter::from_fn(process::reap).find(|&(pid, _)| pid == supervisor) {
            return end;
        }
    }
}

/// Whether the terminal's input is for this process. One that is not its controlling terminal always is.
fn is_foreground() -> bool {
    // SAFETY: neither call touches memory.
    unsafe { [-1, libc::getpgrp()].contains(&libc::tcgetpgrp(0)) }
}

fn has_room(pipe: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&pipe, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}
