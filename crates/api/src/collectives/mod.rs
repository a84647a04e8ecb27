//! Blocking collectives.

mod arguments;

pub use arguments::{Arguments, Cut, NamesRoot};
use tutti_engine::Result;

use crate::data::{zero, zeroes};
use crate::op::Reduction;
use crate::{Comm, Data};

/// Collectives. A buffer with a block for each rank has them one after another, in the order of the ranks.
impl Comm {
    /// Waits until every rank has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.blocking().barrier()
    }

    /// Copies the `items` of `root` to every rank.
    pub fn bcast<T: Data>(&self, items: &mut [T], root: usize) -> Result<()> {
        self.blocking().bcast(items, root).map(drop)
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
        self.blocking().gather(send, recv, root).map(drop)
    }

    /// As [`gather`](Self::gather), with blocks of as many items as the `counts` of `root` say.
    pub fn gatherv<T: Data>(&self, send: &[T], recv: &mut [T], counts: &[usize], root: usize) -> Result<()> {
        self.blocking().gatherv(send, recv, counts, root).map(drop)
    }

    /// Gives each rank its block of the `send` of `root`. Elsewhere `send` is not used.
    pub fn scatter<T: Data>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        self.blocking().scatter(send, recv, root).map(drop)
    }

    /// As [`scatter`](Self::scatter), with blocks of as many items as the `counts` of `root` say.
    pub fn scatterv<T: Data>(&self, send: &[T], counts: &[usize], recv: &mut [T], root: usize) -> Result<()> {
        self.blocking().scatterv(send, counts, recv, root).map(drop)
    }

    /// Puts each rank's `send` into its block of every rank's `recv`.
    pub fn allgather<T: Data>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.blocking().allgather(send, recv).map(drop)
    }

    /// As [`allgather`](Self::allgather), with blocks of as many items as `counts` say.
    pub fn allgatherv<T: Data>(&self, send: &[T], recv: &mut [T], counts: &[usize]) -> Result<()> {
        self.blocking().allgatherv(send, recv, counts).map(drop)
    }

    /// The `item` of each rank.
    pub fn allgather_one<T: Data>(&self, item: T) -> Result<Vec<T>> {
        let mut all = zeroes(self.size())?;
        self.allgather(&[item], &mut all).map(|()| all)
    }

    /// Sends each rank its block of `send`, and fills each rank's block of `recv` from it.
    pub fn alltoall<T: Data>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.blocking().alltoall(send, recv).map(drop)
    }

    /// As [`alltoall`](Self::alltoall), with blocks of as many items as the counts say.
    pub fn alltoallv<T: Data>(
        &self,
        send: &[T],
        send_counts: &[usize],
        recv: &mut [T],
        recv_counts: &[usize],
    ) -> Result<()> {
        self.blocking().alltoallv(send, send_counts, recv, recv_counts).map(drop)
    }

    /// Combines the ranks' `send`, item by item, into `recv` at `root`. Elsewhere `recv` is not used.
    pub fn reduce<T: Data>(
        &self,
        send: &[T],
        recv: &mut [T],
        op: impl Reduction<T>,
        root: usize,
    ) -> Result<()> {
        self.blocking().reduce(send, recv, op, root).map(drop)
    }

    /// Combines the ranks' `send`, item by item, into every `recv`. All ranks get the same bits.
    pub fn allreduce<T: Data>(&self, send: &[T], recv: &mut [T], op: impl Reduction<T>) -> Result<()> {
        self.blocking().allreduce_into(send, recv, op).map(drop)
    }

    /// As [`allreduce`](Self::allreduce), with the result in place of the operands.
    pub fn allreduce_in_place<T: Data>(&self, items: &mut [T], op: impl Reduction<T>) -> Result<()> {
        self.blocking().allreduce(items, op).map(drop)
    }

    /// Combines the `item` of every rank.
    pub fn allreduce_one<T: Data>(&self, item: T, op: impl Reduction<T>) -> Result<T> {
        let mut result = [zero()];
        self.allreduce(&[item], &mut result, op).map(|()| result[0])
    }

    /// Combines the ranks' `send`, item by item, and gives each rank its block of the result.
    pub fn reduce_scatter<T: Data>(&self, send: &[T], recv: &mut [T], op: impl Reduction<T>) -> Result<()> {
        self.blocking().reduce_scatter(send, recv, op).map(drop)
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), with blocks of as many items as `counts` say.
    pub fn reduce_scatterv<T: Data>(
        &self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
        op: impl Reduction<T>,
    ) -> Result<()> {
        self.blocking().reduce_scatterv(send, recv, counts, op).map(drop)
    }

    /// Combines the `send` of the ranks up to and including this one.
    pub fn scan<T: Data>(&self, send: &[T], recv: &mut [T], op: impl Reduction<T>) -> Result<()> {
        self.blocking().scan(send, recv, op).map(drop)
    }

    /// Combines the `send` of the ranks before this one. Rank 0's `recv` is left as it is.
    pub fn exscan<T: Data>(&self, send: &[T], recv: &mut [T], op: impl Reduction<T>) -> Result<()> {
        self.blocking().exscan(send, recv, op).map(drop)
    }
}
