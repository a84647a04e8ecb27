//! Ranks, tags and contexts, and the envelope that they make up.

use std::fmt;

use sha2::{Digest, Sha256};
use tutti_transport::Header;

/// A rank in a communicator, or one of the two stand-ins for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Rank(pub u32);

impl Rank {
    /// `MPI_ANY_SOURCE`.
    pub const ANY: Self = Self(u32::MAX);
    /// `MPI_PROC_NULL`.
    pub const NULL: Self = Self(u32::MAX - 1);

    /// The number, for indexing. That of a stand-in is beyond every group.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<usize> for Rank {
    #[inline]
    fn from(index: usize) -> Self {
        Self(index as u32)
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ANY => f.write_str("MPI_ANY_SOURCE"),
            Self::NULL => f.write_str("MPI_PROC_NULL"),
            Self(rank) => (rank as i32).fmt(f),
        }
    }
}

/// A message's tag, or the wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Tag(pub u32);

impl Tag {
    /// `MPI_ANY_TAG`.
    pub const ANY: Self = Self(u32::MAX);
    /// `MPI_TAG_UB`.
    pub const MAX: Self = Self(i32::MAX as u32);
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::ANY { f.write_str("MPI_ANY_TAG") } else { (self.0 as i32).fmt(f) }
    }
}

/// 128 bits that keep one space of messages apart from every other, in every job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context(pub [u64; 2]);

impl Context {
    /// The context from which those with no parent are derived.
    pub const ROOT: Self = Self([0; 2]);

    /// A new context, the same for all who derive it from the same `parts`.
    pub fn derive(self, parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new_with_prefix(self.to_bytes());
        for part in parts {
            hash.update((part.len() as u32).to_le_bytes());
            hash.update(part);
        }
        let digest = hash.finalize();
        Self::from_bytes(std::array::from_fn(|i| digest[i]))
    }

    /// One of a few contexts that belong with this one, at no cost. Number 0 is this one.
    #[inline]
    pub fn sibling(self, number: u8) -> Self {
        Self([self.0[0] ^ u64::from(number), self.0[1]])
    }

    /// What this context has in common with its siblings.
    pub(crate) fn family(self) -> Self {
        Self([self.0[0] & !0xff, self.0[1]])
    }

    /// The form that is sent.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0[1]) << 64 | u128::from(self.0[0])).to_le_bytes()
    }

    /// Reads what [`Context::to_bytes`] wrote.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let whole = u128::from_le_bytes(bytes);
        Self([whole as u64, (whole >> 64) as u64])
    }
}

/// What a message is matched by. That of a receive may hold wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The space of messages.
    pub context: Context,
    /// The sender's rank.
    pub source: Rank,
    /// The tag.
    pub tag: Tag,
}

impl Envelope {
    /// Whether a receive with this envelope takes `message`.
    #[inline(always)]
    pub fn accepts(&self, message: &Self) -> bool {
        self.context == message.context
            && (self.source == message.source || self.source == Rank::ANY)
            && (self.tag == message.tag || self.tag == Tag::ANY)
    }

    #[inline(always)]
    pub(crate) fn header(&self, kind: u8, barrier: u8) -> Header {
        // Copied whole, the context would go through the stack on the path of a short send.
        let [low, high] = self.context.0;
        Header { context: [low, high], source: self.source.0, tag: self.tag.0, kind, barrier }
    }

    #[inline(always)]
    pub(crate) fn of(header: &Header) -> Self {
        Self { context: Context(header.context), source: Rank(header.source), tag: Tag(header.tag) }
    }
}
