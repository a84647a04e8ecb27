//! What the library of the C++ bindings, if it is loaded, does for the C interface.

use std::ffi::c_int;
use std::sync::OnceLock;

use crate::abi::Word;

/// The name in C of `MPI::ERRORS_THROW_EXCEPTIONS`.
pub(crate) const THROWING_HANDLER: &str = "MPIR_ERRORS_THROW_EXCEPTIONS";

/// Takes an error's code, and whether its handler is the one that throws.
type OnError = unsafe extern "C-unwind" fn(c_int, bool);
/// Takes the arguments of a reduction in C, and then the user's function.
pub type ReductionAdapter = unsafe extern "C-unwind" fn(*const u8, *mut u8, &c_int, &Word, usize);

static LIBRARY: OnceLock<(OnError, ReductionAdapter)> = OnceLock::new();

/// `tutti_cxx_attach`, which the C++ library calls when it is loaded. It is never unloaded.
pub extern "C" fn attach(on_error: OnError, adapter: ReductionAdapter) {
    LIBRARY.get_or_init(|| (on_error, adapter));
    tutti_os::stack::note_bindings(on_error as usize);
}

/// Tells the C++ library, if there is one, of an error that does not end the job. It may throw.
pub(crate) fn report_error(code: c_int, throws: bool) {
    if let Some((on_error, _)) = LIBRARY.get() {
        // SAFETY: the library gave a function of this type, and error handlers run with no lock held.
        unsafe { on_error(code, throws) }
    }
}

/// The C++ library's way to call a reduction, if it is loaded.
pub fn reduction_adapter() -> Option<ReductionAdapter> {
    LIBRARY.get().map(|library| library.1)
}
