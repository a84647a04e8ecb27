//! Reading and writing. Each call is a direction, a place, whether it is collective, and how it completes.

use tutti_engine::{RequestId, Result, Status, error};
use tutti_io::Direction::{self, Read, Write};
use tutti_io::Place::{self, At, Individual, Shared};
use tutti_io::{Memory, Operation};
use tutti_os::sync::lock;

use super::File;
use crate::datatypes::Data;

const ALONE: bool = false;
const TOGETHER: bool = true;

/// A direction, a place, and whether the call is collective.
type Call = (Direction, Place, bool);

fn start(fh: &File, buf: Data, (direction, place, collective): Call) -> Result<Operation> {
    // SAFETY: the standard has the user leave the buffer to the operation until it is complete.
    let memory = unsafe { Memory::new(buf.address, buf.count, buf.datatype.get().clone()) };
    fh.block_on(fh.file.start(direction, place, collective, memory))
}

fn blocking(fh: &File, buf: Data, call: Call) -> Result<Status> {
    Ok(Status { bytes: fh.block_on(start(fh, buf, call)?.run())?, ..Status::EMPTY })
}

fn nonblocking(fh: &File, buf: Data, call: Call) -> Result<RequestId> {
    let operation = start(fh, buf, call)?.in_background();
    let runner = operation.runner();
    let job = async { Ok(Status { bytes: operation.run().await?, ..Status::EMPTY }) };
    fh.file.comm().spawn(runner, Box::pin(job))
}

fn begin(fh: &File, buf: Data, direction: Direction, place: Place) -> Result<()> {
    if lock(&fh.split).is_some() {
        return Err(error!(Io, "another split collective call has begun on this file and not ended"));
    }
    let request = nonblocking(fh, buf, (direction, place, TOGETHER))?;
    *lock(&fh.split) = Some((direction, request));
    Ok(())
}

fn end(fh: &File, direction: Direction) -> Result<Status> {
    let begun = lock(&fh.split).take_if(|begun| begun.0 == direction);
    let (_, request) =
        begun.ok_or_else(|| error!(Io, "no such split collective call has begun on this file"))?;
    fh.file.comm().engine().wait(request)?.outcome.into_result()
}

/// `MPI_File_read`.
pub fn file_read(fh: &File, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Read, Individual, ALONE))
}

/// `MPI_File_iread`.
pub fn file_iread(fh: &File, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Read, Individual, ALONE))
}

/// `MPI_File_read_all`.
pub fn file_read_all(fh: &File, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Read, Individual, TOGETHER))
}

/// `MPI_File_iread_all`.
pub fn file_iread_all(fh: &File, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Read, Individual, TOGETHER))
}

/// `MPI_File_read_all_begin`.
pub fn file_read_all_begin(fh: &File, buf: Data) -> Result<()> {
    begin(fh, buf, Read, Individual)
}

/// `MPI_File_read_at`.
pub fn file_read_at(fh: &File, offset: i64, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Read, At(offset), ALONE))
}

/// `MPI_File_iread_at`.
pub fn file_iread_at(fh: &File, offset: i64, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Read, At(offset), ALONE))
}

/// `MPI_File_read_at_all`.
pub fn file_read_at_all(fh: &File, offset: i64, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Read, At(offset), TOGETHER))
}

/// `MPI_File_iread_at_all`.
pub fn file_iread_at_all(fh: &File, offset: i64, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Read, At(offset), TOGETHER))
}

/// `MPI_File_read_at_all_begin`.
pub fn file_read_at_all_begin(fh: &File, offset: i64, buf: Data) -> Result<()> {
    begin(fh, buf, Read, At(offset))
}

/// `MPI_File_read_shared`.
pub fn file_read_shared(fh: &File, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Read, Shared, ALONE))
}

/// `MPI_File_iread_shared`.
pub fn file_iread_shared(fh: &File, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Read, Shared, ALONE))
}

/// `MPI_File_read_ordered`.
pub fn file_read_ordered(fh: &File, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Read, Shared, TOGETHER))
}

/// `MPI_File_read_ordered_begin`.
pub fn file_read_ordered_begin(fh: &File, buf: Data) -> Result<()> {
    begin(fh, buf, Read, Shared)
}

/// The end of any split collective read.
pub fn file_read_end(fh: &File) -> Result<Status> {
    end(fh, Read)
}

/// `MPI_File_write`.
pub fn file_write(fh: &File, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Write, Individual, ALONE))
}

/// `MPI_File_iwrite`.
pub fn file_iwrite(fh: &File, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Write, Individual, ALONE))
}

/// `MPI_File_write_all`.
pub fn file_write_all(fh: &File, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Write, Individual, TOGETHER))
}

/// `MPI_File_iwrite_all`.
pub fn file_iwrite_all(fh: &File, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Write, Individual, TOGETHER))
}

/// `MPI_File_write_all_begin`.
pub fn file_write_all_begin(fh: &File, buf: Data) -> Result<()> {
    begin(fh, buf, Write, Individual)
}

/// `MPI_File_write_at`.
pub fn file_write_at(fh: &File, offset: i64, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Write, At(offset), ALONE))
}

/// `MPI_File_iwrite_at`.
pub fn file_iwrite_at(fh: &File, offset: i64, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Write, At(offset), ALONE))
}

/// `MPI_File_write_at_all`.
pub fn file_write_at_all(fh: &File, offset: i64, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Write, At(offset), TOGETHER))
}

/// `MPI_File_iwrite_at_all`.
pub fn file_iwrite_at_all(fh: &File, offset: i64, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Write, At(offset), TOGETHER))
}

/// `MPI_File_write_at_all_begin`.
pub fn file_write_at_all_begin(fh: &File, offset: i64, buf: Data) -> Result<()> {
    begin(fh, buf, Write, At(offset))
}

/// `MPI_File_write_shared`.
pub fn file_write_shared(fh: &File, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Write, Shared, ALONE))
}

/// `MPI_File_iwrite_shared`.
pub fn file_iwrite_shared(fh: &File, buf: Data) -> Result<RequestId> {
    nonblocking(fh, buf, (Write, Shared, ALONE))
}

/// `MPI_File_write_ordered`.
pub fn file_write_ordered(fh: &File, buf: Data) -> Result<Status> {
    blocking(fh, buf, (Write, Shared, TOGETHER))
}

/// `MPI_File_write_ordered_begin`.
pub fn file_write_ordered_begin(fh: &File, buf: Data) -> Result<()> {
    begin(fh, buf, Write, Shared)
}

/// The end of any split collective write.
pub fn file_write_end(fh: &File) -> Result<Status> {
    end(fh, Write)
}
