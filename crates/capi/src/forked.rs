//! What is left of MPI in a forked child. It shares its parent's rings, so it must never reach the engine.
//!
//! Most calls ask whether they are in a child. The hot ones that take a communicator or a request do not: they find
//! that their handles name nothing.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::communicators::Communicator;
use crate::errors::codes;
use crate::handle::{Handle, Object};
use crate::instance::{forked_error, hide_engine};
use crate::windows::Window;

/// Whether the program expects errors to end it, and has not been told of one yet.
static IS_UNWARY: AtomicBool = AtomicBool::new(false);

/// Sees to it that every later child is cut off.
pub(crate) fn guard() {
    tutti_os::fork::guard(|| {
        let has_default_handler =
            |comm: Handle<Communicator>| comm.common.handler.try_lock().is_ok_and(|it| it.is_none());
        IS_UNWARY.store(Handle::all().all(has_default_handler), Relaxed);
        Communicator::table().hide();
        Window::table().hide();
        hide_engine();
    });
}

/// The code that `call` returns in a child. No error handler runs, as the handlers are the parent's.
#[cold]
pub(crate) fn refuse(call: &str) -> c_int {
    if IS_UNWARY.swap(false, Relaxed) {
        // Another thread may have held the lock of Rust's own stream at the fork.
        let line = format!("tutti: {call}: {}\n", forked_error());
        // SAFETY: the line is readable for its length.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    }
    codes::record(call, &forked_error())
}
