//! What each request stands for, and the calls that start, complete and free requests.

use std::collections::BTreeMap;
use std::time::Instant;

use rustc_hash::FxHashMap;
use tutti_engine::{Context, Phase, RequestId, Status};
use tutti_evidence::Fault;
use tutti_evidence::journal::Event;

use crate::collectives::Started;
use crate::in_use::Use;
use crate::messages::Message;
use crate::{Call, Form, State, Usage, is_checking, record};

/// How an operation was found to have ended.
#[derive(Clone, Copy)]
pub struct Ending {
    /// There is none if it was not told.
    pub status: Option<Status>,
    /// Whether the call could not have returned without it.
    pub needed: bool,
    /// Whether the call has failed, as it does for a message that is too long.
    pub truncated: bool,
}

pub enum Operation {
    Message(Message),
    Collective(Started),
    /// A one-sided operation, by its window, its target and its place. The window has its buffers.
    Access(Context, (u32, u64)),
}

/// Where a persistent request that has never been started is.
#[derive(Default, PartialEq)]
enum Unstarted {
    #[default]
    No,
    Yes,
    /// It has been waited for, and that suspicion has this place.
    Awaited(u64),
}

/// The operations of a call or a request.
#[derive(Default)]
pub struct Pending {
    site: u32,
    pub operations: Vec<Operation>,
    pub uses: Vec<Use>,
    is_persistent: bool,
    is_active: bool,
    was_cancelled: bool,
    unstarted: Unstarted,
}

/// A request that a call was given. Ids are used again at once, perhaps by another thread, so it has a serial number.
#[derive(Clone, Copy)]
pub struct Given {
    request: RequestId,
    serial: u64,
    /// The one rank that it depends on.
    peer: Option<u32>,
}

#[derive(Default)]
pub struct Requests {
    serials: FxHashMap<RequestId, u64>,
    pending: FxHashMap<u64, Pending>,
    last_serial: u64,
    /// The receives that matched probes have begun.
    pub reserved: FxHashMap<u64, Message>,
    /// Requests that the user has freed while they write to a shadow. The observer frees them once they are complete.
    freed: Vec<(RequestId, Pending)>,
}

impl Pending {
    pub fn new(site: u32, form: Form) -> Self {
        let is_persistent = form == Form::Persistent;
        let unstarted = if is_persistent { Unstarted::Yes } else { Unstarted::No };
        Self { site, is_persistent, is_active: !is_persistent, unstarted, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.operations.is_empty() && self.uses.is_empty()
    }

    fn message(&self) -> Option<&Message> {
        self.operations
            .iter()
            .find_map(|it| if let Operation::Message(message) = it { Some(message) } else { None })
    }
}

impl State {
    pub(crate) fn keep(&mut self, request: RequestId, pending: Pending) {
        let requests = &mut self.requests;
        requests.last_serial += 1;
        requests.serials.insert(request, requests.last_serial);
        requests.pending.insert(requests.last_serial, pending);
    }

    /// Forgets operations that never began, or are over.
    pub(crate) fn withdraw(&mut self, pending: Pending) {
        for operation in pending.operations {
            match operation {
                Operation::Message(mut message) => message.withdraw(),
                Operation::Access(window, key) => self.withdraw_access(window, key),
                Operation::Collective(_) => {}
            }
        }
        pending.uses.into_iter().for_each(|used| self.in_use.discard(used));
    }

    /// Gives the buffers back to the user, in the call at `site`.
    fn release(&mut self, pending: &mut Pending, site: u32, status: Option<Status>) {
        let is_message = pending.message().is_some();
        for used in &mut pending.uses {
            let received = |status: Status| if status.cancelled { 0 } else { status.bytes };
            let len =
                status.map(|status| if used.usage == Usage::Receive { received(status) } else { usize::MAX });
            self.end_use(used, site, len, is_message && used.usage == Usage::Read);
        }
        for operation in &pending.operations {
            if let (&Operation::Access(window, key), Some(_)) = (operation, status) {
                self.complete_locally(window, key, site);
            }
        }
    }

