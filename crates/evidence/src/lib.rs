//! What ranks tell their launcher about hangs, misuse and slowness. `tutti-mpi-diagnosis` draws the conclusions.
//!
//! Ranks give only addresses. The launcher turns them into source lines, so the library needs no reader of symbols.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod code;
pub mod crash;
mod fault;
pub mod journal;
pub mod profile;
pub mod status;

use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
pub use code::{Address, Code, Module, NameList, Site};
pub use fault::Fault;
pub use tutti_codec::{decode, encode};
use tutti_params::{Setting, Spec};
pub use tutti_pmi::native::protocol::RankId;

/// What `mpirun` does about a deadlock.
pub static DEADLOCK: Setting<&str> = Setting::choice(
    "mpi_deadlock",
    "end",
    &["end", "report", "ignore"],
    "What mpirun does when every rank is blocked for good: explain it and end the job, only explain it, or not look.",
);

/// See the help.
pub static CRASH_REPORT: Setting<bool> = Setting::flag(
    "mpi_crash_report",
    true,
    "Whether a rank that crashes or aborts is reported with its stack. If not, Tutti installs no signal handler.",
);

/// See the help.
pub static CHECK: Setting<bool> =
    Setting::flag("mpi_check", false, "Whether mpirun looks for misuse of MPI. `--check` sets it.");

/// See the help.
pub static PROFILE: Setting<bool> =
    Setting::flag("mpi_profile", false, "Whether mpirun says where the time went. `--profile` sets it.");

/// See the help.
pub static PROFILE_HTML: Setting<String> =
    Setting::text("mpi_profile_html", "", "The file for a profile's HTML page. `--profile-html` sets it.");

/// See the help.
pub static PROFILE_TRACE: Setting<String> =
    Setting::text("mpi_profile_trace", "", "The file for a profile's trace. `--profile-trace` sets it.");

/// See the help.
pub static PROFILE_EVENTS: Setting<i64> = Setting::integer(
    "mpi_profile_events",
    500_000,
    "How many calls a job keeps for its timeline and trace, at 48 bytes each. The longest are kept.",
)
.range(1, 1 << 30);

/// The settings of this crate.
pub static SETTINGS: &[&Spec] = &[
    DEADLOCK.spec(),
    CRASH_REPORT.spec(),
    CHECK.spec(),
    PROFILE.spec(),
    PROFILE_HTML.spec(),
    PROFILE_TRACE.spec(),
    PROFILE_EVENTS.spec(),
];

/// How often the launcher asks for journals.
pub const PULL_INTERVAL: Duration = Duration::from_millis(250);

/// What the launcher asks of every rank. `jobs` has the id of each job that it has started, by number.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Question {
    /// The answer is a [`status::StallStatus`].
    StallStatus { jobs: Vec<[u8; 16]> },
    /// The answer is a [`status::Status`].
    Status { jobs: Vec<[u8; 16]> },
    /// The rank reports what its journal holds. The answer is empty.
    Journal,
    /// As [`Question::Status`], but a rank that has not stalled gives an empty answer, and is not disturbed.
    StatusIfStalled { jobs: Vec<[u8; 16]> },
}

/// What a rank says unasked.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Report {
    /// A thread has had nothing to do for a while, for the `stalls`-th time.
    Stalled { stalls: u64 },
    /// More of its journal. If several threads have called MPI, the order may not be the program's.
    Journal { chunk: journal::JournalChunk, is_threaded: bool },
    /// Its profile, which replaces any before.
    Profile { profile: profile::Profile },
    /// It is about to die, or to end the job.
    Crash { crash: crash::Crash },
}
