//! The Rust API, on real ranks that its own test attribute starts.

// Not `forbid`, which the slicing macro of `ndarray` would break.
#![deny(unsafe_code)]

#[cfg(feature = "ndarray")]
mod arrays;
mod awaiting;
mod checking;
mod collectives;
mod dynamic;
mod failures;
mod files;
mod forms;
mod intercomms;
mod jobs;
mod messages;
mod persistent;
mod probes;
mod requests;
mod sessions;
mod shared;
mod topologies;
#[cfg(feature = "serde")]
mod values;
mod windows;

use std::fmt::Debug;

use tutti_mpi::{Class, Comm, Data, Result};

/// More items than are ever sent before their receive is posted.
const LONG: usize = 1 << 18;

/// A struct with padding, whose fields Rust reorders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
struct Particle {
    kind: u8,
    position: [f64; 2],
    charge: i16,
}

fn particle(number: usize) -> Particle {
    Particle { kind: number as u8, position: [number as f64, -0.5], charge: -(number as i16) }
}

/// The ranks before and after this one, round a ring.
fn ring(world: &Comm) -> (usize, usize) {
    ((world.rank() + world.size() - 1) % world.size(), (world.rank() + 1) % world.size())
}

#[track_caller]
fn fails<T: Debug>(result: Result<T>, class: Class, words: &str) {
    let error = result.expect_err("the call should fail");
    assert!(error.class() == class && error.cause().contains(words), "{error}");
}
