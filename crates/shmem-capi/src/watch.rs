//! Waiting and testing. `WAITS` tells the two apart, and `E` is one value or an array of them.

use std::ffi::c_int;

use tutti_shmem::{Comparison, Condition, Expected, Local, Mode};

use crate::call::Call;
use crate::observe::Action;

/// The last argument of a call: an integer of any size, whose register's upper bits are ignored, or an array.
pub trait Operands {
    fn expected(self) -> Expected;
}

impl Operands for u64 {
    fn expected(self) -> Expected {
        Expected::Same(self)
    }
}

impl Operands for Local {
    fn expected(self) -> Expected {
        Expected::Each(self)
    }
}

fn mode(waits: bool) -> Mode {
    if waits { Mode::Wait } else { Mode::Test }
}

fn watch(
    address: usize,
    count: usize,
    status: Local,
    cmp: Comparison,
    values: impl Operands,
    call: Call,
) -> Condition {
    let (size, signed) = (call.size(), call.is_signed());
    Condition { address, count, size, signed, status, comparison: cmp, expected: values.expected() }
}

fn single(ivar: usize, cmp: Comparison, value: u64, waits: bool, call: Call) -> Option<u64> {
    call.run_as(
        || Action::Poll(ivar, call.size()),
        |own| own.check_one(watch(ivar, 1, Local::NULL, cmp, value, call), mode(waits)),
    )
}

/// It gives the value that met the condition, as `shmem_signal_wait_until` does.
pub extern "C" fn wait_until(ivar: usize, cmp: Comparison, value: u64, call: Call) -> u64 {
    single(ivar, cmp, value, true, call).unwrap_or_default()
}

pub extern "C" fn wait(ivar: usize, value: u64, call: Call) {
    wait_until(ivar, Comparison::NOT_EQUAL, value, call);
}

pub extern "C" fn test(ivar: usize, cmp: Comparison, value: u64, call: Call) -> c_int {
    single(ivar, cmp, value, false, call).is_some().into()
}

pub extern "C" fn all<E: Operands, const WAITS: bool>(
    ivars: usize,
    count: usize,
    status: Local,
    cmp: Comparison,
    values: E,
    call: Call,
) -> c_int {
    call.run_as(
        || Action::Poll(ivars, call.bytes(count)),
        |own| own.check_all(watch(ivars, count, status, cmp, values, call), mode(WAITS)),
    )
    .into()
}

pub extern "C" fn any<E: Operands, const WAITS: bool>(
    ivars: usize,
    count: usize,
    status: Local,
    cmp: Comparison,
    values: E,
    call: Call,
) -> usize {
    let found = call.run_as(
        || Action::Poll(ivars, call.bytes(count)),
        |own| own.check_any(watch(ivars, count, status, cmp, values, call), mode(WAITS)),
    );
    found.unwrap_or(usize::MAX)
}

pub extern "C" fn some<E: Operands, const WAITS: bool>(
    ivars: usize,
    count: usize,
    indices: Local,
    status: Local,
    cmp: Comparison,
    values: E,
    call: Call,
) -> usize {
    call.run_as(
        || Action::Poll(ivars, call.bytes(count)),
        |own| own.check_some(watch(ivars, count, status, cmp, values, call), indices, mode(WAITS)),
    )
}

pub extern "C" fn signal_fetch(sig_addr: usize, call: Call) -> u64 {
    call.run_as(|| Action::Poll(sig_addr, 8), |own| own.fetch_signal(sig_addr))
}
