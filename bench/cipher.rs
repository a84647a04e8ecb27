//! `cipher BYTES...` prints, for each length, the microseconds that AES-256-GCM alone takes to encrypt that much on one core,
//! in pieces as long as the records of an encrypted job.

use std::time::{Duration, Instant};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

fn main() {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[1; 32]).unwrap());
    for length in std::env::args().skip(1) {
        let mut data = vec![1; length.parse().expect("a length in bytes")];
        let (start, mut turns) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(100) {
            for piece in data.chunks_mut(tutti_mpi_os::noise::LONGEST) {
                let tag = key.seal_in_place_separate_tag(
                    Nonce::assume_unique_for_key([0; 12]),
                    Aad::empty(),
                    piece,
                );
                std::hint::black_box(&tag.unwrap());
            }
            turns += 1;
        }
        println!("{}", start.elapsed().as_secs_f64() * 1e6 / f64::from(turns));
    }
}
