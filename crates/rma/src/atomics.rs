//! Carrying an operation out on memory that this process can reach, be it the origin or the target.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use tutti_datatype::Kernel;
use tutti_engine::Buf;
use tutti_engine::one_sided::{Action, Operation, copy, copy_packed};

use crate::control::AccumulateLock;

/// Updates of up to this many operands use a CPU atomic for each. Longer ones are quicker under the exclusive lock.
const FEW: usize = 4;
/// Scattered data is updated in packed pieces of this many bytes.
const PIECE: usize = 4096;
/// No predefined type is longer.
pub(crate) const WIDEST: usize = 32;

/// Carries out `action` on `target`, which `lock` guards, and is no shorter than the data of either buffer.
pub(crate) fn perform(lock: &AccumulateLock, action: Action, target: &Buf, sent: &Buf, fetched: &Buf) {
    match action {
        Action::Copy if fetched.size() > 0 => copy_packed(target, fetched),
        Action::Copy => copy_packed(sent, target),
        Action::Update(operation) => update(lock, operation, target, sent, fetched),
        Action::CompareSwap => compare_and_swap(lock, target, sent, fetched),
    }
}

/// Whether CPU atomics can work on operands of `unit` bytes at `address`.
#[inline(always)]
fn suits_cpu_atomics(address: *mut u8, unit: usize) -> bool {
    matches!(unit, 1 | 2 | 4 | 8) && address.addr() & (unit - 1) == 0
}

/// Atomically replaces the `unit` bytes at `address` with what `change` makes of them, if it returns true.
/// Gives what they were.
///
/// # Safety
/// They must be valid, and [suit CPU atomics](suits_cpu_atomics).
#[inline(always)]
unsafe fn modify(address: *mut u8, unit: usize, change: impl Fn(&mut [u8]) -> bool) -> [u8; 8] {
    let mut before = [0; 8];
    macro_rules! as_integer {
        ($atomic:ty, $integer:ty) => {{
            let step = |old: $integer| {
                let mut bytes = old.to_ne_bytes();
                change(&mut bytes).then(|| <$integer>::from_ne_bytes(bytes))
            };
            // SAFETY: the caller vouches for the size and alignment.
            let atomic = unsafe { <$atomic>::from_ptr(address.cast()) };
            let (Ok(old) | Err(old)) = atomic.try_update(SeqCst, SeqCst, step);
            before[..unit].copy_from_slice(&old.to_ne_bytes());
        }};
    }
    match unit {
        1 => as_integer!(AtomicU8, u8),
        2 => as_integer!(AtomicU16, u16),
        4 => as_integer!(AtomicU32, u32),
        _ => as_integer!(AtomicU64, u64),
    }
    before
}

fn update(lock: &AccumulateLock, operation: Operation, target: &Buf, sent: &Buf, fetched: &Buf) {
    let (unit, len, kernel) = (operation.unit(), sent.size().max(fetched.size()), operation.kernel());
    if let (Some(target), Some(operands), Some(before)) =
        (target.address(), sent.address(), fetched.address())
    {
        // SAFETY: the makers of the buffers vouch for their bytes, and the target is no shorter than the others.
        return unsafe {
            update_contiguous(
                lock,
                (&kernel, unit),
                target,
                (operands, sent.size()),
                (before, fetched.size()),
            )
        };
    }
    if let Some(target) = target.address().filter(|_| len <= FEW * size_of::<u64>()) {
        let (mut operands, mut before) = ([0; FEW * size_of::<u64>()], [0; FEW * size_of::<u64>()]);
        // SAFETY: as above, and both arrays hold `len` bytes.
        unsafe {
            sent.read(0, operands.as_mut_ptr(), sent.size());
            let (sent, fetched) = ((operands.as_ptr(), sent.size()), (before.as_mut_ptr(), fetched.size()));
            update_contiguous(lock, (&kernel, unit), target, sent, fetched);
        }
        return fetched.write(0, &before);
    }
    let _guard = lock.exclusive();
    copy_packed(target, fetched);
    combine(&kernel, operation.whole(PIECE), sent, target);
}

/// Updates the operands of `unit` bytes at `target` with those that are `sent`, after copying them to `fetched`. Each of
/// the two is an address and a length.
///
/// # Safety
/// They must be valid, and `target` for the greater length.
#[inline]
pub(crate) unsafe fn update_contiguous(
    lock: &AccumulateLock,
    (kernel, unit): (&Kernel, usize),
    target: *mut u8,
    (operands, sent): (*const u8, usize),
    (before, fetched): (*mut u8, usize),
) {
    let len = sent.max(fetched);
    // SAFETY: every range lies within the caller's lengths.
    unsafe {
        if len > FEW * unit || !suits_cpu_atomics(target, unit) {
            let _guard = lock.exclusive();
            copy(target, before, fetched);
            return kernel.combine_packed(operands, target, target, sent);
        }
        let (_guard, mut offset) = (lock.shared(), 0);
        while offset < len {
            let change = |value: &mut [u8]| {
                let value = value.as_mut_ptr();
                (offset < sent)
                    .then(|| kernel.combine_packed(operands.add(offset), value, value, unit))
                    .is_some()
            };
            let old = modify(target.add(offset), unit, change);
            if offset < fetched {
                copy(old.as_ptr(), before.add(offset), unit);
            }
            offset += unit;
        }
    }
}

/// Computes `target = sent op target`, in steps of `step` bytes where either is scattered.
fn combine(kernel: &Kernel, step: usize, sent: &Buf, target: &Buf) {
    let step = if sent.address().and(target.address()).is_some() { sent.size().max(1) } else { step };
    let mut staging = [MaybeUninit::<[u8; PIECE]>::uninit(); 2];
    let [left, right] = staging.each_mut().map(|piece| piece.as_mut_ptr().cast::<u8>());
    for offset in (0..sent.size()).step_by(step) {
        let operands = sent.part(offset, step.min(sent.size() - offset));
        let (len, values) = (operands.size(), target.part(offset, operands.size()));
        // SAFETY: a scattered piece fits its staging buffer, which is filled before it is read.
        unsafe {
            let packed = |piece: &Buf, staging: *mut u8| {
                piece.address().unwrap_or_else(|| {
                    piece.read(0, staging, len);
                    staging
                })
            };
            let (input, inout) = (packed(&operands, left), packed(&values, right));
            kernel.combine_packed(input, inout, inout, len);
            values.copy_from(&Buf::bytes(inout, len));
        }
    }
}

fn compare_and_swap(lock: &AccumulateLock, target: &Buf, sent: &Buf, fetched: &Buf) {
    let (unit, mut both) = (fetched.size(), [0; 2 * WIDEST]);
    let both = &mut both[..2 * unit];
    // SAFETY: the slice has that length.
    unsafe { sent.read(0, both.as_mut_ptr(), both.len()) };
    let (expected, new) = both.split_at(unit);
    if let Some(address) = target.address().filter(|&address| suits_cpu_atomics(address, unit)) {
        let change = |value: &mut [u8]| (value == expected).then(|| value.copy_from_slice(new)).is_some();
        let _guard = lock.shared();
        // SAFETY: the target holds one operand.
        return fetched.write(0, &unsafe { modify(address, unit, change) }[..unit]);
    }
    let (_guard, mut before) = (lock.exclusive(), [0; WIDEST]);
    // SAFETY: half of `both` fits.
    unsafe { target.read(0, before.as_mut_ptr(), unit) };
    if before[..unit] == *expected {
        target.write(0, new);
    }
    fetched.write(0, &before[..unit]);
}
