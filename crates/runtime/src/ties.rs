//! Ties keep a process from leaving while others may still need it.
//!
//! A communicator with no ancestor over all of its members makes a tie, and those derived from it share that. A
//! member enters the tie's nonblocking barrier when it frees the last of them, or else when it finalizes. Finalizing
//! waits for all such barriers at once, so members may free and finalize in any order.

use std::collections::HashMap;
use std::sync::Arc;

use tutti_datatype::Builtin;
use tutti_engine::{Comm, Context, Engine, Result, Runner, Signal, Status};

/// The ties of the world model or of one session. Clones are the same set.
#[derive(Clone)]
pub struct Ties {
    engine: Arc<Engine>,
    /// The communicator of each tie's barrier, until that is entered. The entry goes when the barrier is over.
    open: Arc<Signal<HashMap<Context, Option<Arc<Comm>>>>>,
}

/// One tie. Dropping it lets the other members go.
pub struct Tie {
    ties: Ties,
    context: Context,
    members: usize,
}

fn members(comm: &Comm) -> usize {
    comm.size() + comm.remote_group().map_or(0, |remote| remote.size())
}

impl Ties {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), open: Arc::new(Signal::new(engine, HashMap::new())) }
    }

    /// Ties this process to the members of `comm`, who all call this once.
    pub fn tie(&self, comm: &Comm) -> Arc<Tie> {
        let context = comm.context().derive(&[b"tie"]);
        let hidden = Comm::new(&self.engine, context, 0, comm.group().clone(), comm.remote_group().cloned());
        self.open.with(|open| open.insert(context, Some(hidden)));
        Arc::new(Tie { ties: self.clone(), context, members: members(comm) })
    }

    fn forget(&self, context: Context) {
        self.open.update(|open| open.remove(&context));
    }

    fn let_go(&self, context: Context) {
        let Some(comm) = self.open.with(|open| open.get_mut(&context)?.take()) else { return };
        let (ties, hidden) = (self.clone(), Arc::clone(&comm));
        let barrier = async move {
            let passed = hidden.barrier().await;
            ties.forget(context);
            passed.map(|()| Status::EMPTY)
        };
        if comm.spawn(Runner::Anyone, Box::pin(barrier)).and_then(|task| self.engine.free(task)).is_err() {
            // With no request left for the barrier there is nothing to wait for.
            self.forget(context);
        }
    }

    /// Lets go of every tie, and waits until all the other members have too.
    pub fn cut(&self) {
        let contexts: Vec<_> = self.open.with(|open| open.keys().copied().collect());
        contexts.into_iter().for_each(|context| self.let_go(context));
        self.engine.block_on(self.open.until(|open| open.is_empty().then_some(())));
    }
}

impl Tie {
    /// The set that it is in.
    pub fn ties(&self) -> &Ties {
        &self.ties
    }
}

impl Drop for Tie {
    fn drop(&mut self) {
        self.ties.let_go(self.context);
    }
}

/// `MPI_Comm_disconnect`: returns once no member needs this process for `comm`, which has `tie`.
pub fn disconnect(comm: &Comm, tie: Option<&Arc<Tie>>) -> Result<()> {
    let last = tie.filter(|tie| Arc::strong_count(tie) == 1 && tie.members == members(comm));
    let all_last = comm.engine().block_on(async {
        let own = i64::from(last.is_some());
        let [others] = comm.allreduce_integers([own], Builtin::Min).await?;
        // The first round told each group of an intercommunicator only of the other.
        comm.allreduce_integers([own.min(others)], Builtin::Min).await
    })?;
    if let (Some(tie), [1]) = (last, all_last) {
        // No barrier is needed, which could keep one member waiting until another next calls MPI.
        tie.ties.forget(tie.context);
    }
    let is_member = |peer| [comm.group(), comm.peers()].iter().any(|group| group.rank_of(peer).is_some());
    comm.engine().take_leave(|peer| comm.engine().directory().is_in_other_job(peer) && is_member(peer));
    Ok(())
}
