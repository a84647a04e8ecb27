//! The stack of another thread of this process, which a real-time signal makes that thread unwind. The signal is one that
//! the program does not use, and has a handler only meanwhile.
//!
//! A signal makes some system calls fail with `EINTR`, so it is sent in a way that suits what the thread does:
//!
//! | The thread | Gets |
//! |---|---|
//! | runs | the signal of a timer on its own CPU time, which the kernel delivers as it returns to the program |
//! | is in a call that the kernel restarts | the signal |
//! | sleeps, on x86-64 | the signal, whose handler restarts the sleep |
//! | does anything else | nothing, and there is no sample |

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr};

use crate::python::Traceback;
use crate::stack::{self, Frame};

const MOST_FRAMES: usize = 96;
/// How long the thread gets to run the handler, and how long if it is blocked and may well stay so.
const TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(200)];

/// A thread, by its number for system calls and its number in `/proc`.
#[derive(Clone, Copy, Debug)]
pub struct Thread(libc::pid_t, u32);

/// Where a thread was.
pub struct Sample {
    /// From the innermost. Like the others, that one has an address just past its instruction.
    pub frames: Vec<Frame>,
    /// See [`Traceback::places`].
    pub python: Vec<String>,
}

/// A system call that a thread is blocked in.
#[derive(Clone, Copy)]
struct Blocked {
    number: i64,
    arguments: [u64; 6],
}

/// What the handler is to do. It belongs to whoever takes it from `REQUEST`.
struct Request {
    frames: Vec<Frame>,
    python: Option<Traceback>,
    sleep: Option<Blocked>,
}

static REQUEST: AtomicPtr<Request> = AtomicPtr::new(ptr::null_mut());
static IS_DONE: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the request is live until `IS_DONE` is set, and taking it made it this thread's.
    let Some(request) = (unsafe { REQUEST.swap(ptr::null_mut(), SeqCst).as_mut() }) else { return };
    // SAFETY: `errno` is this thread's.
    let errno = unsafe { *libc::__errno_location() };
    // The handler's own frames lie below the kernel's record of the interrupted one. The list has room already.
    stack::walk(&mut |frame| {
        request.frames.extend((frame.stack > context.addr()).then_some(frame));
        request.frames.len() < MOST_FRAMES
    });
    request.python.iter().for_each(Traceback::record);
    // SAFETY: as above, and the kernel passes a context that the handler may change.
    unsafe {
        request.sleep.inspect(|sleep| sleep.restart(&mut *context.cast()));
        *libc::__errno_location() = errno;
    }
    IS_DONE.store(true, SeqCst);
}

