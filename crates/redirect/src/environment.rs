//! The environment that the process started with.

use core::ffi::c_char;
use core::{ptr, slice};

use tutti_layout::{REDIRECT_MODULE, RESTART_MARK, SAVED_PREFIX};

use crate::names::{is_named, split_path};
use crate::system::c_string;

const AT_IGNORE: usize = 1;
const AT_EXECFN: usize = 31;

/// The list of variables on the first stack, which the auxiliary vector follows.
#[derive(Clone, Copy)]
pub struct Environment(*mut *mut c_char);

impl Environment {
    /// # Safety
    /// `list` is the one that the kernel made, and the value is used only before the program's own code runs.
    pub unsafe fn new(list: *mut *mut c_char) -> Environment {
        Environment(list)
    }

    fn slots(self) -> &'static mut [*mut c_char] {
        // SAFETY: the list ends with a null pointer, and no caller keeps the slice across another call.
        unsafe {
            let count = (0..).take_while(|&index| !self.0.add(index).read().is_null()).count();
            slice::from_raw_parts_mut(self.0, count)
        }
    }

    /// Each `NAME=VALUE`.
    pub fn entries(self) -> impl Iterator<Item = &'static [u8]> {
        // SAFETY: each is a C string on the first stack.
        self.slots().iter().map(|&entry| unsafe { c_string(entry) })
    }

    pub fn get(self, name: &str) -> Option<&'static [u8]> {
        self.entries().find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    /// The entry of `LD_AUDIT` that names this module.
    pub fn own_audit_entry(self) -> Option<&'static [u8]> {
        let file = split_path(REDIRECT_MODULE.as_bytes()).1;
        self.get("LD_AUDIT")?.split(|&byte| byte == b':').find(|entry| is_named(entry, file))
    }

    /// Keeps the module from this process's children. The loader skips empty entries.
    pub fn erase_own_audit_entry(self) {
        if let Some((start, length)) =
            self.own_audit_entry().map(|entry| (entry.as_ptr() as usize, entry.len()))
        {
            // SAFETY: the strings are writable, and nothing borrows this one.
            unsafe { ptr::write_bytes(start as *mut u8, b':', length) };
        }
    }

    /// The path that was given to `execve`.
    pub fn executed_path(self) -> Option<*const c_char> {
        // SAFETY: the auxiliary vector is pairs of words, and ends with a key of 0.
        unsafe {
            let vector = self.0.add(self.slots().len() + 1).cast::<[usize; 2]>();
            let mut pairs = (0..).map(|index| vector.add(index).read()).take_while(|pair| pair[0] != 0);
            pairs.find(|pair| pair[0] == AT_EXECFN).map(|pair| pair[1] as *const c_char)
        }
    }

    /// If the process was restarted, gives it back the variables that it had before. Returns whether it was.
    pub fn restore(self) -> bool {
        let Some(mark) = self.entries().position(|entry| entry == RESTART_MARK.as_bytes()) else {
            return false;
        };
        let (kept, added) = self.slots().split_at_mut(mark);
        for entry in kept {
            // SAFETY: it is a C string.
            if unsafe { c_string(*entry) }.starts_with(SAVED_PREFIX.as_bytes()) {
                *entry = entry.wrapping_add(SAVED_PREFIX.len());
            }
        }
        // Go's runtime and others find the auxiliary vector behind the list, so the gap becomes pairs to ignore.
        added.fill(AT_IGNORE as *mut c_char);
        added[0] = ptr::null_mut();
        true
    }
}
