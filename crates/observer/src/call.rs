//! One call, from its start to its return.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use tutti_engine::{Class, Comm, Error, RequestId, Status};
use tutti_evidence::Fault;
use tutti_evidence::journal::Event;

use crate::collectives::Communicator;
use crate::profile::Sample;
use crate::record::{self, ActiveCall};
use crate::requests::{Ending, Given, Pending};
use crate::{is_checking, threads};

thread_local! {
    /// How many calls this thread is in. A user's callback may call MPI in turn.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// The site and the error of this thread's latest call, if that was refused.
    static REFUSAL: RefCell<Option<(u32, Error)>> = const { RefCell::new(None) };
}

/// When the operations of a call take place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// They are over when it returns.
    Blocking,
    /// They begin in it, and it makes a request.
    Nonblocking,
    /// It makes a request that starts them.
    Persistent,
}

/// A call under way. The interface describes its operations, runs it, and then says how it [ended](Self::succeed).
pub struct Call {
    pub(crate) site: u32,
    pub(crate) form: Form,
    pub(crate) thread: u32,
    /// The place in the journal at which it began.
    pub(crate) place: u64,
    pub(crate) communicator: Option<Communicator>,
    /// Its own operations.
    pub(crate) pending: Pending,
    /// The requests that it was given.
    pub(crate) given: Vec<Option<Given>>,
    pub(crate) sample: Sample,
    pub(crate) start: Instant,
    pub(crate) is_outermost: bool,
    /// Whether it is among the first from its site.
    is_new: bool,
    is_last: bool,
}

impl Call {
    /// Begins a call of the function `name`. The thread level applies if it `is_restricted`. A forked child has none.
    pub fn enter(name: &'static str, form: Form, is_restricted: bool) -> Option<Self> {
        if !crate::is_on() || tutti_os::fork::in_child() {
            return None;
        }
        let (is_outermost, thread) = (DEPTH.replace(DEPTH.get() + 1) == 0, threads::current());
        let _ = REFUSAL.try_with(RefCell::take);
        let (site, place, is_new, start) = record::with(|record| {
            let (site, start) = (record.names.site(name), Instant::now());
            if is_outermost {
                (is_restricted && is_checking()).then(|| threads::check(record, thread, site));
                let buffers = Vec::new();
                record.active.push(ActiveCall {
                    thread,
                    site,
                    start,
                    is_restricted,
                    collective: None,
                    buffers,
                });
            }
            (site, record.place(), record.visit(site), start)
        });
        if is_outermost && is_checking() {
            crate::with(|state| state.find_stores(site));
        }
        Some(Self {
            site,
            form,
            thread,
            place,
            communicator: None,
            pending: Pending::new(site, form),
            given: Vec::new(),
            sample: Sample::default(),
            start,
            is_outermost,
            is_new,
            is_last: false,
        })
    }

    /// The number of its site, for [`left`](Self::left).
    pub fn site(&self) -> u32 {
        self.site
    }

    /// Whether misuse is looked for. If not, only the communicator, the peers and the sizes matter.
    pub fn is_checked(&self) -> bool {
        is_checking()
    }

    /// Names the communicator that its operations are on, or that of its window or file. `name` is asked once.
    pub fn on(&mut self, comm: &Comm, name: &dyn Fn() -> String) {
        record::with(|record| record.note_communication(self.thread));
        let known = crate::with(|state| state.communicator(comm, name).clone());
        self.sample.communicator = Some(known.scope.name);
        self.communicator = Some(known);
    }

    /// Counts `bytes` among those that it moves.
    pub fn count(&mut self, bytes: usize) {
        self.sample.bytes += bytes as u64;
    }

    /// Notes that other ranks may learn from it how far this one has come, in a way that is not followed.
    pub fn signal(&self) {
        record::push(Event::Signal);
    }

    /// Has the report say that `what` was not checked.
    pub fn leave_unchecked(&self, what: &'static str) {
        record::leave_unchecked(what);
    }

    /// Says that its operations have all been described, and that it now runs.
    pub fn run(&mut self) {
        self.flush_if_new();
        self.start = Instant::now();
    }

    fn flush_if_new(&self) {
        if self.is_new && is_checking() {
            record::with(record::Record::flush);
        }
    }

