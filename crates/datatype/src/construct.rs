//! The type constructors. Counts and displacements are signed, as in C, and are checked here.

use std::collections::HashMap;

use crate::arrays::{self, Dimension, Order, Spread};
use crate::datatype::Inner;
use crate::error::require;
use crate::layout::Draft;
use crate::signature::Signature;
use crate::{Datatype, Error, Predefined, Result};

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
    pub types: Vec<Datatype>,
    pub large: bool,
    /// See [`Datatype::nesting`].
    pub nesting: usize,
}

impl Recipe {
    pub const NAMED: Self = Self::of(Constructor::Named);

    pub const fn of(constructor: Constructor) -> Self {
        Self { constructor, types: Vec::new(), large: false, nesting: 0 }
    }

    fn over(constructor: Constructor, types: Vec<Datatype>) -> Self {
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

/// `length` consecutive items of `old`.
fn block(old: &Datatype, length: i64) -> Result<Draft> {
    require!(length >= 0, "a block length is {length}, which is negative");
    old.draft().repeated(length as usize, old.extent() as i128)
}

impl Constructor {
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
            Self::Indexed { lengths, displacements, unit } => Draft::joined(
                lengths
                    .iter()
                    .zip(displacements)
                    .map(|(&length, &at)| block(old, length)?.shifted(bytes(at, unit))),
            ),
            Self::IndexedBlock { length, displacements, unit } => {
                let block = block(old, *length)?;
                Draft::joined(displacements.iter().map(|&at| block.clone().shifted(bytes(at, unit))))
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

    pub(crate) fn build(self, types: Vec<Datatype>) -> Result<Datatype> {
        let Draft { layout, bounds } = self.draft(&types)?;
        let signature = match &self {
            Self::Struct { lengths, .. } => {
                Signature::of(types.iter().zip(lengths.iter().map(|&n| n as usize)))
            }
            Self::ValueIndex => Signature::of(types.iter().zip([1, 1])),
            _ => Signature::of([(&types[0], layout.size.checked_div(types[0].size()).unwrap_or(0))]),
        };
        let recipe = Recipe::over(self, types);
        Ok(Datatype::from_inner(Inner::new(layout, bounds.padded()?, signature, recipe)))
    }
}

impl Datatype {
    fn derive(&self, constructor: Constructor) -> Result<Self> {
        constructor.build(vec![self.clone()])
    }

    pub(crate) fn draft(&self) -> Draft {
        Draft { layout: self.inner().layout.clone(), bounds: self.inner().bounds }
    }

    /// A type that no constructor made, whose data is all of one predefined type.
    pub(crate) fn from_draft(Draft { layout, bounds }: Draft, element: &Self) -> Self {
        let signature = Signature::of([(element, layout.size / element.size())]);
        Self::from_inner(Inner::new(layout, bounds, signature, Recipe::of(Constructor::Decoded)))
    }

    /// The same typemap, with a new identity and another recipe.
    fn remade(&self, recipe: Recipe) -> Self {
        let inner = self.inner();
        Self::from_inner(Inner::new(inner.layout.clone(), inner.bounds, inner.signature.clone(), recipe))
    }

    /// `MPI_Type_dup`.
    pub fn dup(&self) -> Self {
        self.remade(Recipe::over(Constructor::Dup, vec![self.clone()]))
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
    pub fn indexed(lengths: &[i64], displacements: &[i64], old: &Self) -> Result<Self> {
        old.indexed_in(Unit::Extents, lengths, displacements)
    }

    /// `MPI_Type_create_hindexed`: `displacements` count bytes.
    pub fn hindexed(lengths: &[i64], displacements: &[i64], old: &Self) -> Result<Self> {
        old.indexed_in(Unit::Bytes, lengths, displacements)
    }

    fn indexed_in(&self, unit: Unit, lengths: &[i64], displacements: &[i64]) -> Result<Self> {
        require!(lengths.len() == displacements.len(), "block lengths and displacements differ in number");
        self.derive(Constructor::Indexed {
            lengths: lengths.into(),
            displacements: displacements.into(),
            unit,
        })
    }

    /// `MPI_Type_create_indexed_block`: `displacements` count extents of `old`.
    pub fn indexed_block(length: i64, displacements: &[i64], old: &Self) -> Result<Self> {
        old.derive(Constructor::IndexedBlock {
            length,
            displacements: displacements.into(),
            unit: Unit::Extents,
        })
    }

    /// `MPI_Type_create_hindexed_block`: `displacements` count bytes.
    pub fn hindexed_block(length: i64, displacements: &[i64], old: &Self) -> Result<Self> {
        old.derive(Constructor::IndexedBlock {
            length,
            displacements: displacements.into(),
            unit: Unit::Bytes,
        })
    }

    /// `MPI_Type_create_struct`.
    pub fn structure(lengths: &[i64], displacements: &[i64], types: &[Self]) -> Result<Self> {
        require!(
            lengths.len() == types.len() && displacements.len() == types.len(),
            "block lengths, displacements and types differ in number"
        );
        Constructor::Struct { lengths: lengths.into(), displacements: displacements.into() }
            .build(types.into())
    }

    /// `MPI_Type_create_subarray`.
    pub fn subarray(dimensions: &[Dimension], order: Order, old: &Self) -> Result<Self> {
        old.derive(Constructor::Subarray { dimensions: dimensions.into(), order })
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
