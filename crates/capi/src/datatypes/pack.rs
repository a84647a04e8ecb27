//! `MPI_Pack` and its kin. Packed data is the bytes of the items and nothing else.

use tutti_datatype::Datatype;
use tutti_datatype::sanitizer::{Access, check_bytes};
use tutti_engine::{Buf, HostCopy, Result, error};

use super::Data;
use super::convert;
use crate::arguments::{Address, Ptr};

/// Runs `copy` on the `len` bytes at `position` in a packed buffer of `size` bytes, and moves past them.
fn advance(
    (packed, access): (Address, Access),
    size: usize,
    position: Ptr<usize>,
    len: usize,
    copy: impl FnOnce(*mut u8) -> Result<()>,
) -> Result<()> {
    let at = position.get()?;
    if at > size || len > size - at {
        return Err(error!(
            Truncate,
            "{len} bytes at position {at} do not fit in a packed buffer of {size} bytes"
        ));
    }
    if len > 0 {
        if packed.0 == 0 {
            return Err(error!(Arg, "the packed buffer is a null pointer"));
        }
        check_bytes(packed.pointer().wrapping_add(at), len, access);
        copy(packed.pointer().wrapping_add(at))?;
    }
    position.set(at + len)
}

/// `MPI_Pack`.
pub fn pack(inbuf: Data, outbuf: Address, outsize: usize, position: Ptr<usize>) -> Result<()> {
    advance((outbuf, Access::Write), outsize, position, inbuf.size(), |out| {
        // SAFETY: the user promises both buffers, and `advance` has checked the range.
        unsafe {
            match tutti_gpu::is_active() {
                true => Buf::new(out, inbuf.size(), Datatype::byte()).copy_from(&inbuf.buf()),
                false => inbuf.datatype.pack(inbuf.address, inbuf.count, 0, out, inbuf.size()),
            }
        }
        Ok(())
    })
}

/// `MPI_Unpack`.
pub fn unpack(inbuf: Address, insize: usize, position: Ptr<usize>, outbuf: Data) -> Result<()> {
    advance((inbuf, Access::Read), insize, position, outbuf.size(), |from| {
        // SAFETY: the user promises both buffers, and `advance` has checked the range.
        unsafe {
            match tutti_gpu::is_active() {
                true => outbuf.buf().copy_from(&Buf::new(from, outbuf.size(), Datatype::byte())),
                false => outbuf.datatype.unpack(outbuf.address, outbuf.count, 0, from, outbuf.size()),
            }
        }
        Ok(())
    })
}

/// `MPI_Pack_size`.
pub fn pack_size(incount: usize, datatype: Datatype) -> Result<usize> {
    datatype.packed_size(incount).map_err(convert)
}

fn external_size(datarep: &str, count: usize, datatype: &Datatype) -> Result<usize> {
    if datarep != "external32" {
        return Err(error!(
            UnsupportedDatarep,
            "datarep is `{datarep}`, but only `external32` can be packed"
        ));
    }
    // No element is larger there than in memory.
    datatype.packed_size(count).map_err(convert)?;
    Ok(count * datatype.external_size())
}

/// `MPI_Pack_external_size`.
pub fn pack_external_size(datarep: String, incount: usize, datatype: Datatype) -> Result<usize> {
    external_size(&datarep, incount, &datatype)
}

/// `MPI_Pack_external`.
pub fn pack_external(
    datarep: String,
    inbuf: Data,
    outbuf: Address,
    outsize: usize,
    position: Ptr<usize>,
) -> Result<()> {
    let len = external_size(&datarep, inbuf.count, &inbuf.datatype)?;
    advance((outbuf, Access::Write), outsize, position, len, |out| {
        // SAFETY: the user promises both buffers, and `advance` has checked the range.
        unsafe {
            let copy = HostCopy::of(out, len, Datatype::byte())?;
            let out = copy.as_ref().map_or(out, HostCopy::base);
            inbuf
                .on_host(false, |items| inbuf.datatype.pack_external(items, inbuf.count, out))?
                .map_err(convert)?;
            copy.inspect(HostCopy::write_back);
        }
        Ok(())
    })
}

/// `MPI_Unpack_external`.
pub fn unpack_external(
    datarep: String,
    inbuf: Address,
    insize: usize,
    position: Ptr<usize>,
    outbuf: Data,
) -> Result<()> {
    let len = external_size(&datarep, outbuf.count, &outbuf.datatype)?;
    advance((inbuf, Access::Read), insize, position, len, |from| {
        // SAFETY: the user promises both buffers, and `advance` has checked the range.
        unsafe {
            let copy = HostCopy::of(from, len, Datatype::byte())?;
            let from = copy.as_ref().map_or(from, HostCopy::base);
            outbuf.on_host(true, |items| _ = outbuf.datatype.unpack_external(items, outbuf.count, from, len))
        }
    })
}
