//! The handler for the signals that a crash raises.
//!
//! Little is safe in a handler, least of all after a crash. So it only copies the stack, and has the I/O thread do the
//! rest. Then the signal kills the process where it crashed, so its status and its core file are what they would be.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::event::{EventfdFlags, eventfd};

use crate::reactor::Reactor;
use crate::stack::{self, Frame};

const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
/// How many frames of a stack are kept.
pub const MOST_FRAMES: usize = 128;
/// The stack on which the handler runs when the thread's own has overflowed.
const ALTERNATE_STACK: usize = 128 << 10;
/// The I/O thread gets this many milliseconds. It may need a lock that the crashed thread holds.
const PATIENCE: u32 = 2000;

/// What the handler has seen.
pub struct Crash {
    /// The signal.
    pub signal: c_int,
    /// The address that could not be accessed, and whether that was a write, if the processor says.
    pub access: Option<(usize, Option<bool>)>,
    /// The thread's stack pointer.
    pub stack_pointer: usize,
    frames: [Frame; MOST_FRAMES],
    depth: usize,
}

impl Crash {
    /// The thread's frames, from the innermost. Like the others, that one has an address just past its instruction.
    pub fn frames(&self) -> &[Frame] {
        &self.frames[..self.depth]
    }
}

struct Slot(UnsafeCell<Crash>);

// SAFETY: only the thread that sets `CRASHED` writes it, and the I/O thread reads it only once that has woken it.
unsafe impl Sync for Slot {}

static CRASH: Slot = Slot(UnsafeCell::new(Crash {
    signal: 0,
    access: None,
    stack_pointer: 0,
    frames: [Frame { address: 0, function: 0, stack: 0 }; _],
    depth: 0,
}));
/// The first thread that has crashed, or 0.
static CRASHED: AtomicI32 = AtomicI32::new(0);
static IS_REPORTED: AtomicBool = AtomicBool::new(false);
/// The descriptor that wakes the I/O thread, and what the handler itself calls.
static LISTENER: OnceLock<(c_int, fn())> = OnceLock::new();
/// The start of the alternate stack, once there is one.
static STACK: AtomicUsize = AtomicUsize::new(0);

/// Has `report` called on the I/O thread at a crash, and `in_handler` on the thread that crashed. The latter may do only
/// what is safe in a signal's handler. Neither is called unless the handler is [installed](install).
pub fn listen(
    reactor: &Reactor,
    in_handler: fn(),
    report: impl Fn(&Crash) + Send + 'static,
) -> io::Result<()> {
    let wake_up = eventfd(0, EventfdFlags::CLOEXEC)?;
    let descriptor = wake_up.as_raw_fd();
    reactor.watch(wake_up, move |_, wake_up| {
        let _ = rustix::io::read(&*wake_up, &mut [0; 8]);
        // SAFETY: see `Slot`.
        report(unsafe { &*CRASH.0.get() });
        IS_REPORTED.store(true, Release);
        ControlFlow::Continue(())
    })?;
    LISTENER.get_or_init(|| (descriptor, in_handler));
    Ok(())
}

/// The instruction pointer, the stack pointer, and whether a page fault was a write.
fn registers(context: &libc::ucontext_t) -> (usize, usize, Option<bool>) {
    #[cfg(target_arch = "x86_64")]
    {
        const PAGE_FAULT: usize = 14;
        let register = |name: c_int| context.uc_mcontext.gregs[name as usize] as usize;
        let is_write = (register(libc::REG_TRAPNO) == PAGE_FAULT).then(|| register(libc::REG_ERR) & 2 != 0);
        (register(libc::REG_RIP), register(libc::REG_RSP), is_write)
    }
    #[cfg(target_arch = "aarch64")]
    {
        const DATA_ABORT: u64 = 0x24;
        let machine = &context.uc_mcontext;
        let syndrome = syndrome(machine).filter(|syndrome| syndrome >> 26 & 0x3f == DATA_ABORT);
        (machine.pc as usize, machine.sp as usize, syndrome.map(|syndrome| syndrome & 1 << 6 != 0))
    }
}

/// The exception syndrome register. The context ends with records that each start with a kind and a length.
#[cfg(target_arch = "aarch64")]
fn syndrome(machine: &libc::mcontext_t) -> Option<u64> {
    const ESR_MAGIC: u32 = 0x4553_5201;
    type Records = [u64; 512];
    // SAFETY: the structure's last field, which `libc` hides, is `Records`, and lies in the signal's frame.
    let mut records: &[u64] = unsafe { &*std::ptr::from_ref(machine).add(1).cast::<Records>().sub(1) };
    loop {
        let head = *records.first()?;
        match (head as u32, (head >> 32) as usize / size_of::<u64>()) {
            (_, 0) => return None,
            (ESR_MAGIC, _) => return records.get(1).copied(),
            (_, words) => records = records.get(words..)?,
        }
    }
}

