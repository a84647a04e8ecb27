//! Synchronisation: fences, post and start, locks and flushes, and the epochs that they open.
//!
//! An epoch is only opened once its targets are ready, so an access never has to wait for one, except for the
//! [locks](crate::locks) that `MPI_Win_lock_all` puts off.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, fence};

use tutti_engine::coll::Barrier;
use tutti_engine::one_sided::Completion;
use tutti_engine::{Buf, Error, Group, Mode, Rank, RequestId, Result, Tag, error};
use tutti_os::sync::lock;

use crate::backoff::watch;
use crate::window::Peer;
use crate::{Flavor, Lock, Window};

/// The bits of an epoch. One of these two says that it is passive.
const SHARED: u8 = 1;
const EXCLUSIVE: u8 = 2;
/// With one of those: `MPI_MODE_NOCHECK` was given, so no lock is really held.
const UNCHECKED: u8 = 4;
const FENCE: u8 = 8;
const STARTED: u8 = 16;

/// How far `MPI_Win_lock_all` has come with the lock of one rank.
const FREE: u8 = 0;
const ASKED: u8 = 1;
const HELD: u8 = 2;

const POSTED: Tag = Tag(0);
const COMPLETED: Tag = Tag(1);

/// One in this many calls that a program may be spinning on makes progress.
const POLL_PERIOD: u32 = 32;

#[derive(Default)]
pub(crate) struct Epochs {
    /// The access epoch that is open to every target.
    all: AtomicU8,
    polls: AtomicU32,
    /// Whether there has been an access that no spinning program makes, since the last of those that made progress.
    has_worked: AtomicBool,
    /// How many targets are locked one by one.
    locks: AtomicU32,
    /// Whether the epochs of `MPI_Win_start` and `MPI_Win_post` are open.
    is_started: AtomicBool,
    is_posted: AtomicBool,
    /// The targets of the first.
    targets: Mutex<Vec<Rank>>,
    /// The origins of the second that have not been seen to complete, and a receive from one more.
    origins: Mutex<(Vec<Rank>, Option<RequestId>)>,
}

fn passive(kind: Lock, unchecked: bool) -> u8 {
    (if kind == Lock::Shared { SHARED } else { EXCLUSIVE }) | if unchecked { UNCHECKED } else { 0 }
}

#[cold]
fn not_locked(rank: Rank) -> Error {
    error!(RmaSync, "rank {rank} is not locked: call MPI_Win_lock or MPI_Win_lock_all first")
}

fn not_posted() -> Error {
    error!(RmaSync, "no exposure epoch is open: call MPI_Win_post first")
}

impl Window {
    /// Whether an access epoch is open to `peer`.
    #[inline(always)]
    pub(crate) fn may_access(&self, peer: &Peer) -> bool {
        self.epochs.all.load(Relaxed) | peer.epoch.load(Relaxed) != 0
    }

    /// Whether that is a passive one.
    #[inline(always)]
    pub(crate) fn is_locked(&self, peer: &Peer) -> bool {
        (self.epochs.all.load(Relaxed) | peer.epoch.load(Relaxed)) & (SHARED | EXCLUSIVE) != 0
    }

    fn is_all_locked(&self) -> bool {
        self.epochs.all.load(Relaxed) & SHARED != 0
    }

    /// Fails if an access epoch is open that only its own call can end. Locks on single targets count if `singly`.
    fn require_no_access(&self, singly: bool) -> Result<()> {
        let (opener, closer) = match () {
            () if self.is_all_locked() => ("lock_all", "unlock_all"),
            () if singly && self.epochs.locks.load(Relaxed) > 0 => ("lock", "unlock"),
            () if self.epochs.is_started.load(Relaxed) => ("start", "complete"),
            () => return Ok(()),
        };
        Err(error!(RmaSync, "the epoch of MPI_Win_{opener} is still open: call MPI_Win_{closer} first"))
    }

