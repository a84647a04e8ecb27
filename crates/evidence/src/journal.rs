//! What a rank has done, for `--check`. Peers are ranks of its own job, and sites and texts are [`NameList`] numbers.
//!
//! An event's *place* is its position in its rank's journal. `begun` is the place of the event that began an operation.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::{Fault, NameList};

/// A communicator.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Scope {
    /// Its identity.
    pub context: [u8; 16],
    /// Its name.
    pub name: u32,
}

/// So many items of a datatype, or the start of them.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Data {
    /// How many items the call names.
    pub count: u64,
    /// The datatype in words.
    pub datatype: u32,
    /// The length.
    pub bytes: u64,
    /// The hash of the type signature of that length. Bytes and packed data have none, and match anything.
    pub signature: Option<u64>,
    /// A hash of how its elements are represented, if they are all alike. Rust has only this.
    pub format: Option<u64>,
}

/// What a rank gives to, or takes from, each other rank of a collective operation.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum PeerData {
    /// Nothing, or nothing that can be compared.
    Nothing,
    /// The same for all.
    Same { data: Data },
    /// By rank.
    Each { data: Vec<Data> },
}

/// A rank's call of a collective operation.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Collective {
    /// The communicator.
    pub scope: Scope,
    /// How many the rank has called on it before.
    pub number: u64,
    /// The rank there.
    pub rank: u32,
    /// How many members it has, in both groups if it has two.
    pub members: u32,
    /// The call.
    pub site: u32,
    /// Whether an MPI may keep the call from returning until all members have made it.
    pub may_synchronize: bool,
    /// Whether it is over when the call returns. If not, an [`Event::CollectiveEnded`] follows.
    pub is_blocking: bool,
    /// Those assertions of a fence that all ranks must make if any does, in words.
    pub assertions: Option<u32>,
    /// Its root.
    pub root: Option<i32>,
    /// Its reduction, in words.
    pub operation: Option<u32>,
    /// What the rank sends.
    pub gives: PeerData,
    /// What it receives.
    pub takes: PeerData,
}

/// The call in which an operation was found complete.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Completion {
    /// The place in the journal of the event that began the operation.
    pub begun: u64,
    /// The call.
    pub site: u32,
    /// Whether that call could not have returned without it.
    pub needed: bool,
}

/// What an [`Access`] does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Effect {
    /// It reads.
    Read,
    /// It writes.
    Write,
    /// It reads, and perhaps `writes`, items of `size` bytes atomically. `element` is the text that names their type.
    Atomic { element: u32, size: u8, writes: bool },
    /// The rank's own code has stored there since its previous call, unless a remote write explains the change.
    Store,
}

/// The lock under which an [`Access`] is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Lock {
    /// The epoch is a fence's or `MPI_Win_start`'s, or there is none.
    None,
    /// `MPI_LOCK_SHARED` or `MPI_Win_lock_all`.
    Shared,
    /// `MPI_LOCK_EXCLUSIVE`.
    Exclusive,
}

/// An access to a window, or to symmetric memory.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Access {
    /// The window.
    pub scope: Scope,
    /// Whose memory it is.
    pub target: u32,
    /// The start and the end of each piece, in bytes from the start of that memory.
    pub pieces: Vec<(u64, u64)>,
    /// What it does there.
    pub effect: Effect,
    /// The bytes that it writes, if they are few and in one piece.
    pub value: Vec<u8>,
    /// The call.
    pub site: u32,
    /// The lock that the rank holds on the target.
    pub lock: Lock,
    /// Whether it is the use of a call's own buffer that lies in the window. It is then complete at once.
    pub is_local: bool,
    /// Whether the rank has polled memory since its last collective call, and so may know more than journals show.
    pub follows_polling: bool,
}

impl Access {
    /// Only this many pieces of a scattered access or buffer are compared with others.
    pub const MOST_PIECES: usize = 1024;
}

