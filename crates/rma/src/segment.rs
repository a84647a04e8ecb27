//! Memory that a communicator's ranks allocate together, and that those on one node share.
//!
//! A node's segment holds a [`Control`] for each of its ranks, and then each one's part. A rank that cannot have it
//! takes private memory of the same form instead, and is reached by messages.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use tutti_engine::one_sided::{Endpoint, Options};
use tutti_engine::{Buf, Comm, Engine, Rank, Result, Scratch, error};
use tutti_os::memory::{Mapping, SharedMemory, page_size};

use crate::atomics::perform;
use crate::control::{AccumulateLock, Control};
use crate::{NETWORK_ATOMICS, REMOTE_MEMORY, SHARED_MEMORY, share};

/// The alignment of parts that are apart, so that no two have a cache line in common.
const LINE: usize = 128;

/// Gives every rank's `own` numbers, in order of rank.
pub async fn exchange<const N: usize>(comm: &Comm, own: [usize; N]) -> Result<Vec<[usize; N]>> {
    let all = comm.allgather_integers(own.map(|number| number as i64)).await?;
    Ok(all.into_iter().map(|numbers| numbers.map(|number| number as usize)).collect())
}

/// What a rank asks of a [`Segment`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// The length of its part.
    pub len: usize,
    /// A power of two that the address of its part is to be a multiple of, or 0.
    pub alignment: usize,
    /// Whether its part is to follow that of the rank before with no gap. One rank that says no decides.
    pub contiguous: bool,
    /// Whether the memory is to be shared even if the settings ask for messages.
    pub insist: bool,
}

enum Storage {
    Shared { memory: Option<SharedMemory>, mapping: Mapping },
    Private(Scratch),
}

/// Where a rank is in the segment.
#[derive(Clone, Copy)]
struct Placement {
    slot: u32,
    offset: usize,
    /// Whether it lets others work on its part, and works on theirs.
    direct: bool,
}

/// This rank's view of the memory.
pub struct Segment {
    storage: Storage,
    slots: u32,
    own: Placement,
    /// By rank, for those whose parts are mapped here.
    placements: Vec<Option<Placement>>,
    /// Whether every rank reaches every other.
    all_direct: bool,
    /// Why this rank has private memory, if it wanted to share.
    obstacle: Option<io::Error>,
}

/// Whether the settings let ranks work on each other's memory.
fn is_direct(engine: &Engine) -> bool {
    let registry = engine.registry();
    registry.get(&SHARED_MEMORY)
        && registry.select(&tutti_transport::BTL).is_ok_and(|chosen| chosen.contains("sm"))
}

/// The offset of each of the parts, given as length and alignment, and the length of the whole.
fn lay_out(parts: &[(usize, usize)], contiguous: bool) -> Option<(Vec<usize>, usize)> {
    let (page, mut end) = (page_size(), parts.len() * size_of::<Control>());
    let mut offsets = Vec::with_capacity(parts.len());
    for &(len, alignment) in parts {
        let follows = contiguous && !offsets.is_empty();
        // A part with pages of its own gets them on the NUMA node of the rank that first touches them.
        let boundary = if len >= page { page } else { alignment.clamp(LINE, page) };
        let offset = if follows { end } else { end.checked_next_multiple_of(boundary)? };
        // Mappings are only sure to start on a page, so a part that needs more has room to move.
        let slack = if contiguous { 0 } else { alignment.saturating_sub(page) };
        end = offset.checked_add(len)?.checked_add(slack)?;
        offsets.push(offset);
    }
    isize::try_from(end).is_ok().then_some((offsets, end))
}

impl Storage {
    /// Memory of the same form for one rank, and the offset of its part.
    fn private(needs: Needs) -> Option<(Self, usize)> {
        let (front, alignment) = (LINE + size_of::<Control>(), needs.alignment.max(LINE));
        let memory = Scratch::new(needs.len.checked_add(front)?.checked_add(alignment)?).ok()?;
        // SAFETY: the allocation is longer than `front`.
        unsafe { memory.start().write_bytes(0, front) };
        let storage = Self::Private(memory);
        let start = storage.start().addr().get();
        Some((storage, (start + size_of::<Control>()).next_multiple_of(alignment) - start))
    }

