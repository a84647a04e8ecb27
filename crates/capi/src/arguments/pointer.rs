//! Arguments that are decoded later, if at all: arrays, values passed by address, and those that only the root has.

use std::marker::PhantomData;

use tutti_engine::{Result, error};

use super::{Arg, Decode, Encode, kinds};
use crate::abi::{PerAbi, Word};

/// The address of one value or of an array, whose width is the table's business. Using a null one is an error.
/// The logic must keep to the length that the standard gives the array.
pub struct Ptr<T>(Arg, PhantomData<fn() -> T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T: Decode> Decode for Ptr<T> {
    type Kind = kinds::Pointer<T::Kind>;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        Ok(Self(arg, PhantomData))
    }
}

impl<T> Ptr<T> {
    /// Whether it is the null pointer.
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.word == 0
    }

    /// The address itself.
    pub fn address(self) -> super::Address {
        super::Address(self.0.word)
    }

    /// Whether it is a constant such as `MPI_UNWEIGHTED`.
    pub fn is(self, sentinel: PerAbi) -> bool {
        self.0.word == sentinel.of(self.0.abi)
    }

    /// Fails now if using `len` values would fail later.
    #[inline(always)]
    pub fn require(self, len: usize) -> Result<()> {
        if len > 0 {
            self.0.non_null()?;
        }
        Ok(())
    }

    /// The address of the same values, seen as another type of the same kind.
    #[inline(always)]
    pub fn cast<U: Decode<Kind = T::Kind>>(self) -> Ptr<U>
    where
        T: Decode,
    {
        Ptr(self.0, PhantomData)
    }
}

impl<T: Decode> Ptr<T> {
    /// The value.
    #[inline(always)]
    pub fn get(self) -> Result<T> {
        self.get_at(0)
    }

    /// The value at `index`.
    #[inline(always)]
    pub fn get_at(self, index: usize) -> Result<T> {
        T::decode(self.0.non_null()?.load(index))
    }

    /// The first `len` values.
    pub fn read(self, len: usize) -> Result<Vec<T>> {
        /// Reserving so few directly is quicker, and they cannot be a mistaken count that exhausts memory.
        const FEW: usize = 1024;
        self.require(len)?;
        let mut values = Vec::with_capacity(if len <= FEW { len } else { 0 });
        values
            .try_reserve_exact(len)
            .map_err(|_| error!(NoMem, "{} has {len} entries", self.0.param.name))?;
        if self.0.is_narrow() {
            self.append::<i32>(&mut values, len)?;
        } else {
            self.append::<Word>(&mut values, len)?;
        }
        Ok(values)
    }

    /// Decodes the first `len` values, which are `W`s in C, into an empty vector that has room for them.
    #[inline(always)]
    fn append<W: Into<Word>>(self, values: &mut Vec<T>, len: usize) -> Result<()> {
        let (array, room) = (self.0, values.spare_capacity_mut());
        // With no test of the pointer, the width or the capacity inside it, this loop is vectorised for integers.
        for (index, value) in room[..len].iter_mut().enumerate() {
            // SAFETY: the caller in C promises an array of this width, as long as the standard says.
            let word = unsafe { (array.word as *const W).add(index).read_unaligned() };
            match T::decode(array.with_word(word.into())) {
                Ok(decoded) => _ = value.write(decoded),
                Err(error) => {
                    // SAFETY: the values before this one were written.
                    unsafe { values.set_len(index) };
                    return Err(error);
                }
            }
        }
        // SAFETY: all were written.
        unsafe { values.set_len(len) };
        Ok(())
    }
}

impl<T: Encode> Ptr<T> {
    /// Overwrites the value.
    #[inline(always)]
    pub fn set(self, value: T) -> Result<()> {
        self.set_at(0, value)
    }

    /// Overwrites the value at `index`.
    #[inline(always)]
    pub fn set_at(self, index: usize, value: T) -> Result<()> {
        self.0.non_null()?.store(index, value.encode(self.0.abi));
        Ok(())
    }

    /// Overwrites the first values.
    pub fn write(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.set_at(index, value))
    }
}

/// An argument that may hold anything where it is not significant.
pub struct Lazy<T>(Arg, PhantomData<fn() -> T>);

impl<T: Decode> Decode for Lazy<T> {
    type Kind = T::Kind;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        Ok(Self(arg, PhantomData))
    }
}

impl<T: Decode> Lazy<T> {
    /// Decodes it.
    #[inline(always)]
    pub fn get(&self) -> Result<T> {
        T::decode(self.0)
    }
}
