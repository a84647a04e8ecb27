//! Memory that the ranks of a node share.

use std::{fmt, slice};

use tutti_engine::{Rank, Result, error};
use tutti_rma::{Lock, Memory};

use super::Window;
use crate::messages::rank_of;
use crate::{Comm, Data};

/// An array of `T` that the ranks of one node share, as slices. Each rank gives a part, and the parts lie side by side.
///
/// Reading takes a shared lock on every part, and writing an exclusive lock on one, so no slice changes under its holder.
///
/// ```
/// # tutti_mpi::testing::on_ranks(3);
/// let node = tutti_mpi::init()?.split_by_node()?;
/// let mut table = tutti_mpi::SharedWindow::<usize>::new(&node, 2)?;
/// table.write(node.rank(), |part| part.fill(node.rank()))?;
/// node.barrier()?;
/// table.read(|parts| assert_eq!(parts.all(), [0, 0, 1, 1, 2, 2]))?;
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// Dropping it does not wait. Its memory is freed once every rank has dropped it.
pub struct SharedWindow<T: Data> {
    window: Window<T>,
    /// The address of the first item, whose provenance is exposed.
    first: usize,
    /// Where each rank's part starts, in items, and then where the last ends.
    bounds: Vec<usize>,
}

/// The parts of a [`SharedWindow`], while nobody writes them.
#[derive(Clone, Copy, Debug)]
pub struct SharedParts<'a, T> {
    items: &'a [T],
    bounds: &'a [usize],
}

impl<'a, T> SharedParts<'a, T> {
    /// The items of all ranks, in their order.
    pub fn all(&self) -> &'a [T] {
        self.items
    }

    /// The part of `rank`, if there is such a rank.
    pub fn of(&self, rank: usize) -> Option<&'a [T]> {
        Some(&self.items[*self.bounds.get(rank)?..*self.bounds.get(rank + 1)?])
    }
}

impl<T: Data> SharedWindow<T> {
    /// Makes a window in which this rank has `len` items, with all bytes zero. Collective.
    pub fn new(comm: &Comm, len: usize) -> Result<Self> {
        let memory = |len, alignment| Memory::Shared { len, alignment, contiguous: true };
        let window = Window::with_memory(comm, len, memory)?;
        let start = window.inner.part(Rank::NULL)?;
        let first = if start.len == 0 { std::ptr::dangling_mut::<T>() } else { start.base.cast() };
        let (size, mut bounds) = (size_of::<T>().max(1), vec![0]);
        for rank in 0..comm.size() {
            let (part, before) = (window.inner.part(rank.into())?, bounds[rank]);
            let is_in_place = part.len == 0 || part.base.addr() == first.addr() + before * size;
            if part.unit != size || !part.len.is_multiple_of(size) || !first.is_aligned() || !is_in_place {
                return Err(error!(
                    Type,
                    "the items of rank {rank} are not of type {}",
                    std::any::type_name::<T>()
                ));
            }
            bounds.push(before + part.len / size);
        }
        Ok(Self { window, first: first.expose_provenance(), bounds })
    }

    fn first(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.first)
    }

    /// Runs `work` on all parts, which other ranks may read meanwhile.
    pub fn read<R>(&mut self, work: impl FnOnce(SharedParts<'_, T>) -> R) -> Result<R> {
        let (first, bounds) = (self.first(), &self.bounds[..]);
        self.window.lock_all(|_| {
            // SAFETY: the parts are side by side, and the locks keep out `write`, which alone changes them.
            let items = unsafe { slice::from_raw_parts(first, bounds[bounds.len() - 1]) };
            Ok(work(SharedParts { items, bounds }))
        })
    }

    /// Runs `work` on the part of `rank`, which no other rank can use meanwhile.
    pub fn write<R>(&mut self, rank: usize, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.window.inner.comm().group().member(rank_of(rank)?)?;
        let (first, start, end) = (self.first(), self.bounds[rank], self.bounds[rank + 1]);
        // SAFETY: the part is within the window, and the lock keeps out `read` and every other `write` of it.
        let part = || unsafe { slice::from_raw_parts_mut(first.add(start), end - start) };
        self.window.lock(Lock::Exclusive, rank, |_| Ok(work(part())))
    }
}

impl<T: Data> fmt::Debug for SharedWindow<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedWindow").field("bounds", &self.bounds).finish_non_exhaustive()
    }
}
