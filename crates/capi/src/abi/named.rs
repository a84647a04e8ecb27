//! Constants that each ABI numbers in its own way, as enums.

use super::{PerAbi, Word};

/// An enum of named constants from the table.
pub trait Named: Copy + 'static {
    /// Every variant in order, with its name in C and its values.
    const ALL: &'static [(Self, &'static str, PerAbi)];

    /// The variant's place in [`ALL`](Self::ALL).
    fn index(self) -> usize;

    /// The name in C.
    fn name(self) -> &'static str {
        Self::ALL[self.index()].1
    }

    /// The value in this library.
    fn value(self) -> Word {
        Self::ALL[self.index()].2.get()
    }

    /// The variant that has `value` in this library.
    fn from_value(value: Word) -> Option<Self> {
        Self::ALL.iter().find(|row| row.2.get() == value).map(|row| row.0)
    }
}

macro_rules! named_constants {
    ($type:ident: $($variant:ident $name:literal $value:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type {
            $($variant,)*
        }

        impl $crate::abi::Named for $type {
            const ALL: &'static [(Self, &'static str, PerAbi)] = &[$((Self::$variant, $name, $value),)*];

            fn index(self) -> usize {
                self as usize
            }
        }
    };
}
pub(super) use named_constants;
