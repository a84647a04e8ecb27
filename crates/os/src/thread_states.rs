//! Whether anything but a message can make a blocked process go on: a thread, a signal handler, a timer or another
//! process. Whatever `/proc` does not say means that something can.

use std::cell::LazyCell;
use std::fmt;
use std::fs;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

/// Tutti's threads that act only when a peer or the launcher asks.
const PASSIVE_THREADS: [&str; 4] = ["tutti-io", "tutti-name", "tutti-service", "tutti-fabric"];
/// How many of the user's threads go by the last of those names just now.
static RENAMED: AtomicUsize = AtomicUsize::new(0);
/// The signals that had no handler when libfabric started, as bits. A handler of its own cannot pass them on.
static UNHANDLED_BEFORE_FABRIC: AtomicU64 = AtomicU64::new(0);

/// The signals that a thread brings on itself by what it executes, so that a blocked thread gets none.
const SYNCHRONOUS: [i32; 9] = {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ};
    [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, SIGXFSZ]
};

/// What might still act in a process whose MPI calls are all blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    /// A thread that runs, or that waits for a time, a descriptor, a signal or another process.
    Thread,
    /// The handler of this signal.
    Handler(i32),
    /// A timer that sends a signal.
    Timer,
    /// A child process.
    Child,
    /// A debugger or another tracer.
    Tracer,
    /// `/proc` cannot be read.
    Unknown,
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Thread => f.write_str("a thread outside MPI is running, or can be woken"),
            Self::Handler(signal) => write!(f, "a handler for {} may run", signal_name(signal)),
            Self::Timer => f.write_str("a timer may expire"),
            Self::Child => f.write_str("a child process may act"),
            Self::Tracer => f.write_str("a debugger is attached"),
            Self::Unknown => f.write_str("/proc does not show what the threads wait for"),
        }
    }
}

fn signal_name(signal: i32) -> String {
    macro_rules! among {
        ($($name:ident)*) => { [$((libc::$name, stringify!($name))),*] };
    }
    let names = among!(SIGHUP SIGINT SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGTERM SIGCHLD SIGCONT SIGTSTP SIGURG SIGXCPU
        SIGVTALRM SIGPROF SIGWINCH SIGIO);
    names
        .iter()
        .find(|known| known.0 == signal)
        .map_or_else(|| format!("signal {signal}"), |known| known.1.into())
}

/// Runs `open`, which starts a fabric's library or PMIx. The threads that it starts only move messages, so they count as
/// Tutti's own. They are known by the name that they inherit from this thread.
pub fn adopting_threads<T>(open: impl FnOnce() -> T) -> T {
    let Ok(name) = rustix::thread::name() else { return open() };
    let unhandled = (1..u64::BITS).filter(|&signal| handler(signal as i32).is_none());
    UNHANDLED_BEFORE_FABRIC.store(unhandled.fold(0, |bits, signal| bits | 1 << signal), SeqCst);
    RENAMED.fetch_add(1, SeqCst);
    // A thread that keeps the user's name only turns a verdict into a suspicion.
    let _ = rustix::thread::set_name(c"tutti-fabric");
    let opened = open();
    if rustix::thread::set_name(&name).is_ok() {
        RENAMED.fetch_sub(1, SeqCst);
    }
    opened
}

/// The calling thread's number in `/proc`, which may belong to another pid namespace.
pub fn this_thread() -> Option<u32> {
    thread_named("/proc/thread-self")
}

fn thread_named(link: &str) -> Option<u32> {
    fs::read_link(link).ok()?.file_name()?.to_str()?.parse().ok()
}

/// Reads a file of `/proc/self`. The names of threads and files in it need not be UTF-8.
fn read(file: &str) -> Result<String, Actor> {
    let bytes = fs::read(format!("/proc/self/{file}")).map_err(|_| Actor::Unknown)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(status: &'a str, name: &str) -> Result<&'a str, Actor> {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.map(str::trim).ok_or(Actor::Unknown)
}

/// The permissions and the file of the mapping that holds `address`, from the text of `/proc/self/maps`.
fn mapping(maps: &str, address: u64) -> Option<(&str, &str)> {
    maps.lines().find_map(|line| {
        let mut words = line.splitn(6, ' ');
        let (start, end) = words.next()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        range.contains(&address).then(|| (words.next().unwrap_or(""), words.nth(3).unwrap_or("").trim()))
    })
}

/// Whether `call`, as `/proc` shows it, is a wait with no time limit that only this process can end. That holds for a
/// private futex, and for one in memory that `is_private`, such as that of `pthread_join`.
fn is_internal_wait(call: &str, is_private: impl Fn(u64) -> bool) -> Option<bool> {
    let mut words = call.split(' ');
    let number: i64 = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let (address, operation, _, limit) = (argument()?, argument()? as i32, argument()?, argument()?);
    let command = operation & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    let is_wait = number == libc::SYS_futex && [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&command);
    Some(is_wait && limit == 0 && (operation & libc::FUTEX_PRIVATE_FLAG != 0 || is_private(address)))
}

/// The address of the function that handles `signal`. The C library hides the signals that it keeps for itself.
fn handler(signal: i32) -> Option<usize> {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only writes the current one, and zeros are a valid action too.
    let action = unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    Some(action.sa_sigaction).filter(|address| ![libc::SIG_DFL, libc::SIG_IGN].contains(address))
}

/// A signal that can come from outside, and whose handler could make a difference.
fn handled_signal<'a>(file_of: impl Fn(usize) -> &'a str, main_is_blocked: bool) -> Option<i32> {
    let is_in = |address, files: &[&str]| files.iter().any(|start| file_of(address).starts_with(start));
    let was_unhandled = |signal| {
        UNHANDLED_BEFORE_FABRIC.load(SeqCst).checked_shr(signal as u32).is_some_and(|bits| bits & 1 != 0)
    };
    let is_harmless = |signal, address| match signal {
        _ if SYNCHRONOUS.contains(&signal) => true,
        // These only clean up before the signal ends the process.
        _ if was_unhandled(signal) && is_in(address, &["libfabric.", "libpsm"]) => true,
        // gfortran's runtime gives these the handler of faults, which prints a backtrace and ends the process.
        libc::SIGQUIT | libc::SIGXCPU => [libc::SIGSEGV, libc::SIGILL].map(handler) == [Some(address); 2],
        // UCX, which libfabric may load, takes this as a request to log more.
        libc::SIGHUP => is_in(address, &["libucs."]),
        // Python's only sets a flag, which its main thread reads when it is back in the interpreter.
        libc::SIGINT => main_is_blocked && is_in(address, &["python", "libpython"]),
        _ => false,
    };
    (1..=libc::SIGRTMAX())
        .find(|&signal| handler(signal).is_some_and(|address| !is_harmless(signal, address)))
}

fn has_child() -> bool {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: it writes only `info`, and with these options it neither waits nor reaps.
    unsafe { libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), options) == 0 }
}

