//! What Tutti asks of Linux: shared memory, doorbells, cross-memory copy and CPUs.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

pub mod auth;
pub mod clock;
pub mod cpus;
pub mod crash;
pub mod cross;
pub mod descriptors;
pub mod doorbell;
pub mod fence;
pub mod fork;
pub mod host;
pub mod limits;
pub mod lock;
pub mod mappings;
pub mod memory;
pub mod noise;
pub mod python;
pub mod reactor;
pub mod sample;
pub mod secret;
pub mod socket;
pub mod stack;
pub mod sync;
pub mod tcp;
pub mod thread;
pub mod thread_states;
