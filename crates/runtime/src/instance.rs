//! Starting and stopping the instance: joining the job, and putting the engine together.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use tutti_engine::{Comm, Engine, Error, Result, Setup, error};
use tutti_os::fence::{self, Reach};
use tutti_os::reactor::Reactor;
use tutti_os::sync::lock;
use tutti_pmi::Job;
use tutti_pmi::native::{Event, Events};
use tutti_transport::sm::{MAX_SHARDS, MEMORY_LABEL};
use tutti_transport::{Directory, Identity, Member};

use crate::crash_watch::CrashWatch;
use crate::failures::FailureNews;
use crate::progress_thread::ProgressThread;
use crate::responder::Responder;
use crate::transports::Transports;
use crate::{ThreadLevel, stdio};

/// Under this key rank 0 says how many shards the job's ranks have, whether they may well use GPUs, and whether
/// large nodes use inboxes.
const SHARDS_KEY: &str = "shards";

/// What a process has once it has joined its job.
pub struct Instance {
    engine: Arc<Engine>,
    job: Arc<dyn Job>,
    own: Arc<Comm>,
    reactor: Arc<Reactor>,
    pub(crate) failure_news: Arc<FailureNews>,
    pub(crate) crash_watch: CrashWatch,
    pub(crate) transports: Transports,
    pub(crate) ports: crate::dynamic::Ports,
    progress_thread: Mutex<Option<ProgressThread>>,
}

pub(crate) fn failure(cause: impl std::fmt::Display) -> Error {
    error!(Other, "{cause}")
}

/// Two copies of the library would each take this process's place in the job, and mix up each other's handles.
fn refuse_second_copy() -> Result<()> {
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    if mappings.contains(&format!("/memfd:{MEMORY_LABEL} ")) {
        return Err(failure(
            "another copy of Tutti is running in this process: its parts were built for different MPI ABIs, or \
             one is in Rust. Build them all with one MPI, and give a Rust program `tutti_mpi::c_interface!`",
        ));
    }
    Ok(())
}

/// Ends the job because a peer cannot be reached, or for an error that no call can return.
pub(crate) fn lose_peer(message: &str) -> ! {
    // If the peer has died, the launcher is about to say how, which tells the user more.
    std::thread::sleep(std::time::Duration::from_secs(1));
    crate::abort(1, message)
}

/// Answers the launcher on the I/O thread.
fn listen_to_launcher(
    job: &Arc<dyn Job>,
    reactor: &Reactor,
    responder: Arc<Responder>,
    failure_news: Arc<FailureNews>,
) -> Result<()> {
    let Some(events) = job.events().map_err(failure)? else { return Ok(()) };
    let handle = move |event: Event<'_>| match event {
        Event::Query { question, answer } => *answer = responder.answer(question).unwrap_or_default(),
        Event::Ending { signal } => {
            stdio::flush_before(signal);
            tutti_observer::flush_all();
        }
        Event::Failed { job, rank } => failure_news.hear_of_death(Identity { job, rank }),
        Event::Left => failure_news.hear_of_departure(),
        Event::LauncherGone => {}
    };
    let job = Arc::clone(job);
    let serve = move |_: &Reactor, events: &mut Events| {
        let mut flow = ControlFlow::Continue(());
        events.serve(|event| match event {
            Event::LauncherGone => flow = ControlFlow::Break(()),
            event => handle(event),
        });
        if flow.is_break() {
            job.lose_events();
        }
        flow
    };
    reactor.watch(events, serve).map_err(failure)
}

/// Finds the launcher, and joins its job.
pub(crate) fn join() -> Result<Arc<dyn Job>> {
    refuse_second_copy()?;
    crate::stay_loaded();
    // Registering takes milliseconds once a process has threads, and the launcher's client may start some.
    fence::available(Reach::Process);
    fence::available(Reach::Machine);
    Ok(tutti_pmi::join(&*crate::registry()?).map_err(failure)?.into())
}

