//! The process's part in the job: joining, which threads may enter the engine, and leaving at exit.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::sync::{Arc, Mutex, Once, OnceLock};

use tutti_engine::{Engine, Result, error};
use tutti_os::sync::lock;
use tutti_runtime::{FinalizeBarriers, Runtime, ThreadLevel, World};

use crate::observe::{self, Form};
use crate::{Comm, InterComm, nonblocking};

static WORLD: OnceLock<Result<Comm>> = OnceLock::new();
static ENGINE: OnceLock<Arc<Engine>> = OnceLock::new();
static BARRIERS: OnceLock<FinalizeBarriers> = OnceLock::new();
static PARENT: Mutex<Option<InterComm>> = Mutex::new(None);
/// Each ends a hold on the instance.
static AT_EXIT: Mutex<Vec<Release>> = Mutex::new(Vec::new());

type Release = Box<dyn FnOnce() -> Result<()> + Send>;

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

/// Gives the communicator to the ranks that [spawned](Comm::spawn) this job, if any did. Only the first call does, so
/// that the caller may drop or disconnect it. It calls [`init`].
pub fn parent() -> Result<Option<InterComm>> {
    init().map(|_| lock(&PARENT).take())
}

/// Ends the whole job with the exit status `code`, and shows `reason`.
pub fn abort(code: i32, reason: &str) -> ! {
    tutti_runtime::abort(code, reason)
}

fn init_at(threads: ThreadLevel) -> Result<&'static Comm> {
    WORLD.get_or_init(|| join(threads)).as_ref().map_err(Clone::clone)
}

fn join(threads: ThreadLevel) -> Result<Comm> {
    #[cfg(feature = "c")]
    if tutti_capi::is_loaded() {
        let (world, parent) = crate::c::join(threads)?;
        *lock(&PARENT) = parent;
        return Ok(world);
    }
    // SAFETY: the engine is reached only through `engine` and `Guarded`, which lift the bias for a second thread.
    let mut hold = unsafe { World::init(threads) }?;
    prepare(&hold.runtime)?;
    let world = Comm::new(Arc::clone(&hold.world));
    *lock(&PARENT) = hold.parent.take().map(|parent| InterComm::new(Comm::tied(parent)));
    at_exit(move || finalizing(|| hold.finalize()));
    Ok(world)
}

/// Admits this thread, which has just taken the hold `runtime`. The first hold also arranges for the process's exit.
pub fn prepare(runtime: &Runtime) -> Result<()> {
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    note_admitted();
    ENGINE.get_or_init(|| Arc::clone(runtime.engine())).clear_scratch();
    BARRIERS.get_or_init(|| FinalizeBarriers::new(runtime.engine()));
    let register = || {
        end_job_if_a_helper_panics();
        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(leave, std::ptr::null_mut()) == 0 }
    };
    REGISTERED
        .get_or_init(register)
        .then_some(())
        .ok_or_else(|| error!(NoMem, "cannot register an exit handler"))
}

/// Has `release` called if the process exits with status 0.
pub fn at_exit(release: impl FnOnce() -> Result<()> + Send + 'static) {
    lock(&AT_EXIT).push(Box::new(release));
}

/// Runs `work`, which is `MPI_Finalize`.
pub fn finalizing(work: impl FnOnce() -> Result<()>) -> Result<()> {
    observe::watch(("exit", Form::Blocking), |call| call.finalize(false), work, |call, ()| call.conclude())
}

/// Whom the process waits for at exit, besides the ranks of the world.
pub fn finalize_barriers() -> &'static FinalizeBarriers {
    BARRIERS.wait()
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
    let releases = std::mem::take(&mut *lock(&AT_EXIT));
    let release_all = |()| {
        finalize_barriers().wait_all();
        releases.into_iter().try_for_each(|release| release())
    };
    if let Err(error) = nonblocking::finish().and_then(release_all) {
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

/// Whether the process has a world or a session.
pub fn has_joined() -> bool {
    BARRIERS.get().is_some()
}

/// The instance, for this thread, as [`engine`] gives its engine.
pub fn instance() -> Result<Arc<tutti_runtime::Instance>> {
    admit();
    tutti_runtime::instance().ok_or_else(|| error!(Other, "this process has no part in a job"))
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
