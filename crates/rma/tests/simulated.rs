//! Windows in the simulator: over shared memory, over networks of every kind, and in frames alone, in many orders of
//! events.

use std::sync::Arc;

use tutti_datatype::{Builtin, Datatype, Predefined};
use tutti_engine::sim::{RemoteOptions, Simulation};
use tutti_engine::{Buf, Class, Comm, Group, Rank};
use tutti_mpi_rma::{Lock, Memory, Target, Window};
use tutti_params::Source;

const RANKS: usize = 4;

fn simulation(nodes: &[u32], shared_memory: bool, seed: u64) -> Simulation {
    let mut simulation =
        Simulation { nodes: nodes.into(), shared_memory, ..Simulation::new(nodes.len(), seed) };
    simulation.registry.register(tutti_mpi_rma::SETTINGS).unwrap();
    // A network that has atomics must take the keys that they need.
    simulation.remote.iter_mut().for_each(|remote| remote.has_atomics &= remote.refusals == 0);
    simulation
}

/// Runs `rank` in each layout on each kind of network. It is told whether to make windows over its own memory.
fn everywhere(rank: impl Fn(&Comm, bool) + Sync) {
    let layouts = [
        ([0; RANKS], true, true),
        ([0; RANKS], true, false),
        ([0, 1, 0, 1], true, true),
        ([0, 1, 2, 3], false, true),
    ];
    for (nodes, has_rings, shares) in layouts {
        // Seeds 0 and 1 give a sound and a faulty network, and one node has no use for the other kinds.
        for seed in (0..10).filter(|seed| nodes[1] != 0 || seed % 5 < 2) {
            let simulation = Simulation { crowded: seed % 3 == 2, ..simulation(&nodes, has_rings, seed) };
            simulation.registry.set("rma_shared_memory", &shares.to_string(), Source::CommandLine).unwrap();
            simulation.run_blocking(|comm| rank(&comm, seed < 5));
        }
    }
}

/// The tests keep every buffer until its operation has been flushed.
fn buf(values: *const [i64]) -> Buf {
    // SAFETY: see above.
    unsafe { Buf::bytes(values.cast(), values.len() * 8) }
}

fn words(rank: usize, disp: isize, count: usize) -> Target<'static> {
    Target { rank: rank.into(), disp, count, datatype: Predefined::Int64.datatype() }
}

fn make(comm: &Comm, memory: Memory, unit: usize) -> Window {
    // SAFETY: the tests keep existing memory until the window is freed.
    comm.engine().block_on(unsafe { Window::new(comm, memory, unit) }).unwrap()
}

fn barrier(comm: &Comm) {
    comm.engine().block_on(comm.barrier()).unwrap();
}

fn free(window: Window) {
    window.comm().engine().block_on(window.free()).unwrap();
}

/// A window of `count` zeroed words on each rank, and its memory if that `is_own`.
fn zeroed(comm: &Comm, count: usize, is_own: bool) -> (Window, Vec<i64>) {
    let (mut own, len) = (vec![0; count], count * 8);
    let memory = if is_own {
        Memory::Existing(own.as_mut_ptr() as usize, len)
    } else {
        Memory::Allocated { len, alignment: 0 }
    };
    let window = make(comm, memory, 8);
    // SAFETY: no epoch is open yet.
    unsafe { window.part(comm.rank()).unwrap().base.write_bytes(0, len) };
    barrier(comm);
    (window, own)
}

fn add(window: &Window, values: &[i64], before: Option<&mut [i64]>, target: &Target) {
    let result = before.map(|before| buf(&raw mut *before));
    window.accumulate(Builtin::Sum, (&buf(values), result.as_ref()), target, false).unwrap();
}

fn contents(window: &Window) -> Vec<i64> {
    let part = window.part(window.comm().rank()).unwrap();
    // SAFETY: the tests look only between epochs.
    unsafe { std::slice::from_raw_parts(part.base.cast(), part.len / 8) }.to_vec()
}

