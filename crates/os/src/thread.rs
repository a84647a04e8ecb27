//! Threads that stay out of the user's way.

use std::ffi::{c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

use crate::limits::{self, Limit};

/// Starts a thread that never takes one of the process's signals, so that handlers run where the user expects.
pub fn spawn_quiet(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    without_signals(|| Builder::new().name(name.into()).spawn(|| unseen_by_thread_sanitizer(work)))
        // The error is the same whether there is no room for the stack or there are too many threads.
        .map_err(|error| limits::name_in(error, &[Limit::AddressSpace, Limit::Data, Limit::Processes]))
}

// Stable Rust has no weak symbols. These are ThreadSanitizer's functions, or nulls.
std::arch::global_asm!(
    ".weak AnnotateIgnoreWritesBegin, AnnotateIgnoreWritesEnd",
    ".pushsection .data.rel.ro.tutti_thread_sanitizer, \"aw\"",
    ".balign 8",
    ".globl TUTTI_THREAD_SANITIZER",
    ".hidden TUTTI_THREAD_SANITIZER",
    "TUTTI_THREAD_SANITIZER:",
    ".quad AnnotateIgnoreWritesBegin, AnnotateIgnoreWritesEnd",
    ".popsection",
);

unsafe extern "C" {
    // Only the loader writes it, before any code runs. Each function takes a file's name and a line, for messages.
    safe static TUTTI_THREAD_SANITIZER: [Option<extern "C" fn(*const c_char, c_int)>; 2];
}

/// ThreadSanitizer sees this library's calls of `malloc`, `free` and `memcpy`, but not the locks and atomics that order
/// them. It would report a race for all that one of Tutti's threads hands to the user's.
fn unseen_by_thread_sanitizer(work: impl FnOnce()) {
    let [Some(begin), Some(end)] = TUTTI_THREAD_SANITIZER else { return work() };
    begin(c"".as_ptr(), 0);
    work();
    end(c"".as_ptr(), 0);
}

/// Runs `work` with this thread's signals held back.
pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
