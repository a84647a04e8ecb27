//! Which ABI this library has, and constants that depend on it.

#[rustfmt::skip]
#[path = "generated/constants.rs"]
#[allow(missing_docs)]
pub mod constants;
mod kind;
mod named;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

pub use kind::Kind;
pub(crate) use kind::{FIRST_DYNAMIC, ID_LIMIT};
pub use named::Named;

/// Any C argument: an integer, a handle or an address.
pub type Word = i64;

/// One of the three binary interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// MPICH's, which Intel MPI shares.
    Mpich,
    /// Open MPI's.
    OpenMpi,
    /// The one that MPI 5.0 defines.
    Standard,
}

static CURRENT: AtomicU8 = AtomicU8::new(0);

impl Abi {
    /// All three, in the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::Mpich, Self::OpenMpi, Self::Standard];

    /// The ABI of the library that this code is linked into.
    #[inline]
    pub fn current() -> Self {
        match CURRENT.load(Relaxed) {
            0 => Self::Mpich,
            1 => Self::OpenMpi,
            _ => Self::Standard,
        }
    }

    /// Makes this the library's ABI. `objects` has the predefined handles that are addresses.
    pub(crate) fn select(self, objects: &[(Kind, &[Word])]) {
        CURRENT.store(self as u8, Relaxed);
        kind::load(self, objects);
    }
}

/// A constant's value in each ABI.
#[derive(Clone, Copy, Debug)]
pub struct PerAbi(pub [Word; 3]);

impl PerAbi {
    /// The value where an ABI has no such constant. No argument can equal it.
    pub const ABSENT: Word = Word::MIN;

    /// The value in `abi`.
    #[inline(always)]
    pub const fn of(self, abi: Abi) -> Word {
        self.0[abi as usize]
    }

    /// The value in this library.
    #[inline]
    pub fn get(self) -> Word {
        self.of(Abi::current())
    }
}

/// A predefined handle.
pub struct Builtin {
    /// Its name in C.
    pub name: &'static str,
    /// Its value, unless that is an address.
    pub value: PerAbi,
    /// Its value in Open MPI's Fortran interface.
    pub open_mpi_fortran: i32,
}
