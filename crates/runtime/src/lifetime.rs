//! Who holds the instance, and how the process ends.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};

use tutti_engine::Result;
pub use tutti_observer::ThreadLevel;
use tutti_os::sync::lock;
use tutti_params::{Counted, Reference};
use tutti_pmi::Job;

use crate::instance::failure;
use crate::{Frameworks, Instance, catalogue, stdio};

/// Held while the instance starts, which is why the job, that an abort needs meanwhile, is kept apart.
static INSTANCE: Mutex<Option<Arc<Instance>>> = Mutex::new(None);
static JOB: Mutex<Option<Arc<dyn Job>>> = Mutex::new(None);
static MEMBERSHIP: Counted<Membership> = Counted::new();
static BEFORE_EXIT: OnceLock<fn()> = OnceLock::new();
static AFTER_STOP: OnceLock<fn()> = OnceLock::new();

/// The process's active part in its job, which the first holder opens and the last one closes.
struct Membership {
    instance: Arc<Instance>,
    _frameworks: Reference<'static, Frameworks>,
}

impl Membership {
    fn open(threads: ThreadLevel) -> Result<Self> {
        let (frameworks, mut kept) = (Frameworks::acquire()?, lock(&INSTANCE));
        let known = lock(&JOB).clone();
        let job = known.map_or_else(crate::instance::join, Ok)?;
        *lock(&JOB) = Some(Arc::clone(&job));
        job.set_active(true).map_err(failure)?;
        let instance = kept.clone().map_or_else(|| Instance::start(job, threads).map(Arc::new), Ok)?;
        *kept = Some(Arc::clone(&instance));
        instance
            .engine()
            .set_address_exchange(Box::new(crate::dynamic::AddressBook::new(Arc::downgrade(&instance))));
        instance.crash_watch.set_active(true);
        crate::crash_report::set_active(true);
        Ok(Self { instance, _frameworks: frameworks })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.instance.engine().take_leave(|_| true);
        lock(&self.instance.ports).clear();
        stdio::flush_before_exit();
        crate::crash_report::set_active(false);
        self.instance.crash_watch.set_active(false);
        // A launcher that is gone has no use for the news.
        let _ = self.instance.job().set_active(false);
    }
}

/// One hold on the instance. While there is any, an exit of this process fails the job.
pub struct Runtime(ManuallyDrop<Reference<'static, Membership>>);

impl Runtime {
    /// Takes a hold. The first in a process joins the job, and returns once every rank has.
    ///
    /// # Safety
    /// Below [`ThreadLevel::Multiple`], the holder's calls must never overlap with each other or with those of
    /// another holder that is also below it.
    pub unsafe fn acquire(threads: ThreadLevel) -> Result<Self> {
        if tutti_os::fork::in_child() {
            return Err(failure(
                "this process was forked from an MPI process, and cannot use MPI until it calls exec",
            ));
        }
        let membership = MEMBERSHIP.acquire(|| Membership::open(threads))?;
        tutti_observer::allow_threads(threads);
        if threads == ThreadLevel::Multiple {
            membership.instance.engine().allow_threads();
        }
        Ok(Self(ManuallyDrop::new(membership)))
    }
}

impl Deref for Runtime {
    type Target = Arc<Instance>;

    fn deref(&self) -> &Arc<Instance> {
        &self.0.instance
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if tutti_os::fork::in_child() {
            return;
        }
        let engine = self.engine();
        engine.take_leave(|peer| engine.directory().is_in_other_job(peer));
        // SAFETY: nothing uses the reference after this.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

/// The instance, if it has been started. A forked child has none.
pub fn instance() -> Option<Arc<Instance>> {
    if tutti_os::fork::in_child() {
        return None;
    }
    lock(&INSTANCE).clone()
}

/// Keeps the library in the process despite `dlclose`, so that the next `dlopen` finds it as it was. A process can
/// join its job only once, so a copy that was loaded afresh would be a job of its own.
pub fn stay_loaded() {
    static PINNED: std::sync::Once = std::sync::Once::new();
    PINNED.call_once(|| {
        let mut library = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` fills `library` when it succeeds, and the name in it is a string. With `RTLD_NOLOAD` no
        // code runs. If Tutti is part of the program itself there is nothing to keep, and the call may fail.
        unsafe {
            if libc::dladdr(stay_loaded as *const libc::c_void, library.as_mut_ptr()) != 0 {
                let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
                libc::dlopen(library.assume_init().dli_fname, flags);
            }
        }
    });
}

/// Shows `message`, with this rank and its host, and ends the job with exit status `code`.
pub fn abort(code: i32, message: &str) -> ! {
    let message = format!("{message}{}", crate::copies::note_on_abis());
    stdio::flush_before_exit();
    let job = if tutti_os::fork::in_child() { None } else { lock(&JOB).clone() };
    if let Some(job) = job {
        crate::crash_report::before_abort(&*job);
        job.abort(code, &format!("tutti: rank {} on {}: {message}", job.info().rank, job.info().host));
    }
    eprintln!("tutti: {message}");
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Has `release` called at exit, after the program's own handlers, for a holder that programs need not finalize.
/// The first such function stands.
pub fn before_exit(release: fn()) {
    BEFORE_EXIT.get_or_init(|| release);
}

/// Ends this process alone, as a failure, in a job that goes on without it.
pub fn fail_alone(code: i32) -> ! {
    tutti_observer::flush_all();
    stdio::flush_before_exit();
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Runs at exit, after the program's own handlers, and when the library is unloaded.
extern "C" fn unload() {
    if tutti_os::fork::in_child() {
        return;
    }
    BEFORE_EXIT.get().inspect(|release| release());
    tutti_observer::flush_all();
    // A signal's handler may call `exit` while the instance starts.
    if INSTANCE.try_lock().is_err() {
        return;
    }
    if MEMBERSHIP.is_closed() {
        let stopped = lock(&INSTANCE).take();
        let stopped = stopped.inspect(|instance| instance.stop());
        stopped.and(AFTER_STOP.get()).inspect(|clean_up| clean_up());
        catalogue::forget_registry();
    }
    // While MPI is in use this is an early exit, which under some launchers only the job's client can report.
    let job = lock(&JOB).take();
    job.inspect(|job| job.disconnect());
}

/// Has `clean_up` called when the instance has stopped for good, to drop what still refers to it.
pub fn after_stop(clean_up: fn()) {
    AFTER_STOP.get_or_init(|| clean_up);
}

#[used]
#[unsafe(link_section = ".fini_array")]
static UNLOAD: extern "C" fn() = unload;
