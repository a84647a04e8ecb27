//! One-sided access.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::{fmt, slice};

use tutti_datatype::Datatype;
use tutti_engine::{Rank, RequestId, Result, error};
use tutti_observer::{Assertions, Operation};
use tutti_rma::{Lock, Memory, Target};

use crate::data::{buf, datatype, room, zero};
use crate::messages::rank_of;
use crate::nonblocking::in_background;
use crate::observe::{self, Call, Form, Pattern};
use crate::op::Atomic;
use crate::process::{Guarded, engine};
use crate::{Comm, Data, Number};

/// An array of `T` on each rank, which the others read and write without that rank's taking part.
///
/// Accesses are made within an [`Epoch`], and have taken effect when it ends. If two in one epoch touch the same
/// item, one writes it, and they are not both atomic, the value is unspecified.
///
/// ```
/// use tutti_mpi::{Window, op::Sum};
///
/// let world = tutti_mpi::init()?;
/// let mut counter = Window::<u64>::new(world, 1)?;
/// let ticket = counter.lock_all(|epoch| epoch.fetch_and_op(1, Sum, 0, 0))?;
/// assert!(ticket < world.size() as u64);
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// Dropping it does not wait. Its memory is freed once every rank has dropped it.
pub struct Window<T: Data> {
    inner: Guarded<Arc<tutti_rma::Window>>,
    datatype: Datatype,
    len: usize,
    items: PhantomData<T>,
}

/// A time during which a rank may access a [`Window`]. An `index` counts items in the array of `rank`.
pub struct Epoch<'a, 'env, T: Data> {
    window: &'a Window<T>,
    is_locked: bool,
    /// Invariant, so that it cannot shrink to fit a buffer.
    buffers: PhantomData<&'a mut &'env ()>,
}

const FETCHING: Operation = Operation::Atomic { writes: true, fetches: true };

/// Accesses that could not be completed may still use their buffers, so the program must not go on.
fn complete(accesses: Result<()>) {
    if let Err(error) = accesses {
        crate::abort(1, &format!("accesses to a window could not be completed: {error}"));
    }
}

impl<T: Data> Window<T> {
    /// Makes a window in which this rank has `len` items, with all bytes zero. Collective.
    pub fn new(comm: &Comm, len: usize) -> Result<Self> {
        let layout = std::alloc::Layout::array::<T>(len);
        let layout = layout.map_err(|_| error!(Size, "{len} items do not fit in memory"))?;
        let memory = Memory::Allocated { len: layout.size(), alignment: layout.align() };
        let turn = comm.turn()?;
        // SAFETY: the memory is the window's own.
        let make =
            || engine().block_on(unsafe { tutti_rma::Window::new(&turn, memory, size_of::<T>().max(1)) });
        let describe =
            |call: &mut Call| comm.describe(call, Pattern::Barrier, observe::items::<u8>(1), (0, 0));
        let inner = observe::watch(("Window::new", Form::Blocking), describe, make, |call, inner| {
            observe::on(call, inner.comm(), "window");
            call.make_window(Vec::new(), false);
        })?;
        let window =
            Self { inner: Guarded::new(Arc::new(inner)), datatype: datatype::<T>(), len, items: PhantomData };
        // SAFETY: the array has `len` items, and no rank has the window before the barrier.
        unsafe { window.start()?.write_bytes(0, len) };
        window.inner.comm().perform(&tutti_engine::coll::Barrier).map(|()| window)
    }

    /// The first item of this rank's array.
    fn start(&self) -> Result<*mut T> {
        let part = self.inner.part(self.inner.comm().rank())?;
        Ok(if part.len == 0 { std::ptr::dangling_mut() } else { part.base.cast() })
    }

    fn epoch<'env, R>(
        &self,
        is_locked: bool,
        work: impl FnOnce(&Epoch<'_, 'env, T>) -> R,
        end: impl FnOnce() -> Result<()>,
    ) -> R {
        let result =
            catch_unwind(AssertUnwindSafe(|| work(&Epoch { window: self, is_locked, buffers: PhantomData })));
        if result.is_err() && !is_locked {
            crate::abort(1, "a panic between a window's fences, which the other ranks cannot leave");
        }
        complete(end());
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Runs `work` as the call `name` on this window. `before` and `after` describe it.
    #[inline(always)]
    fn watch<R>(
        &self,
        name: &'static str,
        before: impl FnOnce(&mut Call),
        work: impl FnOnce() -> Result<R>,
        after: impl FnOnce(&mut Call),
    ) -> Result<R> {
        let before = |call: &mut Call| {
            observe::on(call, self.inner.comm(), "window");
            before(call);
        };
        observe::watch((name, Form::Blocking), before, work, |call, _| after(call))
    }

    fn one_fence(&self, is_last: bool) -> Result<()> {
        let describe = |call: &mut Call| call.fence(Assertions::default());
        self.watch("Window::fence", describe, || self.inner.fence(is_last), |call| call.flush(None, false))
    }

    /// Runs `work` with a lock on `rank`, or on all ranks.
    fn locked<'env, R>(
        &self,
        kind: Lock,
        rank: Option<Rank>,
        work: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let name = if rank.is_some() { "Window::lock" } else { "Window::lock_all" };
        let lock =
            || rank.map_or_else(|| self.inner.lock_all(false), |rank| self.inner.lock(kind, rank, false));
        let unlock = || rank.map_or_else(|| self.inner.unlock_all(), |rank| self.inner.unlock(rank));
        let held =
            if kind == Lock::Shared { tutti_observer::Lock::Shared } else { tutti_observer::Lock::Exclusive };
        self.watch(name, |_| {}, lock, |call| _ = call.locked(rank, held, Assertions::default()))?;
        self.epoch(true, work, || self.watch(name, |_| {}, unlock, |call| _ = call.unlocked(rank)))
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
        self.watch(name, describe, work, |call| call.accessed(is_done))
    }

    /// Runs `work` between two fences, with access to every rank. Collective.
    pub fn fence<'env, R>(&mut self, work: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>) -> Result<R> {
        complete(self.one_fence(false));
        self.epoch(false, work, || self.one_fence(true))
    }

    /// Runs `work` with a lock on the array of `rank`.
    pub fn lock<'env, R>(
        &mut self,
        kind: Lock,
        rank: usize,
        work: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.locked(kind, Some(rank_of(rank)?), work)
    }

    /// Runs `work` with a shared lock on every rank's array.
    pub fn lock_all<'env, R>(&mut self, work: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>) -> Result<R> {
        self.locked(Lock::Shared, None, work)
    }

    /// Runs `work` on this rank's own array, with an exclusive lock on it.
    pub fn local<R>(&mut self, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (start, len, me) = (self.start()?, self.len, self.inner.comm().rank().index());
        // SAFETY: the lock keeps out other locks, and no rank is between fences unless this one is too.
        self.lock(Lock::Exclusive, me, |_| Ok(work(unsafe { slice::from_raw_parts_mut(start, len) })))
    }
}

