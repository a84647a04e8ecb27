//! The accesses to a window.

use std::marker::PhantomData;
use std::sync::Mutex;

use tutti_datatype::{Builtin, Datatype, Predefined};
use tutti_engine::{Buf, RequestId, Result, error};
use tutti_observer::Operation;
use tutti_rma::{Lock, Target};

use super::{Window, complete};
use crate::data::{buf, is_dense, room, zero};
use crate::messages::rank_of;
use crate::observe::Call;
use crate::op::Atomic;
use crate::process::engine;
use crate::{Data, Number};

/// A time during which a rank may access a [`Window`]. An `index` counts items in the array of `rank`.
///
/// Under an exclusive lock a put or a get is a plain copy. Otherwise another rank may touch the same items, so it is an
/// atomic access: long ones to one rank take turns, and between nodes the target carries them out.
pub struct Epoch<'a, 'env, T: Data> {
    window: &'a Window<T>,
    /// There is none between fences.
    lock: Option<Lock>,
    /// Under an exclusive lock, it keeps this rank's own threads from each other.
    threads: Mutex<()>,
    /// Invariant, so that it cannot shrink to fit a buffer.
    buffers: PhantomData<&'a mut &'env ()>,
}

const FETCHING: Operation = Operation::Atomic { writes: true, fetches: true };

fn target(rank: usize, index: usize, count: usize, datatype: &Datatype) -> Result<Target<'_>> {
    let disp = index.try_into().map_err(|_| error!(RmaRange, "there is no item {index}"))?;
    Ok(Target { rank: rank_of(rank)?, disp, count, datatype })
}

/// Waits until the buffers of an access are free.
#[inline]
fn finish(request: Option<RequestId>) -> Result<()> {
    request.map_or(Ok(()), |request| engine().wait(request)?.outcome.into_result().map(drop))
}

impl<'a, 'env, T: Data> Epoch<'a, 'env, T> {
    pub(super) fn new(window: &'a Window<T>, lock: Option<Lock>) -> Self {
        Self { window, lock, threads: Mutex::new(()), buffers: PhantomData }
    }