    /// Ends the operations in `call`. Unless they are persistent, nothing is left of them.
    pub(crate) fn end(&mut self, call: &mut Call, pending: &mut Pending, ending: Ending) {
        for operation in &mut pending.operations {
            match operation {
                Operation::Message(message) => message.end(call, ending, pending.was_cancelled),
                Operation::Collective(started) => started.end(),
                Operation::Access(..) => {}
            }
        }
        self.release(pending, call.site, ending.status);
        (pending.is_active, pending.was_cancelled) = (false, false);
        if !pending.is_persistent {
            pending.operations.clear();
            pending.uses.drain(..).for_each(|used| self.in_use.discard(used));
        }
    }

    /// The status of `request`, if it is complete.
    fn status_of(&self, request: RequestId) -> Option<Status> {
        let (phase, completion) = self.engine.inspect(request).ok()?;
        (phase == Phase::Complete).then_some(completion.outcome.status)
    }

    /// Hands over what the requests that the user has freed have received since the last call.
    pub(crate) fn collect_freed(&mut self, call: &mut Call) {
        for (request, mut pending) in std::mem::take(&mut self.requests.freed) {
            let Some(status) = self.status_of(request) else {
                self.requests.freed.push((request, pending));
                continue;
            };
            self.end(call, &mut pending, Ending { status: Some(status), needed: false, truncated: false });
            self.withdraw(pending);
            // It fails only for a request that is gone.
            let _ = self.engine.free(request);
        }
    }

    /// Reports the requests and the epochs that are left when `call` ends MPI.
    pub(crate) fn note_leftovers(&mut self, call: &mut Call) {
        self.collect_freed(call);
        self.note_open_epochs(call.site);
        let mut counts = BTreeMap::<_, usize>::new();
        self.requests.serials.clear();
        for (_, pending) in std::mem::take(&mut self.requests.pending) {
            *counts.entry((pending.site, pending.is_active)).or_default() += 1;
            for mut used in pending.uses {
                self.end_use(&mut used, call.site, None, false);
                if pending.is_active { used.leak() } else { self.in_use.discard(used) }
            }
        }
        for ((site, is_active), count) in counts {
            let fault = if is_active { Fault::RequestLeft } else { Fault::HandleLeft };
            record::find(fault, vec![(site, crate::call::made(count, "request"))]);
        }
    }
}

impl Call {
    /// Names the requests that it was given. The methods below take an index among them.
    pub fn given(&mut self, requests: &[Option<RequestId>]) {
        self.given = crate::with(|State { requests: known, .. }| {
            let describe = |request: &Option<RequestId>| {
                let serial = *known.serials.get(&(*request)?)?;
                let peer = known.pending.get(&serial)?.message().and_then(Message::peer);
                Some(Given { request: (*request)?, serial, peer })
            };
            requests.iter().map(describe).collect()
        });
    }

    /// Does `work` on what the request at `index` stands for, and keeps that if `work` says so.
    fn update(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut State, &mut Self, RequestId, &mut Pending) -> bool,
    ) {
        let Some(&Some(Given { request, serial, .. })) = self.given.get(index) else { return };
        crate::with(|state| {
            let Some(mut pending) = state.requests.pending.remove(&serial) else { return };
            if work(state, self, request, &mut pending) {
                state.requests.pending.insert(serial, pending);
                return;
            }
            if state.requests.serials.get(&request) == Some(&serial) {
                state.requests.serials.remove(&request);
            }
            state.withdraw(pending);
        });
    }

