//! [`Start`], where it comes from, and its point-to-point calls.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use tutti_engine::{Mode, Rank, RequestId, Result, Status, Tag};

use super::{Begun, Blocking, Form, Names, Nonblocking, Persistent, names, one_region};
use crate::messages::peer_of;
use crate::nonblocking::Ledger;
use crate::observe::{self, Call};
use crate::{Comm, Peer, Readable, Writable};

/// Makes operations in the [form](crate::forms) `F`, on buffers that outlive `'env`. Each call is otherwise like that of
/// [`Comm`]. The root of a collective is an `At`: a rank, or on an [`InterComm`](crate::InterComm) a [`Root`](crate::Root).
///
/// [`Comm::start`] gives one for buffers that the request can own. They come back with the result:
///
/// ```
/// # let world = tutti_mpi::init()?;
/// let receive = world.start().recv(vec![0; 3], world.rank(), 0)?;
/// world.send(&[1, 2, 3], world.rank(), 0)?;
/// let (items, status) = receive.wait()?;
/// assert_eq!((items, status.count), (vec![1, 2, 3], 3));
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// [`Comm::scope`] gives one for borrowed buffers, and waits for whatever was started:
///
/// ```
/// # let world = tutti_mpi::init()?;
/// let (edge, mut halo) = ([1.0, 2.0], [0.0; 2]);
/// world.scope(|start| {
///     start.recv(&mut halo, world.rank(), 0)?;
///     start.send(&edge, world.rank(), 0)?;
///     Ok(())
/// })?;
/// assert_eq!(halo, edge);
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// [`Comm::prepare`] gives one for persistent requests, and [`Comm::blocking`] one whose calls block.
#[derive(Clone, Copy)]
pub struct Start<'a, 'env, F = Nonblocking, At = usize> {
    pub(super) comm: &'a Comm,
    pub(super) scope: Option<&'a Arc<Ledger>>,
    /// Invariant, so that it cannot shrink to fit a buffer.
    buffers: PhantomData<&'a mut &'env ()>,
    form: PhantomData<(F, At)>,
}

/// The forms of an operation.
impl Comm {
    /// Starts operations on buffers that are owned, or `'static`.
    #[inline]
    pub fn start(&self) -> Start<'_, 'static> {
        Start::unscoped(self)
    }

    /// Makes [persistent requests](crate::PersistentRequest) on buffers that are owned, or `'static`.
    #[inline]
    pub fn prepare(&self) -> Start<'_, 'static, Persistent> {
        Start::unscoped(self)
    }

    /// Makes blocking calls on any kind of [buffer](Readable), where the methods of `Comm` itself take only slices.
    #[inline(always)]
    pub fn blocking<'env>(&self) -> Start<'_, 'env, Blocking> {
        Start::blocking(self)
    }

    /// Lets `work` start operations on borrowed buffers, and waits for them all, even if their requests were leaked.
    ///
    /// The error of a request that was dropped is the scope's. If `work` fails or panics, its sends and receives are
    /// cancelled.
    pub fn scope<'env, R>(&self, work: impl FnOnce(Start<'_, 'env>) -> Result<R>) -> Result<R> {
        scope(self, work)
    }
}

pub fn scope<'env, At, R>(
    comm: &Comm,
    work: impl FnOnce(Start<'_, 'env, Nonblocking, At>) -> Result<R>,
) -> Result<R> {
    let ledger = Arc::new(Ledger::new());
    let start = Start { comm, scope: Some(&ledger), buffers: PhantomData, form: PhantomData };
    let result = catch_unwind(AssertUnwindSafe(|| work(start)));
    if !matches!(result, Ok(Ok(_))) {
        ledger.cancel_all();
    }
    let settled = observe::blocking("Comm::scope", |_| {}, || ledger.settle());
    let value = result.unwrap_or_else(|panic| resume_unwind(panic))?;
    settled.map(|()| value)
}

// These two and `scope` are the only makers, so `'env` is always what `Form::output` needs.
impl<'a, F, At> Start<'a, 'static, F, At> {
    #[inline(always)]
    pub(crate) fn unscoped(comm: &'a Comm) -> Self {
        Self { comm, scope: None, buffers: PhantomData, form: PhantomData }
    }
}

