//! Blocking collectives.

mod arguments;

pub use arguments::{Arguments, Cut, require_len};
use tutti_engine::Result;
use tutti_engine::coll::{Allreduce, Barrier, Collective, ReduceScatter, Scan, Shares};

use crate::data::{packed_size, zero, zeroes};
use crate::observe::{self, Call, Pattern, operation};
use crate::op::Reduction;
use crate::{Comm, Data};

/// Collectives. A buffer with a block for each rank has them one after another, in the order of the ranks.
impl Comm {
    #[inline(always)]
    pub(crate) fn perform<T: Data, C: Collective>(
        &self,
        (name, pattern): (&'static str, Pattern),
        (send, recv): (&[T], &mut [T]),
        make: impl FnOnce(Arguments<T>) -> Result<C>,
    ) -> Result<()> {
        let (comm, lens) = (self.turn()?, (send.len(), recv.len()));
        // SAFETY: the operation is over when this returns.
        let collective = make(unsafe { Arguments::new(self, send, recv) })?;
        let describe = |call: &mut Call| self.describe(call, pattern, observe::items::<T>(1), lens);
        observe::blocking(name, describe, || comm.perform(&collective))
    }

    /// Waits until every rank has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        let comm = self.turn()?;
        self.together("Comm::barrier", Pattern::Barrier, || comm.perform(&Barrier))
    }

    /// Copies the `items` of `root` to every rank.
    pub fn bcast<T: Data>(&self, items: &mut [T], root: usize) -> Result<()> {
        self.perform(("Comm::bcast", Pattern::Bcast(root)), (&[], items), |it| it.bcast(root))
    }

    /// As [`bcast`](Self::bcast), where only `root` need know the length.
    pub fn bcast_vec<T: Data>(&self, items: &mut Vec<T>, root: usize) -> Result<()> {
        let mut len = [items.len()];
        self.bcast(&mut len, root)?;
        if len != [items.len()] {
            *items = zeroes(len[0])?;
        }
        self.bcast(items, root)
    }

