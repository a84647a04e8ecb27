//! Watches calls for `--check` and `--profile`, and tells the runtime what only the C interface knows.
//!
//! Without those options an entry point pays one test of a flag. With them, [`run`] reads each call's arguments by
//! the names that the table gives them, so no function's logic knows that it is watched.

mod buffers;
mod collectives;
mod glossary;
mod journal;
mod messages;
mod profile;
mod shape;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tutti_engine::{Comm, Context, Engine, Group, Rank, Result};
use tutti_evidence::journal::Scope;
use tutti_evidence::status::Label;
use tutti_evidence::{CHECK, PROFILE, PULL_INTERVAL, Report};
use tutti_os::sync::lock;
use tutti_runtime::{InterfaceHooks, Reporter};

use crate::abi::FIRST_DYNAMIC;
use crate::call::{Args, Role};
use crate::communicators::Communicator;
use crate::duties::Duty;
use crate::environment::lifetime;
use crate::files::File;
use crate::handle::{Handle, Object};
use crate::holder::Common;
use crate::processes::Session;
use crate::windows::Window;
use glossary::Glossary;
use journal::Journal;
use messages::{Awaiting, Messages};
use profile::Profiler;
use shape::Shape;

pub(crate) static INTERFACE_HOOKS: InterfaceHooks =
    InterfaceHooks { communicators, begin, flush, before_abort };

static OBSERVER: Mutex<Option<Observer>> = Mutex::new(None);

fn label<T: Object>(id: u32, common: &Common) -> Label {
    let name = lock(&common.name).to_string_lossy().into();
    Label { noun: T::KIND.noun().into(), name, number: (id + 1).saturating_sub(FIRST_DYNAMIC) }
}

fn communicators(visit: &mut dyn FnMut(&Comm, Label)) {
    Communicator::table().each(|id, it| visit(it, label::<Communicator>(id, &it.common)));
    Window::table().each(|id, it| visit(it.comm(), label::<Window>(id, &it.common)));
    File::table().each(|id, it| visit(it.file.comm(), label::<File>(id, &it.common)));
}

fn begin(engine: &Arc<Engine>, report: Reporter) {
    let journal = engine.registry().get(&CHECK).then(Journal::default);
    let profiler = engine.registry().get(&PROFILE).then(|| Profiler::new(engine));
    if journal.is_some() || profiler.is_some() {
        let (glossary, parties, messages) = Default::default();
        *lock(&OBSERVER) = Some(Observer {
            engine: Arc::clone(engine),
            report,
            glossary,
            parties,
            messages,
            journal,
            profiler,
        });
        Duty::Observe.set(true);
    }
}

/// Sends the journal so far, unless a thread is writing in it. Returns whether there is a journal.
fn try_flush() -> bool {
    let Ok(mut observer) = OBSERVER.try_lock() else { return true };
    observer.as_mut().filter(|observer| observer.journal.is_some()).map(Observer::turn_page).is_some()
}

fn flush() {
    try_flush();
}

/// The error is often one that `--check` can explain, once the launcher has fetched the other ranks' journals too.
fn before_abort() {
    if is_on() && try_flush() {
        std::thread::sleep(4 * PULL_INTERVAL);
    }
}

/// Whether calls must go through [`run`].
#[inline(always)]
pub(crate) fn is_on() -> bool {
    Duty::Observe.is_on()
}

/// What is kept of a communicator. Operations may outlive its handle.
#[derive(Clone)]
struct Party {
    scope: Scope,
    peers: Group,
    /// How many ranks this process's job has. Processes of other jobs are not followed.
    job_size: usize,
}

impl Party {
    fn job_rank(&self, rank: Rank) -> Option<u32> {
        self.peers.get(rank).filter(|peer| peer.index() < self.job_size).map(|peer| peer.0)
    }
}

struct Observer {
    engine: Arc<Engine>,
    report: Reporter,
    glossary: Glossary,
    /// With how many collective calls each has had.
    parties: HashMap<Context, (Party, u64)>,
    messages: Messages,
    journal: Option<Journal>,
    profiler: Option<Profiler>,
}

/// A call under way.
struct Visit {
    site: u32,
    shape: Shape,
    party: Option<Party>,
    /// Its number among the collective calls on its communicator.
    occasion: Option<u64>,
    awaiting: Awaiting,
    /// The ranks that it sent to or waited for, each with the time that is known to be theirs.
    peers: Vec<(u32, Option<Duration>)>,
    bytes: u64,
}

