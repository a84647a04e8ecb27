//! Partitioned messages, whose parts leave as soon as each is ready.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, ptr, slice};

use tutti_engine::{Buf, Partitions, RequestId, Result, Tag, error};

use super::persistent::Rounds;
use crate::data::buf;
use crate::messages::peer_of;
use crate::observe::{self, Call};
use crate::process::{Guarded, engine};
use crate::{Comm, Data, Peer};

/// What both ends have.
struct End<T> {
    side: Guarded<Arc<Partitions>>,
    rounds: Rounds,
    /// Never made into a slice while a round is under way, when the engine has some of the items.
    items: ManuallyDrop<Vec<T>>,
    partitions: usize,
}

impl<T: Data> End<T> {
    fn new(
        (comm, name): (&Comm, &'static str),
        mut items: Vec<T>,
        partitions: usize,
        make: impl FnOnce(&Buf) -> Result<RequestId>,
    ) -> Result<Self> {
        if partitions == 0 || !items.len().is_multiple_of(partitions) {
            return Err(error!(
                Count,
                "{} items cannot be cut into {partitions} equal partitions",
                items.len()
            ));
        }
        // SAFETY: this keeps the items, and leaks them if it is dropped while the engine has them.
        let whole = unsafe { buf(ptr::slice_from_raw_parts(items.as_mut_ptr(), items.len())) };
        let describe = |call: &mut Call| comm.name_in(call).leave_unchecked("partitioned messages");
        let rounds =
            Rounds::new(observe::starting((name, observe::Form::Persistent), describe, || make(&whole))?);
        let side = Guarded::new(Partitions::of(engine(), rounds.id)?.0);
        Ok(Self { side, rounds, items: ManuallyDrop::new(items), partitions })
    }

    fn partition_len(&self) -> usize {
        self.items.len() / self.partitions
    }
}

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        if !self.rounds.is_active {
            // SAFETY: nothing uses them after this.
            unsafe { ManuallyDrop::drop(&mut self.items) };
        }
    }
}

/// Partitioned messages. Sends and receives with one tag are paired in the order in which they are made.
impl Comm {
    /// Makes a send of `items`, in that many equal `partitions`.
    pub fn partitioned_send<T: Data>(
        &self,
        items: Vec<T>,
        partitions: usize,
        dest: impl Into<Peer>,
        tag: u32,
    ) -> Result<PartitionedSend<T>> {
        let dest = peer_of(dest)?;
        let make = |whole: &Buf| self.inner.psend_init(whole, partitions, dest, Tag(tag));
        let end = End::new((self, "Comm::partitioned_send"), items, partitions, make)?;
        Ok(PartitionedSend { end, is_ready: vec![true; partitions] })
    }

    /// Makes a receive into `items`, which are as many as the sender's. The number of `partitions` may differ.
    pub fn partitioned_recv<T: Data>(
        &self,
        items: Vec<T>,
        partitions: usize,
        source: impl Into<Peer>,
        tag: u32,
    ) -> Result<PartitionedRecv<T>> {
        let source = peer_of(source)?;
        let make = |whole: &Buf| self.inner.precv_init(whole, partitions, source, Tag(tag));
        End::new((self, "Comm::partitioned_recv"), items, partitions, make).map(PartitionedRecv)
    }
}

/// A persistent send whose partitions are filled and sent one by one, on any threads.
///
/// ```
/// # tutti_mpi::testing::on_ranks(2);
/// let world = tutti_mpi::init()?;
/// if world.rank() == 0 {
///     let mut send = world.partitioned_send(vec![0; 400], 4, 1, 0)?;
///     send.start()?;
///     std::thread::scope(|threads| {
///         for mut partition in send.partitions() {
///             threads.spawn(move || {
///                 let index = partition.index();
///                 partition.fill(index);
///                 partition.ready().unwrap();
///             });
///         }
///     });
///     send.wait()?;
/// } else {
///     let mut receive = world.partitioned_recv(vec![0_usize; 400], 4, 0, 0)?;
///     receive.start()?;
///     assert_eq!(receive.wait()?[399], 3);
/// }
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// If it is dropped between a start and its wait, its items are leaked, since that round may never end.
pub struct PartitionedSend<T: Data> {
    end: End<T>,
    /// For each partition, whether this round has sent it. Between rounds all have been.
    is_ready: Vec<bool>,
}

impl<T: Data> PartitionedSend<T> {
    /// Starts a round, in which each partition must be marked [ready](Partition::ready).
    pub fn start(&mut self) -> Result<()> {
        self.end.rounds.start().map(|()| self.is_ready.fill(false))
    }

    /// The partitions that this round has yet to send.
    pub fn partitions(&mut self) -> impl Iterator<Item = Partition<'_, T>> {
        let (first, len) = (self.end.items.as_mut_ptr(), self.end.partition_len());
        let (side, request) = (&self.end.side, self.end.rounds.id);
        self.is_ready.iter_mut().enumerate().filter(|(_, is_ready)| !**is_ready).map(
            move |(index, is_ready)| {
                // SAFETY: the partitions do not overlap, and the engine does not touch one before it is ready.
                let items = unsafe { slice::from_raw_parts_mut(first.add(index * len), len) };
                Partition { items, index, is_ready, side, request }
            },
        )
    }

    /// Waits for the end of the round. It fails, and the round goes on, if a partition is not ready.
    pub fn wait(&mut self) -> Result<()> {
        match self.is_ready.iter().position(|is_ready| !is_ready) {
            Some(index) => {
                Err(error!(Request, "partition {index} was never marked ready, so the send cannot end"))
            }
            None => self.end.rounds.wait().map(drop),
        }
    }
}

/// The items of one partition that has yet to be sent.
pub struct Partition<'a, T> {
    items: &'a mut [T],
    index: usize,
    is_ready: &'a mut bool,
    side: &'a Guarded<Arc<Partitions>>,
    request: RequestId,
}

impl<T> Partition<'_, T> {
    /// Its place among the partitions, from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Sends it.
    pub fn ready(self) -> Result<()> {
        self.side.ready(self.request, std::iter::once(self.index)).map(|()| *self.is_ready = true)
    }
}

impl<T> Deref for Partition<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.items
    }
}

impl<T> DerefMut for Partition<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.items
    }
}

/// The other end of a [`PartitionedSend`]. It leaks its items in the same case.
pub struct PartitionedRecv<T: Data>(End<T>);

impl<T: Data> PartitionedRecv<T> {
    /// Starts a round.
    pub fn start(&mut self) -> Result<()> {
        self.0.rounds.start()
    }

    /// Makes progress, and gives the items of `partition` if they have all arrived in this round.
    pub fn arrived(&self, partition: usize) -> Result<Option<&[T]>> {
        let (end, len) = (&self.0, self.0.partition_len());
        end.rounds.require_active(true)?;
        engine().poll();
        // SAFETY: there is such a partition, and the engine is done with it until a start, which needs `&mut self`.
        let items = || unsafe { slice::from_raw_parts(end.items.as_ptr().add(partition * len), len) };
        Ok(end.side.arrived(end.rounds.id, partition)?.then(items))
    }

    /// Waits for the end of the round, and gives all of the items.
    pub fn wait(&mut self) -> Result<&[T]> {
        self.0.rounds.wait().map(|_| &self.0.items[..])
    }
}

impl<T: Data> fmt::Debug for PartitionedSend<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionedSend").field("is_ready", &self.is_ready).finish_non_exhaustive()
    }
}

impl<T: Data> fmt::Debug for PartitionedRecv<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionedRecv").field("partitions", &self.0.partitions).finish_non_exhaustive()
    }
}
