//! Loading libfabric in an environment that suits the job, and choosing a provider.

use std::ffi::CString;
use std::ptr::{null, null_mut};
use std::{env, fs};

use tutti_os::secret::to_hex;
use tutti_params::Registry;

use super::settings;
use super::sys::{self, Info, Library, text};
use crate::fabric::Purpose;
use crate::{Directory, Error, PeerId, Result};

/// The newest version of the programming interface that Tutti is written for.
const API: u32 = 1 << 16 | 18;
/// Providers that Tutti's own transports outdo.
const SOFTWARE: &[&str] = &["tcp", "udp", "net", "sockets", "shm", "sm2", "lnx"];
/// Each of these has libfabric mark registered memory `MADV_DONTFORK`, which hides it from a child.
const FORK_SWITCHES: &[&str] = &["RDMAV_FORK_SAFE", "FI_EFA_FORK_SAFE", "CXI_FORK_SAFE", "IBV_FORK_SAFE"];

/// Whether a fabric card shows in `/dev` or `/sys`.
pub fn has_card() -> bool {
    let names = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let is_card =
        |name: &str| ["infiniband", "hfi1", "ipath", "cxi", "kgni"].iter().any(|it| name.starts_with(it));
    names("/sys/class/infiniband").next().is_some()
        || names("/dev").any(|name| is_card(&name.to_string_lossy()))
}

/// Whether a kernel of this release gives a child its own copy of pinned pages, as Linux does from 5.12.
fn copies_pinned_pages(release: &str) -> bool {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(5), Some(12))
}

/// Tells providers what they read from the environment. Returns whether the user's memory may be registered.
fn prepare_environment(registry: &Registry, directory: &Directory, purpose: Purpose) -> bool {
    // SAFETY: providers take these in no other way. Tutti's threads never read the environment, and programs
    // expect `MPI_Init` to change it.
    let set = |name: &str, value: &str| unsafe { env::set_var(name, value) };
    let suggest = |name: &str, value: &str| _ = env::var_os(name).is_none().then(|| set(name, value));
    let (me, job) = (directory.me(), directory.identity(directory.me()).job);
    let key = directory.secret(job).derive(&format!("provider key for {purpose:?} {}", to_hex(&job)));
    let uuid = [0..4, 4..6, 6..8, 8..10, 10..16].map(|digits| to_hex(&key[digits])).join("-");
    for name in ["FI_PSM_UUID", "FI_PSM2_UUID", "FI_PSM3_UUID", "FI_OPX_UUID"] {
        set(name, &uuid);
    }
    let (place, count) = match purpose {
        Purpose::Probe => (0, 1),
        Purpose::Job => {
            ((0..me.0).filter(|&rank| directory.is_nearby(PeerId(rank))).count(), directory.ranks_on_node())
        }
    };
    set("MPI_LOCALRANKID", &place.to_string());
    set("MPI_LOCALNRANKS", &count.to_string());
    // The verbs provider sizes its completion queue by this. Its default of 1,024 is too few for a large job, and too
    // many for a small device.
    suggest("FI_UNIVERSE_SIZE", &directory.job_size().clamp(16, 8192).to_string());
    // Otherwise providers would patch `mmap`, and take over the program's signal handlers.
    suggest("FI_MR_CACHE_MONITOR", "userfaultfd");
    suggest("IPATH_NO_BACKTRACE", "1");

    let kernel_copies = copies_pinned_pages(&rustix::system::uname().release().to_string_lossy());
    let is_safe = kernel_copies && FORK_SWITCHES.iter().all(|name| env::var_os(name).is_none());
    let may_register = match registry.get(&settings::RMA) {
        "auto" => is_safe,
        choice => choice == "always",
    };
    if !kernel_copies && !may_register {
        // Only the libraries' own buffers are pinned now, and a child has no use for those.
        FORK_SWITCHES.iter().for_each(|name| suggest(name, "1"));
    }
    may_register
}

/// A provider that has what Tutti needs.
pub struct Provider {
    pub(super) library: Library,
    pub(super) info: *mut Info,
    pub(super) may_register: bool,
}

