//! The program's standard output, whose buffers would otherwise die with a rank that is killed.

mod iostream;
mod python;

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
    fn funlockfile(stream: *mut libc::FILE);
}

/// The address of `name`, if the program or a library in its global scope defines it.
fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is a string. The error of a failed search is cleared, so that the program does not find it.
    unsafe {
        let found = NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        libc::dlerror();
        found
    }
}

/// Whether `signal` has no handler and is not ignored.
fn has_default_action(signal: c_int) -> bool {
    tutti_os::crash::handler_of(signal) == libc::SIG_DFL
}

fn leads_to_a_launcher() -> bool {
    let mut file = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: `file` is writable, and valid even if the call fails.
    let kind = unsafe {
        libc::fstat(libc::STDOUT_FILENO, file.as_mut_ptr());
        file.assume_init().st_mode & libc::S_IFMT
    };
    matches!(kind, libc::S_IFIFO | libc::S_IFSOCK)
}

fn buffer_by_line() {
    // SAFETY: glibc allows a stream's mode to change at any time, and sets `stdout` before any library runs.
    unsafe {
        libc::fflush(stdout);
        libc::setvbuf(stdout, ptr::null_mut(), libc::_IOLBF, 0);
    }
}

/// Makes a standard output that leads to a launcher write each line as it ends, or else when the rank dies.
pub fn prepare() {
    iostream::find();
    if leads_to_a_launcher() {
        buffer_by_line();
        python::buffer_by_line();
    }
}

/// Writes out the buffer of every stream of C's.
pub fn flush() {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Writes out the buffers of C and C++, in a process that will exit without running its handlers.
pub fn flush_before_exit() {
    flush();
    if !tutti_os::fork::in_child() {
        iostream::flush();
    }
}

/// Writes out what is safe to write in the handler of a crash.
pub fn flush_at_crash() {
    iostream::flush();
}

/// Writes out what is buffered for standard output, if `signal` is about to kill the process. Any thread may call it.
pub fn flush_before(signal: c_int) {
    if !has_default_action(signal) {
        return;
    }
    // SAFETY: the stream is flushed under its lock, which may be taken twice by one thread.
    unsafe {
        if ftrylockfile(stdout) == 0 {
            libc::fflush(stdout);
            funlockfile(stdout);
        }
    }
    iostream::flush();
}

/// A rank may print and die before `MPI_Init`.
extern "C" fn at_load() {
    if tutti_pmi::native::launched() && leads_to_a_launcher() {
        buffer_by_line();
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;
