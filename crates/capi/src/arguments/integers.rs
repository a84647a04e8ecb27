//! Integers, and the constants that each ABI numbers in its own way.

use std::marker::PhantomData;

use tutti_engine::{Rank, Result, Tag};

use super::kinds::Integer;
use super::{Arg, Decode, Encode};
use crate::abi::constants::{ANY_SOURCE, ANY_TAG, PROC_NULL, ROOT, UNDEFINED};
use crate::abi::{Abi, Named, PerAbi, Word, constants};

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Decode for $type {
            type Kind = Integer;

            #[inline(always)]
            fn decode(arg: Arg) -> Result<Self> {
                Self::try_from(arg.word).map_err(|_| arg.reject(if arg.word < 0 { "is negative" } else { "is too large" }))
            }
        }

        impl Encode for $type {
            type Kind = Integer;

            #[inline(always)]
            fn encode(self, _: Abi) -> Word {
                self as Word
            }
        }
    )*};
}

integers!(i32 u32 i64 u64 isize usize);

/// `None` is `MPI_UNDEFINED`.
macro_rules! undefined_or {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Decode for Option<$type> {
            type Kind = Integer;

            #[inline]
            fn decode(arg: Arg) -> Result<Self> {
                if arg.word == UNDEFINED.of(arg.abi) { Ok(None) } else { <$type>::decode(arg).map(Some) }
            }
        }

        impl<$($generics)*> Encode for Option<$type> {
            type Kind = Integer;

            #[inline(always)]
            fn encode(self, abi: Abi) -> Word {
                self.map_or(UNDEFINED.of(abi), |value| value.encode(abi))
            }
        }
    )*};
}

undefined_or!([] i32, [] u32, [] usize, [] Rank, [T: Named + Decode + Encode] T);

impl Decode for bool {
    type Kind = Integer;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        Ok(arg.word != 0)
    }
}

impl Encode for bool {
    type Kind = Integer;

    #[inline(always)]
    fn encode(self, _: Abi) -> Word {
        self.into()
    }
}

/// A rank, `MPI_ANY_SOURCE` or `MPI_PROC_NULL`. It has not been checked against any size yet.
impl Decode for Rank {
    type Kind = Integer;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        match arg.word {
            0.. => Ok(Self(arg.word as u32)),
            word if word == ANY_SOURCE.of(arg.abi) => Ok(Self::ANY),
            word if word == PROC_NULL.of(arg.abi) => Ok(Self::NULL),
            _ => Err(arg.reject("is negative")),
        }
    }
}

impl Encode for Rank {
    type Kind = Integer;

    #[inline(always)]
    fn encode(self, abi: Abi) -> Word {
        match self {
            Self::ANY => ANY_SOURCE.of(abi),
            Self::NULL => PROC_NULL.of(abi),
            Self(rank) => rank.into(),
        }
    }
}

/// The root of a collective operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// A rank, which has not been checked against any size yet.
    At(Rank),
    /// `MPI_ROOT`.
    Here,
    /// `MPI_PROC_NULL`.
    Null,
}

impl Decode for Root {
    type Kind = Integer;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        match arg.word {
            word if word == ROOT.of(arg.abi) => Ok(Self::Here),
            word if word == PROC_NULL.of(arg.abi) => Ok(Self::Null),
            _ => Ok(Self::At(Rank(u32::decode(arg)?))),
        }
    }
}

/// A tag or `MPI_ANY_TAG`.
impl Decode for Tag {
    type Kind = Integer;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        match arg.word {
            0.. => Ok(Self(arg.word as u32)),
            word if word == ANY_TAG.of(arg.abi) => Ok(Self::ANY),
            _ => Err(arg.reject("is negative")),
        }
    }
}

impl Encode for Tag {
    type Kind = Integer;

    #[inline(always)]
    fn encode(self, abi: Abi) -> Word {
        if self == Self::ANY { ANY_TAG.of(abi) } else { self.0.into() }
    }
}

/// The variant that an argument is.
fn variant<T: Named>(arg: Arg) -> Result<T> {
    T::from_value(arg.word).ok_or_else(|| {
        let names: Vec<_> =
            T::ALL.iter().filter(|row| row.2.get() != PerAbi::ABSENT).map(|row| row.1).collect();
        arg.reject(&format!("is none of {}", names.join(", ")))
    })
}

macro_rules! enums {
    ($($type:ident)*) => {$(
        impl Decode for constants::$type {
            type Kind = Integer;

            fn decode(arg: Arg) -> Result<Self> {
                variant(arg)
            }
        }

        impl Encode for constants::$type {
            type Kind = Integer;

            fn encode(self, _: Abi) -> Word {
                self.value()
            }
        }
    )*};
}

constants::with_enums!(enums);

/// Named constants, combined with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags<T>(Word, PhantomData<T>);

impl<T: Named> Flags<T> {
    /// Whether `flag` is among them.
    #[inline(always)]
    pub fn contains(self, flag: T) -> bool {
        self.0 != 0 && self.0 & flag.value() != 0
    }
}

impl<T: Named> FromIterator<T> for Flags<T> {
    fn from_iter<I: IntoIterator<Item = T>>(flags: I) -> Self {
        Self(flags.into_iter().fold(0, |bits, flag| bits | flag.value()), PhantomData)
    }
}

impl<T: Named> Decode for Flags<T> {
    type Kind = Integer;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        if arg.word == 0 {
            return Ok(Self(0, PhantomData));
        }
        let known: Self = T::ALL.iter().map(|row| row.0).collect();
        if arg.word & !known.0 == 0 {
            Ok(Self(arg.word, PhantomData))
        } else {
            Err(arg.reject("has unknown bits"))
        }
    }
}

impl<T> Encode for Flags<T> {
    type Kind = Integer;

    fn encode(self, _: Abi) -> Word {
        self.0
    }
}
