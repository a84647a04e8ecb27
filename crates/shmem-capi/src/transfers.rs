//! Puts, gets, and their ordering. `DEFERRED` is true of the calls that end in `_nbi`.
//!
//! Each quick call tries the short form, and otherwise jumps to a function with the same parameters, so that it
//! stores nothing on the stack.

use std::arch::naked_asm;
use std::ffi::c_int;
use std::mem::MaybeUninit;

use tutti_engine::error;
use tutti_shmem::{Completion, Local, Strides, Update};

use crate::call::{Call, Context};
use crate::observe::{Action, Transfer};

/// `SHMEM_SIGNAL_SET`.
const SIGNAL_SET: c_int = 1;
/// `SHMEM_SIGNAL_ADD`.
const SIGNAL_ADD: c_int = 2;

#[inline(always)]
fn completion(deferred: bool) -> Completion {
    if deferred { Completion::Deferred } else { Completion::Blocking }
}

pub extern "C" fn put<C: Context, const SIZE: usize, const DEFERRED: bool>(
    ctx: C,
    dest: usize,
    source: Local,
    count: usize,
    pe: c_int,
    call: Call,
) {
    #[cold]
    #[inline(never)]
    extern "C" fn in_full<C: Context, const DEFERRED: bool>(
        ctx: C,
        dest: usize,
        source: Local,
        len: usize,
        pe: c_int,
        call: Call,
    ) {
        call.run_as(
            || Action::Put(Transfer::new(ctx.target(dest, pe), source, len, DEFERRED)),
            |own| own.put(ctx.target(dest, pe), source, len, completion(DEFERRED)),
        );
    }
    let len = count.saturating_mul(SIZE);
    if call.quickly(|own| own.put_mapped(ctx.target(dest, pe), source, len)).is_none() {
        in_full::<C, DEFERRED>(ctx, dest, source, len, pe, call);
    }
}

pub extern "C" fn get<C: Context, const SIZE: usize, const DEFERRED: bool>(
    ctx: C,
    dest: Local,
    source: usize,
    count: usize,
    pe: c_int,
    call: Call,
) {
    #[cold]
    #[inline(never)]
    extern "C" fn in_full<C: Context, const DEFERRED: bool>(
        ctx: C,
        dest: Local,
        source: usize,
        len: usize,
        pe: c_int,
        call: Call,
    ) {
        call.run_as(
            || Action::Get(Transfer::new(ctx.target(source, pe), dest, len, DEFERRED)),
            |own| own.get(dest, ctx.target(source, pe), len, completion(DEFERRED)),
        );
    }
    let len = count.saturating_mul(SIZE);
    if call.quickly(|own| own.get_mapped(dest, ctx.target(source, pe), len)).is_none() {
        in_full::<C, DEFERRED>(ctx, dest, source, len, pe, call);
    }
}

pub extern "C" fn p<C: Context, T: Copy>(ctx: C, dest: usize, value: T, pe: c_int, call: Call) {
    #[cold]
    #[inline(never)]
    extern "C" fn in_full<C: Context, T: Copy>(ctx: C, dest: usize, value: T, pe: c_int, call: Call) {
        // SAFETY: a blocking put is done with the value when it returns.
        let source = unsafe { Local::new(&value) };
        call.run_as(
            || Action::Put(Transfer::new(ctx.target(dest, pe), source, size_of::<T>(), false)),
            |own| own.put(ctx.target(dest, pe), source, size_of::<T>(), Completion::Blocking),
        );
    }
    // SAFETY: as above.
    let source = unsafe { Local::new(&value) };
    if call.quickly(|own| own.put_mapped(ctx.target(dest, pe), source, size_of::<T>())).is_none() {
        in_full(ctx, dest, value, pe, call);
    }
}