    /// Runs `work`, which is the access `name` to `target`. If it `is_done`, it has its result when it returns.
    #[inline(always)]
    fn access(
        &self,
        (name, operation): (&'static str, Operation),
        target: &Target,
        is_done: bool,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let describe = |call: &mut Call| {
            let items =
                tutti_observer::Items::named(target.count, target.datatype, std::any::type_name::<T>());
            let offset = (target.disp as usize).wrapping_mul(size_of::<T>());
            call.access(
                operation,
                tutti_observer::Target { rank: target.rank, offset, items },
                Vec::new(),
                false,
            );
        };
        let _turn = (self.lock == Some(Lock::Exclusive)).then(|| tutti_os::sync::lock(&self.threads));
        self.window.watch(name, describe, work, |call| call.accessed(is_done))
    }

    /// Runs `plain`, a copy, if no other access can touch the `target`. Otherwise it runs `atomic`, which gets the same
    /// bytes as words: an atomic access is the one kind that may conflict with another.
    #[inline(always)]
    fn without_a_race<R>(
        &self,
        target: &Target,
        plain: impl FnOnce() -> Result<R>,
        atomic: impl FnOnce(&Target) -> Result<R>,
    ) -> Result<R> {
        if self.lock == Some(Lock::Exclusive) {
            return plain();
        }
        if !is_dense::<T>() {
            return atomic(target);
        }
        let word = match align_of::<T>() {
            1 => Predefined::Uint8,
            2 => Predefined::Uint16,
            4 => Predefined::Uint32,
            _ => Predefined::Uint64,
        };
        let count = target.count * size_of::<T>() / align_of::<T>().min(8);
        atomic(&Target { count, datatype: word.datatype(), ..*target })
    }

    /// Writes `items` to `rank`.
    pub fn put(&self, items: &[T], rank: usize, index: usize) -> Result<()> {
        let (window, target) = (&self.window.inner, target(rank, index, items.len(), &self.window.datatype)?);
        // SAFETY: the buffer is free when this returns.
        let items = unsafe { buf(items) };
        let plain = || finish(window.put(&items, &target, true)?);
        let atomic =
            |words: &Target| finish(window.accumulate(Builtin::Replace, (&items, None), words, true)?);
        self.access(("Epoch::put", Operation::Put), &target, true, || {
            self.without_a_race(&target, plain, atomic)
        })
    }

    /// # Safety
    /// Unless it `waits`, the items must outlast the epoch.
    unsafe fn read(
        &self,
        name: &'static str,
        items: &mut [T],
        (rank, index): (usize, usize),
        waits: bool,
    ) -> Result<()> {
        let (window, target) = (&self.window.inner, target(rank, index, items.len(), &self.window.datatype)?);
        // SAFETY: the buffer is free when this returns, or the caller keeps it.
        let items = unsafe { room(items) };
        let plain = || finish(window.get(&items, &target, waits)?);
        let atomic = |words: &Target| {
            finish(window.accumulate(Builtin::NoOp, (&Buf::EMPTY, Some(&items)), words, waits)?)
        };
        self.access((name, Operation::Get), &target, waits, || self.without_a_race(&target, plain, atomic))
    }

    /// Reads `items` from `rank`, and waits for them.
    pub fn get(&self, items: &mut [T], rank: usize, index: usize) -> Result<()> {
        // SAFETY: it waits.
        unsafe { self.read("Epoch::get", items, (rank, index), true) }
    }

    /// Reads `items` from `rank` by the end of the epoch, so that many reads can cross a network together.
    pub fn get_later(&self, items: &'env mut [T], rank: usize, index: usize) -> Result<()> {
        // SAFETY: `'env` outlasts the epoch, which nothing leaves before its accesses are complete.
        unsafe { self.read("Epoch::get_later", items, (rank, index), false) }
    }

    /// As [`put`](Self::put), but always `MPI_Put`: a plain copy or RDMA, which waits for no other access.
    ///
    /// # Safety
    /// No other access may touch those items of `rank` until this epoch has ended or been flushed.
    pub unsafe fn put_unchecked(&self, items: &[T], rank: usize, index: usize) -> Result<()> {
        let target = target(rank, index, items.len(), &self.window.datatype)?;
        // SAFETY: the buffer is free when this returns.
        let work = || finish(self.window.inner.put(&unsafe { buf(items) }, &target, true)?);
        self.access(("Epoch::put", Operation::Put), &target, true, work)
    }

    /// As [`get`](Self::get), but always `MPI_Get`.
    ///
    /// # Safety
    /// No access may write those items of `rank` meanwhile.
    pub unsafe fn get_unchecked(&self, items: &mut [T], rank: usize, index: usize) -> Result<()> {
        let target = target(rank, index, items.len(), &self.window.datatype)?;
        // SAFETY: the buffer is free when this returns.
        let work = || finish(self.window.inner.get(&unsafe { room(items) }, &target, true)?);
        self.access(("Epoch::get", Operation::Get), &target, true, work)
    }

    /// Waits until this rank's accesses so far have taken effect. It needs a lock.
    pub fn flush(&self) -> Result<()> {
        let flush = || self.window.inner.flush(None, false);
        self.require_lock("flush").map(|()| {
            complete(self.window.watch("Epoch::flush", |_| {}, flush, |call| call.flush(None, false)))
        })
    }

    fn require_lock(&self, call: &str) -> Result<()> {
        if self.lock.is_some() {
            Ok(())
        } else {
            Err(error!(RmaSync, "`{call}` needs a lock, and not a fence"))
        }
    }
}

/// Atomic accesses.
impl<T: Number> Epoch<'_, '_, T> {
    /// Combines `items` into those of `rank`, each atomically.
    pub fn accumulate<O: Atomic<T>>(&self, items: &[T], _op: O, rank: usize, index: usize) -> Result<()> {
        let target = target(rank, index, items.len(), T::NAMED.datatype())?;
        // SAFETY: the buffer is free when this returns.
        let items = unsafe { buf(items) };
        let work = || finish(self.window.inner.accumulate(O::BUILTIN, (&items, None), &target, true)?);
        self.access(
            ("Epoch::accumulate", Operation::Atomic { writes: true, fetches: false }),
            &target,
            true,
            work,
        )
    }

    /// Combines `item` into one of `rank`, and gives what that was before.
    pub fn fetch_and_op<O: Atomic<T>>(&self, item: T, _op: O, rank: usize, index: usize) -> Result<T> {
        let (target, item, mut before) = (target(rank, index, 1, T::NAMED.datatype())?, [item], [zero()]);
        // SAFETY: the buffers are free once the access is finished.
        let (item, result) = unsafe { (buf(&item), room(&mut before)) };
        let work =
            || finish(self.window.inner.accumulate(O::BUILTIN, (&item, Some(&result)), &target, true)?);
        self.access(("Epoch::fetch_and_op", FETCHING), &target, true, work)?;
        Ok(before[0])
    }

    /// Replaces an integer of `rank` with `new` if it is `expected`, and gives what it was before. It needs a lock.
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, index: usize) -> Result<T> {
        self.require_lock("compare_and_swap")?;
        let (target, items, mut before) =
            (target(rank, index, 1, T::NAMED.datatype())?, [expected, new], [zero()]);
        // SAFETY: the buffers are free after the flush.
        let (expected, new, result) = unsafe { (buf(&items[..1]), buf(&items[1..]), room(&mut before)) };
        self.access(("Epoch::compare_and_swap", FETCHING), &target, true, || {
            self.window.inner.compare_and_swap(&new, &expected, &result, &target)?;
            complete(self.window.inner.flush(Some(target.rank), false));
            Ok(())
        })?;
        Ok(before[0])
    }
}
