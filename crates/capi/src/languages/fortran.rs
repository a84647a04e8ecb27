//! Attributes and user procedures that come from Fortran.
//!
//! They pass through the C function like any argument, so that a profiler sees the call. Its logic then asks here
//! whether the value that it was given is the one that this thread's Fortran call has announced.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Mutex;

use tutti_os::sync::lock;

use crate::abi::{Kind, Word};
use crate::arguments::Address;

/// The integer that an attribute is in Fortran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    /// A default `INTEGER`, as in MPI 1.
    Narrow,
    /// An `INTEGER(MPI_ADDRESS_KIND)`.
    Full,
}

thread_local! {
    static ANNOUNCED: Cell<Option<(Word, Width)>> = const { Cell::new(None) };
}

/// Says that `word`, which it returns, is Fortran's. Of a call's procedures, the last one counts.
pub(crate) fn announce(word: Word, width: Width) -> Word {
    ANNOUNCED.set(Some((word, width)));
    word
}

pub(crate) fn withdraw() {
    ANNOUNCED.set(None);
}

/// The width of attributes, if `argument` comes from Fortran. It answers once.
pub fn claim(argument: Address) -> Option<Width> {
    ANNOUNCED.get().filter(|(word, _)| *word == argument.0).inspect(|_| withdraw()).map(|(_, width)| width)
}

/// How to show `function` a handle of `kind`. A reduction or an error handler differs between the languages in
/// nothing else.
pub fn handles_for(function: Address, kind: Kind) -> impl Fn(Word) -> Word + Send + Sync {
    let is_fortran = claim(function).is_some();
    move |word| if is_fortran { kind.to_fortran(word).into() } else { word }
}

/// Calls a procedure, and returns its `ierror`. Every argument is a variable of 64 bits, of which a procedure that
/// takes a default `INTEGER` uses the lower half.
pub(crate) fn call<const N: usize>(procedure: Address, addresses: [*mut Word; N]) -> c_int {
    type Place = *mut Word;
    type Procedure = unsafe extern "C-unwind" fn(Place, Place, Place, Place, Place, Place, Place);
    let mut ierror = 0;
    let mut all = [&raw mut ierror; 7];
    all[..N].copy_from_slice(&addresses);
    let [a, b, c, d, e, f, g] = all;
    // SAFETY: the user gave a procedure with these parameters and then `ierror`. It does not see the rest.
    unsafe { procedure.function::<Procedure>().map(|procedure| procedure(a, b, c, d, e, f, g)) };
    ierror as c_int
}

/// The functions that read, write and measure a data representation, and their state, as C has them.
pub fn representation(given: [Address; 4]) -> [Address; 4] {
    /// What Fortran gave. C's state is a place in this list.
    static REGISTERED: Mutex<Vec<[Address; 4]>> = Mutex::new(Vec::new());

    extern "C-unwind" fn convert<const WHICH: usize>(
        user: *mut Word,
        datatype: Word,
        mut count: Word,
        file: *mut Word,
        mut position: Word,
        place: usize,
    ) -> c_int {
        let (given, mut datatype) = (lock(&REGISTERED)[place], Kind::Datatype.to_fortran(datatype).into());
        call(given[WHICH], [user, &mut datatype, &mut count, file, &mut position, &mut { given[3].0 }])
    }

    extern "C-unwind" fn measure(datatype: Word, extent: *mut Word, place: usize) -> c_int {
        let (given, mut datatype) = (lock(&REGISTERED)[place], Kind::Datatype.to_fortran(datatype).into());
        call(given[2], [&mut datatype, extent, &mut { given[3].0 }])
    }

    if claim(given[2]).is_none() {
        return given;
    }
    let mut registered = lock(&REGISTERED);
    registered.push(given);
    let proxy = |which: usize, proxy: *const ()| Address(if given[which].0 == 0 { 0 } else { proxy as Word });
    let place = Address(registered.len() as Word - 1);
    [proxy(0, convert::<0> as _), proxy(1, convert::<1> as _), proxy(2, measure as _), place]
}
