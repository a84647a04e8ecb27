//! From buffers to the engine's collectives, for all three forms alike.

use std::marker::PhantomData;
use std::sync::Arc;

use tutti_engine::coll::{
    Allgather, Alltoall, Bcast, Blocks, Gather, NeighbourExchange, Operands, Reduce, ReduceScatter, Root,
    Scatter, Shares,
};
use tutti_engine::{Buf, Error, Result, error};

use crate::buffers::Region;
use crate::data::packed_size;
use crate::messages::rank_of;
use crate::op::Reduction;
use crate::sealed::Sealed;
use crate::{Comm, Data};

/// How the ranks of one kind of communicator name the root of a collective.
pub trait NamesRoot: Copy + Sealed {
    #[doc(hidden)]
    const IS_INTER: bool;

    #[doc(hidden)]
    fn resolve(self, comm: &Comm) -> Result<Root>;
}

impl NamesRoot for usize {
    const IS_INTER: bool = false;

    #[inline(always)]
    fn resolve(self, comm: &Comm) -> Result<Root> {
        Root::Rank(rank_of(self)?).check(&comm.inner)
    }
}

/// What a rank gives to an operation, and the room for what it gets.
pub struct Arguments<'a, T> {
    comm: &'a Comm,
    /// On an intercommunicator a rank has no block of its own, against which the others could be checked.
    is_inter: bool,
    send: Side<T>,
    recv: Side<T>,
}

/// One of the two buffers.
struct Side<T> {
    name: &'static str,
    buf: Buf,
    len: usize,
    items: PhantomData<T>,
}

/// How a buffer is cut into a block for each rank.
#[derive(Clone, Copy)]
pub enum Cut<'a> {
    Even,
    Counts(&'a [usize]),
}

/// Fails unless the buffer `name`, of `len` items, has `blocks` of `each`.
#[inline(always)]
fn require_len(name: &str, len: usize, blocks: usize, each: usize) -> Result<()> {
    #[cold]
    fn wrong(name: &str, len: usize, blocks: usize, each: usize) -> Error {
        match blocks {
            1 => error!(Count, "`{name}` has {len} items, but must have {each}"),
            _ => error!(Count, "`{name}` has {len} items, but must have {each} for each of {blocks} ranks"),
        }
    }

    if each.checked_mul(blocks) == Some(len) { Ok(()) } else { Err(wrong(name, len, blocks, each)) }
}

impl<T: Data> Side<T> {
    /// Fails unless `cut` makes a block for each of `ranks`. If this rank's has a known length, `own` has the rank and that.
    #[inline(always)]
    fn check(&self, cut: Cut, ranks: usize, own: Option<(usize, usize)>) -> Result<usize> {
        let &Self { name, len, .. } = self;
        let Cut::Counts(counts) = cut else {
            let each = own.map_or_else(|| len.checked_div(ranks).unwrap_or_default(), |own| own.1);
            return require_len(name, len, ranks, each).map(|()| each);
        };
        if counts.len() != ranks {
            return Err(error!(Count, "there are {} counts for `{name}`, but {ranks} ranks", counts.len()));
        }
        if let Some((me, own)) = own.filter(|&(me, own)| counts[me] != own) {
            return Err(error!(
                Count,
                "this rank has {own} items, but its count for `{name}` is {}", counts[me]
            ));
        }
        require_len(name, len, 1, counts.iter().fold(0, |total, &count| total.saturating_add(count)))
            .map(|()| 0)
    }

    #[inline(always)]
    fn blocks(self, cut: Cut, ranks: usize, own: Option<(usize, usize)>) -> Result<Blocks> {
        let each = self.check(cut, ranks, own)? * packed_size::<T>();
        Ok(match cut {
            Cut::Even => Blocks::Even { whole: self.buf, each },
            Cut::Counts(counts) => {
                Blocks::cut(&self.buf, counts.iter().map(|count| count * packed_size::<T>()))
            }
        })
    }
}

impl<'a, T: Data> Arguments<'a, T> {
    /// # Safety
    /// Both must be regions of `T`s, and be kept until the operation that is made from this is complete.
    #[inline(always)]
    pub unsafe fn new(comm: &'a Comm, is_inter: bool, send: &Region, recv: &Region) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        let (sent, room) = unsafe { (send.buf::<T>()?, recv.buf::<T>()?) };
        let side = |name, buf, len| Side { name, buf, len, items: PhantomData };
        Ok(Self { comm, is_inter, send: side("send", sent, send.len), recv: side("recv", room, recv.len) })
    }

    /// How many ranks this one exchanges blocks with.
    #[inline(always)]
    fn peers(&self) -> usize {
        self.comm.inner.peers().size()
    }

    /// This rank and the `len` of its block, if it is among its peers.
    #[inline(always)]
    fn own(&self, len: usize) -> Option<(usize, usize)> {
        (!self.is_inter).then(|| (self.comm.rank(), len))
    }

