//! Versions of the standard, the library and the ABI, and what the ABI says of Fortran.

use tutti_datatype::Predefined;
use tutti_engine::{Result, error};

use crate::abi::constants::{ABI_SUBVERSION, ABI_VERSION, MAX_LIBRARY_VERSION_STRING};
use crate::abi::{Abi, Word};
use crate::arguments::{Address, TextOut};
use crate::handle::Handle;
use crate::info::{Hints, Info};

/// `MPI_Get_version`.
pub fn get_version() -> Result<(i32, i32)> {
    Ok((5, 0))
}

/// `MPI_Get_library_version`. It names no vendor, because test suites skip cases by this string.
pub fn get_library_version(version: TextOut) -> Result<usize> {
    version.write_within(concat!("Tutti ", env!("CARGO_PKG_VERSION")), MAX_LIBRARY_VERSION_STRING)
}

/// `MPI_Abi_get_version`.
pub fn abi_get_version() -> Result<(Word, Word)> {
    Ok(if Abi::current() == Abi::Standard { (ABI_VERSION.get(), ABI_SUBVERSION.get()) } else { (-1, -1) })
}

/// `MPI_Abi_get_info`.
pub fn abi_get_info() -> Result<Hints> {
    Ok(["mpi_aint_size", "mpi_count_size", "mpi_offset_size"]
        .map(|key| (key, size_of::<Word>()))
        .into_iter()
        .collect())
}

/// `MPI_Abi_get_fortran_info`. In a vendor's ABI there is none, because the header that the program was built with
/// decides which optional types it has.
pub fn abi_get_fortran_info() -> Result<Option<Handle<Info>>> {
    use Predefined::*;
    if Abi::current() != Abi::Standard {
        return Ok(None);
    }
    let key = |which: Predefined, suffix| format!("{}_{suffix}", which.name().to_lowercase());
    let mut hints: Hints = [Logical, Integer, Real, DoublePrecision]
        .map(|which| (key(which, "size"), which.size()))
        .into_iter()
        .collect();
    let optional = [
        Logical1,
        Logical2,
        Logical4,
        Logical8,
        Logical16,
        Integer1,
        Integer2,
        Integer4,
        Integer8,
        Integer16,
        Real2,
        Real4,
        Real8,
        Real16,
        Complex4,
        Complex8,
        Complex16,
        Complex32,
        DoubleComplex,
    ];
    optional.into_iter().for_each(|which| hints.set(&key(which, "supported"), true));
    Ok(Some(Handle::new(Info::from(hints))))
}

/// `MPI_Abi_get_fortran_booleans`.
pub fn abi_get_fortran_booleans(
    logical_size: usize,
    logical_true: Address,
    logical_false: Address,
) -> Result<bool> {
    if ![1, 2, 4, 8, 16].contains(&logical_size) {
        return Err(error!(Arg, "logical_size is {logical_size}, and no LOGICAL has that size"));
    }
    for (name, place, value) in [("logical_true", logical_true, 1_u128), ("logical_false", logical_false, 0)]
    {
        if place.0 == 0 {
            return Err(error!(Arg, "{name} is a null pointer"));
        }
        // SAFETY: the user promises `logical_size` bytes, which is at most the 16 of the value.
        unsafe { place.pointer().copy_from_nonoverlapping(value.to_le_bytes().as_ptr(), logical_size) };
    }
    Ok(true)
}

/// `MPI_Abi_set_fortran_info` and `MPI_Abi_set_fortran_booleans`, which the standard lets succeed only where
/// the library knows nothing of Fortran yet.
pub fn abi_set_fortran() -> Result<()> {
    Err(error!(Abi, "Fortran's types are set already: they are gfortran's"))
}
