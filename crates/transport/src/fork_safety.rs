//! Whether memory that a card has pinned survives a `fork`.
//!
//! After a fork the parent's next store to a page moves it to a copy, while the card goes on using the old one. Newer
//! kernels prevent that by copying pinned pages for the child at once. For older ones, RDMA libraries mark what they
//! register `MADV_DONTFORK`, and a child that touches such a page crashes.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::mm::{self, Advice};

/// Whether the kernel gives a child its own copy of pinned pages. Linux does from 5.12, and vendors have added that to
/// older releases, so those are asked.
pub fn kernel_copies_pinned_pages() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    // The system's rdma-core must not stay loaded, since a fabric's library may need a newer one that comes with it.
    let ask_rdma_core =
        || crate::probe::in_child(Duration::from_secs(5), "rdma-core", || vec![rdma_core_says_so().into()]);
    *ANSWER.get_or_init(|| {
        is_new_enough(&rustix::system::uname().release().to_string_lossy())
            || ask_rdma_core().is_ok_and(|answer| answer == [1])
            || trial_shows_it() == Some(true)
    })
}

fn is_new_enough(release: &str) -> bool {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(5), Some(12))
}

/// rdma-core reads the kernel's own statement over netlink.
fn rdma_core_says_so() -> bool {
    const IBV_FORK_UNNEEDED: c_int = 2;
    // SAFETY: the function has this type in every version that has it, and the library is never unloaded.
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        let ask = (!library.is_null()).then(|| libc::dlsym(library, c"ibv_is_fork_initialized".as_ptr()));
        let ask =
            ask.and_then(|ask| std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> c_int>>(ask));
        ask.is_some_and(|ask| ask() == IBV_FORK_UNNEEDED)
    }
}

/// Pins a page as a card would, through `io_uring`, and looks whether a child shares it.
fn trial_shows_it() -> Option<bool> {
    const REGISTER_BUFFERS: usize = 0;
    /// The bit of an entry in `pagemap` which says that no other process maps the page.
    const EXCLUSIVE: u64 = 1 << 56;
    let page = rustix::param::page_size();
    // Neither process touches the middle of this after the fork.
    let mut memory = vec![1_u8; 3 * page];
    let pinned = libc::iovec { iov_base: memory[page..].as_mut_ptr().cast(), iov_len: page };
    // SAFETY: the parameters are zeros with room for `io_uring_params`, and the ring does not outlive the memory.
    let ring = unsafe {
        let ring = libc::syscall(libc::SYS_io_uring_setup, 1_usize, [0_u64; 15].as_mut_ptr());
        let ring = OwnedFd::from_raw_fd(c_int::try_from(ring).ok().filter(|&ring| ring >= 0)?);
        let number = ring.as_raw_fd() as usize;
        (libc::syscall(libc::SYS_io_uring_register, number, REGISTER_BUFFERS, &pinned, 1_usize) == 0)
            .then_some(ring)?
    };
    let look = || {
        let (mut entry, offset) = ([0; 8], (pinned.iov_base.addr() / page * 8) as u64);
        let _ =
            std::fs::File::open("/proc/self/pagemap").and_then(|map| map.read_exact_at(&mut entry, offset));
        vec![(u64::from_ne_bytes(entry) & EXCLUSIVE != 0).into()]
    };
    let answer = crate::probe::in_child(Duration::from_secs(5), "/proc", look).ok()?;
    drop(ring);
    Some(answer == [1])
}

/// Whether a child would lack the page at `address`. Ask it of memory that has just been registered.
pub fn is_hidden_from_children(address: *const u8) -> bool {
    let is_there = |line: &str| {
        let (first, end) = line.split(' ').next()?.split_once('-')?;
        let number = |digits| usize::from_str_radix(digits, 16).ok();
        Some((number(first)?..number(end)?).contains(&address.addr()))
    };
    let mappings = std::fs::read("/proc/self/smaps").unwrap_or_default();
    let mappings = String::from_utf8_lossy(&mappings);
    let mut lines = mappings.lines().skip_while(|line| is_there(line) != Some(true));
    lines.find_map(|line| line.strip_prefix("VmFlags:")).is_some_and(|flags| flags.contains(" dc"))
}

/// Undoes a library's `MADV_DONTFORK`. That is safe only if the [kernel copies pinned pages](kernel_copies_pinned_pages).
pub fn show_to_children(start: *const u8, len: usize) {
    let skipped = start.addr() % rustix::param::page_size();
    // SAFETY: the advice changes nothing in this process.
    let _ = unsafe {
        mm::madvise(start.wrapping_sub(skipped).cast_mut().cast(), len + skipped, Advice::LinuxDoFork)
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_older_kernels_need_asking() {
        let releases = ["4.18.0-553.el8_10.x86_64", "5.4.0", "5.12.0-rc1", "6.1", "odd"];
        assert_eq!(releases.map(is_new_enough), [false, false, true, true, false]);
    }

    #[test]
    fn the_trial_agrees_with_a_new_kernel_if_it_can_be_made() {
        if is_new_enough(&rustix::system::uname().release().to_string_lossy()) {
            assert_ne!(trial_shows_it(), Some(false));
        }
    }

    #[test]
    fn hidden_memory_is_found_and_shown_again() {
        let page = rustix::param::page_size();
        let mut memory = vec![1_u8; 3 * page];
        let start = memory.as_mut_ptr().map_addr(|address| address.next_multiple_of(page));
        assert!(!is_hidden_from_children(start));
        // SAFETY: the page lies within the vector.
        unsafe { mm::madvise(start.cast(), page, Advice::LinuxDontFork) }.unwrap();
        assert!(
            is_hidden_from_children(start.wrapping_add(9))
                && !is_hidden_from_children(start.wrapping_add(page))
        );
        show_to_children(start.wrapping_add(9), 1);
        assert!(!is_hidden_from_children(start));
    }
}
