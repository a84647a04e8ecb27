//! Synchronising one-sided calls.

use tutti_engine::{Rank, Result};
use tutti_rma::Lock;

use super::Window;
use crate::abi::constants::{Assertion, LockType};
use crate::arguments::{Arg, Flags};
use crate::groups::Group;
use crate::handle::Handle;

/// `MPI_Win_fence`.
#[inline(always)]
pub fn win_fence(assert: Flags<Assertion>, win: &Window) -> Result<()> {
    win.fence(assert.contains(Assertion::Nosucceed))
}

/// `MPI_Win_post`.
pub fn win_post(group: &Group, assert: Flags<Assertion>, win: &Window) -> Result<()> {
    win.post(group, assert.contains(Assertion::Nocheck))
}

/// `MPI_Win_start`.
pub fn win_start(group: &Group, assert: Flags<Assertion>, win: &Window) -> Result<()> {
    win.start(group, assert.contains(Assertion::Nocheck))
}

/// `MPI_Win_complete`.
pub fn win_complete(win: &Window) -> Result<()> {
    win.complete()
}

/// `MPI_Win_wait`.
pub fn win_wait(win: &Window) -> Result<()> {
    win.wait()
}

/// `MPI_Win_test`.
pub fn win_test(win: &Window) -> Result<bool> {
    win.test()
}

/// `MPI_Win_lock`.
#[inline(always)]
pub fn win_lock(lock_type: LockType, rank: Rank, assert: Flags<Assertion>, win: &Window) -> Result<()> {
    let kind = if lock_type == LockType::Shared { Lock::Shared } else { Lock::Exclusive };
    win.lock(kind, rank, assert.contains(Assertion::Nocheck))
}

/// `MPI_Win_unlock`.
#[inline(always)]
pub fn win_unlock(rank: Rank, win: &Window) -> Result<()> {
    win.unlock(rank)
}

/// `MPI_Win_lock_all`.
pub fn win_lock_all(assert: Flags<Assertion>, win: &Window) -> Result<()> {
    win.lock_all(assert.contains(Assertion::Nocheck))
}

/// `MPI_Win_unlock_all`.
pub fn win_unlock_all(win: &Window) -> Result<()> {
    win.unlock_all()
}

#[inline(never)]
fn flush(win: &Window, target: Option<Rank>, locally: bool) -> Result<()> {
    win.flush(target, locally)
}

/// The fast path of `MPI_Win_flush`. A negative rank is beyond every valid one.
#[inline(always)]
pub fn win_flush_at_once(rank: Arg, win: Arg) -> Option<()> {
    Handle::<Window>::usual(win)?.flush_at_once(Rank(rank.word() as u32)).then_some(())
}

/// `MPI_Win_flush`.
#[inline(always)]
pub fn win_flush(rank: Rank, win: &Window) -> Result<()> {
    if win.flush_at_once(rank) { Ok(()) } else { flush(win, Some(rank), false) }
}

/// `MPI_Win_flush_local`.
#[inline(always)]
pub fn win_flush_local(rank: Rank, win: &Window) -> Result<()> {
    if win.flush_at_once(rank) { Ok(()) } else { flush(win, Some(rank), true) }
}

/// `MPI_Win_flush_all`.
pub fn win_flush_all(win: &Window) -> Result<()> {
    flush(win, None, false)
}

/// `MPI_Win_flush_local_all`.
pub fn win_flush_local_all(win: &Window) -> Result<()> {
    flush(win, None, true)
}

/// `MPI_Win_sync`.
pub fn win_sync(win: &Window) -> Result<()> {
    win.sync();
    Ok(())
}
