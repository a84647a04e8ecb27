//! Tutti's access to CUDA and HIP memory. It links no driver, and uses one only once the program has loaded it.
//!
//! | To | Read |
//! |---|---|
//! | notice a driver, and ask it about an address | `loader`, `detect` |
//! | call it | `driver`, then `cuda` or `hip` |
//! | copy between a device and the host | `device`, `items`, `pipeline` |
//! | pack and reduce on the device | `packing`, `reduction`, `kernels` |
//! | copy from another process's device memory | `ipc` |
//!
//! A copy that fails leaves a message half delivered, so it ends the process. What has another way falls back to that.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod cuda;
mod declarations;
mod describe;
mod detect;
mod device;
mod driver;
mod hip;
pub mod ipc;
mod items;
mod kernels;
pub mod loader;
mod packing;
mod pipeline;
mod reduction;

pub use describe::{Description, describe, is_supported, memory_kinds};
pub use detect::{Support, configure, is_active, is_host_only, is_likely, locate, look_for_drivers, refusal};
pub use device::{Place, Room};
pub use driver::Vendor;
pub use items::Items;
pub use pipeline::{ReadAhead, WriteBehind};
pub use reduction::Reduction;
use tutti_params::{Setting, Spec};

/// See the help.
pub static SUPPORT: Setting<bool> = Setting::flag(
    "mpi_gpu_support",
    true,
    "Whether buffers may be in CUDA or HIP memory. If not, passing such a buffer is an error.",
)
.aliases(&["mpi_cuda_support", "opal_cuda_support"]);

/// See the help.
pub static ASSERTED_KINDS: Setting<String> = Setting::text(
    "mpi_assert_memory_alloc_kinds",
    "",
    "A promise that every buffer is of these kinds. With `system` or `mpi,system`, no driver is ever asked about one.",
);

/// See the help.
pub static WANTED_KINDS: Setting<String> = Setting::text(
    "mpi_memory_alloc_kinds",
    "",
    "The kinds of memory that the program will use, such as `cuda:device`. Those that work are reported under the info \
     key of the same name, even before the program has loaded its driver.",
);

static IPC: Setting<bool> = Setting::flag(
    "mpi_gpu_ipc",
    true,
    "Whether long messages between ranks on one node may go straight from device to device.",
)
.aliases(&["btl_smcuda_use_cuda_ipc"]);

static KERNELS: Setting<bool> =
    Setting::flag("mpi_gpu_kernels", true, "Whether CUDA kernels may pack and reduce device memory.");

static CHUNK_SIZE: Setting<usize> = Setting::size(
    "mpi_gpu_chunk_size",
    1 << 20,
    "The size of each pinned host buffer through which device memory is sent and received.",
)
.range(4 << 10, 1 << 30);

/// See the help.
pub static REDUCE_FROM: Setting<usize> = Setting::size(
    "mpi_gpu_reduce_from",
    256 << 10,
    "The shortest reduction that runs on the devices, if every rank's buffers are there.",
);

/// The settings of this crate.
pub static SETTINGS: &[&Spec] = &[
    SUPPORT.spec(),
    ASSERTED_KINDS.spec(),
    WANTED_KINDS.spec(),
    IPC.spec(),
    KERNELS.spec(),
    CHUNK_SIZE.spec(),
    REDUCE_FROM.spec(),
];

/// Tells the user that a quicker way has been given up.
fn notice(text: std::fmt::Arguments<'_>) {
    eprintln!("tutti: {text}");
}
