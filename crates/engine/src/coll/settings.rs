//! The settings of the collectives. All ranks of a communicator must have the same.

use tutti_params::{Registry, Setting, Spec};

use super::choice::Kind;

macro_rules! algorithms {
    ($($variant:ident $name:literal,)*) => {
        /// The name of an algorithm. Each collective has a few of them. Of two that cost the same, the first is chosen.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Algorithm {
            $($variant,)*
        }

        impl Algorithm {
            const ALL: &[Self] = &[$(Self::$variant,)*];
            pub const COUNT: usize = Self::ALL.len();

            #[inline(always)]
            pub fn numbered(number: usize) -> Self {
                Self::ALL.get(number).copied().unwrap_or(Self::Flat)
            }

            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }
        }
    };
}

algorithms! {
    Flat "flat",
    Binomial "binomial",
    Bruck "bruck",
    Chain "chain",
    Dissemination "dissemination",
    Doubling "doubling",
    Halving "halving",
    Pairwise "pairwise",
    Ring "ring",
    Shared "shared",
    Levels "levels",
    Lanes "lanes",
    Striped "striped",
}

macro_rules! choices {
    ($($kind:ident $setting:ident $collective:literal $calls:literal $($name:literal)|*,)*) => {
        $(static $setting: Setting<&str> = Setting::choice(
            concat!("coll_", $collective, "_algorithm"),
            "auto",
            &["auto", $($name,)* "shared", "levels"],
            concat!("The algorithm of ", $calls, ". `auto` takes the one whose estimated cost is least."),
        );)*

        /// The settings of the collectives.
        pub static SETTINGS: &[&Spec] =
            &[$($setting.spec(),)* FLAT_LIMIT.spec(), MAX_RADIX.spec(), PIECE_SIZE.spec(), NODE_AWARE.spec(), REPRODUCIBLE.spec()];

        fn forced(registry: &Registry) -> [Option<Algorithm>; Kind::WITH_CHOICE.len()] {
            let named = |name: &str| Algorithm::ALL.iter().copied().find(|algorithm| algorithm.name() == name);
            let mut forced = [None; Kind::WITH_CHOICE.len()];
            $(forced[Kind::$kind as usize] = named(registry.get(&$setting));)*
            forced
        }
    };
}

choices! {
    Allgather ALLGATHER "allgather" "MPI_Allgather and MPI_Allgatherv" "flat" | "bruck" | "ring" | "lanes" | "striped",
    Allreduce ALLREDUCE "allreduce" "MPI_Allreduce" "flat" | "binomial" | "doubling" | "halving" | "pairwise" | "lanes",
    Alltoall ALLTOALL "alltoall" "MPI_Alltoall, and but for `bruck` of its v and w forms" "flat" | "bruck" | "pairwise",
    Barrier BARRIER "barrier" "MPI_Barrier" "flat" | "dissemination",
    Bcast BCAST "bcast" "MPI_Bcast" "flat" | "binomial" | "ring" | "chain" | "lanes",
    Gather GATHER "gather" "MPI_Gather, and but for `binomial` of MPI_Gatherv" "flat" | "binomial",
    Reduce REDUCE "reduce" "MPI_Reduce" "flat" | "binomial" | "pairwise" | "halving" | "lanes",
    ReduceScatter REDUCE_SCATTER "reduce_scatter" "MPI_Reduce_scatter and its block form"
        "binomial" | "pairwise" | "halving" | "lanes" | "striped",
    Scan SCAN "scan" "MPI_Scan and MPI_Exscan" "doubling" | "chain" | "binomial",
    Scatter SCATTER "scatter" "MPI_Scatter, and but for `binomial` of MPI_Scatterv" "flat" | "binomial",
}

static FLAT_LIMIT: Setting<i64> = Setting::integer(
    "coll_flat_limit",
    16,
    "The most ranks on one node that work as one team. More are split in groups.",
)
.range(2, 1 << 20);

static MAX_RADIX: Setting<i64> = Setting::integer(
    "coll_max_radix",
    64,
    "The highest radix of trees, and of other algorithms that take `log p` rounds. Radices are powers of two.",
)
.range(2, 64);

static PIECE_SIZE: Setting<usize> = Setting::size(
    "coll_piece_size",
    256 << 10,
    "Long reductions work in pieces of this size, to stay in the cache.",
)
.range(1, 1 << 30);

static NODE_AWARE: Setting<bool> = Setting::flag(
    "coll_node_aware",
    true,
    "Whether collectives that span nodes combine within each node first.",
);

static REPRODUCIBLE: Setting<bool> = Setting::flag(
    "coll_reproducible",
    false,
    "Whether a reduction gives the same bits wherever its ranks are placed. It is then slower.",
);

/// The values of the settings.
pub struct Tuning {
    /// By [`Kind`].
    pub forced: [Option<Algorithm>; Kind::WITH_CHOICE.len()],
    pub flat_limit: usize,
    /// The highest radix, as a power of two.
    pub radix_bits: u8,
    pub piece: usize,
    pub node_aware: bool,
    pub reproducible: bool,
}

impl Tuning {
    pub fn read(registry: &Registry) -> Self {
        Self {
            forced: forced(registry),
            flat_limit: registry.get(&FLAT_LIMIT) as usize,
            radix_bits: registry.get(&MAX_RADIX).ilog2() as u8,
            piece: registry.get(&PIECE_SIZE),
            node_aware: registry.get(&NODE_AWARE),
            reproducible: registry.get(&REPRODUCIBLE),
        }
    }
}
