//! Communicators: a group or two, an identity, and the channels derived from it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tutti_transport::PeerId;

use crate::agreement::Agreements;
use crate::barrier_order::BarrierOrder;
use crate::coll::Collectives;
use crate::construct::Foundings;
use crate::partitioned::Pairings;
use crate::{Channel, Context, Engine, Group};

/// A communicator. It dereferences to the channel of the user's own messages, whose context is its identity.
pub struct Comm {
    user: Channel,
    /// This process's own group, if this is an intercommunicator.
    local: Option<Group>,
    /// Whether every member has as many shards, so that children may use other shards than the first.
    one_job: bool,
    children: AtomicU64,
    pub(crate) agreements: Agreements,
    pub(crate) barrier_order: BarrierOrder,
    pub(crate) collectives: Collectives,
    pub(crate) foundings: Foundings,
    pub(crate) pairings: Pairings,
}

impl Deref for Comm {
    type Target = Channel;

    #[inline(always)]
    fn deref(&self) -> &Channel {
        &self.user
    }
}

impl Comm {
    /// A communicator over `local`, which has this process, and if there is a `remote` group, between the two. Every
    /// member must give the same `identity` and `shard`. Nothing is sent.
    pub fn new(
        engine: &Arc<Engine>,
        identity: Context,
        shard: usize,
        local: Group,
        remote: Option<Group>,
    ) -> Arc<Self> {
        let directory = engine.directory();
        let rank = local.rank_of(directory.me()).expect("a communicator's own group has this process");
        let mut members = local.members().iter().chain(remote.iter().flat_map(Group::members));
        let one_job = members.all(|peer| peer.index() < directory.job_size());
        let (peers, local) = remote.map_or((local.clone(), None), |remote| (remote, Some(local)));
        Self::over(
            Channel::new(engine, if one_job { shard } else { 0 }, identity, rank, peers),
            local,
            one_job,
            None,
        )
    }

    fn over(user: Channel, local: Option<Group>, one_job: bool, original: Option<&Collectives>) -> Arc<Self> {
        if user.engine().tolerates_failures() {
            user.shard.lock().state.faults.found(user.context(), local.as_ref().unwrap_or(user.peers()));
        }
        Arc::new(Self {
            agreements: Agreements::default(),
            barrier_order: BarrierOrder::default(),
            collectives: Collectives::new(&user, local.as_ref(), original),
            user,
            local,
            one_job,
            children: AtomicU64::new(0),
            foundings: Foundings::default(),
            pairings: Pairings::default(),
        })
    }

    /// A communicator over the whole job. Each `name` gives another.
    pub fn world(engine: &Arc<Engine>, name: &str) -> Arc<Self> {
        let directory = engine.directory();
        let identity = Context::ROOT.derive(&[&directory.identity(directory.me()).job, name.as_bytes()]);
        Self::new(engine, identity, 0, (0..directory.job_size() as u32).map(PeerId).collect(), None)
    }

    /// `MPI_COMM_SELF`.
    pub fn own(engine: &Arc<Engine>) -> Arc<Self> {
        let me = engine.directory().me();
        let identity = Context::ROOT.derive(&[&engine.directory().identity(me).to_bytes()]);
        Self::new(engine, identity, 0, [me].into_iter().collect(), None)
    }

    /// This process's own group.
    #[inline]
    pub fn group(&self) -> &Group {
        self.local.as_ref().unwrap_or(self.peers())
    }

    /// The other group, if this is an intercommunicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.local.as_ref().map(|_| self.peers())
    }

    /// Whether it has members of more than one job.
    pub fn spans_jobs(&self) -> bool {
        !self.one_job
    }

    /// Whether all members belong to this process's job.
    pub fn is_of_one_job(&self) -> bool {
        self.one_job
    }

    /// The size of this process's own group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group().size()
    }

    /// The identity and shard of the next communicator, window or file made from this one. Every member calls this
    /// once for each, in the same order.
    pub fn next_child(&self) -> (Context, usize) {
        let number = self.children.fetch_add(1, Relaxed);
        let shard = if self.one_job { self.shard_number + 1 + number as usize } else { 0 };
        (self.context().derive(&[&number.to_le_bytes()]), shard)
    }

    /// A communicator of the same members, for the library's own use. Those who give the same `name` get the same.
    pub(crate) fn twin(&self, name: &[&[u8]]) -> Arc<Self> {
        let user = self.with_context(self.context().derive(name));
        Self::over(user, self.local.clone(), self.one_job, Some(&self.collectives))
    }

    /// `MPI_Comm_dup`. It sends nothing, so it is `MPI_Comm_idup` too.
    pub fn dup(&self) -> Arc<Self> {
        let (identity, shard) = self.next_child();
        let user = Channel::new(self.engine(), shard, identity, self.rank(), self.peers().clone());
        Self::over(user, self.local.clone(), self.one_job, Some(&self.collectives))
    }
}
