//! What a rank is doing just now.

use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tutti_codec::std_types;

use crate::{Address, Module, RankId};

/// The frames that have crossed networks between a rank and a peer.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Link {
    /// The peer.
    pub peer: RankId,
    /// How many were sent.
    pub sent: u64,
    /// How many have arrived.
    pub received: u64,
    /// Whether frames of any transport wait for room.
    pub queued: bool,
}

/// The state of a rank whose MPI calls are all blocked.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct IdleState {
    /// It changes whenever one of the rank's threads does anything.
    pub epoch: u64,
    /// How often each waiting thread has looked for work.
    pub looks: Vec<u64>,
    /// Its traffic.
    pub links: Vec<Link>,
    /// What besides a message from the launcher's ranks might make it go on, in words.
    pub possible_wakeup: Option<String>,
}

/// As much as it takes to tell whether a rank is part of a deadlock.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct StallStatus {
    /// How many stalls it has reported.
    pub stalls: u64,
    /// Whether it is in one now. If not, it will report the next.
    pub stalled: bool,
    /// Missing if the library has work under way.
    pub idle_state: Option<IdleState>,
}

/// Consecutive ranks of one job.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Span {
    /// The first.
    pub first: RankId,
    /// How many there are.
    pub count: u32,
}

/// What the user's handle for a communicator is, or that of the object which it serves.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Label {
    /// "communicator", "window" or "file".
    pub noun: String,
    /// Its name, or nothing.
    pub name: String,
    /// Its place among the objects of its kind that the rank has made, from 1.
    pub number: u32,
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self { noun, name, number } if name.is_empty() => write!(f, "{noun} #{number}"),
            Self { name, number: 0, .. } => f.write_str(name),
            Self { noun, name, .. } => write!(f, "{noun} \"{name}\""),
        }
    }
}

/// A communicator, as one member sees it.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Communicator {
    /// Its identity, which is the same on all members.
    pub context: [u8; 16],
    /// What to call it.
    pub label: Label,
    /// The member's rank.
    pub rank: u32,
    /// How many ranks messages can name.
    pub size: u32,
    /// The members, of both groups if it has two.
    pub members: Vec<Span>,
    /// How many collective operations the member has begun on it.
    pub collectives: u32,
}

/// What an [`Operation`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Kind {
    /// A receive or a probe that waits for a message.
    Receive,
    /// A send that is not complete.
    Send,
    /// A message that waits for a receive.
    Arrival,
}

/// Whose message an [`Operation`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub enum Purpose {
    /// The user's own.
    User,
    /// Part of a collective operation, whose number on its communicator is the tag.
    Collective,
    /// The library's, or that of a communicator with no handle.
    Other,
}

/// An entry of a rank's queues.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Operation {
    /// What it is.
    pub kind: Kind,
    /// Whose it is.
    pub purpose: Purpose,
    /// The index in [`Status::communicators`].
    pub communicator: Option<u32>,
    /// The other side's rank there. `MPI_ANY_SOURCE` is none.
    pub rank: Option<u32>,
    /// The other side, where it is known.
    pub peer: Option<RankId>,
    /// The tag. `MPI_ANY_TAG` is none.
    pub tag: Option<u32>,
    /// Its length, or the room for it.
    pub bytes: u64,
}

/// A rank's queues.
#[derive(Clone, Debug, Default, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Queues {
    /// How many of the user's receives wait for a message.
    pub receives: u64,
    /// How many of the user's sends are not complete.
    pub sends: u64,
    /// How many of the user's messages wait for a receive.
    pub arrivals: u64,
    /// The oldest entries of each kind and purpose.
    pub oldest: Vec<Operation>,
}

/// A thread that waits or polls in MPI.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Wait {
    /// For how long it has.
    #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
    pub time: Duration,
    /// Its stack, from the innermost frame.
    pub stack: Vec<Address>,
    /// The same in its Python code, where that is known.
    pub python: Vec<String>,
    /// What it waits for, if that is one message.
    pub awaited: Option<Operation>,
}

/// What a rank's threads do.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Activity {
    /// These are in long waits.
    Waiting { waits: Vec<Wait> },
    /// One is in a wait that has just begun.
    Communicating,
    /// One has tested or probed in vain, again and again.
    Polling { poll: Wait },
    /// None has been in a long wait for this long. The stack is that of the last, unless it `is_current`: then it
    /// is that of the thread which initialised MPI, just now.
    Running {
        #[borsh(serialize_with = "std_types::write", deserialize_with = "std_types::read")]
        time: Duration,
        stack: Vec<Address>,
        python: Vec<String>,
        is_current: bool,
    },
}

/// Where a rank is, and what it waits for.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Status {
    /// Its process, as it knows it.
    pub pid: u32,
    /// What its threads do.
    pub activity: Activity,
    /// Missing if it was too busy in MPI to be looked at.
    pub queues: Option<Queues>,
    /// The communicators that operations name, and the oldest of the rest.
    pub communicators: Vec<Communicator>,
    /// The modules that stacks name.
    pub modules: Vec<Module>,
}
