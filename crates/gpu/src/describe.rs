//! Telling programs and people what works.

use crate::detect::{Support, loaded_driver, look_for_drivers, options, support};
use crate::driver::Vendor;

/// Whether buffers may be in `vendor`'s memory. That loads its driver, if it is installed, but does not start it.
pub fn is_supported(vendor: Vendor) -> bool {
    let is_loaded = || look_for_drivers().and(loaded_driver(vendor)).is_some();
    support() == Support::On && (is_loaded() || vendor.load().is_some() && is_loaded())
}

/// The value of `mpi_memory_alloc_kinds`. It has a vendor's kinds if the program has loaded the driver, or if they work
/// and are among those `wanted` or in the setting of that name.
pub fn memory_kinds(wanted: &str) -> String {
    let mut kinds = "mpi,system".to_owned();
    if look_for_drivers().is_none() {
        return kinds;
    }
    let wanted: Vec<_> = wanted.split(',').chain(options().wanted_kinds.split(',')).collect();
    for vendor in Vendor::ALL {
        let name = vendor.kind();
        let is_wanted = wanted
            .iter()
            .any(|kind| kind.split(':').next().is_some_and(|it| it.trim().eq_ignore_ascii_case(name)));
        if (is_wanted || loaded_driver(vendor).is_some()) && is_supported(vendor) {
            kinds += &format!(",{name},{name}:device,{name}:managed,{name}:host");
        }
    }
    kinds
}

/// What one vendor's driver offers on this node.
pub struct Description {
    /// Its version.
    pub version: String,
    /// The name of each device that this process may use.
    pub devices: Vec<String>,
    /// How a long message goes between two ranks on the node.
    pub within_node: &'static str,
    /// How strided types are packed, and where long reductions run.
    pub packing: &'static str,
}

/// Starts `vendor`'s driver, if it is installed, and describes it. The settings must have been read.
pub fn describe(vendor: Vendor) -> Option<Result<Description, String>> {
    let driver = vendor.driver(vendor.load()?);
    Some(driver.and_then(|driver| driver.devices()).map(|(version, devices)| Description {
        version,
        devices,
        within_node: match options().ipc {
            true => "device to device by IPC; from pools, managed memory or strided types, through pinned host buffers",
            false => "through pinned host buffers, since mpi_gpu_ipc is off",
        },
        packing: match vendor == Vendor::Cuda && options().kernels {
            true => "kernels pack strided types and run long reductions",
            false => "2-D copies pack strided types, and reductions run on the host",
        },
    }))
}
