//! Performance variables: the lengths of the engine's queues, and what each transport has sent.

use std::collections::BTreeMap;

use tutti_engine::{Statistics, Traffic};
use tutti_params::Kind;

use super::{Answer, NULL, datatype, fresh_handle, item, load, require_initialized, store, tools};
use crate::abi::Word;
use crate::abi::constants::{Bind, PvarClass, T_PVAR_ALL_HANDLES, ToolError, Verbosity};
use crate::arguments::{Address, Ptr, TextOut};
use crate::datatypes::Type;
use crate::handle::Handle;

type Level = fn(&Statistics) -> usize;

const LEVELS: [(&str, &str, Level); 5] = [
    ("pml_posted_receives", "Receives that wait for a message.", |now| now.posted),
    ("pml_unexpected_messages", "Messages that wait for a receive.", |now| now.unexpected),
    ("pml_unexpected_bytes", "The memory that messages take while they wait.", |now| now.unexpected_bytes),
    ("pml_pending_sends", "Sends that are not complete.", |now| now.sends),
    ("pml_requests", "Requests of any kind, the library's own included.", |now| now.requests),
];

/// One performance variable.
#[derive(Clone, Copy)]
pub(super) enum Variable {
    /// A row of [`LEVELS`]. It is always running, and cannot be written.
    Level(usize),
    /// The messages sent over the transport of this name.
    Messages(&'static str),
    /// Their bytes.
    Bytes(&'static str),
}

impl Variable {
    pub fn all() -> impl Iterator<Item = Self> {
        let transports = match tutti_transport::BTL.spec().kind {
            Kind::Components(components) => components,
            _ => &[],
        };
        let traffic = transports.iter().flat_map(|it| [Self::Messages(it.name), Self::Bytes(it.name)]);
        (0..LEVELS.len()).map(Self::Level).chain(traffic)
    }

    pub fn name(self) -> String {
        match self {
            Self::Level(row) => LEVELS[row].0.into(),
            Self::Messages(transport) => format!("btl_{transport}_messages_sent"),
            Self::Bytes(transport) => format!("btl_{transport}_bytes_sent"),
        }
    }

    fn help(self) -> String {
        match self {
            Self::Level(row) => LEVELS[row].1.into(),
            Self::Messages(transport) => {
                format!("Messages sent over `{transport}`, the library's own included.")
            }
            Self::Bytes(transport) => format!("The length of all messages sent over `{transport}`."),
        }
    }

    fn class(self) -> PvarClass {
        match self {
            Self::Level(_) => PvarClass::Level,
            Self::Messages(_) => PvarClass::Counter,
            Self::Bytes(_) => PvarClass::Aggregate,
        }
    }

    fn is_level(self) -> bool {
        matches!(self, Self::Level(_))
    }

    fn measure(self, now: &Statistics) -> u64 {
        let sent = |transport, part: fn(&Traffic) -> u64| {
            now.sent.iter().filter(|(_, over, _)| *over == transport).map(|(.., sent)| part(sent)).sum()
        };
        match self {
            Self::Level(row) => LEVELS[row].2(now) as u64,
            Self::Messages(transport) => sent(transport, |sent| sent.messages),
            Self::Bytes(transport) => sent(transport, |sent| sent.bytes),
        }
    }
}

/// The engine's figures. A tool's thread may ask even while another that has the engine to itself is running.
fn statistics() -> Statistics {
    let Some(instance) = tutti_runtime::instance() else { return Statistics::default() };
    let engine = instance.engine();
    if engine.is_threaded() {
        return engine.statistics();
    }
    loop {
        match engine.visit(|| engine.statistics()) {
            Some(statistics) => return statistics,
            None => std::thread::yield_now(),
        }
    }
}

/// What a handle has counted.
pub(super) struct Meter {
    variable: Variable,
    /// The count up to the latest start, stop or write.
    settled: u64,
    /// What the variable measured then, if it has been running since.
    since: Option<u64>,
}

impl Meter {
    fn value(&self, now: &Statistics) -> u64 {
        self.settled
            .wrapping_add(self.since.map_or(0, |since| self.variable.measure(now).wrapping_sub(since)))
    }

    fn set(&mut self, now: &Statistics, value: u64, running: bool) {
        (self.settled, self.since) = (value, running.then(|| self.variable.measure(now)));
    }

    fn write(&mut self, now: &Statistics, value: u64) {
        self.set(now, value, self.since.is_some());
    }
}

/// The meters of an `MPI_T_pvar_session`, by handle.
pub(super) type Session = BTreeMap<Word, Meter>;

fn with_session<T>(session: Word, act: impl FnOnce(&mut Session, &Statistics) -> Answer<T>) -> Answer<T> {
    let now = statistics();
    act(tools()?.sessions.get_mut(&session).ok_or(ToolError::InvalidSession)?, &now)
}

/// Acts on one meter. If there is a `refusal`, that is the error for a level.
fn with_meter(
    (session, handle): (Word, Word),
    refusal: Option<ToolError>,
    act: impl FnOnce(&mut Meter, &Statistics) -> Answer,
) -> Answer {
    with_session(session, |meters, now| {
        let meter = meters.get_mut(&handle).ok_or(ToolError::InvalidHandle)?;
        refusal.filter(|_| meter.variable.is_level()).map_or_else(|| act(meter, now), Err)
    })
}

/// As [`with_meter`], where the handle may be `MPI_T_PVAR_ALL_HANDLES`, which leaves levels out.
fn with_meters(
    (session, handle): (Word, Word),
    refusal: ToolError,
    act: fn(&mut Meter, &Statistics),
) -> Answer {
    if handle != T_PVAR_ALL_HANDLES.get() {
        return with_meter((session, handle), Some(refusal), |meter, now| {
            act(meter, now);
            Ok(())
        });
    }
    with_session(session, |meters, now| {
        meters.values_mut().filter(|meter| !meter.variable.is_level()).for_each(|meter| act(meter, now));
        Ok(())
    })
}

fn variable(index: i32) -> Answer<Variable> {
    require_initialized()?;
    item(Variable::all(), index)
}

/// `MPI_T_pvar_get_num`.
pub fn t_pvar_get_num() -> Answer<usize> {
    require_initialized().map(|()| Variable::all().count())
}

/// `MPI_T_pvar_get_index`.
pub fn t_pvar_get_index(name: String, var_class: PvarClass) -> Answer<usize> {
    require_initialized()?;
    Variable::all().position(|it| it.name() == name && it.class() == var_class).ok_or(ToolError::InvalidName)
}

/// The verbosity, class, type, enumeration and binding, and whether it is read-only, continuous and atomic.
type Properties = (Verbosity, PvarClass, Handle<Type>, Word, Bind, bool, bool, bool);

/// `MPI_T_pvar_get_info`.
pub fn t_pvar_get_info(
    pvar_index: i32,
    name: TextOut,
    name_len: Ptr<usize>,
    desc: TextOut,
    desc_len: Ptr<usize>,
) -> Answer<Properties> {
    let variable = variable(pvar_index)?;
    name.write_sized(&variable.name(), name_len)?;
    desc.write_sized(&variable.help(), desc_len)?;
    let (level, c_type) = (variable.is_level(), datatype("MPI_UNSIGNED_LONG_LONG")?);
    Ok((Verbosity::UserBasic, variable.class(), c_type, NULL, Bind::NoObject, level, level, !level))
}

/// `MPI_T_pvar_session_create`.
pub fn t_pvar_session_create() -> Answer<Word> {
    let handle = fresh_handle();
    tools()?.sessions.insert(handle, Session::new());
    Ok(handle)
}

/// `MPI_T_pvar_session_free`.
pub fn t_pvar_session_free(session: Ptr<Word>) -> Answer {
    tools()?.sessions.remove(&session.get()?).ok_or(ToolError::InvalidSession)?;
    Ok(session.set(NULL)?)
}

/// `MPI_T_pvar_handle_alloc`.
pub fn t_pvar_handle_alloc(session: Word, pvar_index: i32) -> Answer<(Word, usize)> {
    let (variable, handle) = (variable(pvar_index)?, fresh_handle());
    let meter = Meter { variable, settled: 0, since: variable.is_level().then_some(0) };
    tools()?.sessions.get_mut(&session).ok_or(ToolError::InvalidSession)?.insert(handle, meter);
    Ok((handle, 1))
}

/// `MPI_T_pvar_handle_free`.
pub fn t_pvar_handle_free(session: Word, handle: Ptr<Word>) -> Answer {
    with_session(session, |meters, _| meters.remove(&handle.get()?).ok_or(ToolError::InvalidHandle))?;
    Ok(handle.set(NULL)?)
}

/// `MPI_T_pvar_start`.
pub fn t_pvar_start(session: Word, handle: Word) -> Answer {
    with_meters((session, handle), ToolError::PvarNoStartstop, |it, now| it.set(now, it.value(now), true))
}

/// `MPI_T_pvar_stop`.
pub fn t_pvar_stop(session: Word, handle: Word) -> Answer {
    with_meters((session, handle), ToolError::PvarNoStartstop, |it, now| it.set(now, it.value(now), false))
}

/// `MPI_T_pvar_reset`.
pub fn t_pvar_reset(session: Word, handle: Word) -> Answer {
    with_meters((session, handle), ToolError::PvarNoWrite, |meter, now| meter.write(now, 0))
}

/// `MPI_T_pvar_read`.
pub fn t_pvar_read(session: Word, handle: Word, buf: Address) -> Answer {
    with_meter((session, handle), None, |meter, now| store(buf, meter.value(now)))
}

/// `MPI_T_pvar_write`.
pub fn t_pvar_write(session: Word, handle: Word, buf: Address) -> Answer {
    with_meter((session, handle), Some(ToolError::PvarNoWrite), |meter, now| {
        load(buf).map(|value| meter.write(now, value))
    })
}

/// `MPI_T_pvar_readreset`.
pub fn t_pvar_readreset(session: Word, handle: Word, buf: Address) -> Answer {
    with_meter((session, handle), Some(ToolError::PvarNoWrite), |meter, now| {
        store(buf, meter.value(now)).map(|()| meter.write(now, 0))
    })
}
