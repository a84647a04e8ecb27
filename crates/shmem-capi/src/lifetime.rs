//! The process's one PE: from `shmem_init` to `shmem_finalize` or the exit, and across a fork.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};
use std::sync::{Arc, Mutex, Once, OnceLock};

use tutti_engine::{Comm, Error, Result, error};
use tutti_os::sync::lock;
use tutti_runtime::{Runtime, ThreadLevel};
use tutti_shmem::{Environment, Pe, Setup, Snapshot};

use crate::call::{Call, Out};
use crate::observe::{self, Action};

/// `SHMEM_VENDOR_STRING`.
const VENDOR: &[u8; 6] = b"Tutti\0";
/// By the value of their constants.
const LEVELS: [ThreadLevel; 4] =
    [ThreadLevel::Single, ThreadLevel::Funneled, ThreadLevel::Serialized, ThreadLevel::Multiple];

struct Running {
    pe: Arc<Pe>,
    /// How many calls of `shmem_finalize` it takes to end it.
    initializations: usize,
    _hold: Runtime,
}

struct State {
    running: Option<Running>,
    /// How often OpenSHMEM has been started.
    starts: usize,
}

static STATE: Mutex<State> = Mutex::new(State { running: None, starts: 0 });
/// The PE of [`STATE`], or null.
static CURRENT: AtomicPtr<Pe> = AtomicPtr::new(ptr::null_mut());
/// The same, but null while calls are watched, so that a call which is not makes only one test.
static UNWATCHED: AtomicPtr<Pe> = AtomicPtr::new(ptr::null_mut());
static LEVEL: AtomicI32 = AtomicI32::new(0);
/// This PE's number and the number of PEs, for which programs ask even after they have finalized.
static PLACE: OnceLock<(c_int, c_int)> = OnceLock::new();
static EXITS_CLEANLY: AtomicBool = AtomicBool::new(false);
static FOLLOWER: OnceLock<fn(Option<bool>)> = OnceLock::new();

/// Has `follower` told when OpenSHMEM starts, with whether that is for several threads at once, and when it ends.
pub fn lead(follower: fn(Option<bool>)) {
    FOLLOWER.get_or_init(|| follower);
}

/// The PE. The standard forbids finalizing during a call, and the result is good for no longer.
#[inline(always)]
pub fn current() -> Option<&'static Pe> {
    // SAFETY: the pointer is cleared before the PE is dropped.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// As [`current`], unless calls are watched.
#[inline(always)]
pub fn unwatched() -> Option<&'static Pe> {
    // SAFETY: as in `current`.
    unsafe { UNWATCHED.load(Acquire).as_ref() }
}

fn set_current(pe: *const Pe) {
    CURRENT.store(pe.cast_mut(), Release);
    UNWATCHED.store(if tutti_observer::is_on() { ptr::null_mut() } else { pe.cast_mut() }, Release);
}

pub fn not_running() -> Error {
    match PLACE.get() {
        None => error!(Other, "it cannot be used before shmem_init"),
        Some(_) if tutti_os::fork::in_child() => {
            error!(Other, "it cannot be used in a process that a PE has forked")
        }
        Some(_) => error!(Other, "it cannot be used after shmem_finalize"),
    }
}

fn start(requested: c_int) -> Result<()> {
    let level = *LEVELS.get(requested as usize).ok_or_else(|| {
        error!(Arg, "requested is {requested}, which is none of the SHMEM_THREAD_ constants")
    })?;
    if tutti_os::fork::in_child() {
        return Err(error!(Other, "a forked process is no part of the job until it calls exec"));
    }
    let mut state = lock(&STATE);
    if let Some(running) = &mut state.running {
        running.initializations += 1;
        return Ok(());
    }
    let environment = Environment::read(&*tutti_runtime::registry()?)?;
    // SAFETY: a program that asks for a level promises to keep to it, in its calls of MPI and OpenSHMEM together.
    let hold = unsafe { Runtime::acquire(level) }?;
    state.starts += 1;
    let job = Arc::clone(hold.job());
    let setup = Setup {
        comm: Comm::world(hold.engine(), &format!("shmem {}", state.starts)),
        heap_size: environment.heap_size,
        threaded: level == ThreadLevel::Multiple,
        notice: Box::new(move |warning| job.notice(warning)),
    };
    // SAFETY: the state has no other PE, and the manual asks that other threads leave the globals alone meanwhile.
    let pe = Arc::new(unsafe { Pe::start(setup) }?);
    introduce(&pe, &environment);
    watch_for_exit();
    PLACE.get_or_init(|| (pe.number() as c_int, pe.count() as c_int));
    LEVEL.store(requested, Relaxed);
    observe::start(&pe);
    set_current(Arc::as_ptr(&pe));
    state.running = Some(Running { pe, initializations: 1, _hold: hold });
    FOLLOWER.get().inspect(|follow| follow(Some(level == ThreadLevel::Multiple)));
    Ok(())
}

