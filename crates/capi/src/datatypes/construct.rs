//! The datatype constructors. `tutti_datatype` validates the numbers.

use tutti_datatype::{self as types, Datatype, Dimension, Predefined, Spread};
use tutti_engine::Result;

use super::{Type, convert};
use crate::abi::Abi;
use crate::abi::constants::{DISTRIBUTE_DFLT_DARG, Distribution, Order, TypeClass};
use crate::handle::Handle;

type New = Result<Handle<Type>>;

fn new(made: types::Result<Datatype>, large: bool) -> New {
    let datatype = made.map_err(convert)?;
    Type::constructed(if large { datatype.with_large_counts() } else { datatype }, false)
}

/// `MPI_Type_contiguous`.
pub fn type_contiguous(count: i64, oldtype: Datatype, large: bool) -> New {
    new(Datatype::contiguous(count, &oldtype), large)
}

/// `MPI_Type_vector`.
pub fn type_vector(count: i64, blocklength: i64, stride: i64, oldtype: Datatype, large: bool) -> New {
    new(Datatype::vector(count, blocklength, stride, &oldtype), large)
}

/// `MPI_Type_create_hvector`.
pub fn type_create_hvector(count: i64, blocklength: i64, stride: i64, oldtype: Datatype, large: bool) -> New {
    new(Datatype::hvector(count, blocklength, stride, &oldtype), large)
}

/// `MPI_Type_indexed`.
pub fn type_indexed(blocklengths: Vec<i64>, displacements: Vec<i64>, oldtype: Datatype, large: bool) -> New {
    new(Datatype::indexed(blocklengths, displacements, &oldtype), large)
}

/// `MPI_Type_create_hindexed`.
pub fn type_create_hindexed(
    blocklengths: Vec<i64>,
    displacements: Vec<i64>,
    oldtype: Datatype,
    large: bool,
) -> New {
    new(Datatype::hindexed(blocklengths, displacements, &oldtype), large)
}

/// `MPI_Type_create_indexed_block`.
pub fn type_create_indexed_block(
    blocklength: i64,
    displacements: Vec<i64>,
    oldtype: Datatype,
    large: bool,
) -> New {
    new(Datatype::indexed_block(blocklength, displacements, &oldtype), large)
}

/// `MPI_Type_create_hindexed_block`.
pub fn type_create_hindexed_block(
    blocklength: i64,
    displacements: Vec<i64>,
    oldtype: Datatype,
    large: bool,
) -> New {
    new(Datatype::hindexed_block(blocklength, displacements, &oldtype), large)
}

/// `MPI_Type_create_struct`.
pub fn type_create_struct(
    blocklengths: Vec<i64>,
    displacements: Vec<i64>,
    types: Vec<Datatype>,
    large: bool,
) -> New {
    new(Datatype::structure(blocklengths, displacements, types), large)
}

/// `MPI_Type_create_resized`.
pub fn type_create_resized(oldtype: Datatype, lb: i64, extent: i64, large: bool) -> New {
    new(Datatype::resized(lb, extent, &oldtype), large)
}

impl From<Order> for types::Order {
    fn from(order: Order) -> Self {
        match order {
            Order::C => Self::C,
            Order::Fortran => Self::Fortran,
        }
    }
}

/// `MPI_Type_create_subarray`.
pub fn type_create_subarray(
    sizes: Vec<i64>,
    subsizes: Vec<i64>,
    starts: Vec<i64>,
    order: Order,
    oldtype: Datatype,
    large: bool,
) -> New {
    let dimension = |d: usize| Dimension { size: sizes[d], subsize: subsizes[d], start: starts[d] };
    let dimensions: Vec<_> = (0..sizes.len()).map(dimension).collect();
    new(Datatype::subarray(dimensions, order.into(), &oldtype), large)
}

/// `MPI_Type_create_darray`.
pub fn type_create_darray(
    size: i64,
    rank: u32,
    gsizes: Vec<i64>,
    distribs: Vec<Distribution>,
    dargs: Vec<i64>,
    psizes: Vec<i64>,
    order: Order,
    oldtype: Datatype,
    large: bool,
) -> New {
    let spread = |d: usize| Spread {
        size: gsizes[d],
        distribution: match distribs[d] {
            Distribution::Block => types::Distribution::Block,
            Distribution::Cyclic => types::Distribution::Cyclic,
            Distribution::None => types::Distribution::None,
        },
        argument: Some(dargs[d]).filter(|&argument| argument != DISTRIBUTE_DFLT_DARG.get()),
        processes: psizes[d],
    };
    let dimensions: Vec<_> = (0..gsizes.len()).map(spread).collect();
    new(Datatype::darray(size, rank.into(), &dimensions, order.into(), &oldtype), large)
}

/// `MPI_Type_create_f90_integer`.
pub fn type_create_f90_integer(r: i32) -> New {
    new(Datatype::f90_integer(r), false)
}

/// `MPI_Type_create_f90_real`.
pub fn type_create_f90_real(p: Option<i32>, r: Option<i32>) -> New {
    new(Datatype::f90_real(p, r), false)
}

/// `MPI_Type_create_f90_complex`.
pub fn type_create_f90_complex(p: Option<i32>, r: Option<i32>) -> New {
    new(Datatype::f90_complex(p, r), false)
}

/// `MPI_Type_get_value_index`. The vendors have only the named pairs, and their binaries cope with no others.
pub fn type_get_value_index(value_type: Datatype, index_type: Datatype) -> Result<Option<Handle<Type>>> {
    let is_offered = |pair: &Datatype| pair.as_predefined().is_some() || Abi::current() == Abi::Standard;
    Datatype::value_index(&value_type, &index_type)
        .filter(is_offered)
        .map(|pair| Type::handle(pair, true))
        .transpose()
}

/// `MPI_Type_match_size`.
pub fn type_match_size(typeclass: TypeClass, size: i64) -> New {
    let class = match typeclass {
        TypeClass::Integer => types::TypeClass::Integer,
        TypeClass::Real => types::TypeClass::Real,
        TypeClass::Complex => types::TypeClass::Complex,
    };
    new(Predefined::match_size(class, size).map(|which| which.datatype().clone()), false)
}
