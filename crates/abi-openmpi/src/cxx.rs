//! What C++ programs import from Open MPI 4's `libmpi_cxx` only because its `mpi.h` has the C++ bindings inline.
//!
//! The C++ library has all of this too. With these, such programs also run where Tutti was built with no C++ compiler.

use std::ffi::c_int;

use tutti_capi::abi::Word;
use tutti_capi::{Abi, Kind, cxx};

/// An object of one of the bindings' classes.
#[repr(C)]
struct Object {
    virtual_functions: usize,
    handle: Word,
}

// These are the user's calls, so they go where a profiler sees them.
unsafe extern "C-unwind" {
    fn MPI_Type_free(datatype: &mut Word) -> c_int;
    fn MPI_Win_free(window: &mut Word) -> c_int;
}

/// `MPI::Datatype::Free`.
extern "C-unwind" fn free_datatype(this: &mut Object) {
    // SAFETY: the argument is a handle's variable.
    unsafe { MPI_Type_free(&mut this.handle) };
}

/// `MPI::Win::Free`.
extern "C-unwind" fn free_window(this: &mut Object) {
    // SAFETY: the argument is a handle's variable.
    unsafe { MPI_Win_free(&mut this.handle) };
}

/// `MPI::Comm::Comm`. The class is abstract, so the caller goes on to set the virtual functions.
extern "C" fn construct_communicator(this: *mut Object) {
    // SAFETY: C++ passes room for the object.
    unsafe { (&raw mut (*this).handle).write(Kind::Comm.null(Abi::OpenMpi)) };
}

/// A user's reduction, which takes its datatype as an object.
type Reduction = unsafe extern "C-unwind" fn(*const u8, *mut u8, c_int, &Object);

/// Calls a reduction. `MPI::Op::Init` makes its operation with this, and then at once calls [`set_reduction`].
unsafe extern "C-unwind" fn reduce(
    input: *const u8,
    inout: *mut u8,
    len: &c_int,
    datatype: &Word,
    user: usize,
) {
    unsafe extern "C" {
        fn dlsym(scope: usize, name: *const std::ffi::c_char) -> usize;
    }
    static TABLE: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        // SAFETY: the name is a C string. The program has this table, since the class is inline.
        let table = unsafe { dlsym(0, c"_ZTVN3MPI8DatatypeE".as_ptr()) };
        table + 2 * size_of::<usize>()
    });
    // SAFETY: the caller passes buffers of `len` items, and the user's function.
    unsafe {
        let user = std::mem::transmute::<usize, Reduction>(user);
        user(input, inout, *len, &Object { virtual_functions: *TABLE, handle: *datatype });
    }
}

extern "C" fn set_reduction(op: Word, user: usize) {
    cxx::redirect_reduction(op, cxx::reduction_adapter().unwrap_or(reduce), user);
}

tutti_capi::alias!(free_datatype => _ZN3MPI8Datatype4FreeEv);
tutti_capi::alias!(free_window => _ZN3MPI3Win4FreeEv);
tutti_capi::alias!(construct_communicator => _ZN3MPI4CommC2Ev);
tutti_capi::alias!(reduce => ompi_mpi_cxx_op_intercept);
tutti_capi::alias!(set_reduction => ompi_op_set_cxx_callback);
