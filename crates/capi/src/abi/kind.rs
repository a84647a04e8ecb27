//! The kinds of handle, and how each ABI spells an object's number as a handle.
//!
//! An object has a 26-bit *id*. Id 0 is the null handle, and the next few are the predefined handles, in
//! the order of the table of constants. Any other id becomes a handle by adding a base that names the kind.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use tutti_engine::Class;

use super::constants::*;
use super::{Abi, Builtin, Word};

/// Ids below this one are kept for predefined handles.
pub const FIRST_DYNAMIC: u32 = 128;
/// Every id is below this.
pub const ID_LIMIT: u32 = 1 << 26;

/// A type of handle. The numbers are those that MPICH puts in its handles, where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the standard's")]
pub enum Kind {
    Comm = 1,
    Group = 2,
    Datatype = 3,
    File = 4,
    Errhandler = 5,
    Op = 6,
    Info = 7,
    Win = 8,
    Message = 10,
    Request = 11,
    Session = 14,
}

/// The predefined handles of one kind, by a small number.
type Words = [AtomicI64; FIRST_DYNAMIC as usize];

/// By kind and id.
static PREDEFINED: [Words; 15] = [const { [const { AtomicI64::new(0) }; _] }; _];
/// By kind and value in Fortran, for Open MPI's ABI.
static BY_FORTRAN: [Words; 15] = [const { [const { AtomicI64::new(0) }; _] }; _];

/// Records the predefined handles.
pub(super) fn load(abi: Abi, objects: &[(Kind, &[Word])]) {
    use Kind::*;
    for kind in [Comm, Group, Datatype, File, Errhandler, Op, Info, Win, Message, Request, Session] {
        let addresses = objects.iter().find(|(own, _)| *own == kind).map(|(_, addresses)| addresses);
        for (id, builtin) in kind.builtins().iter().enumerate() {
            let word = addresses.map_or(builtin.value.of(abi), |addresses| addresses[id]);
            PREDEFINED[kind as usize][id].store(word, Relaxed);
            if abi == Abi::OpenMpi {
                BY_FORTRAN[kind as usize][builtin.open_mpi_fortran as usize].store(word, Relaxed);
            }
        }
    }
}

impl Kind {
    /// The predefined handles, by id.
    pub const fn builtins(self) -> &'static [Builtin] {
        self.facts().0
    }

    /// The class of the error that a bad handle is.
    pub const fn class(self) -> Class {
        self.facts().1
    }

    /// What an object of this kind is called in messages.
    pub const fn noun(self) -> &'static str {
        self.facts().2
    }

    const fn facts(self) -> (&'static [Builtin], Class, &'static str) {
        match self {
            Self::Comm => (COMM_HANDLES, Class::Comm, "communicator"),
            Self::Group => (GROUP_HANDLES, Class::Group, "group"),
            Self::Datatype => (DATATYPE_HANDLES, Class::Type, "datatype"),
            Self::File => (FILE_HANDLES, Class::File, "file"),
            Self::Errhandler => (ERRHANDLER_HANDLES, Class::Errhandler, "error handler"),
            Self::Op => (OP_HANDLES, Class::Op, "operation"),
            Self::Info => (INFO_HANDLES, Class::Info, "info object"),
            Self::Win => (WIN_HANDLES, Class::Win, "window"),
            Self::Message => (MESSAGE_HANDLES, Class::Request, "message"),
            Self::Request => (REQUEST_HANDLES, Class::Request, "request"),
            Self::Session => (SESSION_HANDLES, Class::Session, "session"),
        }
    }

    /// The id of the predefined handle that C calls `name`.
    pub fn id_of(self, name: &str) -> Option<u32> {
        self.builtins().iter().position(|builtin| builtin.name == name).map(|id| id as u32)
    }

    /// Whether the handle is an `int` in C, and not a pointer.
    #[inline(always)]
    pub fn is_narrow(self, abi: Abi) -> bool {
        abi == Abi::Mpich && self != Self::File
    }

    /// The handle of id 0, if that were not predefined.
    #[inline(always)]
    pub fn base(self, abi: Abi) -> Word {
        let tag = match abi {
            Abi::Mpich => 0xc000_0000,
            // Above every address, so that it cannot be one of the exported objects.
            Abi::OpenMpi => 1 << 48,
            Abi::Standard => 0,
        };
        tag | ((self as Word) * Word::from(ID_LIMIT))
    }

    /// Clears the half of a register that an `int` handle leaves undefined.
    #[inline(always)]
    pub fn normalise(self, word: Word, abi: Abi) -> Word {
        if self.is_narrow(abi) { Word::from(word as u32) } else { word }
    }

    /// The id in a handle that is not predefined.
    #[inline(always)]
    pub fn dynamic_id(self, word: Word, abi: Abi) -> Option<u32> {
        let id = self.normalise(word, abi).wrapping_sub(self.base(abi)) as u64;
        (id < u64::from(ID_LIMIT)).then_some(id as u32)
    }

    /// The id in a handle, unless it is no handle of this kind. It never reads what a handle points to.
    pub fn id(self, word: Word) -> Option<u32> {
        let abi = Abi::current();
        let is_it = |&id: &u32| self.predefined(id) == self.normalise(word, abi);
        self.dynamic_id(word, abi).or_else(|| (0..self.builtins().len() as u32).find(is_it))
    }

    #[inline(always)]
    fn predefined(self, id: u32) -> Word {
        PREDEFINED[self as usize][id as usize].load(Relaxed)
    }

    /// The null handle.
    #[inline(always)]
    pub fn null(self, abi: Abi) -> Word {
        if abi == Abi::OpenMpi { self.predefined(0) } else { self.builtins()[0].value.of(abi) }
    }

    /// The handle of an id.
    #[inline(always)]
    pub fn word(self, id: u32, abi: Abi) -> Word {
        if id < FIRST_DYNAMIC { self.predefined(id) } else { self.base(abi) + Word::from(id) }
    }

    /// A handle as Fortran and `MPI_Comm_toint` have it. What is no handle becomes -1, which is none either.
    pub fn to_fortran(self, word: Word) -> i32 {
        let abi = Abi::current();
        match (self.dynamic_id(word, abi), self.id(word)) {
            (None, Some(id)) if abi == Abi::OpenMpi => self.builtins()[id as usize].open_mpi_fortran,
            (_, None) if abi != Abi::Mpich => -1,
            _ => word as i32,
        }
    }

    /// The inverse of [`to_fortran`](Self::to_fortran).
    pub fn from_fortran(self, value: i32) -> Word {
        let abi = Abi::current();
        let word = Word::from(value as u32);
        if abi != Abi::OpenMpi {
            return word;
        }
        match BY_FORTRAN[self as usize].get(word as usize) {
            Some(predefined) => predefined.load(Relaxed),
            None => (self.base(abi) >> 32 << 32) | word,
        }
    }
}