impl<T: Data> Drop for Window<T> {
    fn drop(&mut self) {
        let _ = self.watch("Window::drop", |_| {}, || Ok(()), |call| call.forget());
        let window = Arc::clone(&self.inner);
        in_background(self.inner.comm(), async move { window.free().await });
    }
}

impl<T: Data> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("len", &self.len).finish_non_exhaustive()
    }
}

fn target(rank: usize, index: usize, count: usize, datatype: &Datatype) -> Result<Target<'_>> {
    let disp = index.try_into().map_err(|_| error!(RmaRange, "there is no item {index}"))?;
    Ok(Target { rank: rank_of(rank)?, disp, count, datatype })
}

/// Waits until the buffers of an access are free.
#[inline]
fn finish(request: Option<RequestId>) -> Result<()> {
    request.map_or(Ok(()), |request| engine().wait(request)?.outcome.into_result().map(drop))
}

impl<'env, T: Data> Epoch<'_, 'env, T> {
    /// Writes `items` to `rank`.
    pub fn put(&self, items: &[T], rank: usize, index: usize) -> Result<()> {
        let target = target(rank, index, items.len(), &self.window.datatype)?;
        // SAFETY: the buffer is free when this returns.
        let work = || finish(self.window.inner.put(&unsafe { buf(items) }, &target, true)?);
        self.window.access(("Epoch::put", Operation::Put), &target, true, work)
    }

    /// Reads `items` from `rank`, and waits for them.
    pub fn get(&self, items: &mut [T], rank: usize, index: usize) -> Result<()> {
        let target = target(rank, index, items.len(), &self.window.datatype)?;
        // SAFETY: the buffer is free when this returns.
        let work = || finish(self.window.inner.get(&unsafe { room(items) }, &target, true)?);
        self.window.access(("Epoch::get", Operation::Get), &target, true, work)
    }

    /// Reads `items` from `rank` by the end of the epoch, so that many reads can cross a network together.
    pub fn get_later(&self, items: &'env mut [T], rank: usize, index: usize) -> Result<()> {
        let target = target(rank, index, items.len(), &self.window.datatype)?;
        // SAFETY: `'env` outlasts the epoch, which nothing leaves before its accesses are complete.
        let work = || self.window.inner.get(&unsafe { room(items) }, &target, false).map(drop);
        self.window.access(("Epoch::get_later", Operation::Get), &target, false, work)
    }

    /// Waits until this rank's accesses so far have taken effect. It needs a lock.
    pub fn flush(&self) -> Result<()> {
        let flush = || self.window.inner.flush(None, false);
        self.require_lock("flush").map(|()| {
            complete(self.window.watch("Epoch::flush", |_| {}, flush, |call| call.flush(None, false)))
        })
    }

    fn require_lock(&self, call: &str) -> Result<()> {
        if self.is_locked { Ok(()) } else { Err(error!(RmaSync, "`{call}` needs a lock, and not a fence")) }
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
        self.window.access(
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
        self.window.access(("Epoch::fetch_and_op", FETCHING), &target, true, work)?;
        Ok(before[0])
    }

    /// Replaces an integer of `rank` with `new` if it is `expected`, and gives what it was before. It needs a lock.
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, index: usize) -> Result<T> {
        self.require_lock("compare_and_swap")?;
        let (target, items, mut before) =
            (target(rank, index, 1, T::NAMED.datatype())?, [expected, new], [zero()]);
        // SAFETY: the buffers are free after the flush.
        let (expected, new, result) = unsafe { (buf(&items[..1]), buf(&items[1..]), room(&mut before)) };
        self.window.access(("Epoch::compare_and_swap", FETCHING), &target, true, || {
            self.window.inner.compare_and_swap(&new, &expected, &result, &target)?;
            complete(self.window.inner.flush(Some(target.rank), false));
            Ok(())
        })?;
        Ok(before[0])
    }
}
