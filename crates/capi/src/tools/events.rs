//! The kinds of event, their one source, and the instance that a callback reads. None is on a message's path.

use std::cell::Cell;

use super::{Answer, NULL, datatype, fresh_handle, item, registrations, require_initialized, store};
use tutti_engine::Comm;
use tutti_os::clock::nanoseconds;

use crate::abi::Word;
use crate::abi::constants::{Bind, SourceOrder, ToolError, Verbosity};
use crate::arguments::{Address, Ptr, TextOut};
use crate::datatypes::Type;
use crate::handle::Handle;
use crate::info::Hints;

/// A kind of event. Its elements are all `int`s.
pub(super) struct Event {
    pub name: &'static str,
    help: &'static str,
    elements: usize,
}

/// The most elements that an event has.
const ELEMENTS: usize = 3;

pub(super) const EVENTS: [Event; 3] = [
    Event {
        name: "mpi_comm_created",
        help: "A call has made a communicator. The elements are this process's rank, the size, and the size of \
               the remote group or 0.",
        elements: 3,
    },
    Event {
        name: "mpi_comm_freed",
        help: "A communicator is about to be freed. The elements are those of `mpi_comm_created`.",
        elements: 3,
    },
    Event {
        name: "mpi_error_raised",
        help: "A call has failed, and its error handler is about to hear of it. The element is the error code.",
        elements: 1,
    },
];

/// The index of the one source.
pub(super) const SOURCE: i32 = 0;

#[derive(Clone, Copy)]
struct Instance {
    handle: Word,
    values: [i32; ELEMENTS],
    elements: usize,
    timestamp: i64,
}

thread_local! {
    /// The instance whose callback this thread is in.
    static CURRENT: Cell<Option<Instance>> = const { Cell::new(None) };
}

/// No lock may be held.
fn raise(event: usize, values: [i32; ELEMENTS]) {
    let listeners = registrations::listening_to(event);
    if listeners.is_empty() {
        return;
    }
    let (handle, elements) = (fresh_handle(), EVENTS[event].elements);
    let outer = CURRENT.replace(Some(Instance { handle, values, elements, timestamp: nanoseconds() }));
    crate::handle::call_user(|| listeners.iter().for_each(|registration| registration.deliver(handle)));
    CURRENT.set(outer);
}

fn shape(comm: &Comm) -> [i32; ELEMENTS] {
    [comm.rank().index(), comm.size(), comm.remote_group().map_or(0, |it| it.size())].map(|it| it as i32)
}

pub(crate) fn comm_created(comm: &Comm) {
    raise(0, shape(comm));
}

pub(crate) fn comm_freed(comm: &Comm) {
    raise(1, shape(comm));
}

pub(crate) fn error_raised(code: i32) {
    raise(2, [code, 0, 0]);
}

pub(super) fn event(index: i32) -> Answer<&'static Event> {
    require_initialized()?;
    item(&EVENTS, index)
}

fn instance(handle: Word) -> Answer<Instance> {
    require_initialized()?;
    CURRENT.get().filter(|instance| instance.handle == handle).ok_or(ToolError::InvalidHandle)
}

fn require_source(index: i32) -> Answer {
    require_initialized().and(item([SOURCE], index)).map(drop)
}

/// `MPI_T_event_get_num`.
pub fn t_event_get_num() -> Answer<usize> {
    require_initialized().map(|()| EVENTS.len())
}

/// `MPI_T_event_get_index`.
pub fn t_event_get_index(name: String) -> Answer<usize> {
    require_initialized()?;
    EVENTS.iter().position(|event| event.name == name).ok_or(ToolError::InvalidName)
}

/// `MPI_T_event_get_info`.
pub fn t_event_get_info(
    event_index: i32,
    name: TextOut,
    name_len: Ptr<usize>,
    datatypes: Ptr<Handle<Type>>,
    displacements: Ptr<usize>,
    num_elements: Ptr<usize>,
    desc: TextOut,
    desc_len: Ptr<usize>,
) -> Answer<(Verbosity, Word, Hints, Bind)> {
    let event = event(event_index)?;
    name.write_sized(event.name, name_len)?;
    desc.write_sized(event.help, desc_len)?;
    if !num_elements.is_null() {
        let room = if datatypes.is_null() && displacements.is_null() { 0 } else { num_elements.get()? };
        let written = 0..room.min(event.elements);
        if !datatypes.is_null() {
            datatypes.write(std::iter::repeat_n(datatype("MPI_INT")?, written.len()))?;
        }
        if !displacements.is_null() {
            displacements.write(written.map(|index| index * size_of::<i32>()))?;
        }
        num_elements.set(event.elements)?;
    }
    Ok((Verbosity::UserBasic, NULL, Hints::default(), Bind::NoObject))
}

/// `MPI_T_event_read`.
pub fn t_event_read(event_instance: Word, element_index: i32, buffer: Address) -> Answer {
    let Instance { values, elements, .. } = instance(event_instance)?;
    store(buffer, *item(&values[..elements], element_index)?)
}

/// `MPI_T_event_copy`.
pub fn t_event_copy(event_instance: Word, buffer: Address) -> Answer {
    let Instance { values, elements, .. } = instance(event_instance)?;
    let places = (buffer.0..).step_by(size_of::<i32>()).map(Address);
    places.zip(&values[..elements]).try_for_each(|(place, &value)| store(place, value))
}

/// `MPI_T_event_get_timestamp`.
pub fn t_event_get_timestamp(event_instance: Word) -> Answer<i64> {
    Ok(instance(event_instance)?.timestamp)
}

/// `MPI_T_event_get_source`.
pub fn t_event_get_source(event_instance: Word) -> Answer<i32> {
    instance(event_instance).map(|_| SOURCE)
}

/// `MPI_T_source_get_num`.
pub fn t_source_get_num() -> Answer<usize> {
    require_initialized().map(|()| 1)
}

/// `MPI_T_source_get_info`. Threads may deliver their events in another order than they were stamped in.
pub fn t_source_get_info(
    source_index: i32,
    name: TextOut,
    name_len: Ptr<usize>,
    desc: TextOut,
    desc_len: Ptr<usize>,
) -> Answer<(SourceOrder, i64, i64, Hints)> {
    require_source(source_index)?;
    name.write_sized("calls", name_len)?;
    desc.write_sized("The program's MPI calls, timed by the clock of MPI_Wtime.", desc_len)?;
    Ok((SourceOrder::Unordered, 1_000_000_000, i64::MAX, Hints::default()))
}

/// `MPI_T_source_get_timestamp`.
pub fn t_source_get_timestamp(source_index: i32) -> Answer<i64> {
    require_source(source_index).map(|()| nanoseconds())
}
