//! Sizes and bounds of datatypes, and how they were made.

use tutti_datatype::{self as types, Datatype, Envelope, Integer};
use tutti_engine::{Result, error};

use super::Type;
use crate::abi::constants::{Combiner, DISTRIBUTE_DFLT_DARG, Distribution, Order, UNDEFINED};
use crate::abi::{Named, Word};
use crate::arguments::Ptr;
use crate::handle::Handle;

/// `MPI_Type_size`. Programs call it for every element, so it is hot, and has no communicator to miss in a child.
#[inline(always)]
pub fn type_size(datatype: &Type) -> Result<usize> {
    if tutti_os::fork::in_child() {
        return Err(crate::instance::forked_error());
    }
    Ok(datatype.datatype.size())
}

/// `MPI_Type_get_extent`.
pub fn type_get_extent(datatype: &Type) -> Result<(isize, isize)> {
    Ok((datatype.datatype.lb(), datatype.datatype.extent()))
}

/// `MPI_Type_get_true_extent`.
pub fn type_get_true_extent(datatype: &Type) -> Result<(isize, isize)> {
    Ok((datatype.datatype.true_lb(), datatype.datatype.true_extent()))
}

/// `MPI_Type_extent`.
pub fn type_extent(datatype: &Type) -> Result<isize> {
    Ok(datatype.datatype.extent())
}

/// `MPI_Type_lb`.
pub fn type_lb(datatype: &Type) -> Result<isize> {
    Ok(datatype.datatype.lb())
}

/// `MPI_Type_ub`.
pub fn type_ub(datatype: &Type) -> Result<isize> {
    Ok(datatype.datatype.ub())
}

fn envelope(datatype: &Datatype, large: bool) -> Result<Envelope> {
    let envelope = datatype.envelope();
    if envelope.large_counts > 0 && !large {
        return Err(error!(
            Type,
            "datatype was made with large counts, so only the `_c` form can take it apart"
        ));
    }
    Ok(envelope)
}

/// `MPI_Type_get_envelope`.
pub fn type_get_envelope(
    datatype: Datatype,
    num_large_counts: Ptr<usize>,
    large: bool,
) -> Result<(usize, usize, usize, Combiner)> {
    macro_rules! same_name {
        ($combiner:expr, $($name:ident)*) => {
            match $combiner { $(types::Combiner::$name => Combiner::$name,)* }
        };
    }
    let envelope = envelope(&datatype, large)?;
    if large {
        num_large_counts.set(envelope.large_counts)?;
    }
    let combiner = same_name!(envelope.combiner, Named Dup Contiguous Vector Hvector Indexed Hindexed IndexedBlock
        HindexedBlock Struct Subarray Darray F90Real F90Complex F90Integer Resized ValueIndex);
    Ok((envelope.integers, envelope.addresses, envelope.datatypes, combiner))
}

fn word(integer: Integer) -> Word {
    match integer {
        Integer::Value(value) => value,
        Integer::Order(types::Order::C) => Order::C.value(),
        Integer::Order(types::Order::Fortran) => Order::Fortran.value(),
        Integer::Distribution(types::Distribution::Block) => Distribution::Block.value(),
        Integer::Distribution(types::Distribution::Cyclic) => Distribution::Cyclic.value(),
        Integer::Distribution(types::Distribution::None) => Distribution::None.value(),
        Integer::DefaultArgument => DISTRIBUTE_DFLT_DARG.get(),
        Integer::Undefined => UNDEFINED.get(),
    }
}

/// `MPI_Type_get_contents`.
pub fn type_get_contents(
    datatype: Datatype,
    max_integers: usize,
    max_addresses: usize,
    max_large_counts: usize,
    max_datatypes: usize,
    array_of_integers: Ptr<i64>,
    array_of_addresses: Ptr<i64>,
    array_of_large_counts: Ptr<i64>,
    array_of_datatypes: Ptr<Handle<Type>>,
    large: bool,
) -> Result<()> {
    let envelope = envelope(&datatype, large)?;
    if envelope.combiner == types::Combiner::Named {
        return Err(error!(Type, "datatype is predefined, and so has no contents"));
    }
    for (name, room, needed) in [
        ("max_integers", max_integers, envelope.integers),
        ("max_addresses", max_addresses, envelope.addresses),
        ("max_large_counts", max_large_counts, envelope.large_counts),
        ("max_datatypes", max_datatypes, envelope.datatypes),
    ] {
        if room < needed {
            return Err(error!(Arg, "{name} is {room}, but the datatype needs {needed}"));
        }
    }
    let contents = datatype.contents();
    array_of_integers.write(contents.integers.into_iter().map(word))?;
    array_of_addresses.write(contents.addresses)?;
    array_of_large_counts.write(contents.large_counts)?;
    let mut members = contents.datatypes.into_iter().enumerate();
    members.try_for_each(|(index, member)| array_of_datatypes.set_at(index, Type::handle(member, true)?))
}
