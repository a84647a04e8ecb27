//! The GPU drivers of this host, and the path that a message from their memory would take.

use tutti_diagnosis::words::count;
use tutti_gpu::{Description, Support, Vendor};
use tutti_params::Registry;

use super::Item;

pub fn examine(registry: &Registry) -> Vec<Item> {
    let support = tutti_gpu::configure(registry);
    let item = |vendor: Vendor| {
        let Description { version, devices, within_node, packing } = match tutti_gpu::describe(vendor)? {
            Ok(description) => description,
            Err(error) => return Some(Item::new("GPUs", format!("{vendor}'s driver does not start"), error)),
        };
        let value = format!(
            "{vendor} {version}, with {}: {}",
            count(devices.len() as u64, "device"),
            devices.join(", ")
        );
        let why = match support {
            Support::Off => "a device buffer is an error, since mpi_gpu_support is off".into(),
            Support::Unneeded => {
                "none is used, since mpi_assert_memory_alloc_kinds promises host memory".into()
            }
            Support::On => format!(
                "within a host, long messages go {within_node}; between hosts, directly if the fabric reaches device \
                 memory, and otherwise through pinned host buffers; {packing}"
            ),
        };
        Some(Item::new("GPUs", value, why))
    };
    let items: Vec<_> = Vendor::ALL.into_iter().filter_map(item).collect();
    if items.is_empty() {
        vec![Item::new("GPUs", "none", "neither libcuda.so.1 nor libamdhip64.so is installed")]
    } else {
        items
    }
}