#[test]
fn scattered_data_of_any_length_is_put_updated_and_got() {
    for count in [1, 100, 2000] {
        everywhere(|comm, is_own| {
            let ((window, _memory), me) = (zeroed(comm, 2 * count, is_own), comm.rank().index());
            let every_other = Datatype::resized(0, 16, Predefined::Int64.datatype()).unwrap();
            let at = |rank| Target { datatype: &every_other, ..words(rank, 1, count) };
            let values: Vec<i64> = (0..count as i64).collect();
            window.fence(false).unwrap();
            window.put(&buf(&*values), &at((me + 1) % RANKS), false).unwrap();
            window.fence(false).unwrap();
            for rank in 0..RANKS {
                window.accumulate(Builtin::Sum, (&buf(&*values), None), &at(rank), false).unwrap();
            }
            window.fence(false).unwrap();
            let mut got = vec![-1; count];
            window.get(&buf(&raw mut got[..]), &at((me + 3) % RANKS), false).unwrap();
            window.fence(true).unwrap();
            assert_eq!(got, values.iter().map(|value| 5 * value).collect::<Vec<_>>());
            assert_eq!(contents(&window), got.iter().flat_map(|&value| [0, value]).collect::<Vec<_>>());
            free(window);
        });
    }
}

#[test]
fn updates_from_one_origin_keep_their_order_whatever_their_length() {
    everywhere(|comm, is_own| {
        let ((window, _memory), next) = (zeroed(comm, 3000, is_own), (comm.rank().index() + 1) % RANKS);
        let (long, short, mut seen) = (vec![3; 3000], [10], vec![0; 3000]);
        window.lock_all(false).unwrap();
        window.accumulate(Builtin::Replace, (&buf(&*long), None), &words(next, 0, 3000), false).unwrap();
        window.accumulate(Builtin::Prod, (&buf(&short), None), &words(next, 2999, 1), false).unwrap();
        let both = (&buf(&*long), Some(&buf(&raw mut seen[..])));
        window.accumulate(Builtin::Sum, both, &words(next, 0, 3000), false).unwrap();
        window.unlock_all().unwrap();
        barrier(comm);
        assert_eq!((seen[0], seen[2999]), (3, 30));
        assert_eq!(contents(&window)[2998..], [6, 33]);
        free(window);
    });
}

#[test]
fn an_exclusive_lock_keeps_readers_and_writers_out() {
    everywhere(|comm, is_own| {
        let ((window, _memory), mut pair) = (zeroed(comm, 2, is_own), [0; 2]);
        for kind in [Lock::Exclusive, Lock::Shared].repeat(5) {
            window.lock(kind, Rank(0), false).unwrap();
            window.get(&buf(&raw mut pair), &words(0, 0, 2), false).unwrap();
            window.flush(Some(Rank(0)), false).unwrap();
            assert_eq!(pair[0], pair[1]);
            for disp in (0..2).filter(|_| kind == Lock::Exclusive) {
                let next = [pair[0] + 1];
                window.put(&buf(&next), &words(0, disp, 1), false).unwrap();
                window.flush(Some(Rank(0)), false).unwrap();
            }
            window.unlock(Rank(0)).unwrap();
        }
        barrier(comm);
        assert_eq!(contents(&window), if comm.rank() == Rank(0) { [20; 2] } else { [0; 2] });
        free(window);
    });
}

