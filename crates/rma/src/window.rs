//! Windows: making and freeing them, and what each rank knows of the others.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use tutti_engine::one_sided::{Endpoint, Words};
use tutti_engine::{Comm, Error, Rank, Result, error};
use tutti_os::limits::{InForce, Limit};

use crate::control::AccumulateLock;
use crate::epochs::Epochs;
use crate::network_atomics::Updates;
use crate::{Needs, Segment, exchange};

/// How a window came by its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// `MPI_Win_create`.
    Create,
    /// `MPI_Win_allocate`.
    Allocate,
    /// `MPI_Win_allocate_shared`.
    Shared,
    /// `MPI_Win_create_dynamic`.
    Dynamic,
}

/// The memory that a rank brings to a window.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// The user's own, by address and length.
    Existing(usize, usize),
    /// New memory.
    Allocated {
        /// Its length.
        len: usize,
        /// A power of two that its address is to be a multiple of, or 0.
        alignment: usize,
    },
    /// New memory that every rank can load from and store to.
    Shared {
        /// Its length.
        len: usize,
        /// As for allocated memory. Only the first of contiguous parts has it.
        alignment: usize,
        /// Whether it is to follow that of the rank before with no gap.
        contiguous: bool,
    },
    /// Whatever is attached later.
    Dynamic,
}

/// A rank's part of a window, as this process can load from and store to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Its first byte. It is null if the part is out of reach.
    pub base: *mut u8,
    /// Its length, or 0 if it is out of reach.
    pub len: usize,
    /// The bytes in a unit of displacement.
    pub unit: usize,
}

/// What an origin knows of a target.
pub(crate) struct Peer {
    /// The address of its part: in this process if it is `direct`, and otherwise in its own.
    pub base: usize,
    /// That in its own process.
    pub own_base: usize,
    pub len: usize,
    pub unit: isize,
    /// Whether this rank works on the part by itself.
    pub direct: bool,
    /// The access epoch that is open to this target alone.
    pub epoch: AtomicU8,
    /// How far `MPI_Win_lock_all` has come with its lock.
    pub lock_state: AtomicU8,
    /// Who updates its integers, as one of the [`Updates`].
    pub updates: AtomicU8,
    pub accumulate_lock: AccumulateLock,
}

/// A window. Until [`Window::free`] has been awaited, peers may access its memory.
pub struct Window {
    pub(crate) peers: Box<[Peer]>,
    pub(crate) epochs: Epochs,
    /// There is none if every rank reaches every other directly.
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) comm: Arc<Comm>,
    pub(crate) flavor: Flavor,
    segment: Arc<Segment>,
}