impl<'a, At> Start<'a, '_, Blocking, At> {
    #[inline(always)]
    pub(crate) fn blocking(comm: &'a Comm) -> Self {
        Self { comm, scope: None, buffers: PhantomData, form: PhantomData }
    }
}

/// Runs `make`, which gives a request, as a call in the form `F`.
#[inline(always)]
pub(super) fn request<F: Form>(
    names: Names,
    describe: impl FnOnce(&mut Call),
    make: impl FnOnce() -> Result<RequestId>,
) -> Result<Begun> {
    observe::starting((names[F::OBSERVED as usize], F::OBSERVED), describe, make).map(Begun::Request)
}

/// Point-to-point calls.
impl<'env, F: Form, At> Start<'_, 'env, F, At> {
    #[inline(always)]
    fn send_in_mode<B: Readable + 'env>(
        self,
        items: B,
        dest: Rank,
        tag: Tag,
        mode: Mode,
    ) -> Result<F::Output<B>> {
        let names = if mode == Mode::Standard { names!("send") } else { names!("ssend") };
        let begin = |items: &mut B| {
            let (comm, region) = (self.comm, items.region());
            let describe = |call: &mut Call| {
                comm.name_in(call).send(observe::items::<B::Item>(region.len), dest, tag, Some(mode))
            };
            // SAFETY: the form keeps the items for as long as the operation needs them.
            let buf = unsafe { region.buf::<B::Item>() }?;
            match F::OBSERVED {
                observe::Form::Blocking => observe::blocking(
                    names[0],
                    describe,
                    #[inline(always)]
                    || comm.inner.send(&buf, dest, tag, mode),
                )
                .map(|()| Begun::Over(Status::EMPTY)),
                observe::Form::Nonblocking => {
                    request::<F>(names, describe, || comm.inner.isend(&buf, dest, tag, mode))
                }
                observe::Form::Persistent => {
                    request::<F>(names, describe, || comm.inner.send_init(&buf, dest, tag, mode))
                }
            }
        };
        // SAFETY: the items outlive `'env`.
        unsafe { F::output(items, (self.scope, one_region), begin) }
    }

    /// As [`Comm::send`].
    #[inline]
    pub fn send<B: Readable + 'env>(self, items: B, dest: impl Into<Peer>, tag: u32) -> Result<F::Output<B>> {
        self.send_in_mode(items, peer_of(dest)?, Tag(tag), Mode::Standard)
    }

    /// As [`Comm::ssend`].
    pub fn ssend<B: Readable + 'env>(
        self,
        items: B,
        dest: impl Into<Peer>,
        tag: u32,
    ) -> Result<F::Output<B>> {
        self.send_in_mode(items, peer_of(dest)?, Tag(tag), Mode::Synchronous)
    }

    /// As [`Comm::recv`]. A `Vec` keeps its length, and the status says how much of it was filled.
    #[inline]
    pub fn recv<B: Writable + 'env>(
        self,
        items: B,
        source: impl Into<Peer>,
        tag: u32,
    ) -> Result<F::Received<B>> {
        let (names, source, tag) = (names!("recv"), peer_of(source)?, Tag(tag));
        let begin = |items: &mut B| {
            let (comm, region) = (self.comm, items.region_mut());
            let describe = |call: &mut Call| {
                comm.name_in(call).receive(observe::items::<B::Item>(region.len), source, tag)
            };
            // SAFETY: the form keeps the items for as long as the operation needs them.
            let buf = unsafe { region.buf::<B::Item>() }?;
            match F::OBSERVED {
                observe::Form::Blocking => observe::receiving(
                    names[0],
                    describe,
                    #[inline(always)]
                    || comm.inner.recv(&buf, source, tag),
                )
                .map(Begun::Over),
                observe::Form::Nonblocking => {
                    request::<F>(names, describe, || comm.inner.irecv(&buf, source, tag))
                }
                observe::Form::Persistent => {
                    request::<F>(names, describe, || comm.inner.recv_init(&buf, source, tag))
                }
            }
        };
        // SAFETY: the items outlive `'env`.
        unsafe { F::received(items, self.scope, begin) }
    }
}
