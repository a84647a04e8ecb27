//! The real shared-memory transport in the simulator: its rings, pool, replies in place, claims, cross-memory copy and
//! collective buffers, under blocking calls that sleep.

use std::sync::Mutex;

use tutti_datatype::{Builtin, Predefined};
use tutti_mpi_engine::coll::{Allreduce, Alltoall, Barrier, Bcast, Blocks, Operands, Operator, Root};
use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::{Buf, Comm, Mode, Pending, Rank, Tag};
use tutti_params::Source;
use tutti_transport::Limits;
use tutti_transport::memory::Rng;

fn job(nodes: &[u32], seed: u64) -> Simulation {
    let mut simulation = Simulation { nodes: nodes.into(), shared_memory: true, ..Simulation::new(1, seed) };
    simulation.limits = Limits::new(16 << 10, 4096, 40_000);
    simulation.remote.iter_mut().for_each(|remote| remote.limits.piece = 16 << 10);
    simulation
}

/// Words that differ for each `salt`, and from their neighbours.
fn words(count: usize, salt: usize) -> Vec<u64> {
    let lap: Vec<_> = (0..61).map(|index| (salt as u64) << 8 | index).collect();
    let mut words = lap.repeat(count.div_ceil(lap.len()));
    words.truncate(count);
    words
}

fn buf(words: &mut [u64]) -> Buf {
    // SAFETY: every test keeps its words, untouched, until the operations on them are complete.
    unsafe { Buf::bytes(words.as_mut_ptr().cast(), size_of_val(words)) }
}

fn sent_through(comm: &Comm, transport: &str) -> u64 {
    let statistics = comm.engine().statistics();
    statistics.sent.iter().filter(|sent| sent.1 == transport).map(|sent| sent.2.messages).sum()
}

/// In bursts that overrun the rings and the pool, each rank sends every other messages of a cell, of each size of
/// buffer, and long enough for claims. Gives the order in which the ranks finished their bursts.
fn exchange_bursts(simulation: &Simulation) -> Vec<usize> {
    const COUNTS: [usize; 12] = [0, 1, 1, 4, 5, 32, 200, 1000, 2000, 4000, 5001, 30_000];
    let finished = Mutex::new(Vec::new());
    simulation.run_blocking(|comm| {
        let (me, size, mut rng) = (comm.rank().index(), comm.size(), Rng(simulation.seed));
        let others = || (1..size).map(|distance| (me + distance) % size);
        for (burst, kinds) in [(150, 4), (3, 12), (12, 12), (2, 9), (2, 9), (2, 9)] {
            let counts: Vec<_> = (0..burst).map(|_| COUNTS[rng.below(kinds)]).collect();
            let message = |from: usize, to: usize, number: usize| {
                words(counts[number], (from * size + to) << 8 | number)
            };
            let mut outgoing: Vec<_> =
                others().flat_map(|to| (0..burst).map(move |n| (to, message(me, to, n)))).collect();
            let send = |(to, words): &mut (usize, Vec<u64>)| {
                Pending::new(comm.engine(), comm.isend(&buf(words), Rank::from(*to), Tag(0), Mode::Standard))
            };
            let sends: Vec<_> = outgoing.iter_mut().map(send).collect();
            for (number, from) in (0..burst).flat_map(|number| others().map(move |from| (number, from))) {
                let mut room = vec![0; counts[number]];
                comm.recv(&buf(&mut room), Rank::from(from), Tag(0)).into_result().unwrap();
                assert!(
                    room == message(from, me, number),
                    "seed {}: message {number} from {from}",
                    simulation.seed
                );
            }
            sends.into_iter().for_each(|send| _ = comm.engine().block_on(send).unwrap());
            finished.lock().unwrap().push(me);
        }
        let has_neighbour = others().any(|other| simulation.nodes[other] == simulation.nodes[me]);
        assert_eq!(sent_through(&comm, "sm") > 0, has_neighbour);
    });
    finished.into_inner().unwrap()
}

#[test]
fn bursts_arrive_intact_and_every_sleeper_is_woken() {
    for (seed, nodes) in
        (0..24).zip([&[0, 0][..], &[0, 0, 0], &[0, 0, 0, 0], &[0, 1, 0, 1, 2]].iter().cycle())
    {
        exchange_bursts(&job(nodes, seed + seed / 4));
    }
}

#[test]
fn a_seed_fixes_the_schedule() {
    let order = |seed| exchange_bursts(&job(&[0, 0, 0, 1], seed));
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(6));
}

#[test]
fn blocking_collectives_work_in_shared_buffers() {
    const ROUNDS: usize = 40;
    let sum = Builtin::Sum.kernel(Predefined::Uint64.datatype()).unwrap();
    for (seed, size) in (0..8).zip([2, 3, 5, 2].into_iter().cycle()) {
        let simulation = Simulation { crowded: seed >= 4, ..job(&vec![0; size], seed) };
        let in_place = if seed == 3 { "false" } else { "true" };
        simulation.registry.set("btl_sm_reply_in_place", in_place, Source::CommandLine).unwrap();
        let barrier_messages = simulation.run_blocking(|comm| {
            let (me, mut rng) = (comm.rank().index(), Rng(seed));
            for round in 0..ROUNDS {
                let count = [1, 4, 5, 100, 100, 700, if round % 8 == 0 { 40_000 } else { 700 }][rng.below(7)];
                let (mut own, mut total) = (words(count, me + round), vec![0; count]);
                let operands = Operands {
                    input: buf(&mut own),
                    output: buf(&mut total),
                    operator: Operator::Kernel(sum.clone()),
                };
                comm.perform(&Allreduce(operands)).unwrap();
                let salts: usize = (round..round + size).sum();
                let sums: Vec<_> = (0..61).map(|index| ((salts << 8) + index * size) as u64).collect();
                assert!(total.chunks(61).all(|chunk| sums.starts_with(chunk)), "seed {seed}");

                let blocks = |salt: &dyn Fn(usize) -> usize| {
                    (0..size).map(|it| words(count, salt(it))).collect::<Vec<_>>().concat()
                };
                let (mut send, mut receive) = (blocks(&|to| me * size + to + round), vec![0; size * count]);
                let even = |words: &mut [u64]| Blocks::Even { whole: buf(words), each: 8 * count };
                comm.perform(&Alltoall { send: Some(even(&mut send)), receive: even(&mut receive) }).unwrap();
                assert!(receive == blocks(&|from| from * size + me + round), "seed {seed}");

                let root = rng.below(size);
                comm.perform(&Bcast { buf: buf(&mut own), root: Root::Rank(Rank::from(root)) }).unwrap();
                assert!(own == words(count, root + round), "seed {seed}");
            }
            let before = sent_through(&comm, "sm");
            (0..ROUNDS).for_each(|_| comm.perform(&Barrier).unwrap());
            sent_through(&comm, "sm") - before
        });
        // Without shared buffers every barrier would take a message from each rank but one.
        assert!(barrier_messages.iter().sum::<u64>() < (ROUNDS * (size - 1)) as u64, "{barrier_messages:?}");
    }
}

#[test]
#[should_panic = "deadlock with seed 0: ranks [0, 1] wait"]
fn ranks_that_block_for_ever_are_found_out() {
    job(&[0, 0], 0).run_blocking(|comm| _ = comm.recv(&Buf::EMPTY, Rank(1 - comm.rank().0), Tag(0)));
}