    /// It is about to start the request at `index`.
    pub fn start(&mut self, index: usize) {
        self.update(index, |state, _, _, pending| {
            if let Unstarted::Awaited(begun) = std::mem::take(&mut pending.unstarted) {
                record::push(Event::Withdrawn { begun });
            }
            if !std::mem::replace(&mut pending.is_active, true) {
                for operation in &mut pending.operations {
                    match operation {
                        Operation::Message(message) => message.begin(),
                        Operation::Collective(started) => started.restart(),
                        Operation::Access(..) => {}
                    }
                }
                pending.uses.iter_mut().for_each(|used| state.begin_use(used, true));
            }
            true
        });
    }

    /// It will not return before all of its requests are complete.
    pub fn await_all(&mut self) {
        let count = self.given.len();
        for index in (0..count).filter(|_| is_checking()) {
            self.update(index, |_, call, _, pending| {
                // An array often has requests that this rank has no use for.
                if pending.unstarted == Unstarted::Yes && count == 1 {
                    let sides = vec![(pending.site, String::new()), (call.site, String::new())];
                    let place = record::push(Event::Suspicion { fault: Fault::NeverStarted, sides });
                    pending.unstarted = Unstarted::Awaited(place);
                }
                for operation in &pending.operations {
                    if let Operation::Collective(started) = operation {
                        started.note_awaited();
                    }
                }
                true
            });
        }
    }

    /// Waits for its requests in turn, as `MPI_Waitall` would, to see whose time that is.
    pub fn time_each_request(&mut self) {
        if self.given.len() > 1 && record::with(|record| record.profiler.is_some()) {
            let (engine, mut start) = (crate::with(|state| state.engine.clone()), Instant::now());
            for (request, peer) in self.given.iter().flatten().map_while(|it| Some((it.request, it.peer?))) {
                engine.await_end(request);
                let end = Instant::now();
                self.sample.peers.push((peer, Some(end - std::mem::replace(&mut start, end))));
            }
        }
    }

    /// It has completed the request at `index`, which `is_gone` unless it is persistent.
    pub fn complete(&mut self, index: usize, ending: Ending, is_gone: bool) {
        self.stop();
        self.update(index, |state, call, _, pending| {
            if (is_gone || pending.is_persistent) && pending.is_active {
                state.end(call, pending, ending);
            }
            !is_gone
        });
    }

    /// It has told the user whether the request at `index` is complete, and left it.
    pub fn inspect(&mut self, index: usize) {
        self.stop();
        self.update(index, |state, call, request, pending| {
            if let Some(status) = state.status_of(request) {
                pending.operations.iter_mut().for_each(|operation| match operation {
                    Operation::Message(message) => {
                        message.end(
                            call,
                            Ending { status: Some(status), needed: false, truncated: false },
                            false,
                        );
                    }
                    Operation::Collective(started) => started.end(),
                    Operation::Access(..) => {}
                });
                state.release(pending, call.site, Some(status));
            }
            true
        });
    }

    /// It cancels the request at `index`.
    pub fn cancel(&mut self, index: usize) {
        self.update(index, |_, _, _, pending| {
            pending.was_cancelled = pending.is_active;
            true
        });
    }

    /// It is about to free the request at `index`. If the result is true it must not, since the observer will.
    pub fn free(&mut self, index: usize) -> bool {
        let mut is_adopted = false;
        self.update(index, |state, call, request, pending| {
            let status = state.status_of(request);
            let is_written = |used: &Use| used.usage != Usage::Read;
            // Only the engine can tell whether a cancelled send has gone, and what a receive has got.
            is_adopted = pending.is_active && status.is_none() && pending.uses.iter().any(is_written);
            if is_adopted {
                state.requests.freed.push((request, std::mem::take(pending)));
            } else if pending.is_active {
                // A send may have been complete for long, and its buffer be in other use.
                for used in pending.uses.iter_mut().filter(|used| !is_written(used)) {
                    state.end_use(used, call.site, None, false);
                }
                state.end(call, pending, Ending { status, needed: false, truncated: false });
            }
            false
        });
        is_adopted
    }
}
