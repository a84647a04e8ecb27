//! Communicators between two groups.

use std::fmt;

use tutti_engine::{Bridge, Result, Tag, coll};

use crate::collectives::NamesRoot;
use crate::forms::start::scope;
use crate::forms::{Blocking, Nonblocking, Persistent};
use crate::messages::rank_of;
use crate::observe::{self, Pattern};
use crate::op::Reduction;
use crate::sealed::Sealed;
use crate::{Agreement, Comm, Data, Group, Message, Peer, Start, Status};

/// A communicator between this process's group and a remote one. Every rank that a call names is a remote one, and
/// a collective moves data from each group to the other.
///
/// ```
/// # tutti_mpi::testing::on_ranks(4);
/// let world = tutti_mpi::init()?;
/// let is_ocean = world.rank() < 3;
/// let model = world.split(is_ocean.into(), 0)?;
/// let coupling = model.intercomm(0, world, if is_ocean { 3 } else { 0 }, 0)?;
/// let mut others = [0];
/// coupling.allreduce(&[1], &mut others, tutti_mpi::op::Sum)?;
/// assert_eq!(others, [coupling.remote_size()]);
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
pub struct InterComm {
    pub(crate) comm: Comm,
}

/// The root of a collective on an [`InterComm`], as one rank names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank: `MPI_ROOT`.
    Me,
    /// Another rank of this group, so that this one only takes note: `MPI_PROC_NULL`.
    Sibling,
    /// This rank of the remote group.
    Remote(usize),
}

impl Sealed for Root {}

impl NamesRoot for Root {
    const IS_INTER: bool = true;

    fn resolve(self, comm: &Comm) -> Result<coll::Root> {
        match self {
            Self::Me => Ok(coll::Root::Here),
            Self::Sibling => Ok(coll::Root::Aside),
            Self::Remote(rank) => rank.resolve(comm),
        }
    }
}

/// Intercommunicators.
impl Comm {
    /// Joins these ranks to another group that makes the same call. The rank `leader` speaks for them. It reaches the
    /// other leader as the rank `remote_leader` of `bridge`, with a `tag` that both give. Collective.
    pub fn intercomm(
        &self,
        leader: usize,
        bridge: &Self,
        remote_leader: usize,
        tag: u32,
    ) -> Result<InterComm> {
        let (comm, leader) = (self.turn()?, rank_of(leader)?);
        let link = || Bridge::new(&bridge.inner, rank_of(remote_leader)?, Tag(tag));
        self.meet("Comm::intercomm", || comm.engine().block_on(comm.intercomm_create(leader, link)))
    }

    /// Runs `work` as the collective call `name`, which joins these ranks to others.
    pub(crate) fn meet(
        &self,
        name: &'static str,
        work: impl FnOnce() -> Result<std::sync::Arc<tutti_engine::Comm>>,
    ) -> Result<InterComm> {
        let describe = |call: &mut observe::Call| {
            call.signal();
            self.describe(call, Pattern::Barrier, observe::items::<u8>(1), (0, 0));
        };
        observe::blocking(name, describe, work).map(|inner| InterComm::new(Comm::tied(inner)))
    }
}

/// Gives [`InterComm`] methods that are those of its [`Comm`].
macro_rules! as_on_comm {
    ($($name:ident $(<$($item:ident),+>)? ($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("As [`Comm::", stringify!($name), "`].")]
        #[inline]
        pub fn $name $(<$($item: Data),+>)? (&self, $($argument: $type),*) -> $result {
            self.comm.$name $(::<$($item),+>)? ($($argument),*)
        }
    )*};
}

/// Gives it collectives on slices. Each has the name of the method of [`Start`] that does its work.
macro_rules! collectives {
    ($($name:ident = $method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("As [`Comm::", stringify!($name), "`], between the groups.")]
        pub fn $name<T: Data>(&self, $($argument: $type),*) -> Result<()> {
            self.blocking().$method($($argument),*).map(drop)
        }
    )*};
}

impl InterComm {
    pub(crate) fn new(comm: Comm) -> Self {
        Self { comm }
    }

    /// How many ranks the remote group has.
    pub fn remote_size(&self) -> usize {
        self.comm.inner.peers().size()
    }

    /// The remote group.
    pub fn remote_group(&self) -> Group {
        Group::new(self.comm.inner.peers().clone())
    }

    /// As [`Comm::dup`].
    pub fn dup(&self) -> Result<Self> {
        self.comm.dup().map(Self::new)
    }

    /// An intercommunicator between the ranks of each group that give this `color`, if the remote group has any. Collective.
    pub fn split(&self, color: u32, key: i32) -> Result<Option<Self>> {
        Ok(self.comm.split_if_any(color, key)?.map(Self::new))
    }

    /// As [`Comm::shrink`].
    pub fn shrink(&self) -> Result<Self> {
        self.comm.shrink().map(Self::new)
    }

    /// One communicator of both groups, in which the group that gives `last` comes after the other. Collective.
    pub fn merge(&self, last: bool) -> Result<Comm> {
        let comm = self.comm.turn()?;
        let merge = || comm.engine().block_on(comm.merge(last));
        self.comm.together("InterComm::merge", Pattern::Barrier, merge).map(|inner| self.comm.child(inner))
    }

