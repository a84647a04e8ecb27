//! The settings of the UCX transport.

use tutti_params::Setting;

/// See the help.
pub static LIBRARY: Setting<String> =
    Setting::text("btl_ucx_library", "", "The UCX to load. By default the loader finds `libucp.so.0`.");

/// See the help.
pub static PROBE_TIMEOUT: Setting<i64> =
    Setting::integer("btl_ucx_probe_timeout", 15, "How many seconds UCX has to find and open the hardware.")
        .range(1, 3600);

/// See the help.
pub static EAGER_LIMIT: Setting<usize> = Setting::size(
    "btl_ucx_eager_limit",
    0,
    "The longest message that is sent over UCX without waiting for its receive. With 0 it is 64 KiB on a card, and \
     240 KiB over TCP.",
)
.range(0, 1 << 30);

/// See the help.
pub static RMA: Setting<&str> = Setting::choice(
    "btl_ucx_rma",
    "auto",
    &["auto", "always", "never"],
    "Whether long messages and one-sided operations use UCX's gets, puts and atomics. With `auto` they do on a card, \
     if that leaves `fork` safe.",
);

/// See the help.
pub static CACHE_SIZE: Setting<usize> = Setting::size(
    "btl_ucx_registration_cache",
    1 << 30,
    "How much of the user's memory may stay registered with UCX between messages. With 0 none does.",
);

/// Open MPI's name, which job scripts carry.
pub static PML: Setting<String> = Setting::text(
    "pml",
    "",
    "With `ucx`, a job prefers UCX to other networks, even without a card. With `^ucx` it uses UCX only if `btl` names \
     it. Open MPI's other values mean nothing.",
);
