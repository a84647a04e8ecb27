//! Error classes and handlers.

pub mod codes;
pub mod handlers;

use std::cell::Cell;
use std::panic::PanicHookInfo;

use tutti_engine::Class;

pub use handlers::Errhandler;

thread_local! {
    /// The label of the object that the error of this thread's call belongs to.
    static BLAMED: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Sends the error that this call is about to return to the handler of the object that has `label`. A call on a
/// request or a message needs this, because no argument names the object.
pub fn blame_label(label: u32) {
    BLAMED.set(Some(label));
}

/// What [`blame_label`] was last given on this thread. It answers once.
pub(crate) fn take_blame() -> Option<u32> {
    BLAMED.take()
}

/// Ends the job with a report. The peers of a rank that carried on after a panic would hang.
pub(crate) fn report_panic(panic: &PanicHookInfo) {
    let trace = std::backtrace::Backtrace::force_capture();
    let report = format!("internal error, which is a bug in Tutti: {panic}\n{trace}");
    tutti_runtime::abort(codes::of_class(Class::Intern), &report)
}
