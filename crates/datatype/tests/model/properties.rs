//! Random datatypes, checked against their typemaps.

use std::collections::HashSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tutti_mpi_datatype::{Builtin, Datatype, Predefined as P, RunOrder};

use crate::typemap::cases;

const MIXED: &[P] =
    &[P::Byte, P::Short, P::Int, P::Double, P::CDoubleComplex, P::ShortInt, P::DoubleInt, P::TwoInt];

/// Patterned memory around some offsets, which may be negative.
#[derive(Clone, Debug, PartialEq)]
struct Memory {
    bytes: Vec<u8>,
    low: isize,
}

impl Memory {
    fn new(offsets: &[isize], seed: u32) -> Self {
        let low = offsets.iter().min().unwrap_or(&0) - 8;
        let length = offsets.iter().max().unwrap_or(&0) + 8 - low;
        let bytes =
            (0..length as u32).map(|at| ((at + seed).wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        Self { bytes, low }
    }

    fn base(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_offset(-self.low)
    }

    fn gather(&self, offsets: &[isize]) -> Vec<u8> {
        offsets.iter().map(|at| self.bytes[(at - self.low) as usize]).collect()
    }

    fn scattered(&self, offsets: &[isize], values: &[u8]) -> Self {
        let mut result = self.clone();
        offsets.iter().zip(values).for_each(|(at, value)| result.bytes[(at - self.low) as usize] = *value);
        result
    }
}

fn distinct(offsets: &[isize]) -> bool {
    offsets.iter().collect::<HashSet<_>>().len() == offsets.len()
}

fn counts() -> impl Strategy<Value = usize> {
    prop_oneof![3 => 0..4usize, 1 => 16..24usize]
}

fn flatten(datatype: &Datatype, count: usize, offset: usize) -> Vec<isize> {
    datatype.segments(count, offset).flat_map(|(at, length)| at..at + length as isize).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn sizes_and_bounds((datatype, map) in cases(MIXED), count in counts()) {
        let span = |bytes: Vec<isize>| {
            let ends = bytes.iter().min().zip(bytes.iter().max());
            ends.map_or((0, 0), |(low, high)| (*low, (high + 1 - low) as usize))
        };
        assert_eq!(datatype.size(), map.bytes().len());
        assert_eq!((datatype.lb() as i64, datatype.ub() as i64), map.bounds());
        assert_eq!((datatype.true_lb(), datatype.true_extent() as usize), span(map.bytes()));
        assert_eq!(datatype.span(count), Ok(span(map.repeated(count).bytes())));
    }

    #[test]
    fn segments_are_the_merged_bytes((datatype, map) in cases(MIXED), count in counts(), skip: usize) {
        let bytes = map.repeated(count).bytes();
        let skip = skip % (bytes.len() + 1);
        assert_eq!(flatten(&datatype, count, skip), bytes[skip..]);
        assert_eq!(datatype.segments(count, skip).count(), bytes[skip..].chunk_by(|a, b| a + 1 == *b).count());
        assert_eq!(datatype.contiguous_span(count).is_some(), bytes.windows(2).all(|pair| pair[0] + 1 == pair[1]));
    }

    #[test]
    fn any_range_packs_and_unpacks((datatype, map) in cases(MIXED), count in counts(), cuts: [usize; 2]) {
        let bytes = map.repeated(count).bytes();
        let mut cuts = [0, cuts[0] % (bytes.len() + 1), cuts[1] % (bytes.len() + 1), bytes.len()];
        cuts.sort_unstable();
        for (from, to) in [(cuts[0], cuts[1]), (cuts[1], cuts[2]), (cuts[2], cuts[3]), (cuts[0], cuts[3])] {
            let (mut source, mut target) = (Memory::new(&bytes, 1), Memory::new(&bytes, 2));
            let (range, mut packed) = (&bytes[from..to], vec![0; to - from + 1]);
            // SAFETY: the memory covers the typemap, and the range lies in the stream.
            unsafe { datatype.pack(source.base(), count, from, packed.as_mut_ptr(), to - from) };
            assert_eq!(packed.pop(), Some(0));
            assert_eq!(packed, source.gather(range));
            let expected = target.scattered(range, &packed);
            // SAFETY: as above.
            unsafe { datatype.unpack(target.base(), count, from, packed.as_ptr(), to - from) };
            assert_eq!(target, expected);
        }
    }

    #[test]
    fn slices_cover_their_range((datatype, map) in cases(MIXED), cuts: [usize; 2]) {
        let bytes: Vec<_> = map.repeated(5).bytes().iter().map(|at| at + 100).collect();
        let [from, to] = cuts.map(|cut| cut % (bytes.len() + 1));
        let bytes = &bytes[from.min(to)..from.max(to)];
        let slice = datatype.slice(100, from.min(to), bytes.len()).unwrap();
        assert_eq!(flatten(&slice, 1, 0), bytes);
        let (order, runs) = slice.survey();
        assert!(runs >= slice.segments(1, 0).count());
        assert_eq!(order == RunOrder::Disjoint, bytes.is_sorted_by(|a, b| a < b));
        for (index, at) in bytes.iter().enumerate().filter(|_| order == RunOrder::Disjoint) {
            assert_eq!((slice.bytes_below(*at), slice.bytes_below(at + 1)), (index, index + 1));
        }
    }

    #[test]
    fn typed_copy((from, from_map) in cases(MIXED), (to, to_map) in cases(MIXED), counts in [counts(), counts()]) {
        let (from_bytes, to_bytes) = (from_map.repeated(counts[0]).bytes(), to_map.repeated(counts[1]).bytes());
        let (mut source, mut target) = (Memory::new(&from_bytes, 1), Memory::new(&to_bytes, 2));
        let length = from_bytes.len().min(to_bytes.len());
        let expected = target.scattered(&to_bytes, &source.gather(&from_bytes));
        // SAFETY: each memory covers its typemap.
        assert_eq!(unsafe { from.copy_to(source.base(), counts[0], &to, target.base(), counts[1]) }, length);
        assert!(target == expected || !distinct(&to_bytes[..length]));
    }

    #[test]
    fn elements_follow_the_signature((datatype, map) in cases(MIXED)) {
        let elements: Vec<_> = map.repeated(2).entries.iter().map(|entry| entry.0).collect();
        let runs = datatype.element_runs(2).flat_map(|(element, count)| std::iter::repeat_n(element, count));
        assert_eq!(runs.collect::<Vec<_>>(), elements);
        let mut bytes = 0;
        for (index, element) in elements.iter().enumerate() {
            assert_eq!(datatype.elements_in(bytes), Some(index));
            assert_eq!(datatype.bytes_of_elements(index), Some(bytes));
            assert_eq!(datatype.elements_in(bytes + 1).is_some(), element.size() == 1);
            bytes += element.size();
        }
        let types: Vec<_> = elements.iter().map(|element| element.datatype().clone()).collect();
        let flat = Datatype::structure(vec![1; types.len()], vec![0; types.len()], &types).unwrap();
        assert_eq!(flat.signature_hash(3), datatype.signature_hash(6));
        assert_eq!(flat.signature_hash(1) == datatype.signature_hash(1), elements.is_empty());
    }

    #[test]
    fn external32_round_trips((datatype, map) in cases(MIXED), count in counts()) {
        let map = map.repeated(count);
        let (mut source, mut target) = (Memory::new(&map.bytes(), 1), Memory::new(&map.bytes(), 2));
        let big_endian: Vec<_> = (map.entries.iter())
            .flat_map(|&(of, at)| (0..of.size()).map(move |byte| at as isize + (byte ^ (of.alignment() - 1)) as isize))
            .collect();
        let expected = target.scattered(&map.bytes(), &source.gather(&map.bytes()));
        let mut external = vec![0; datatype.external_size() * count];
        // SAFETY: each memory covers the typemap, and `external` has the size asked for.
        let filled = unsafe {
            datatype.pack_external(source.base(), count, external.as_mut_ptr()).unwrap();
            datatype.unpack_external(target.base(), count, external.as_ptr(), external.len())
        };
        assert_eq!(external, source.gather(&big_endian));
        assert_eq!((filled, target), (map.bytes().len(), expected));
    }

    #[test]
    fn encoding_round_trips((datatype, map) in cases(MIXED)) {
        let mut encoded = Vec::new();
        datatype.encode(&mut encoded);
        assert!(Datatype::decode(&mut &encoded[..encoded.len() - 1]).is_err());
        let input = &mut &encoded[..];
        let decoded = Datatype::decode(input).unwrap();
        assert!(input.is_empty());
        assert_eq!(flatten(&decoded, 2, 0), map.repeated(2).bytes());
        assert_eq!((decoded.lb(), decoded.span(2)), (datatype.lb(), datatype.span(2)));
        assert!(datatype.element().is_none() || decoded.element() == datatype.element());
    }

    #[test]
    fn damaged_encodings_stay_within_their_bounds((datatype, _) in cases(MIXED), damage in vec(any::<(usize, u8)>(), 1..4)) {
        let mut encoded = Vec::new();
        datatype.encode(&mut encoded);
        let length = encoded.len();
        damage.into_iter().for_each(|(at, byte)| encoded[at % length] = byte);
        if let Ok(decoded) = Datatype::decode(&mut &encoded[..]) {
            let (low, span) = decoded.span(1).unwrap();
            let inside = |(at, length): (isize, usize)| at >= low && at + length as isize <= low + span as isize;
            assert!(decoded.segments(1, 0).take(1000).all(inside));
        }
    }

    #[test]
    fn derived_types_reduce_by_element((datatype, map) in cases(&[P::Int]), count in counts()) {
        let bytes = map.repeated(count).bytes();
        if distinct(&bytes) {
            let [mut a, mut b, mut out] = [1, 2, 3].map(|seed| Memory::new(&bytes, seed));
            let (left, right) = (a.gather(&bytes), b.gather(&bytes));
            let add = |(x, y): (&[u8; 4], &[u8; 4])| i32::from_ne_bytes(*x).wrapping_add(i32::from_ne_bytes(*y)).to_ne_bytes();
            let sums: Vec<_> = left.as_chunks().0.iter().zip(right.as_chunks().0).flat_map(add).collect();
            let expected = (b.scattered(&bytes, &sums), out.scattered(&bytes, &sums));
            let kernel = Builtin::Sum.kernel(&datatype).unwrap();
            // SAFETY: each memory covers the typemap, and `left` is a whole packed stream.
            unsafe {
                kernel.combine(a.base(), b.base(), out.base(), count);
                kernel.accumulate(b.base(), count, 0, left.as_ptr(), left.len());
            }
            assert_eq!((b, out), expected);
        }
    }
}

#[test]
fn every_run_length_has_a_correct_kernel() {
    for length in 1..=140 {
        let datatype = Datatype::vector(67, length, 2 * length, Datatype::byte()).unwrap();
        let bytes = flatten(&datatype, 1, 0);
        let (mut source, mut target) = (Memory::new(&bytes, 1), Memory::new(&bytes, 2));
        let expected = target.scattered(&bytes, &source.gather(&bytes));
        // SAFETY: each memory covers the typemap.
        unsafe { datatype.copy_to(source.base(), 1, &datatype, target.base(), 1) };
        assert_eq!(target, expected, "runs of {length}");
    }
}
