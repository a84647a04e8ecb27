//! The clock of `MPI_Wtime`. It starts near zero, so that a time kept in a `float` has digits left for an interval,
//! and it starts at the same moment for all the ranks of a node, so that they can compare their times.

use std::sync::{LazyLock, OnceLock};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

/// In this variable `mpirun` gives its ranks the [`origin`] for their node.
pub const ORIGIN_VARIABLE: &str = "TUTTI_LAUNCHER_CLOCK";

const SECOND: i64 = 1_000_000_000;

/// The monotonic clock's reading at the start. Once set it never changes, since a program may hold an earlier time.
static START: OnceLock<i64> = OnceLock::new();

/// How far this process's time namespace, which a container may have, is ahead of the host.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    line.split_whitespace()
        .filter_map(|number| number.parse::<i64>().ok())
        .zip([SECOND, 1])
        .map(|it| it.0 * it.1)
        .sum()
});

fn in_nanoseconds(time: Timespec) -> i64 {
    time.tv_sec * SECOND + time.tv_nsec
}

fn monotonic() -> i64 {
    in_nanoseconds(clock_gettime(ClockId::Monotonic))
}

/// The present as an origin: nanoseconds on the host's monotonic clock.
pub fn present() -> i64 {
    monotonic() - *NAMESPACE_OFFSET
}

/// Starts the clock, unless it has started: at the origin from `mpirun`, or else from `fetch`, or else now.
#[inline]
pub fn start(fetch: impl FnOnce() -> Option<i64>) -> i64 {
    *START.get_or_init(|| {
        let given = std::env::var(ORIGIN_VARIABLE).ok().and_then(|text| text.parse().ok());
        let origin = given.or_else(fetch).filter(|&origin| (0..=present()).contains(&origin));
        origin.unwrap_or_else(present) + *NAMESPACE_OFFSET
    })
}

/// When the clock started, in the form that other processes of this node can [`start`] at.
pub fn origin() -> i64 {
    start(|| None) - *NAMESPACE_OFFSET
}

/// Nanoseconds since the start.
#[inline]
pub fn nanoseconds() -> i64 {
    let start = start(|| None);
    monotonic() - start
}

/// The least step of [`nanoseconds`].
pub fn resolution() -> i64 {
    in_nanoseconds(clock_getres(ClockId::Monotonic))
}
