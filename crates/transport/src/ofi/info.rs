//! Asking libfabric what it offers.

use std::ffi::{CString, c_int};
use std::ptr::{NonNull, null, null_mut};

use super::sys::{self, Info, Library, text};
use crate::Result;

/// The newest version of the programming interface that Tutti is written for.
const API: u32 = 1 << 16 | 18;

/// What to ask for.
#[derive(Clone, Debug)]
pub struct Hints {
    /// Empty for any.
    pub provider: String,
    pub caps: u64,
    /// The duties that Tutti is willing to take on.
    pub mr_mode: c_int,
}

/// What the provider says of an offer's link.
#[derive(Clone, Debug, Default)]
pub struct Link {
    pub is_down: bool,
    /// In bits a second, or 0 if it is unknown.
    pub speed: usize,
    pub is_ethernet: bool,
    pub pci_address: Option<String>,
}

/// One way to open an endpoint: an `fi_info`, and what it says.
pub struct Offer {
    pub library: Library,
    info: NonNull<Info>,
    /// Such as `verbs;ofi_rxm`.
    pub provider: String,
    /// For most providers this names the subnet.
    pub fabric: String,
    pub domain: String,
    /// The kernel's name for the NIC, or else the domain's.
    pub nic: String,
    pub link: Link,
    pub address_format: u32,
    pub caps: u64,
    pub mr_mode: c_int,
    /// How many registrations suit it best, or 0 if it does not say.
    pub regions: usize,
}

impl Offer {
    /// Copies `info`.
    ///
    /// # Safety
    /// It must be a valid entry of a list from `fi_getinfo`.
    unsafe fn new(library: &Library, info: &Info) -> Option<Self> {
        // SAFETY: such an entry has all of its attributes, except that the NIC or any part of that may be null.
        unsafe {
            let (fabric, domain, nic) = (&*info.fabric_attr, &*info.domain_attr, info.nic.as_ref());
            let device = nic.and_then(|nic| nic.device_attr.as_ref()).map(|device| text(device.name));
            let bus = nic.and_then(|nic| nic.bus_attr.as_ref()).filter(|bus| bus.bus_type == sys::BUS_PCI);
            let pci_address = bus.map(|sys::BusAttr { attr: at, .. }| {
                format!("{:04x}:{:02x}:{:02x}.{:x}", at.domain_id, at.bus_id, at.device_id, at.function_id)
            });
            let link = nic.and_then(|nic| nic.link_attr.as_ref());
            Some(Self {
                library: *library,
                info: NonNull::new((library.dupinfo)(info))?,
                provider: text(fabric.prov_name),
                fabric: text(fabric.name),
                domain: text(domain.name),
                nic: device.filter(|name| !name.is_empty()).unwrap_or_else(|| text(domain.name)),
                link: Link {
                    is_down: link.is_some_and(|link| link.state == sys::LINK_DOWN),
                    speed: link.map_or(0, |link| link.speed),
                    is_ethernet: link.is_some_and(|link| text(link.network_type) == "Ethernet"),
                    pci_address,
                },
                address_format: info.addr_format,
                caps: info.caps,
                mr_mode: domain.mr_mode,
                regions: domain.mr_cnt,
            })
        }
    }

    /// All that libfabric offers for `hints`, in its own order of preference.
    pub fn list(library: &Library, wanted: &Hints) -> Result<Vec<Self>> {
        let provider = CString::new(&*wanted.provider).unwrap_or_default();
        // SAFETY: an empty `fi_info` has all of its parts, and owns the name given to it. A list from `fi_getinfo` is
        // valid until it is freed, and what is kept is a copy.
        unsafe {
            let hints = (library.dupinfo)(null())
                .as_mut()
                .ok_or_else(|| library.error("fi_allocinfo", libc::ENOMEM))?;
            (hints.caps, hints.mode) = (wanted.caps, sys::CONTEXT | sys::CONTEXT2);
            (*hints.ep_attr).r#type = sys::EP_RDM;
            let domain = &mut *hints.domain_attr;
            (domain.threading, domain.data_progress) = (sys::THREAD_DOMAIN, sys::PROGRESS_MANUAL);
            (domain.resource_mgmt, domain.mr_mode) = (sys::RM_ENABLED, wanted.mr_mode);
            if !provider.is_empty() {
                (*hints.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
            }
            let mut list = null_mut();
            let result = (library.getinfo)(API.min((library.version)()), null(), null(), 0, hints, &mut list);
            (library.freeinfo)(hints);
            if result == -libc::ENODATA {
                return Ok(Vec::new());
            }
            library.check("fi_getinfo", result)?;
            let entries = std::iter::successors(list.as_ref(), |info| info.next.as_ref());
            let offers = entries.filter_map(|info| Self::new(library, info)).collect();
            (library.freeinfo)(list);
            Ok(offers)
        }
    }

    pub fn raw(&self) -> *mut Info {
        self.info.as_ptr()
    }

    /// The provider beneath any layers, such as `verbs`.
    pub fn core(&self) -> &str {
        self.provider.split(';').next().unwrap_or_default()
    }

    /// The provider's name, or for EFA that of the one of its two fabrics, which cannot talk to each other.
    pub fn title(&self) -> &str {
        if self.fabric == "efa-direct" { &self.fabric } else { &self.provider }
    }

    /// Whether it is the same provider on the same NIC and network.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.provider, &self.fabric, &self.domain, self.address_format)
            == (&other.provider, &other.fabric, &other.domain, other.address_format)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // SAFETY: it is this value's own, and objects that were opened from it keep copies.
        unsafe { (self.library.freeinfo)(self.raw()) }
    }
}
