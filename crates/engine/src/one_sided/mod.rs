//! One-sided operations on memory that is not mapped here. Windows and OpenSHMEM each have an [`Endpoint`] for it.
//!
//! To follow an access, read `endpoint`, then `shard/one_sided`.

mod endpoint;
mod operation;

pub use endpoint::{Address, Endpoint};
pub use operation::{Action, Operation, Place, apply, copy, copy_packed};
pub use tutti_transport::remote::Atomic;

use crate::{Buf, Tag};

/// The tag of the message that answers a request for a lock. An endpoint's communicator must not use it otherwise.
pub(crate) const GRANT: Tag = Tag(255);

/// Carries out an [`Action`] that is no copy, on exposed memory, with what was sent and room for what is fetched. It runs
/// under the shard's lock.
pub type Updater = Box<dyn Fn(Action, &Buf, &Buf, &Buf) + Send>;

/// What an [`Endpoint`] may use.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Shared words, through which ranks on this node take locks and use cross-memory copy.
    pub shares_memory: bool,
    /// Cross-memory copy and RDMA.
    pub remote_memory: bool,
    /// A network's atomic operations.
    pub network_atomics: bool,
    /// Whether memory is attached and detached later.
    pub is_dynamic: bool,
    /// Whether this rank reaches the memory of some other with loads and stores.
    pub has_mapped_peers: bool,
}

/// What the caller knows of an access.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// Whether the target takes no part in the synchronisation, and so may not call MPI for a long time.
    pub is_passive: bool,
    /// Whether the caller wants a request that ends when the buffers are free.
    pub is_requested: bool,
}

/// How far a flush waits for accesses to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// A command that is sent afterwards cannot overtake them.
    Ordered,
    /// They have left, and their buffers are free.
    Local,
    /// They have taken effect.
    Remote,
}

/// The kinds of lock on a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// `MPI_LOCK_EXCLUSIVE`.
    Exclusive,
    /// `MPI_LOCK_SHARED`.
    Shared,
}

/// A way to ask for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum LockRequest {
    /// For an exclusive lock, after all who have asked.
    Exclusive,
    /// For a shared lock, likewise.
    Shared,
    /// For a shared lock, which is turned down if anyone holds or awaits an exclusive one.
    SharedIfFree,
    /// For a shared lock, before all who wait.
    SharedFirst,
}

impl LockRequest {
    pub(crate) const ALL: [Self; 4] = [Self::Exclusive, Self::Shared, Self::SharedIfFree, Self::SharedFirst];
}

/// Where the [words](Endpoint::word) of an endpoint's ranks are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Words {
    /// There are none, so locks are asked for [in frames](Endpoint::lock).
    None,
    /// In the shared memory of the one node. There are four.
    Shared,
    /// In memory on which the network does atomic operations. There are four, and then one for every 64 ranks.
    Network,
}
