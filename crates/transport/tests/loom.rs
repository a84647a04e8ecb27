//! Every interleaving of the ring, and of the protocol by which its ends sleep and wake.
//! Run with `RUSTFLAGS="--cfg loom"`.

#![cfg(loom)]

use std::sync::Arc;
use std::time::Duration;

use tutti_mpi_transport::sm::claim::{Claims, End};
use tutti_mpi_transport::sm::ready_mask::ReadyMask;
use tutti_mpi_transport::sm::ring::{Cell, Control, Reader, Writer};
use tutti_os::doorbell::Doorbell;
use tutti_os::fence::{Reach, heavy};

struct Shared {
    control: Control,
    cells: Vec<Cell>,
    ready_mask: ReadyMask,
    reader_bell: Doorbell,
    writer_bell: Doorbell,
}

// SAFETY: the cells are used only through the ring's two ends, which is what loom checks.
unsafe impl Sync for Shared {}

fn ring(cells: usize) -> (Arc<Shared>, Writer, Reader) {
    let shared = Arc::new(Shared {
        control: Control::default(),
        cells: (0..cells).map(|_| Cell::default()).collect(),
        ready_mask: ReadyMask::default(),
        reader_bell: Doorbell::default(),
        writer_bell: Doorbell::default(),
    });
    // SAFETY: each test keeps `shared` until both ends are done, and these are its only ends.
    let (writer, reader) =
        unsafe { (Writer::new(&shared.control, &shared.cells), Reader::new(&shared.control, &shared.cells)) };
    (shared, writer, reader)
}

fn push(writer: &mut Writer, tag: u32) -> bool {
    assert!(writer.has_room());
    // SAFETY: there is room, so the body is the writer's.
    unsafe { writer.push(|body| (*body).tag = tag) }
}

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(4);
    builder.check(test);
}

#[test]
fn frames_arrive_whole_and_in_order_across_a_wrap() {
    model(|| {
        let (_shared, mut writer, mut reader) = ring(2);
        let sender = loom::thread::spawn(move || {
            for tag in 1..=3 {
                while !writer.has_room() {
                    loom::thread::yield_now();
                }
                let _polled = push(&mut writer, tag);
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

#[test]
fn a_reader_that_stops_polling_and_sleeps_misses_no_frame() {
    model(|| {
        let (shared, mut writer, reader) = ring(2);
        reader.set_polled(true);
        let theirs = Arc::clone(&shared);
        let sender = loom::thread::spawn(move || {
            if !push(&mut writer, 7) {
                theirs.ready_mask.announce(0, &theirs.reader_bell);
            }
        });
        let ticket = shared.reader_bell.prepare_to_sleep();
        reader.set_polled(false);
        assert!(heavy(Reach::Machine));
        if reader.peek().is_none() {
            if shared.ready_mask.is_clear() {
                shared.reader_bell.sleep(ticket, Duration::MAX);
            }
            assert_eq!(shared.ready_mask.take().collect::<Vec<_>>(), [0]);
        }
        assert_eq!(reader.peek().map(|body| body.tag), Some(7));
        sender.join().unwrap();
    });
}

#[test]
fn a_writer_that_sleeps_on_a_full_ring_is_woken() {
    model(|| {
        let (shared, mut writer, mut reader) = ring(1);
        let _polled = push(&mut writer, 1);
        let theirs = Arc::clone(&shared);
        let receiver = loom::thread::spawn(move || {
            assert!(reader.peek().is_some());
            if reader.consume() && theirs.writer_bell.is_asleep() {
                theirs.writer_bell.ring();
            }
        });
        writer.set_blocked(true);
        let ticket = shared.writer_bell.prepare_to_sleep();
        assert!(heavy(Reach::Machine));
        if !writer.has_room() {
            shared.writer_bell.sleep(ticket, Duration::MAX);
        }
        let _polled = push(&mut writer, 2);
        receiver.join().unwrap();
    });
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
