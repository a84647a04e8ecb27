//! The C interface of OpenSHMEM. A library that links this crate exports all of it.
//!
//! Each exported name is three instructions: it puts the address of its own description in a floating-point register,
//! and jumps to a function that it shares with every call of its shape and size. That function takes the description as
//! its last parameter, a [`Call`](call::Call). `crates/generate/table/shmem.txt` says which name jumps where.
//!
//! Nothing in Rust calls these functions, and their pointers are whatever the standard requires of a C program.

// The standard fixes the number of parameters.
#![allow(clippy::too_many_arguments)]

mod atomics;
mod call;
mod collectives;
mod export;
#[rustfmt::skip]
#[path = "generated/exports.rs"]
mod exports;
mod lifetime;
mod memory;
mod observe;
mod teams;
mod transfers;
mod watch;

/// Adds what only Open MPI's binaries ask for: the variables that hold its predefined handles, names that are too
/// likely to be a program's own for every library to have them, and an MPI that OpenSHMEM has initialised.
#[macro_export]
macro_rules! open_mpi_extras {
    () => {
        #[unsafe(no_mangle)]
        static oshmem_ctx_default: $crate::ContextId = $crate::ContextId::DEFAULT;
        #[unsafe(no_mangle)]
        static oshmem_team_world: $crate::TeamId = $crate::TeamId::WORLD;
        #[unsafe(no_mangle)]
        static oshmem_team_shared: $crate::TeamId = $crate::TeamId::SHARED;
        tutti_capi::alias!($crate::pshmem_my_pe => my_pe);
        tutti_capi::alias!($crate::pshmem_n_pes => num_pes);
        tutti_capi::alias!($crate::pshmem_global_exit => globalexit);

        #[used]
        #[unsafe(link_section = ".init_array")]
        static LEAD_MPI: extern "C" fn() = {
            extern "C" fn lead_mpi() {
                $crate::lead(tutti_capi::environment::implied::follow_openshmem);
            }
            lead_mpi
        };
    };
}

#[doc(hidden)]
pub use exports::{pshmem_global_exit, pshmem_my_pe, pshmem_n_pes};
#[doc(hidden)]
pub use lifetime::lead;
#[doc(hidden)]
pub use tutti_shmem::{ContextId, TeamId};
