//! Operations that are set up once and started again and again.

use std::fmt;
use std::future::poll_fn;
use std::mem::{self, MaybeUninit};

use tutti_engine::{RequestId, Result, Status, error};

use super::driver::Awaiting;
use super::ledger::{DETACHED, is_done, keep, result_of};
use crate::buffers::Region;
use crate::forms::Regions;
use crate::observe::{self, Call};
use crate::process::engine;

/// A persistent request of the engine's, which is freed with this.
pub struct Rounds {
    pub id: RequestId,
    /// Whether it has been started, and not waited for since.
    pub is_active: bool,
    awaiting: Awaiting,
}

impl Rounds {
    pub fn new(id: RequestId) -> Self {
        Self { id, is_active: false, awaiting: Awaiting::NotYet }
    }

    #[inline]
    pub fn require_active(&self, is_active: bool) -> Result<()> {
        match (self.is_active, is_active) {
            (true, false) => Err(error!(Request, "the request has been started: wait for it first")),
            (false, true) => Err(error!(Request, "the request has not been started")),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.require_active(false)?;
        let describe = |call: &mut Call| {
            call.given(&[Some(self.id)]);
            call.start(0);
        };
        observe::blocking("Request::start", describe, || engine().start(self.id))?;
        (self.is_active, self.awaiting) = (true, Awaiting::NotYet);
        Ok(())
    }

    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        self.require_active(true)?;
        let (id, is_needed) = (self.id, matches!(self.awaiting, Awaiting::NotYet));
        let result =
            result_of(id, observe::completing("Request::wait", id, is_needed, || engine().wait(id))?);
        self.is_active = false;
        result
    }

    pub async fn end(&mut self) {
        poll_fn(|context| self.awaiting.poll(self.id, context)).await;
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        let describe = |call: &mut Call| {
            call.given(&[Some(self.id)]);
            call.free(0);
        };
        // It fails only for a request that is gone.
        let _ = observe::blocking("Request::drop", describe, || engine().free(self.id));
    }
}

/// An operation that can be started again and again on the buffers `B`, which it owns. [`Comm::prepare`] makes one.
///
/// ```
/// # tutti_mpi::testing::on_ranks(3);
/// let world = tutti_mpi::init()?;
/// let mut sum = world.prepare().allreduce(vec![0], tutti_mpi::op::Sum)?;
/// for step in 0..10 {
///     sum.buffers_mut()?[0] = step;
///     sum.start()?;
///     sum.wait()?;
///     assert_eq!(sum.buffers()?[0], step * world.size());
/// }
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// If it is dropped after a start, a receive is cancelled and anything else goes on.
///
/// [`Comm::prepare`]: crate::Comm::prepare
pub struct PersistentRequest<B: Send, R = ()> {
    /// `None` only while it is dropped.
    rounds: Option<Rounds>,
    /// Always there, but hidden from the compiler as those of a `Request` are.
    buffers: MaybeUninit<B>,
    regions: Regions<B>,
    /// Where the engine takes the items to be.
    prepared: [Region; 2],
    may_have_moved: bool,
    result: fn(Status) -> Result<R>,
    is_receive: bool,
}

impl<B: Send, R> PersistentRequest<B, R> {
    /// # Safety
    /// `id` must be an inactive request on the `regions` of `buffers`, which borrow nothing that can end.
    pub(crate) unsafe fn new(
        id: RequestId,
        buffers: B,
        regions: Regions<B>,
        (result, is_receive): (fn(Status) -> Result<R>, bool),
    ) -> Self {
        let (rounds, prepared, buffers) =
            (Some(Rounds::new(id)), regions(&buffers), MaybeUninit::new(buffers));
        Self { rounds, buffers, regions, prepared, may_have_moved: false, result, is_receive }
    }

    #[inline(always)]
    fn rounds(&self) -> &Rounds {
        self.rounds.as_ref().expect("only the destructor takes it")
    }

    #[inline(always)]
    fn rounds_mut(&mut self) -> &mut Rounds {
        self.rounds.as_mut().expect("only the destructor takes it")
    }

    /// The buffers. It fails between a start and its wait.
    #[inline]
    pub fn buffers(&self) -> Result<&B> {
        // SAFETY: they are there, and no operation has them.
        self.rounds().require_active(false).map(|()| unsafe { self.buffers.assume_init_ref() })
    }

    /// As [`buffers`](Self::buffers), to change their items. If they move or change their length, a start fails.
    #[inline]
    pub fn buffers_mut(&mut self) -> Result<&mut B> {
        self.rounds().require_active(false)?;
        self.may_have_moved = true;
        // SAFETY: as above.
        Ok(unsafe { self.buffers.assume_init_mut() })
    }

    /// Starts the operation.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        if self.may_have_moved {
            if (self.regions)(self.buffers()?) != self.prepared {
                return Err(error!(
                    Buffer,
                    "a buffer has moved or changed its length since the request was prepared"
                ));
            }
            self.may_have_moved = false;
        }
        self.rounds_mut().start()
    }

    /// Waits for the operation that was started. A receive gives its status.
    #[inline]
    pub fn wait(&mut self) -> Result<R> {
        self.rounds_mut().wait().and_then(self.result)
    }

    /// As [`wait`](Self::wait), under any executor.
    pub async fn completion(&mut self) -> Result<R> {
        self.rounds_mut().end().await;
        self.wait()
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        is_done(self.rounds().id)
    }
}

impl<B: Send, R> Drop for PersistentRequest<B, R> {
    fn drop(&mut self) {
        let Some(mut rounds) = self.rounds.take() else { return };
        if rounds.is_active && self.is_receive {
            // Whoever dropped the receive has no use for its result.
            let _ = engine().cancel(rounds.id).and_then(|()| rounds.wait());
        }
        // SAFETY: they are there, and borrow nothing that can end.
        let buffers = unsafe { keep(mem::replace(&mut self.buffers, MaybeUninit::uninit())) };
        if rounds.is_active {
            DETACHED.adopt(rounds.id, Some(Box::new((rounds, buffers))));
        }
    }
}

impl<B: Send, R> fmt::Debug for PersistentRequest<B, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersistentRequest").field("active", &self.rounds().is_active).finish_non_exhaustive()
    }
}
