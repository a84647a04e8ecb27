//! Buffers whose items lie side by side in host memory.

use std::sync::Arc;

use super::{Readable, Region, Writable};
use crate::Data;
use crate::sealed::Sealed;

/// What a nonblocking call can send from: a `Vec`, an `Arc<[T]>`, or a reference to a slice, an array or a `Vec`.
pub trait Source: Send + Sealed {
    /// The type of the items.
    type Item: Data;

    /// The items.
    fn items(&self) -> &[Self::Item];
}

/// What a nonblocking call can receive into: a `Vec`, or a mutable reference to a slice, an array or a `Vec`.
pub trait Target: Source {
    /// The items.
    fn items_mut(&mut self) -> &mut [Self::Item];
}

impl<B: Source> Readable for B {
    type Item = B::Item;

    #[inline(always)]
    fn region(&self) -> Region {
        Region::of_slice(self.items())
    }
}

impl<B: Target> Writable for B {
    #[inline(always)]
    fn region_mut(&mut self) -> Region {
        Region::of_slice(&raw mut *self.items_mut())
    }
}

macro_rules! sources {
    ($($buffer:ty $(where $len:ident)?,)*) => {$(
        impl<T: Data $(, const $len: usize)?> Sealed for $buffer {}

        impl<T: Data $(, const $len: usize)?> Source for $buffer {
            type Item = T;

            #[inline(always)]
            fn items(&self) -> &[T] {
                &self[..]
            }
        }
    )*};
}

macro_rules! targets {
    ($($buffer:ty $(where $len:ident)?,)*) => {$(
        sources!($buffer $(where $len)?,);

        impl<T: Data $(, const $len: usize)?> Target for $buffer {
            #[inline(always)]
            fn items_mut(&mut self) -> &mut [T] {
                &mut self[..]
            }
        }
    )*};
}

sources!(Arc<[T]>, &[T], &[T; N] where N, &Vec<T>,);
targets!(Vec<T>, &mut [T], &mut [T; N] where N, &mut Vec<T>,);