    /// Waits until no member needs this process for this communicator. Either group may then exit or fail alone, unless
    /// another communicator still joins them. Collective.
    pub fn disconnect(self) -> Result<()> {
        let disconnect = || tutti_runtime::disconnect(&self.comm.inner, self.comm.finalize_barrier.as_ref());
        self.comm.together("InterComm::disconnect", Pattern::Barrier, disconnect)
    }

    /// As [`Comm::start`].
    pub fn start(&self) -> Start<'_, 'static, Nonblocking, Root> {
        Start::unscoped(&self.comm)
    }

    /// As [`Comm::prepare`].
    pub fn prepare(&self) -> Start<'_, 'static, Persistent, Root> {
        Start::unscoped(&self.comm)
    }

    /// As [`Comm::blocking`].
    pub fn blocking<'env>(&self) -> Start<'_, 'env, Blocking, Root> {
        Start::blocking(&self.comm)
    }

    /// As [`Comm::scope`].
    pub fn scope<'env, R>(
        &self,
        work: impl FnOnce(Start<'_, 'env, Nonblocking, Root>) -> Result<R>,
    ) -> Result<R> {
        scope(&self.comm, work)
    }

    /// As [`Comm::send_value`].
    #[cfg(feature = "serde")]
    pub fn send_value<V: serde::Serialize + ?Sized>(
        &self,
        value: &V,
        dest: impl Into<Peer>,
        tag: u32,
    ) -> Result<()> {
        self.comm.send_value(value, dest, tag)
    }

    /// As [`Comm::recv_value`].
    #[cfg(feature = "serde")]
    pub fn recv_value<V: serde::de::DeserializeOwned>(
        &self,
        source: impl Into<Peer>,
        tag: u32,
    ) -> Result<(V, Status)> {
        self.comm.recv_value(source, tag)
    }

    as_on_comm! {
        rank() -> usize;
        size() -> usize;
        group() -> Group;
        send<T>(items: &[T], dest: impl Into<Peer>, tag: u32) -> Result<()>;
        ssend<T>(items: &[T], dest: impl Into<Peer>, tag: u32) -> Result<()>;
        recv<T>(items: &mut [T], source: impl Into<Peer>, tag: u32) -> Result<Status>;
        recv_one<T>(source: impl Into<Peer>, tag: u32) -> Result<(T, Status)>;
        recv_vec<T>(source: impl Into<Peer>, tag: u32) -> Result<(Vec<T>, Status)>;
        sendrecv<S, R>(send: &[S], dest: impl Into<Peer>, recv: &mut [R], source: impl Into<Peer>, tag: u32) -> Result<Status>;
        probe<T>(source: impl Into<Peer>, tag: u32) -> Result<Status>;
        try_probe<T>(source: impl Into<Peer>, tag: u32) -> Result<Option<Status>>;
        matched_probe<T>(source: impl Into<Peer>, tag: u32) -> Result<Message<T>>;
        try_matched_probe<T>(source: impl Into<Peer>, tag: u32) -> Result<Option<Message<T>>>;
        partitioned_send<T>(items: Vec<T>, partitions: usize, dest: impl Into<Peer>, tag: u32) -> Result<crate::PartitionedSend<T>>;
        partitioned_recv<T>(items: Vec<T>, partitions: usize, source: impl Into<Peer>, tag: u32) -> Result<crate::PartitionedRecv<T>>;
        barrier() -> Result<()>;
        revoke() -> ();
        is_revoked() -> bool;
        failed() -> Group;
        acknowledge_failures() -> Group;
        agree(bits: u32) -> Result<Agreement>;
    }

    collectives! {
        bcast = bcast(items: &mut [T], root: Root);
        gather = gather(send: &[T], recv: &mut [T], root: Root);
        gatherv = gatherv(send: &[T], recv: &mut [T], counts: &[usize], root: Root);
        scatter = scatter(send: &[T], recv: &mut [T], root: Root);
        scatterv = scatterv(send: &[T], counts: &[usize], recv: &mut [T], root: Root);
        allgather = allgather(send: &[T], recv: &mut [T]);
        allgatherv = allgatherv(send: &[T], recv: &mut [T], counts: &[usize]);
        alltoall = alltoall(send: &[T], recv: &mut [T]);
        alltoallv = alltoallv(send: &[T], send_counts: &[usize], recv: &mut [T], recv_counts: &[usize]);
        reduce = reduce(send: &[T], recv: &mut [T], op: impl Reduction<T>, root: Root);
        allreduce = allreduce_into(send: &[T], recv: &mut [T], op: impl Reduction<T>);
        reduce_scatter = reduce_scatter(send: &[T], recv: &mut [T], op: impl Reduction<T>);
        reduce_scatterv = reduce_scatterv(send: &[T], recv: &mut [T], counts: &[usize], op: impl Reduction<T>);
    }
}

impl fmt::Debug for InterComm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("InterComm");
        fields
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("remote_size", &self.remote_size())
            .finish()
    }
}
