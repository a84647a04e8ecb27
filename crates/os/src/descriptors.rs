//! Descriptors for the library's own use, which take none away from the program.
//!
//! A rank may need a socket for each of thousands of peers, under a soft limit of 1,024 that exists to protect
//! `select`. So all but its first few sockets are numbered above what `select` can hold, and the soft limit is raised
//! to make room for them. A job with few connections never changes the limit.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::sync::lock;

/// The first descriptor that `select` cannot hold.
const BEYOND_SELECT: u64 = libc::FD_SETSIZE as u64;
/// Lower descriptors stay where they are: the kernel's table starts with this many, and it takes milliseconds to grow.
const FEW: u64 = 64;

/// The soft limit that the program had, before the library first raised it.
static ORIGINAL_LIMIT: LazyLock<u64> = LazyLock::new(soft_limit);

fn soft_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Raises the soft limit towards what `wanted` makes of it. Returns whether it rose.
fn raise_limit(wanted: impl FnOnce(u64) -> u64) -> bool {
    static RAISING: Mutex<()> = Mutex::new(());
    let (_one_at_a_time, _) = (lock(&RAISING), *ORIGINAL_LIMIT);
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else { return false };
    let new = wanted(soft).min(maximum.unwrap_or(u64::MAX));
    new > soft && setrlimit(Resource::Nofile, Rlimit { current: Some(new), maximum }).is_ok()
}

/// Raises the soft limit so that `count` descriptors of the library's fit beside the program's.
pub fn make_room_for(count: u64) {
    raise_limit(|_| ORIGINAL_LIMIT.saturating_add(count));
}

#[derive(Debug)]
struct Exhausted(u64);

impl std::fmt::Display for Exhausted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no file descriptor is free: `ulimit -n` allows {}", self.0)
    }
}

impl std::error::Error for Exhausted {}

/// The error that this process has no free descriptor. It names the limit.
pub fn exhausted() -> io::Error {
    io::Error::other(Exhausted(soft_limit()))
}

/// Whether `error` says that the process or the system has no free descriptor, or no memory for one.
pub fn is_exhaustion(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Exhausted>())
        || matches!(error.raw_os_error(), Some(libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}

/// Opens a descriptor with `open`, raising the soft limit if none is free.
pub fn open(open: impl Fn() -> Result<OwnedFd, Errno>) -> io::Result<OwnedFd> {
    loop {
        match open() {
            Err(Errno::MFILE) if raise_limit(|soft| soft + FEW) => {}
            // Another thread may have raised the limit to its maximum meanwhile.
            Err(Errno::MFILE) => return open().map_err(|_| exhausted()),
            opened => return Ok(opened?),
        }
    }
}

/// As [`open`], for one of the descriptors that the library may hold for each peer.
pub fn open_lasting(make: impl Fn() -> Result<OwnedFd, Errno>) -> io::Result<OwnedFd> {
    let low = open(make)?;
    let is_among_first = (low.as_raw_fd() as u64) < FEW.min(*ORIGINAL_LIMIT / 2);
    if is_among_first || getrlimit(Resource::Nofile).maximum.is_some_and(|hard| hard <= BEYOND_SELECT) {
        return Ok(low);
    }
    raise_limit(|_| BEYOND_SELECT + FEW);
    let Ok(high) = open(|| fcntl_dupfd_cloexec(&low, BEYOND_SELECT as _)) else { return Ok(low) };
    make_room_for((high.as_raw_fd() as u64 - BEYOND_SELECT + 1).next_multiple_of(FEW));
    Ok(high)
}

/// A descriptor that leads nowhere. Dropping it frees one for the call that follows.
pub fn reserve() -> io::Result<OwnedFd> {
    open(|| eventfd(0, EventfdFlags::CLOEXEC))
}

/// Tells a shortage of descriptors that passes, as when other handshakes hold them, from one that lasts.
#[derive(Default)]
pub struct Shortage(Option<Instant>);

impl Shortage {
    const GRACE: Duration = Duration::from_secs(3);
    const PAUSE: Duration = Duration::from_millis(2);

    /// Passes on `result`, unless that is a shortage which may yet pass. Then it pauses, and gives `None`.
    pub fn retry_if_transient<T>(&mut self, result: io::Result<T>) -> Option<io::Result<T>> {
        let is_short = result.as_ref().is_err_and(is_exhaustion);
        if is_short && self.0.get_or_insert_with(Instant::now).elapsed() < Self::GRACE {
            std::thread::sleep(Self::PAUSE);
            return None;
        }
        self.0 = None;
        Some(result)
    }
}