    fn start(&self) -> NonNull<u8> {
        match self {
            Self::Shared { mapping, .. } => mapping.start(),
            Self::Private(memory) => {
                let start = memory.start().map_addr(|address| address.next_multiple_of(LINE));
                NonNull::new(start).expect("an allocation is not null")
            }
        }
    }
}

/// Gets the node's memory from the first of `neighbours`, who makes it, and maps it.
async fn obtain(comm: &Comm, neighbours: &[Rank], len: Option<usize>) -> Result<io::Result<Storage>> {
    let len = || len.ok_or(io::Error::from(io::ErrorKind::OutOfMemory));
    let memory = if neighbours[0] == comm.rank() {
        let memory = len().and_then(|len| SharedMemory::new("tutti-window", len));
        share::send(comm, &neighbours[1..], &memory).await?;
        memory
    } else {
        share::receive(comm, neighbours[0]).await?
    };
    Ok(memory
        .and_then(|memory| Ok(Storage::Shared { mapping: memory.map(0, len()?)?, memory: Some(memory) })))
}

impl Segment {
    /// Allocates a part for each rank of `comm`, which must carry no other messages yet. It fails on all or none.
    pub async fn new(comm: &Comm, needs: Needs) -> Result<Self> {
        let (direct, me) = (is_direct(comm.engine()), comm.rank().index());
        // A node is known by its first rank, and a rank that does not share is a node by itself.
        let first = comm.group().members().iter().position(|&peer| comm.engine().directory().is_nearby(peer));
        let node = first.filter(|_| direct || needs.insist).unwrap_or(comm.size() + me);
        let requests = exchange(comm, [node, needs.len, needs.alignment, needs.contiguous.into()]).await?;
        let neighbours: Vec<Rank> =
            (0..comm.size()).filter(|&rank| requests[rank][0] == node).map(Rank::from).collect();
        let slot = neighbours.partition_point(|rank| rank.index() < me);

        let parts: Vec<_> =
            neighbours.iter().map(|rank| (requests[rank.index()][1], requests[rank.index()][2])).collect();
        let contiguous = requests.iter().all(|request| request[3] != 0);
        let (offsets, len) = lay_out(&parts, contiguous).unzip();
        let (shared, obstacle) = match neighbours.len() {
            1 => (None, None),
            _ => obtain(comm, &neighbours, len)
                .await?
                .map_or_else(|why| (None, Some(why)), |got| (Some(got), None)),
        };
        let is_shared = shared.is_some();
        let placed = shared.zip(offsets).map(|(storage, offsets)| {
            let start = storage.start().addr().get();
            let alignment = if contiguous { 1 } else { needs.alignment.max(1) };
            (storage, (start + offsets[slot]).next_multiple_of(alignment) - start)
        });
        let placed = placed.or_else(|| Storage::private(needs));

        let offset = placed.as_ref().map_or(0, |placed| placed.1);
        let outcomes = exchange(comm, [offset, is_shared.into(), direct.into()]).await?;
        let Some((storage, _)) = placed.filter(|_| outcomes.iter().all(|outcome| outcome[0] != 0)) else {
            let rank = outcomes.iter().position(|outcome| outcome[0] == 0).unwrap_or(me);
            return Err(error!(NoMem, "rank {rank} cannot allocate {} bytes", requests[rank][1]));
        };
        let own = Placement { slot: if is_shared { slot as u32 } else { 0 }, offset, direct: true };
        let mut placements = vec![None; comm.size()];
        for (slot, rank) in (0..).zip(&neighbours) {
            let [offset, shares, allows] = outcomes[rank.index()];
            placements[rank.index()] = (is_shared && shares != 0).then_some(Placement {
                slot,
                offset,
                direct: direct && allows != 0,
            });
        }
        placements[me] = Some(own);
        let all_direct =
            placements.iter().all(|placement| placement.is_some_and(|placement| placement.direct));
        let slots = if is_shared { neighbours.len() as u32 } else { 1 };
        Ok(Self { storage, slots, own, placements, all_direct, obstacle })
    }

