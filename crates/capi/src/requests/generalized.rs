//! Generalized requests, which the user's own code completes.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::AcqRel};

use tutti_engine::{Attachment, Engine, RequestId, Result, Status, error};

use crate::abi::Word;
use crate::abi::constants::F_ERROR;
use crate::arguments::{Address, StatusPtr};
use crate::errors::codes::from_callback;
use crate::handle::call_user;
use crate::instance::engine;
use crate::languages::fortran;

const COMPLETED: u8 = 1;
const ABANDONED: u8 = 2;

/// What the library asks of the user's functions.
pub enum Callback {
    /// To fill this status.
    Query(StatusPtr),
    /// To clean up.
    Free,
    /// To cancel the operation, which is complete already or not.
    Cancel(bool),
}

/// The attachment of a generalized request.
pub struct Generalized {
    functions: Box<dyn Fn(Callback) -> c_int + Send + Sync>,
    /// Whichever of `MPI_Grequest_complete` and `MPI_Request_free` comes second ends the request.
    events: AtomicU8,
}

impl Generalized {
    /// Makes a request. `functions` calls the user's, in any language, and returns their error code.
    pub fn start(functions: impl Fn(Callback) -> c_int + Send + Sync + 'static) -> Result<RequestId> {
        let engine = engine()?;
        let request = engine.open_request(0)?;
        let functions = Box::new(move |callback| call_user(|| functions(callback)));
        engine.attach(request, Arc::new(Self { functions, events: AtomicU8::new(0) }))?;
        Ok(request)
    }

    pub(super) fn of(attachment: &Option<Attachment>) -> Option<&Self> {
        attachment.as_ref()?.downcast_ref()
    }

    pub(super) fn query(&self, status: Option<StatusPtr>) -> Result<()> {
        let mut room = [0; StatusPtr::ROOM / 2];
        // SAFETY: `room` outlives this function's uses, and the user's function may not keep the pointer.
        let own = unsafe { StatusPtr::over(&mut room) };
        own.write(Status::EMPTY);
        let code = (self.functions)(Callback::Query(own));
        if let Some(status) = status {
            own.set_error(status.field(F_ERROR));
            status.copy_from(own);
        }
        from_callback(code, "generalized request's query function")
    }

    pub(super) fn free(&self) -> Result<()> {
        from_callback((self.functions)(Callback::Free), "generalized request's free function")
    }

    pub(super) fn cancel(&self, complete: bool) -> Result<()> {
        from_callback((self.functions)(Callback::Cancel(complete)), "generalized request's cancel function")
    }

    /// `MPI_Request_free`. The request lives on until it is complete, since the user has yet to name it.
    pub(super) fn abandon(&self, engine: &Engine, request: RequestId) -> Result<()> {
        match self.events.fetch_or(ABANDONED, AcqRel) {
            COMPLETED => engine.free(request).and_then(|()| self.free()),
            _ => Ok(()),
        }
    }
}

/// `MPI_Grequest_start`.
pub fn grequest_start(
    query_fn: Address,
    free_fn: Address,
    cancel_fn: Address,
    extra_state: Address,
) -> Result<RequestId> {
    type Query = unsafe extern "C-unwind" fn(Word, *mut c_int) -> c_int;
    type Free = unsafe extern "C-unwind" fn(Word) -> c_int;
    type Cancel = unsafe extern "C-unwind" fn(Word, c_int) -> c_int;

    if fortran::claim(cancel_fn).is_some() {
        return Generalized::start(fortran_callbacks([query_fn, free_fn, cancel_fn], extra_state));
    }
    let state = extra_state.0;
    // SAFETY: the user gave functions of these types.
    Generalized::start(move |callback| unsafe {
        match callback {
            Callback::Query(status) => {
                query_fn.function::<Query>().map_or(0, |query| query(state, status.address()))
            }
            Callback::Free => free_fn.function::<Free>().map_or(0, |free| free(state)),
            Callback::Cancel(done) => {
                cancel_fn.function::<Cancel>().map_or(0, |cancel| cancel(state, done.into()))
            }
        }
    })
}

/// `MPI_Grequest_complete`.
pub fn grequest_complete(request: RequestId) -> Result<()> {
    let engine = engine()?;
    let (_, completion) = engine.inspect(request)?;
    let generalized = Generalized::of(&completion.attachment)
        .ok_or_else(|| error!(Request, "request is not a generalized one"))?;
    let before = generalized.events.fetch_or(COMPLETED, AcqRel);
    if before & COMPLETED != 0 {
        return Err(error!(Request, "request is complete already"));
    }
    engine.complete(request, Status::EMPTY.into());
    if before == ABANDONED { engine.free(request).and_then(|()| generalized.free()) } else { Ok(()) }
}

/// The functions of a generalized request from Fortran. `state` is the address of the user's variable.
fn fortran_callbacks(
    [query, free, cancel]: [Address; 3],
    state: Address,
) -> impl Fn(Callback) -> c_int + Send + Sync {
    move |callback| {
        let state = state.pointer().cast();
        match callback {
            Callback::Query(status) => fortran::call(query, [state, status.address().cast()]),
            Callback::Free => fortran::call(free, [state]),
            Callback::Cancel(complete) => fortran::call(cancel, [state, &mut complete.into()]),
        }
    }
}
