//! Error classes and handlers.

pub mod codes;
pub mod handlers;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::panic::PanicHookInfo;
use std::sync::{Arc, Mutex};

use tutti_engine::{Class, Error};
use tutti_os::sync::lock;

pub use handlers::{Errhandler, Handler};

use crate::communicators::Communicator;
use crate::entry::Word;
use crate::handle::{Handle, Hold};
use crate::holder::Holder;
use crate::{Abi, Kind};

thread_local! {
    /// The label of the object that the error of this thread's call belongs to.
    static BLAMED: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The handlers that freed objects had, by label, for the calls and requests that outlive a handle. Labels are used
/// again, so there are few more of these than there have been objects at one time.
static FORMER_HANDLERS: Mutex<BTreeMap<u32, Option<Arc<Handler>>>> = Mutex::new(BTreeMap::new());

/// Sends the error that this call is about to return to the handler of the object that has `label`. A call on a
/// request or a message needs this, because no argument names the object.
pub fn blame_label(label: u32) {
    BLAMED.set(Some(label));
}

/// Remembers the handler of an object whose handle is about to be freed, if it is of a kind that has one.
pub(crate) fn keep_handler(kind: Kind, word: Word) {
    if matches!(kind, Kind::Comm | Kind::Win | Kind::File | Kind::Session)
        && let Ok(holder) = Holder::from_word(kind, word, "")
    {
        let handler = lock(&holder.common.handler).clone();
        lock(&FORMER_HANDLERS).insert(holder.label(), handler);
    }
}

/// The kind, handle and handler of the object that has `label`, or last had it.
fn recipient(label: u32) -> Option<(Kind, Word, Arc<Handler>)> {
    let (kind, id) = Holder::parse_label(label)?;
    let (word, _hold) = (kind.word(id, Abi::current()), Hold::on(kind, id));
    let handler = match Holder::from_word(kind, word, "") {
        Ok(holder) => handlers::of(holder),
        Err(_) => lock(&FORMER_HANDLERS).get(&label)?.clone().unwrap_or_else(|| handlers::initial(kind)),
    };
    Some((kind, word, handler))
}

/// Tells the right handler that `call` has failed, and returns the code for C.
pub fn raise(holder: Option<Holder>, call: &str, error: &Error) -> c_int {
    raise_on(holder.map(Holder::label), call, error)
}

/// [`raise`] for the object that has `label`.
pub(crate) fn raise_on(label: Option<u32>, call: &str, error: &Error) -> c_int {
    let code = codes::record(call, error);
    let found = BLAMED.take().into_iter().chain(label).find_map(recipient);
    let (kind, word, handler) = (found.or_else(|| recipient(default_holder()?.label())))
        .unwrap_or_else(|| (Kind::Comm, Kind::Comm.null(Abi::current()), handlers::initial(Kind::Comm)));
    crate::tools::events::error_raised(code);
    handler.handle(kind, word, code, &format!("{call}: {error}"))
}

/// [`raise`] for a call that was to make the object of `kind` which `errhandler` is for.
pub fn raise_without_object(errhandler: &Errhandler, kind: Kind, call: &str, error: &Error) -> c_int {
    let code = codes::record(call, error);
    let handler = Arc::clone(&errhandler.handler);
    crate::tools::events::error_raised(code);
    handler.handle(kind, kind.null(Abi::current()), code, &format!("{call}: {error}"))
}

/// Errors of no object go to `MPI_COMM_SELF`. Before MPI 4.0 they went to `MPI_COMM_WORLD`, so they still do
/// in a program that has left the former alone.
fn default_holder() -> Option<Holder> {
    let named = |name| Handle::<Communicator>::named(name).ok();
    let own = named("MPI_COMM_SELF").filter(|comm| lock(&comm.common.handler).is_some());
    own.or_else(|| named("MPI_COMM_WORLD")).map(Holder::from)
}

/// Ends the job with a report. The peers of a rank that carried on after a panic would hang.
pub(crate) fn report_panic(panic: &PanicHookInfo) {
    let trace = std::backtrace::Backtrace::force_capture();
    let report = format!("internal error, which is a bug in Tutti: {panic}\n{trace}");
    tutti_runtime::abort(codes::of_class(Class::Intern), &report)
}