fn capture(crash: &mut Crash, signal: c_int, info: &libc::siginfo_t, context: &libc::ucontext_t) {
    let (instruction, stack_pointer, is_write) = registers(context);
    let has_address =
        matches!(signal, libc::SIGSEGV | libc::SIGBUS) && (1..libc::SI_KERNEL).contains(&info.si_code);
    // SAFETY: a fault of these kinds has an address.
    crash.access = has_address.then(|| (unsafe { info.si_addr() }.addr(), is_write));
    (crash.signal, crash.stack_pointer) = (signal, stack_pointer);
    (crash.frames[0].address, crash.depth) = (instruction + 1, 1);
    let mut is_past_handler = false;
    stack::walk(&mut |frame| {
        if is_past_handler {
            crash.frames[crash.depth] = frame;
            crash.depth += 1;
        } else if frame.address == instruction {
            (is_past_handler, crash.frames[0].function) = (true, frame.function);
        }
        // The unwinder may crash on a damaged stack, and then the frames so far are reported.
        std::hint::black_box(&crash).depth < MOST_FRAMES
    });
}

extern "C" fn on_crash(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the pointers are the kernel's, or null if the program's own handler has passed the signal on without them.
    let (info, context) = unsafe { (info.as_ref(), context.cast::<libc::ucontext_t>().as_ref()) };
    // A forked child has no I/O thread, and is not the rank.
    if let Some(&(wake_up, in_handler)) = LISTENER.get().filter(|_| !crate::fork::in_child()) {
        let thread = rustix::thread::gettid().as_raw_nonzero().get();
        let first = CRASHED.compare_exchange(0, thread, Relaxed, Relaxed);
        if first.is_ok() {
            in_handler();
            // SAFETY: see `Slot`.
            let crash = unsafe { &mut *CRASH.0.get() };
            crash.signal = signal;
            info.zip(context).inspect(|(info, context)| capture(crash, signal, info, context));
        }
        if first.is_ok() || first == Err(thread) {
            // SAFETY: the descriptor is open for as long as the handler is installed.
            let _ = rustix::io::write(unsafe { BorrowedFd::borrow_raw(wake_up) }, &1_u64.to_ne_bytes());
        }
        (0..PATIENCE)
            .take_while(|_| !IS_REPORTED.load(Acquire))
            .for_each(|_| std::thread::sleep(Duration::from_millis(1)));
    }
    // SAFETY: both calls are safe in a handler. A fault happens again when this returns, and a signal that was sent is
    // sent again.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        if info.is_none_or(|info| info.si_code <= 0) {
            libc::raise(signal);
        }
    }
}

/// The handler of `signal`, or `SIG_DFL` or `SIG_IGN`.
pub fn handler_of(signal: c_int) -> libc::sighandler_t {
    // SAFETY: all zeros are a valid `sigaction`, and this only reads the disposition into it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

/// Makes `stack` this thread's alternate stack, if there is one, and gives the one that it had.
fn swap_stack(stack: Option<&libc::stack_t>) -> libc::stack_t {
    let mut before = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the only stack that is ever given is never unmapped.
    unsafe { libc::sigaltstack(stack.map_or(ptr::null(), ptr::from_ref), &mut before) };
    before
}

/// Installs the handler for each signal that has no other. The first thread to do so can then overflow its stack.
pub fn install() {
    let unhandled = Vec::from_iter(SIGNALS.into_iter().filter(|&signal| handler_of(signal) == libc::SIG_DFL));
    if unhandled.contains(&libc::SIGSEGV)
        && swap_stack(None).ss_flags & libc::SS_DISABLE != 0
        && STACK.load(Relaxed) == 0
    {
        use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
        // SAFETY: the kernel chooses the address.
        let memory = unsafe {
            mmap_anonymous(
                ptr::null_mut(),
                ALTERNATE_STACK,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )
        };
        if let Ok(ss_sp) = memory {
            STACK.store(ss_sp.addr(), Relaxed);
            swap_stack(Some(&libc::stack_t { ss_sp, ss_flags: 0, ss_size: ALTERNATE_STACK }));
        }
    }
    // SAFETY: all zeros are a valid `sigaction`, and the handler makes only calls that are safe in one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_crash as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
        unhandled.into_iter().for_each(|signal| _ = libc::sigaction(signal, &action, ptr::null_mut()));
    }
}

/// Removes the handler wherever the program has not replaced it, and this thread's alternate stack if that is Tutti's.
pub fn remove() {
    for signal in SIGNALS.into_iter().filter(|&signal| handler_of(signal) == on_crash as *const () as usize) {
        // SAFETY: this restores the default.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let own = STACK.load(Relaxed);
    // A handler that the program has installed since may count on the stack that it found.
    if own != 0 && swap_stack(None).ss_sp.addr() == own && handler_of(libc::SIGSEGV) == libc::SIG_DFL {
        swap_stack(Some(&libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 }));
    }
}

/// Whether [`listen`] has been called.
pub fn is_listening() -> bool {
    LISTENER.get().is_some()
}