#[test]
fn each_epoch_sees_all_of_the_one_before_it() {
    everywhere(|comm, is_own| {
        let ((window, _memory), me) = (zeroed(comm, 1500, is_own), comm.rank().index());
        let group = |rank: usize| -> Group { [comm.group().members()[rank % RANKS]].into_iter().collect() };
        let mut got = vec![0; 1500];
        for (round, count) in (1..).zip([1, 20, 1500, 3, 1500, 1]) {
            // The rank that writes to a target changes, and so does the one that reads it.
            let (step, values) = (1 + round as usize % 3, vec![round; count]);
            let (written, read) =
                (words((me + step) % RANKS, 0, count), words((me + 4 - step) % RANKS, 0, count));
            if round % 2 == 0 {
                window.fence(false).unwrap();
                window.put(&buf(&*values), &written, false).unwrap();
            } else {
                window.fence(true).unwrap();
                window.post(&group(me + 4 - step), false).unwrap();
                window.start(&group(me + step), false).unwrap();
                window.put(&buf(&*values), &written, false).unwrap();
                window.complete().unwrap();
                window.wait().unwrap();
            }
            window.fence(true).unwrap();
            assert_eq!(contents(&window)[..count], values);
            window.lock(Lock::Shared, read.rank, false).unwrap();
            window.get(&buf(&raw mut got[..count]), &read, false).unwrap();
            window.unlock(read.rank).unwrap();
            assert_eq!(got[..count], values);
        }
        free(window);
    });
}

#[test]
fn no_update_is_lost_when_a_long_one_takes_the_integers_from_the_network() {
    everywhere(|comm, is_own| {
        let ((window, _memory), ones, mut before) = (zeroed(comm, 40, is_own), [1; 40], [[0]; 2]);
        window.lock_all(false).unwrap();
        for round in 0..8 {
            let count = if round == 3 + comm.rank().index() { 40 } else { 2 };
            add(&window, &ones[..count], None, &words(0, 0, count));
            before.iter_mut().for_each(|before| add(&window, &ones[..1], Some(before), &words(0, 0, 1)));
            window.flush(None, false).unwrap();
            assert!(before[0] < before[1]);
        }
        window.unlock_all().unwrap();
        barrier(comm);
        assert!(comm.rank() != Rank(0) || contents(&window)[..3] == [96, 32, 4]);
        free(window);
    });
}

#[test]
fn a_network_does_puts_gets_locks_and_atomics_with_no_frame() {
    let simulation = Simulation { remote: Some(RemoteOptions::default()), ..simulation(&[0, 1], false, 0) };
    let frames = simulation.run_blocking(|comm| {
        let ((window, _memory), data, mut got) = (zeroed(&comm, 600, true), [7; 300], [0; 301]);
        let halves = Datatype::vector(2, 150, 300, Predefined::Int64.datatype()).unwrap();
        let scattered = Target { datatype: &halves, ..words(1, 0, 1) };
        let frames_sent =
            || comm.engine().inspect_queues(None).unwrap().links.iter().map(|link| link.sent).sum::<u64>();
        let before = frames_sent();
        if comm.rank() == Rank(0) {
            window.lock(Lock::Exclusive, Rank(1), false).unwrap();
            window.put(&buf(&data), &scattered, false).unwrap();
            window.flush(None, false).unwrap();
            add(&window, &[1], Some(&mut got[300..]), &words(1, 300, 1));
            window.flush(None, false).unwrap();
            window.get(&buf(&raw mut got[..300]), &scattered, false).unwrap();
            window.unlock(Rank(1)).unwrap();
            assert_eq!((&got[149..152], got[300]), (&[7, 8, 7][..], 7));
        }
        let frames = frames_sent() - before;
        free(window);
        frames
    });
    assert_eq!(frames, [0, 0]);
}

#[test]
fn locking_all_ranks_connects_only_to_those_that_are_accessed() {
    for seed in [0, 2] {
        simulation(&Vec::from_iter(0..32), false, seed).run_blocking(|comm| {
            let ((window, _memory), other) = (zeroed(&comm, 1, true), (comm.rank().index() + 13) % 32);
            let peers = || comm.engine().statistics().sent.len();
            let before = peers();
            window.lock_all(false).unwrap();
            window.put(&buf(&[5]), &words(other, 0, 1), false).unwrap();
            window.unlock_all().unwrap();
            // Its target, its origin and itself.
            assert!(before < 16 && peers() <= before + 3, "{before} peers, and then {}", peers());
            barrier(&comm);
            assert_eq!(contents(&window), [5]);
            free(window);
        });
    }
}

