//! Reading and writing the fields of a status.

use tutti_engine::{Result, error};

use crate::abi::constants::{F_ERROR, F_SOURCE, F_TAG};
use crate::arguments::StatusPtr;
use crate::datatypes::Type;

/// `MPI_Get_count`.
pub fn get_count(status: StatusPtr, datatype: &Type) -> Result<Option<usize>> {
    Ok(match (status.outcome().0, datatype.datatype.size()) {
        (0, _) => Some(0),
        (bytes, size) => bytes.is_multiple_of(size).then(|| bytes / size),
    })
}

/// `MPI_Get_elements`.
pub fn get_elements(status: StatusPtr, datatype: &Type) -> Result<Option<usize>> {
    Ok(datatype.datatype.elements_in(status.outcome().0))
}

/// `MPI_Status_set_elements`.
pub fn status_set_elements(status: StatusPtr, datatype: &Type, count: usize) -> Result<()> {
    let bytes = datatype.datatype.bytes_of_elements(count);
    let bytes =
        bytes.ok_or_else(|| error!(Count, "count is {count}, which is more than a status can hold"))?;
    status.set_outcome(bytes, status.outcome().1);
    Ok(())
}

/// `MPI_Test_cancelled`.
pub fn test_cancelled(status: StatusPtr) -> Result<bool> {
    Ok(status.outcome().1)
}

/// `MPI_Status_set_cancelled`.
pub fn status_set_cancelled(status: StatusPtr, flag: bool) -> Result<()> {
    status.set_outcome(status.outcome().0, flag);
    Ok(())
}

/// `MPI_Status_get_source`.
pub fn status_get_source(status: StatusPtr) -> Result<i32> {
    Ok(status.field(F_SOURCE))
}

/// `MPI_Status_get_tag`.
pub fn status_get_tag(status: StatusPtr) -> Result<i32> {
    Ok(status.field(F_TAG))
}

/// `MPI_Status_get_error`.
pub fn status_get_error(status: StatusPtr) -> Result<i32> {
    Ok(status.field(F_ERROR))
}

/// `MPI_Status_set_source`.
pub fn status_set_source(status: StatusPtr, source: i32) -> Result<()> {
    status.set_field(F_SOURCE, source);
    Ok(())
}

/// `MPI_Status_set_tag`.
pub fn status_set_tag(status: StatusPtr, tag: i32) -> Result<()> {
    status.set_field(F_TAG, tag);
    Ok(())
}

/// `MPI_Status_set_error`.
pub fn status_set_error(status: StatusPtr, err: i32) -> Result<()> {
    status.set_error(err);
    Ok(())
}
