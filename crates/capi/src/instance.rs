//! The process's engine and world model, as every chapter reaches them.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex, Once};

use tutti_engine::{Engine, Error, Result, error};
use tutti_os::sync::lock;
use tutti_runtime::World;

/// The world model, while it runs.
pub(crate) static WORLD: Mutex<Option<World>> = Mutex::new(None);
/// Whether the world model has ended.
pub(crate) static FINALIZED: AtomicBool = AtomicBool::new(false);

/// Null, or a box that lives until [`drop_engine`]. It is null in a forked child.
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

/// Drops this module's reference to the engine, when the process ends with MPI not in use.
pub(crate) fn drop_engine() {
    if let Some(engine) = NonNull::new(ENGINE.swap(std::ptr::null_mut(), Acquire)) {
        // SAFETY: the pointer owned this box, and no longer does.
        drop(unsafe { Box::from_raw(engine.as_ptr()) });
    }
}

/// Keeps a forked child from the engine.
pub(crate) fn hide_engine() {
    ENGINE.store(std::ptr::null_mut(), Relaxed);
}

/// The error of a call in a forked child.
pub(crate) fn forked_error() -> Error {
    error!(Other, "this process was forked from an MPI process, and cannot use MPI until it calls exec")
}

/// The error of using `what` outside the world model's life.
pub(crate) fn not_running(what: &str) -> Error {
    let when = if FINALIZED.load(SeqCst) { "after MPI_Finalize" } else { "before MPI_Init" };
    error!(Other, "{what} cannot be used {when}")
}

/// The finalize barriers of the world model, while it runs.
pub(crate) fn finalize_barriers() -> Option<tutti_runtime::FinalizeBarriers> {
    lock(&WORLD).as_ref().map(|world| world.finalize_barriers.clone())
}
