//! One-sided access.

mod epoch;
mod shared;

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::{fmt, slice};

pub use epoch::Epoch;
pub use shared::{SharedParts, SharedWindow};
use tutti_datatype::Datatype;
use tutti_engine::{Rank, Result, error};
use tutti_observer::Assertions;
use tutti_rma::{Lock, Memory};

use crate::data::datatype;
use crate::messages::rank_of;
use crate::nonblocking::in_background;
use crate::observe::{self, Call, Form, Pattern};
use crate::process::{Guarded, engine};
use crate::{Comm, Data};

/// An array of `T` on each rank, which the others read and write without that rank's taking part.
///
/// Accesses are made within an [`Epoch`], and have taken effect when it ends. If two touch the same item at once and
/// one is a put, which comes first is unspecified, but there is no data race.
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

/// Accesses that could not be completed may still use their buffers, so the program must not go on.
fn complete(accesses: Result<()>) {
    if let Err(error) = accesses {
        crate::abort(1, &format!("accesses to a window could not be completed: {error}"));
    }
}

impl<T: Data> Window<T> {
    /// Makes a window in which this rank has `len` items, with all bytes zero. Collective.
    pub fn new(comm: &Comm, len: usize) -> Result<Self> {
        Self::with_memory(comm, len, |len, alignment| Memory::Allocated { len, alignment })
    }

    /// `memory` takes the length in bytes, and the alignment.
    fn with_memory(comm: &Comm, len: usize, memory: fn(usize, usize) -> Memory) -> Result<Self> {
        let layout = std::alloc::Layout::array::<T>(len);
        let layout = layout.map_err(|_| error!(Size, "{len} items do not fit in memory"))?;
        let memory = memory(layout.size(), layout.align());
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
        unsafe { window.start()?.cast::<u8>().write_bytes(0, layout.size()) };
        window.inner.comm().perform(&tutti_engine::coll::Barrier).map(|()| window)
    }

    /// The first item of this rank's array.
    fn start(&self) -> Result<*mut T> {
        let part = self.inner.part(self.inner.comm().rank())?;
        Ok(if part.len == 0 { std::ptr::dangling_mut() } else { part.base.cast() })
    }

    fn epoch<'env, R>(
        &self,
        lock: Option<Lock>,
        work: impl FnOnce(&Epoch<'_, 'env, T>) -> R,
        end: impl FnOnce() -> Result<()>,
    ) -> R {
        let result = catch_unwind(AssertUnwindSafe(|| work(&Epoch::new(self, lock))));
        if result.is_err() && lock.is_none() {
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
        self.epoch(Some(kind), work, || self.watch(name, |_| {}, unlock, |call| _ = call.unlocked(rank)))
    }

    /// Runs `work` between two fences, with access to every rank. Collective.
    pub fn fence<'env, R>(&mut self, work: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>) -> Result<R> {
        complete(self.one_fence(false));
        self.epoch(None, work, || self.one_fence(true))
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
