//! Every interleaving of two ranks in the real shared-memory transport, up to a few preemptions.
//! Run with `RUSTFLAGS="--cfg loom"`.

#![cfg(loom)]

use std::sync::Arc;
use std::time::Duration;

use tutti_mpi_transport::sm::claim::{Claims, End};
use tutti_mpi_transport::sm::ring::{Cell, Control, Reader, Writer};
use tutti_mpi_transport::sm::{Node, Sm};
use tutti_mpi_transport::{Directory, Header, Identity, Member, Payload, PeerId, Sink, Transport, copy};
use tutti_os::doorbell::{Bell, Doorbell};
use tutti_os::secret::Secret;
use tutti_params::{Registry, Source};

/// Of the buffers for this length, the smallest pool lends a peer only one.
const LONG: usize = 20_000;
/// Loom's own stacks are too small for a transport.
const STACK: usize = 1 << 14;

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(3), 10_000);
    let test = Arc::new(test);
    builder.check(move || {
        let test = Arc::clone(&test);
        loom::thread::Builder::new().stack_size(STACK).spawn(move || test()).unwrap().join().unwrap();
    });
}

/// The first byte of each payload that has come.
#[derive(Default)]
struct Inbox(Vec<u8>);

impl Sink for Inbox {
    fn deliver(&mut self, _: PeerId, _: &Header, payload: &[u8]) {
        let mut first = 0;
        // SAFETY: no payload is empty. Loom sees this kind of copy, as it does the engine's.
        unsafe { copy::cached(payload.as_ptr(), &raw mut first, 1) };
        self.0.push(first);
    }
}

struct Rank {
    sm: Sm,
    bell: Bell,
    peer: PeerId,
    inbox: Inbox,
}

impl Rank {
    fn nodes<const RANKS: usize>() -> [Arc<Node>; RANKS] {
        let registry = Registry::new();
        for name in ["btl_sm_pool_size", "btl_sm_ring_size"] {
            registry.set(name, "1", Source::CommandLine).unwrap();
        }
        for name in ["btl_sm_streaming", "btl_sm_string_copy"] {
            registry.set(name, "never", Source::CommandLine).unwrap();
        }
        std::array::from_fn(|rank| {
            let directory = Directory::new(Member {
                identity: Identity { job: [0; 16], rank: rank as u32 },
                nodes: tutti_mpi_transport::NodeMap::new(&[0; RANKS]),
                secret: Secret::from_bytes([0; 32]),
                lookup: Box::new(|_, _| unreachable!("shared memory looks nothing up")),
            });
            Node::new(&registry, Arc::new(directory), None).unwrap()
        })
    }

    /// Ranks with inboxes and no rings. The first sends to the second, and the others to the first.
    fn of_a_large_node<const RANKS: usize>() -> [Self; RANKS] {
        let nodes = Self::nodes::<RANKS>();
        nodes.iter().for_each(|node| node.attach_directly(&nodes[0]).unwrap());
        std::array::from_fn(|rank| {
            let (mut sm, peer) = (nodes[rank].shards(1).next().unwrap(), PeerId((rank == 0).into()));
            sm.connect(peer).unwrap();
            let mut rank = Self { sm, bell: nodes[rank].bell(), peer, inbox: Inbox::default() };
            rank.poll();
            rank
        })
    }

    fn pair() -> [Self; 2] {
        let nodes = Self::nodes::<2>();
        nodes[0].link_directly(&nodes[1]).unwrap();
        [0, 1].map(|rank| {
            let (mut sm, peer) = (nodes[rank].shards(1).next().unwrap(), PeerId(1 - rank as u32));
            sm.connect(peer).unwrap();
            let mut rank = Self { sm, bell: nodes[rank].bell(), peer, inbox: Inbox::default() };
            rank.poll();
            rank
        })
    }

    fn poll(&mut self) -> bool {
        self.sm.poll(&mut self.inbox).unwrap()
    }

    fn try_send(&mut self, byte: u8, len: usize) -> bool {
        let is_sent = self.sm.send(self.peer, &Header::default(), Payload::bytes(&vec![byte; len])).unwrap();
        self.sm.set_blocked(self.peer, !is_sent);
        is_sent
    }

    /// Sleeps as `Transport` says to, until `is_done`. The engine's models check that the engine does so too.
    fn sleep_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        while !is_done(self) {
            let ticket = self.bell.prepare_to_sleep();
            self.sm.prepare_to_sleep();
            if self.poll() {
                continue;
            }
            if is_done(self) {
                return;
            }
            self.bell.sleep(ticket, Duration::MAX);
        }
    }

    /// Sends short frames until `receiver` polls for them unasked, and they need no announcement.
    fn get_polled_by(&mut self, receiver: &mut Self) {
        (0..4).for_each(|_| assert!(self.try_send(0, 1) && receiver.poll()));
        receiver.inbox.0.clear();
    }
}

/// Runs the two at once. Neither rank's memory goes until both are done.
fn in_parallel([mut ours, mut theirs]: [Rank; 2], first: fn(&mut Rank), second: fn(&mut Rank)) -> [Rank; 2] {
    let thread = loom::thread::Builder::new().stack_size(STACK).spawn(move || {
        second(&mut theirs);
        theirs
    });
    first(&mut ours);
    [ours, thread.unwrap().join().unwrap()]
}

