//! The arrays and views of `ndarray`. The engine packs their items straight into its frames.

use ndarray::{Array, ArrayView, ArrayViewMut, Dimension};

use super::{Layout, Readable, Region, Writable};
use crate::Data;
use crate::sealed::Sealed;

fn region<T>(first: *const T, shape: &[usize], strides: &[isize], is_in_order: bool) -> Region {
    let len = shape.iter().product();
    // The stride of an axis with one item means nothing, and may be any number.
    let axes = || shape.iter().copied().zip(strides.iter().copied()).filter(|axis| axis.0 > 1).collect();
    let layout = if is_in_order || len == 0 { Layout::Host } else { Layout::Strided(axes()) };
    Region { first: first.cast_mut().cast(), len, layout }
}

macro_rules! readable {
    ($($array:ty,)*) => {$(
        impl<T: Data, D: Dimension> Sealed for $array {}

        impl<T: Data, D: Dimension> Readable for $array {
            type Item = T;

            fn region(&self) -> Region {
                region(self.as_ptr(), self.shape(), self.strides(), self.is_standard_layout())
            }
        }
    )*};
}

macro_rules! writable {
    ($($array:ty,)*) => {$(
        readable!($array,);

        impl<T: Data, D: Dimension> Writable for $array {
            fn region_mut(&mut self) -> Region {
                region(self.as_mut_ptr(), self.shape(), self.strides(), self.is_standard_layout())
            }
        }
    )*};
}

readable!(ArrayView<'_, T, D>, &Array<T, D>,);
writable!(ArrayViewMut<'_, T, D>, &mut Array<T, D>, Array<T, D>,);
