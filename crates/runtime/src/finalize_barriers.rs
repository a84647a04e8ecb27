//! The barriers that keep a process from finalizing while connected processes may still need it.
//!
//! A communicator with no ancestor over all of its members adds a nonblocking barrier, and those derived from it share
//! that. A member enters the barrier when it frees the last of them, or else when it finalizes. Finalizing waits for
//! all such barriers at once, so members may free and finalize in any order.

use std::collections::HashMap;
use std::sync::Arc;

use tutti_datatype::Builtin;
use tutti_engine::{Comm, Context, Engine, Result, Runner, Signal, Status};

/// The barriers of the world model or of one session. Clones are the same set.
#[derive(Clone)]
pub struct FinalizeBarriers {
    engine: Arc<Engine>,
    /// The communicator of each barrier, until that is entered. The entry goes when the barrier is over.
    open: Arc<Signal<HashMap<Context, Option<Arc<Comm>>>>>,
}

/// One barrier. Dropping this enters it.
pub struct FinalizeBarrier {
    set: FinalizeBarriers,
    context: Context,
    members: usize,
}

fn members(comm: &Comm) -> usize {
    comm.size() + comm.remote_group().map_or(0, |remote| remote.size())
}

impl FinalizeBarriers {
    /// A set with no barrier yet.
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), open: Arc::new(Signal::new(engine, HashMap::new())) }
    }

    /// Adds a barrier over the members of `comm`, who all call this once.
    pub fn add(&self, comm: &Comm) -> Arc<FinalizeBarrier> {
        let context = comm.context().derive(&[b"finalize"]);
        let hidden = Comm::new(&self.engine, context, 0, comm.group().clone(), comm.remote_group().cloned());
        self.open.with(|open| open.insert(context, Some(hidden)));
        Arc::new(FinalizeBarrier { set: self.clone(), context, members: members(comm) })
    }

    fn forget(&self, context: Context) {
        self.open.update(|open| open.remove(&context));
    }

    fn enter(&self, context: Context) {
        let Some(comm) = self.open.with(|open| open.get_mut(&context)?.take()) else { return };
        let (finalize_barriers, hidden) = (self.clone(), Arc::clone(&comm));
        let wait = async move {
            let passed = hidden.barrier().await;
            finalize_barriers.forget(context);
            passed.map(|()| Status::EMPTY)
        };
        if comm.spawn(Runner::Anyone, Box::pin(wait)).and_then(|task| self.engine.free(task)).is_err() {
            // With no request left for the barrier there is nothing to wait for.
            self.forget(context);
        }
    }

    /// Enters every barrier, and waits until all the other members have too.
    pub fn wait_all(&self) {
        let contexts: Vec<_> = self.open.with(|open| open.keys().copied().collect());
        contexts.into_iter().for_each(|context| self.enter(context));
        self.engine.block_on(self.open.until(|open| open.is_empty().then_some(())));
    }
}

impl FinalizeBarrier {
    /// The set that it is in.
    pub fn set(&self) -> &FinalizeBarriers {
        &self.set
    }
}

impl Drop for FinalizeBarrier {
    fn drop(&mut self) {
        self.set.enter(self.context);
    }
}

/// `MPI_Comm_disconnect`: returns once no member needs this process for `comm`, which has `finalize_barrier`.
pub fn disconnect(comm: &Comm, finalize_barrier: Option<&Arc<FinalizeBarrier>>) -> Result<()> {
    let last = finalize_barrier.filter(|finalize_barrier| {
        Arc::strong_count(finalize_barrier) == 1 && finalize_barrier.members == members(comm)
    });
    let all_last = comm.engine().block_on(async {
        let own = i64::from(last.is_some());
        let [others] = comm.allreduce_integers([own], Builtin::Min).await?;
        // The first round told each group of an intercommunicator only of the other.
        comm.allreduce_integers([own.min(others)], Builtin::Min).await
    })?;
    if let (Some(finalize_barrier), [1]) = (last, all_last) {
        // No barrier is needed, which could keep one member waiting until another next calls MPI.
        finalize_barrier.set.forget(finalize_barrier.context);
    }
    let is_member = |peer| [comm.group(), comm.peers()].iter().any(|group| group.rank_of(peer).is_some());
    comm.engine().take_leave(|peer| comm.engine().directory().is_in_other_job(peer) && is_member(peer));
    Ok(())
}
