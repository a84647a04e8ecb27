//! The settings of the engine.

use tutti_params::{Setting, Spec};

/// The settings of this crate, but for those of the collectives.
pub static SETTINGS: &[&Spec] = &[
    UNEXPECTED_BUDGET.spec(),
    BUDGET_PATIENCE.spec(),
    UNCACHED_FROM.spec(),
    YIELD_WHEN_IDLE.spec(),
    SPIN_TIME.spec(),
    YIELD_TIME.spec(),
    WAKE_PEER_TIME.spec(),
];

pub(crate) static UNEXPECTED_BUDGET: Setting<usize> = Setting::size(
    "pml_unexpected_budget",
    64 << 20,
    "How much a rank keeps of messages that have no receive yet, before senders must wait.",
)
.range(4096, usize::MAX);

pub(crate) static BUDGET_PATIENCE: Setting<i64> = Setting::integer(
    "pml_unexpected_patience_ms",
    500,
    "How long a rank whose budget is spent waits in MPI with nothing to do, before it lets the budget grow by half. \
     A rank that polls or has other traffic first waits ten times as long.",
)
.range(0, 3_600_000);

pub(crate) static UNCACHED_FROM: Setting<usize> = Setting::size(
    "pml_uncached_receive_size",
    8 << 20,
    "A message of at least this length is copied into its buffer past the caches, which it would only flush.",
);

pub(crate) static YIELD_WHEN_IDLE: Setting<bool> = Setting::flag(
    "mpi_yield_when_idle",
    false,
    "Never spin while waiting. Ranks that outnumber their cores, or have a CPU quota below them, never do anyway.",
);

pub(crate) static SPIN_TIME: Setting<i64> = Setting::integer(
    "mpi_wait_spin_us",
    20,
    "How long a waiting rank spins before it starts to yield its core.",
)
.range(0, 3_600_000_000);

pub(crate) static YIELD_TIME: Setting<i64> =
    Setting::integer("mpi_wait_yield_us", 4000, "How long a waiting rank yields before it sleeps. On a fabric, with a core for each rank, the default is 20000.")
        .range(0, 3_600_000_000);

pub(crate) static WAKE_PEER_TIME: Setting<i64> = Setting::integer(
    "mpi_wait_wake_peer_us",
    50,
    "How long a rank waits for a peer that is computing before it wakes that peer's progress thread.",
)
.range(1, 3_600_000_000)
.aliases(&["mpi_wait_prod_us"]);
