//! Damaged questions, answers and reports.

use tutti_codec::Message;
use tutti_fuzz::Fuzzer;
use tutti_mpi_evidence::status::{StallStatus, Status};
use tutti_mpi_evidence::{Question, Report, encode};

/// The samples are whichever runs of one number are valid, after any first byte. They have lists of 0 and of 1 item.
fn fuzz<T: Message>() {
    let runs = [0, 1].map(|number: u32| number.to_le_bytes().repeat(200));
    let candidates = (0..8).flat_map(|tag| runs.iter().map(move |run| [&[tag], &run[..]].concat()));
    Fuzzer::new(candidates.filter(|bytes| T::deserialize(&mut &bytes[..]).is_ok())).run(|input| {
        let mut rest = input;
        T::deserialize(&mut rest)
            .map(|message| assert_eq!(encode(&message), input[..input.len() - rest.len()]))
            .is_ok()
    });
}

#[test]
fn whatever_is_read_is_exactly_what_would_be_sent() {
    fuzz::<Question>();
    fuzz::<Report>();
    fuzz::<StallStatus>();
    fuzz::<Status>();
}
