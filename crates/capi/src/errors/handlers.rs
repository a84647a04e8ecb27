//! Error handlers, for every kind of object that has one.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use tutti_engine::{Result, error};
use tutti_os::sync::lock;

use super::codes;
use crate::abi::{Kind, Word};
use crate::arguments::{Address, Ptr};
use crate::handle::{Handle, object};
use crate::holder::{Callback, Handler, Holder};
use crate::languages::cxx;

/// What an `MPI_Errhandler` names.
pub struct Errhandler {
    pub(crate) handler: Arc<Handler>,
}

object!(Errhandler, Errhandler, Errhandler::builtin);

impl Errhandler {
    fn builtin(name: &str) -> Result<Self> {
        let builtin = Kind::Errhandler.builtins().iter().find(|builtin| builtin.name == name);
        let name = builtin.ok_or_else(|| error!(Errhandler, "{name} is no error handler"))?.name;
        Ok(Self { handler: Arc::new(Handler::Predefined(name)) })
    }

    /// Makes a handler for objects of `kind`.
    pub fn create(kind: Kind, callback: Callback) -> Result<Handle<Self>> {
        Arc::new(Handler::User { kind, callback, handle: Mutex::new(None) }).reference()
    }

    /// Fails unless objects of `kind` can have this handler.
    pub fn require_for(&self, kind: Kind) -> Result<()> {
        match *self.handler {
            Handler::User { kind: own, .. } if own != kind => {
                Err(error!(Arg, "errhandler was made for a {}, not for a {}", own.noun(), kind.noun()))
            }
            _ => Ok(()),
        }
    }
}

impl Handler {
    /// A handle that the user has to free. All references to one handler are the same handle.
    fn reference(self: &Arc<Self>) -> Result<Handle<Errhandler>> {
        match &**self {
            Self::Predefined(name) => Handle::named(name),
            Self::User { handle, .. } => {
                let mut state = lock(handle);
                let (live, references) = state.map_or((None, 0), |(id, count)| (Handle::find(id), count));
                let handle = live.unwrap_or_else(|| Handle::new(Errhandler { handler: self.clone() }));
                *state = Some((handle.id(), references + 1));
                Ok(handle)
            }
        }
    }

    /// Acts on an error of the object `word`, and gives the code that the call is to return. No lock may be held.
    pub(crate) fn handle(&self, kind: Kind, word: Word, mut code: c_int, report: &str) -> c_int {
        match self {
            Self::Predefined("MPI_ERRORS_RETURN") => cxx::report_error(code, false),
            Self::Predefined(cxx::THROWING_HANDLER) => cxx::report_error(code, true),
            Self::User { callback, kind: own, .. } if *own == kind => {
                callback(word, &mut code);
                cxx::report_error(code, false);
            }
            _ => tutti_runtime::abort(codes::error_class(code).unwrap_or(code), report),
        }
        code
    }
}

/// The handler of objects of `kind` until another is set. That of communicators is also in force outside MPI.
pub(crate) fn initial(kind: Kind) -> Arc<Handler> {
    Arc::new(Handler::Predefined(match (kind, tutti_runtime::initial_errhandler().1) {
        (Kind::File, _) | (Kind::Comm, "mpi_errors_return") => "MPI_ERRORS_RETURN",
        (Kind::Comm, "mpi_errors_abort") => "MPI_ERRORS_ABORT",
        _ => "MPI_ERRORS_ARE_FATAL",
    }))
}

/// The handler of an object.
pub(crate) fn of(holder: Holder) -> Arc<Handler> {
    lock(&holder.common.handler).clone().unwrap_or_else(|| initial(holder.kind))
}

/// `MPI_Comm_create_errhandler` and its kin.
pub fn create_errhandler(kind: Kind, errhandler_fn: Address) -> Result<Handle<Errhandler>> {
    type Function = unsafe extern "C-unwind" fn(*mut Word, *mut c_int, ...);
    // SAFETY: the handlers of all four kinds have this type. A handle that is an `int` is the low half of a word.
    let function = unsafe { errhandler_fn.function::<Function>() };
    let function = function.ok_or_else(|| error!(Arg, "the handler function is a null pointer"))?;
    let shown = crate::languages::fortran::handles_for(errhandler_fn, kind);
    // SAFETY: both pointers are valid during the call. Vendors pass a message and a null after them.
    let callback =
        move |word, code: &mut c_int| unsafe { function(&mut shown(word), code, c"".as_ptr(), 0_usize) };
    Errhandler::create(kind, Box::new(callback))
}

/// `MPI_Comm_set_errhandler` and its kin.
pub fn set_errhandler(object: Holder, errhandler: &Errhandler) -> Result<()> {
    errhandler.require_for(object.kind)?;
    *lock(&object.common.handler) = Some(errhandler.handler.clone());
    Ok(())
}

/// `MPI_Comm_get_errhandler` and its kin.
pub fn get_errhandler(object: Holder) -> Result<Handle<Errhandler>> {
    of(object).reference()
}

/// `MPI_Comm_call_errhandler` and its kin.
pub fn call_errhandler(object: Holder, errorcode: i32) -> Result<()> {
    let meaning = String::from_utf8_lossy(&codes::describe(errorcode).unwrap_or_default()).into_owned();
    let report = format!("the program raised the error {errorcode} on a {}: {meaning}", object.kind.noun());
    of(object).handle(object.kind, object.word, errorcode, &report);
    Ok(())
}

/// `MPI_Errhandler_free`.
pub fn errhandler_free(errhandler: Ptr<Handle<Errhandler>>) -> Result<()> {
    let handler = errhandler.get()?.handler.clone();
    if let Handler::User { handle, .. } = &*handler {
        let mut state = lock(handle);
        *state = state.and_then(|(id, references)| (references > 1).then(|| (id, references - 1)));
        if state.is_none() {
            return errhandler.free();
        }
    }
    errhandler.clear()
}
