//! The tool information interface. It needs no running instance, so it works before `MPI_Init` and after the end.

pub mod categories;
pub mod control;
pub mod events;
pub mod performance;
pub mod registrations;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use tutti_engine::{Class, Error};
use tutti_os::sync::lock;
use tutti_params::{Reference, Registry};
use tutti_runtime::Frameworks;

use crate::abi::Word;
use crate::abi::constants::{ThreadLevel, ToolError};
use crate::arguments::Address;
use crate::datatypes::Type;
use crate::handle::Handle;

/// The result of a call of the tool interface.
pub type Answer<T = ()> = Result<T, ToolError>;

impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        if error.class() == Class::NoMem { Self::Memory } else { Self::Invalid }
    }
}

/// The null handle of every kind, in every ABI.
const NULL: Word = 0;

/// What exists from the first `MPI_T_init_thread` to the last `MPI_T_finalize`, by handle.
struct Tools {
    /// One for each call of `MPI_T_init_thread` that has not been undone.
    initializations: Vec<Reference<'static, Frameworks>>,
    /// The index of each control variable.
    controls: BTreeMap<Word, usize>,
    sessions: BTreeMap<Word, performance::Session>,
    registrations: BTreeMap<Word, Arc<registrations::Registration>>,
}

impl Tools {
    const fn new() -> Self {
        Self {
            initializations: Vec::new(),
            controls: BTreeMap::new(),
            sessions: BTreeMap::new(),
            registrations: BTreeMap::new(),
        }
    }
}

static TOOLS: Mutex<Tools> = Mutex::new(Tools::new());

fn tools() -> Answer<MutexGuard<'static, Tools>> {
    Some(lock(&TOOLS)).filter(|tools| !tools.initializations.is_empty()).ok_or(ToolError::NotInitialized)
}

fn require_initialized() -> Answer {
    tools().map(drop)
}

fn registry() -> Answer<Arc<Registry>> {
    require_initialized()?;
    Ok(tutti_runtime::registry()?)
}

/// A handle that has never been used, so that one which was freed or is of another kind is noticed.
fn fresh_handle() -> Word {
    static NEXT: AtomicI64 = AtomicI64::new(1 << 16);
    NEXT.fetch_add(1, Relaxed)
}

fn item<T>(items: impl IntoIterator<Item = T>, index: i32) -> Answer<T> {
    usize::try_from(index).ok().and_then(|index| items.into_iter().nth(index)).ok_or(ToolError::InvalidIndex)
}

fn datatype(name: &str) -> Answer<Handle<Type>> {
    Ok(Handle::named(name)?)
}

fn non_null<T>(buffer: Address) -> Answer<*mut T> {
    Some(buffer.pointer().cast::<T>()).filter(|pointer| !pointer.is_null()).ok_or(ToolError::Invalid)
}

/// Writes a value of the type that the variable was said to have.
fn store<T>(buffer: Address, value: T) -> Answer {
    // SAFETY: the caller in C promises room for the variable's type.
    non_null::<T>(buffer).map(|pointer| unsafe { pointer.write_unaligned(value) })
}

/// Reads an integer of the type that the variable was said to have.
fn load<T: Copy>(buffer: Address) -> Answer<T> {
    // SAFETY: the caller in C promises a value of the variable's type.
    non_null::<T>(buffer).map(|pointer| unsafe { pointer.read_unaligned() })
}

/// `MPI_T_init_thread`. Every level is provided as asked.
pub fn t_init_thread(required: ThreadLevel) -> Answer<ThreadLevel> {
    // There is no error handler here to tell of a bad setting, but `MPI_Init` will.
    let frameworks = Frameworks::acquire().map_err(|_| ToolError::CannotInit)?;
    lock(&TOOLS).initializations.push(frameworks);
    Ok(required)
}

/// `MPI_T_finalize`.
pub fn t_finalize() -> Answer {
    let mut tools = tools()?;
    tools.initializations.pop();
    if tools.initializations.is_empty() {
        *tools = Tools::new();
    }
    Ok(())
}