/// Whether `alarm` or `setitimer` has set a timer on the real clock.
pub fn has_alarm() -> bool {
    let mut timer = MaybeUninit::<libc::itimerval>::zeroed();
    // SAFETY: it writes only `timer`, for which zeros are valid too.
    let left = unsafe {
        libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL, timer.as_mut_ptr());
        timer.assume_init().it_value
    };
    (left.tv_sec, left.tv_usec) != (0, 0)
}

/// Proves that nothing can act in this process while the threads in `blocked` stay so, or says what might. The number
/// changes whenever one of the other threads runs, so the proof holds between two calls that give the same.
pub fn prove_idle(blocked: &[u32]) -> Result<u64, Actor> {
    let maps = LazyCell::new(|| read("maps").unwrap_or_default());
    let is_private = |address| mapping(&maps, address).is_some_and(|(permissions, _)| permissions == "rw-p");
    let file_of =
        |address| mapping(&maps, address as u64).and_then(|(_, path)| path.rsplit('/').next()).unwrap_or("");

    if RENAMED.load(SeqCst) != 0 {
        return Err(Actor::Thread);
    }
    let mut switches = 0_u64;
    for entry in fs::read_dir("/proc/self/task").map_err(|_| Actor::Unknown)? {
        let thread = entry.ok().and_then(|entry| entry.file_name().to_str()?.parse().ok());
        let thread: u32 = thread.ok_or(Actor::Unknown)?;
        let status = read(&format!("task/{thread}/status")).map_err(|_| Actor::Thread)?;
        if field(&status, "TracerPid")? != "0" {
            return Err(Actor::Tracer);
        }
        let state = field(&status, "State")?;
        if blocked.contains(&thread)
            || PASSIVE_THREADS.contains(&field(&status, "Name")?)
            || state.starts_with('Z')
        {
            continue;
        }
        if !state.starts_with('S')
            || is_internal_wait(&read(&format!("task/{thread}/syscall"))?, is_private) != Some(true)
        {
            return Err(Actor::Thread);
        }
        let count: u64 = field(&status, "voluntary_ctxt_switches")?.parse().map_err(|_| Actor::Unknown)?;
        switches = switches.wrapping_add((u64::from(thread) << 32) + count);
    }
    let main_is_blocked = thread_named("/proc/self").is_some_and(|main| blocked.contains(&main));
    if let Some(signal) = handled_signal(file_of, main_is_blocked) {
        return Err(Actor::Handler(signal));
    }
    // Such a timer can send any signal, even one that is otherwise a fault.
    if read("timers").is_ok_and(|timers| !timers.is_empty()) {
        return Err(Actor::Timer);
    }
    if has_child() { Err(Actor::Child) } else { Ok(switches) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPS: &str =
        "1000-2000 rw-p 00000000 00:00 0 \n2000-3000 rw-s 00000000 00:01 7     /memfd:a b (deleted)\n";

    #[test]
    fn mappings_are_found_by_address() {
        assert_eq!(mapping(MAPS, 0x1fff), Some(("rw-p", "")));
        assert_eq!(mapping(MAPS, 0x2000), Some(("rw-s", "/memfd:a b (deleted)")));
        assert_eq!(mapping(MAPS, 0x3000), None);
    }

    #[test]
    fn only_an_endless_wait_within_the_process_counts() {
        let futex = |rest: &str| is_internal_wait(&format!("{} {rest}", libc::SYS_futex), |at| at < 0x2000);
        assert_eq!(futex("0x2000 0x189 0x0 0x0"), Some(true), "a private futex");
        assert_eq!(futex("0x1000 0x109 0x4d2 0x0"), Some(true), "a join");
        assert_eq!(futex("0x1000 0x189 0x0 0x7ffc"), Some(false), "a timed wait");
        assert_eq!(futex("0x2000 0x109 0x4d2 0x0"), Some(false), "a word that processes share");
        assert_eq!(is_internal_wait("running", |_| true), None);
    }
}