impl Instance {
    /// Returns once every rank of `job` has called it.
    pub(crate) fn start(job: Arc<dyn Job>, threads: ThreadLevel) -> Result<Self> {
        let (registry, info) = (crate::registry()?, job.info());
        let threads =
            if registry.get(&crate::catalogue::THREAD_MULTIPLE) { ThreadLevel::Multiple } else { threads };
        stdio::prepare();
        tutti_params::verbose::start(&registry, info.rank);
        tutti_gpu::configure(&registry);
        tutti_os::fork::guard(|| {});
        registry.take_warnings().iter().for_each(|warning| job.notice(warning));
        tutti_params::report::shown(&registry).filter(|_| info.rank == 0).inspect(|shown| eprint!("{shown}"));

        let store = Arc::clone(&job);
        let directory = Arc::new(Directory::new(Member {
            identity: Identity { job: info.id, rank: info.rank },
            nodes: info.nodes.clone(),
            secret: info.secret.clone(),
            lookup: Box::new(move |rank, key| {
                store.get(rank, key).map_err(|cause| tutti_transport::Error(cause.0))
            }),
        }));
        let reactor = Reactor::start().map_err(|cause| error!(Other, "cannot start a thread: {cause}"))?;
        let (responder, failure_news) = (Arc::new(Responder::default()), Arc::new(FailureNews::default()));
        let listen = || listen_to_launcher(&job, &reactor, Arc::clone(&responder), Arc::clone(&failure_news));
        let is_own_launcher = job.protocol() == "tutti";
        is_own_launcher.then(listen).transpose()?;
        crate::crash_report::listen(&job, &reactor).map_err(failure)?;
        CrashWatch::listen(&*job, &reactor);
        let transports = Transports::open(&registry, &directory, &reactor, &job).map_err(failure)?;

        let shards = if threads == ThreadLevel::Multiple { MAX_SHARDS } else { 1 };
        // Ranks that have lost a peer could not agree on where a reduction runs.
        let has_gpus = info.rank == 0 && !registry.get(&tutti_pmi::native::SURVIVE) && tutti_gpu::is_likely();
        if info.rank == 0 {
            job.put(SHARDS_KEY, &[shards as u8, has_gpus.into(), transports.job_needs_inboxes().into()])
                .map_err(failure)?;
        }
        crate::machine::publish(&*job, &registry, &directory)?;
        crate::clock::publish(&*job).map_err(failure)?;
        job.fence().map_err(failure)?;
        (!is_own_launcher).then(listen).transpose()?;
        crate::clock::adopt(&*job);
        let decided = job.get(0, SHARDS_KEY).map_err(failure)?;
        let (shards, has_gpus) =
            (decided.first().map_or(1, |&count| count.into()), decided.get(1) == Some(&1));
        if decided.get(2) == Some(&1) {
            transports.attach(shards);
            job.fence().map_err(failure)?;
        }
        let device_reductions_from = has_gpus.then(|| registry.get(&tutti_gpu::REDUCE_FROM));

        let setup = Setup {
            crowded: crate::machine::ranks_per_core(&*job, &directory, crate::machine::quota()) > 1.0,
            bell: transports.bell(),
            endpoints: transports.endpoints(shards).map_err(failure)?,
            fatal: Arc::new(|message| lose_peer(message)),
            registry,
            directory,
        };
        let engine = if threads == ThreadLevel::Multiple {
            Engine::new(setup)
        } else {
            // SAFETY: whoever asks for a level promises to keep to it, and `Runtime::acquire` lifts the bias for a
            // holder who asks for more.
            unsafe { Engine::for_one_thread(setup) }
        };
        crate::machine::describe(&engine, &*job)?;
        device_reductions_from.inspect(|&bytes| engine.try_reductions_on_devices(bytes));
        failure_news.deliver_to(&engine, &*job)?;
        responder.serve(&engine, &job);
        let progress_thread = ProgressThread::start(&engine)
            .map_err(|cause| error!(Other, "cannot start a thread: {cause}"))?;
        Ok(Self {
            crash_watch: CrashWatch::begin(&*job, &engine)?,
            own: Comm::own(&engine),
            engine,
            job,
            reactor,
            failure_news,
            transports,
            ports: Default::default(),
            progress_thread: Mutex::new(Some(progress_thread)),
        })
    }

    /// Ends the threads, and lets go of everything.
    pub(crate) fn stop(&self) {
        lock(&self.progress_thread).take();
        self.reactor.stop();
        self.engine.close_networks();
        self.engine.close();
    }

    /// The engine.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The connection to the launcher.
    pub fn job(&self) -> &Arc<dyn Job> {
        &self.job
    }

    /// A communicator of this process alone, to duplicate.
    pub fn own(&self) -> &Arc<Comm> {
        &self.own
    }

    /// The I/O thread.
    pub fn reactor(&self) -> &Arc<Reactor> {
        &self.reactor
    }
}
