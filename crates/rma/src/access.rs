//! Puts, gets and atomic updates: checking them, and choosing their way.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use tutti_datatype::{Builtin, Datatype, Format};
use tutti_engine::one_sided::{Action, Completion, Manner, Operation, Place, copy};
use tutti_engine::{Buf, Rank, RequestId, Result, error};

use crate::atomics::{WIDEST, perform, update_contiguous};
use crate::window::Peer;
use crate::{Flavor, Window};

/// A program that spins on a window reads no more than this at a time.
const LONGEST_POLLED: usize = 64;

/// Items in a rank's part of a window.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// Whose they are. Nothing happens for `MPI_PROC_NULL`.
    pub rank: Rank,
    /// Where they start, in that rank's units.
    pub disp: isize,
    /// How many there are.
    pub count: usize,
    /// The type of each.
    pub datatype: &'a Datatype,
}

/// Fails unless the `len` bytes of `source` fit in the `room` of `dest`.
fn require_room(source: &str, len: usize, dest: &str, room: usize) -> Result<()> {
    if len > room {
        return Err(error!(Truncate, "the {source} has {len} bytes, but the {dest} holds only {room}"));
    }
    Ok(())
}

/// With `requested`, an operation gives a request that ends when its buffers are free, unless they are already.
/// Otherwise they are free once it has been flushed, or its epoch has ended.
impl Window {
    /// The peer and address of `target`, if it is `len` bytes in one piece that this rank may work on by itself.
    #[inline(always)]
    fn within_reach(&self, target: &Target, len: usize) -> Option<(&Peer, *mut u8)> {
        let (first, _) = target.datatype.direct_span(target.count).filter(|&(_, size)| size == len)?;
        self.bytes_within_reach(target.rank, target.disp, first, len)
    }

    /// The same for the `len` bytes that start `first` bytes after `disp`.
    #[inline(always)]
    fn bytes_within_reach(
        &self,
        rank: Rank,
        disp: isize,
        first: isize,
        len: usize,
    ) -> Option<(&Peer, *mut u8)> {
        let peer = self.peers.get(rank.index()).filter(|peer| peer.direct && self.may_access(peer))?;
        let offset = disp.checked_mul(peer.unit)?.checked_add(first)? as usize;
        (offset <= peer.len.checked_sub(len)?).then(|| (peer, (peer.base + offset) as *mut u8))
    }

    /// Puts `origin` into as many bytes at `disp`, if that is a plain copy.
    #[inline(always)]
    pub fn put_at_once(&self, origin: &Buf, rank: Rank, disp: isize) -> Option<()> {
        let (from, (_, to)) = (origin.address()?, self.bytes_within_reach(rank, disp, 0, origin.size())?);
        self.note_work();
        // SAFETY: both have that many bytes.
        unsafe { copy(from, to, origin.size()) };
        Some(())
    }

    /// Likewise for a get.
    #[inline(always)]
    pub fn get_at_once(&self, origin: &Buf, rank: Rank, disp: isize) -> Option<()> {
        let (to, (_, from)) = (origin.address()?, self.bytes_within_reach(rank, disp, 0, origin.size())?);
        if origin.size() > LONGEST_POLLED {
            self.note_work();
        }
        // SAFETY: both have that many bytes.
        unsafe { copy(from, to, origin.size()) };
        Some(())
    }

    /// The same for one aligned `T` that this rank may update with CPU atomics.
    #[inline(always)]
    fn word_within_reach<T>(&self, target: &Target) -> Option<(&Peer, *mut T)> {
        let (peer, address) = self.within_reach(target, size_of::<T>())?;
        (address.cast::<T>().is_aligned() && peer.uses_cpu_atomics()).then_some((peer, address.cast()))
    }

    #[inline(never)]
    fn access(
        &self,
        target: &Target,
        action: Action,
        bufs: (&Buf, &Buf),
        requested: bool,
    ) -> Result<Option<RequestId>> {
        let &Target { rank, disp, count, datatype } = target;
        let peer = self.peer(rank)?;
        if !self.may_access(peer) {
            return Err(error!(
                RmaSync,
                "no epoch is open to rank {rank}: call MPI_Win_fence, MPI_Win_start, MPI_Win_lock or \
                 MPI_Win_lock_all first"
            ));
        }
        if bufs.0.size() == 0 && bufs.1.size() == 0 {
            return Ok(None);
        }
        let (offset, (first, len)) = (disp as i128 * peer.unit as i128, datatype.span(count)?);
        let (start, end) = (offset + first as i128, offset + first as i128 + len as i128);
        // Only the target knows what a dynamic window has attached.
        if self.flavor != Flavor::Dynamic && (start < 0 || end > peer.len as i128) {
            let (unit, held) = (peer.unit, peer.len);
            return Err(error!(
                RmaRange,
                "target_disp is {disp} in units of {unit} bytes, so the access is to bytes {start} to {}, but rank \
                 {rank} has {held} bytes in the window",
                end - 1
            ));
        }
        let place = Place { address: peer.base.wrapping_add_signed(offset as isize), count, datatype };
        if !(1..=LONGEST_POLLED).contains(&bufs.1.size()) {
            self.note_work();
        }
        if !peer.direct {
            self.lock_on_first_access(rank, peer)?;
        }
        if !peer.uses_cpu_atomics() && self.update_over_network(rank, &place, action, bufs)? {
            let endpoint = self.endpoint.as_ref().filter(|_| requested);
            return endpoint.map_or(Ok(None), |endpoint| endpoint.start_flush(Some(rank), Completion::Local));
        }
        match &self.endpoint {
            Some(endpoint) if !peer.direct => {
                let manner = Manner { is_passive: self.is_locked(peer), is_requested: requested };
                endpoint.access((rank, &place), action, bufs, manner)
            }
            _ => {
                // SAFETY: the place lies within a part that is mapped here.
                perform(
                    &peer.accumulate_lock,
                    action,
                    &unsafe { place.buf(bufs.0.size(), bufs.1.size()) },
                    bufs.0,
                    bufs.1,
                );
                Ok(None)
            }
        }
    }

