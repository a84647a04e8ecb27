//! A node's share of one job's start, fences and end. It merges what its ranks and children report, so that its parent
//! hears each step once, however many nodes are below.

use std::mem;
use std::rc::Rc;

use super::message::{Plan, Up};

/// Published entries are passed on once this many bytes have gathered, so that no message is over the limit.
const ENTRY_BYTES: usize = 4 << 20;

/// Each count is of *parties*: the ranks here, and the children with ranks at or below them.
pub(super) struct Gather {
    job: u32,
    parties: usize,
    /// How many have yet to start, where all the ranks here count as one.
    starting: usize,
    pids: Vec<(u32, i32)>,
    joined: bool,
    in_fence: usize,
    entries: Vec<u8>,
    shared: Vec<(String, String)>,
    running: usize,
    /// The ranks that have finalized and exited, of which the parent has not heard.
    finished: Vec<u32>,
}

impl Gather {
    pub fn new(plan: &Plan, ranks: usize, children: usize) -> Self {
        Self {
            job: plan.job,
            parties: ranks + children,
            starting: ranks.min(1) + children,
            pids: Vec::new(),
            joined: false,
            in_fence: 0,
            entries: Vec::new(),
            shared: Vec::new(),
            running: ranks + children,
            finished: Vec::new(),
        }
    }

    /// Notes that a party has started these processes. If it is the last, gives what to tell the parent.
    pub fn started(&mut self, pids: &[(u32, i32)]) -> Option<Up> {
        self.pids.extend(pids);
        self.starting = self.starting.saturating_sub(1);
        (self.starting == 0).then(|| Up::Started {
            job: self.job,
            failure: None,
            pids: mem::take(&mut self.pids),
        })
    }

    /// Whether a party that has begun to initialise MPI is the first.
    pub fn joined(&mut self) -> bool {
        !mem::replace(&mut self.joined, true)
    }

    /// Takes entries for the next fence, and gives what should be passed on now.
    pub fn publish(&mut self, entries: &[u8]) -> Option<Up> {
        let full = self.entries.len() + entries.len() > ENTRY_BYTES;
        let earlier = full.then(|| self.take_entries()).flatten();
        self.entries.extend_from_slice(entries);
        earlier
    }

    fn take_entries(&mut self) -> Option<Up> {
        let entries = Rc::<[u8]>::from(mem::take(&mut self.entries));
        (!entries.is_empty()).then_some(Up::Entries { job: self.job, entries })
    }

    /// Counts `parties` into the fence. If they are the last, gives what to tell the parent.
    pub fn enter_fence(&mut self, parties: usize, shared: Vec<(String, String)>) -> Vec<Up> {
        self.shared.extend(shared);
        self.in_fence += parties;
        if self.in_fence < self.parties {
            return Vec::new();
        }
        self.in_fence = 0;
        let fence = Up::Fence { job: self.job, shared: mem::take(&mut self.shared) };
        self.take_entries().into_iter().chain([fence]).collect()
    }

    /// Notes that `ranks` have come to a regular end, and whether a party is thereby done. Says whether all are.
    pub fn finish(&mut self, ranks: impl IntoIterator<Item = u32>, is_party_done: bool) -> bool {
        self.finished.extend(ranks);
        self.running = self.running.saturating_sub(is_party_done.into());
        self.running == 0
    }

    /// Whether the parent has yet to hear of some rank's regular end.
    pub fn holds_exits(&self) -> bool {
        !self.finished.is_empty()
    }

    /// Tells of those ranks. `busiest` is as in [`Up::Finished`].
    pub fn report_exits(&mut self, busiest: u32) -> Up {
        Up::Finished {
            job: self.job,
            ranks: mem::take(&mut self.finished),
            is_last: self.running == 0,
            busiest,
        }
    }
}
