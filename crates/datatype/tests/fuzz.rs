//! Damaged datatypes on the wire.

use tutti_fuzz::Fuzzer;
use tutti_mpi_datatype::{Datatype, Predefined};

fn encoded(datatype: &Datatype) -> Vec<u8> {
    let mut bytes = Vec::new();
    datatype.encode(&mut bytes);
    bytes
}

#[test]
fn a_type_that_is_accepted_stays_within_its_bounds() {
    let item = Predefined::Double.datatype();
    let column = Datatype::vector(5, 2, 7, item).unwrap();
    let ragged = Datatype::indexed(&[1, 3, 2], &[9, 0, 5], &column).unwrap();
    let backwards = Datatype::resized(-8, -24, &Datatype::hvector(3, 1, -40, item).unwrap()).unwrap();
    let parts = [ragged.clone(), Datatype::byte().clone(), backwards.clone()];
    let record = Datatype::structure(&[2, 1, 3], &[0, -1, 9000], &parts).unwrap();

    Fuzzer::new([item, &column, &ragged, &backwards, &record].map(encoded)).run(|mut input| {
        let Ok(datatype) = Datatype::decode(&mut input) else { return false };
        // A target checks only the span against its window.
        for (count, (start, len)) in
            [1, 3].into_iter().filter_map(|count| Some((count, datatype.span(count).ok()?)))
        {
            for (offset, size) in datatype.segments(count, 0).take(100) {
                assert!(start <= offset && offset.abs_diff(start) + size <= len);
            }
        }
        let again = Datatype::decode(&mut &encoded(&datatype)[..]).unwrap();
        assert_eq!(
            (again.size(), again.lb(), again.extent()),
            (datatype.size(), datatype.lb(), datatype.extent())
        );
        true
    });
}