/// Counts a thread into a call. A user's callback may call MPI in turn, or throw.
struct Depth;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static THREAD: u32 = {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        THREADS.fetch_add(1, Relaxed)
    };
}

impl Drop for Depth {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

fn with<R>(work: impl FnOnce(&mut Observer) -> R) -> R {
    work(lock(&OBSERVER).as_mut().expect("calls are watched only once there is an observer"))
}

/// Runs `body` on `args`, and takes note.
#[inline(never)]
pub(crate) fn run(args: &Args, body: &dyn Fn(&Args) -> Result<()>) -> Result<()> {
    if tutti_os::fork::in_child() {
        return body(args);
    }
    let (is_outermost, _depth) = (DEPTH.replace(DEPTH.get() + 1) == 0, Depth);
    let (mut visit, profiled) =
        with(|it| (it.enter(args), it.profiler.as_ref().map(|_| Arc::clone(&it.engine))));
    let words = visit.awaiting.with_statuses(args, &visit.shape);
    let args = &words.as_ref().map_or(*args, |words| args.with_words(words));
    let start = Instant::now();
    profiled.inspect(|engine| visit.time_each_request(engine));
    let result = body(args);
    let time = start.elapsed();
    with(|observer| {
        observer.leave(&mut visit, args, &result);
        if let Some(profiler) = observer.profiler.as_mut().filter(|_| is_outermost) {
            profiler.record(&visit, start, time);
        }
        if visit.shape.role == Role::Finalize && result.is_ok() && has_ended() {
            observer.conclude(visit.site);
        }
    });
    result
}

/// Whether neither the world model nor any session is left.
fn has_ended() -> bool {
    lifetime::initialized() == lifetime::finalized() && Handle::<Session>::all().next().is_none()
}

impl Observer {
    fn party(&mut self, comm: Handle<Communicator>) -> &mut (Party, u64) {
        self.parties.entry(comm.context()).or_insert_with(|| {
            let name = self.glossary.text(&label::<Communicator>(comm.id(), &comm.common).to_string());
            let (scope, job_size) =
                (Scope { context: comm.context().to_bytes(), name }, self.engine.directory().job_size());
            (Party { scope, peers: comm.peers().clone(), job_size }, 0)
        })
    }

    fn enter(&mut self, args: &Args) -> Visit {
        let (site, shape) = self.glossary.site(args.call());
        let comm = shape.comm(args);
        let party = comm.map(|comm| self.party(comm).0.clone());
        let awaiting = self.messages.awaiting(args, &shape);
        let mut visit = Visit { site, shape, party, occasion: None, awaiting, peers: Vec::new(), bytes: 0 };
        if let Some(journal) = &mut self.journal {
            journal.is_threaded |= THREAD.with(|&thread| thread != 0);
        }
        if let (Role::Collective { .. }, Some(comm)) = (shape.role, comm) {
            let count = &mut self.party(comm).1;
            visit.occasion = Some(std::mem::replace(count, *count + 1));
            visit.bytes = shape.bytes(args);
            self.note_collective(&visit, args, &comm);
            // What is wrong with a call usually shows the first time, and may crash the process.
            if self.glossary.has_news() {
                self.turn_page();
            }
        }
        visit
    }

    fn leave(&mut self, visit: &mut Visit, args: &Args, result: &Result<()>) {
        self.note_messages(visit, args, result);
        if let (Role::Forget, Some(party), Ok(())) = (visit.shape.role, &visit.party, result) {
            self.parties.remove(&Context::from_bytes(party.scope.context));
        }
        if let (Role::Rename, Some(comm)) = (visit.shape.role, visit.shape.comm(args)) {
            let count = self.parties.remove(&comm.context()).map_or(0, |(_, count)| count);
            self.party(comm).1 = count;
        }
        if let Some(journal) = &mut self.journal {
            if result.is_ok() {
                journal.note_handles(visit, args);
            }
            if journal.is_page_full() {
                self.turn_page();
            }
        }
    }

    fn turn_page(&mut self) {
        if let Some(journal) = &mut self.journal {
            journal.turn_page(&mut self.glossary).inspect(|report| (self.report)(report));
        }
    }

    fn conclude(&mut self, site: u32) {
        self.note_leftovers(site);
        self.turn_page();
        if let Some(profiler) = &self.profiler {
            (self.report)(&Report::Profile {
                profile: profiler.conclude(&self.engine, self.glossary.whole()),
            });
        }
    }
}
