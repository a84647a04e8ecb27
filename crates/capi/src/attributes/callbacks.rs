//! The predefined functions for keys, which the vendors' ABIs export.

use std::ffi::c_int;

use crate::abi::Word;

/// `MPI_COMM_DUP_FN` and its kin.
pub extern "C" fn duplicate(
    _: Word,
    _: c_int,
    _: Word,
    value: Word,
    copy: &mut Word,
    flag: &mut c_int,
) -> c_int {
    (*copy, *flag) = (value, 1);
    0
}

/// `MPI_COMM_NULL_COPY_FN` and its kin.
pub extern "C" fn copy_nothing(_: Word, _: c_int, _: Word, _: Word, _: Word, flag: &mut c_int) -> c_int {
    *flag = 0;
    0
}

/// `MPI_COMM_NULL_DELETE_FN` and its kin.
pub extern "C" fn delete_nothing() -> c_int {
    0
}
