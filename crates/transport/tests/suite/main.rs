//! One suite for every transport: what the engine may rely on of `Transport` and `RemoteMemory`.
//!
//! A new transport needs a way to open it in `open`, and a line here.

#![cfg(not(loom))]

mod devices;
mod frames;
mod job;
mod open;
mod remote;

use job::Job;
use tutti_mpi_transport::memory::RemoteOptions;

/// The least that a transport must offer.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Offers {
    Frames,
    RemoteMemory,
    Atomics,
}

/// Opening a fabric is slow, so one job goes through them all. The first meets it fresh, and the last leaves it.
fn check(mut job: Job, offers: Offers) {
    job.offers = offers;
    for check in [
        frames::wake_a_receiver_that_sleeps,
        frames::arrive_whole_and_in_order,
        frames::may_be_taken_in_parts,
        frames::wait_for_room_and_are_not_lost,
        frames::wake_a_sender_that_sleeps_for_room,
        remote::gets_and_puts_move_their_bytes_and_no_others,
        remote::memory_that_is_mapped_anew_is_not_stale,
        remote::atomics_give_the_old_value,
        remote::atomics_from_all_ranks_lose_no_update,
        frames::have_arrived_when_their_sender_has_left,
    ] {
        check(&mut job);
        job.ends.iter_mut().for_each(|end| end.inbox = Default::default());
    }
}

macro_rules! suite {
    ($($transport:ident: $open:expr, $offers:ident;)*) => {$(
        #[test]
        fn $transport() {
            $open.into_iter().for_each(|job| check(job, Offers::$offers));
        }
    )*};
}

suite! {
    own: open::loopback(), Frames;
    sm: open::sm(&[]), RemoteMemory;
    sm_with_inboxes: open::sm(&[("btl_sm_inbox_ranks", "1"), ("btl_sm_ring_after", "255")]), RemoteMemory;
    sm_without_single_copy: open::sm(&[("btl_sm_single_copy_mechanism", "none")]), Frames;
    tcp: open::tcp(), Frames;
    ucx: open::ucx(), Atomics;
    ofi_tcp: open::ofi("tcp"), RemoteMemory;
    ofi_rxm: open::ofi("tcp;ofi_rxm"), Atomics;
    ofi_rxd: open::ofi("udp;ofi_rxd"), RemoteMemory;
    ofi_shm: open::ofi("shm"), Atomics;
    memory: open::memory(RemoteOptions::default()), Atomics;
}
