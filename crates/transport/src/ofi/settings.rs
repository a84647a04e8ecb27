//! The settings of the libfabric transport.

use tutti_params::Setting;

/// See the help.
pub static LIBRARY: Setting<String> = Setting::text(
    "btl_ofi_library",
    "",
    "The libfabric to load. By default the loader finds `libfabric.so.1`.",
);

/// See the help.
pub static PROVIDER: Setting<String> = Setting::text(
    "btl_ofi_provider_include",
    "",
    "The libfabric provider to use, such as `verbs;ofi_rxm` or `efa-direct`, even if it drives no hardware.",
)
.aliases(&["mtl_ofi_provider_include", "opal_common_ofi_provider_include"]);

/// See the help.
pub static PROBE_TIMEOUT: Setting<i64> = Setting::integer(
    "btl_ofi_probe_timeout",
    15,
    "How many seconds libfabric has to find and open the hardware.",
)
.range(1, 3600);

/// See the help.
pub static EAGER_LIMIT: Setting<usize> = Setting::size(
    "btl_ofi_eager_limit",
    64 << 10,
    "The longest message that is sent over libfabric without waiting for its receive. Longer ones move by RMA. \
     Unless it is set, software providers have limits of their own.",
)
.range(64, 1 << 30);

/// See the help.
pub static RMA: Setting<&str> = Setting::choice(
    "btl_ofi_rma",
    "auto",
    &["auto", "always", "never"],
    "Whether the user's memory may be registered for RMA. With `auto` it is wherever that leaves `fork` safe.",
);

/// See the help.
pub static NICS: Setting<String> = Setting::text(
    "btl_ofi_nics",
    "",
    "The NICs that libfabric may use, such as `mlx5_0,mlx5_1`, or after `^` those to leave out.",
);

/// See the help.
pub static MOST_NICS: Setting<i64> = Setting::integer(
    "btl_ofi_max_nics",
    4,
    "Over how many NICs a rank may stripe long messages, where NICs outnumber ranks.",
)
.range(1, super::MOST_RAILS as i64);

/// See the help.
pub static CACHE_SIZE: Setting<usize> = Setting::size(
    "btl_ofi_registration_cache",
    1 << 30,
    "How much of the user's memory may stay registered between messages. With 0 none does.",
);

/// See the help.
pub static PACKET_SIZE: Setting<usize> = Setting::size(
    "btl_ofi_packet_size",
    16 << 10,
    "The longest packet of an eager message, within the provider's limit. Unless it is set, it suits the provider.",
)
.range(1 << 10, 256 << 10);

/// See the help.
pub static WAIT_OBJECT: Setting<bool> = Setting::flag(
    "btl_ofi_wait_object",
    true,
    "Whether the provider wakes a rank that sleeps or computes, if it can. Otherwise a timer does.",
);

/// See the help.
pub static DEVICE_MEMORY: Setting<&str> = Setting::choice(
    "btl_ofi_device_memory",
    "auto",
    &["auto", "always", "never"],
    "Whether to ask the provider for RMA on GPU memory. With `auto` Tutti does if CUDA or HIP is loaded at the start.",
);
