//! Agreement, shrinking and revocation in the simulator, with deaths in every round.

use tutti_datatype::Builtin;
use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::{Buf, Class, PeerId, Rank, Tag};
use tutti_transport::memory::Rng;

const SIZE: usize = 6;

/// Up to three deaths close together, most of them of the first ranks, which coordinate agreements.
fn with_deaths(seed: u64) -> Simulation {
    let (mut rng, mut ranks) = (Rng(seed), (0..SIZE).collect::<Vec<_>>());
    let first = rng.below(12);
    let mut death = || {
        let among = if rng.below(4) == 0 { ranks.len() } else { 1 };
        (ranks.remove(rng.below(among)), first + rng.below(8))
    };
    let simulation =
        Simulation { deaths: (0..=seed % 3).map(|_| death()).collect(), ..Simulation::new(SIZE, seed) };
    // Shared memory takes longer to set up, so only a few seeds have it.
    simulation.on_each_transport().nth(if seed < 28 { 1 + seed as usize % 2 } else { 0 }).unwrap()
}

#[test]
fn survivors_agree_whoever_dies_and_whenever() {
    let mut failed_agreements = 0;
    for seed in 0..600 {
        let simulation = with_deaths(seed);
        let results = simulation.run(async |comm| {
            let mut seen = Vec::new();
            for _ in 0..4 {
                let (flag, result) = comm.agree(!(1 << comm.rank().0)).await;
                assert_eq!(flag & 1 << comm.rank().0, 0, "a survivor's flag counts");
                let silent = (0..SIZE as u32).filter(|rank| flag & 1 << rank != 0).map(PeerId).collect();
                let known = if result.is_ok() { comm.acknowledged() } else { comm.failed() };
                assert!(tutti_mpi_engine::Group::is_within(&silent, &known), "seed {seed}");
                comm.acknowledge(SIZE);
                seen.push((flag, result.is_ok()));
            }
            (seen, comm.shrink().await.unwrap().group().members().to_vec())
        });
        assert_eq!(results.len(), SIZE - simulation.deaths.len());
        assert!(results.iter().all(|result| *result == results[0]), "seed {seed}: {results:?}");
        failed_agreements += results[0].0.iter().filter(|(_, is_ok)| !is_ok).count();
    }
    assert!(failed_agreements > 300, "only {failed_agreements} agreements met a death");
}

#[test]
fn a_collective_is_right_or_fails_and_works_again_after_shrinking() {
    for seed in 0..300 {
        let simulation = with_deaths(seed);
        let survivors = SIZE - simulation.deaths.len();
        simulation.run(async |mut comm| {
            while comm.size() > survivors {
                let expected: i64 = comm.group().members().iter().map(|peer| 1 << peer.0).sum();
                let own = 1 << comm.engine().directory().me().0;
                // Long enough to be offered, and to come in pieces.
                match comm.allreduce_integers([own; 300], Builtin::Sum).await {
                    Ok(sums) => assert_eq!(sums, [expected; 300], "seed {seed}"),
                    Err(error) => assert_eq!(error.class(), Class::ProcFailed, "seed {seed}"),
                }
                comm = comm.shrink().await.unwrap();
            }
            assert_eq!(comm.allreduce_integers([1], Builtin::Sum).await, Ok([survivors as i64]));
        });
    }
}

#[test]
fn a_revocation_reaches_all_or_none_when_its_author_dies() {
    let mut reached = 0;
    for seed in 0..200 {
        let simulation =
            Simulation { deaths: vec![(0, 1 + seed as usize % 3)], ..Simulation::new(SIZE, seed) };
        let results = simulation.run(async |comm| {
            if comm.rank() == Rank(0) {
                comm.revoke().await;
                std::future::pending::<()>().await;
            }
            let _ = comm.recv_async(&Buf::EMPTY, Rank(0), Tag(0)).await;
            // Once all know of the death, nobody can hear from the author any more.
            let _ = comm.agree(0).await;
            let (nobody_knows, _) = comm.agree(comm.require_open().is_ok().into()).await;
            if nobody_knows == 0 {
                let never_sent = comm.recv_async(&Buf::EMPTY, comm.rank(), Tag(0)).await;
                assert_eq!(never_sent.unwrap_err().class(), Class::Revoked);
            }
            nobody_knows == 0
        });
        reached += usize::from(results[0]);
    }
    assert!(reached > 100);
}
