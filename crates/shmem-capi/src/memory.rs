//! The symmetric heap, queries of addresses, and locks.

use std::ffi::c_int;

use crate::call::Call;
use crate::observe::Action;

/// It serves the calls with hints too. All of the heap is alike, so they change nothing.
pub extern "C" fn malloc(size: usize, call: Call) -> usize {
    align(1, size, call)
}

pub extern "C" fn align(alignment: usize, size: usize, call: Call) -> usize {
    call.run_as(|| Action::barrier(Some(size)), |own| own.allocate(size, alignment))
}

pub extern "C" fn calloc(count: usize, size: usize, call: Call) -> usize {
    call.run_as(
        || Action::barrier(Some(count.saturating_mul(size))),
        |own| own.allocate_zeroed(count.saturating_mul(size)),
    )
}

pub extern "C" fn realloc(ptr: usize, size: usize, call: Call) -> usize {
    call.run_as(|| Action::barrier(Some(size)), |own| own.reallocate(ptr, size))
}

pub extern "C" fn free(ptr: usize, call: Call) {
    call.run_as(|| Action::barrier(None), |own| own.free(ptr));
}

pub extern "C" fn ptr(dest: usize, pe: c_int, call: Call) -> *mut u8 {
    call.run_as(|| Action::Pointer, |own| Ok(own.pointer(dest, pe).unwrap_or_default()))
}

pub extern "C" fn addr_accessible(addr: usize, pe: c_int, call: Call) -> c_int {
    call.run(|own| Ok(((pe as usize) < own.count() && own.is_symmetric(addr)).into()))
}

pub extern "C" fn set_lock(lock: usize, call: Call) {
    call.run_as(|| Action::Lock, |own| own.set_lock(lock));
}

pub extern "C" fn test_lock(lock: usize, call: Call) -> c_int {
    (!call.run_as(|| Action::Lock, |own| own.try_lock(lock))).into()
}

pub extern "C" fn clear_lock(lock: usize, call: Call) {
    call.run_as(|| Action::Unlock, |own| own.clear_lock(lock));
}
