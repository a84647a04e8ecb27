//! Starting operations, on owned buffers or within a scope.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use tutti_engine::coll::{Allreduce, Barrier, Collective};
use tutti_engine::{Mode, Rank, RequestId, Result, Tag};

use super::ledger::Ledger;
use super::request::Ending;
use crate::collectives::{Arguments, Cut};
use crate::data::{buf, room};
use crate::messages::peer_of;
use crate::observe::{self, Call, Pattern, operation};
use crate::op::Reduction;
use crate::{Comm, Peer, Request, Source, Status, Target};

/// Starts nonblocking operations on buffers that outlive `'env`. Each call is otherwise like that of [`Comm`].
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
#[derive(Clone, Copy)]
pub struct Start<'a, 'env> {
    comm: &'a Comm,
    scope: Option<&'a Arc<Ledger>>,
    /// Invariant, so that it cannot shrink to fit a buffer.
    buffers: PhantomData<&'a mut &'env ()>,
}

/// Nonblocking calls.
impl Comm {
    /// Starts operations on buffers that are owned, or `'static`.
    #[inline]
    pub fn start(&self) -> Start<'_, 'static> {
        Start { comm: self, scope: None, buffers: PhantomData }
    }

    /// Lets `work` start operations on borrowed buffers, and waits for them all, even if their requests were leaked.
    ///
    /// The error of a request that was dropped is the scope's. If `work` fails or panics, its sends and receives are
    /// cancelled.
    pub fn scope<'env, R>(&self, work: impl FnOnce(Start<'_, 'env>) -> Result<R>) -> Result<R> {
        let ledger = Arc::new(Ledger::new());
        let start = Start { comm: self, scope: Some(&ledger), buffers: PhantomData };
        let result = catch_unwind(AssertUnwindSafe(|| work(start)));
        if !matches!(result, Ok(Ok(_))) {
            ledger.cancel_all();
        }
        let settled = observe::blocking("Comm::scope", |_| {}, || ledger.settle());
        let value = result.unwrap_or_else(|panic| resume_unwind(panic))?;
        settled.map(|()| value)
    }
}

