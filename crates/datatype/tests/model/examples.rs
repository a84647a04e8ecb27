//! Single cases: the standard's examples, limits and bad arguments.

use tutti_mpi_datatype::Integer::Value;
use tutti_mpi_datatype::{Combiner, Datatype, Dimension, Error, Integer, Order, Predefined as P, TypeClass};

const INT: &Datatype = P::Int.datatype();

fn structure(members: &[(P, i64)]) -> Datatype {
    let (types, at): (Vec<_>, Vec<_>) = members.iter().map(|(of, at)| (of.datatype().clone(), *at)).unzip();
    Datatype::structure(vec![1; at.len()], &at, &types).unwrap()
}

fn external<T>(of: P, value: T) -> Result<Vec<u8>, Error> {
    let mut out = vec![0; of.external_size()];
    // SAFETY: callers pass one value of the type, and `out` has the size asked for.
    unsafe { of.datatype().pack_external((&raw const value).cast(), 1, out.as_mut_ptr()) }.map(|()| out)
}

#[test]
fn markers_set_bounds_and_stick() {
    let marked = structure(&[(P::Lb, -3), (P::Int, 0), (P::Ub, 6)]);
    let twice = Datatype::contiguous(2, &marked).unwrap();
    assert_eq!((twice.lb(), twice.ub(), twice.true_lb(), twice.true_extent()), (-3, 15, 0, 13));
    assert_eq!(twice.element(), Some(P::Int));
    assert_eq!(structure(&[(P::Double, 0), (P::Char, 8)]).extent(), 16);
    assert_eq!(structure(&[(P::Int, 4), (P::Ub, 6), (P::Int, 20)]).ub(), 6);
}

#[test]
fn overflow_and_bad_arguments_are_errors() {
    let big = Datatype::contiguous(1 << 60, INT).unwrap();
    for result in [
        Datatype::contiguous(-1, INT),
        Datatype::contiguous(2, &big),
        Datatype::hvector(2, 1, 0, &big),
        Datatype::vector(2, 1, i64::MAX, INT),
        Datatype::hindexed(&[1, 1], &[i64::MIN, 0], INT),
        Datatype::resized(i64::MAX, 1, INT),
    ] {
        assert!(matches!(result, Err(Error::Count(_))), "{result:?}");
    }
    assert!(big.packed_size(2).is_err() && big.span(2).is_err());
    let outside = Datatype::subarray(&[Dimension { size: 4, subsize: 2, start: 3 }], Order::C, INT);
    assert_eq!(
        outside.unwrap_err().to_string(),
        "in dimension 0, 2 items from index 3 do not fit in the array's 4"
    );
}

#[test]
fn contents_depend_on_the_width_of_the_call() {
    let hvector = Datatype::hvector(2, 3, 40, INT).unwrap();
    let contents = hvector.contents();
    assert_eq!((contents.integers, contents.addresses), (vec![Value(2), Value(3)], vec![40]));
    assert_eq!(hvector.dup().contents().datatypes, std::slice::from_ref(&hvector));
    assert_eq!(hvector.with_large_counts().contents().large_counts, [2, 3, 40]);

    let subarray = Datatype::subarray(&[Dimension { size: 4, subsize: 2, start: 1 }], Order::C, INT).unwrap();
    let contents = subarray.with_large_counts().contents();
    assert_eq!(
        (contents.integers, contents.large_counts),
        (vec![Value(1), Integer::Order(Order::C)], vec![4, 2, 1])
    );
}

#[test]
fn types_are_found_by_their_properties() {
    let real = Datatype::f90_real(Some(7), None).unwrap();
    assert_eq!(
        (real.combiner(), real.element(), real.envelope().datatypes),
        (Combiner::F90Real, Some(P::Real8), 0)
    );
    assert_eq!(real.contents().integers, [Value(7), Integer::Undefined]);
    assert!(Datatype::f90_integer(39).is_err() && Datatype::f90_complex(None, None).is_err());
    assert_eq!(P::match_size(TypeClass::Complex, 32), Ok(P::Complex32));
    assert_eq!(Datatype::value_index(P::Double.datatype(), INT).as_ref(), Some(P::DoubleInt.datatype()));
    assert_eq!(Datatype::value_index(INT, P::Double.datatype()), None);
}

#[test]
fn external32_has_sizes_of_its_own() {
    assert_eq!(external(P::Long, -2i64), Ok(vec![0xff, 0xff, 0xff, 0xfe]));
    assert!(matches!(external(P::Long, 1i64 << 40), Err(Error::Conversion(_))));
    assert_eq!(external(P::Wchar, 0x20acu32), Ok(vec![0x20, 0xac]));
    let longs = Datatype::vector(3, 1, 2, P::Long.datatype()).unwrap();
    let in_file = longs.in_representation(&mut P::external_size).unwrap();
    assert_eq!((in_file.size(), in_file.extent()), (12, 20));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn long_double_travels_as_binary128() {
    let (native, mut back) = (0x3fff_8000_0000_0000_0001u128, 0u128);
    let bytes = external(P::LongDouble, native).unwrap();
    assert_eq!(bytes, (0x3fff << 112 | 1u128 << 49).to_be_bytes());
    // SAFETY: each side holds one value.
    unsafe { P::LongDouble.datatype().unpack_external((&raw mut back).cast(), 1, bytes.as_ptr(), 16) };
    assert_eq!(back, native);
}
