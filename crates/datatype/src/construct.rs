//! The type constructors. Counts and displacements are signed, as in C, and are checked here.

use std::borrow::Cow;
use std::collections::HashMap;
use std::iter::repeat;

use smallvec::SmallVec;

use crate::arrays::{self, Dimension, Order, Spread};
use crate::datatype::Inner;
use crate::error::require;
use crate::layout::Draft;
use crate::signature::Signature;
use crate::{Datatype, Error, Predefined, Result};

/// The types that another is made from. All constructors but one take a single type.
pub(crate) type OldTypes = SmallVec<[Datatype; 1]>;

/// An array that a constructor keeps: a vector is taken as it is, and a slice is copied.
pub trait List<'a, T: Clone + 'a>: Into<Cow<'a, [T]>> {
    /// The array as a vector.
    fn into_vec(self) -> Vec<T> {
        self.into().into_owned()
    }
}

impl<'a, T: Clone + 'a, L: Into<Cow<'a, [T]>>> List<'a, T> for L {}

/// What a stride or a displacement counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Extents,
    Bytes,
}

/// A constructor with all its arguments but the old types.
#[derive(Clone)]
pub(crate) enum Constructor {
    Named,
    /// Received from another process, or cut out of another type.
    Decoded,
    Dup,
    Contiguous(i64),
    Vector {
        count: i64,
        length: i64,
        stride: i64,
        unit: Unit,
    },
    Indexed {
        lengths: Vec<i64>,
        displacements: Vec<i64>,
        unit: Unit,
    },
    IndexedBlock {
        length: i64,
        displacements: Vec<i64>,
        unit: Unit,
    },
    Struct {
        lengths: Vec<i64>,
        displacements: Vec<i64>,
    },
    Subarray {
        dimensions: Vec<Dimension>,
        order: Order,
    },
    Darray {
        size: i64,
        rank: i64,
        dimensions: Vec<Spread>,
        order: Order,
    },
    Resized {
        lb: i64,
        extent: i64,
    },
    F90Integer {
        range: i32,
    },
    F90Real {
        precision: Option<i32>,
        range: Option<i32>,
    },
    F90Complex {
        precision: Option<i32>,
        range: Option<i32>,
    },
    ValueIndex,
}

/// How a datatype was made.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub constructor: Constructor,
    pub types: OldTypes,
    pub large: bool,
    /// See [`Datatype::nesting`].
    pub nesting: usize,
}

impl Recipe {
    pub const NAMED: Self = Self::of(Constructor::Named);

    pub const fn of(constructor: Constructor) -> Self {
        Self { constructor, types: OldTypes::new_const(), large: false, nesting: 0 }
    }

    #[inline]
    fn over(constructor: Constructor, types: OldTypes) -> Self {
        use Constructor::{F90Complex, F90Integer, F90Real, ValueIndex};
        let nesting = match constructor {
            F90Integer { .. } | F90Real { .. } | F90Complex { .. } | ValueIndex => 0,
            _ => 1 + types.iter().map(Datatype::nesting).max().unwrap_or(0),
        };
        Self { constructor, types, large: false, nesting }
    }
}

fn count_of(count: i64) -> Result<usize> {
    usize::try_from(count).map_err(|_| Error::Count(format!("count is {count}, which is negative")))
}

#[inline(always)]
fn block_length(length: i64) -> Result<usize> {
    require!(length >= 0, "a block length is {length}, which is negative");
    Ok(length as usize)
}

/// `length` consecutive items of `old`.
#[inline(always)]
fn block(old: &Datatype, length: i64) -> Result<Draft> {
    old.draft().repeated(block_length(length)?, old.extent() as i128)
}

/// Blocks of `old`, each a length and a displacement. There may be millions, so the bounds come from the outermost
/// items alone.
fn blocks(old: &Datatype, unit: Unit, list: impl Iterator<Item = (i64, i64)> + Clone) -> Result<Draft> {
    let extent = old.extent() as i64;
    let (step, bytes_per_unit) = if unit == Unit::Extents { (1, extent) } else { (extent, 1) };
    let (mut low, mut high, mut items) = (i64::MAX, i64::MIN, 0usize);
    for (length, first) in list.clone().filter(|&(length, _)| length != 0) {
        items = items.saturating_add(block_length(length)?);
        let last = (length - 1).checked_mul(step).and_then(|reach| first.checked_add(reach));
        let last = last.ok_or_else(Error::overflow)?;
        (low, high) = (low.min(first.min(last)), high.max(first.max(last)));
    }
    if items == 0 {
        return Ok(Draft::EMPTY);
    }
    let [low, high] = [low, high].map(|at| at as i128 * bytes_per_unit as i128);
    let bounds = old.inner().bounds.spread(low.min(high), low.max(high))?;
    old.packed_size(items)?;
    let list = list.map(|(length, at)| (length as usize, at.wrapping_mul(bytes_per_unit) as isize));
    Ok(Draft { layout: old.inner().layout.blocks(old.extent(), list), bounds })
}

