//! Addresses of data and of functions.

use tutti_engine::Result;

use super::{Arg, Decode, Encode, kinds};
use crate::abi::constants::IN_PLACE;
use crate::abi::{Abi, Word};

/// A `void *` or a pointer to a function, unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub Word);

impl Address {
    /// As a pointer.
    #[inline(always)]
    pub fn pointer(self) -> *mut u8 {
        self.0 as *mut u8
    }

    /// Whether it is `MPI_IN_PLACE`.
    #[inline]
    pub fn is_in_place(self) -> bool {
        self.0 == IN_PLACE.get()
    }

    /// As a function, unless it is null.
    ///
    /// # Safety
    /// `F` must be the type of a pointer to the function at this address.
    pub unsafe fn function<F: Copy>(self) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<Word>()) };
        // SAFETY: the sizes are equal, and the caller vouches for the type.
        (self.0 != 0).then(|| unsafe { std::mem::transmute_copy(&self.0) })
    }
}

impl Decode for Address {
    type Kind = kinds::Address;

    #[inline(always)]
    fn decode(arg: Arg) -> Result<Self> {
        Ok(Self(arg.word))
    }
}

impl Encode for Address {
    type Kind = kinds::Address;

    fn encode(self, _: Abi) -> Word {
        self.0
    }
}
