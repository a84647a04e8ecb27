//! Long messages over a network's remote memory, and in frames where that refuses or fails.

use tutti_mpi_engine::sim::{RemoteCounts, RemoteOptions, Simulation};
use tutti_mpi_engine::{Buf, Class, Rank, Tag};

/// On both sides of whole pieces, and of the depth of the pipeline.
const LENGTHS: [usize; 6] = [1025, 1400, 1401, 2100, 2801, 20_000];
const RANKS: usize = 3;

fn pattern(len: usize, salt: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251 + salt) as u8).collect()
}

fn buf(bytes: &mut [u8]) -> Buf {
    // SAFETY: every test keeps its bytes, untouched, until the operations on them are complete.
    unsafe { Buf::bytes(bytes.as_mut_ptr(), bytes.len()) }
}

/// Each rank sends all the lengths to the next at once, and checks what it gets. Nothing may stay registered.
fn exchange(remote: RemoteOptions, seed: u64) -> RemoteCounts {
    let simulation =
        Simulation { remote: Some(remote), nodes: vec![0, 1, 2], ..Simulation::new(RANKS, seed) };
    let (_, counts) = simulation.run_and_count(async |comm| {
        let me = comm.rank().index();
        let (next, previous) = ((me + 1) % RANKS, (me + RANKS - 1) % RANKS);
        let (mut outgoing, mut incoming) =
            (LENGTHS.map(|len| pattern(len, me)), LENGTHS.map(|len| vec![0; len]));
        let sends = outgoing.each_mut().map(|bytes| comm.send_async(&buf(bytes), Rank::from(next), Tag(0)));
        let receives =
            incoming.each_mut().map(|room| comm.recv_async(&buf(room), Rank::from(previous), Tag(0)));
        // Each buffer is the program's again as soon as its own operation is complete.
        for (send, bytes) in sends.into_iter().zip(&mut outgoing) {
            send.await.unwrap();
            bytes.fill(0);
        }
        for (receive, room) in receives.into_iter().zip(&incoming) {
            receive.await.unwrap();
            assert!(*room == pattern(room.len(), previous), "seed {seed}: {} bytes", room.len());
        }
    });
    assert_eq!((counts.registered, counts.imported), (0, 0), "seed {seed}");
    counts
}

fn total() -> usize {
    RANKS * LENGTHS.iter().sum::<usize>()
}

#[test]
fn a_sound_card_moves_every_byte_once() {
    for (seed, queue) in (0..12).zip([1, 4, 64].into_iter().cycle()) {
        let counts = exchange(RemoteOptions { queue, ..RemoteOptions::default() }, seed);
        assert_eq!(counts.bytes_got + counts.bytes_put, total());
    }
}

#[test]
fn frames_carry_what_is_refused_or_fails() {
    for (refusals, failures) in [(100, 0), (0, 100), (20, 0), (0, 20), (20, 20)] {
        for seed in 0..8 {
            let counts = exchange(RemoteOptions { refusals, failures, ..RemoteOptions::default() }, seed);
            let moved = counts.bytes_got + counts.bytes_put;
            assert!(counts.refused + counts.failed > 0 && moved < total(), "{counts:?}");
            assert_eq!(moved == 0, refusals == 100 || failures == 100, "{counts:?}");
        }
    }
}

#[test]
fn a_death_in_mid_transfer_ends_it_with_an_error() {
    let mut failed = 0;
    for seed in 0..60 {
        let (dead, round) = (seed as usize % 2, 1 + seed as usize / 2);
        let simulation =
            Simulation { deaths: vec![(dead, round)], nodes: vec![0, 1], ..Simulation::new(2, seed) };
        let results = simulation.run(async |comm| {
            let mut bytes = pattern(20_000, comm.rank().index());
            let result = match comm.rank() {
                Rank(0) => comm.send_async(&buf(&mut bytes), Rank(1), Tag(0)).await,
                _ => comm.recv_async(&buf(&mut bytes), Rank(0), Tag(0)).await,
            };
            assert!(result.is_err() || bytes == pattern(20_000, 0), "seed {seed}");
            result.err().map(|error| error.class())
        });
        assert!(matches!(results[..], [None | Some(Class::ProcFailed)]), "seed {seed}: {results:?}");
        failed += usize::from(results[0].is_some());
    }
    assert!(failed > 30, "only {failed} transfers met the death");
}
