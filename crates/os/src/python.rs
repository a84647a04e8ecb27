//! Where a thread is in its Python code, by the routine that Python's own `faulthandler` uses. That routine takes no
//! lock and allocates nothing, and a thread that runs it on itself finds its frames at rest. Not every Python exports it.

use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};

/// How many frames are kept.
const FRAMES: usize = 3;

/// The means to record the Python frames of one thread.
pub struct Traceback {
    this_thread: unsafe extern "C" fn() -> *mut c_void,
    dump: unsafe extern "C" fn(c_int, *mut c_void),
    file: File,
}

impl Traceback {
    /// There is none unless the process runs a Python that has the routine.
    pub fn prepare() -> Option<Self> {
        // SAFETY: the names are strings, and the error of a failed search is cleared, so that the program does not find
        // it. Python declares the three functions so, and allows the first on any thread.
        let (this_thread, dump) = unsafe {
            let find = |name: &CStr| {
                let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
                libc::dlerror();
                (!found.is_null()).then_some(found)
            };
            let is_running = std::mem::transmute::<*mut c_void, unsafe extern "C" fn() -> c_int>(find(
                c"Py_IsInitialized",
            )?);
            (is_running() != 0).then_some(())?;
            (
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn() -> *mut c_void>(find(
                    c"PyGILState_GetThisThreadState",
                )?),
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn(c_int, *mut c_void)>(find(
                    c"_Py_DumpTraceback",
                )?),
            )
        };
        // Under a limit on files, a write could raise SIGXFSZ.
        crate::limits::Limit::FileSize.get().is_none_or(|most| most >= 1 << 20).then_some(())?;
        Some(Self { this_thread, dump, file: memfd_create("tutti-python", MemfdFlags::CLOEXEC).ok()?.into() })
    }

    /// Records the calling thread's frames. A signal's handler may call this.
    pub fn record(&self) {
        // SAFETY: both are safe in a handler and without the interpreter's lock, and the state is this thread's own.
        unsafe {
            let state = (self.this_thread)();
            if !state.is_null() {
                (self.dump)(self.file.as_raw_fd(), state);
            }
        }
    }

    /// What was recorded, from the innermost frame, each as `function at file:line`.
    pub fn places(&self) -> Vec<String> {
        let (mut file, mut text) = (&self.file, String::new());
        // What cannot be read is as if there were no frames.
        let _ = file.rewind().and_then(|()| file.read_to_string(&mut text));
        text.lines().filter_map(place).take(FRAMES).collect()
    }
}

fn place(line: &str) -> Option<String> {
    let (path, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(" in ")?;
    Some(format!("{function} at {}:{number}", path.rsplit('/').next()?))
}

/// The Python frames of the calling thread, as [`Traceback::places`] gives them.
pub fn places() -> Vec<String> {
    Traceback::prepare().inspect(Traceback::record).map(|traceback| traceback.places()).unwrap_or_default()
}