impl Blocked {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let (number, mut arguments) = (words.next()?.parse().ok()?, [0; 6]);
        for argument in &mut arguments {
            *argument = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
        }
        Some(Self { number, arguments })
    }

    /// Whether the kernel restarts it after a handler. On a socket with a time limit it would not.
    fn is_restarted(&self) -> bool {
        let is_socket = || {
            fs::read_link(format!("/proc/self/fd/{}", self.arguments[0]))
                .is_ok_and(|it| it.to_string_lossy().starts_with("socket:"))
        };
        match self.number {
            libc::SYS_read | libc::SYS_readv => !is_socket(),
            libc::SYS_wait4 | libc::SYS_waitid | libc::SYS_flock => true,
            libc::SYS_futex => self.arguments[3] == 0,
            _ => false,
        }
    }

    /// Whether it is a sleep that may be made again: to a fixed time, for what remains, or for under a second.
    fn is_repeatable_sleep(&self) -> bool {
        use std::os::unix::fs::FileExt;
        let [_, flags, time, remainder, ..] = self.arguments;
        let is_short = || {
            let mut seconds = [1; 8];
            fs::File::open("/proc/self/mem")
                .and_then(|memory| memory.read_exact_at(&mut seconds, time))
                .is_ok()
                && seconds == [0; 8]
        };
        cfg!(target_arch = "x86_64")
            && self.number == libc::SYS_clock_nanosleep
            && (flags == libc::TIMER_ABSTIME as u64 || time == remainder || is_short())
    }

    /// Has the thread make this call again, if the signal has just made it fail.
    ///
    /// # Safety
    /// `context` must be that of a handler's own thread.
    #[cfg(target_arch = "x86_64")]
    unsafe fn restart(&self, context: &mut libc::ucontext_t) {
        use libc::{REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI};
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        let registers = &mut context.uc_mcontext.gregs;
        let arguments =
            [REG_RDI, REG_RSI, REG_RDX, REG_R10].map(|register| registers[register as usize] as u64);
        let call = registers[REG_RIP as usize] - SYSCALL.len() as i64;
        if registers[REG_RAX as usize] == -i64::from(libc::EINTR)
            && arguments == self.arguments[..4]
            // SAFETY: a thread whose result and arguments are those of the call has just run the code there.
            && unsafe { ptr::with_exposed_provenance::<[u8; 2]>(call as usize).read() } == SYSCALL
        {
            (registers[REG_RAX as usize], registers[REG_RIP as usize]) = (self.number, call);
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    unsafe fn restart(&self, _context: &mut libc::ucontext_t) {}
}

/// A signal's handler, and perhaps a timer that raises it. Dropping this leaves the signal as it was, and not pending.
struct Installed {
    signal: c_int,
    timer: Option<libc::timer_t>,
}

impl Installed {
    /// Takes a real-time signal that has no handler, and is not among those `blocked`.
    fn new(blocked: u64) -> Option<Self> {
        // SAFETY: all zeros are a valid action, and the handler makes only calls that are safe in one.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            let signal = (libc::SIGRTMIN()..=libc::SIGRTMAX()).rev().find(|&signal| {
                blocked >> (signal - 1) & 1 == 0
                    && libc::sigaction(signal, ptr::null(), &mut action) == 0
                    && action.sa_sigaction == libc::SIG_DFL
            })?;
            (action.sa_sigaction, action.sa_flags) =
                (on_signal as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
            (libc::sigaction(signal, &action, ptr::null_mut()) == 0).then_some(Self { signal, timer: None })
        }
    }

    fn raise_when_running(&mut self, thread: libc::pid_t) {
        // The kernel's name for the clock of a thread's CPU time.
        let clock = !thread << 3 | 6;
        // SAFETY: all zeros are valid for the three, which outlive the calls.
        unsafe {
            let (mut event, mut timer, mut time): (libc::sigevent, libc::timer_t, libc::itimerspec) =
                mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, self.signal);
            event.sigev_notify_thread_id = thread;
            // A timer that is due as it is set would fire at once, wherever the thread is.
            time.it_value.tv_nsec = 1_000_000;
            if libc::timer_create(clock, &mut event, &mut timer) == 0 {
                self.timer = Some(timer);
                libc::timer_settime(timer, 0, &time, ptr::null_mut());
            }
        }
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // SAFETY: the timer and the signal are this value's. Ignoring a signal discards it if it is pending.
        unsafe {
            self.timer.inspect(|&timer| _ = libc::timer_delete(timer));
            libc::signal(self.signal, libc::SIG_IGN);
            libc::signal(self.signal, libc::SIG_DFL);
        }
    }
}

impl Thread {
    /// The calling thread.
    pub fn current() -> Option<Self> {
        Some(Self(rustix::thread::gettid().as_raw_pid(), crate::thread_states::this_thread()?))
    }

    /// Where the thread is, if that can be had without disturbing it. Only one thread of the process may call this.
    pub fn sample(self) -> Option<Sample> {
        let read = |file| {
            fs::read(format!("/proc/self/task/{}/{file}", self.1))
                .ok()
                .map(|it| String::from_utf8_lossy(&it).into_owned())
        };
        let status = read("status")?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        // A debugger would stop at the signal.
        field("TracerPid:").filter(|&pid| pid == "0")?;
        let mut installed = Installed::new(u64::from_str_radix(field("SigBlk:")?, 16).ok()?)?;
        let mut request =
            Request { frames: Vec::with_capacity(MOST_FRAMES), python: Traceback::prepare(), sleep: None };
        let blocked = read("syscall").and_then(|call| Blocked::parse(&call));
        request.sleep = blocked.filter(Blocked::is_repeatable_sleep);
        let may_interrupt = request.sleep.is_some() || blocked.is_some_and(|call| call.is_restarted());
        IS_DONE.store(false, SeqCst);
        REQUEST.store(&raw mut request, SeqCst);
        if may_interrupt {
            // SAFETY: the call touches no memory.
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.0, installed.signal) };
        } else {
            installed.raise_when_running(self.0);
        }
        let (start, timeout) = (Instant::now(), TIMEOUTS[usize::from(blocked.is_some() && !may_interrupt)]);
        while !IS_DONE.load(SeqCst) {
            // Once the handler has the request, it must be waited for.
            if start.elapsed() > timeout && !REQUEST.swap(ptr::null_mut(), SeqCst).is_null() {
                return None;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let Request { mut frames, python, .. } = request;
        frames.first_mut()?.address += 1;
        Some(Sample { frames, python: python.map(|it| it.places()).unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_sleep_is_not_cut_short() {
        let (sender, started) = mpsc::channel();
        let sleeper = std::thread::spawn(move || {
            sender.send(Thread::current().unwrap()).unwrap();
            // SAFETY: it has no preconditions.
            unsafe { libc::sleep(2) }
        });
        let thread = started.recv().unwrap();
        let samples = std::iter::from_fn(|| (!sleeper.is_finished()).then(|| thread.sample()));
        assert_eq!(samples.flatten().take(3).count(), 3);
        assert_eq!(sleeper.join().unwrap(), 0, "seconds were left");
    }
}
