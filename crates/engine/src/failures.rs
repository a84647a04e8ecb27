//! Going on when peers die: the news of a failure, and the calls of User-Level Failure Mitigation that are local.
//!
//! `shard/faults` ends the operations that a failure dooms, and `agreement` has the collective calls.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tutti_transport::PeerId;

use crate::agreement::Archive;
use crate::{Channel, Class, Comm, Engine, Error, Group, Outcome, RequestId, Result, Signal, error};

/// What an engine that tolerates failures knows of them.
pub(crate) struct Failures {
    /// The peers that have died, in the order of the news.
    dead: Signal<Vec<PeerId>>,
    pub archive: Archive,
}

impl Failures {
    /// Lets go of whatever holds the engine. The task that waits for news is dropped with those that are woken.
    pub fn close(&self) {
        self.dead.update(|_| ());
        self.archive.clear();
    }
}

/// `error`, for an operation that does not stay pending.
pub(crate) fn for_good(error: Error) -> Error {
    if error.class() == Class::ProcFailedPending { error!(ProcFailed, "{}", error.cause()) } else { error }
}

impl Engine {
    /// Makes the death of a peer an error of the operations that need it, and no longer the end of the job. Call it
    /// before the first communicator is made. A peer that is out of reach for longer than `patience`, with no
    /// [report](Self::report_failure) of its death, still ends the job.
    pub fn tolerate_failures(self: &Arc<Self>, patience: Duration) -> Result<()> {
        for mut shard in self.shards.iter().map(|shard| shard.lock()) {
            shard.state.faults.patience = Some(patience);
            shard.state.requests.tolerates_failures = true;
        }
        let engine = Arc::clone(self);
        let handler = async move {
            let start = || Failures { dead: Signal::new(&engine, Vec::new()), archive: Archive::default() };
            let (failures, mut handled) = (engine.failures.get_or_init(start), 0);
            loop {
                let peer = failures.dead.until(|dead| dead.get(handled).copied()).await;
                engine.shards.iter().for_each(|shard| shard.lock().handle_death(peer));
                failures.archive.reopen(&engine);
                engine.bell.ring();
                handled += 1;
            }
        };
        let request = self.open_request(0)?;
        self.serve_as(request, "the news of failures", Box::pin(handler));
        self.free(request)
    }

    /// Whether [`Engine::tolerate_failures`] was called.
    pub fn tolerates_failures(&self) -> bool {
        self.failures.get().is_some()
    }

    /// Says that `peer` has died, which must be certain. Any thread may call this, at any time.
    pub fn report_failure(&self, peer: PeerId) {
        let Some(failures) = self.failures.get().filter(|_| peer != self.directory().me()) else { return };
        failures.dead.update(|dead| dead.extend((!dead.contains(&peer)).then_some(peer)));
    }

    /// The peers that are known to have died, in the order of the news.
    pub(crate) fn dead(&self) -> Vec<PeerId> {
        self.failures.get().map(|failures| failures.dead.with(|dead| dead.clone())).unwrap_or_default()
    }

    /// Ends a wildcard receive that a failure has stalled, for a caller that cannot leave it pending.
    #[cold]
    #[inline(never)]
    pub(crate) fn give_up(&self, request: RequestId, stalled: Outcome) -> Outcome {
        match self.cancel(request).and_then(|()| self.wait(request)) {
            Ok(ended) if !ended.outcome.status.cancelled => ended.outcome,
            _ => Outcome { error: stalled.error.map(for_good), ..stalled },
        }
    }
}

impl Channel {
    /// Fails if this channel's communicator is known to be revoked.
    #[inline(never)]
    pub fn require_open(&self) -> Result<()> {
        self.shard.lock().state.faults.require_open(self.context())
    }
}

impl Comm {
    /// `MPIX_Comm_revoke`. It is done once the word has left for every member.
    pub async fn revoke(&self) {
        let members = self.peers().union(self.group());
        self.shard.lock().revoke(self.context(), members.members().iter().copied());
        self.engine().bell().ring();
        std::future::poll_fn(|context| {
            if self.shard.lock().has_unsent_revoke() {
                context.waker().wake_by_ref();
                return std::task::Poll::Pending;
            }
            std::task::Poll::Ready(())
        })
        .await;
    }

    /// `MPIX_Comm_is_revoked`.
    pub fn is_revoked(&self) -> bool {
        self.engine().poll();
        self.require_open().is_err()
    }

    /// The members of either group that are known to have died, each with its place among all failures.
    fn failures(&self) -> impl Iterator<Item = (usize, PeerId)> {
        let is_member = |peer| [self.peers(), self.group()].iter().any(|group| group.rank_of(peer).is_some());
        self.engine().dead().into_iter().enumerate().filter(move |&(_, peer)| is_member(peer))
    }

    /// `MPIX_Comm_get_failed`. Later calls only add members at the end.
    pub fn failed(&self) -> Group {
        self.failures().map(|(_, peer)| peer).collect()
    }

    /// The first members of [`Comm::failed`], whose failure has been acknowledged.
    pub fn acknowledged(&self) -> Group {
        let count = self.agreements.acknowledged.load(Relaxed);
        self.failures().filter(|&(place, _)| place < count).map(|(_, peer)| peer).collect()
    }

    /// `MPIX_Comm_ack_failed`: acknowledges the first `most` members of [`Comm::failed`].
    pub fn acknowledge(&self, most: usize) {
        if let Some((place, _)) = self.failures().take(most).last() {
            let mut shard = self.shard.lock();
            let count = self.agreements.acknowledged.fetch_max(place + 1, Relaxed).max(place + 1);
            shard.state.acknowledge(self.context(), count);
        }
    }
}