impl Constructor {
    #[inline(always)]
    fn draft(&self, types: &[Datatype]) -> Result<Draft> {
        let old = types.first().unwrap_or(Datatype::byte());
        let bytes = |amount: i64, unit: &Unit| match unit {
            Unit::Extents => amount as i128 * old.extent() as i128,
            Unit::Bytes => amount as i128,
        };
        match self {
            Self::Contiguous(count) => old.draft().repeated(count_of(*count)?, old.extent() as i128),
            Self::Vector { count, length, stride, unit } => {
                let count = count_of(*count)?;
                block(old, *length)?.repeated(count, if *length == 0 { 0 } else { bytes(*stride, unit) })
            }
            Self::Indexed { lengths, displacements, unit } => {
                blocks(old, *unit, lengths.iter().copied().zip(displacements.iter().copied()))
            }
            Self::IndexedBlock { length, displacements, unit } => {
                block_length(*length)?;
                blocks(old, *unit, repeat(*length).zip(displacements.iter().copied()))
            }
            Self::Struct { lengths, displacements } => Draft::joined(
                types
                    .iter()
                    .zip(lengths)
                    .zip(displacements)
                    .map(|((old, &length), &at)| block(old, length)?.shifted(at.into())),
            ),
            Self::Subarray { dimensions, order } => arrays::subarray(dimensions, *order, old),
            Self::Darray { size, rank, dimensions, order } => {
                arrays::darray(*size, *rank, dimensions, *order, old)
            }
            Self::Resized { lb, extent } => old.draft().resized((*lb).into(), (*extent).into()),
            Self::ValueIndex => {
                let at = old.size().next_multiple_of(types[1].alignment());
                Draft::joined([Ok(old.draft()), types[1].draft().shifted(at as i128)].into_iter())
            }
            Self::Named
            | Self::Decoded
            | Self::Dup
            | Self::F90Integer { .. }
            | Self::F90Real { .. }
            | Self::F90Complex { .. } => Ok(old.draft()),
        }
    }

    pub(crate) fn build(self, types: OldTypes) -> Result<Datatype> {
        let Draft { layout, bounds } = self.draft(&types)?;
        let signature = match &self {
            Self::Struct { lengths, .. } => {
                Signature::of(types.iter().zip(lengths.iter().map(|&n| n as usize)))
            }
            Self::ValueIndex => Signature::of(types.iter().zip([1, 1])),
            _ => Signature::repeated(&types[0], layout.size.checked_div(types[0].size()).unwrap_or(0)),
        };
        let recipe = Recipe::over(self, types);
        Ok(Datatype::from_inner(Inner::new(layout, bounds.padded()?, signature, recipe)))
    }
}

impl Datatype {
    pub(crate) fn derive(&self, constructor: Constructor) -> Result<Self> {
        constructor.build([self.clone()].into())
    }

    #[inline(always)]
    pub(crate) fn draft(&self) -> Draft {
        Draft { layout: self.inner().layout.clone(), bounds: self.inner().bounds }
    }

    /// A type that no constructor made, whose data is all of one predefined type.
    pub(crate) fn from_draft(Draft { layout, bounds }: Draft, element: &Self) -> Self {
        let signature = Signature::repeated(element, layout.size / element.size());
        Self::from_inner(Inner::new(layout, bounds, signature, Recipe::of(Constructor::Decoded)))
    }

    /// The same typemap, with a new identity and another recipe.
    fn remade(&self, recipe: Recipe) -> Self {
        let inner = self.inner();
        Self::from_inner(Inner::new(inner.layout.clone(), inner.bounds, inner.signature.clone(), recipe))
    }

    /// `MPI_Type_dup`.
    pub fn dup(&self) -> Self {
        self.remade(Recipe::over(Constructor::Dup, [self.clone()].into()))
    }

    /// Records that a type just constructed came from a `_c` call, which changes how its
    /// [`contents`](Self::contents) are reported. The result has a new identity.
    #[must_use]
    pub fn with_large_counts(self) -> Self {
        if self.as_predefined().is_some() {
            return self;
        }
        self.remade(Recipe { large: true, ..self.inner().recipe.clone() })
    }

    /// `MPI_Type_contiguous`.
    pub fn contiguous(count: i64, old: &Self) -> Result<Self> {
        old.derive(Constructor::Contiguous(count))
    }

    /// `MPI_Type_vector`: `stride` counts extents of `old`.
    pub fn vector(count: i64, length: i64, stride: i64, old: &Self) -> Result<Self> {
        old.derive(Constructor::Vector { count, length, stride, unit: Unit::Extents })
    }

