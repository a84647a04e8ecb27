//! The settings of the TCP transport.

use tutti_params::{Registry, Setting};

/// See the help.
pub static IF_INCLUDE: Setting<String> = Setting::text(
    "btl_tcp_if_include",
    "",
    "The only interfaces that TCP may use: names such as `eth0`, or networks such as `10.1.0.0/16`.",
);

/// See the help.
pub static IF_EXCLUDE: Setting<String> =
    Setting::text("btl_tcp_if_exclude", "", "Interfaces that TCP must not use, by name or network.");

/// See the help.
pub static PORT_MIN: Setting<i64> = Setting::integer(
    "btl_tcp_port_min_v4",
    0,
    "The first port on which ranks may listen. With 0 the kernel chooses.",
)
.range(0, 65535)
.aliases(&["btl_tcp_port_min_v6"]);

/// See the help.
pub static PORT_RANGE: Setting<i64> = Setting::integer(
    "btl_tcp_port_range_v4",
    65535,
    "How many ports, from the first, ranks may listen on. Each rank on a host needs its own.",
)
.range(1, 65535)
.aliases(&["btl_tcp_port_range_v6"]);

/// A message that has left cannot be cancelled, and programs written for MPICH count on cancelling one of 256 KiB.
pub static EAGER_LIMIT: Setting<usize> = Setting::size(
    "btl_tcp_eager_limit",
    240 << 10,
    "The longest message that is sent over TCP without waiting for its receive. Unless it is set, a blocking send's \
     limit is 512 KiB.",
)
.range(64, 1 << 30);

/// The eager limits of blocking and of nonblocking sends. Up to the first, a rendezvous adds a sixth or more.
pub(super) fn eager_limits(registry: &Registry) -> (usize, usize) {
    (registry.get_or(&EAGER_LIMIT, 512 << 10), registry.get(&EAGER_LIMIT))
}

/// See the help.
pub static TIMEOUT: Setting<i64> = Setting::integer(
    "btl_tcp_timeout",
    30,
    "Within how many seconds a dead host or a cut link ends the job.",
)
.range(3, 86_400);

/// See the help.
pub static CONGESTION: Setting<String> = Setting::text(
    "btl_tcp_congestion",
    "",
    "The congestion control to ask the kernel for. By default it is the system's, and `reno` within a host.",
);

/// How long a peer may be silent. The rest of [`TIMEOUT`] is for noticing, and for ending the job.
pub(crate) fn patience(registry: &tutti_params::Registry) -> std::time::Duration {
    std::time::Duration::from_secs(registry.get(&TIMEOUT) as u64) * 2 / 3
}
