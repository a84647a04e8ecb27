//! The collectives, in every form.

use tutti_engine::coll::{Allreduce, Barrier, Collective, Scan};
use tutti_engine::{Result, Status};

use super::start::request;
use super::{Begun, Form, Names, names, one_region};
#[cfg(doc)]
use crate::Comm;
use crate::buffers::Region;
use crate::collectives::{Arguments, Cut, NamesRoot};
use crate::observe::{self, Call, Pattern, operation};
use crate::op::Reduction;
use crate::{Data, Readable, Start, Writable};

/// Collectives. Ranks must agree on the form, too.
impl<'env, F: Form, At: NamesRoot> Start<'_, 'env, F, At> {
    /// # Safety
    /// The regions must be of `T`s, and be kept for as long as the operation needs them.
    #[inline(always)]
    unsafe fn launch<T: Data, C: Collective>(
        self,
        (names, pattern): (Names, Pattern),
        [send, recv]: [&Region; 2],
        make: impl FnOnce(Arguments<T>) -> Result<C>,
    ) -> Result<Begun> {
        let (comm, lens) = (self.comm.turn()?, (send.len, recv.len));
        // SAFETY: the caller's promise is the same.
        let collective = make(unsafe { Arguments::new(self.comm, At::IS_INTER, send, recv) }?)?;
        let describe = |call: &mut Call| self.comm.describe(call, pattern, observe::items::<T>(1), lens);
        match F::OBSERVED {
            observe::Form::Blocking => observe::blocking(names[0], describe, || comm.perform(&collective))
                .map(|()| Begun::Over(Status::EMPTY)),
            observe::Form::Nonblocking => request::<F>(names, describe, || comm.start(collective)),
            observe::Form::Persistent => request::<F>(names, describe, || comm.prepare(collective)),
        }
    }

    #[inline(always)]
    fn in_place<B: Writable + 'env, C: Collective>(
        self,
        call: (Names, Pattern),
        items: B,
        make: impl FnOnce(Arguments<B::Item>) -> Result<C>,
    ) -> Result<F::Output<B>> {
        // SAFETY: the items outlive `'env`, and the form keeps them for as long as the operation needs them.
        unsafe {
            F::output(items, (self.scope, one_region), |items| {
                self.launch(call, [&items.region_mut(); 2], make)
            })
        }
    }

    #[inline(always)]
    pub(super) fn apart<S: Readable + 'env, R: Writable<Item = S::Item> + 'env, C: Collective>(
        self,
        call: (Names, Pattern),
        buffers: (S, R),
        make: impl FnOnce(Arguments<S::Item>) -> Result<C>,
    ) -> Result<F::Output<(S, R)>> {
        let regions = |(send, recv): &(S, R)| [send.region(), recv.region()];
        // SAFETY: as above.
        unsafe {
            F::output(buffers, (self.scope, regions), |(send, recv)| {
                self.launch(call, [&send.region(), &recv.region_mut()], make)
            })
        }
    }

    /// As [`Comm::barrier`].
    #[inline]
    pub fn barrier(self) -> Result<F::Output<()>> {
        let call = (names!("barrier"), Pattern::Barrier);
        // SAFETY: there are no buffers.
        unsafe {
            F::output((), (self.scope, |()| [Region::EMPTY; 2]), |()| {
                self.launch::<u8, _>(call, [&Region::EMPTY; 2], |_| Ok(Barrier))
            })
        }
    }

    /// As [`Comm::bcast`].
    #[inline]
    pub fn bcast<B: Writable + 'env>(self, items: B, root: At) -> Result<F::Output<B>> {
        let root = root.resolve(self.comm)?;
        self.in_place((names!("bcast"), Pattern::Bcast(root)), items, |it| Ok(it.bcast(root)))
    }

    /// As [`Comm::gather`].
    #[inline]
    pub fn gather<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        root: At,
    ) -> Result<F::Output<(S, R)>> {
        let root = root.resolve(self.comm)?;
        self.apart((names!("gather"), Pattern::Gather(Cut::Even, root)), (send, recv), |it| {
            it.gather(Cut::Even, root)
        })
    }

    /// As [`Comm::gatherv`].
    #[inline]
    pub fn gatherv<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        counts: &[usize],
        root: At,
    ) -> Result<F::Output<(S, R)>> {
        let root = root.resolve(self.comm)?;
        self.apart((names!("gatherv"), Pattern::Gather(Cut::Counts(counts), root)), (send, recv), |it| {
            it.gather(Cut::Counts(counts), root)
        })
    }

    /// As [`Comm::scatter`].
    #[inline]
    pub fn scatter<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        root: At,
    ) -> Result<F::Output<(S, R)>> {
        let root = root.resolve(self.comm)?;
        self.apart((names!("scatter"), Pattern::Scatter(Cut::Even, root)), (send, recv), |it| {
            it.scatter(Cut::Even, root)
        })
    }

    /// As [`Comm::scatterv`].
    #[inline]
    pub fn scatterv<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        counts: &[usize],
        recv: R,
        root: At,
    ) -> Result<F::Output<(S, R)>> {
        let root = root.resolve(self.comm)?;
        self.apart((names!("scatterv"), Pattern::Scatter(Cut::Counts(counts), root)), (send, recv), |it| {
            it.scatter(Cut::Counts(counts), root)
        })
    }

    /// As [`Comm::allgather`].
    #[inline]
    pub fn allgather<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("allgather"), Pattern::Allgather(Cut::Even)), (send, recv), |it| {
            it.allgather(Cut::Even)
        })
    }

    /// As [`Comm::allgatherv`].
    #[inline]
    pub fn allgatherv<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        counts: &[usize],
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("allgatherv"), Pattern::Allgather(Cut::Counts(counts))), (send, recv), |it| {
            it.allgather(Cut::Counts(counts))
        })
    }

    /// As [`Comm::alltoall`].
    #[inline]
    pub fn alltoall<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("alltoall"), Pattern::Alltoall(Cut::Even, Cut::Even)), (send, recv), |it| {
            it.alltoall(Cut::Even, Cut::Even)
        })
    }

    /// As [`Comm::alltoallv`].
    #[inline]
    pub fn alltoallv<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        send_counts: &[usize],
        recv: R,
        recv_counts: &[usize],
    ) -> Result<F::Output<(S, R)>> {
        self.apart(
            (names!("alltoallv"), Pattern::Alltoall(Cut::Counts(send_counts), Cut::Counts(recv_counts))),
            (send, recv),
            |it| it.alltoall(Cut::Counts(send_counts), Cut::Counts(recv_counts)),
        )
    }

    /// As [`Comm::reduce`].
    #[inline]
    pub fn reduce<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
        root: At,
    ) -> Result<F::Output<(S, R)>> {
        let root = root.resolve(self.comm)?;
        self.apart((names!("reduce"), Pattern::Reduce(operation(&op), root)), (send, recv), |it| {
            it.reduce(op, root)
        })
    }

    /// As [`Comm::allreduce`].
    #[inline]
    pub fn allreduce_into<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("allreduce"), Pattern::Allreduce(operation(&op))), (send, recv), |it| {
            it.operands(op).map(Allreduce)
        })
    }

    /// As [`Comm::reduce_scatter`].
    #[inline]
    pub fn reduce_scatter<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("reduce_scatter"), Pattern::ReduceScatter(operation(&op))), (send, recv), |it| {
            it.reduce_scatter(op, Cut::Even)
        })
    }

    /// As [`Comm::reduce_scatterv`].
    #[inline]
    pub fn reduce_scatterv<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        counts: &[usize],
        op: impl Reduction<S::Item>,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("reduce_scatterv"), Pattern::ReduceScatter(operation(&op))), (send, recv), |it| {
            it.reduce_scatter(op, Cut::Counts(counts))
        })
    }
}

/// Collectives that an intercommunicator lacks.
impl<'env, F: Form> Start<'_, 'env, F> {
    /// As [`Comm::allreduce_in_place`].
    #[inline]
    pub fn allreduce<B: Writable + 'env>(
        self,
        items: B,
        op: impl Reduction<B::Item>,
    ) -> Result<F::Output<B>> {
        self.in_place((names!("allreduce"), Pattern::Allreduce(operation(&op))), items, |it| {
            it.operands(op).map(Allreduce)
        })
    }

    /// As [`Comm::scan`].
    #[inline]
    pub fn scan<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("scan"), Pattern::Scan(operation(&op))), (send, recv), |it| {
            Ok(Scan { operands: it.operands(op)?, exclusive: false })
        })
    }

    /// As [`Comm::exscan`].
    #[inline]
    pub fn exscan<S: Readable + 'env, R: Writable<Item = S::Item> + 'env>(
        self,
        send: S,
        recv: R,
        op: impl Reduction<S::Item>,
    ) -> Result<F::Output<(S, R)>> {
        self.apart((names!("exscan"), Pattern::Scan(operation(&op))), (send, recv), |it| {
            Ok(Scan { operands: it.operands(op)?, exclusive: true })
        })
    }
}
