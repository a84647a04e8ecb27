//! An `LD_AUDIT` module that answers every request for an MPI library with Tutti's.
//!
//! `LD_LIBRARY_PATH` alone loses silently to a binary's `DT_RPATH`, and to a script that resets it. The loader
//! asks this module before it looks anywhere. Where the presence of an audit module would itself change a program,
//! the module restarts the process. It may then be preloaded instead, only to restore the environment.
//!
//! An audit module lives in a namespace of its own, where a C library would be a second copy in every process.
//! So this one has none: `cargo xtask install` builds it with `panic = "abort"` and `-nostdlib`. Built any
//! other way it is an ordinary library, for its tests.

#![cfg_attr(panic = "abort", no_std)]

#[cfg(panic = "abort")]
mod builtins;
mod environment;
mod file;
mod loaded;
mod modules;
mod names;
mod object;
mod restart;
mod search;
mod static_tls;
mod system;

use core::cell::UnsafeCell;
use core::ffi::{c_char, c_int, c_long, c_uint};

use tutti_layout::{Abi, Restart, UP_TO_LIBRARIES};

use environment::Environment;
use loaded::Loaded;
use names::Request;
use object::Object;
use search::Found;
use static_tls::StaticTls;
use system::{PathBuffer, c_string};

/// The call of `la_objsearch` that carries the name as the program gave it.
const LA_SER_ORIG: c_uint = 1;

/// The call of `la_activity` that ends a change to the list of objects.
const LA_ACT_CONSISTENT: c_uint = 0;

/// The namespace of the program, and of all that it does not load with `dlmopen`.
const LM_ID_BASE: c_long = 0;

/// The newest version of the audit interface, that of glibc 2.35.
const LAV_CURRENT: c_uint = 2;

/// Variables of which a launcher sets at least one.
const LAUNCHERS_VARIABLES: [&str; 3] = ["PMI_RANK", "PMIX_RANK", "SLURM_STEP_ID"];

struct State {
    /// With a slash at its end. Empty if it is not known.
    swap_folder: PathBuffer,
    /// `LD_LIBRARY_PATH` as the loader read it.
    library_path: &'static [u8],
    /// The latest answer to the loader.
    answer: PathBuffer,
    loaded: Loaded,
    /// Until the libraries that the program starts with are all loaded.
    start: Option<Start>,
}

struct Start {
    environment: Environment,
    was_restarted: bool,
    /// Whether the loader is older than glibc 2.35, whose reserve of static TLS may be fixed, and which calls a
    /// program's own `malloc` too early when it is audited.
    is_loader_old: bool,
    static_tls: StaticTls,
}

struct LoaderLocked(UnsafeCell<State>);

// SAFETY: only the loader calls this module: before any thread exists, and later under its own lock.
unsafe impl Sync for LoaderLocked {}

static STATE: LoaderLocked = LoaderLocked(UnsafeCell::new(State {
    swap_folder: PathBuffer::EMPTY,
    library_path: &[],
    answer: PathBuffer::EMPTY,
    loaded: Loaded::NONE,
    start: None,
}));

#[cfg(panic = "abort")]
#[unsafe(link_section = ".init_array")]
#[used]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char, *mut *mut c_char) = start;

/// The module's constructor, which finds the libraries and looks at what program this is.
///
/// # Safety
/// The arguments are those that glibc gives to a constructor at start-up.
pub unsafe extern "C" fn start(count: c_int, arguments: *const *const c_char, environment: *mut *mut c_char) {
    // SAFETY: see `LoaderLocked`; the rest is the caller's promise.
    let (state, environment) = unsafe { (&mut *STATE.0.get(), Environment::new(environment)) };
    let was_restarted = environment.restore();
    let Some(entry) = environment.own_audit_entry() else { return };
    state.swap_folder.set(&[names::split_path(entry).0]);
    state.library_path = environment.get("LD_LIBRARY_PATH").unwrap_or_default();
    // Under `ldd` nothing runs, and an `exec` would leave valgrind.
    let preloaded = environment.get("LD_PRELOAD").unwrap_or_default();
    if environment.get("LD_TRACE_LOADED_OBJECTS").is_some() || names::has_valgrinds_library(preloaded) {
        return;
    }
    state.start =
        Some(Start { environment, was_restarted, is_loader_old: false, static_tls: StaticTls::NONE });

    // SAFETY: there are `count` C strings.
    let mut words = (0..count as usize).map(|index| unsafe { c_string(arguments.add(index).read()) });
    // SAFETY: the process is starting.
    let restart = |reason| unsafe { restart::restart(reason, state.swap_folder.bytes(), environment) };
    let program = words.next().unwrap_or_default();
    let is_valgrind = names::is_valgrind(program) && !was_restarted;
    if is_valgrind {
        restart(Restart::Valgrind);
    } else if names::is_named(program, "env")
        && words.any(Restart::empties_environment)
        && LAUNCHERS_VARIABLES.iter().any(|name| environment.get(name).is_some())
    {
        restart(Restart::EmptyEnvironment);
    }
    if is_valgrind || names::changes_root(program) {
        environment.erase_own_audit_entry();
    }
}

