//! The three ways in which a C buffer holds a block for each rank.

use tutti_engine::coll::Blocks;
use tutti_engine::{Buf, Result};

use crate::arguments::{Address, Lazy, Ptr};
use crate::datatypes::{Committed, Data};

/// `count` blocks like `first`, one after another. `name` is the buffer's, for messages.
#[inline(always)]
pub(crate) fn even(first: Data, count: usize, name: &str) -> Result<Blocks> {
    let mut whole = Data { count: first.count.saturating_mul(count), ..first };
    if whole.count > i32::MAX as usize {
        whole = Data::new(Address(first.address as _), whole.count, first.datatype, name)?;
    }
    Ok(Blocks::Even { whole: whole.buf(), each: first.size() })
}

/// The datatypes of blocks that are listed.
pub(crate) enum Types {
    /// One for all, whose extent is the unit of displacements: the `v` forms.
    Common(Lazy<Committed>),
    /// One for each, with displacements in bytes: the `w` forms.
    Each(Ptr<Committed>),
}

/// A buffer with arrays of counts and displacements. Nothing is decoded unless it is used.
pub(crate) struct Listing {
    name: &'static str,
    pub buffer: Address,
    counts: Ptr<usize>,
    displacements: Ptr<isize>,
    types: Types,
}

impl Listing {
    #[inline(always)]
    pub(crate) fn send(buffer: Address, counts: Ptr<usize>, displacements: Ptr<isize>, types: Types) -> Self {
        Self { name: "sendbuf", buffer, counts, displacements, types }
    }

    #[inline(always)]
    pub(crate) fn receive(
        buffer: Address,
        counts: Ptr<usize>,
        displacements: Ptr<isize>,
        types: Types,
    ) -> Self {
        Self { name: "recvbuf", buffer, counts, displacements, types }
    }

    /// The first `count` blocks.
    #[inline(always)]
    pub(crate) fn blocks(&self, count: usize) -> Result<Blocks> {
        let mut blocks = Vec::with_capacity(count);
        let common = match &self.types {
            Types::Common(datatype) if count > 0 => Some(datatype.get()?),
            _ => None,
        };
        for index in 0..count {
            blocks.push(self.block(index, common)?);
        }
        Ok(Blocks::Listed(blocks))
    }

    /// `common` is the type of the `v` forms, decoded.
    #[inline(always)]
    fn block(&self, index: usize, common: Option<Committed>) -> Result<Buf> {
        let count = self.counts.get_at(index)?;
        let (datatype, unit) = match &self.types {
            Types::Common(_) => common.map(|datatype| (datatype, datatype.extent())).expect("it was decoded"),
            // Programs give `MPI_DATATYPE_NULL` for ranks that they send nothing to.
            Types::Each(_) if count == 0 => return Ok(Buf::EMPTY),
            Types::Each(datatypes) => (datatypes.get_at(index)?, 1),
        };
        let offset = self.displacements.get_at(index)?.wrapping_mul(unit);
        // Displacements from `MPI_BOTTOM` are addresses.
        let base = if self.buffer.is_in_place() {
            self.buffer
        } else {
            Address(self.buffer.0.wrapping_add(offset as _))
        };
        Ok(Data::new(base, count, datatype, self.name)?.buf())
    }
}
