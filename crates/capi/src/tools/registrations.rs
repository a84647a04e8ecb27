//! A tool's callbacks for one kind of event.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use tutti_os::sync::lock;

use super::events::{self, SOURCE};
use super::{Answer, TOOLS, fresh_handle, tools};
use crate::abi::constants::{CallbackSafety, ToolError};
use crate::abi::{Named, Word};
use crate::arguments::Address;
use crate::info::Hints;

type EventFunction = unsafe extern "C-unwind" fn(Word, Word, c_int, Word);
type DroppedFunction = unsafe extern "C-unwind" fn(i64, Word, c_int, c_int, Word);
type FreeFunction = unsafe extern "C-unwind" fn(Word, c_int, Word);

#[derive(Default)]
struct Callbacks {
    /// Each function with its user's data, by what it can bear.
    by_safety: BTreeMap<CallbackSafety, (EventFunction, Word)>,
    on_dropped: Option<DroppedFunction>,
    /// Events for which no function was safe enough, and that the tool has not been told of.
    dropped: i64,
    on_free: Option<(FreeFunction, Word)>,
}

/// What an `MPI_T_event_registration` names. It lives on until every delivery that was under way is over.
pub(super) struct Registration {
    handle: Word,
    event: usize,
    callbacks: Mutex<Callbacks>,
}

/// Events are raised with no lock held, so only other threads restrict a callback.
fn required_safety() -> CallbackSafety {
    let is_threaded = tutti_runtime::instance().is_some_and(|instance| instance.engine().is_threaded());
    if is_threaded { CallbackSafety::ThreadSafe } else { CallbackSafety::None }
}

pub(super) fn listening_to(event: usize) -> Vec<Arc<Registration>> {
    lock(&TOOLS).registrations.values().filter(|it| it.event == event).cloned().collect()
}

impl Registration {
    pub fn deliver(&self, instance: Word) {
        let safety = required_safety();
        let mut callbacks = lock(&self.callbacks);
        let Some((_, &(function, data))) = callbacks.by_safety.range(safety..).next() else {
            callbacks.dropped += i64::from(!callbacks.by_safety.is_empty());
            return;
        };
        drop(callbacks);
        self.report_dropped(safety, data);
        // SAFETY: the tool gave this function for these arguments.
        unsafe { function(instance, self.handle, safety.value() as c_int, data) }
    }

    fn report_dropped(&self, safety: CallbackSafety, data: Word) {
        let mut callbacks = lock(&self.callbacks);
        let Some(function) = callbacks.on_dropped.filter(|_| callbacks.dropped > 0) else { return };
        let count = std::mem::take(&mut callbacks.dropped);
        drop(callbacks);
        // SAFETY: the tool gave this function for these arguments.
        unsafe { function(count, self.handle, SOURCE, safety.value() as c_int, data) }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let on_free = lock(&self.callbacks).on_free;
        if let Some((function, data)) = on_free {
            // SAFETY: the tool gave this function for these arguments.
            unsafe { function(self.handle, required_safety().value() as c_int, data) }
        }
    }
}

fn find(handle: Word) -> Answer<Arc<Registration>> {
    tools()?.registrations.get(&handle).cloned().ok_or(ToolError::InvalidHandle)
}

/// `MPI_T_event_handle_alloc`.
pub fn t_event_handle_alloc(event_index: i32) -> Answer<Word> {
    events::event(event_index)?;
    let handle = fresh_handle();
    let registration = Registration { handle, event: event_index as usize, callbacks: Mutex::default() };
    tools()?.registrations.insert(handle, Arc::new(registration));
    Ok(handle)
}

/// `MPI_T_event_handle_free`.
pub fn t_event_handle_free(registration: Word, user_data: Address, free_cb_function: Address) -> Answer {
    let registration = tools()?.registrations.remove(&registration).ok_or(ToolError::InvalidHandle)?;
    let data = lock(&registration.callbacks).by_safety.values().next().map_or(0, |&(_, data)| data);
    registration.report_dropped(required_safety(), data);
    // SAFETY: the standard gives the function this type.
    let function = unsafe { free_cb_function.function::<FreeFunction>() };
    lock(&registration.callbacks).on_free = function.map(|function| (function, user_data.0));
    Ok(())
}

/// `MPI_T_event_register_callback`. A null function removes the one that was there.
pub fn t_event_register_callback(
    registration: Word,
    cb_safety: CallbackSafety,
    user_data: Address,
    event_cb_function: Address,
) -> Answer {
    let registration = find(registration)?;
    let functions = &mut lock(&registration.callbacks).by_safety;
    // SAFETY: the standard gives the function this type.
    match unsafe { event_cb_function.function::<EventFunction>() } {
        Some(function) => functions.insert(cb_safety, (function, user_data.0)),
        None => functions.remove(&cb_safety),
    };
    Ok(())
}

/// `MPI_T_event_set_dropped_handler`.
pub fn t_event_set_dropped_handler(registration: Word, dropped_cb_function: Address) -> Answer {
    // SAFETY: the standard gives the function this type.
    let function = unsafe { dropped_cb_function.function::<DroppedFunction>() };
    find(registration).map(|registration| lock(&registration.callbacks).on_dropped = function)
}

/// `MPI_T_event_handle_set_info` and `MPI_T_event_callback_set_info`. No hint means anything to an event.
pub fn t_event_set_info(registration: Word) -> Answer {
    find(registration).map(drop)
}

/// `MPI_T_event_handle_get_info` and `MPI_T_event_callback_get_info`, which list the hints that are in use.
pub fn t_event_get_hints(registration: Word) -> Answer<Hints> {
    find(registration).map(|_| Hints::default())
}