    /// Stops its clock, if that still runs.
    pub fn stop(&mut self) -> Duration {
        *self.sample.time.get_or_insert_with(|| self.start.elapsed())
    }

    /// Ends the operations of a blocking call. `status` is that of its receive, which may be `truncated`.
    pub fn succeed(&mut self, status: Status, truncated: bool) {
        self.stop();
        let mut pending = std::mem::take(&mut self.pending);
        if !pending.is_empty() {
            crate::with(|state| {
                state.end(self, &mut pending, Ending { status: Some(status), needed: true, truncated })
            });
        }
    }

    /// Leaves its operations to `request`.
    pub fn make(&mut self, request: RequestId) {
        self.stop();
        let pending = std::mem::take(&mut self.pending);
        crate::with(|state| state.keep(request, pending));
    }

    /// Says that it has failed. Operations that have not ended are taken never to have begun.
    pub fn fail(&mut self, error: &Error) {
        self.stop();
        let pending = std::mem::take(&mut self.pending);
        crate::with(|state| state.withdraw(pending));
        self.interrupt();
        // The others are no fault of the call's arguments, or have a report of their own.
        let is_misuse = matches!(
            error.class(),
            Class::Arg
                | Class::Buffer
                | Class::Comm
                | Class::Count
                | Class::Dims
                | Class::Disp
                | Class::Group
                | Class::Op
                | Class::Rank
                | Class::Request
                | Class::Root
                | Class::Size
                | Class::Tag
                | Class::Topology
                | Class::Type
                | Class::Win
                | Class::Assert
                | Class::Locktype
                | Class::RmaRange
                | Class::RmaSync
        );
        let _ = REFUSAL.try_with(|refusal| refusal.replace(is_misuse.then(|| (self.site, error.clone()))));
    }

    /// Notes that the members of its communicator may stop at different collective calls.
    pub fn interrupt(&self) {
        self.communicator
            .as_ref()
            .inspect(|it| _ = record::push(Event::Interrupted { context: it.scope.context }));
    }

    /// Says that it ends the program's use of an interface, which all ranks do together.
    pub fn finalize(&mut self, needs_main_thread: bool) {
        if needs_main_thread && !threads::is_main(self.thread) {
            let detail = "from another thread than the one that initialized".into();
            record::find(Fault::ThreadLevel, vec![(self.site, detail)]);
        }
        self.sample.collective = Some((0, true));
        record::push(Event::End { site: self.site });
    }

    /// Notes that `count` objects from `site` were never freed.
    pub fn left(&self, site: u32, noun: &str, count: usize) {
        record::find(Fault::HandleLeft, vec![(site, made(count, noun))]);
    }

    /// Says that the interface has ended, so that whatever is still open stays so.
    pub fn conclude(&mut self) {
        crate::with(|state| state.note_leftovers(self));
        record::push(Event::End { site: self.site });
        self.is_last = true;
    }
}

/// For example "made 2 requests".
pub(crate) fn made(count: usize, noun: &str) -> String {
    format!("made {count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// It runs also when a C++ exception passes.
impl Drop for Call {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        self.stop();
        let pending = std::mem::take(&mut self.pending);
        crate::with(|state| {
            state.withdraw(pending);
            state.collect_freed(self);
            state.remember_windows();
        });
        let is_due = record::with(|record| {
            record.active.retain(|call| !self.is_outermost || call.thread != self.thread);
            let profiler = record.profiler.as_mut().filter(|_| self.is_outermost);
            profiler.is_some_and(|profiler| profiler.add(self) || self.is_last)
        });
        // The engine is asked here, since the thread that sends a profile at a crash must not wait for it.
        if is_due {
            let statistics = crate::with(|state| state.engine.statistics());
            record::with(|record| {
                let is_sent = record.profiler.as_mut().is_some_and(|it| it.update(statistics, self.is_last));
                is_sent.then(|| record.send_profile(self.is_last));
                record.profiler.iter_mut().for_each(|profiler| profiler.is_delivered = self.is_last);
            });
        }
        self.is_new |= self.is_last;
        self.flush_if_new();
    }
}

/// Sends all that is known, because this thread is about to end the job.
pub fn before_abort() {
    if let Ok(Some((site, error))) = REFUSAL.try_with(RefCell::take) {
        record::find(Fault::Refused, vec![(site, format!(", because {error}"))]);
    }
    record::flush_all();
}