    /// Whether this rank is `root`, and whether it has data of its own.
    #[inline(always)]
    fn part(&self, root: Root) -> (bool, bool) {
        match root {
            Root::Rank(rank) => (!self.is_inter && rank.index() == self.comm.rank(), true),
            Root::Here => (true, false),
            Root::Aside => (false, false),
        }
    }

    #[inline(always)]
    pub fn bcast(self, root: Root) -> Bcast {
        Bcast { buf: if root == Root::Aside { Buf::EMPTY } else { self.recv.buf }, root }
    }

    pub fn gather(self, cut: Cut, root: Root) -> Result<Gather> {
        let ((is_root, has_data), peers, own) = (self.part(root), self.peers(), self.own(self.send.len));
        let all = if is_root { self.recv.blocks(cut, peers, own)? } else { Blocks::NONE };
        Ok(Gather { own: has_data.then_some(self.send.buf), all, root, even: matches!(cut, Cut::Even) })
    }

    pub fn scatter(self, cut: Cut, root: Root) -> Result<Scatter> {
        let ((is_root, has_data), peers, own) = (self.part(root), self.peers(), self.own(self.recv.len));
        let all = if is_root { self.send.blocks(cut, peers, own)? } else { Blocks::NONE };
        Ok(Scatter { all, own: has_data.then_some(self.recv.buf), root, even: matches!(cut, Cut::Even) })
    }

    #[inline(always)]
    pub fn allgather(self, cut: Cut) -> Result<Allgather> {
        let (peers, own) = (self.peers(), self.own(self.send.len));
        Ok(Allgather { all: self.recv.blocks(cut, peers, own)?, own: Some(self.send.buf) })
    }

    #[inline(always)]
    pub fn alltoall(self, send: Cut, recv: Cut) -> Result<Alltoall> {
        let peers = self.peers();
        let own = self.own(match send {
            Cut::Even => self.send.len / peers,
            Cut::Counts(counts) => counts.get(self.comm.rank()).copied().unwrap_or_default(),
        });
        Ok(Alltoall {
            send: Some(self.send.blocks(send, peers, own)?),
            receive: self.recv.blocks(recv, peers, own)?,
        })
    }

    /// An exchange with the neighbours, who all get the whole of what is sent unless it has a cut.
    pub fn neighbours(self, send: Option<Cut>, recv: Cut) -> Result<NeighbourExchange> {
        let missing =
            || error!(Topology, "the communicator has no neighbours: make it with `graph` or `cart`");
        let neighbours = Arc::clone(&self.comm.shape.as_ref().ok_or_else(missing)?.neighbours);
        let (sources, destinations) = (neighbours.sources.len(), neighbours.destinations.len());
        let each = match (send, recv) {
            (None, Cut::Even) => Some(self.send.len),
            (Some(Cut::Even), Cut::Even) => self.send.len.checked_div(destinations),
            _ => None,
        };
        let send = match send {
            Some(cut) => self.send.blocks(cut, destinations, None)?,
            None => Blocks::Same(self.send.buf),
        };
        let receive = self.recv.blocks(recv, sources, each.map(|each| (0, each)))?;
        Ok(NeighbourExchange { neighbours, send, receive })
    }

    /// The operands of a reduction whose result is as long as they are.
    #[inline(always)]
    pub fn operands(self, op: impl Reduction<T>) -> Result<Operands> {
        require_len("send", self.send.len, 1, self.recv.len)?;
        Ok(Operands { input: self.send.buf, output: self.recv.buf, operator: op.operator()? })
    }

    pub fn reduce(self, op: impl Reduction<T>, root: Root) -> Result<Reduce> {
        let (input, output) = match self.part(root) {
            (true, true) => return Ok(Reduce { operands: self.operands(op)?, root }),
            (true, false) => (Buf::EMPTY, self.recv.buf),
            (false, true) => (self.send.buf, Buf::EMPTY),
            (false, false) => (Buf::EMPTY, Buf::EMPTY),
        };
        Ok(Reduce { operands: Operands { input, output, operator: op.operator()? }, root })
    }

    pub fn reduce_scatter(self, op: impl Reduction<T>, cut: Cut) -> Result<ReduceScatter> {
        let ranks = self.comm.size();
        let each = self.send.check(cut, ranks, Some((self.comm.rank(), self.recv.len)))?;
        let shares = match cut {
            Cut::Even => Shares::even(each * packed_size::<T>(), ranks),
            Cut::Counts(counts) => Shares::of(counts.iter().map(|count| count * packed_size::<T>())),
        };
        let operands = Operands { input: self.send.buf, output: self.recv.buf, operator: op.operator()? };
        Ok(ReduceScatter { operands, shares })
    }
}