#[test]
fn ranks_that_lock_all_get_past_writers_that_wait_for_each_of_them() {
    for (nodes, has_rings, seed) in
        [([0; RANKS], true, 0), ([0, 1, 2, 3], false, 0), ([0, 1, 2, 3], false, 2)]
    {
        simulation(&nodes, has_rings, seed).run_blocking(|comm| {
            let ((window, _memory), me) = (zeroed(&comm, 2, true), comm.rank().index());
            let readers = comm.engine().block_on(comm.split(Some((me / 2) as _), 0)).unwrap().unwrap();
            if me < 2 {
                window.lock_all(false).unwrap();
            }
            barrier(&comm);
            if me < 2 {
                // The writers get in line meanwhile.
                (0..20).for_each(|_| barrier(&readers));
                window.put(&buf(&[1]), &words(1 - me, 0, 1), false).unwrap();
                window.flush(None, false).unwrap();
                barrier(&readers);
                window.unlock_all().unwrap();
            } else {
                let (target, mut seen) = (words(me - 2, 0, 1), [0]);
                window.lock(Lock::Exclusive, target.rank, false).unwrap();
                window.get(&buf(&raw mut seen), &target, false).unwrap();
                window.unlock(target.rank).unwrap();
                assert_eq!(seen, [1]);
            }
            free(window);
        });
    }
}

#[test]
fn a_dynamic_window_refuses_what_is_not_attached_and_carries_on() {
    everywhere(|comm, _| {
        let (mut memory, data, window) = (vec![0_i64; 2000], vec![7; 2001], make(comm, Memory::Dynamic, 1));
        // SAFETY: the memory outlives the window.
        unsafe { window.attach(memory.as_mut_ptr().cast(), 16000) }.unwrap();
        let next = (comm.rank().index() + 1) % RANKS;
        let [base] = comm.engine().block_on(comm.allgather_integers([memory.as_ptr() as i64])).unwrap()[next];
        let put = |offset, count| {
            window.put(&buf(&data[..count]), &words(next, base as isize + offset, count), false).unwrap();
            window.flush(None, false).err().map(|error| error.class())
        };
        let refused = Some(Class::RmaRange);
        window.lock_all(true).unwrap();
        assert_eq!(
            [put(0, 2001), put(15999, 1), put(8, 1999), put(15999, 1)],
            [refused, refused, None, refused]
        );
        barrier(comm);
        window.detach(memory.as_mut_ptr().cast()).unwrap();
        barrier(comm);
        assert_eq!([put(0, 2000), put(0, 1)], [refused; 2]);
        window.unlock_all().unwrap();
        free(window);
        assert!(memory[0] == 0 && memory[1..] == data[..1999]);
    });
}

#[test]
fn shared_memory_is_contiguous_on_one_node_and_refused_on_two() {
    let shared = async |comm: Arc<Comm>| {
        let memory = Memory::Shared { len: 3 * comm.rank().index(), alignment: 0, contiguous: true };
        // SAFETY: the memory is the window's own.
        let window = unsafe { Window::new(&comm, memory, 1) }.await.map_err(|error| error.class())?;
        let offset =
            |rank| window.part(rank).unwrap().base.addr() - window.part(Rank(0)).unwrap().base.addr();
        let offsets = [Rank::NULL, Rank(2), Rank(3)].map(offset);
        window.free().await.unwrap();
        Ok(offsets)
    };
    assert_eq!(Simulation::new(RANKS, 0).run(shared), [Ok([0, 3, 9]); RANKS]);
    let apart = Simulation { nodes: vec![0, 0, 1, 1], ..Simulation::new(RANKS, 0) };
    assert_eq!(apart.run(shared), [Err(Class::RmaShared); RANKS]);
}