    /// `MPI_Put` and `MPI_Rput`.
    #[inline(always)]
    pub fn put(&self, origin: &Buf, target: &Target, requested: bool) -> Result<Option<RequestId>> {
        let Some((from, (_, to))) = origin.address().zip(self.within_reach(target, origin.size())) else {
            return self.put_in_full(origin, target, requested);
        };
        self.note_work();
        // SAFETY: both have that many bytes.
        unsafe { copy(from, to, origin.size()) };
        Ok(None)
    }

    #[inline(never)]
    fn put_in_full(&self, origin: &Buf, target: &Target, requested: bool) -> Result<Option<RequestId>> {
        if target.rank == Rank::NULL {
            return Ok(None);
        }
        require_room("origin", origin.size(), "target", target.datatype.packed_size(target.count)?)?;
        self.access(target, Action::Copy, (origin, &Buf::EMPTY), requested)
    }

    /// `MPI_Get` and `MPI_Rget`.
    #[inline(always)]
    pub fn get(&self, origin: &Buf, target: &Target, requested: bool) -> Result<Option<RequestId>> {
        let Some((to, (_, from))) = origin.address().zip(self.within_reach(target, origin.size())) else {
            return self.get_in_full(origin, target, requested);
        };
        if origin.size() > LONGEST_POLLED {
            self.note_work();
        }
        // SAFETY: both have that many bytes.
        unsafe { copy(from, to, origin.size()) };
        Ok(None)
    }

    #[inline(never)]
    fn get_in_full(&self, origin: &Buf, target: &Target, requested: bool) -> Result<Option<RequestId>> {
        if target.rank == Rank::NULL {
            return Ok(None);
        }
        let len = target.datatype.packed_size(target.count)?;
        require_room("target", len, "origin", origin.size())?;
        self.access(target, Action::Copy, (&Buf::EMPTY, &origin.part(0, len)), requested)
    }

    /// `MPI_Accumulate`, or with a `result`, `MPI_Get_accumulate`, and their forms with requests.
    #[inline]
    pub fn accumulate(
        &self,
        op: Builtin,
        (origin, result): (&Buf, Option<&Buf>),
        target: &Target,
        requested: bool,
    ) -> Result<Option<RequestId>> {
        let (len, fetched) = (origin.size(), result.unwrap_or(&Buf::EMPTY));
        if let Some(((peer, address), named)) =
            self.within_reach(target, len).zip(target.datatype.as_predefined())
            && let Some((operands, before)) = origin.address().zip(fetched.address())
            && (result.is_none() || fetched.size() == len)
            && peer.uses_cpu_atomics()
            && let Some(kernel) = op.kernel(target.datatype)
        {
            if !(1..=LONGEST_POLLED).contains(&fetched.size()) {
                self.note_work();
            }
            let (sent, fetched) = ((operands.cast_const(), len), (before, fetched.size()));
            // SAFETY: the target is within the window, and the makers of the buffers vouch for the others.
            unsafe {
                update_contiguous(
                    &peer.accumulate_lock,
                    (&kernel, named.size().max(1)),
                    address,
                    sent,
                    fetched,
                )
            };
            return Ok(None);
        }
        self.accumulate_in_full(op, (origin, result), target, requested)
    }

    #[inline(never)]
    fn accumulate_in_full(
        &self,
        op: Builtin,
        (origin, result): (&Buf, Option<&Buf>),
        target: &Target,
        requested: bool,
    ) -> Result<Option<RequestId>> {
        if target.rank == Rank::NULL {
            return Ok(None);
        }
        let origin = if op == Builtin::NoOp { &Buf::EMPTY } else { origin };
        let len = target.datatype.packed_size(target.count)?;
        // With no data there is nothing that `op` could be undefined on.
        let operation = Operation::new(if len == 0 { Builtin::Replace } else { op }, target.datatype)?;
        require_room("origin", origin.size(), "target", len)?;
        if operation.whole(origin.size()) != origin.size() {
            let (sent, unit) = (origin.size(), operation.unit());
            return Err(error!(
                Type,
                "the origin has {sent} bytes, but the target's elements have {unit} each"
            ));
        }
        let fetched = result
            .map(|result| require_room("target", len, "result", result.size()).map(|()| result.part(0, len)));
        let fetched = fetched.transpose()?.unwrap_or(Buf::EMPTY);
        self.access(target, Action::Update(operation), (origin, &fetched), requested)
    }

