//! Noticing in one comparison that the process has loaded another library.
//!
//! The dynamic loader counts the objects that it has ever loaded. `dl_iterate_phdr` reports the count, but takes a lock
//! and some seventy instructions. So the count is read in place, if it can be found for certain: in glibc it follows the
//! lock that this very call holds. Elsewhere [`count`] never equals a real count, and callers take their slow way.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

/// Stands for the count until that is found. Every process has loaded something.
static UNKNOWN: AtomicU64 = AtomicU64::new(0);
static COUNT: AtomicPtr<AtomicU64> = AtomicPtr::new((&raw const UNKNOWN).cast_mut());

/// How many objects have been loaded, or 0 if only [`exact_count`] can tell.
#[inline(always)]
pub fn count() -> u64 {
    // SAFETY: it points to a static, of this library or of the loader. The loader writes its aligned word whole.
    unsafe { (*COUNT.load(Relaxed)).load(Relaxed) }
}

/// Shows `visit` each loaded object, while the loader's list is locked, until it returns true.
fn each_object(mut visit: &mut dyn FnMut(&libc::dl_phdr_info) -> bool) {
    unsafe extern "C" fn pass(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid description, and the pointer that it was given.
        unsafe { (*visit.cast::<&mut dyn FnMut(&libc::dl_phdr_info) -> bool>())(&*info).into() }
    }
    // SAFETY: `pass` takes a pointer to such a reference.
    unsafe { libc::dl_iterate_phdr(Some(pass), (&raw mut visit).cast()) };
}

/// How many objects have been loaded.
pub fn exact_count() -> u64 {
    let mut loads = count();
    if loads == 0 {
        each_object(&mut |info| {
            loads = info.dlpi_adds;
            true
        });
    }
    loads
}

/// The paths of the loaded objects.
pub(crate) fn paths() -> Vec<CString> {
    let mut paths = Vec::new();
    each_object(&mut |info| {
        // SAFETY: a name is a C string, which lasts while the list is locked.
        paths.extend(
            (!info.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(info.dlpi_name) }.to_owned()),
        );
        false
    });
    paths
}

/// The loader's private variables, as words.
fn variables() -> Option<&'static [AtomicU64]> {
    const RTLD_DL_SYMENT: c_int = 1;
    // SAFETY: the name is a C string, and the other pointers are to local variables of the documented types. The symbol
    // is a static of the loader, which is never unloaded.
    unsafe {
        let start = libc::dlsym(libc::RTLD_DEFAULT, c"_rtld_global".as_ptr());
        let (mut info, mut symbol) = (std::mem::zeroed(), std::ptr::null_mut());
        if start.is_null() || libc::dladdr1(start, &mut info, &mut symbol, RTLD_DL_SYMENT) == 0 {
            return None;
        }
        let size = symbol.cast::<libc::Elf64_Sym>().as_ref()?.st_size as usize;
        Some(std::slice::from_raw_parts(start.cast(), size / size_of::<u64>()))
    }
}

/// Lets [`count`] read the loader's own count, if that can be found.
pub(crate) fn find_count() {
    const LOCK_WORDS: usize = size_of::<libc::pthread_mutex_t>() / size_of::<u64>();
    let Some(words) = variables() else { return };
    // SAFETY: the call takes no arguments.
    let thread = unsafe { libc::syscall(libc::SYS_gettid) } as u64;
    each_object(&mut |info| {
        // A mutex has its owner in the low half of its second word. The count follows the last of two or three locks.
        let held =
            (1..words.len()).filter(|&at| words[at].load(Relaxed) & 0xffff_ffff == thread).map(|at| at - 1);
        let after =
            held.flat_map(|lock| [lock + LOCK_WORDS, lock + 2 * LOCK_WORDS]).filter_map(|at| words.get(at));
        if let [only] = after.filter(|word| word.load(Relaxed) == info.dlpi_adds).collect::<Vec<_>>()[..] {
            COUNT.store(std::ptr::from_ref(only).cast_mut(), Relaxed);
        }
        true
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_count_is_read_in_place_and_follows_a_load() {
        super::find_count();
        let before = super::count();
        // SAFETY: a library of glibc's, which nothing has loaded yet, and whose constructors do nothing.
        assert!(!unsafe { libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_LAZY) }.is_null());
        assert!(before > 0 && super::count() > before);
    }
}
