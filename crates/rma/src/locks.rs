//! The locks of passive epochs. They are granted in the order of asking, so that nobody starves.
//!
//! Where every rank can update the same words atomically, in shared memory or through the network, a lock is two
//! counters, and the target takes no part. Otherwise the target's engine keeps a queue.
//!
//! `MPI_Win_lock_all` takes most locks in the order of access. Two ranks that do so could each wait behind a writer that
//! waits for the other, so such a lock gives way to writers only for a while, and then goes before them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use tutti_engine::one_sided::{Atomic, Completion, Endpoint, LockRequest, Words, apply};
use tutti_engine::{Rank, Result};

use crate::backoff::watch;
use crate::{Backoff, Lock, Window};

/// The two counters: of the locks that have been asked for, and of those that have been released.
const ASKED: usize = 0;
const RELEASED: usize = 1;
/// In each, shared locks count in the high half. An exclusive one counts 2 in the low half: in `RELEASED`, 1 when it is
/// taken and 1 when it is released. So that is odd while one is held.
const READER: u64 = 1 << 32;
const WRITER: u64 = 2;

const LOAD: Atomic = Atomic::Add(0);

/// How long a lock that is taken out of order gives way to writers.
const PATIENCE: Duration = Duration::from_millis(10);

impl Window {
    /// The endpoint, if locks are asked for in frames.
    #[inline]
    fn queue(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref().filter(|endpoint| endpoint.words() == Words::None)
    }

    #[inline(always)]
    fn counter(&self, rank: Rank, which: usize, atomic: Atomic) -> Result<u64> {
        match &self.endpoint {
            Some(endpoint) => endpoint.word(rank, which, atomic),
            None => Ok(apply(&self.peers[rank.index()].accumulate_lock.window_lock()[which], atomic)),
        }
    }

    /// Waits until the count of released locks is `ready`.
    #[inline]
    fn await_releases(&self, rank: Rank, ready: impl Fn(u64) -> bool) -> Result<()> {
        let look =
            || self.counter(rank, RELEASED, LOAD).map(|released| ready(released).then_some(())).transpose();
        watch(self.comm.engine(), look)
    }

    /// Waits for the lock of `rank`, behind all who have asked.
    #[inline]
    pub(crate) fn acquire(&self, rank: Rank, kind: Lock) -> Result<()> {
        if let Some(endpoint) = self.queue() {
            let request = if kind == Lock::Shared { LockRequest::Shared } else { LockRequest::Exclusive };
            return endpoint.lock(rank, request).map(drop);
        }
        if kind == Lock::Shared {
            let before = self.counter(rank, ASKED, Atomic::Add(READER))?;
            return self.await_releases(rank, |released| released as u32 == before as u32);
        }
        let expected = self.counter(rank, ASKED, Atomic::Add(WRITER))?;
        while self.counter(rank, RELEASED, Atomic::CompareSwap { expected, new: expected + 1 })? != expected {
            self.await_releases(rank, |released| released == expected)?;
        }
        Ok(())
    }

    /// Waits for a shared lock of `rank`, while this rank may hold any others.
    pub(crate) fn acquire_out_of_order(&self, rank: Rank) -> Result<()> {
        let (engine, mut since) = (self.comm.engine(), None);
        let mut backoff = Backoff::new(engine.is_crowded());
        let mut insists = false;
        while !self.try_to_share(rank, insists)? {
            insists = since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE;
            engine.poll();
            backoff.pause();
        }
        Ok(())
    }

    /// Takes a shared lock if no writer holds or awaits one. One who `insists` waits only for a writer that holds it.
    fn try_to_share(&self, rank: Rank, insists: bool) -> Result<bool> {
        if let Some(endpoint) = self.queue() {
            return endpoint
                .lock(rank, if insists { LockRequest::SharedFirst } else { LockRequest::SharedIfFree });
        }
        // To every writer in line, this looks as if one more reader were before it.
        let released = self.counter(rank, RELEASED, Atomic::Add(READER.wrapping_neg()))?;
        if insists {
            return self.await_releases(rank, |released| released % 2 == 0).map(|()| true);
        }
        let is_free = self.counter(rank, ASKED, LOAD)? as u32 == released as u32;
        if !is_free {
            self.counter(rank, RELEASED, Atomic::Add(READER))?;
        }
        Ok(is_free)
    }

    /// Completes the accesses to `target`, or to all, and gives up the locks of the ranks that are `held`.
    #[inline]
    pub(crate) fn release(
        &self,
        target: Option<Rank>,
        held: impl IntoIterator<Item = Rank>,
        kind: Lock,
    ) -> Result<()> {
        if let Some(endpoint) = self.queue() {
            fence(SeqCst);
            let ordered = endpoint.flush(target, Completion::Ordered);
            held.into_iter().for_each(|rank| endpoint.unlock(rank, kind));
            return ordered.and(endpoint.flush(target, Completion::Remote));
        }
        let (mut result, mut is_fenced) = (self.await_accesses(target, Completion::Remote), false);
        for rank in held {
            let step = if kind == Lock::Shared { READER } else { 1 };
            (result, is_fenced) =
                (result.and(self.counter(rank, RELEASED, Atomic::Add(step)).map(drop)), true);
        }
        if !is_fenced {
            fence(SeqCst);
        }
        result
    }
}
