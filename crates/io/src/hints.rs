//! The settings and hints that steer file access. None changes what a program reads or writes.

use tutti_params::{Registry, Setting, Spec};

use crate::domains;
use crate::filesystem::{Filesystem, Kind};

/// The keys and values of an info object.
pub type Info = [(String, String)];

const LARGEST_BUFFER: usize = 1 << 30;

static FILESYSTEM: Setting<&str> = Setting::choice(
    "io_filesystem",
    "auto",
    &["auto", "local", "nfs", "parallel"],
    "Whose caching and locking rules files are accessed by. `nfs` is safe on any file system whose locks all nodes see.",
);
static WINDOW: Setting<usize> = Setting::size(
    "io_collective_buffer_size",
    0,
    "Bytes that an aggregator gathers at a time; 0 suits the file system.",
)
.range(0, LARGEST_BUFFER)
.aliases(&["io_ompio_bytes_per_agg"]);
static AGGREGATORS: Setting<i64> = Setting::integer(
    "io_aggregators",
    0,
    "Ranks that access the file in a collective call; 0 is one for each node.",
)
.aliases(&["io_ompio_num_aggregators"]);
static SIEVE: Setting<usize> = Setting::size(
    "io_sieve_buffer_size",
    512 << 10,
    "The most bytes that one access spans to serve many small pieces.",
)
.range(1, LARGEST_BUFFER);

/// The settings of this crate.
pub static SETTINGS: &[&Spec] = &[FILESYSTEM.spec(), WINDOW.spec(), AGGREGATORS.spec(), SIEVE.spec()];

pub(crate) fn forced_filesystem(registry: &Registry) -> Option<Kind> {
    Kind::named(registry.get(&FILESYSTEM).as_bytes())
}

/// A hint that is understood. The first ones are numbers, and the rest are switches.
#[derive(Clone, Copy)]
pub(crate) enum Hint {
    Window,
    Aggregators,
    StripeBytes,
    StripeCount,
    SieveReadBytes,
    SieveWriteBytes,
    Aggregate,
    AggregateReads,
    AggregateWrites,
    SieveReads,
    SieveWrites,
}

const KEYS: [&str; 11] = [
    "cb_buffer_size",
    "cb_nodes",
    "striping_unit",
    "striping_factor",
    "ind_rd_buffer_size",
    "ind_wr_buffer_size",
    "collective_buffering",
    "romio_cb_read",
    "romio_cb_write",
    "romio_ds_read",
    "romio_ds_write",
];
const FIRST_SWITCH: usize = Hint::Aggregate as usize;
const SWITCH_WORDS: [&str; 3] = ["automatic", "enable", "disable"];
const DISABLED: u64 = 2;

/// The value of every hint, as numbers so that rank 0 can send its own to the others.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hints(pub [u64; KEYS.len()]);

impl Hints {
    pub fn new(registry: &Registry, filesystem: &Filesystem, nodes: usize) -> Self {
        let (stripe_bytes, stripe_count) = filesystem.stripes.unwrap_or((filesystem.block_bytes, 0));
        let window = match (registry.get(&WINDOW), filesystem.kind) {
            // With one stripe to a window, each aggregator keeps to servers of its own.
            (0, _) if stripe_count != 0 => stripe_bytes,
            // The window is copied again at once, so it should still be in the processor's cache.
            (0, Kind::Local) => 1 << 20,
            (0, _) => 16 << 20,
            (given, _) => given,
        };
        let aggregators = usize::try_from(registry.get(&AGGREGATORS)).ok().filter(|&given| given != 0);
        let (mut hints, sieve) = (Self::default(), registry.get(&SIEVE));
        for (hint, value) in [
            (Hint::Window, window),
            (Hint::Aggregators, aggregators.unwrap_or(nodes)),
            (Hint::StripeBytes, stripe_bytes),
            (Hint::StripeCount, stripe_count),
            (Hint::SieveReadBytes, sieve),
            (Hint::SieveWriteBytes, sieve),
        ] {
            hints.0[hint as usize] = value.min(LARGEST_BUFFER) as u64;
        }
        hints
    }

    /// Takes in the user's hints. As the standard asks, those that make no sense are ignored.
    pub fn updated(mut self, info: &Info) -> Self {
        for (key, text) in info {
            let Some(index) = KEYS.iter().position(|known| known == key) else { continue };
            let value = match text.trim().to_ascii_lowercase().as_str() {
                number if index < FIRST_SWITCH => {
                    number.parse().ok().filter(|&n| n > 0).map(|n| LARGEST_BUFFER.min(n))
                }
                "true" if index == FIRST_SWITCH => Some(0),
                "true" => Some(1),
                "false" => Some(2),
                word => SWITCH_WORDS.iter().position(|known| *known == word),
            };
            self.0[index] = value.map_or(self.0[index], |value| value as u64);
        }
        self
    }

    /// Undoes what the file system does not allow: a file keeps its stripes, and merging writes needs locks.
    pub fn fitted(mut self, filesystem: &Filesystem) -> Self {
        // Without stripes, the size that the user gave is still the one that windows are aligned to.
        let (bytes, count) = filesystem.stripes.unwrap_or((self.number(Hint::StripeBytes), 0));
        self.0[Hint::StripeBytes as usize] = bytes as u64;
        self.0[Hint::StripeCount as usize] = count as u64;
        if filesystem.locks_stay_local {
            self.0[Hint::SieveWrites as usize] = DISABLED;
        }
        self
    }

    pub fn number(&self, hint: Hint) -> usize {
        self.0[hint as usize] as usize
    }

    /// What the user asked for, unless the choice is ours.
    pub fn switch(&self, hint: Hint) -> Option<bool> {
        Some(self.number(hint)).filter(|&value| value != 0).map(|value| value == 1)
    }

    /// The hints as they apply to a file that so many `ranks` have open, for `MPI_File_get_info`.
    pub fn report(mut self, filesystem: &Filesystem, ranks: usize) -> Vec<(String, String)> {
        let (stripe_bytes, stripe_count) = filesystem.stripes.unwrap_or_default();
        for (hint, value) in [
            (Hint::Window, domains::window_bytes(&self)),
            (Hint::Aggregators, domains::aggregator_count(&self, ranks)),
            (Hint::StripeBytes, stripe_bytes),
            (Hint::StripeCount, stripe_count),
        ] {
            self.0[hint as usize] = value as u64;
        }
        let text = |index: usize, value: u64| match index {
            ..FIRST_SWITCH => (value != 0).then(|| value.to_string()),
            FIRST_SWITCH => Some((self.switch(Hint::Aggregate) != Some(false)).to_string()),
            _ => Some(SWITCH_WORDS[value as usize].to_owned()),
        };
        (0..KEYS.len())
            .filter_map(|index| Some((KEYS[index].to_owned(), text(index, self.0[index])?)))
            .collect()
    }
}

/// The value of the hint `key`.
pub(crate) fn given<'a>(info: &'a Info, key: &str) -> Option<&'a str> {
    info.iter().find(|(own, _)| own == key).map(|(_, value)| value.trim())
}

/// The permissions that the `file_perm` hint asks for, before the umask.
pub(crate) fn permissions(info: &Info) -> u32 {
    given(info, "file_perm")
        .and_then(|text| u32::from_str_radix(text, 8).ok())
        .map_or(0o666, |bits| bits & 0o7777)
}
