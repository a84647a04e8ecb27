//! Data representations: how elements are stored in a file, and converting to and from that.

use std::sync::Arc;

use tutti_datatype::{Datatype, Predefined};
use tutti_engine::{HostCopy, Result};

use crate::{Direction, Memory};

/// The most elements that one call of a user's function converts, so that its count fits in an `int`.
const ELEMENTS_PER_CALL: usize = 1 << 30;

/// A representation that the user has registered. It is called on the user's thread, with no lock held.
pub trait Conversion: Send + Sync {
    /// The name that views ask for it by.
    fn name(&self) -> &str;

    /// Bytes that one element takes in the file.
    fn size_of(&self, element: Predefined) -> Result<usize>;

    /// Whether data that moves this way is converted, or else moved as it is.
    fn converts(&self, direction: Direction) -> bool;

    /// Converts `elements` elements, from element `first` of the items of `datatype` at `base` on,
    /// to or from the bytes at `stored`.
    ///
    /// # Safety
    /// Both sides must be valid for those elements.
    unsafe fn convert(
        &self,
        direction: Direction,
        base: *mut u8,
        datatype: &Datatype,
        first: usize,
        elements: usize,
        stored: *mut u8,
    ) -> Result<()>;
}

/// How elements are stored in a file.
#[derive(Clone)]
pub enum Representation {
    /// As in memory.
    Native,
    /// As this library likes, which is as in memory.
    Internal,
    /// In the standard's portable form.
    External32,
    /// As the user's functions say.
    Registered(Arc<dyn Conversion>),
}

impl Representation {
    /// The standard's own representation of that name.
    pub fn predefined(name: &str) -> Option<Self> {
        [Self::Native, Self::Internal, Self::External32]
            .into_iter()
            .find(|each| each.name().eq_ignore_ascii_case(name))
    }

    /// The name that views ask for it by.
    pub fn name(&self) -> &str {
        match self {
            Self::Native => "native",
            Self::Internal => "internal",
            Self::External32 => "external32",
            Self::Registered(conversion) => conversion.name(),
        }
    }

    /// A type as it lies in the file.
    pub fn in_file(&self, datatype: &Datatype) -> Result<Datatype> {
        match self {
            Self::Native | Self::Internal => Ok(datatype.clone()),
            Self::External32 => Ok(datatype.in_representation(&mut Predefined::external_size)?),
            Self::Registered(conversion) => {
                let mut failure = None;
                let mut size_of =
                    |element| conversion.size_of(element).map_err(|error| failure = Some(error)).unwrap_or(0);
                let result = datatype.in_representation(&mut size_of);
                failure.map_or_else(|| Ok(result?), Err)
            }
        }
    }
}

/// The user's data, with a copy in the file's representation if that differs.
pub(crate) struct Staged {
    user: Memory,
    /// What `user` lies in, if the data is to be converted and the user's own is on a GPU.
    on_host: Option<HostCopy>,
    representation: Representation,
    /// What is moved to or from the file.
    pub memory: Memory,
    pub bytes: usize,
}

impl Staged {
    /// Prepares an access, which for a write includes converting the data.
    pub fn new(user: Memory, representation: &Representation, direction: Direction) -> Result<Self> {
        let bytes = user.datatype.packed_size(user.count)?;
        let mut staged =
            Self { memory: user.clone(), user, on_host: None, representation: representation.clone(), bytes };
        match representation {
            Representation::External32 => {}
            Representation::Registered(conversion) if conversion.converts(direction) => {}
            _ => return Ok(staged),
        }
        // SAFETY: the user has lent the memory to the operation.
        staged.on_host = unsafe { HostCopy::of(staged.user.base, staged.user.count, &staged.user.datatype) }?;
        staged.user.base = staged.on_host.as_ref().map_or(staged.user.base, HostCopy::base);
        let Memory { base, count, ref datatype, .. } = staged.user;
        staged.bytes = representation.in_file(datatype)?.packed_size(count)?;
        staged.memory = Memory::allocate(staged.bytes)?;
        match (direction, representation) {
            (Direction::Read, _) => {}
            (_, Representation::Registered(conversion)) => {
                staged.call(&**conversion, direction, staged.bytes)?;
            }
            // SAFETY: the user's memory is readable, and the copy has the external size of the items.
            _ => unsafe { datatype.pack_external(base, count, staged.memory.base) }?,
        }
        Ok(staged)
    }

    /// Whether finishing would call the user's code.
    pub fn calls_back(&self, direction: Direction) -> bool {
        direction == Direction::Read
            && self.memory.owner.is_some()
            && matches!(self.representation, Representation::Registered(_))
    }

    /// Finishes an access that moved `moved` bytes of the file, and returns the bytes of memory that they stand for.
    pub fn finish(&self, direction: Direction, moved: usize) -> Result<usize> {
        let Memory { base, count, ref datatype, .. } = self.user;
        let bytes = match (direction, &self.representation) {
            _ if self.memory.owner.is_none() => Ok(moved),
            (Direction::Write, _) => Ok(datatype.size() * count),
            (_, Representation::Registered(conversion)) => self.call(&**conversion, direction, moved),
            // SAFETY: the user's memory is writable, and `moved` bytes of the copy were read.
            _ => Ok(unsafe { datatype.unpack_external(base, count, self.memory.base, moved) }),
        };
        self.on_host.iter().filter(|_| direction == Direction::Read).for_each(HostCopy::write_back);
        bytes
    }

    /// Has the user convert the whole elements in the first `bytes` of the copy, and returns their size in memory.
    fn call(&self, conversion: &dyn Conversion, direction: Direction, bytes: usize) -> Result<usize> {
        let Memory { base, count, ref datatype, .. } = self.user;
        let convert = |(first, from): (usize, usize), end: usize| match end - first {
            0 => Ok(()),
            // SAFETY: these elements lie within the user's items, and from byte `from` of the copy on.
            elements => unsafe {
                conversion.convert(direction, base, datatype, first, elements, self.memory.base.add(from))
            },
        };
        let mut sizes = vec![None; Predefined::ALL.len()];
        let (mut converted, mut elements, mut used, mut native) = ((0, 0), 0, 0, 0);
        for (element, run) in datatype.element_runs(count) {
            let size = sizes[element as usize].map_or_else(|| conversion.size_of(element), Ok)?;
            sizes[element as usize] = Some(size);
            let present = run.min((bytes - used).checked_div(size).unwrap_or(run));
            for step in
                (0..present).step_by(ELEMENTS_PER_CALL).map(|done| ELEMENTS_PER_CALL.min(present - done))
            {
                if elements + step - converted.0 > ELEMENTS_PER_CALL {
                    convert(std::mem::replace(&mut converted, (elements, used)), elements)?;
                }
                (elements, used, native) =
                    (elements + step, used + step * size, native + step * element.size());
            }
            if present < run {
                break;
            }
        }
        convert(converted, elements).map(|()| native)
    }
}
