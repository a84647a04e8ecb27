//! Starting, ending and asking about the environment.

pub(crate) mod forked;
pub mod implied;
pub mod lifetime;
pub mod memory;
pub mod versions;

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicPtr};
use std::sync::{Arc, Mutex, Once};

use tutti_engine::{Engine, Result, Tag};
use tutti_os::clock;
use tutti_os::sync::lock;

pub(crate) use lifetime::not_running;

use crate::attributes::Value;
use crate::communicators::Communicator;
use crate::entry::{Named, TextOut, Word};
use crate::generated::constants::{ANY_SOURCE, CommKey, MAX_PROCESSOR_NAME, PROC_NULL};
use crate::groups::Group;
use crate::handle::Handle;
use crate::info::{Hints, MEMORY_KINDS};

/// Null, or a box that lives until [`drop_leftovers`]. It is null in a forked child.
static ENGINE: AtomicPtr<Arc<Engine>> = AtomicPtr::new(std::ptr::null_mut());

/// The process's engine, once the world model or a session has started it.
#[inline(always)]
pub fn engine() -> Result<&'static Arc<Engine>> {
    #[cold]
    #[inline(never)]
    fn first_use() -> Result<&'static Arc<Engine>> {
        let instance = tutti_runtime::instance().ok_or_else(|| not_running("this function"))?;
        static FIRST: Once = Once::new();
        FIRST.call_once(|| ENGINE.store(Box::into_raw(Box::new(instance.engine().clone())), Release));
        engine()
    }

    // SAFETY: the box outlives every call, since it is dropped only when the process ends with MPI not in use.
    unsafe { ENGINE.load(Acquire).as_ref() }.map_or_else(first_use, Ok)
}

/// In a debug build, checks on the way out of a call that it leaves no work without a thread to do it.
#[inline(always)]
pub(crate) fn assert_progress() {
    if cfg!(debug_assertions) && !tutti_os::fork::in_child() {
        // SAFETY: as in `engine`.
        unsafe { ENGINE.load(Acquire).as_ref() }.inspect(|engine| engine.assert_progress());
    }
}

/// Drops the engine and the objects that the program did not free. They hold hash tables, which point into the
/// middle of their memory, and valgrind would report those as possibly lost.
pub(crate) fn drop_leftovers() {
    Handle::<Communicator>::all().for_each(Handle::remove);
    Handle::<Group>::all().for_each(Handle::remove);
    if let Some(engine) = NonNull::new(ENGINE.swap(std::ptr::null_mut(), Acquire)) {
        // SAFETY: the pointer owned this box, and no longer does.
        drop(unsafe { Box::from_raw(engine.as_ptr()) });
    }
}

/// The value of an attribute that every communicator has.
pub(crate) fn predefined_attribute(key: CommKey) -> Option<Value> {
    /// C keeps pointers to these, so each key has one place for good.
    static VALUES: Mutex<[Option<Arc<AtomicI64>>; CommKey::ALL.len()]> = Mutex::new([const { None }; _]);

    let instance = tutti_runtime::instance()?;
    let job = instance.job().info();
    let value: Word = match key {
        CommKey::TagUb => Tag::MAX.0.into(),
        CommKey::Io => ANY_SOURCE.get(),
        CommKey::Host => PROC_NULL.get(),
        CommKey::WtimeIsGlobal => 0,
        CommKey::Appnum => instance.job().appnum().into(),
        CommKey::Lastusedcode => crate::errors::codes::last_used().into(),
        CommKey::Ft => instance.engine().tolerates_failures().into(),
        CommKey::UniverseSize => job.universe_size.into(),
    };
    let place = lock(&VALUES)[key.index()].get_or_insert_default().clone();
    place.store(value, Relaxed);
    Some(Value::Integer(place))
}

/// What a program that was started with `arguments` can know of itself, whether or not MPI is running.
pub(crate) fn describe(mut arguments: impl Iterator<Item = String>) -> Hints {
    let mut hints: Hints = arguments.next().map(|command| ("command", command)).into_iter().collect();
    let rest = arguments.collect::<Vec<_>>().join(" ");
    if !rest.is_empty() {
        hints.set("argv", rest);
    }
    hints.set("host", tutti_os::host::name());
    hints.set("arch", std::env::consts::ARCH);
    if let Ok(folder) = std::env::current_dir() {
        hints.set("wdir", folder.display());
    }
    for (key, value) in [MEMORY_KINDS, tutti_runtime::initial_errhandler()] {
        hints.set(key, value);
    }
    hints
}

/// `MPI_Get_processor_name`.
pub fn get_processor_name(name: TextOut) -> Result<usize> {
    let known = tutti_runtime::instance().map(|instance| instance.job().info().host.clone());
    name.write_within(known.unwrap_or_else(tutti_os::host::name), MAX_PROCESSOR_NAME)
}

/// `MPI_Wtime`.
pub fn wtime() -> f64 {
    clock::nanoseconds() as f64 * 1e-9
}

/// `MPI_Wtick`.
pub fn wtick() -> f64 {
    clock::resolution() as f64 * 1e-9
}

/// `MPI_Pcontrol`, which the standard defines to do nothing until a profiler replaces it.
pub fn pcontrol() -> Result<()> {
    Ok(())
}
