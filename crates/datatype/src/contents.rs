//! Taking a datatype apart: `MPI_Type_get_envelope` and `MPI_Type_get_contents`.

use crate::construct::{Constructor, Unit};
use crate::{Datatype, Distribution, Order};

/// The constructor that made a datatype, named as its `MPI_COMBINER_` constant is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names are the standard's")]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
    ValueIndex,
}

/// An entry of the array of integers. All but `Value` are constants that each ABI numbers itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Integer {
    /// A plain number.
    Value(i64),
    /// An `MPI_ORDER_` constant.
    Order(Order),
    /// An `MPI_DISTRIBUTE_` constant.
    Distribution(Distribution),
    /// `MPI_DISTRIBUTE_DFLT_DARG`.
    DefaultArgument,
    /// `MPI_UNDEFINED`.
    Undefined,
}

/// A constructor's arguments, in the arrays and the order that the standard prescribes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// `array_of_integers`.
    pub integers: Vec<Integer>,
    /// `array_of_addresses`.
    pub addresses: Vec<i64>,
    /// `array_of_large_counts`, which only the types of `_c` calls use.
    pub large_counts: Vec<i64>,
    /// `array_of_datatypes`: the very objects that were passed.
    pub datatypes: Vec<Datatype>,
}

/// A combiner, and the lengths of the arrays of its [`Contents`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The constructor.
    pub combiner: Combiner,
    /// `num_integers`.
    pub integers: usize,
    /// `num_addresses`.
    pub addresses: usize,
    /// `num_large_counts`.
    pub large_counts: usize,
    /// `num_datatypes`.
    pub datatypes: usize,
}

/// Sorts arguments into the arrays, which depends on whether a large-count call took them.
struct Sorter {
    contents: Contents,
    large: bool,
}

impl Sorter {
    fn integers(&mut self, values: impl IntoIterator<Item = Integer>) -> &mut Self {
        self.contents.integers.extend(values);
        self
    }

    fn amounts(&mut self, unit: Unit, values: impl IntoIterator<Item = i64>) -> &mut Self {
        match unit {
            _ if self.large => self.contents.large_counts.extend(values),
            Unit::Bytes => self.contents.addresses.extend(values),
            Unit::Extents => self.contents.integers.extend(values.into_iter().map(Integer::Value)),
        }
        self
    }

    fn counts(&mut self, values: impl IntoIterator<Item = i64>) -> &mut Self {
        self.amounts(Unit::Extents, values)
    }

    fn blocks(&mut self, lengths: &[i64], displacements: &[i64], unit: Unit) -> &mut Self {
        self.counts([displacements.len() as i64]).counts(lengths.iter().copied());
        self.amounts(unit, displacements.iter().copied())
    }

    fn arguments(&mut self, constructor: &Constructor) -> &mut Self {
        use Integer::Value;
        match constructor {
            Constructor::Named | Constructor::Decoded | Constructor::Dup | Constructor::ValueIndex => self,
            Constructor::Contiguous(count) => self.counts([*count]),
            Constructor::Vector { count, length, stride, unit } => {
                self.counts([*count, *length]).amounts(*unit, [*stride])
            }
            Constructor::Indexed { lengths, displacements, unit } => {
                self.blocks(lengths, displacements, *unit)
            }
            Constructor::IndexedBlock { length, displacements, unit } => {
                self.blocks(&[*length], displacements, *unit)
            }
            Constructor::Struct { lengths, displacements } => {
                self.blocks(lengths, displacements, Unit::Bytes)
            }
            Constructor::Subarray { dimensions, order } => self
                .integers([Value(dimensions.len() as i64)])
                .counts(dimensions.iter().map(|each| each.size))
                .counts(dimensions.iter().map(|each| each.subsize))
                .counts(dimensions.iter().map(|each| each.start))
                .integers([Integer::Order(*order)]),
            Constructor::Darray { size, rank, dimensions, order } => self
                .integers([*size, *rank, dimensions.len() as i64].map(Value))
                .counts(dimensions.iter().map(|each| each.size))
                .integers(dimensions.iter().map(|each| Integer::Distribution(each.distribution)))
                .integers(dimensions.iter().map(|each| each.argument.map_or(Integer::DefaultArgument, Value)))
                .integers(dimensions.iter().map(|each| Value(each.processes)))
                .integers([Integer::Order(*order)]),
            Constructor::Resized { lb, extent } => self.amounts(Unit::Bytes, [*lb, *extent]),
            Constructor::F90Integer { range } => self.integers([Value((*range).into())]),
            Constructor::F90Real { precision, range } | Constructor::F90Complex { precision, range } => self
                .integers(
                    [precision, range].map(|each| each.map_or(Integer::Undefined, |n| Value(n.into()))),
                ),
        }
    }
}

impl Datatype {
    /// The constructor that made this type. A decoded type, which has no contents, counts as named.
    pub fn combiner(&self) -> Combiner {
        match self.inner().recipe.constructor {
            Constructor::Named | Constructor::Decoded => Combiner::Named,
            Constructor::Dup => Combiner::Dup,
            Constructor::Contiguous(_) => Combiner::Contiguous,
            Constructor::Vector { unit: Unit::Extents, .. } => Combiner::Vector,
            Constructor::Vector { unit: Unit::Bytes, .. } => Combiner::Hvector,
            Constructor::Indexed { unit: Unit::Extents, .. } => Combiner::Indexed,
            Constructor::Indexed { unit: Unit::Bytes, .. } => Combiner::Hindexed,
            Constructor::IndexedBlock { unit: Unit::Extents, .. } => Combiner::IndexedBlock,
            Constructor::IndexedBlock { unit: Unit::Bytes, .. } => Combiner::HindexedBlock,
            Constructor::Struct { .. } => Combiner::Struct,
            Constructor::Subarray { .. } => Combiner::Subarray,
            Constructor::Darray { .. } => Combiner::Darray,
            Constructor::Resized { .. } => Combiner::Resized,
            Constructor::F90Integer { .. } => Combiner::F90Integer,
            Constructor::F90Real { .. } => Combiner::F90Real,
            Constructor::F90Complex { .. } => Combiner::F90Complex,
            Constructor::ValueIndex => Combiner::ValueIndex,
        }
    }

    /// `MPI_Type_get_contents`. Every array is empty for a named type.
    pub fn contents(&self) -> Contents {
        let recipe = &self.inner().recipe;
        let mut sorter = Sorter { contents: Contents::default(), large: recipe.large };
        sorter.arguments(&recipe.constructor);
        // An F90 kind keeps the type that it chose, which was no argument.
        if !matches!(self.combiner(), Combiner::F90Integer | Combiner::F90Real | Combiner::F90Complex) {
            sorter.contents.datatypes = recipe.types.to_vec();
        }
        sorter.contents
    }

    /// `MPI_Type_get_envelope`.
    pub fn envelope(&self) -> Envelope {
        let contents = self.contents();
        Envelope {
            combiner: self.combiner(),
            integers: contents.integers.len(),
            addresses: contents.addresses.len(),
            large_counts: contents.large_counts.len(),
            datatypes: contents.datatypes.len(),
        }
    }
}
