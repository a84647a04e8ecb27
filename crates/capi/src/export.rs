//! How a library starts, and the macros with which it exports the entry points.
//!
//! An exported symbol is a single jump. It needs no signature, costs the compiler next to nothing, and
//! lets `MPI_` and `PMPI_` share their code without either calling the other.

use crate::abi::{Abi, Kind, Word};

/// Runs when the library is loaded. `objects` has the predefined handles that are addresses.
pub fn load(abi: Abi, objects: &[(Kind, &[Word])]) {
    abi.select(objects);
    crate::observe::INTERFACE_HOOKS.install();
    tutti_runtime::after_stop(crate::environment::drop_leftovers);
    tutti_fortran::serve(crate::fortran::bindings::serve);
    std::panic::set_hook(Box::new(crate::errors::report_panic));
}

/// Exports a function under each of some names.
#[macro_export]
macro_rules! alias {
    ($target:path => $($name:ident)+) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::core::arch::naked_asm!("jmp {}", sym $target);
            #[cfg(target_arch = "aarch64")]
            ::core::arch::naked_asm!("b {}", sym $target);
        }
    )+};
}

/// Exports a generated entry point and its profiling twin.
#[macro_export]
macro_rules! export {
    ($name:ident $twin:ident = $($target:tt)+) => {
        $crate::alias!($crate::generated::$($target)+ => $name $twin);
    };
}

/// Exports what Fortran needs that depends on the ABI: C's pointers to the ignored statuses, and the status type.
#[macro_export]
macro_rules! export_statuses {
    ($abi:expr) => {
        $crate::export_statuses!($abi, MPI_F_STATUS_IGNORE = mpipriv1_[2] or mpi_fortran_status_ignore_);
        $crate::export_statuses!($abi, MPI_F_STATUSES_IGNORE = mpipriv2_[0] or mpi_fortran_statuses_ignore_);
        $crate::export_statuses!($abi,
            MPI_F08_STATUS_IGNORE = MPIR_F08_MPI_STATUS_IGNORE_OBJ[0] or mpi_fortran_status_ignore_);
        $crate::export_statuses!($abi,
            MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ[0] or mpi_fortran_statuses_ignore_);
        const STATUS_BYTES: usize = 4 * $crate::abi::constants::F_STATUS_SIZE.of($abi) as usize;
        $crate::fortran::derived_type!("mpi_f08_types" "Mpi_status" STATUS_BYTES);
        $crate::fortran::derived_type!("mpi_types" "Mpi_status" STATUS_BYTES);
    };
    ($abi:expr, $name:ident = $mpich:ident[$index:literal] or $others:ident) => {
        #[unsafe(no_mangle)]
        static mut $name: *mut i32 = match $abi {
            $crate::Abi::Mpich => (&raw mut $crate::fortran::names::$mpich).cast::<i32>().wrapping_add($index),
            _ => (&raw mut $crate::fortran::names::$others).cast(),
        };
    };
}

/// Makes the calling crate an MPI library. The arguments are those of [`load`].
#[macro_export]
macro_rules! library {
    ($abi:expr, $objects:expr) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static ON_LOAD: extern "C" fn() = {
            extern "C" fn on_load() {
                $crate::load($abi, $objects);
            }
            on_load
        };

        $crate::export_functions!($abi);
        $crate::export_statuses!($abi);
        $crate::alias!($crate::cxx::attach => tutti_cxx_attach);
        $crate::alias!($crate::cxx::set_reduction => tutti_cxx_set_reduction);
        $crate::alias!($crate::cxx::create_errhandler => tutti_cxx_create_errhandler);
    };
}
