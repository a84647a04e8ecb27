//! What the compiler expects of a C library and of a runtime.
//!
//! Accesses are volatile so that the compiler does not turn these loops back into calls of themselves.

use core::arch::{asm, global_asm};
use core::ffi::c_int;

// Where the module is preloaded, they would otherwise replace the C library's for the whole process.
global_asm!(".hidden memset", ".hidden memcpy", ".hidden memcmp", ".hidden bcmp", ".hidden strlen");

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(start: *mut u8, value: c_int, length: usize) -> *mut u8 {
    for index in 0..length {
        // SAFETY: the caller gives `length` writable bytes.
        unsafe { start.add(index).write_volatile(value as u8) };
    }
    start
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(target: *mut u8, source: *const u8, length: usize) -> *mut u8 {
    for index in 0..length {
        // SAFETY: the caller gives `length` bytes at each address.
        unsafe { target.add(index).write_volatile(source.add(index).read()) };
    }
    target
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, length: usize) -> c_int {
    // SAFETY: the caller gives `length` bytes at each address.
    let byte = |start: *const u8, index| c_int::from(unsafe { start.add(index).read_volatile() });
    (0..length).map(|index| byte(left, index) - byte(right, index)).find(|&order| order != 0).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, length: usize) -> c_int {
    // SAFETY: the same contract.
    unsafe { memcmp(left, right, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const u8) -> usize {
    let mut length = 0;
    // SAFETY: the caller gives a string that ends with a zero.
    while unsafe { text.add(length).read_volatile() } != 0 {
        length += 1;
    }
    length
}

/// Ends the process with `SIGILL`.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: an undefined instruction only raises the signal.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ud2", options(noreturn));
        #[cfg(target_arch = "aarch64")]
        asm!("udf 0", options(noreturn));
    }
}