/// Agrees on the interface's version. It never declines, because that crashes glibc before 2.30.
///
/// # Safety
/// Only the loader may call this.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
pub unsafe extern "C" fn la_version(version: c_uint) -> c_uint {
    // SAFETY: see `LoaderLocked`.
    if let Some(start) = unsafe { &mut (*STATE.0.get()).start } {
        start.is_loader_old = version < LAV_CURRENT;
    }
    version.min(LAV_CURRENT)
}

/// Gives the path to load in place of `name`, or null to refuse it. An object's cookie is its `link_map`.
///
/// # Safety
/// Only the loader may call this.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
pub unsafe extern "C" fn la_objsearch(name: *const c_char, asker: &&Object, stage: c_uint) -> *const c_char {
    // SAFETY: see `LoaderLocked`; and the loader passes a C string.
    let (state, asked) = unsafe { (&mut *STATE.0.get(), c_string(name)) };
    let is_in_swap_folder = search::is_swap_folder(names::split_path(asked).0);
    if state.swap_folder.bytes().is_empty() || !(stage == LA_SER_ORIG || is_in_swap_folder) {
        return name;
    }
    let request = names::classify(asked);
    if request == Request::Other {
        return name;
    }
    if names::is_vendors_tool(state.answer.set_to_program().bytes()) {
        // A file that does not exist lets the search go on. Null would leave a stale `errno`, which can end it.
        return if is_in_swap_folder { c"".as_ptr() } else { name };
    }
    let abi = match request {
        _ if stage != LA_SER_ORIG => return name,
        Request::Library(abi) => abi,
        Request::Internal(abi) if state.loaded.has(abi) => abi,
        Request::Internal(_) | Request::Other => return name,
        Request::Plain => match state.identify_plain(asked, asker) {
            Found::Abi(abi) => abi,
            Found::Unknown => return state.answer.as_ptr(),
        },
    };
    if modules::refuses(asker, asked) {
        return core::ptr::null();
    }
    state.loaded.note_request(abi, asker, asked);
    let library = abi.library_for(names::split_path(asked).1);
    state.answer.set(&[state.swap_folder.bytes(), UP_TO_LIBRARIES.as_bytes(), library.as_bytes()]).as_ptr()
}

impl State {
    /// What `libmpi.so`, or a path that ends so, stands for. The file's path is left in `answer`.
    fn identify_plain(&mut self, asked: &[u8], asker: &Object) -> Found {
        let (loaded, folder) = (self.loaded.first.map(Found::Abi), names::split_path(asked).0);
        let found = if folder.is_empty() || search::is_swap_folder(folder) {
            loaded.or_else(|| search::find(asker, self.library_path, &mut self.answer))
        } else {
            search::identify(self.answer.set(&[asked])).or(loaded)
        };
        found.unwrap_or(Found::Abi(Abi::ALL[0]))
    }
}

/// Hears of an object that has been mapped, and is not yet relocated.
///
/// # Safety
/// Only the loader may call this.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
pub unsafe extern "C" fn la_objopen(object: &Object, namespace: c_long, _cookie: *mut usize) -> c_uint {
    // SAFETY: see `LoaderLocked`.
    let state = unsafe { &mut *STATE.0.get() };
    if namespace == LM_ID_BASE {
        state.loaded.add(object);
    }
    if let Some(start) = &mut state.start
        && let Some(reason) = start.static_tls.add(object)
        && !(start.was_restarted && reason == Restart::StaticTls)
    {
        let reason = if start.is_loader_old { Restart::WithoutAudit } else { reason };
        // SAFETY: the process is starting.
        unsafe { restart::restart(reason, state.swap_folder.bytes(), start.environment) };
        state.start = None;
    }
    // None of its symbols' bindings is to be audited.
    0
}

/// Hears of an object that is about to be unmapped.
///
/// # Safety
/// Only the loader may call this.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
pub unsafe extern "C" fn la_objclose(object: &*const Object) -> c_uint {
    // SAFETY: see `LoaderLocked`.
    unsafe { &mut *STATE.0.get() }.loaded.remove(*object);
    0
}

/// Hears that the list of objects is changing, or has changed.
///
/// # Safety
/// Only the loader may call this.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
pub unsafe extern "C" fn la_activity(_cookie: *mut usize, activity: c_uint) {
    if activity == LA_ACT_CONSISTENT {
        // SAFETY: see `LoaderLocked`.
        let state = unsafe { &mut *STATE.0.get() };
        state.start = None;
        state.loaded.warn_of_second();
    }
}
