//! Turns C's arguments into Rust's values and back.

mod address;
mod integers;
mod pointer;
mod status;
mod text;

use tutti_engine::{Class, Error, Result};

pub use address::Address;
pub use integers::{Flags, Root};
pub use pointer::{Lazy, Ptr};
pub use status::StatusPtr;
pub use text::TextOut;

use crate::abi::{Abi, Kind, Word};

/// Types that stand for the table's kinds, so that the compiler checks the logic against the table. The kind of a
/// handle is the type of its object.
#[expect(missing_docs, reason = "the table's README describes the kinds")]
pub mod kinds {
    pub struct Address;
    pub struct Integer;
    pub struct Pointer<K>(K);
    pub struct Request;
    pub struct Status;
    pub struct Text;
}

/// Which form of an operation was called, for logic that serves all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As `MPI_Bcast`.
    Blocking,
    /// As `MPI_Ibcast`.
    Nonblocking,
    /// As `MPI_Bcast_init`.
    Persistent,
}

/// How wide one value of a parameter is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// An `int`.
    Int,
    /// 64 bits.
    Wide,
    /// A handle, whose width depends on the ABI.
    Handle(Kind),
}

/// How a parameter is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// As it is.
    Value,
    /// As the address of an array.
    Array,
    /// As the address of a value that is only written.
    Out,
    /// As the address of a value that is read.
    InOut,
}

/// A parameter of a C function.
#[derive(Debug)]
pub struct Param {
    /// The standard's name for it.
    pub name: &'static str,
    /// The class of the error that a bad value is.
    pub class: Class,
    /// The width of its value, or of each of its values.
    pub shape: Shape,
    /// How it is passed.
    pub passing: Passing,
}

impl Param {
    /// Describes a parameter.
    pub const fn new(name: &'static str, class: Class, shape: Shape, passing: Passing) -> Self {
        Self { name, class, shape, passing }
    }

    /// The error that this parameter has a `value` with the given `fault`.
    #[cold]
    #[inline(never)]
    pub fn reject(&self, value: Word, fault: &str) -> Error {
        let verb = if self.passing == Passing::Array { "holds" } else { "is" };
        Error::new(self.class, format_args!("{} {verb} {value}, which {fault}", self.name))
    }

    /// The error that this parameter is a null pointer.
    #[cold]
    #[inline(never)]
    fn null(&self) -> Error {
        Error::new(Class::Arg, format_args!("{} is a null pointer", self.name))
    }
}

/// One argument of a call in progress, or one element of it. Whatever it points to is as the standard
/// requires, for that is the C caller's promise.
#[derive(Clone, Copy, Debug)]
pub struct Arg {
    abi: Abi,
    word: Word,
    param: &'static Param,
}

impl Arg {
    #[inline(always)]
    pub(crate) fn new(abi: Abi, word: Word, param: &'static Param) -> Self {
        Self { abi, word, param }
    }

    /// Another value of the same parameter.
    #[inline(always)]
    pub(crate) fn with_word(self, word: Word) -> Self {
        Self { word, ..self }
    }

    /// The ABI of the call.
    #[inline(always)]
    pub fn abi(self) -> Abi {
        self.abi
    }

    /// The value.
    #[inline(always)]
    pub fn word(self) -> Word {
        self.word
    }

    /// What it is the value of.
    #[inline(always)]
    pub fn param(self) -> &'static Param {
        self.param
    }

    /// The error that this argument has the given `fault`, such as "is negative".
    #[inline(always)]
    pub fn reject(self, fault: &str) -> Error {
        self.param.reject(self.word, fault)
    }

    #[inline(always)]
    pub(crate) fn non_null(self) -> Result<Self> {
        if self.word == 0 { Err(self.param.null()) } else { Ok(self) }
    }

    /// The value that this argument points to, unless it is null.
    pub(crate) fn pointee(self) -> Option<Word> {
        (self.word != 0).then(|| self.load(0).word)
    }

    #[inline(always)]
    fn is_narrow(self) -> bool {
        match self.param.shape {
            Shape::Int => true,
            Shape::Wide => false,
            Shape::Handle(kind) => kind.is_narrow(self.abi),
        }
    }

    /// The value at `index` of the array that this argument points to, which is not null.
    #[inline(always)]
    pub(crate) fn load(self, index: usize) -> Self {
        // SAFETY: the caller in C promises an array of this width, as long as the standard says.
        let word = unsafe {
            if self.is_narrow() {
                (self.word as *const i32).add(index).read_unaligned().into()
            } else {
                (self.word as *const Word).add(index).read_unaligned()
            }
        };
        Self { word, ..self }
    }

    /// Writes as [`load`](Self::load) reads. An integer that does not fit becomes `MPI_UNDEFINED`.
    #[inline(always)]
    pub(crate) fn store(self, index: usize, mut word: Word) {
        if self.param.shape == Shape::Int && i32::try_from(word).is_err() {
            word = crate::abi::constants::UNDEFINED.of(self.abi);
        }
        // SAFETY: the caller in C promises a writable array of this width, as long as the standard says.
        unsafe {
            if self.is_narrow() {
                (self.word as *mut i32).add(index).write_unaligned(word as i32);
            } else {
                (self.word as *mut Word).add(index).write_unaligned(word);
            }
        }
    }
}

/// A type that the logic can take as a parameter.
pub trait Decode: Sized {
    /// The kind of parameter that it comes from: one of [`kinds`].
    type Kind;

    /// Validates and translates an argument.
    fn decode(arg: Arg) -> Result<Self>;
}

/// A type that the logic can give back as one C value.
pub trait Encode {
    /// The kind of parameter that it goes to: one of [`kinds`].
    type Kind;

    /// The value in C.
    fn encode(self, abi: Abi) -> Word;
}

/// A type that the logic can return for an output of the kind `K`.
pub trait Output<K> {
    /// Writes the value where `place` points, which is not null.
    fn store(self, place: Arg);
}

impl<T: Encode> Output<T::Kind> for T {
    #[inline]
    fn store(self, place: Arg) {
        place.store(0, self.encode(place.abi));
    }
}