/// The result has whatever bytes the PE has there.
pub extern "C" fn g<C: Context, T: Copy>(ctx: C, source: usize, pe: c_int, call: Call) -> MaybeUninit<T> {
    #[cold]
    #[inline(never)]
    extern "C" fn in_full<C: Context, T: Copy>(
        ctx: C,
        source: usize,
        pe: c_int,
        call: Call,
    ) -> MaybeUninit<T> {
        let mut value = MaybeUninit::uninit();
        // SAFETY: a blocking get is done with the value when it returns.
        let dest = unsafe { Local::new(value.as_mut_ptr()) };
        call.run_as(
            || Action::Get(Transfer::new(ctx.target(source, pe), dest, size_of::<T>(), false)),
            |own| own.get(dest, ctx.target(source, pe), size_of::<T>(), Completion::Blocking),
        );
        value
    }
    let mut value = MaybeUninit::uninit();
    // SAFETY: as above.
    let dest = unsafe { Local::new(value.as_mut_ptr()) };
    match call.quickly(|own| own.get_mapped(dest, ctx.target(source, pe), size_of::<T>())) {
        Some(()) => value,
        None => in_full(ctx, source, pe, call),
    }
}

/// Rust has no `long double`, so this moves its halves to the floating-point registers either side of the [`Call`].
#[unsafe(naked)]
pub extern "C" fn long_double_p<C: Context>() {
    extern "C" fn halves<C: Context>(ctx: C, dest: usize, pe: c_int, low: f64, call: Call, high: f64) {
        p(ctx, dest, [low.to_bits(), high.to_bits()], pe, call);
    }
    #[cfg(target_arch = "x86_64")]
    naked_asm!("movq xmm0, [rsp + 8]", "movq xmm2, [rsp + 16]", "jmp {}", sym halves::<C>);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov d2, v0.d[1]", "b {}", sym halves::<C>);
}

/// Gets 16 bytes, and moves them to where C expects a `long double`.
#[unsafe(naked)]
pub extern "C" fn long_double_g<C: Context>() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "sub rsp, 24",
        "call {}",
        "mov [rsp], rax",
        "mov [rsp + 8], rdx",
        "fld tbyte ptr [rsp]",
        "add rsp, 24",
        "ret",
        sym g::<C, u128>
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, -16]!",
        "bl {}",
        "fmov d0, x0",
        "mov v0.d[1], x1",
        "ldp x29, x30, [sp], 16",
        "ret",
        sym g::<C, u128>
    );
}

pub extern "C" fn iput<C: Context>(
    ctx: C,
    dest: usize,
    source: Local,
    dst: isize,
    sst: isize,
    count: usize,
    pe: c_int,
    call: Call,
) {
    let strides = Strides { element: call.size(), dest: dst, source: sst };
    call.run_as(
        || {
            Action::Put(Transfer {
                strides: Some(strides),
                ..Transfer::new(ctx.target(dest, pe), source, count, false)
            })
        },
        |own| own.put_strided(ctx.target(dest, pe), source, strides, count),
    );
}

pub extern "C" fn iget<C: Context>(
    ctx: C,
    dest: Local,
    source: usize,
    dst: isize,
    sst: isize,
    count: usize,
    pe: c_int,
    call: Call,
) {
    let strides = Strides { element: call.size(), dest: dst, source: sst };
    call.run_as(
        || {
            Action::Get(Transfer {
                strides: Some(strides),
                ..Transfer::new(ctx.target(source, pe), dest, count, false)
            })
        },
        |own| own.get_strided(dest, ctx.target(source, pe), strides, count),
    );
}

pub extern "C" fn put_signal<C: Context, const DEFERRED: bool>(
    ctx: C,
    dest: usize,
    source: Local,
    count: usize,
    sig_addr: usize,
    signal: u64,
    sig_op: c_int,
    pe: c_int,
    call: Call,
) {
    let update = call.expect(match sig_op {
        SIGNAL_SET => Ok(Update::Set(signal)),
        SIGNAL_ADD => Ok(Update::Add(signal)),
        _ => Err(error!(Arg, "sig_op is {sig_op}, which is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD")),
    });
    let data = (ctx.target(dest, pe), source, call.bytes(count));
    call.run_as(
        || Action::PutAndSignal(Transfer::new(data.0, source, data.2, DEFERRED), sig_addr),
        |own| own.put_and_signal(data, (sig_addr, update), completion(DEFERRED)),
    );
}

/// All contexts share one stream of operations, so this and [`quiet`] need not know which is meant.
pub extern "C" fn fence(call: Call) {
    call.run_as(|| Action::Fence, |own| own.fence());
}

pub extern "C" fn quiet(call: Call) {
    call.run_as(|| Action::Quiet, |own| own.quiet());
}