    /// `MPI_Type_create_hvector`: `stride` counts bytes.
    pub fn hvector(count: i64, length: i64, stride: i64, old: &Self) -> Result<Self> {
        old.derive(Constructor::Vector { count, length, stride, unit: Unit::Bytes })
    }

    /// `MPI_Type_indexed`: `displacements` count extents of `old`.
    pub fn indexed<'a>(
        lengths: impl List<'a, i64>,
        displacements: impl List<'a, i64>,
        old: &Self,
    ) -> Result<Self> {
        old.indexed_in(Unit::Extents, lengths.into_vec(), displacements.into_vec())
    }

    /// `MPI_Type_create_hindexed`: `displacements` count bytes.
    pub fn hindexed<'a>(
        lengths: impl List<'a, i64>,
        displacements: impl List<'a, i64>,
        old: &Self,
    ) -> Result<Self> {
        old.indexed_in(Unit::Bytes, lengths.into_vec(), displacements.into_vec())
    }

    fn indexed_in(&self, unit: Unit, lengths: Vec<i64>, displacements: Vec<i64>) -> Result<Self> {
        require!(lengths.len() == displacements.len(), "block lengths and displacements differ in number");
        self.derive(Constructor::Indexed { lengths, displacements, unit })
    }

    /// `MPI_Type_create_indexed_block`: `displacements` count extents of `old`.
    pub fn indexed_block<'a>(length: i64, displacements: impl List<'a, i64>, old: &Self) -> Result<Self> {
        old.derive(Constructor::IndexedBlock {
            length,
            displacements: displacements.into_vec(),
            unit: Unit::Extents,
        })
    }

    /// `MPI_Type_create_hindexed_block`: `displacements` count bytes.
    pub fn hindexed_block<'a>(length: i64, displacements: impl List<'a, i64>, old: &Self) -> Result<Self> {
        old.derive(Constructor::IndexedBlock {
            length,
            displacements: displacements.into_vec(),
            unit: Unit::Bytes,
        })
    }

    /// `MPI_Type_create_struct`.
    pub fn structure<'a>(
        lengths: impl List<'a, i64>,
        displacements: impl List<'a, i64>,
        types: impl List<'a, Self>,
    ) -> Result<Self> {
        let (lengths, displacements, types) =
            (lengths.into_vec(), displacements.into_vec(), types.into_vec());
        require!(
            lengths.len() == types.len() && displacements.len() == types.len(),
            "block lengths, displacements and types differ in number"
        );
        Constructor::Struct { lengths, displacements }.build(types.into())
    }

    /// `MPI_Type_create_subarray`.
    pub fn subarray<'a>(dimensions: impl List<'a, Dimension>, order: Order, old: &Self) -> Result<Self> {
        old.derive(Constructor::Subarray { dimensions: dimensions.into_vec(), order })
    }

    /// `MPI_Type_create_darray`: the share of process `rank` among `size`.
    pub fn darray(size: i64, rank: i64, dimensions: &[Spread], order: Order, old: &Self) -> Result<Self> {
        old.derive(Constructor::Darray { size, rank, dimensions: dimensions.into(), order })
    }

    /// `MPI_Type_create_resized`.
    pub fn resized(lb: i64, extent: i64, old: &Self) -> Result<Self> {
        old.derive(Constructor::Resized { lb, extent })
    }

    /// This type as it lies in a file that gives each element `size_of` bytes, with no alignment.
    /// Displacements that were given in extents scale; those given in bytes do not.
    pub fn in_representation(&self, size_of: &mut dyn FnMut(Predefined) -> usize) -> Result<Self> {
        // Each type is converted once, after those that it was made from.
        let (mut converted, mut stack) = (HashMap::<usize, Self>::new(), vec![(self, false)]);
        while let Some((next, has_members)) = stack.pop() {
            let Recipe { constructor, types, .. } = &next.inner().recipe;
            let made = match constructor {
                _ if converted.contains_key(&next.id()) => continue,
                Constructor::Named | Constructor::ValueIndex if next.size() == 0 => next.clone(),
                Constructor::Named | Constructor::ValueIndex => {
                    let bytes: usize =
                        next.element_runs(1).map(|(element, count)| size_of(element) * count).sum();
                    Self::contiguous(bytes as i64, Self::byte())?
                }
                Constructor::Decoded => {
                    return Err(Error::Argument("a decoded datatype has no constructor".into()));
                }
                _ if has_members => constructor
                    .clone()
                    .build(types.iter().map(|old| converted[&old.id()].clone()).collect())?,
                _ => {
                    stack.push((next, true));
                    stack.extend(types.iter().rev().map(|old| (old, false)));
                    continue;
                }
            };
            converted.insert(next.id(), made);
        }
        Ok(converted[&self.id()].clone())
    }
}