#[test]
fn frames_arrive_whole_and_in_order_across_a_wrap() {
    model(|| {
        let (control, cells) = (Control::default(), [Cell::default(), Cell::default()]);
        // SAFETY: the ring outlasts both ends, and these are its only ones.
        let (mut writer, mut reader) =
            unsafe { (Writer::new(&control, &cells), Reader::new(&control, &cells)) };
        let sender = loom::thread::spawn(move || {
            for tag in 1..=3 {
                while !writer.has_room() {
                    loom::thread::yield_now();
                }
                // SAFETY: there is room, so the body is the writer's.
                let _polled = unsafe { writer.push(|body| (*body).tag = tag) };
            }
        });
        for expected in 1..=3 {
            while reader.peek().is_none() {
                loom::thread::yield_now();
            }
            assert_eq!(reader.peek().map(|body| body.tag), Some(expected));
            let _blocked = reader.consume();
        }
        sender.join().unwrap();
    });
}

/// The owner needs its buffer back for its second frame, just as the peer reads it and wants it for a reply.
#[test]
fn a_buffer_that_was_read_goes_to_its_owner_or_to_the_reply() {
    model(|| {
        let [mut owner, mut peer] = Rank::pair();
        owner.get_polled_by(&mut peer);
        peer.get_polled_by(&mut owner);
        assert!(owner.try_send(1, LONG));
        let [mut owner, mut peer] = in_parallel(
            [owner, peer],
            |owner| _ = owner.try_send(2, LONG) || (owner.poll() && owner.try_send(2, LONG)),
            |peer| assert!(peer.poll() && peer.try_send(3, LONG)),
        );
        // Whoever has the buffer, it is not lost: it comes back in the end, for the owner's last frame.
        _ = (owner.poll(), peer.poll());
        assert!(owner.try_send(4, LONG) && peer.poll());
        assert_eq!(owner.inbox.0, [3]);
        assert!(matches!(peer.inbox.0[..], [1, 4] | [1, 2, 4]), "{:?}", peer.inbox.0);
    });
}

#[test]
fn a_reader_that_sleeps_misses_no_frame() {
    for is_polling in [false, true] {
        model(move || {
            let [mut writer, mut reader] = Rank::pair();
            if is_polling {
                writer.get_polled_by(&mut reader);
            }
            let [_, reader] = in_parallel(
                [writer, reader],
                |writer| assert!(writer.try_send(1, 1) && writer.try_send(2, 200)),
                |reader| reader.sleep_until(|reader| reader.inbox.0.len() == 2),
            );
            assert_eq!(reader.inbox.0, [1, 2]);
        });
    }
}

#[test]
fn a_writer_that_sleeps_for_a_cell_or_a_buffer_is_woken() {
    let waits: [(usize, fn(&mut Rank)); 2] = [
        (1, |writer| writer.sleep_until(|writer| writer.try_send(2, 1))),
        (LONG, |writer| writer.sleep_until(|writer| writer.try_send(2, LONG))),
    ];
    for (len, wait) in waits {
        model(move || {
            let [mut writer, reader] = Rank::pair();
            while writer.try_send(1, len) {}
            writer.sm.set_blocked(writer.peer, false);
            in_parallel([writer, reader], wait, |reader| reader.sm.pair(reader.peer).unwrap().consume());
        });
    }
}

#[test]
fn a_progress_request_is_never_lost() {
    model(|| {
        let bell = Arc::new(Doorbell::default());
        let theirs = Arc::clone(&bell);
        let peer = loom::thread::spawn(move || theirs.request_progress());
        while !bell.await_progress_request(None) {}
        peer.join().unwrap();
    });
}

#[test]
fn each_piece_is_claimed_once() {
    model(|| {
        let claims = Arc::new(Claims::default());
        let serial = claims.open(3);
        let theirs = Arc::clone(&claims);
        let all =
            move |claims: &Claims, end| std::iter::from_fn(|| claims.claim(serial, end)).collect::<Vec<_>>();
        let sender = loom::thread::spawn(move || all(&theirs, End::Back));
        let mut pieces = all(&claims, End::Front);
        pieces.extend(sender.join().unwrap().iter().rev());
        assert_eq!(pieces, [0, 1, 2]);
        claims.open(3);
        assert_eq!(claims.claim(serial, End::Back), None);
    });
}

#[test]
fn two_senders_lose_nothing_in_one_inbox() {
    model(|| {
        let [mut receiver, second, third] = Rank::of_a_large_node();
        let send = |rank: &mut Rank| assert!(rank.try_send(1, 200));
        let _senders = in_parallel([second, third], send, |rank| assert!(rank.try_send(2, 200)));
        receiver.poll();
        receiver.inbox.0.sort();
        assert_eq!(receiver.inbox.0, [1, 2]);
    });
}

/// The sender may use the units of its first frame again for the second.
#[test]
fn the_owner_of_an_inbox_is_woken_and_gives_its_frames_back() {
    model(|| {
        let [receiver, _sender] = in_parallel(
            Rank::of_a_large_node(),
            |rank| rank.sleep_until(|rank| rank.inbox.0.len() == 2),
            |rank| assert!(rank.try_send(1, 200) && rank.try_send(2, 200)),
        );
        assert_eq!(receiver.inbox.0, [1, 2]);
    });
}