/// Prints what the `SHMEM_` variables ask for.
fn introduce(pe: &Pe, environment: &Environment) {
    let mut text = String::new();
    if pe.number() == 0 && (environment.version || environment.info) {
        text += concat!("Tutti ", env!("CARGO_PKG_VERSION"), ", OpenSHMEM 1.5\n");
        text.extend(environment.info.then(|| environment.help()));
    }
    text.extend(environment.debug.then(|| format!("tutti: PE {}: {}\n", pe.number(), pe.describe())));
    eprint!("{text}");
}

fn stop(state: &mut State) -> Result<()> {
    if let Some(running) = &state.running {
        observe::run("shmem_finalize", &running.pe, Action::Finalize, &mut || running.pe.finalize())?;
        FOLLOWER.get().inspect(|follow| follow(None));
        set_current(ptr::null());
        state.running = None;
    }
    Ok(())
}

/// Finalizes a program that exits with status 0 and has not, once its own exit handlers and destructors have run.
/// With any other status it has failed, and waiting for the other PEs would hide that.
fn watch_for_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        EXITS_CLEANLY.store(status == 0, Relaxed);
    }
    fn finalize_if_clean() {
        if let Some(mut state) = STATE.try_lock().ok().filter(|_| EXITS_CLEANLY.load(Relaxed))
            && let Err(error) = stop(&mut state)
        {
            tutti_runtime::abort(1, &format!("shmem_finalize, at exit: {}", error.cause()));
        }
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler stays loaded, as the library does once it has joined a job.
    WATCHING.call_once(|| _ = unsafe { on_exit(note_status, ptr::null_mut()) });
    tutti_runtime::before_exit(finalize_if_clean);
}

/// Registers the handlers of a fork before the program can register its own, so that in a child these run first.
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FOR_FORKS: extern "C" fn() = {
    thread_local! {
        static SNAPSHOT: Cell<Option<Snapshot>> = const { Cell::new(None) };
    }
    extern "C" fn prepare() {
        current().inspect(|pe| SNAPSHOT.set(Some(pe.prepare_fork())));
    }
    fn prepared() -> Option<(&'static Pe, Snapshot)> {
        Some((current()?, SNAPSHOT.take()?))
    }
    extern "C" fn in_parent() {
        // SAFETY: the snapshot was taken for this fork, and is now gone from its place.
        prepared().inspect(|&(pe, snapshot)| unsafe { pe.resume_parent(snapshot) });
    }
    extern "C" fn in_child() {
        const REFUSAL: &str = "tutti: a forked process cannot have a copy of its parent's symmetric memory\n";
        let Some((pe, snapshot)) = prepared() else { return };
        set_current(ptr::null());
        // SAFETY: as in the parent, and no call can find the PE any more.
        unsafe {
            if pe.detach_child(snapshot).is_err() {
                libc::write(libc::STDERR_FILENO, REFUSAL.as_ptr().cast(), REFUSAL.len());
                libc::_exit(1);
            }
        }
    }
    extern "C" fn register() {
        // SAFETY: the handlers take no lock, and glibc forgets them when this library is unloaded.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    }
    register
};

pub extern "C" fn init(call: Call) {
    call.expect(start(ThreadLevel::Serialized as c_int));
}

/// Unlike `shmem_init`, it does not count.
pub extern "C" fn start_pes(_: c_int, call: Call) {
    if current().is_none() {
        init(call);
    }
}

pub extern "C" fn init_thread(requested: c_int, provided: Out<c_int>, call: Call) -> c_int {
    call.expect(start(requested));
    query_thread(provided, call);
    0
}

pub extern "C" fn query_thread(provided: Out<c_int>, call: Call) {
    call.run(|_| provided.set("provided", LEVEL.load(Relaxed)));
}

/// A call too many does nothing, and neither does one in a forked child, whose exit handlers are its parent's.
pub extern "C" fn finalize(call: Call) {
    if current().is_some() {
        let mut state = lock(&STATE);
        match &mut state.running {
            Some(running) if running.initializations > 1 => {
                running.initializations -= 1;
                call.run_as(|| Action::barrier(None), |own| own.barrier_all());
            }
            _ => call.expect(stop(&mut state)),
        }
    }
}

pub extern "C" fn global_exit(status: c_int, call: Call) {
    tutti_runtime::abort(status, &format!("{} was called with the status {status}", call.name()))
}

pub extern "C" fn my_pe(call: Call) -> c_int {
    PLACE.get().unwrap_or_else(|| call.fail_without_pe()).0
}

pub extern "C" fn n_pes(call: Call) -> c_int {
    PLACE.get().unwrap_or_else(|| call.fail_without_pe()).1
}

pub extern "C" fn pe_accessible(pe: c_int, call: Call) -> c_int {
    (0..n_pes(call)).contains(&pe).into()
}

pub extern "C" fn info_get_version(major: Out<c_int>, minor: Out<c_int>, call: Call) {
    call.expect(major.set("major", 1).and_then(|()| minor.set("minor", 5)));
}

pub extern "C" fn info_get_name(name: Out<[u8; VENDOR.len()]>, call: Call) {
    call.expect(name.set("name", *VENDOR));
}

/// `shmem_pcontrol`, which is for a profiler to replace, and the calls that managed caches, which are coherent.
pub extern "C" fn no_effect() {}