/// `MPI_Win_post` and `MPI_Win_complete` notify a group, and `MPI_Win_start` and `MPI_Win_wait` wait for one.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Handshake {
    /// The window.
    pub context: [u8; 16],
    /// The group.
    pub peers: Vec<u32>,
    /// Whether it opens the epochs, and does not close them.
    pub opens: bool,
    /// Whether the call asserts `MPI_MODE_NOCHECK`.
    pub unchecked: bool,
    /// The call.
    pub site: u32,
}

/// One entry of a journal.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Event {
    /// A send has begun. A `synchronous` one never completes before its receive, and a `buffered` one needs none.
    Send { scope: Scope, to: u32, tag: u32, data: Data, site: u32, synchronous: bool, buffered: bool },
    /// A receive has been posted. Wildcards are none.
    Receive { context: [u8; 16], from: Option<u32>, tag: Option<u32> },
    /// A send is complete.
    Sent { completion: Completion },
    /// A receive that was posted at `site` is. It is `full` if it failed with no room to spare.
    Received { completion: Completion, from: u32, tag: u32, data: Data, site: u32, full: bool },
    /// The operation was cancelled or refused, or matched no rank of this job.
    Void { begun: u64 },
    /// Nobody will hear whether the operation has moved a message.
    Abandoned { begun: u64 },
    /// A probe for `wanted` has found a message. If it `is_choice`, it might have found another or none.
    Probed {
        context: [u8; 16],
        from: u32,
        tag: u32,
        wanted: (Option<u32>, Option<u32>),
        site: u32,
        is_choice: bool,
    },

    /// A communicator has these `members`, as runs of a first rank and a count.
    Members { context: [u8; 16], members: Vec<(u32, u32)> },
    /// A collective call begins.
    Collective { call: Collective },
    /// A persistent collective operation starts. `number` is no other operation's on the communicator.
    CollectiveStarted { context: [u8; 16], number: u64, members: u32 },
    /// A call begins that cannot return before this nonblocking collective operation is complete.
    CollectiveAwaited { context: [u8; 16], number: u64 },
    /// A nonblocking or persistent collective operation is complete.
    CollectiveEnded { context: [u8; 16], number: u64 },
    /// A call on the communicator has failed or revoked it, so its members may stop at different calls.
    Interrupted { context: [u8; 16] },

    /// An access begins.
    Access { access: Access },
    /// A lock is held on `target`, or on all ranks.
    Locked { scope: Scope, target: Option<u32>, lock: Lock, unchecked: bool, site: u32 },
    /// The rank asserts `MPI_MODE_NOPUT` from now on.
    NoPut { scope: Scope, site: u32 },
    /// The rank asserts `MPI_MODE_NOSTORE` of the time from the place `since`.
    NoStore { scope: Scope, site: u32, since: u64 },
    /// These accesses, locks and assertions have ended, perhaps `in_collective`, which is then the next event.
    Completed { begun: Vec<u64>, in_collective: bool },
    /// The rank notifies a group.
    Notify { handshake: Handshake },
    /// The rank waits for a group.
    Await { handshake: Handshake },
    /// The rank looks at its own memory from `start` to `end` for what others write there.
    Polled { context: [u8; 16], start: u64, end: u64 },
    /// The rank does something from which others may learn how far it has come, by a way that journals do not show.
    Signal,

    /// The rank has found a fault by itself. Each side is a site, and what follows the name of its call.
    Finding { fault: Fault, sides: Vec<(u32, String)> },
    /// As [`Event::Finding`], unless it is [`Event::Withdrawn`] later.
    Suspicion { fault: Fault, sides: Vec<(u32, String)> },
    /// The suspicion was wrong.
    Withdrawn { begun: u64 },
    /// The rank has done something that is not checked.
    Unchecked { what: String },
    /// The rank finalizes at `site`.
    End { site: u32 },
}

/// The next part of a rank's journal.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct JournalChunk {
    /// The sites and texts that no chunk before has had.
    pub names: NameList,
    /// What has happened.
    pub events: Vec<Event>,
}
