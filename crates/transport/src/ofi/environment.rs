//! What providers read from the environment.

use std::env;
use std::path::Path;

use tutti_os::secret::to_hex;

use super::packet::HEAD;
use super::settings;
use super::sys::Library;
use crate::fabric::Opening;
use crate::fork_safety::kernel_copies_pinned_pages;
use crate::framing::PREFIX;
use crate::memory_monitor::{self, MemoryMonitor};

/// Each of these has a provider mark registered memory `MADV_DONTFORK`.
const FORK_SWITCHES: &[&str] = &["RDMAV_FORK_SAFE", "FI_EFA_FORK_SAFE", "CXI_FORK_SAFE", "IBV_FORK_SAFE"];
const MONITOR: &str = "FI_MR_CACHE_MONITOR";
pub const RXM_OVER_TCP: &str = "tcp;ofi_rxm";
/// The packet for that provider, which makes a system call for each of its buffers that a packet fills.
pub const RXM_PACKET: usize = (64 << 10) + HEAD + PREFIX;

fn set(name: &str, value: &str) {
    // SAFETY: providers take these in no other way. Tutti's threads never read the environment, and programs expect
    // `MPI_Init` to change it.
    unsafe { env::set_var(name, value) };
}

/// Sets a variable unless the user has.
fn suggest(name: &str, value: &str) {
    if env::var_os(name).is_none() {
        set(name, value);
    }
}

/// Sets what some providers read as soon as they are loaded.
pub fn prepare(opening: &Opening<'_>) {
    let &Opening { registry, directory, purpose, provider, place: (place, count), .. } = opening;
    // A probe poses as a job of its own, or PSM would count it among those who share a context.
    let job = directory.identity(directory.me()).job;
    let key = directory.secret(job).derive(&format!("provider key for {purpose:?} {}", to_hex(&job)));
    let uuid = [0..4, 4..6, 6..8, 8..10, 10..16].map(|digits| to_hex(&key[digits])).join("-");
    for name in ["FI_PSM_UUID", "FI_PSM2_UUID", "FI_PSM3_UUID", "FI_OPX_UUID"] {
        set(name, &uuid);
    }
    set("MPI_LOCALRANKID", &place.to_string());
    set("MPI_LOCALNRANKS", &count.to_string());
    // The verbs provider sizes its completion queue by this. Its default of 1,024 is too few for a large job, and too
    // many for a small device.
    suggest("FI_UNIVERSE_SIZE", &directory.job_size().clamp(16, 8192).to_string());
    if provider == Some(RXM_OVER_TCP) {
        // Its 4,096 buffers of 16 KiB would take more memory than these.
        suggest("FI_OFI_RXM_BUFFER_SIZE", &RXM_PACKET.to_string());
        suggest("FI_OFI_RXM_MSG_RX_SIZE", "128");
    }
    // Otherwise PSM would take over the program's signal handlers.
    suggest("IPATH_NO_BACKTRACE", "1");
    if registry.get(&settings::RMA) != "always" && !kernel_copies_pinned_pages() {
        // Only the libraries' own buffers are pinned then, and a child has no use for those.
        FORK_SWITCHES.iter().for_each(|name| suggest(name, "1"));
    }
}

/// How providers learn that memory in their own caches of registrations has been unmapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderMonitor {
    Userfaultfd,
    /// It may be off, patch `mmap`, or fail to start.
    Other,
}

/// Chooses the providers' monitor, unless the user has. Call it before the first `fi_getinfo`.
///
/// libfabric's default patches `mmap`, so it is the last resort: for when Tutti can cache nothing itself, and for
/// `cxi`, which registers every local buffer by itself.
pub fn choose_monitor(library: &Library, provider: Option<&str>, has_own_cache: bool) -> ProviderMonitor {
    // SAFETY: the function only returns a number.
    let major_version = unsafe { (library.version)() } >> 16;
    let is_cxi = provider.is_none_or(|name| name == "cxi");
    if provider == Some("cxi") && Path::new("/dev/kdreg2").exists() {
        suggest(MONITOR, "kdreg2");
    } else if memory_monitor::has_userfaultfd(major_version >= 2) {
        // Before version 2 it asks for more than an ordinary user may have.
        suggest(MONITOR, "userfaultfd");
    } else if has_own_cache && !is_cxi && MemoryMonitor::get().is_some() {
        suggest(MONITOR, "disabled");
    }
    match env::var(MONITOR).as_deref() {
        Ok("userfaultfd") if memory_monitor::has_userfaultfd(major_version >= 2) => {
            ProviderMonitor::Userfaultfd
        }
        _ => ProviderMonitor::Other,
    }
}
