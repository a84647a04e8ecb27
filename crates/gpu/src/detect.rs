//! Which drivers the program has loaded, and what they say about an address.

use std::sync::OnceLock;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

use tutti_params::Registry;

use crate::device::{Device, Place};
use crate::driver::{Driver, Library, Vendor};
use crate::{ASSERTED_KINDS, CHUNK_SIZE, IPC, KERNELS, SUPPORT, WANTED_KINDS, loader, notice};

/// What becomes of a buffer on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It works.
    On,
    /// It is an error.
    Off,
    /// The user has promised that there is none.
    Unneeded,
}

pub(crate) struct Options {
    pub support: Support,
    pub wanted_kinds: String,
    pub ipc: bool,
    pub kernels: bool,
    pub chunk: usize,
}

static OPTIONS: OnceLock<Options> = OnceLock::new();
/// By vendor. It is `None` for a library that lacks a function.
static DRIVERS: [OnceLock<Option<Box<dyn Driver>>>; 2] = [const { OnceLock::new() }; _];
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);
/// The loader's count when its objects were last looked through.
static SEEN: AtomicU64 = AtomicU64::new(0);

/// Whether a list of memory allocation kinds has only those that the processor can reach.
pub fn is_host_only(kinds: &str) -> bool {
    let is_host = |kind: &str| {
        let kind = kind.trim().to_ascii_lowercase();
        matches!(kind.split(':').next(), Some("system" | "mpi")) || kind.ends_with(":host")
    };
    kinds.split(',').all(is_host)
}

/// Reads the settings. Only the first call counts, and until then no driver is looked for.
pub fn configure(registry: &Registry) -> Support {
    let read = || {
        loader::find_count();
        Options {
            support: match registry.get(&SUPPORT) {
                _ if is_host_only(&registry.get(&ASSERTED_KINDS)) => Support::Unneeded,
                true => Support::On,
                false => Support::Off,
            },
            wanted_kinds: registry.get(&WANTED_KINDS),
            ipc: registry.get(&IPC),
            kernels: registry.get(&KERNELS),
            chunk: registry.get(&CHUNK_SIZE).next_multiple_of(64),
        }
    };
    OPTIONS.get_or_init(read).support
}

pub(crate) fn options() -> &'static Options {
    OPTIONS.get().expect("no driver is used before the settings are read")
}

pub(crate) fn support() -> Support {
    OPTIONS.get().map_or(Support::Unneeded, |options| options.support)
}

/// Looks for drivers, if anything has been loaded since the last time. Returns the loader's count that is now dealt
/// with, unless the settings have yet to be read.
pub fn look_for_drivers() -> Option<u64> {
    let (options, loads) = (OPTIONS.get()?, loader::exact_count());
    if options.support != Support::Unneeded && SEEN.load(Acquire) != loads {
        for path in loader::paths() {
            let Some(vendor) = Vendor::of_library(&path) else { continue };
            let adopt = || {
                let driver = vendor.driver(Library::loaded(&path)?);
                let complain =
                    |error: &_| notice(format_args!("{path:?} cannot be used for GPU buffers: {error}"));
                driver.inspect_err(complain).ok()
            };
            if DRIVERS[vendor as usize].get_or_init(adopt).is_some() {
                tutti_datatype::withhold_direct_spans();
                IS_ACTIVE.store(true, Relaxed);
            }
        }
        SEEN.store(loads, Release);
    }
    Some(loads)
}

/// Whether a driver has been found, so that a buffer may be on a device.
#[inline(always)]
pub fn is_active() -> bool {
    IS_ACTIVE.load(Relaxed)
}

/// Whether this process may well come to use a GPU.
pub fn is_likely() -> bool {
    look_for_drivers();
    let has_device = || {
        ["/dev/nvidiactl", "/dev/kfd", "/dev/dxg"].iter().any(|path| std::fs::exists(path).unwrap_or(false))
    };
    let is_wanted = || !options().wanted_kinds.is_empty() && !is_host_only(&options().wanted_kinds);
    support() == Support::On && (is_active() || is_wanted() || has_device())
}

pub(crate) fn loaded_driver(vendor: Vendor) -> Option<&'static dyn Driver> {
    DRIVERS[vendor as usize].get()?.as_deref()
}

fn drivers() -> impl Iterator<Item = &'static dyn Driver> {
    Vendor::ALL.into_iter().filter_map(loaded_driver)
}

/// Where `address` is, unless the processor may use it freely. Pinned memory is the host's, and managed memory is not.
#[inline]
pub fn locate(address: *const u8) -> Option<Place> {
    #[inline(never)]
    fn ask(address: *const u8) -> Option<Place> {
        let found = drivers().find_map(|driver| Some((driver, driver.locate(address)?)));
        found.map(|(driver, memory)| Device::place_of(driver, memory))
    }

    if is_active() && support() == Support::On { ask(address) } else { None }
}

/// Why `address` may not be passed to MPI, if it is on a device although support is off.
#[inline]
pub fn refusal(address: *const u8) -> Option<String> {
    if !is_active() || support() != Support::Off {
        return None;
    }
    // The processor can reach managed memory.
    let driver = drivers().find(|driver| driver.locate(address).is_some_and(|memory| !memory.is_managed))?;
    Some(format!(
        "is in {} device memory, but GPU support is turned off by {}",
        driver.vendor(),
        SUPPORT.name()
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_kinds_that_the_processor_reaches_are_host_only() {
        let verdicts = ["system", "mpi:alloc_mem, System,cuda:host", "system,cuda", "rocm:managed", ""]
            .map(super::is_host_only);
        assert_eq!(verdicts, [true, true, false, false, false]);
    }
}