impl Window {
    /// Makes a window over the ranks of `parent`, where this rank's displacements count `unit` bytes.
    ///
    /// # Safety
    /// Existing memory must stay valid until the window is freed.
    pub async unsafe fn new(parent: &Comm, memory: Memory, unit: usize) -> Result<Self> {
        if parent.remote_group().is_some() {
            return Err(error!(Comm, "comm is an intercommunicator, which cannot have a window"));
        }
        let (comm, none) = (parent.dup(), Needs::default());
        let (flavor, needs) = match memory {
            Memory::Existing(..) => (Flavor::Create, None),
            Memory::Dynamic => (Flavor::Dynamic, None),
            Memory::Allocated { len, alignment } => {
                (Flavor::Allocate, Some(Needs { len, alignment, ..none }))
            }
            Memory::Shared { len, alignment, contiguous } => {
                (Flavor::Shared, Some(Needs { len, alignment, contiguous, insist: true }))
            }
        };
        let mut segment = match needs {
            Some(needs) => Segment::new(&comm, needs).await?,
            None => Segment::alone(&comm)?,
        };
        // A program may have more windows than descriptors.
        drop(segment.take_memory());
        let ranks = || (0..comm.size()).map(Rank::from);
        if flavor == Flavor::Shared && !ranks().all(|rank| segment.part(rank).is_some()) {
            let is_one_node =
                comm.group().members().iter().all(|&peer| comm.engine().directory().is_nearby(peer));
            let why = match segment.obstacle() {
                Some(obstacle) => obstacle.to_string(),
                None if is_one_node => {
                    format!("another rank could not map it{}", InForce(&[Limit::AddressSpace]))
                }
                None => "they are not all on one node".into(),
            };
            return Err(error!(RmaShared, "the ranks of comm cannot share memory: {why}"));
        }
        let (base, len) = match memory {
            Memory::Existing(base, len) => (base, len),
            _ => needs
                .zip(segment.part(comm.rank()))
                .map_or((0, 0), |(needs, part)| (part as usize, needs.len)),
        };
        let (segment, is_dynamic) = (Arc::new(segment), flavor == Flavor::Dynamic);
        // SAFETY: the caller vouches for existing memory, and the endpoint keeps the segment.
        let open = || unsafe { segment.endpoint(&comm, &[(base, len)], true, is_dynamic) };
        let mut endpoint = (is_dynamic || !segment.is_all_direct()).then(open).transpose()?;
        let [number, flags, slot, words] = endpoint.as_ref().map(Endpoint::address).unwrap_or_default();
        let parts = exchange(&comm, [base, len, unit, number, flags, slot, words]).await?;
        if let Some(endpoint) = &mut endpoint {
            endpoint.connect(&comm, parts.iter().map(|&[_, _, _, address @ ..]| address).collect()).await?;
        }
        let uses_network = endpoint.as_ref().is_some_and(|endpoint| endpoint.words() == Words::Network);
        let peer = |(rank, [own_base, len, unit, ..]): (Rank, [usize; 7])| {
            let direct = !is_dynamic && segment.reaches(rank);
            let mapped = segment.part(rank).filter(|_| direct && needs.is_some());
            Peer {
                base: mapped.map_or(own_base, |part| part as usize),
                own_base,
                len,
                unit: unit as isize,
                direct,
                epoch: AtomicU8::new(0),
                lock_state: AtomicU8::new(0),
                updates: AtomicU8::new(if uses_network { Updates::Unknown } else { Updates::Processor } as u8),
                // SAFETY: the window keeps the segment beside its locks.
                accumulate_lock: unsafe { segment.accumulate_lock(rank) },
            }
        };
        let peers = ranks().zip(parts).map(peer).collect();
        Ok(Self { peers, epochs: Epochs::default(), endpoint, comm, flavor, segment })
    }

    /// `MPI_Win_free`.
    pub async fn free(&self) -> Result<()> {
        self.require_no_epoch()?;
        let flushed = match &self.endpoint {
            Some(endpoint) => endpoint.complete().await,
            None => Ok(()),
        };
        self.comm.barrier().await.and(flushed)
    }

    /// The window's own communicator.
    #[inline]
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// How the window was made.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// Gives the window's requests the label of [`Channel::set_label`](tutti_engine::Channel::set_label).
    pub fn set_label(&self, label: u32) {
        self.comm.set_label(label);
        self.endpoint.iter().for_each(|endpoint| endpoint.set_label(label));
    }

    #[inline(always)]
    pub(crate) fn peer(&self, rank: Rank) -> Result<&Peer> {
        self.peers.get(rank.index()).ok_or_else(|| self.bad_rank(rank))
    }

    #[cold]
    fn bad_rank(&self, rank: Rank) -> Error {
        error!(Rank, "the target is {rank}, but the ranks of this window are 0 to {}", self.peers.len() - 1)
    }

    /// The part of `rank`, or for `MPI_PROC_NULL` the first that has any bytes.
    pub fn part(&self, rank: Rank) -> Result<Part> {
        if rank == Rank::NULL {
            return self.part(self.peers.iter().position(|peer| peer.len > 0).unwrap_or(0).into());
        }
        let peer = self.peer(rank)?;
        let base = match self.flavor {
            Flavor::Allocate | Flavor::Shared => self.segment.part(rank),
            Flavor::Create | Flavor::Dynamic => (rank == self.comm.rank()).then_some(peer.base as *mut u8),
        };
        let (base, len) = base.map_or((std::ptr::null_mut(), 0), |base| (base, peer.len));
        Ok(Part { base, len, unit: peer.unit as usize })
    }

    fn dynamic(&self) -> Result<&Endpoint> {
        let endpoint = self.endpoint.as_ref().filter(|_| self.flavor == Flavor::Dynamic);
        endpoint.ok_or_else(|| error!(RmaFlavor, "win was not made by MPI_Win_create_dynamic"))
    }

    /// `MPI_Win_attach`.
    ///
    /// # Safety
    /// The memory must stay valid until it is detached, or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.dynamic()?.attach(base, len) }
    }

    /// `MPI_Win_detach`.
    pub fn detach(&self, base: *mut u8) -> Result<()> {
        self.dynamic()?.detach(base)
    }
}
