//! All that goes to the launcher: the journal, the profile, and the calls that are under way.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tutti_engine::Context;
use tutti_evidence::journal::{Event, JournalChunk};
use tutti_evidence::{Fault, Report};
use tutti_os::sync::lock;

use crate::names::Names;
use crate::profile::Profiler;
use crate::{Reporter, is_checking, is_on};

const EVENTS_TO_A_CHUNK: usize = 4096;

static RECORD: Mutex<Option<Record>> = Mutex::new(None);

/// A thread's outermost call.
pub struct ActiveCall {
    pub thread: u32,
    pub site: u32,
    pub start: Instant,
    /// Whether the thread level applies to it.
    pub is_restricted: bool,
    /// The communicator on which it is collective.
    pub collective: Option<Context>,
    pub buffers: Vec<(&'static str, Range<usize>)>,
}

pub struct Record {
    report: Reporter,
    pub names: Names,
    pub profiler: Option<Profiler>,
    pub active: Vec<ActiveCall>,
    /// How often each site has been called from.
    visits: Vec<u8>,
    events: Vec<Event>,
    /// How many events there have been.
    length: u64,
    /// The first thread that communicated.
    first_thread: Option<u32>,
    /// Whether another has too, so that the journal's order may not be the program's.
    is_threaded: bool,
    /// The faults that have been sent, by their last site.
    faults: BTreeSet<(Fault, u32)>,
    unchecked: BTreeSet<&'static str>,
}

pub fn start(report: Reporter, profiler: Option<Profiler>) {
    let mut record = Record {
        report,
        names: Names::default(),
        profiler,
        active: Vec::new(),
        visits: Vec::new(),
        events: Vec::new(),
        length: 0,
        first_thread: None,
        is_threaded: false,
        faults: BTreeSet::new(),
        unchecked: BTreeSet::new(),
    };
    // Even a rank that does nothing more has then been seen.
    is_checking().then(|| record.send_chunk());
    *lock(&RECORD) = Some(record);
}

pub fn with<R>(work: impl FnOnce(&mut Record) -> R) -> R {
    work(lock(&RECORD).as_mut().expect("a `Call` is made only once the observer has started"))
}

/// As [`with`], for a thread that must not wait long: the holder of the lock may have crashed.
fn try_with<R>(work: impl FnOnce(&mut Record) -> R) -> Option<R> {
    let attempt = |number| {
        std::thread::sleep(Duration::from_micros(20) * number);
        RECORD.try_lock().ok()
    };
    let mut record = (0..100).take_while(|_| is_on() && !tutti_os::fork::in_child()).find_map(attempt)?;
    record.as_mut().map(work)
}

/// Adds `event` to the journal, if there is one, and gives its place.
pub fn push(event: Event) -> u64 {
    if is_checking() { with(|record| record.push(event)) } else { 0 }
}

pub fn text(text: &str) -> u32 {
    with(|record| record.names.text(text))
}

/// Reports a fault that this rank has found by itself.
pub fn find(fault: Fault, sides: Vec<(u32, String)>) {
    with(|record| record.find(fault, sides));
}

/// Has the report say that `what` was not checked.
pub fn leave_unchecked(what: &'static str) {
    if is_checking() && with(|record| record.unchecked.insert(what)) {
        push(Event::Unchecked { what: what.into() });
    }
}

/// Sends what the journal holds. Any thread may call it.
pub fn flush_journal() {
    try_with(Record::flush);
}

/// Sends the journal and the profile so far, because the process may be about to end. Any thread may call it.
pub fn flush_all() {
    try_with(|record| {
        record.flush();
        record.send_profile(true);
    });
}

/// The name and the place of the buffer in which `address` lies, among those of the calls that are under way.
pub fn buffer_at(address: usize) -> Option<(&'static str, Range<usize>)> {
    try_with(|record| {
        record
            .active
            .iter()
            .flat_map(|call| &call.buffers)
            .find(|buffer| buffer.1.contains(&address))
            .cloned()
    })?
}

impl Record {
    fn push(&mut self, event: Event) -> u64 {
        self.events.push(event);
        self.length += 1;
        if self.events.len() >= EVENTS_TO_A_CHUNK {
            self.send_chunk();
        }
        self.length - 1
    }

    /// The place of the next event.
    pub fn place(&self) -> u64 {
        self.length
    }

    pub fn find(&mut self, fault: Fault, sides: Vec<(u32, String)>) {
        if is_checking() {
            let is_new = self.faults.insert((fault, sides.last().map_or(0, |side| side.0)));
            self.push(Event::Finding { fault, sides });
            // The fault may crash the process.
            is_new.then(|| self.flush());
        }
    }

    /// Counts a call from `site`, and says whether it is among the first. What is wrong usually shows in those, so
    /// their events are sent at once, in case the rank ends in a way that Tutti does not see.
    pub fn visit(&mut self, site: u32) -> bool {
        self.visits.resize(self.visits.len().max(site as usize + 1), 0);
        let visits = &mut self.visits[site as usize];
        *visits = visits.saturating_add(1);
        *visits <= 2
    }

    pub fn note_communication(&mut self, thread: u32) {
        self.is_threaded |= *self.first_thread.get_or_insert(thread) != thread;
    }

    pub fn is_threaded(&self) -> bool {
        self.is_threaded
    }

    pub fn active_call(&mut self, thread: u32) -> Option<&mut ActiveCall> {
        self.active.iter_mut().find(|call| call.thread == thread)
    }

    pub fn flush(&mut self) {
        if !self.events.is_empty() {
            self.send_chunk();
        }
    }

    fn send_chunk(&mut self) {
        let chunk = JournalChunk { names: self.names.news(), events: std::mem::take(&mut self.events) };
        (self.report)(&Report::Journal { chunk, is_threaded: self.is_threaded });
    }

    /// Sends the profile so far, unless the launcher has the final one. Only a `whole` one has the single calls.
    pub fn send_profile(&mut self, whole: bool) {
        if let Some(profiler) = self.profiler.as_ref().filter(|profiler| !profiler.is_delivered) {
            (self.report)(&Report::Profile {
                profile: profiler.profile(self.names.whole(), &self.active, whole),
            });
        }
    }
}
