//! Datatypes chosen by their properties: Fortran's kinds, sizes, and value-index pairs.

use crate::construct::Constructor;
use crate::error::require;
use crate::{Datatype, Error, Format, Predefined as P, Result};

/// The classes of `MPI_Type_match_size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    /// `INTEGER`.
    Integer,
    /// `REAL`.
    Real,
    /// `COMPLEX`.
    Complex,
    /// `LOGICAL`.
    Logical,
}

/// gfortran's integer kinds, by decimal exponent range.
const INTEGERS: [(i32, P); 5] =
    [(2, P::Integer1), (4, P::Integer2), (9, P::Integer4), (18, P::Integer8), (38, P::Integer16)];

/// gfortran's real kinds: decimal precision and exponent range, the real type and the complex one.
const REALS: [(i32, i32, P, P); 4] = [
    (6, 37, P::Real4, P::Complex8),
    (15, 307, P::Real8, P::Complex16),
    (18, 4931, P::LongDouble, P::CLongDoubleComplex),
    (33, 4931, P::Real16, P::Complex32),
];

fn real_kind(precision: Option<i32>, range: Option<i32>) -> Result<(P, P)> {
    require!(precision.is_some() || range.is_some(), "precision and range are both undefined");
    let (precision, range) = (precision.unwrap_or(0), range.unwrap_or(0));
    let kind = REALS.iter().find(|kind| precision <= kind.0 && range <= kind.1);
    kind.map(|kind| (kind.2, kind.3))
        .ok_or_else(|| Error::Argument(format!("no real kind has precision {precision} and range {range}")))
}

impl Datatype {
    /// `MPI_Type_create_f90_integer`.
    pub fn f90_integer(range: i32) -> Result<Self> {
        let kind = INTEGERS.iter().find(|kind| range <= kind.0);
        let kind = kind.ok_or_else(|| Error::Argument(format!("no integer kind has range {range}")))?;
        kind.1.datatype().derive(Constructor::F90Integer { range })
    }

    /// `MPI_Type_create_f90_real`, where `None` is `MPI_UNDEFINED`.
    pub fn f90_real(precision: Option<i32>, range: Option<i32>) -> Result<Self> {
        real_kind(precision, range)?.0.datatype().derive(Constructor::F90Real { precision, range })
    }

    /// `MPI_Type_create_f90_complex`, where `None` is `MPI_UNDEFINED`.
    pub fn f90_complex(precision: Option<i32>, range: Option<i32>) -> Result<Self> {
        real_kind(precision, range)?.1.datatype().derive(Constructor::F90Complex { precision, range })
    }

    /// `MPI_Type_get_value_index`: a named pair type if there is one, else a new pair, or `None`
    /// if `MPI_MINLOC` and `MPI_MAXLOC` are not defined on such a pair.
    pub fn value_index(value: &Self, index: &Self) -> Option<Self> {
        let (first, second) = (value.as_predefined()?, index.as_predefined()?);
        if let Some(named) = P::ALL.iter().find(|pair| pair.format() == Format::Pair(first, second)) {
            return Some(named.datatype().clone());
        }
        crate::reduce::can_locate(first, second).then_some(())?;
        Constructor::ValueIndex.build(vec![value.clone(), index.clone()].into()).ok()
    }
}

impl P {
    /// `MPI_Type_match_size`.
    pub fn match_size(class: TypeClass, size: i64) -> Result<Self> {
        let sized: &[Self] = match class {
            TypeClass::Integer => &INTEGERS.map(|kind| kind.1),
            TypeClass::Real => &[P::Real2, P::Real4, P::Real8, P::Real16],
            TypeClass::Complex => &[P::Complex4, P::Complex8, P::Complex16, P::Complex32],
            TypeClass::Logical => &[P::Logical1, P::Logical2, P::Logical4, P::Logical8, P::Logical16],
        };
        let found = sized.iter().copied().find(|each| each.size() as i64 == size);
        found.ok_or_else(|| Error::Argument(format!("no type of class {class:?} has size {size}")))
    }
}
