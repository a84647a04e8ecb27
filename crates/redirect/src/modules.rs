//! Refusing a program whose `mpi_f08` module is not gfortran's.
//!
//! Every compiler's module has the same names for the routines, but describes arrays in its own way. So such a
//! program could start, and would then send the wrong memory.

use crate::names::split_path;
use crate::object::Object;
use crate::system::write_error;

const FORTRAN_LIBRARIES: &[&str] = &["libmpifort.", "libmpichfort.", "libmpi_usempif08."];

/// Whether a symbol is of an `mpi_f08` module as Intel's, LLVM's or NVIDIA's compiler spells that.
fn is_foreign(symbol: &&[u8]) -> bool {
    ["mpi_f08_", "_QMmpi_f08", "_mpi_f08_"].iter().any(|start| symbol.starts_with(start.as_bytes()))
}

/// Says why, if `object` may not have the library `asked`.
pub fn refuses(object: &Object, asked: &[u8]) -> bool {
    if !FORTRAN_LIBRARIES.iter().any(|start| split_path(asked).1.starts_with(start.as_bytes())) {
        return false;
    }
    let Some(symbol) = object.names().split(|&byte| byte == 0).find(is_foreign) else { return false };
    write_error(&[
        b"tutti: this program uses the mpi_f08 module of a compiler other than gfortran (it imports ",
        symbol,
        b"), whose arrays Tutti cannot read: compile it with Tutti's mpifort, or with `use mpi`\n",
    ]);
    true
}
