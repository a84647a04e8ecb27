//! The process's part in the job: joining, which threads may enter the engine, and leaving at exit.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::sync::{Arc, Mutex, Once, OnceLock};

use tutti_engine::{Engine, Result, error};
use tutti_os::sync::lock;
use tutti_runtime::{ThreadLevel, World};

use crate::observe::{self, Form};
use crate::{Comm, nonblocking};

static WORLD: OnceLock<Result<Comm>> = OnceLock::new();
static ENGINE: OnceLock<Arc<Engine>> = OnceLock::new();
static HOLD: Mutex<Option<World>> = Mutex::new(None);

thread_local! {
    /// Whether this thread may use the engine.
    static ADMITTED: Cell<bool> = const { Cell::new(false) };
    /// It stands in for `ADMITTED` while calls are watched.
    static IS_KNOWN: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Joins the job, and gives the communicator of all its ranks. Later calls give the same one.
///
/// There is nothing to call at the end. A process that exits with status 0 waits for the other ranks, as
/// `MPI_Finalize` does. Any other status, such as that of an error or a panic in `main`, ends the job.
///
/// Any thread may make calls. The engine's lock is nearly free until a second thread does.
pub fn init() -> Result<&'static Comm> {
    init_at(ThreadLevel::Serialized)
}

/// As [`init`], for programs whose threads communicate at the same time. It is quicker for them, because threads
/// on different communicators then seldom share a lock. Rank 0's first call decides for the job.
pub fn init_for_threads() -> Result<&'static Comm> {
    init_at(ThreadLevel::Multiple)
}

/// Ends the whole job with the exit status `code`, and shows `reason`.
pub fn abort(code: i32, reason: &str) -> ! {
    tutti_runtime::abort(code, reason)
}

fn init_at(threads: ThreadLevel) -> Result<&'static Comm> {
    WORLD.get_or_init(|| join(threads)).as_ref().map_err(Clone::clone)
}

fn join(threads: ThreadLevel) -> Result<Comm> {
    // SAFETY: the engine is reached only through `engine` and `Guarded`, which lift the bias for a second thread.
    let hold = unsafe { World::init(threads) }?;
    note_admitted();
    ENGINE.get_or_init(|| Arc::clone(hold.runtime.engine())).clear_scratch();
    let world = Comm::new(Arc::clone(&hold.world));
    *lock(&HOLD) = Some(hold);
    end_job_if_a_helper_panics();
    // SAFETY: the handler ignores its argument.
    match unsafe { on_exit(leave, std::ptr::null_mut()) } {
        0 => Ok(world),
        _ => Err(error!(NoMem, "cannot register an exit handler")),
    }
}

/// Nothing would notice that one of Tutti's own threads had died, and the job would hang.
fn end_job_if_a_helper_panics() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name().is_some_and(|name| name.starts_with("tutti-")) {
            abort(1, "one of Tutti's threads panicked");
        }
    }));
}

/// A rank that has failed must not wait for the others, which may be waiting for its messages.
extern "C" fn leave(status: c_int, _: *mut c_void) {
    if status != 0 || tutti_os::fork::in_child() {
        return;
    }
    admit();
    let hold = lock(&HOLD).take();
    let finalize = || {
        let work = || hold.map_or(Ok(()), World::finalize);
        observe::watch(
            ("exit", Form::Blocking),
            |call| call.finalize(false),
            work,
            |call, ()| call.conclude(),
        )
    };
    if let Err(error) = nonblocking::finish().and_then(|()| finalize()) {
        abort(1, &format!("at exit: {error}"));
    }
}

/// Lets this thread use the engine, whose locks are biased to the first thread until another comes here.
#[inline(always)]
fn admit() {
    #[cold]
    fn admit_another() {
        static SHARED: Once = Once::new();
        if !IS_KNOWN.get() {
            SHARED.call_once(|| ENGINE.wait().allow_threads());
            note_admitted();
        }
    }

    if !ADMITTED.get() {
        admit_another();
    }
}

/// The engine, for this thread. Only what has come from [`init`] may ask.
#[inline]
pub fn engine() -> &'static Engine {
    admit();
    ENGINE.wait()
}

/// Something that enters the engine. Any thread may have it, but a reference that it gives must stay on one.
pub struct Guarded<T>(T);

impl<T> Guarded<T> {
    pub fn new(inner: T) -> Self {
        Self(inner)
    }
}

impl<T> Deref for Guarded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        admit();
        &self.0
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        admit();
    }
}

fn note_admitted() {
    IS_KNOWN.set(true);
    ADMITTED.set(!tutti_observer::is_on());
}

/// Whether this thread may use the engine with no more ado: it has before, and its calls are not watched.
#[inline(always)]
pub fn is_admitted() -> bool {
    ADMITTED.get()
}

/// Whether `comm` is that of all ranks.
pub fn is_world(comm: &tutti_engine::Comm) -> bool {
    WORLD
        .get()
        .and_then(|world| world.as_ref().ok())
        .is_some_and(|world| world.inner.context() == comm.context())
}
