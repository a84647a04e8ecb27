//! The point-to-point protocols in the simulator, against what the standard promises.

use std::sync::Arc;

use tutti_datatype::{Datatype, Predefined};
use tutti_mpi_engine::sim::Simulation;
use tutti_mpi_engine::{Buf, Class, Comm, Mode, Partitions, Pending, Rank, Runner, SendBuffer, Status, Tag};
use tutti_params::Source;

/// Lengths on both sides of each of the simulator's limits.
const LENGTHS: [usize; 10] = [0, 1, 32, 33, 64, 65, 300, 1024, 1025, 5000];

fn pattern(len: usize, salt: usize) -> Vec<u8> {
    (0..len).map(|i| (i * 7 + salt) as u8).collect()
}

fn buf(bytes: &mut [u8]) -> Buf {
    // SAFETY: every test keeps its bytes, untouched, until the operations on them are complete.
    unsafe { Buf::bytes(bytes.as_mut_ptr(), bytes.len()) }
}

fn on_each_transport(simulation: Simulation, rank: impl AsyncFn(Arc<Comm>)) {
    simulation.on_each_transport().for_each(|simulation| _ = simulation.run(&rank));
}

#[test]
fn messages_of_every_protocol_keep_their_order_under_wildcards() {
    for seed in 0..40 {
        on_each_transport(Simulation::new(3, seed), async |comm| {
            let mode = |i: usize| {
                if (i + seed as usize).is_multiple_of(3) { Mode::Synchronous } else { Mode::Standard }
            };
            let mut outgoing: Vec<_> = LENGTHS.iter().map(|&len| pattern(len, comm.rank().index())).collect();
            let send =
                |(i, bytes): (usize, &mut Vec<u8>)| comm.isend(&buf(bytes), Rank(0), Tag(i as u32), mode(i));
            let sends: Vec<_> = outgoing.iter_mut().enumerate().map(send).collect();
            let mut next = [0; 3];
            while comm.rank() == Rank(0) && next != [LENGTHS.len(); 3] {
                let mut room = vec![0; 6000];
                let status = comm.recv_async(&buf(&mut room), Rank::ANY, Tag::ANY).await.unwrap();
                let from = status.source.index();
                assert_eq!(status.tag, Tag(next[from] as u32));
                assert_eq!(room[..status.bytes], pattern(LENGTHS[next[from]], from));
                next[from] += 1;
            }
            for request in sends {
                Pending::new(comm.engine(), request).await.unwrap();
            }
        });
    }
}

#[test]
fn a_truncated_receive_writes_nothing_past_its_buffer() {
    for (seed, &len) in (0..).zip(LENGTHS[1..].iter().cycle().take(45)) {
        on_each_transport(Simulation::new(2, seed), async |comm| {
            if comm.rank() == Rank(1) {
                return comm.send_vec(pattern(len, 1), Rank(0), Tag(0)).await.unwrap();
            }
            let mut room = vec![0; len];
            let error = comm.recv_async(&buf(&mut room[..len / 2]), Rank(1), Tag(0)).await.unwrap_err();
            assert_eq!(error.class(), Class::Truncate);
            assert_eq!(room[..len / 2], pattern(len / 2, 1));
            assert!(room[len / 2..].iter().all(|&byte| byte == 0));
        });
    }
}

#[test]
fn scattered_data_arrives_in_its_places() {
    let every_other = Datatype::vector(1500, 1, 2, Predefined::Short.datatype()).unwrap();
    let every_third = Datatype::vector(1500, 1, 3, Predefined::Short.datatype()).unwrap();
    for size in [1, 2] {
        on_each_transport(Simulation::new(size, 3), async |comm| {
            let (from, mut to): (Vec<u16>, _) = ((0..3000).collect(), vec![0_u16; 4500]);
            let peer = Rank::from(size - 1 - comm.rank().index());
            // SAFETY: both vectors are long enough for their types, and outlive the operations.
            let (source, target) = unsafe {
                (
                    Buf::new(from.as_ptr().cast(), 1, &every_other),
                    Buf::new(to.as_mut_ptr().cast(), 1, &every_third),
                )
            };
            let send = comm.send_async(&source, peer, Tag(0));
            comm.recv_async(&target, peer, Tag(0)).await.unwrap();
            send.await.unwrap();
            assert!(to.chunks(3).zip(0..).all(|(found, i)| found == [2 * i, 0, 0]));
        });
    }
}

#[test]
fn a_send_that_is_cancelled_is_never_received() {
    for (seed, len) in (0..).zip(LENGTHS) {
        on_each_transport(Simulation::new(2, seed), async |comm| {
            if comm.rank() == Rank(1) {
                let mut bytes = pattern(len, 0);
                let send = Pending::new(
                    comm.engine(),
                    comm.isend(&buf(&mut bytes), Rank(0), Tag(1), Mode::Synchronous),
                );
                send.cancel();
                assert!(send.await.unwrap().cancelled);
                comm.send_vec(vec![9], Rank(0), Tag(2)).await.unwrap();
            } else {
                assert_eq!(comm.recv_vec(Rank(1), Tag(2)).await.unwrap().0, [9]);
                assert_eq!(comm.engine().statistics().unexpected, 0);
            }
        });
    }
}

