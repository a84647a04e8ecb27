//! Every interleaving of two whole engines in shared memory, up to a few preemptions: how they sleep, and their
//! collective buffers. Run with `RUSTFLAGS="--cfg loom"`.

#![cfg(loom)]

use std::sync::Arc;

use loom::thread::Builder;
use tutti_mpi_engine::coll::{Allgather, Bcast, Blocks, Root};
use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::{Buf, Comm, Rank, Tag};
use tutti_params::Source;

/// Loom's own stacks are too small for an engine.
const STACK: usize = 1 << 16;
/// A rank sleeps as soon as it has nothing to do, and no timer ever wakes anyone.
const SETTINGS: [(&str, &str); 6] = [
    ("mpi_wait_spin_us", "0"),
    ("mpi_wait_yield_us", "0"),
    ("mpi_wait_wake_peer_us", "3600000000"),
    ("pml_unexpected_patience_ms", "3600000"),
    ("btl_sm_string_copy", "never"),
    ("btl_sm_single_copy_mechanism", "none"),
];

fn on_both_ranks(worlds: &[Arc<Comm>], work: impl Fn(&Comm) + Copy + Send + 'static) {
    let theirs = Arc::clone(&worlds[1]);
    let thread = Builder::new().stack_size(STACK).spawn(move || work(&theirs)).unwrap();
    work(&worlds[0]);
    thread.join().unwrap();
}

/// Has both ranks `prepare` in one order, and then `work` in all.
fn model(preemptions: usize, prepare: fn(&Comm), work: impl Fn(&Comm) + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 100_000);
    builder.expect_explicit_explore = true;
    let job = move || {
        let simulation = Simulation { shared_memory: true, remote: None, ..Simulation::new(2, 0) };
        simulation.registry.register(tutti_mpi_engine::settings::SETTINGS).unwrap();
        SETTINGS
            .iter()
            .for_each(|(name, value)| simulation.registry.set(name, value, Source::CommandLine).unwrap());
        let worlds = simulation.worlds();
        on_both_ranks(&worlds, prepare);
        loom::explore();
        on_both_ranks(&worlds, work);
        worlds.iter().for_each(|world| world.engine().close());
    };
    builder.check(move || Builder::new().stack_size(STACK).spawn(job).unwrap().join().unwrap());
}

fn buf(bytes: &mut [u8]) -> Buf {
    // SAFETY: the bytes outlast the blocking call that they are for.
    unsafe { Buf::bytes(bytes.as_mut_ptr(), bytes.len()) }
}

fn ping_pong(comm: &Comm) {
    let (peer, mut bytes) = (Rank(1 - comm.rank().0), [comm.rank().0 as u8 + 7; 200]);
    for sender in [Rank(0), Rank(1)] {
        if comm.rank() == sender {
            comm.engine().block_on(comm.send_async(&buf(&mut bytes), peer, Tag(0))).unwrap();
        } else {
            comm.recv(&buf(&mut bytes), peer, Tag(0)).into_result().unwrap();
        }
    }
    assert_eq!(bytes, [7; 200]);
}

#[test]
fn a_blocking_receive_that_sleeps_is_woken() {
    model(2, ping_pong, ping_pong);
}

fn bcast(comm: &Comm, value: u8, len: usize) {
    let mut bytes = vec![if comm.rank() == Rank(0) { value } else { 0 }; len];
    comm.perform(&Bcast { buf: buf(&mut bytes), root: Root::Rank(Rank(0)) }).unwrap();
    assert_eq!(bytes, vec![value; len]);
}

fn take_collective_buffers(comm: &Comm) {
    (0..4).for_each(|_| bcast(comm, 0, 8));
}

/// There are more broadcasts than slots, so the root must wait for the reader too.
#[test]
fn a_root_that_runs_ahead_overwrites_nothing_unread() {
    model(1, take_collective_buffers, |comm| (1..=3).for_each(|value| bcast(comm, value, 8)));
}

#[test]
fn two_ranks_that_swap_regions_read_only_what_was_posted() {
    model(1, take_collective_buffers, |comm| {
        for round in [10, 20] {
            let (mut own, mut all) = ([round + comm.rank().0 as u8; 64], [0; 128]);
            let blocks = Blocks::Even { whole: buf(&mut all), each: 64 };
            comm.perform(&Allgather { own: Some(buf(&mut own)), all: blocks }).unwrap();
            assert_eq!(all[..], [[round; 64], [round + 1; 64]].concat());
        }
    });
}
