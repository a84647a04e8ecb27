//! Python's `sys.stdout`, where it has no terminal: under another launcher, or in a program that embeds Python.

use std::ffi::{c_char, c_int, c_void};
use std::mem;

use super::symbol;

type Callback = unsafe extern "C" fn(*mut c_void) -> c_int;

/// Leaves no name behind, and does nothing if the program has closed the stream.
const SCRIPT: &std::ffi::CStr = c"exec('''
import sys
try:
    sys.__stdout__.reconfigure(line_buffering=True)
except Exception:
    pass
''', {})";

unsafe extern "C" fn reconfigure(run: *mut c_void) -> c_int {
    // SAFETY: `run` is `PyRun_SimpleString`, and Python calls this with its lock held.
    unsafe {
        mem::transmute::<*mut c_void, unsafe extern "C" fn(*const c_char) -> c_int>(run)(SCRIPT.as_ptr())
    };
    0
}

/// Has a running Python write out what it has printed, and from then on each line, before its next statement.
pub fn buffer_by_line() -> Option<()> {
    let (is_running, add) = (symbol(c"Py_IsInitialized")?, symbol(c"Py_AddPendingCall")?);
    let run = symbol(c"PyRun_SimpleString")?;
    // SAFETY: Python declares the two functions so, and allows them on any thread without its lock.
    unsafe {
        let is_running = mem::transmute::<*mut c_void, unsafe extern "C" fn() -> c_int>(is_running.as_ptr());
        let add =
            mem::transmute::<*mut c_void, unsafe extern "C" fn(Callback, *mut c_void) -> c_int>(add.as_ptr());
        (is_running() != 0 && add(reconfigure, run.as_ptr()) == 0).then_some(())
    }
}
