//! The counts and the buffers of collective calls and of file accesses.

use tutti_engine::Rank;
use tutti_observer::{Collective, Counts, Items, Usage};

use super::Watch;
use super::reader::{Subject, items};
use crate::arguments::{Address, Ptr};
use crate::call::Pattern;
use crate::datatypes::Committed;
use crate::handle::Handle;
use crate::operations::Op;
use crate::windows::Window;

/// The names of the arguments of one direction.
struct Side {
    buffer: &'static str,
    count: &'static str,
    counts: &'static str,
    datatype: &'static str,
    datatypes: &'static str,
    displacements: &'static str,
}

const SEND: Side = Side {
    buffer: "sendbuf",
    count: "sendcount",
    counts: "sendcounts",
    datatype: "sendtype",
    datatypes: "sendtypes",
    displacements: "sdispls",
};
const RECV: Side = Side {
    buffer: "recvbuf",
    count: "recvcount",
    counts: "recvcounts",
    datatype: "recvtype",
    datatypes: "recvtypes",
    displacements: "rdispls",
};

type Blocks = Vec<(isize, Items)>;

impl Watch<'_> {
    fn is_in_place(&self, buffer: &str) -> bool {
        self.reader.get::<Address>(buffer).is_some_and(Address::is_in_place)
    }

    /// What `side` has for each of `peers` ranks.
    fn counts(&self, side: &Side, peers: usize) -> Option<Counts> {
        let common = self.reader.get::<Committed>(side.datatype).or_else(|| self.reader.get("datatype"));
        if let Some(count) = self.reader.get(side.count) {
            return Some(Counts::Same(items(count, common?)));
        }
        let (counts, common) =
            (self.reader.get::<Ptr<usize>>(side.counts)?, common.map(|datatype| items(0, datatype)));
        let datatypes = self.reader.get::<Ptr<Committed>>(side.datatypes);
        let share = |rank| match (counts.get_at(rank).ok()?, &common) {
            (count, Some(common)) => Some(common.times(count)),
            // Programs give no datatype for ranks that they send nothing to.
            (0, None) => Some(items(0, Committed(Handle::named("MPI_BYTE").ok()?))),
            (count, None) => Some(items(count, datatypes?.get_at(rank).ok()?)),
        };
        Some(Counts::Each((0..peers).map(share).collect::<Option<_>>()?))
    }

    /// Where the `counts` of `side` lie, for `peers` ranks. If they are the same for all, they may be `joined`.
    fn blocks(&self, side: &Side, counts: &Counts, peers: usize, joined: bool) -> Option<Blocks> {
        match counts {
            Counts::Nothing => None,
            Counts::Same(each) if joined => {
                Some(vec![(0, each.times(self.reader.get::<usize>(side.count)?.checked_mul(peers)?))])
            }
            Counts::Same(each) => Some(
                (0..peers as isize).map(|rank| (rank.wrapping_mul(each.extent()), each.clone())).collect(),
            ),
            Counts::Each(all) => {
                let places = self
                    .reader
                    .get::<Ptr<isize>>(side.displacements)
                    .or_else(|| self.reader.get("displs"))?;
                let is_in_bytes = self.reader.position(side.datatypes).is_some();
                let unit = |items: &Items| if is_in_bytes { 1 } else { items.times(1).extent() };
                let block = |(rank, items): (_, &Items)| {
                    Some((places.get_at(rank).ok()?.wrapping_mul(unit(items)), items.clone()))
                };
                all.iter().enumerate().map(block).collect()
            }
        }
    }

    /// Adds the buffer called `name`, and gives its size.
    fn use_named(&mut self, name: &str, blocks: Option<Blocks>, usage: Usage) -> usize {
        let (Some(index), Some(blocks)) = (self.reader.position(name), blocks) else { return 0 };
        let size = blocks.iter().fold(0, |size: usize, block| size.saturating_add(block.1.size()));
        self.use_buffer(index, blocks, usage, true);
        size
    }

    /// Adds the buffer of `side`, which has a block for each of `peers` ranks. Gives its counts and its size.
    fn use_side(&mut self, side: &Side, peers: usize, usage: Usage) -> (Counts, usize) {
        let counts =
            (!self.is_in_place(side.buffer)).then(|| self.counts(side, peers)).flatten().unwrap_or_default();
        let size = self.use_named(side.buffer, self.blocks(side, &counts, peers, true), usage);
        (counts, size)
    }

    /// As [`use_side`](Self::use_side), for a block for each of `neighbours`.
    fn use_neighbours(&mut self, side: &Side, neighbours: &[Rank], usage: Usage) -> usize {
        let blocks = self
            .counts(side, neighbours.len())
            .and_then(|counts| self.blocks(side, &counts, neighbours.len(), false));
        let real = |blocks: Blocks| {
            blocks.into_iter().zip(neighbours).filter(|it| *it.1 != Rank::NULL).map(|it| it.0).collect()
        };
        self.use_named(side.buffer, blocks.map(real), usage)
    }

    /// Adds the buffers of a reduction whose input is `input`, and whose result on this rank is `output`.
    fn use_operands(&mut self, input: Option<Items>, output: Option<Items>) -> usize {
        let whole = |items: Option<Items>| items.map(|items| vec![(0, items)]);
        if self.is_in_place("sendbuf") {
            return self.use_named("recvbuf", whole(input), Usage::Update);
        }
        let size = self.use_named("sendbuf", whole(input), Usage::Read);
        self.use_named("recvbuf", whole(output), Usage::Write);
        size
    }

    /// Adds the buffers. Gives what the rank gives and takes, and the size to show. Arguments that mean nothing on this
    /// rank are not touched.
    fn use_buffers(
        &mut self,
        pattern: Pattern,
        me: Rank,
        size: usize,
        is_root: bool,
    ) -> Option<(Counts, Counts, usize)> {
        let written = if self.is_in_place("sendbuf") { Usage::Update } else { Usage::Write };
        let or = |counts, other| if matches!(counts, Counts::Nothing) { other } else { counts };
        Some(match pattern {
            Pattern::Bcast | Pattern::Reduce | Pattern::Exscan | Pattern::Uniform => {
                let all = self.reader.items("count", "datatype")?;
                let bytes = match pattern {
                    Pattern::Bcast => self.use_named(
                        "buffer",
                        Some(vec![(0, all.clone())]),
                        if is_root { Usage::Read } else { Usage::Write },
                    ),
                    Pattern::Reduce => self.use_operands(Some(all.clone()), is_root.then(|| all.clone())),
                    Pattern::Exscan => self.use_operands(Some(all.clone()), (me.0 > 0).then(|| all.clone())),
                    _ => self.use_operands(Some(all.clone()), Some(all.clone())),
                };
                (Counts::Same(all.clone()), Counts::Same(all), bytes)
            }
            Pattern::ReduceScatter => {
                let all = self.counts(&RECV, size)?;
                let Counts::Same(own) = all.of(me) else { return None };
                let total = match self.reader.get::<usize>("recvcount") {
                    Some(each) => each.checked_mul(size)?,
                    None => self
                        .reader
                        .get::<Ptr<usize>>("recvcounts")?
                        .read(size)
                        .ok()?
                        .into_iter()
                        .try_fold(0, usize::checked_add)?,
                };
                (all, Counts::Same(own.clone()), self.use_operands(Some(own.times(total)), Some(own)))
            }
            Pattern::Gather | Pattern::Allgather => {
                let (gives, bytes) = self.use_side(&SEND, 1, Usage::Read);
                let takes = if is_root || pattern == Pattern::Allgather {
                    self.use_side(&RECV, size, written).0
                } else {
                    Counts::Nothing
                };
                let own = takes.of(me);
                let bytes = if let (Counts::Nothing, Counts::Same(own)) = (&gives, &own) {
                    own.size()
                } else {
                    bytes
                };
                (or(gives, own), takes, bytes)
            }
            Pattern::Scatter => {
                let gives = if is_root { self.use_side(&SEND, size, Usage::Read).0 } else { Counts::Nothing };
                let (takes, bytes) = self.use_side(&RECV, 1, Usage::Write);
                (gives, takes, bytes)
            }
            Pattern::Alltoall => {
                let ((gives, sent), (takes, received)) =
                    (self.use_side(&SEND, size, Usage::Read), self.use_side(&RECV, size, written));
                (or(gives, takes.clone()), takes, if written == Usage::Update { received } else { sent })
            }
            Pattern::NeighborAllgather | Pattern::NeighborAlltoall => {
                let Some(Subject::Comm(comm)) = self.subject else { return None };
                let neighbours = comm.topology.as_ref()?.neighbours(me).ok()?;
                let mut destinations = neighbours.destinations;
                if pattern == Pattern::NeighborAllgather {
                    destinations =
                        destinations.into_iter().filter(|&rank| rank != Rank::NULL).take(1).collect();
                }
                let bytes = self.use_neighbours(&SEND, &destinations, Usage::Read);
                self.use_neighbours(&RECV, &neighbours.sources, Usage::Write);
                self.call.leave_unchecked("the counts of neighbourhood collectives");
                (Counts::Nothing, Counts::Nothing, bytes)
            }
            Pattern::File => self.file_access().map(|()| Default::default())?,
            Pattern::Window => {
                let memory = items(self.reader.get("size")?, Committed(Handle::named("MPI_BYTE").ok()?));
                self.call.expose(&self.reader.buffer(self.reader.position("base")?, vec![(0, memory)])?);
                return None;
            }
            Pattern::NoData | Pattern::Agreement | Pattern::Close => return None,
        })
    }

    pub(super) fn collective(&mut self, pattern: Pattern, synchronizing: bool) -> Option<()> {
        let subject = self.subject?;
        let (comm, reader) = (subject.comm(), self.reader);
        let root = reader.position("root").map(|root| reader.0.raw(root).word() as i32);
        let operation =
            reader.get::<Handle<Op>>("op").map(|op| op.builtin_name().unwrap_or("a user's operation"));
        let (gives, takes, bytes) = match comm.remote_group() {
            None => self.use_buffers(pattern, comm.rank(), comm.size(), root == Some(comm.rank().0 as i32)),
            Some(_) => {
                let has_data = reader.position("sendbuf").or(reader.position("buffer")).is_some();
                has_data.then(|| {
                    self.call
                        .leave_unchecked("the roots, counts and buffers of collectives on intercommunicators")
                });
                let peers = comm.peers().size();
                let all = self.counts(&SEND, if pattern == Pattern::Alltoall { peers } else { 0 });
                let bytes = match all {
                    Some(Counts::Same(each)) if pattern == Pattern::Alltoall => {
                        each.size().saturating_mul(peers)
                    }
                    Some(Counts::Each(all)) => all.iter().map(Items::size).fold(0, usize::saturating_add),
                    _ => reader.items("count", "datatype").map_or(0, |items| items.size()),
                };
                Some((Counts::Nothing, Counts::Nothing, bytes))
            }
        }
        .unwrap_or_default();
        self.call.count(bytes);
        (pattern == Pattern::Close).then(|| self.call.close_window());
        let is_sparse = matches!(pattern, Pattern::NeighborAllgather | Pattern::NeighborAlltoall);
        let is_agreement = pattern == Pattern::Agreement;
        self.call.collective(Collective {
            synchronizing,
            is_sparse,
            is_agreement,
            root,
            operation,
            assertions: None,
            gives,
            takes,
        })
    }

    pub(super) fn after_collective(&mut self, pattern: Pattern) -> Option<()> {
        (pattern == Pattern::Close).then(|| self.call.forget());
        self.make_window(self.reader.object::<Window>(true)?)
    }

    pub(super) fn file_access(&mut self) -> Option<()> {
        // What one rank writes, another may read.
        self.call.signal();
        let index = self.reader.position("buf")?;
        let items = self.reader.items_after(index)?;
        self.call.count(items.size());
        let usage = if self.reader.0.call().writes_buffer { Usage::Update } else { Usage::Read };
        self.use_buffer(index, vec![(0, items)], usage, false);
        Some(())
    }
}
