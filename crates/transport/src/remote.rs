//! Remote memory: what a transport can do to a peer's memory with no help from the peer's processor.
//!
//! The owner of some memory registers it, and sends the registration's key to a peer in a frame. The peer imports
//! the key, and can then get, put and update. An operation is done when it returns, or else its token comes back
//! through [`Sink::complete`](crate::Sink::complete) in a later poll. Operations may take effect in any order.

pub use crate::sm::claim::{CLAIMS, Claims, End};
use crate::{PeerId, Result};

/// Where memory is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryKind {
    /// The processor can load from it and store to it.
    #[default]
    Host,
    /// On the CUDA device with this number.
    Cuda(u8),
    /// On the HIP device with this number.
    Hip(u8),
}

/// Bytes of this process that lie in one piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first.
    pub start: *mut u8,
    /// How many there are.
    pub len: usize,
    /// Where they are.
    pub kind: MemoryKind,
}

/// What memory is registered for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// It is only read, so it may be read-only: by this rank's puts, or by a peer's gets.
    Source,
    /// It is written: by this rank's gets, or by a peer's puts.
    Destination,
    /// Peers read, write and update it for a long time.
    Window,
}

/// A transport's number for memory that it has registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registration(pub u64);

/// A transport's number for a peer's key that it has imported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteKey(pub u64);

/// What remote memory can do for one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteLimits {
    /// The longest get or put. The engine cuts longer ranges into pieces.
    pub piece: usize,
    /// How many pieces of one range to keep in flight. It is at least 1.
    pub depth: usize,
    /// The shortest message that is quicker by a get than in frames.
    pub shortest: usize,
    /// A put or a get on a window that is shorter than this, and that follows one still in flight, is quicker in a batch
    /// of frames. It is 0 unless the target's processor serves remote memory too.
    pub batched_below: usize,
    /// Whether the calling thread does the copying, and not a card.
    pub uses_processor: bool,
}

/// A get, a put or an atomic operation, without its direction.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Whose memory it is.
    pub peer: PeerId,
    /// The key that covers it.
    pub key: RemoteKey,
    /// Its address in that process. A transport whose cards want offsets carries the base in its keys.
    pub address: u64,
    /// This rank's bytes. For an atomic operation they are where the old value goes, and give its width.
    pub local: Span,
    /// What covers those bytes. Without one, as for any atomic operation, the transport stages or registers them.
    pub registration: Option<Registration>,
    /// What [`Sink::complete`](crate::Sink::complete) is told.
    pub token: u64,
}

/// An atomic operation on an unsigned word of 4 or 8 bytes. Each gives the old value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Atomic {
    Add(u64),
    And(u64),
    Or(u64),
    Xor(u64),
    Swap(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// How an operation has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// It is complete, and its token will not come back.
    Done,
    /// Its token comes back when it is complete, or has failed.
    Pending,
    /// Nothing was done, for want of room. Offer it again after a poll.
    NoRoom,
    /// The transport cannot do it, and the peer is not lost. Frames must carry the bytes.
    Refused,
}

/// One shard's access to its peers' memory. Its methods run under the shard's lock. An error means that the peer is
/// lost.
pub trait RemoteMemory {
    /// What it can do for a connected peer, if anything.
    fn limits(&mut self, peer: PeerId) -> Option<RemoteLimits>;

    /// Registers `span`, or gives `None` if it cannot. The transport may keep a cache of registrations.
    ///
    /// # Safety
    /// The bytes must stay valid for `usage` until they are deregistered.
    unsafe fn register(&mut self, span: Span, usage: Usage) -> Option<Registration>;

    /// Appends what a peer needs to reach the registered memory. That may be nothing, and is at most 1 KiB.
    fn write_key(&mut self, registration: Registration, key: &mut Vec<u8>);

    /// Undoes [`RemoteMemory::register`], once no operation uses the registration.
    fn deregister(&mut self, registration: Registration);

    /// Reads a key that `peer` wrote for the same shard, or gives `None` if that memory is out of reach.
    fn import(&mut self, peer: PeerId, key: &[u8]) -> Option<RemoteKey>;

    /// Undoes [`RemoteMemory::import`], once no operation uses the key.
    fn release(&mut self, key: RemoteKey);

    /// Copies from the peer. It is complete when the bytes are here.
    ///
    /// # Safety
    /// The local bytes must be writable until then.
    unsafe fn get(&mut self, access: &Access) -> Result<Started>;

    /// Copies to the peer. It is complete when the bytes are in the peer's memory.
    ///
    /// # Safety
    /// The local bytes must be readable until then, and the peer must have offered its own for this.
    unsafe fn put(&mut self, access: &Access) -> Result<Started>;

    /// The words from which two ranks claim the pieces of messages to `receiver`, or to this rank. Only a transport
    /// that shares memory has any.
    fn claims(&mut self, _receiver: Option<PeerId>) -> &[Claims] {
        &[]
    }

    /// Whether a thread of `peer` is known to be waiting in MPI.
    fn is_waiting(&mut self, _peer: PeerId) -> bool {
        false
    }

    /// Whether it can do every [`Atomic`] on aligned words of `width` bytes, at any peer and at this rank itself.
    /// They are atomic among themselves, but not against a processor's own.
    fn has_atomics(&mut self, _width: usize) -> bool {
        false
    }

    /// Updates a word of the peer's. It is complete when the old value is here.
    ///
    /// # Safety
    /// As for both [`RemoteMemory::get`] and [`RemoteMemory::put`].
    unsafe fn atomic(&mut self, _access: &Access, _atomic: Atomic) -> Result<Started> {
        Ok(Started::Refused)
    }
}
