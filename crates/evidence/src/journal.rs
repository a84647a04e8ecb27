//! What a rank has done, for `--check`. Peers are ranks of its own job, and sites and texts are [`Glossary`] numbers.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::Glossary;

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
}

/// What a rank gives to, or takes from, each other rank of a collective operation.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Shares {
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
    /// Its root.
    pub root: Option<i32>,
    /// Its reduction, in words.
    pub operation: Option<u32>,
    /// What the rank sends.
    pub gives: Shares,
    /// What it receives.
    pub takes: Shares,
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

/// One entry of a journal.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Event {
    /// A send has begun. A `patient` one never completes before its receive, and a `buffered` one needs none.
    Send { scope: Scope, to: u32, tag: u32, data: Data, site: u32, patient: bool, buffered: bool },
    /// A receive has been posted. Wildcards are none.
    Receive { context: [u8; 16], from: Option<u32>, tag: Option<u32> },
    /// A send is complete.
    Sent { completion: Completion },
    /// A receive that was posted at `site` is. It is `full` if it failed with no room to spare.
    Received { completion: Completion, from: u32, tag: u32, data: Data, site: u32, full: bool },
    /// The operation was cancelled, or matched no rank of this job.
    Void { begun: u64 },
    /// Nobody will hear how the operation ends.
    Abandoned { begun: u64 },
    /// A probe has found a message, and might have found another or none.
    Choice,
    /// A collective call begins.
    Collective { call: Collective },
    /// The buffer of the send at `site` had changed by the call at `noticed`.
    Changed { site: u32, noticed: u32 },
    /// The receive at `site` shares memory with the one at `pending`.
    Overlap { site: u32, pending: u32 },
    /// So many objects from `site` were never freed, or if `active`, so many requests never completed.
    Left { site: u32, noun: u32, count: u64, active: bool },
    /// The rank has finalized at `site`.
    End { site: u32 },
}

/// The next part of a rank's journal.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Page {
    /// The sites and texts that no page before has had.
    pub glossary: Glossary,
    /// What has happened.
    pub events: Vec<Event>,
}
