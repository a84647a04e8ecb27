//! The log of what the library chooses, which the setting `mpi_verbose` turns on.

use std::fmt::Arguments;
use std::io::Write;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use crate::{Registry, Setting};

/// Which choices each rank logs.
pub static VERBOSE: Setting<String> = Setting::list(
    "mpi_verbose",
    &["transport", "protocol", "algorithm", "all", "1", "0"],
    "Makes each rank log its choices to standard error: the `transport` to each peer, the `protocol` of each long \
     message and window, or the `algorithm` of each collective. `1` means `all`.",
);

/// A kind of choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Topic {
    Transport,
    Protocol,
    Algorithm,
}

/// By topic.
const NAMES: [&str; 3] = ["transport", "protocol", "algorithm"];

/// A bit for each topic that is logged.
static TOPICS: AtomicU8 = AtomicU8::new(0);
static RANK: AtomicU32 = AtomicU32::new(0);

/// Starts to log the topics that the setting names, as `rank`.
pub fn start(registry: &Registry, rank: u32) {
    let wanted = registry.get(&VERBOSE);
    let is_wanted = |name| wanted.split(',').any(|word| [name, "all", "1"].contains(&word));
    RANK.store(rank, Relaxed);
    TOPICS.store(NAMES.iter().zip(0..).map(|(name, bit)| u8::from(is_wanted(name)) << bit).sum(), Relaxed);
}

impl Topic {
    /// Whether it is logged.
    #[inline(always)]
    pub fn is_on(self) -> bool {
        TOPICS.load(Relaxed) & 1 << self as u8 != 0
    }

    /// Writes a line of the log in one piece, so that threads do not mix theirs.
    #[cold]
    pub fn write(self, text: Arguments<'_>) {
        let line = format!("tutti: rank {}: {}: {text}\n", RANK.load(Relaxed), NAMES[self as usize]);
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

/// Logs a choice under a [`Topic`]. The arguments are evaluated only if that topic is on.
#[macro_export]
macro_rules! verbose {
    ($topic:ident, $($text:tt)+) => {
        if $crate::verbose::Topic::$topic.is_on() {
            $crate::verbose::Topic::$topic.write(format_args!($($text)+));
        }
    };
}
