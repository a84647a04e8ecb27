//! How a library starts, and the macros with which it exports the entry points.
//!
//! An exported symbol is a single jump. It needs no signature, costs the compiler next to nothing, and
//! lets `MPI_` and `PMPI_` share their code without either calling the other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::abi::{Abi, Kind, Word};

#[rustfmt::skip]
#[path = "generated/open_mpi_objects.rs"]
mod open_mpi_objects;

static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// Runs when the library is loaded. `objects` has the predefined handles that are addresses.
pub fn load(abi: Abi, objects: &[(Kind, &[Word])]) {
    abi.select(objects);
    crate::observe::INTERFACE_HOOKS.install();
    tutti_runtime::after_stop(crate::environment::drop_leftovers);
    tutti_fortran::serve(crate::fortran::bindings::serve);
    IS_LOADED.store(true, Relaxed);
}

/// Whether the entry points have been exported. A Rust program may link this crate without them.
pub fn is_loaded() -> bool {
    IS_LOADED.load(Relaxed)
}

/// Makes a panic end the job with a report.
pub extern "C" fn report_panics() {
    std::panic::set_hook(Box::new(crate::errors::report_panic));
}

/// A binary copies each predefined object that it uses, so the sizes have to be Open MPI's.
pub const fn size_of_open_mpi_object(kind: Kind) -> usize {
    match kind {
        Kind::Group | Kind::Info | Kind::Message | Kind::Request => 256,
        Kind::Comm | Kind::Datatype | Kind::Win | Kind::Session => 512,
        Kind::Errhandler => 1024,
        Kind::File => 1536,
        Kind::Op => 2048,
    }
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

/// Exports what every ABI has. The arguments are those of [`load`].
#[macro_export]
macro_rules! interface {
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

/// Exports the C interface with the ABI of MPICH, which Intel MPI, MVAPICH and Cray's MPI share.
#[macro_export]
macro_rules! mpich_interface {
    () => {
        $crate::interface!($crate::Abi::Mpich, &[]);
        $crate::alias!($crate::callbacks::duplicate => MPIR_Dup_fn);

        #[unsafe(no_mangle)]
        static MPI_UNWEIGHTED: i64 = $crate::abi::constants::UNWEIGHTED.of($crate::Abi::Mpich);
        #[unsafe(no_mangle)]
        static MPI_WEIGHTS_EMPTY: i64 = $crate::abi::constants::WEIGHTS_EMPTY.of($crate::Abi::Mpich);
        #[unsafe(no_mangle)]
        static MPI_T_PVAR_ALL_HANDLES: i64 = $crate::abi::constants::T_PVAR_ALL_HANDLES.of($crate::Abi::Mpich);
    };
}

/// Exports it with the ABI that MPI 5.0 defines.
#[macro_export]
macro_rules! standard_interface {
    () => {
        $crate::interface!($crate::Abi::Standard, &[]);
    };
}

/// Exports it with the ABI of Open MPI 4 and 5. Only the addresses of the predefined objects matter, and the loader
/// settles those.
#[macro_export]
macro_rules! open_mpi_interface {
    () => {
        $crate::with_open_mpi_objects!(open_mpi_interface);
    };
    ($($kind:ident [$($name:ident)*])+) => {
        $($(
            #[unsafe(no_mangle)]
            #[allow(non_upper_case_globals)]
            static mut $name: [u64; $crate::size_of_open_mpi_object($crate::Kind::$kind) / 8] = [0; _];
        )*)*

        $crate::interface!($crate::Abi::OpenMpi, &[$(($crate::Kind::$kind, &[$(&raw const $name as i64),*])),*]);
        $crate::alias!($crate::callbacks::duplicate =>
            OMPI_C_MPI_DUP_FN OMPI_C_MPI_COMM_DUP_FN OMPI_C_MPI_TYPE_DUP_FN OMPI_C_MPI_WIN_DUP_FN);
        $crate::alias!($crate::callbacks::copy_nothing =>
            OMPI_C_MPI_NULL_COPY_FN OMPI_C_MPI_COMM_NULL_COPY_FN OMPI_C_MPI_TYPE_NULL_COPY_FN OMPI_C_MPI_WIN_NULL_COPY_FN);
        $crate::alias!($crate::callbacks::delete_nothing =>
            OMPI_C_MPI_NULL_DELETE_FN OMPI_C_MPI_COMM_NULL_DELETE_FN OMPI_C_MPI_TYPE_NULL_DELETE_FN
            OMPI_C_MPI_WIN_NULL_DELETE_FN);
    };
}

/// Gives a shared library what a Rust program decides for itself: its allocator, and what a panic does.
#[macro_export]
macro_rules! shared_library {
    () => {
        #[global_allocator]
        static ALLOCATOR: $crate::Allocator = $crate::Allocator;

        #[used]
        #[unsafe(link_section = ".init_array")]
        static REPORT_PANICS: extern "C" fn() = $crate::report_panics;
    };
}