impl Provider {
    /// Loads libfabric, and takes the first provider that it offers, or unless `any`, the first that drives hardware.
    pub fn find(
        registry: &Registry,
        directory: &Directory,
        any: bool,
        purpose: Purpose,
    ) -> Result<Option<Self>> {
        let may_register = prepare_environment(registry, directory, purpose);
        let path = Some(registry.get(&settings::LIBRARY)).filter(|path| !path.is_empty());
        let library = Library::load(path.as_deref().unwrap_or("libfabric.so.1"))?;
        let named = CString::new(registry.get(&settings::PROVIDER)).unwrap_or_default();
        let spans_nodes = directory.ranks_on_node() < directory.job_size();
        // SAFETY: an empty `fi_info` has all of its parts, and owns the name given to it. A list from
        // `fi_getinfo` is valid until it is freed, and what is kept is a copy.
        unsafe {
            let hints = (library.dupinfo)(null())
                .as_mut()
                .ok_or_else(|| library.error("fi_allocinfo", libc::ENOMEM))?;
            hints.caps = sys::MSG | sys::SEND | sys::RECV | sys::RMA | sys::READ | sys::REMOTE_READ;
            hints.caps |= if spans_nodes { sys::REMOTE_COMM } else { 0 };
            hints.mode = sys::CONTEXT | sys::CONTEXT2;
            (*hints.ep).kind = sys::EP_RDM;
            let domain = &mut *hints.domain;
            (domain.threading, domain.resource_mgmt) = (sys::THREAD_DOMAIN, sys::RM_ENABLED);
            domain.mr_mode =
                sys::MR_LOCAL | sys::MR_VIRT_ADDR | sys::MR_ALLOCATED | sys::MR_PROV_KEY | sys::MR_ENDPOINT;
            if !named.is_empty() {
                (*hints.fabric).prov_name = libc::strdup(named.as_ptr());
            }
            let mut list = null_mut();
            let result = (library.getinfo)(API.min((library.version)()), null(), null(), 0, hints, &mut list);
            (library.freeinfo)(hints);
            if result == -libc::ENODATA {
                return Ok(None);
            }
            library.check("fi_getinfo", result)?;

            let is_hardware = |info: &Info| {
                let name = text((*info.fabric).prov_name);
                let core = name.split(';').next().unwrap_or_default();
                // psm3 also runs over sockets.
                !SOFTWARE.contains(&core) && (core != "psm3" || has_card())
            };
            let is_loopback = |info: &Info| text((*info.domain).name) == "lo";
            let offered = std::iter::successors(list.as_ref(), |info| info.next.as_ref());
            let best = offered
                .filter(|info| any || !named.is_empty() || is_hardware(info))
                .min_by_key(|info| (!is_hardware(info), is_loopback(info) == spans_nodes));
            let info = best.map_or(null_mut(), |info| (library.dupinfo)(info));
            (library.freeinfo)(list);
            Ok((!info.is_null()).then(|| Self { library, info, may_register }))
        }
    }

    /// Why [`Provider::find`] gave none.
    pub fn absence(registry: &Registry) -> Error {
        let limits = [
            ("FI_PROVIDER", env::var("FI_PROVIDER").unwrap_or_default()),
            ("btl_ofi_provider_include", registry.get(&settings::PROVIDER)),
        ];
        let limits = limits
            .map(|(name, value)| if value.is_empty() { value } else { format!(", given {name}={value}") });
        Error(format!(
            "it has no provider with reliable datagrams and RMA that suits this job{}",
            limits.concat()
        ))
    }

    /// Its name, such as `verbs;ofi_rxm`.
    pub fn name(&self) -> String {
        // SAFETY: the description is this value's own.
        unsafe { text((*(*self.info).fabric).prov_name) }
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        // SAFETY: objects that were opened from it keep copies.
        unsafe { (self.library.freeinfo)(self.info) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_newer_kernels_fork_pinned_pages_safely() {
        let releases = ["4.18.0-553.el8_10.x86_64", "5.4.0", "5.12.0-rc1", "6.1", "odd"];
        assert_eq!(releases.map(super::copies_pinned_pages), [false, false, true, true, false]);
    }
}
