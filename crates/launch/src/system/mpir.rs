//! The MPIR process acquisition interface, through which a parallel debugger finds the ranks.
//!
//! The debugger has the process that the user started, which is the watchdog. So the supervisor sends it the table over
//! a socket, and gets a byte back when the debugger has let it go on.

#![allow(non_upper_case_globals, non_snake_case, reason = "the MPI Forum's document gives the names")]

use std::ffi::{CString, c_char, c_int};
use std::hint::black_box;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::SeqCst};

use tutti_codec::{FRAME_LIMIT, receive_one};

use crate::logic::message::ProcessTable;

/// `MPIR_PROCDESC`.
#[repr(C)]
struct Description {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

/// `MPIR_DEBUG_SPAWNED`.
const SPAWNED: i32 = 1;

macro_rules! variables {
    ($($name:ident: $type:ty = $value:expr;)*) => {$(
        #[used]
        #[unsafe(no_mangle)]
        static $name: $type = $value;
    )*};
}

variables! {
    MPIR_being_debugged: AtomicI32 = AtomicI32::new(0);
    MPIR_debug_state: AtomicI32 = AtomicI32::new(0);
    MPIR_proctable: AtomicPtr<Description> = AtomicPtr::new(std::ptr::null_mut());
    MPIR_proctable_size: AtomicI32 = AtomicI32::new(0);
    // These two say by being there that this process is no rank, and that it lets the ranks go on by itself.
    MPIR_i_am_starter: AtomicI32 = AtomicI32::new(0);
    MPIR_partial_attach_ok: AtomicI32 = AtomicI32::new(0);
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    // This keeps the call, and keeps the function from being merged with another that does nothing.
    black_box(&MPIR_debug_state);
}

/// Whether a debugger has started this process, so that ranks must wait in `MPI_Init` until it has attached to them.
pub(crate) fn is_being_debugged() -> bool {
    black_box(&MPIR_being_debugged).load(SeqCst) != 0
}

/// Takes the table from the supervisor, and shows it to any debugger. It stays for the life of the process.
pub(super) fn publish(mut supervisor: &UnixStream) {
    let Ok(ProcessTable { hosts, programs, ranks }) = receive_one(supervisor, FRAME_LIMIT) else { return };
    let leak = |name: String| CString::new(name).unwrap_or_default().into_raw().cast_const();
    let [hosts, programs] = [hosts, programs].map(|names| names.into_iter().map(leak).collect::<Vec<_>>());
    let describe = |(host, program, pid): (u32, u32, i32)| Description {
        host_name: hosts[host as usize],
        executable_name: programs[program as usize],
        pid,
    };
    let table = ranks.into_iter().map(describe).collect::<Vec<_>>().leak();
    black_box(&MPIR_proctable).store(table.as_mut_ptr(), SeqCst);
    black_box(&MPIR_proctable_size).store(table.len() as i32, SeqCst);
    black_box(&MPIR_debug_state).store(SPAWNED, SeqCst);
    MPIR_Breakpoint();
    // It may have ended meanwhile.
    let _ = supervisor.write_all(&[0]);
}
