//! The life of the world model, from `MPI_Init` to `MPI_Finalize` or `MPI_Abort`.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;

use tutti_engine::{Result, error};
use tutti_os::sync::lock;
use tutti_runtime::World;

use crate::abi::Named;
use crate::abi::constants::ThreadLevel;
use crate::arguments::Arg;
use crate::communicators::Communicator;
use crate::duties::Duty;
use crate::handle::Handle;
use crate::holder::Holder;
use crate::info::Info;
use crate::instance::{FINALIZED, WORLD, not_running};

/// `MPI_COMM_SELF` comes first, since its attributes are deleted before anything else ends.
const COMMUNICATORS: [&str; 2] = ["MPI_COMM_SELF", "MPI_COMM_WORLD"];

/// The level, and the thread that asked for it.
static STARTED: OnceLock<(ThreadLevel, libc::pthread_t)> = OnceLock::new();

impl From<ThreadLevel> for tutti_runtime::ThreadLevel {
    fn from(level: ThreadLevel) -> Self {
        match level {
            ThreadLevel::Single => Self::Single,
            ThreadLevel::Funneled => Self::Funneled,
            ThreadLevel::Serialized => Self::Serialized,
            ThreadLevel::Multiple => Self::Multiple,
        }
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

/// `MPI_Init`.
pub fn init() -> Result<()> {
    init_thread(ThreadLevel::Single).map(drop)
}

/// `MPI_Init_thread`. Every level is provided as asked.
pub fn init_thread(required: ThreadLevel) -> Result<ThreadLevel> {
    let mut slot = lock(&WORLD);
    if STARTED.get().is_some() {
        return Err(error!(
            Other,
            "MPI can be initialized only once, and has been; sessions can start again and again"
        ));
    }
    crate::forked::guard();
    // SAFETY: a program that asks for a level promises to keep to it.
    let world = slot.insert(unsafe { World::init(required.into()) }?);
    Duty::Observe.set(tutti_observer::is_on());
    if world.world.engine().is_threaded() {
        Duty::Hold.set(true);
    }
    for (name, comm) in COMMUNICATORS.into_iter().zip([&world.own, &world.world]) {
        Communicator::define(name, comm.clone());
    }
    if let Some(parent) = world.parent.take() {
        crate::processes::spawn::adopt(parent.clone(), world.finalize_barriers.add(&parent));
    }
    let environment = Handle::<Info>::named("MPI_INFO_ENV")?;
    environment.set("maxprocs", world.world.size());
    environment.set("thread_level", required.name());
    STARTED.get_or_init(|| (required, this_thread()));
    Ok(required)
}

/// `MPI_Finalize`. A forked child has no part in the job to end.
pub fn finalize() -> Result<()> {
    if tutti_os::fork::in_child() {
        return Ok(());
    }
    let [own, world] = COMMUNICATORS.map(Handle::<Communicator>::named);
    let communicators = [own.map_err(|_| not_running("this function"))?, world?];
    for comm in communicators {
        Holder::from(comm).delete_attributes()?;
        comm.buffer.detach()?;
    }
    crate::handle::release_deferred();
    crate::buffers::PROCESS.detach()?;
    let world = lock(&WORLD).take();
    world.ok_or_else(|| not_running("this function"))?.finalize()?;
    FINALIZED.store(true, SeqCst);
    communicators.into_iter().for_each(Handle::remove);
    Ok(())
}

/// Ends the world model, if it runs, without the other ranks, which may never have started it.
pub(super) fn abandon() {
    let world = lock(&WORLD).take();
    if world.is_some() {
        FINALIZED.store(true, SeqCst);
        Handle::<Communicator>::all().filter(|comm| comm.builtin_name().is_some()).for_each(Handle::remove);
    }
}

/// `MPI_Initialized`.
pub fn initialized() -> Result<bool> {
    Ok(STARTED.get().is_some())
}

/// `MPI_Finalized`. In a forked child it is true, so that exit handlers leave MPI alone.
pub fn finalized() -> Result<bool> {
    Ok(FINALIZED.load(SeqCst) || tutti_os::fork::in_child())
}

/// `MPI_Query_thread`.
pub fn query_thread() -> Result<ThreadLevel> {
    Ok(STARTED.get().ok_or_else(|| not_running("this function"))?.0)
}

/// `MPI_Is_thread_main`.
pub fn is_thread_main() -> Result<bool> {
    Ok(STARTED.get().ok_or_else(|| not_running("this function"))?.1 == this_thread())
}

/// `MPI_Abort`. It ends the whole job, whatever the communicator is, even one that is not valid. But where
/// failures are tolerated, a process may end just itself, with a communicator that has no other member.
pub fn abort(comm: Arg, errorcode: i32) -> Result<()> {
    if let Ok(comm) = Handle::<Communicator>::from_word(comm.word(), "")
        && comm.engine().tolerates_failures()
        && comm.size() == 1
        && comm.remote_group().is_none()
    {
        tutti_runtime::fail_alone(errorcode);
    }
    tutti_runtime::abort(errorcode, &format!("MPI_Abort was called with the error code {errorcode}"))
}