    /// `MPI_Fetch_and_op`, on a target of one item.
    ///
    /// # Safety
    /// `origin`, unless `op` ignores it, and `result` must each hold an item, as [`Buf::new`] requires.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        op: Builtin,
        origin: *const u8,
        result: *mut u8,
        target: &Target,
    ) -> Result<()> {
        macro_rules! at_once {
            ($atomic:ty, $integer:ty) => {
                if let Some((peer, address)) = self.word_within_reach::<$integer>(target) {
                    let _guard = peer.accumulate_lock.shared();
                    // SAFETY: the target is aligned and within the window, and the caller vouches for the others.
                    unsafe {
                        let (cell, operand) = (<$atomic>::from_ptr(address), origin.cast::<$integer>());
                        result.cast::<$integer>().write_unaligned(match op {
                            Builtin::Sum if operand.read_unaligned() != 0 => {
                                self.note_work();
                                cell.fetch_add(operand.read_unaligned(), SeqCst)
                            }
                            Builtin::Replace => cell.swap(operand.read_unaligned(), SeqCst),
                            _ => cell.load(SeqCst),
                        });
                    }
                    return Ok(());
                }
            };
        }
        if matches!(op, Builtin::Sum | Builtin::Replace | Builtin::NoOp) {
            match target.datatype.as_predefined().map(|named| named.format()) {
                Some(Format::Signed(8) | Format::Unsigned(8)) => at_once!(AtomicU64, u64),
                Some(Format::Signed(4) | Format::Unsigned(4)) => at_once!(AtomicU32, u32),
                _ => {}
            }
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.fetch_and_op_in_full(op, origin, result, target.rank, target.disp, target.datatype) }
    }

    #[inline(never)]
    unsafe fn fetch_and_op_in_full(
        &self,
        op: Builtin,
        origin: *const u8,
        result: *mut u8,
        rank: Rank,
        disp: isize,
        datatype: &Datatype,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both, and an origin that `op` ignores is not used.
        let (origin, result) = unsafe { (Buf::new(origin, 1, datatype), Buf::new(result, 1, datatype)) };
        self.accumulate(op, (&origin, Some(&result)), &Target { rank, disp, count: 1, datatype }, false)
            .map(drop)
    }

    /// `MPI_Compare_and_swap`. The target and each of the buffers hold one item.
    pub fn compare_and_swap(&self, origin: &Buf, compare: &Buf, result: &Buf, target: &Target) -> Result<()> {
        let format = target.datatype.as_predefined().map(|named| named.format());
        macro_rules! at_once {
            ($atomic:ty, $integer:ty) => {
                if let Some((peer, address)) = self.word_within_reach::<$integer>(target)
                    && let (Some(new), Some(expected), Some(before)) =
                        (origin.address(), compare.address(), result.address())
                {
                    let _guard = peer.accumulate_lock.shared();
                    // SAFETY: the target is aligned and within the window, and each buffer holds an item.
                    unsafe {
                        let [new, expected] =
                            [new, expected].map(|item| item.cast::<$integer>().read_unaligned());
                        let swapped =
                            <$atomic>::from_ptr(address).compare_exchange(expected, new, SeqCst, SeqCst);
                        if swapped.is_ok() && new != expected {
                            self.note_work();
                        }
                        before.cast::<$integer>().write_unaligned(swapped.unwrap_or_else(|found| found));
                    }
                    return Ok(());
                }
            };
        }
        match format {
            Some(Format::Signed(8) | Format::Unsigned(8)) => at_once!(AtomicU64, u64),
            Some(Format::Signed(4) | Format::Unsigned(4)) => at_once!(AtomicU32, u32),
            _ => {}
        }
        if !matches!(
            format,
            Some(Format::Signed(_) | Format::Unsigned(_) | Format::Logical(_) | Format::Byte | Format::Wide)
        ) {
            return Err(error!(
                Type,
                "datatype is {:?}, which is no integer, logical or byte", target.datatype
            ));
        }
        if target.rank == Rank::NULL {
            return Ok(());
        }
        let (unit, mut both) = (target.datatype.size(), [0; 2 * WIDEST]);
        // SAFETY: two items fit, and so few bytes are copied before the access returns.
        let sent = unsafe { Buf::bytes(both.as_mut_ptr(), 2 * unit) };
        sent.part(0, unit).copy_from(compare);
        sent.part(unit, unit).copy_from(origin);
        self.access(target, Action::CompareSwap, (&sent, &result.part(0, unit)), false).map(drop)
    }
}