    fn require_no_exposure(&self) -> Result<()> {
        if self.epochs.is_posted.load(Relaxed) {
            return Err(error!(RmaSync, "the epoch of MPI_Win_post is still open: call MPI_Win_wait first"));
        }
        Ok(())
    }

    /// Fails if an epoch is open, but for that of a fence, which may be empty.
    pub fn require_no_epoch(&self) -> Result<()> {
        self.require_no_access(true).and_then(|()| self.require_no_exposure())
    }

    /// Waits until the accesses so far, to `target` or to all, have come as far as `completion` says.
    #[inline]
    pub(crate) fn await_accesses(&self, target: Option<Rank>, completion: Completion) -> Result<()> {
        self.endpoint.as_ref().map_or(Ok(()), |endpoint| endpoint.flush(target, completion))
    }

    /// How far accesses must have come when an active epoch ends, if their targets are told in order. Only the target of
    /// a dynamic window knows whether one is out of range.
    fn completion_at_origin(&self) -> Completion {
        if self.flavor == Flavor::Dynamic { Completion::Remote } else { Completion::Local }
    }

    /// `MPI_Win_fence`. It opens an epoch unless it is the `last`.
    pub fn fence(&self, last: bool) -> Result<()> {
        self.require_no_epoch()?;
        let fenced = match &self.endpoint {
            Some(endpoint) if endpoint.can_fence() => endpoint.fence(self.completion_at_origin()),
            _ => {
                let flushed = self.await_accesses(None, Completion::Remote);
                fence(SeqCst);
                self.comm.perform(&Barrier).and(flushed)
            }
        };
        self.epochs.all.store(if last { 0 } else { FENCE }, Relaxed);
        fenced
    }

    /// Replaces `ranks` with those that the members of `group` have in the window.
    fn translate(&self, group: &Group, ranks: &mut Vec<Rank>) -> Result<()> {
        ranks.clear();
        for (index, &peer) in group.members().iter().enumerate() {
            let rank = self.comm.group().rank_of(peer);
            ranks.push(
                rank.ok_or_else(|| error!(Group, "rank {index} of group is not in the window's group"))?,
            );
        }
        Ok(())
    }

    /// Nothing waits for this message, so that the call stays local even where sends are being held back.
    fn notify(&self, rank: Rank, tag: Tag) -> Result<()> {
        if self.comm.send_at_once(&Buf::EMPTY, rank, tag) {
            return Ok(());
        }
        self.comm.engine().free(self.comm.isend(&Buf::EMPTY, rank, tag, Mode::Standard)?)
    }

    fn await_notice(&self, rank: Rank, tag: Tag) -> Result<()> {
        self.comm.recv(&Buf::EMPTY, rank, tag).into_result().map(drop)
    }

    /// `MPI_Win_post`. If `unchecked`, the origins know already.
    pub fn post(&self, origins: &Group, unchecked: bool) -> Result<()> {
        self.require_no_exposure()?;
        let (ranks, _) = &mut *lock(&self.epochs.origins);
        self.translate(origins, ranks)?;
        self.epochs.is_posted.store(true, Relaxed);
        ranks.iter().filter(|_| !unchecked).try_for_each(|&origin| self.notify(origin, POSTED))
    }

