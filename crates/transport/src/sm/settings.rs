//! The settings of the shared-memory transport.

use tutti_params::Setting;

use super::segment::{LARGEST_POOL, LARGEST_RING};

/// See the help.
pub static EAGER_LIMIT: Setting<usize> = Setting::size(
    "btl_sm_eager_limit",
    128 << 10,
    "The longest message that is copied through shared memory without waiting for its receive.",
)
.range(64, 1 << 30)
.aliases(&["btl_vader_eager_limit"]);

/// See the help.
pub static POOL_SIZE: Setting<usize> = Setting::size(
    "btl_sm_pool_size",
    0,
    "The shared memory that each rank has for payloads in flight. 0 chooses by the number of ranks on the node.",
)
.range(0, LARGEST_POOL);

/// See the help.
pub static RING_SIZE: Setting<usize> = Setting::size(
    "btl_sm_ring_size",
    0,
    "The ring from one rank to another, at 128 bytes a frame. 0 chooses by the number of ranks on the node.",
)
.range(0, LARGEST_RING);

/// See the help.
pub static INBOX_RANKS: Setting<i64> = Setting::integer(
    "btl_sm_inbox_ranks",
    64,
    "On a node with more ranks than this, pairs that talk seldom have no rings, and use one inbox for each rank.",
)
.range(1, 1 << 30);

/// See the help.
pub static RING_AFTER: Setting<i64> = Setting::integer(
    "btl_sm_ring_after",
    8,
    "There, a pair gets rings once one has sent the other this many of up to 512 frames in a row, or any over 4 KiB.",
)
.range(0, 255);

/// See the help.
pub static SINGLE_COPY: Setting<&str> = Setting::choice(
    "btl_sm_single_copy_mechanism",
    "cma",
    &["cma", "none", "emulated", "xpmem", "knem"],
    "Whether long messages may be copied straight between processes (`cma`). \
     `emulated` means `none`; `xpmem` and `knem` mean `cma`.",
)
.aliases(&["btl_vader_single_copy_mechanism", "smsc"]);

/// See the help.
pub static REPLY_IN_PLACE: Setting<bool> = Setting::flag(
    "btl_sm_reply_in_place",
    true,
    "Whether a payload may be written in the buffer from which one of its receiver's was just read.",
);

/// See the help.
pub static STRING_COPY: Setting<&str> = Setting::choice(
    "btl_sm_string_copy",
    "auto",
    &["auto", "always", "never"],
    "Whether payloads are written to shared memory with `rep movsb`. `auto` means on AMD's processors from Zen 5.",
);

/// See the help.
pub static STREAMING: Setting<&str> = Setting::choice(
    "btl_sm_streaming",
    "auto",
    &["auto", "always", "never"],
    "Whether long payloads are written past the caches, which pays between cores that share none. \
     `auto` times both ways now and then, unless `rep movsb` is in use.",
);
