//! The kinds of misuse that `--check` reports.

use borsh::{BorshDeserialize, BorshSerialize};

/// A kind of misuse, in the order of the report. The errors come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "`title` explains each")]
pub enum Fault {
    Refused,
    CollectiveKinds,
    CollectiveCommunicators,
    CollectiveSkipped,
    CollectiveRoots,
    CollectiveOperations,
    CollectiveData,
    ConcurrentCollectives,
    ThreadLevel,
    Types,
    Truncated,
    ShortBuffer,
    ChangedSendBuffer,
    ChangedBuffer,
    OverlappingReceives,
    OverlappingBuffers,
    ConflictingAccesses,
    ConflictingStore,
    EpochLeft,
    FalseAssertion,
    RequestLeft,
    MessageLeft,
    Buffering,
    WildcardRace,
    StoreDuringRead,
    NeverStarted,
    HandleLeft,
}

impl Fault {
    /// The others make a program unportable, unpredictable or wasteful, but not wrong.
    pub fn is_error(self) -> bool {
        self < Self::Buffering
    }

    /// What it is, in words.
    pub fn title(self) -> &'static str {
        match self {
            Self::Refused => "a call was refused",
            Self::CollectiveKinds => "ranks call different collectives",
            Self::CollectiveCommunicators => "ranks call a collective on different communicators",
            Self::CollectiveSkipped => "a rank skipped a collective",
            Self::CollectiveRoots => "ranks give a collective different roots",
            Self::CollectiveOperations => "ranks give a collective different operations",
            Self::CollectiveData => "ranks give a collective different counts or types",
            Self::ConcurrentCollectives => "two threads are in collectives on one communicator",
            Self::ThreadLevel => "a call breaks the thread level",
            Self::Types => "a message is sent as one type, and received as another",
            Self::Truncated => "a message is longer than its receive",
            Self::ShortBuffer => "a buffer is shorter than its count",
            Self::ChangedSendBuffer => "a send's buffer was changed before the send was complete",
            Self::ChangedBuffer => "a buffer was changed before its operation was complete",
            Self::OverlappingReceives => "two receives overlap",
            Self::OverlappingBuffers => "two operations use one buffer at once, and one writes it",
            Self::ConflictingAccesses => "one-sided accesses conflict",
            Self::ConflictingStore => "a store conflicts with a one-sided write",
            Self::EpochLeft => "an epoch was never closed",
            Self::FalseAssertion => "an assertion is false",
            Self::RequestLeft => "a request was never completed",
            Self::MessageLeft => "a message was never received",
            Self::Buffering => "these calls would wait for each other on an MPI that buffers less",
            Self::WildcardRace => "a wildcard receive could have matched another sender",
            Self::StoreDuringRead => "a store may come before or after a one-sided read",
            Self::NeverStarted => "a persistent request was waited for, but never started",
            Self::HandleLeft => "a handle was never freed",
        }
    }
}