    /// A segment with an empty part, which no other rank of `comm` reaches. Nothing is sent.
    pub(crate) fn alone(comm: &Comm) -> Result<Self> {
        let private = Storage::private(Needs::default());
        let (storage, offset) = private.ok_or_else(|| error!(NoMem, "cannot allocate a window"))?;
        let (own, mut placements) = (Placement { slot: 0, offset, direct: true }, vec![None; comm.size()]);
        placements[comm.rank().index()] = Some(own);
        Ok(Self { storage, slots: 1, own, placements, all_direct: comm.size() == 1, obstacle: None })
    }

    /// Whether every rank [`reaches`](Self::reaches) every other. All give the same answer.
    pub fn is_all_direct(&self) -> bool {
        self.all_direct
    }

    /// Where the part of `rank` is in this process, if it is mapped.
    pub fn part(&self, rank: Rank) -> Option<*mut u8> {
        self.placements[rank.index()]
            .map(|placement| self.storage.start().as_ptr().wrapping_add(placement.offset))
    }

    /// Whether this rank may work on the part of `rank` by itself. The other rank answers the same of this one.
    pub fn reaches(&self, rank: Rank) -> bool {
        self.placements[rank.index()].is_some_and(|placement| placement.direct)
    }

    /// Why this rank could not share its node's memory, if it tried.
    pub fn obstacle(&self) -> Option<&io::Error> {
        self.obstacle.as_ref()
    }

    /// Takes the descriptor of the node's memory, which the segment does not need, and the offset of this rank's part.
    pub fn take_memory(&mut self) -> Option<(SharedMemory, usize)> {
        let Storage::Shared { memory, .. } = &mut self.storage else { return None };
        Some((memory.take()?, self.own.offset))
    }

    /// Exposes `ranges`, each an address and a length, to the ranks of `comm` that do not reach them. Their updates keep out
    /// of the way of those that neighbours carry out by themselves. A window's endpoint `may_share` words with its node.
    ///
    /// # Safety
    /// The ranges must stay valid until the endpoint is dropped.
    pub unsafe fn endpoint(
        self: &Arc<Self>,
        comm: &Comm,
        ranges: &[(usize, usize)],
        may_share: bool,
        is_dynamic: bool,
    ) -> Result<Endpoint> {
        let (registry, me, segment) = (comm.engine().registry(), comm.rank(), Arc::clone(self));
        let options = Options {
            shares_memory: may_share && is_direct(comm.engine()),
            remote_memory: registry.get(&REMOTE_MEMORY),
            network_atomics: registry.get(&NETWORK_ATOMICS),
            is_dynamic,
            has_mapped_peers: self.slots > 1,
        };
        let update = move |action, target: &Buf, sent: &Buf, fetched: &Buf| {
            // SAFETY: this keeps the segment.
            perform(&unsafe { segment.accumulate_lock(me) }, action, target, sent, fetched)
        };
        // SAFETY: the caller's promise is the same.
        unsafe { Endpoint::new(comm, ranges, options, Box::new(update)) }
    }

    /// The accumulate lock of `rank` if this rank reaches it, and otherwise its own.
    ///
    /// # Safety
    /// It must not be used after the segment is dropped.
    pub(crate) unsafe fn accumulate_lock(&self, rank: Rank) -> AccumulateLock {
        let target = self.placements[rank.index()].unwrap_or(self.own).slot;
        // SAFETY: the storage starts with a control for each slot, and the caller vouches for the lifetime.
        unsafe { AccumulateLock::new(self.storage.start().cast(), self.slots, self.own.slot, target) }
    }
}
