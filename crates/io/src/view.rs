//! File views: which bytes of the file a process sees, and in which order.
//!
//! A *position* counts the bytes that are visible through the view; an *offset* counts elementary types.

use tutti_datatype::{Datatype, RunOrder};
use tutti_engine::{Result, error};

use crate::Representation;

/// The arguments of `MPI_File_set_view`, and what follows from them.
#[derive(Clone)]
pub struct View {
    /// Bytes from the start of the file to the first tile.
    pub displacement: u64,
    /// The unit of offsets.
    pub etype: Datatype,
    /// The pattern that is repeated over the file.
    pub filetype: Datatype,
    /// How elements are stored.
    pub representation: Representation,
    /// The file type as it lies in the file.
    tile: Datatype,
    /// Bytes that an elementary type takes in the file.
    unit: u64,
}

impl Default for View {
    fn default() -> Self {
        let byte = || Datatype::byte().clone();
        Self {
            displacement: 0,
            etype: byte(),
            filetype: byte(),
            representation: Representation::Native,
            tile: byte(),
            unit: 1,
        }
    }
}

/// The class is the one that other libraries give, and programs test for.
fn check_order(name: &str, datatype: &Datatype, worst: RunOrder) -> Result<()> {
    match datatype.survey().0 {
        _ if datatype.true_lb() < 0 => {
            Err(error!(Io, "{name} has the negative displacement {}", datatype.true_lb()))
        }
        order if order <= worst => Ok(()),
        RunOrder::Overlapping => Err(error!(Io, "{name} overlaps itself, and the file is open for writing")),
        _ => Err(error!(Io, "the displacements of {name} decrease")),
    }
}

impl View {
    pub(crate) fn new(
        etype: &Datatype,
        filetype: &Datatype,
        representation: Representation,
        writable: bool,
    ) -> Result<Self> {
        let worst = if writable { RunOrder::Disjoint } else { RunOrder::Overlapping };
        check_order("etype", etype, worst)?;
        check_order("filetype", filetype, worst)?;
        let (unit, tile) = (representation.in_file(etype)?.size(), representation.in_file(filetype)?);
        if tile.size() != 0 && tile.size().checked_rem(unit) != Some(0) {
            return Err(error!(
                Arg,
                "filetype has {} bytes, which is no multiple of the {unit} of etype",
                tile.size()
            ));
        }
        let (etype, filetype) = (etype.clone(), filetype.clone());
        Ok(Self { displacement: 0, etype, filetype, representation, tile, unit: unit.max(1) as u64 })
    }

    /// Whether it has no holes.
    pub(crate) fn is_dense(&self) -> bool {
        self.tile.contiguous_span(2).is_some()
    }

    /// The position of an offset.
    pub(crate) fn position(&self, offset: i64) -> Result<u64> {
        let position = offset.checked_mul(self.unit as i64).and_then(|position| u64::try_from(position).ok());
        position.ok_or_else(|| {
            error!(Arg, "offset is {offset}, which is {}", if offset < 0 { "negative" } else { "too large" })
        })
    }

    /// The first offset at or after a position.
    pub(crate) fn offset(&self, position: u64) -> i64 {
        position.div_ceil(self.unit) as i64
    }

    /// The bytes of the file that `length` bytes from `position` stand for. An empty view has none.
    pub(crate) fn region(&self, position: u64, length: usize) -> Result<Datatype> {
        let region = self.tile.slice(self.displacement as isize, position as usize, length).ok();
        let region = region.filter(|region| region.true_lb() >= 0);
        region.ok_or_else(|| {
            error!(Arg, "{length} bytes at offset {} lie outside any file", self.offset(position))
        })
    }

    /// Where a position is in the file.
    pub(crate) fn byte_at(&self, position: u64) -> Result<u64> {
        Ok(self.displacement.max(self.region(position, 1)?.true_lb() as u64))
    }

    /// The first offset that lies at or past the end of a file of `size` bytes.
    pub(crate) fn end(&self, size: u64) -> i64 {
        let inside = |offset| {
            let first = self.position(offset).and_then(|position| self.region(position, 1));
            first.is_ok_and(|first| first.size() != 0 && (first.true_lb() as u64) < size)
        };
        let (mut low, mut high) = (0, i64::MAX);
        while low < high {
            let middle = low + (high - low) / 2;
            (low, high) = if inside(middle) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }
}
