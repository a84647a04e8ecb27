//! What the library of the C++ bindings needs beyond the C interface. Its source is in `crates/generate/cxx`.
//!
//! A reduction or an error handler has no state argument in C, so nothing there can lead to a function in C++.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use crate::abi::{Kind, Word};
use crate::errors::Errhandler;
use crate::handle::Handle;
pub use crate::languages::cxx::{ReductionAdapter, attach, reduction_adapter};
use crate::operations::Op;

/// Takes the arguments of an error handler in C, a message, and then the user's function.
type ErrhandlerAdapter = unsafe extern "C-unwind" fn(&mut Word, &mut c_int, *const c_char, usize);

/// Has an operation that was just created call `user` through `adapter`.
pub fn redirect_reduction(op: Word, adapter: ReductionAdapter, user: usize) {
    let Ok(op) = Handle::<Op>::from_word(op, "op") else { return };
    // SAFETY: the library passes buffers of `len` items, and the adapter suits the user's function.
    let callback =
        move |input, inout, len, datatype| unsafe { adapter(input, inout, &(len as c_int), &datatype, user) };
    let commutative = op.is_commutative();
    op.replace(Op::User { callback: Arc::new(callback), commutative, longest: c_int::MAX as usize });
}

/// `tutti_cxx_set_reduction`, for `MPI::Op::Init`.
pub extern "C" fn set_reduction(op: Word, user: usize) {
    redirect_reduction(op, reduction_adapter().expect("only the C++ library calls this"), user);
}

/// `tutti_cxx_create_errhandler`, for communicators, files or windows as `kind` is 0, 1 or 2. Returns the handle.
pub extern "C" fn create_errhandler(kind: c_int, adapter: ErrhandlerAdapter, user: usize) -> Word {
    // SAFETY: both references are valid during the call. A handle that is an `int` is the low half of a word.
    let callback = move |mut word, code: &mut c_int| unsafe { adapter(&mut word, code, c"".as_ptr(), user) };
    let kind = [Kind::Comm, Kind::File, Kind::Win][kind as usize];
    Errhandler::create(kind, Box::new(callback)).expect("a user's handler always gets a handle").word()
}