    /// Puts each rank's `send` into its block of `recv` at `root`. Elsewhere `recv` is not used.
    pub fn gather<T: Data>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        self.perform(("Comm::gather", Pattern::Gather(Cut::Even, root)), (send, recv), |it| {
            it.gather(Cut::Even, root)
        })
    }

    /// As [`gather`](Self::gather), with blocks of as many items as the `counts` of `root` say.
    pub fn gatherv<T: Data>(&self, send: &[T], recv: &mut [T], counts: &[usize], root: usize) -> Result<()> {
        self.perform(("Comm::gatherv", Pattern::Gather(Cut::Counts(counts), root)), (send, recv), |it| {
            it.gather(Cut::Counts(counts), root)
        })
    }

    /// Gives each rank its block of the `send` of `root`. Elsewhere `send` is not used.
    pub fn scatter<T: Data>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        self.perform(("Comm::scatter", Pattern::Scatter(Cut::Even, root)), (send, recv), |it| {
            it.scatter(Cut::Even, root)
        })
    }

    /// As [`scatter`](Self::scatter), with blocks of as many items as the `counts` of `root` say.
    pub fn scatterv<T: Data>(&self, send: &[T], counts: &[usize], recv: &mut [T], root: usize) -> Result<()> {
        self.perform(("Comm::scatterv", Pattern::Scatter(Cut::Counts(counts), root)), (send, recv), |it| {
            it.scatter(Cut::Counts(counts), root)
        })
    }

    /// Puts each rank's `send` into its block of every rank's `recv`.
    pub fn allgather<T: Data>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.perform(("Comm::allgather", Pattern::Allgather(Cut::Even)), (send, recv), |it| {
            it.allgather(Cut::Even)
        })
    }

    /// As [`allgather`](Self::allgather), with blocks of as many items as `counts` say.
    pub fn allgatherv<T: Data>(&self, send: &[T], recv: &mut [T], counts: &[usize]) -> Result<()> {
        self.perform(("Comm::allgatherv", Pattern::Allgather(Cut::Counts(counts))), (send, recv), |it| {
            it.allgather(Cut::Counts(counts))
        })
    }

    /// The `item` of each rank.
    pub fn allgather_one<T: Data>(&self, item: T) -> Result<Vec<T>> {
        let mut all = zeroes(self.size())?;
        self.allgather(&[item], &mut all).map(|()| all)
    }

    /// Sends each rank its block of `send`, and fills each rank's block of `recv` from it.
    pub fn alltoall<T: Data>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.perform(("Comm::alltoall", Pattern::Alltoall(Cut::Even, Cut::Even)), (send, recv), |it| {
            it.alltoall(Cut::Even, Cut::Even)
        })
    }

    /// As [`alltoall`](Self::alltoall), with blocks of as many items as the counts say.
    pub fn alltoallv<T: Data>(
        &self,
        send: &[T],
        send_counts: &[usize],
        recv: &mut [T],
        recv_counts: &[usize],
    ) -> Result<()> {
        self.perform(
            ("Comm::alltoallv", Pattern::Alltoall(Cut::Counts(send_counts), Cut::Counts(recv_counts))),
            (send, recv),
            |it| it.alltoall(Cut::Counts(send_counts), Cut::Counts(recv_counts)),
        )
    }

    /// Combines the ranks' `send`, item by item, into `recv` at `root`. Elsewhere `recv` is not used.
    pub fn reduce<T: Data>(
        &self,
        send: &[T],
        recv: &mut [T],
        op: impl Reduction<T>,
        root: usize,
    ) -> Result<()> {
        self.perform(("Comm::reduce", Pattern::Reduce(operation(&op), root)), (send, recv), |it| {
            it.reduce(op, root)
        })
    }

    /// Combines the ranks' `send`, item by item, into every `recv`. All ranks get the same bits.
    pub fn allreduce<T: Data>(&self, send: &[T], recv: &mut [T], op: impl Reduction<T>) -> Result<()> {
        self.perform(("Comm::allreduce", Pattern::Allreduce(operation(&op))), (send, recv), |it| {
            it.operands(op, 1).map(Allreduce)
        })
    }

    /// As [`allreduce`](Self::allreduce), with the result in place of the operands.
    pub fn allreduce_in_place<T: Data>(&self, items: &mut [T], op: impl Reduction<T>) -> Result<()> {
        let (comm, pattern, len) = (self.turn()?, Pattern::Allreduce(operation(&op)), items.len());
        // SAFETY: the operation is over when this returns.
        let collective = Allreduce(unsafe { Arguments::in_place(self, items) }.operands(op, 1)?);
        let describe = |call: &mut Call| self.describe(call, pattern, observe::items::<T>(1), (len, len));
        observe::blocking("Comm::allreduce", describe, || comm.perform(&collective))
    }

    /// Combines the `item` of every rank.
    pub fn allreduce_one<T: Data>(&self, item: T, op: impl Reduction<T>) -> Result<T> {
        let mut result = [zero()];
        self.allreduce(&[item], &mut result, op).map(|()| result[0])
    }

    /// Combines the ranks' `send`, item by item, and gives each rank its block of the result.
    pub fn reduce_scatter<T: Data>(&self, send: &[T], recv: &mut [T], op: impl Reduction<T>) -> Result<()> {
        let shares = Shares::even(recv.len() * packed_size::<T>(), self.size());
        self.perform(("Comm::reduce_scatter", Pattern::Allreduce(operation(&op))), (send, recv), |it| {
            Ok(ReduceScatter { operands: it.operands(op, self.size())?, shares })
        })
    }

    /// Combines the `send` of the ranks up to and including this one.
    pub fn scan<T: Data>(&self, send: &[T], recv: &mut [T], op: impl Reduction<T>) -> Result<()> {
        self.perform(("Comm::scan", Pattern::Scan(operation(&op))), (send, recv), |it| {
            Ok(Scan { operands: it.operands(op, 1)?, exclusive: false })
        })
    }

    /// Combines the `send` of the ranks before this one. Rank 0's `recv` is left as it is.
    pub fn exscan<T: Data>(&self, send: &[T], recv: &mut [T], op: impl Reduction<T>) -> Result<()> {
        self.perform(("Comm::exscan", Pattern::Scan(operation(&op))), (send, recv), |it| {
            Ok(Scan { operands: it.operands(op, 1)?, exclusive: true })
        })
    }
}
