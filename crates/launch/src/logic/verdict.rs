//! What a rank's end means for the run, in words and as an exit status.

use super::message::{End, Stage};

/// The signals by which a user asks for a run to end.
pub(crate) const ENDING_SIGNALS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

const SIGNALS: [(i32, &str, &str); 17] = [
    (libc::SIGHUP, "SIGHUP", "hangup"),
    (libc::SIGINT, "SIGINT", "interrupt"),
    (libc::SIGQUIT, "SIGQUIT", "quit"),
    (libc::SIGILL, "SIGILL", "illegal instruction"),
    (libc::SIGTRAP, "SIGTRAP", "trap"),
    (libc::SIGABRT, "SIGABRT", "aborted"),
    (libc::SIGBUS, "SIGBUS", "bus error"),
    (libc::SIGFPE, "SIGFPE", "arithmetic exception"),
    (libc::SIGKILL, "SIGKILL", "sent by someone, or by the kernel when memory runs out"),
    (libc::SIGUSR1, "SIGUSR1", "user-defined"),
    (libc::SIGSEGV, "SIGSEGV", "segmentation fault"),
    (libc::SIGUSR2, "SIGUSR2", "user-defined"),
    (libc::SIGPIPE, "SIGPIPE", "broken pipe"),
    (libc::SIGALRM, "SIGALRM", "alarm clock"),
    (libc::SIGTERM, "SIGTERM", "terminated"),
    (libc::SIGXCPU, "SIGXCPU", "CPU time limit exceeded"),
    (libc::SIGXFSZ, "SIGXFSZ", "a file has reached the limit of ulimit -f"),
];

/// For example "signal 11 (SIGSEGV: segmentation fault)".
pub(crate) fn signal_name(signal: i32) -> String {
    match SIGNALS.iter().find(|known| known.0 == signal) {
        Some((_, name, meaning)) => format!("signal {signal} ({name}: {meaning})"),
        None => format!("signal {signal}"),
    }
}

/// The exit status that stands for `code`. Only 0 gives 0.
pub(super) fn status_of_code(code: i32) -> u8 {
    if code == 0 { 0 } else { (code as u8).max(1) }
}

/// The exit status that a shell gives for `signal`.
pub(super) fn status_of_signal(signal: i32) -> u8 {
    128 | signal as u8
}

/// The exit status of a run that fails because a rank ended so.
pub(super) fn status(end: End) -> u8 {
    match end {
        End::Exit { status } => status_of_code(status).max(1),
        End::Signal { signal } | End::Forwarded { signal } => status_of_signal(signal),
        End::Vanished => 1,
    }
}

/// Whether the others cannot be left to finish after a rank has ended so.
pub(super) fn is_fatal(stage: Stage, end: End) -> bool {
    matches!(stage, Stage::Joining | Stage::Active)
        || matches!(end, End::Signal { .. } | End::Forwarded { .. })
}

/// What happened, to follow the rank's name.
pub(super) fn describe(stage: Stage, end: End) -> String {
    let omission = match stage {
        Stage::Outside => " without calling MPI_Init, which other ranks wait for",
        Stage::Joining => " during MPI_Init",
        Stage::Active => " without calling MPI_Finalize",
        Stage::Finalized => "",
    };
    match end {
        End::Signal { signal } | End::Forwarded { signal } => {
            format!("was killed by {}", signal_name(signal))
        }
        End::Exit { status: status @ 129..=159 } => {
            format!(
                "exited with status {status}{omission}; a shell says so for {}",
                signal_name(status - 128)
            )
        }
        End::Exit { status } => format!("exited with status {status}{omission}"),
        End::Vanished => format!("ended{omission}"),
    }
}
