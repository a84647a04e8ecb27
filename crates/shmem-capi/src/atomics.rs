//! Atomic operations. `OP` is one of the constants below.

use std::ffi::c_int;

use tutti_shmem::{Local, Operand, Update};

use crate::call::{Call, Context};
use crate::observe::Action;

pub const SET: u8 = 0;
pub const SWAP: u8 = 1;
pub const ADD: u8 = 2;
pub const AND: u8 = 3;
pub const OR: u8 = 4;
pub const XOR: u8 = 5;
const FETCH: u8 = 6;
const COMPARE_SWAP: u8 = 7;

/// The update `op`. It ignores the operands that it has no use for.
#[inline(always)]
fn update<W>(op: u8, value: W, expected: W) -> Update<W> {
    match op {
        SET => Update::Set(value),
        SWAP => Update::Swap(value),
        ADD => Update::Add(value),
        AND => Update::And(value),
        OR => Update::Or(value),
        XOR => Update::Xor(value),
        FETCH => Update::Fetch,
        _ => Update::CompareSwap { expected, new: value },
    }
}

/// A type that C passes by value, and the word that has its bits.
pub trait Value: Copy {
    type Word: Operand + From<u8>;

    fn to_word(self) -> Self::Word;
    fn from_word(word: Self::Word) -> Self;
}

macro_rules! values {
    ($($value:ty as $word:ty),*) => {$(
        impl Value for $value {
            type Word = $word;

            #[inline(always)]
            fn to_word(self) -> $word {
                <$word>::from_ne_bytes(self.to_ne_bytes())
            }

            #[inline(always)]
            fn from_word(word: $word) -> Self {
                Self::from_ne_bytes(word.to_ne_bytes())
            }
        }
    )*};
}

values!(u32 as u32, u64 as u64, f32 as u32, f64 as u64);

/// Tries the short form, and otherwise jumps on. A store to the stack would have to end before the atomic could begin.
#[inline(always)]
fn perform<C: Context, W: Operand, const OP: u8, const FETCHES: bool>(
    ctx: C,
    address: usize,
    value: W,
    expected: W,
    pe: c_int,
    call: Call,
) -> W {
    #[cold]
    #[inline(never)]
    extern "C" fn in_full<C: Context, W: Operand, const OP: u8, const FETCHES: bool>(
        ctx: C,
        address: usize,
        value: W,
        expected: W,
        pe: c_int,
        call: Call,
    ) -> W {
        let (target, update) = (ctx.target(address, pe), update(OP, value, expected));
        call.run_as(
            || Action::Atomic(target, size_of::<W>(), OP != FETCH, FETCHES),
            |own| {
                if FETCHES {
                    own.fetch_update(target, update)
                } else {
                    own.update(target, update).map(|()| value)
                }
            },
        )
    }
    match call.quickly(|own| own.update_mapped(ctx.target(address, pe), update(OP, value, expected))) {
        Some(before) => before,
        None => in_full::<C, W, OP, FETCHES>(ctx, address, value, expected, pe, call),
    }
}

fn deferred<W: Operand>(
    ctx: impl Context,
    fetch: Local,
    address: usize,
    update: Update<W>,
    pe: c_int,
    call: Call,
) {
    let writes = !matches!(update, Update::Fetch);
    call.run_as(
        || Action::Atomic(ctx.target(address, pe), size_of::<W>(), writes, true),
        |own| own.fetch_update_deferred(ctx.target(address, pe), update, fetch),
    );
}

pub extern "C" fn apply<C: Context, T: Value, const OP: u8>(
    ctx: C,
    dest: usize,
    value: T,
    pe: c_int,
    call: Call,
) {
    perform::<C, _, OP, false>(ctx, dest, value.to_word(), 0.into(), pe, call);
}

pub extern "C" fn inc<C: Context, T: Value>(ctx: C, dest: usize, pe: c_int, call: Call) {
    perform::<C, T::Word, ADD, false>(ctx, dest, 1.into(), 0.into(), pe, call);
}

pub extern "C" fn fetch<C: Context, T: Value>(ctx: C, source: usize, pe: c_int, call: Call) -> T {
    T::from_word(perform::<C, _, FETCH, true>(ctx, source, 0.into(), 0.into(), pe, call))
}

pub extern "C" fn fetch_apply<C: Context, T: Value, const OP: u8>(
    ctx: C,
    dest: usize,
    value: T,
    pe: c_int,
    call: Call,
) -> T {
    T::from_word(perform::<C, _, OP, true>(ctx, dest, value.to_word(), 0.into(), pe, call))
}

pub extern "C" fn fetch_inc<C: Context, T: Value>(ctx: C, dest: usize, pe: c_int, call: Call) -> T {
    T::from_word(perform::<C, _, ADD, true>(ctx, dest, 1.into(), 0.into(), pe, call))
}

pub extern "C" fn compare_swap<C: Context, T: Value>(
    ctx: C,
    dest: usize,
    cond: T,
    value: T,
    pe: c_int,
    call: Call,
) -> T {
    T::from_word(perform::<C, _, COMPARE_SWAP, true>(ctx, dest, value.to_word(), cond.to_word(), pe, call))
}

pub extern "C" fn fetch_nbi<C: Context, T: Value>(
    ctx: C,
    fetch: Local,
    source: usize,
    pe: c_int,
    call: Call,
) {
    deferred(ctx, fetch, source, Update::<T::Word>::Fetch, pe, call);
}

pub extern "C" fn fetch_apply_nbi<C: Context, T: Value, const OP: u8>(
    ctx: C,
    fetch: Local,
    dest: usize,
    value: T,
    pe: c_int,
    call: Call,
) {
    deferred(ctx, fetch, dest, update(OP, value.to_word(), 0.into()), pe, call);
}

pub extern "C" fn fetch_inc_nbi<C: Context, T: Value>(
    ctx: C,
    fetch: Local,
    dest: usize,
    pe: c_int,
    call: Call,
) {
    deferred(ctx, fetch, dest, Update::<T::Word>::Add(1.into()), pe, call);
}

pub extern "C" fn compare_swap_nbi<C: Context, T: Value>(
    ctx: C,
    fetch: Local,
    dest: usize,
    cond: T,
    value: T,
    pe: c_int,
    call: Call,
) {
    deferred(
        ctx,
        fetch,
        dest,
        Update::CompareSwap { expected: cond.to_word(), new: value.to_word() },
        pe,
        call,
    );
}