impl<'env> Start<'_, 'env> {
    /// `begin` may lend the items of `buffers` to the operation that it starts.
    #[inline]
    fn begin<B: Send + 'env, R>(
        self,
        buffers: B,
        ending: Ending<B, R>,
        begin: impl FnOnce(&mut B) -> Result<RequestId>,
    ) -> Result<Request<B, R>> {
        // SAFETY: `'env` outlasts the call of `Comm::scope`, and without a scope it is `'static`.
        unsafe { Request::new(buffers, self.scope, ending, begin) }
    }

    #[inline]
    fn send_in_mode<B: Source + 'env>(
        self,
        items: B,
        dest: Rank,
        tag: u32,
        mode: Mode,
    ) -> Result<Request<B>> {
        let begin = |items: &mut B| {
            let (name, items) =
                (if mode == Mode::Standard { "Start::send" } else { "Start::ssend" }, items.items());
            let len = items.len();
            let describe = |call: &mut Call| {
                self.comm.name_in(call).send(observe::items::<B::Item>(len), dest, Tag(tag), Some(mode))
            };
            // SAFETY: the request keeps the items.
            let items = unsafe { buf(items) };
            observe::starting(name, describe, || self.comm.inner.isend(&items, dest, Tag(tag), mode))
        };
        self.begin(items, Ending::BUFFERS, begin)
    }

    /// Starts [`Comm::send`].
    #[inline]
    pub fn send<B: Source + 'env>(self, items: B, dest: impl Into<Peer>, tag: u32) -> Result<Request<B>> {
        self.send_in_mode(items, peer_of(dest)?, tag, Mode::Standard)
    }

    /// Starts [`Comm::ssend`].
    pub fn ssend<B: Source + 'env>(self, items: B, dest: impl Into<Peer>, tag: u32) -> Result<Request<B>> {
        self.send_in_mode(items, peer_of(dest)?, tag, Mode::Synchronous)
    }

    /// Starts [`Comm::recv`]. A `Vec` keeps its length, and the status says how much of it was filled.
    #[inline]
    pub fn recv<B: Target + 'env>(
        self,
        items: B,
        source: impl Into<Peer>,
        tag: u32,
    ) -> Result<Request<B, (B, Status)>> {
        let source = peer_of(source)?;
        let result = |items, status| Ok((items, Status::of::<B::Item>(status)?));
        let begin = |items: &mut B| {
            let items = items.items_mut();
            let len = items.len();
            let describe = |call: &mut Call| {
                self.comm.name_in(call).receive(observe::items::<B::Item>(len), source, Tag(tag))
            };
            // SAFETY: the request keeps the items.
            let items = unsafe { room(items) };
            observe::starting("Start::recv", describe, || self.comm.inner.irecv(&items, source, Tag(tag)))
        };
        self.begin(items, Ending { result, is_receive: true }, begin)
    }

    fn in_place<B: Target + 'env, C: Collective>(
        self,
        (name, pattern): (&'static str, Pattern),
        items: B,
        make: impl FnOnce(Arguments<B::Item>) -> Result<C>,
    ) -> Result<Request<B>> {
        self.begin(items, Ending::BUFFERS, |items| {
            let (comm, items) = (self.comm.turn()?, items.items_mut());
            let len = items.len();
            // SAFETY: the request keeps the items.
            let collective = make(unsafe { Arguments::in_place(self.comm, items) })?;
            let describe =
                |call: &mut Call| self.comm.describe(call, pattern, observe::items::<B::Item>(1), (len, len));
            observe::starting(name, describe, || comm.start(collective))
        })
    }

    fn apart<S: Source + 'env, R: Target<Item = S::Item> + 'env, C: Collective>(
        self,
        (name, pattern): (&'static str, Pattern),
        buffers: (S, R),
        make: impl FnOnce(Arguments<S::Item>) -> Result<C>,
    ) -> Result<Request<(S, R)>> {
        self.begin(buffers, Ending::BUFFERS, |(send, recv)| {
            let (comm, send, recv) = (self.comm.turn()?, send.items(), recv.items_mut());
            let lens = (send.len(), recv.len());
            // SAFETY: the request keeps the items.
            let collective = make(unsafe { Arguments::new(self.comm, send, recv) })?;
            let describe =
                |call: &mut Call| self.comm.describe(call, pattern, observe::items::<S::Item>(1), lens);
            observe::starting(name, describe, || comm.start(collective))
        })
    }

    /// Starts [`Comm::barrier`].
    pub fn barrier(self) -> Result<Request<()>> {
        self.begin((), Ending::BUFFERS, |()| {
            let comm = self.comm.turn()?;
            let describe =
                |call: &mut Call| self.comm.describe(call, Pattern::Barrier, observe::items::<u8>(1), (0, 0));
            observe::starting("Start::barrier", describe, || comm.start(Barrier))
        })
    }

    /// Starts [`Comm::bcast`].
    pub fn bcast<B: Target + 'env>(self, items: B, root: usize) -> Result<Request<B>> {
        self.in_place(("Start::bcast", Pattern::Bcast(root)), items, |it| it.bcast(root))
    }

    /// Starts [`Comm::allreduce_in_place`].
    pub fn allreduce<B: Target + 'env>(self, items: B, op: impl Reduction<B::Item>) -> Result<Request<B>> {
        self.in_place(("Start::allreduce", Pattern::Allreduce(operation(&op))), items, |it| {
            it.operands(op, 1).map(Allreduce)
        })
    }

    /// Starts [`Comm::reduce`].
    pub fn reduce<S: Source + 'env, R: Target<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
        root: usize,
    ) -> Result<Request<(S, R)>> {
        self.apart(("Start::reduce", Pattern::Reduce(operation(&op), root)), (send, recv), |it| {
            it.reduce(op, root)
        })
    }

    /// Starts [`Comm::gather`].
    pub fn gather<S: Source + 'env, R: Target<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        root: usize,
    ) -> Result<Request<(S, R)>> {
        self.apart(("Start::gather", Pattern::Gather(Cut::Even, root)), (send, recv), |it| {
            it.gather(Cut::Even, root)
        })
    }

    /// Starts [`Comm::scatter`].
    pub fn scatter<S: Source + 'env, R: Target<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        root: usize,
    ) -> Result<Request<(S, R)>> {
        self.apart(("Start::scatter", Pattern::Scatter(Cut::Even, root)), (send, recv), |it| {
            it.scatter(Cut::Even, root)
        })
    }

    /// Starts [`Comm::allgather`].
    pub fn allgather<S: Source + 'env, R: Target<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>> {
        self.apart(("Start::allgather", Pattern::Allgather(Cut::Even)), (send, recv), |it| {
            it.allgather(Cut::Even)
        })
    }

    /// Starts [`Comm::alltoall`].
    pub fn alltoall<S: Source + 'env, R: Target<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
    ) -> Result<Request<(S, R)>> {
        self.apart(("Start::alltoall", Pattern::Alltoall(Cut::Even, Cut::Even)), (send, recv), |it| {
            it.alltoall(Cut::Even, Cut::Even)
        })
    }
}