    /// `MPI_Win_start`. Unless `unchecked`, it waits for the targets to post.
    pub fn start(&self, targets: &Group, unchecked: bool) -> Result<()> {
        self.require_no_access(true)?;
        let ranks = &mut *lock(&self.epochs.targets);
        self.translate(targets, ranks)?;
        ranks.iter().filter(|_| !unchecked).try_for_each(|&target| self.await_notice(target, POSTED))?;
        ranks.iter().for_each(|target| self.peers[target.index()].epoch.store(STARTED, Relaxed));
        self.epochs.all.store(0, Relaxed);
        self.epochs.is_started.store(true, Relaxed);
        Ok(())
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result<()> {
        if !self.epochs.is_started.load(Relaxed) {
            return Err(error!(RmaSync, "no epoch to complete: call MPI_Win_start first"));
        }
        self.epochs.is_started.store(false, Relaxed);
        let mut result = self.await_accesses(None, Completion::Ordered);
        for &target in &*lock(&self.epochs.targets) {
            let peer = &self.peers[target.index()];
            peer.epoch.store(0, Relaxed);
            match &self.endpoint {
                Some(endpoint) if !peer.direct => endpoint.notify(target, COMPLETED),
                _ => result = result.and(self.notify(target, COMPLETED)),
            }
        }
        result.and(self.await_accesses(None, self.completion_at_origin()))
    }

    /// `MPI_Win_wait`.
    pub fn wait(&self) -> Result<()> {
        self.epochs.is_posted.load(Relaxed).then_some(()).ok_or_else(not_posted)?;
        let (origins, receive) = &mut *lock(&self.epochs.origins);
        self.epochs.is_posted.store(false, Relaxed);
        if let Some(receive) = receive.take() {
            self.comm.engine().wait(receive)?.outcome.into_result()?;
        }
        origins.iter().try_for_each(|&origin| self.await_notice(origin, COMPLETED))
    }

    /// `MPI_Win_test`.
    pub fn test(&self) -> Result<bool> {
        self.epochs.is_posted.load(Relaxed).then_some(()).ok_or_else(not_posted)?;
        self.comm.engine().poll();
        let (origins, receive) = &mut *lock(&self.epochs.origins);
        loop {
            if let Some(request) = *receive
                && self.comm.engine().collect(request)?.is_none()
            {
                return Ok(false);
            }
            *receive = None;
            let Some(origin) = origins.pop() else { break };
            *receive = Some(self.comm.irecv(&Buf::EMPTY, origin, COMPLETED)?);
        }
        self.epochs.is_posted.store(false, Relaxed);
        Ok(true)
    }

    /// Changes the count of targets that are locked one by one.
    #[inline]
    fn count_locks(&self, change: i32) {
        let locks = &self.epochs.locks;
        if self.comm.engine().is_threaded() {
            locks.fetch_add(change as u32, Relaxed);
        } else {
            locks.store(locks.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }

    /// `MPI_Win_lock`. If `unchecked`, nobody holds or will ask for a lock that conflicts.
    pub fn lock(&self, kind: Lock, rank: Rank, unchecked: bool) -> Result<()> {
        self.require_no_access(false)?;
        if rank == Rank::NULL {
            return Ok(());
        }
        let epoch = &self.peer(rank)?.epoch;
        if epoch.load(Relaxed) != 0 {
            return Err(error!(RmaSync, "rank {rank} is locked already: call MPI_Win_unlock first"));
        }
        epoch.store(passive(kind, unchecked), Relaxed);
        self.count_locks(1);
        self.epochs.all.store(0, Relaxed);
        if unchecked { Ok(()) } else { self.acquire(rank, kind) }
    }

    /// `MPI_Win_unlock`.
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        if rank == Rank::NULL {
            return Ok(());
        }
        let peer = self.peer(rank)?;
        let epoch = peer.epoch.load(Relaxed);
        if epoch & (SHARED | EXCLUSIVE) == 0 {
            return Err(error!(RmaSync, "rank {rank} was not locked with MPI_Win_lock"));
        }
        let kind = if epoch & SHARED == 0 { Lock::Exclusive } else { Lock::Shared };
        let released = self.release(Some(rank), (epoch & UNCHECKED == 0).then_some(rank), kind);
        peer.epoch.store(0, Relaxed);
        self.count_locks(-1);
        self.poll_now_and_then();
        released
    }

    /// `MPI_Win_lock_all`. It takes the locks of the memory that this rank can load from and store to, in order of rank,
    /// so that two such calls cannot deadlock. Each other lock waits for the first access that needs it.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        self.require_no_access(true)?;
        for (rank, peer) in (0..).map(Rank).zip(&self.peers).filter(|_| !unchecked) {
            if peer.direct || rank == self.comm.rank() {
                self.acquire(rank, Lock::Shared)?;
                peer.lock_state.store(HELD, Relaxed);
            }
        }
        self.epochs.all.store(passive(Lock::Shared, unchecked), Relaxed);
        Ok(())
    }

    /// Takes the lock of `rank` if `MPI_Win_lock_all` has put that off.
    #[inline]
    pub(crate) fn lock_on_first_access(&self, rank: Rank, peer: &Peer) -> Result<()> {
        let is_due = self.epochs.all.load(Relaxed) == SHARED && peer.lock_state.load(Acquire) != HELD;
        if is_due { self.lock_late(rank, &peer.lock_state) } else { Ok(()) }
    }

    #[inline(never)]
    fn lock_late(&self, rank: Rank, state: &AtomicU8) -> Result<()> {
        let is_first =
            watch(self.comm.engine(), || match state.compare_exchange(FREE, ASKED, Acquire, Acquire) {
                Err(ASKED) => None,
                taken => Some(taken.is_ok()),
            });
        let acquired = if is_first { self.acquire_out_of_order(rank) } else { Ok(()) };
        state.store(if acquired.is_ok() { HELD } else { FREE }, Release);
        acquired
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        if !self.is_all_locked() {
            return Err(error!(RmaSync, "the window was not locked with MPI_Win_lock_all"));
        }
        self.epochs.all.store(0, Relaxed);
        let held = (0..).map(Rank).zip(&self.peers).filter(|(_, peer)| peer.lock_state.load(Relaxed) == HELD);
        let held = held.inspect(|(_, peer)| peer.lock_state.store(FREE, Relaxed)).map(|(rank, _)| rank);
        let released = self.release(None, held, Lock::Shared);
        self.poll_now_and_then();
        released
    }

    /// Makes progress now and then. A program that spins on a window may be waiting for a rank that needs this one's
    /// core, or a message from it.
    #[inline(always)]
    fn poll_now_and_then(&self) {
        let polls = self.epochs.polls.load(Relaxed).wrapping_add(1);
        self.epochs.polls.store(polls, Relaxed);
        if polls.is_multiple_of(POLL_PERIOD) {
            self.make_progress();
        }
    }

    /// A program that is working and not waiting keeps its core.
    #[inline(never)]
    fn make_progress(&self) {
        if self.epochs.has_worked.load(Relaxed) {
            self.epochs.has_worked.store(false, Relaxed);
            self.comm.engine().progress_after_work();
        } else {
            self.comm.engine().poll();
        }
    }

    #[inline(always)]
    pub(crate) fn note_work(&self) {
        self.epochs.has_worked.store(true, Relaxed);
    }

    /// `MPI_Win_sync`.
    #[inline]
    pub fn sync(&self) {
        self.poll_now_and_then();
        fence(SeqCst);
    }

    /// Does all of [`Window::flush`] if nothing can be under way and nothing is wrong. Returns whether it did.
    #[inline(always)]
    pub fn flush_at_once(&self, rank: Rank) -> bool {
        let is_quiet = |peer: &Peer| peer.direct && peer.uses_cpu_atomics() && self.is_locked(peer);
        let done = self.peers.get(rank.index()).is_some_and(is_quiet);
        if done {
            self.sync();
        }
        done
    }

    /// `MPI_Win_flush`, or with no `target`, `MPI_Win_flush_all`. If `locally`, their `_local` forms.
    pub fn flush(&self, target: Option<Rank>, locally: bool) -> Result<()> {
        match target {
            Some(Rank::NULL) => return Ok(()),
            Some(rank) if !self.is_locked(self.peer(rank)?) => return Err(not_locked(rank)),
            None if self.epochs.locks.load(Relaxed) == 0 && !self.is_all_locked() => {
                return Err(error!(
                    RmaSync,
                    "no rank is locked: call MPI_Win_lock or MPI_Win_lock_all first"
                ));
            }
            _ => {}
        }
        let flushed =
            self.await_accesses(target, if locally { Completion::Local } else { Completion::Remote });
        self.sync();
        flushed
    }
}
