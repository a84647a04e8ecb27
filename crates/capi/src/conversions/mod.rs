//! Conversions of handles and statuses.

use tutti_engine::Result;

use crate::abi::{Kind, Word};
use crate::arguments::{Arg, StatusPtr};

/// `MPI_Comm_c2f`, `MPI_Comm_toint` and their kin.
pub fn to_fortran(kind: Kind, first: Arg) -> Word {
    kind.to_fortran(first.word()).into()
}

/// `MPI_Comm_f2c`, `MPI_Comm_fromint` and their kin.
pub fn from_fortran(kind: Kind, first: Arg) -> Word {
    kind.from_fortran(first.word() as i32)
}

/// `MPI_Status_c2f` and its kin. Each ABI has one layout for all languages.
pub fn copy_status(first: StatusPtr, second: StatusPtr) -> Result<()> {
    second.copy_from(first);
    Ok(())
}
