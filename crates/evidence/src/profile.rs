//! Where a rank's time went, for `--profile`. Times are in nanoseconds, and count from the end of `MPI_Init`.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::NameList;

/// All calls from one site.
#[derive(Clone, Copy, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Total {
    /// How many there were.
    pub calls: u64,
    /// How long they took.
    pub time: u64,
    /// The sizes of their buffers.
    pub bytes: u64,
}

/// What has been sent to one rank of the job, for collective operations too.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Traffic {
    /// The rank.
    pub to: u32,
    /// How many messages.
    pub messages: u64,
    /// Their length in all.
    pub bytes: u64,
}

/// The time that calls from one site spent on messages from or to one rank of the job.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Delay {
    /// The site.
    pub site: u32,
    /// The rank.
    pub peer: u32,
    /// The time.
    pub time: u64,
}

/// One call.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Span {
    /// Its site.
    pub site: u32,
    /// The calling thread, by the order in which threads first called.
    pub thread: u32,
    /// When it began.
    pub start: u64,
    /// How long it took.
    pub time: u64,
    /// The name of its communicator.
    pub communicator: Option<u32>,
    /// The rank of the job that it sent to or waited for.
    pub peer: Option<u32>,
    /// The size of its buffer.
    pub bytes: u64,
}

/// One blocking collective call.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct CollectiveCall {
    /// A hash that names the operation on all its ranks.
    pub key: u64,
    /// Its site.
    pub site: u32,
    /// When it began.
    pub start: u64,
    /// How long it took.
    pub time: u64,
    /// Whether no rank can leave before the last has come.
    pub synchronizing: bool,
}

/// A rank's profile.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Profile {
    /// Its sites and texts.
    pub names: NameList,
    /// The time of day from which it counts.
    pub origin: u64,
    /// When it ends.
    pub end: u64,
    /// Whether the rank had finalized by then.
    pub is_complete: bool,
    /// By site.
    pub totals: Vec<Total>,
    /// By peer.
    pub traffic: Vec<Traffic>,
    /// By site and peer.
    pub delays: Vec<Delay>,
    /// The collective calls whose keys end in `sparsity` zero bits.
    pub collectives: Vec<CollectiveCall>,
    /// It grows to keep their number down.
    pub sparsity: u32,
    /// The longest calls, if a timeline was asked for.
    pub spans: Vec<Span>,
}