#[test]
fn between_the_eager_limits_a_blocking_send_is_buffered_and_a_nonblocking_one_can_be_cancelled() {
    for (seed, len) in [(0, 41), (1, 64), (2, 65), (3, 1024)] {
        let mut simulation = Simulation::new(2, seed);
        simulation.limits.nonblocking_eager = 40;
        simulation.run(async |comm| {
            let (peer, mut bytes) = (Rank(1 - comm.rank().0), pattern(len, 0));
            let send =
                Pending::new(comm.engine(), comm.isend(&buf(&mut bytes), peer, Tag(0), Mode::Standard));
            comm.send_vec(pattern(len, 1), peer, Tag(1)).await.unwrap();
            send.cancel();
            assert!(send.await.unwrap().cancelled);
            assert_eq!(comm.recv_vec(peer, Tag(1)).await.unwrap().0, pattern(len, 1));
        });
    }
}

fn with_budget(bytes: &str) -> Simulation {
    let simulation = Simulation::new(2, 5);
    simulation.registry.set("pml_unexpected_budget", bytes, Source::CommandLine).unwrap();
    simulation
}

#[test]
fn ranks_that_send_past_the_budget_before_receiving_still_finish() {
    on_each_transport(with_budget("8k"), async |comm| {
        let peer = Rank(1 - comm.rank().0);
        for i in 0..500 {
            comm.send_vec(pattern(i % 100, i), peer, Tag(0)).await.unwrap();
        }
        for i in 0..500 {
            assert_eq!(comm.recv_vec(peer, Tag(0)).await.unwrap().0, pattern(i % 100, i));
        }
    });
}

#[test]
fn a_slow_receiver_holds_little_more_than_its_budget() {
    on_each_transport(with_budget("8k"), async |comm| {
        let own = Comm::own(comm.engine());
        for i in 0..500 {
            if comm.rank() == Rank(1) {
                comm.send_vec(pattern(60, i), Rank(0), Tag(0)).await.unwrap();
                continue;
            }
            for _ in 0..4 {
                own.send_vec(Vec::new(), Rank(0), Tag(0)).await.unwrap();
                own.recv_vec(Rank(0), Tag(0)).await.unwrap();
            }
            assert_eq!(comm.recv_vec(Rank(1), Tag(0)).await.unwrap().0, pattern(60, i));
            assert!(comm.engine().statistics().unexpected_bytes < 16 << 10);
        }
    });
}

#[test]
fn a_full_attached_buffer_refuses_a_message_until_it_is_flushed() {
    on_each_transport(Simulation::new(2, 1), async |comm| {
        if comm.rank() == Rank(0) {
            let buffer = SendBuffer::new(comm.engine(), Some(6000));
            buffer.send(&comm, &buf(&mut pattern(5000, 1)), Rank(1), Tag(0)).unwrap();
            let refused = buffer.send(&comm, &buf(&mut pattern(5000, 2)), Rank(1), Tag(0));
            assert_eq!(refused.unwrap_err().class(), Class::Buffer);
            buffer.flush().await.unwrap();
            buffer.send(&comm, &buf(&mut pattern(5000, 3)), Rank(1), Tag(0)).unwrap();
        } else {
            assert_eq!(comm.recv_vec(Rank(0), Tag(0)).await.unwrap().0, pattern(5000, 1));
            assert_eq!(comm.recv_vec(Rank(0), Tag(0)).await.unwrap().0, pattern(5000, 3));
        }
    });
}

#[test]
fn a_partition_arrives_before_the_others_are_ready() {
    on_each_transport(Simulation::new(2, 1), async |comm| {
        let (engine, sending) = (comm.engine(), comm.rank() == Rank(0));
        let mut bytes = if sending { pattern(6000, 4) } else { vec![0; 6000] };
        let request = match sending {
            true => comm.psend_init(&buf(&mut bytes), 3, Rank(1), Tag(5)),
            false => comm.precv_init(&buf(&mut bytes), 6, Rank(0), Tag(5)),
        };
        let (request, side) =
            request.and_then(|request| Ok((request, Partitions::of(engine, request)?.0))).unwrap();
        let until = async |ready: &dyn Fn() -> bool| {
            std::future::poll_fn(
                |_| if ready() { std::task::Poll::Ready(()) } else { std::task::Poll::Pending },
            )
            .await;
        };
        for _round in 0..2 {
            engine.start(request).unwrap();
            if sending {
                side.ready(request, 2..3).unwrap();
                assert_eq!(side.ready(request, 2..3).unwrap_err().class(), Class::Request);
            } else {
                until(&|| side.arrived(request, 5).unwrap()).await;
                assert!(side.arrived(request, 4).unwrap() && !side.arrived(request, 3).unwrap());
            }
            comm.barrier().await.unwrap();
            (0..2)
                .filter(|_| sending)
                .for_each(|partition| side.ready(request, partition..partition + 1).unwrap());
            until(&|| engine.collect(request).unwrap().is_some()).await;
        }
        assert_eq!(bytes, pattern(6000, 4));
    });
}

#[test]
fn a_task_ends_its_request_and_a_stale_request_is_an_error() {
    on_each_transport(Simulation::new(4, 2), async |comm| {
        let inner = Arc::clone(&comm);
        let job = async move { inner.dup().barrier().await.map(|()| Status::NULL) };
        let request = comm.spawn(Runner::Caller, Box::pin(job)).unwrap();
        assert_eq!(Pending::new(comm.engine(), Ok(request)).await, Ok(Status::NULL));
        assert_eq!(comm.engine().phase(request).unwrap_err().class(), Class::Request);
    });
}
