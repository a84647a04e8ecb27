//! Finds the error handler that hears of a failed call.

use std::ffi::c_int;
use std::sync::Arc;

use tutti_engine::Error;
use tutti_os::sync::lock;

use crate::abi::{Abi, Kind, Word};
use crate::arguments::{Passing, Shape};
use crate::call::{Blame, Call};
use crate::communicators::Communicator;
use crate::errors::{self, Errhandler, codes, handlers};
use crate::handle::Handle;
use crate::holder::{Handler, Holder};
use crate::tools::events;
use crate::{forked, objects};

impl Call {
    /// The kind of object that it makes.
    fn made(&self) -> Option<Kind> {
        self.params.iter().find_map(|param| match (param.shape, param.passing) {
            (Shape::Handle(kind), Passing::Out) => Some(kind),
            _ => None,
        })
    }

    #[cold]
    #[inline(never)]
    pub(super) fn fail(&self, blamed: Word, error: Error) -> c_int {
        if tutti_os::fork::in_child() {
            return forked::refuse(self.name);
        }
        let label = match self.blame {
            Blame::Nobody => None,
            Blame::Files => Some(Holder::file_defaults().label()),
            Blame::Argument(index) => match self.params[index].shape {
                Shape::Handle(Kind::Errhandler) => {
                    let id = Kind::Errhandler.id(blamed).unwrap_or(0);
                    let _hold = objects::hold(Kind::Errhandler, id);
                    match Handle::<Errhandler>::from_word(blamed, "") {
                        Ok(handler) => {
                            let kind = self.made().unwrap_or(Kind::Comm);
                            return raise_without_object(&handler, kind, self.name, &error);
                        }
                        Err(_) => None,
                    }
                }
                Shape::Handle(kind) => {
                    // An object that was freed during the call still has a handler, but a stale handle has none.
                    let is_stale =
                        error.class() == kind.class() && objects::holder(kind, blamed, "").is_err();
                    let defaults = (kind == Kind::File).then(|| Holder::file_defaults().label());
                    kind.id(blamed).filter(|_| !is_stale).map(|id| Holder::label_of(kind, id)).or(defaults)
                }
                Shape::Int | Shape::Wide => None,
            },
        };
        raise_on(label, self.name, &error)
    }
}

/// The kind, handle and handler of the object that has `label`, or last had it.
fn recipient(label: u32) -> Option<(Kind, Word, Arc<Handler>)> {
    let (kind, id) = Holder::parse_label(label)?;
    let (word, _hold) = (kind.word(id, Abi::current()), objects::hold(kind, id));
    let handler = match objects::holder(kind, word, "") {
        Ok(holder) => handlers::of(holder),
        Err(_) => Holder::former_handler(label)?.unwrap_or_else(|| handlers::initial(kind)),
    };
    Some((kind, word, handler))
}

/// Tells the right handler that `call` has failed, and returns the code for C.
pub fn raise(holder: Option<Holder>, call: &str, error: &Error) -> c_int {
    raise_on(holder.map(Holder::label), call, error)
}

/// [`raise`] for the object that has `label`.
fn raise_on(label: Option<u32>, call: &str, error: &Error) -> c_int {
    let code = codes::record(call, error);
    let found = errors::take_blame().into_iter().chain(label).find_map(recipient);
    let (kind, word, handler) = (found.or_else(|| recipient(default_holder()?.label())))
        .unwrap_or_else(|| (Kind::Comm, Kind::Comm.null(Abi::current()), handlers::initial(Kind::Comm)));
    events::error_raised(code);
    handler.handle(kind, word, code, &format!("{call}: {error}"))
}

/// [`raise`] for a call that was to make the object of `kind` which `errhandler` is for.
fn raise_without_object(errhandler: &Errhandler, kind: Kind, call: &str, error: &Error) -> c_int {
    let code = codes::record(call, error);
    let handler = Arc::clone(&errhandler.handler);
    events::error_raised(code);
    handler.handle(kind, kind.null(Abi::current()), code, &format!("{call}: {error}"))
}

/// Errors of no object go to `MPI_COMM_SELF`. Before MPI 4.0 they went to `MPI_COMM_WORLD`, so they still do
/// in a program that has left the former alone.
fn default_holder() -> Option<Holder> {
    let named = |name| Handle::<Communicator>::named(name).ok();
    let own = named("MPI_COMM_SELF").filter(|comm| lock(&comm.common.handler).is_some());
    own.or_else(|| named("MPI_COMM_WORLD")).map(Holder::from)
}
