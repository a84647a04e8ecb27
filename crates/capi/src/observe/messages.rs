//! Follows each send and receive from the call that begins it to the one that finds it complete.

use std::collections::HashMap;
use std::time::Instant;

use tutti_engine::{Class, Engine, Mode, Phase, Rank, RequestId, Result, Tag};
use tutti_evidence::journal::{Completion, Event};

use super::buffers::Buffer;
use super::shape::{Shape, Side};
use super::{Observer, Party, Visit};
use crate::abi::Word;
use crate::abi::constants::{F_SOURCE, F_TAG};
use crate::arguments::{Decode, Passing, Ptr, StatusPtr};
use crate::call::{Args, Role};

/// A send or a receive.
#[derive(Clone)]
struct Transfer {
    is_send: bool,
    /// That of a send that is not buffered.
    mode: Option<Mode>,
    party: Party,
    rank: Rank,
    tag: Tag,
    site: u32,
    /// Under `--check`.
    buffer: Option<Buffer>,
    /// Its place in the journal, once it has begun.
    begun: Option<u64>,
    checksum: Option<u64>,
}

/// What a request stands for.
struct Pending {
    site: u32,
    transfers: Vec<Transfer>,
    is_persistent: bool,
    is_active: bool,
}

/// Requests' ids are used again at once, perhaps by another thread, so each request gets a serial number too.
#[derive(Default)]
pub struct Messages {
    serials: HashMap<RequestId, u64>,
    pending: HashMap<u64, Pending>,
    last_serial: u64,
    /// The receives that matched probes have begun, by the handle of the message.
    reserved: HashMap<Word, Transfer>,
}

/// What a call was given, which it may overwrite.
#[derive(Default)]
pub struct Awaiting {
    /// With each request's serial number, and the one rank that it depends on.
    requests: Vec<Option<(RequestId, u64, Option<u32>)>>,
    reserved: Option<Transfer>,
    /// In place of statuses that the user ignores.
    statuses: Vec<[u64; StatusPtr::ROOM / 2]>,
}

/// How an operation was found to have ended.
#[derive(Clone, Copy)]
struct End {
    /// There is none if it was not told.
    status: Option<StatusPtr>,
    needed: bool,
    failed: bool,
}

fn requests(args: &Args, index: usize) -> Result<Vec<Option<RequestId>>> {
    let arg = args.raw(index);
    match arg.param().passing {
        Passing::Value => Ok(vec![Decode::decode(arg)?]),
        Passing::Array => args.array(index, index - 1),
        Passing::InOut | Passing::Out => Ptr::decode(arg)?.read(1),
    }
}

fn status(args: &Args, shape: &Shape) -> Option<StatusPtr> {
    Decode::decode(args.raw(shape.status?)).ok()
}

fn envelope(status: StatusPtr) -> (Rank, Tag) {
    (Rank(status.field(F_SOURCE) as u32), Tag(status.field(F_TAG) as u32))
}

/// The indices of the requests that a call has completed, in the order of its statuses.
fn completed(args: &Args, shape: &Shape, count: usize) -> Option<Vec<usize>> {
    let read = |name| shape.get::<Ptr<Option<usize>>>(args, name).map(|number| number.get().ok().flatten());
    Some(match (read("outcount"), read("index")) {
        (Some(count), _) => shape.get::<Ptr<usize>>(args, "array_of_indices")?.read(count?).ok()?,
        (_, Some(index)) => Vec::from_iter(index),
        _ => (0..count).filter(|_| shape.is_flagged(args)).collect(),
    })
}

impl Messages {
    pub fn awaiting(&mut self, args: &Args, shape: &Shape) -> Awaiting {
        let describe = |request: Option<RequestId>| {
            let serial = *self.serials.get(&request?)?;
            let peer = self.pending.get(&serial)?.transfers.first().and_then(|it| it.party.job_rank(it.rank));
            Some((request?, serial, peer))
        };
        let given = shape.given.and_then(|index| requests(args, index).ok());
        let requests = given.into_iter().flatten().map(describe).collect();
        let message =
            shape.message.filter(|_| shape.receive.is_some()).and_then(|index| args.raw(index).pointee());
        Awaiting {
            requests,
            reserved: message.and_then(|word| self.reserved.remove(&word)),
            statuses: Vec::new(),
        }
    }

    /// The site of each request that is left, and whether it is active.
    pub fn take_requests(&mut self) -> impl Iterator<Item = (u32, bool)> + use<> {
        std::mem::take(self).pending.into_values().map(|pending| (pending.site, pending.is_active))
    }

    fn take(&mut self, request: RequestId, serial: u64) -> Option<Pending> {
        if self.serials.get(&request) == Some(&serial) {
            self.serials.remove(&request);
        }
        self.pending.remove(&serial)
    }

    fn put(&mut self, request: RequestId, pending: Pending) {
        self.last_serial += 1;
        self.serials.insert(request, self.last_serial);
        self.pending.insert(self.last_serial, pending);
    }
}

impl Awaiting {
    /// The arguments with room for the statuses, if the user ignores them.
    pub fn with_statuses(&mut self, args: &Args, shape: &Shape) -> Option<Vec<Word>> {
        let index =
            shape.status.filter(|&index| matches!(Option::<StatusPtr>::decode(args.raw(index)), Ok(None)))?;
        // An array that cannot be read may still be long.
        let is_array = shape.given.is_some_and(|given| shape.call.params[given].passing == Passing::Array);
        if is_array && self.requests.is_empty() {
            return None;
        }
        self.statuses.resize(self.requests.len().max(1), Default::default());
        let mut words = args.words().to_vec();
        words[index] = self.statuses.as_mut_ptr() as Word;
        Some(words)
    }
}

impl Visit {
    /// Waits for the requests of an `MPI_Waitall` in turn, as it would, to see whose time that is.
    pub(super) fn time_each_request(&mut self, engine: &Engine) {
        if self.shape.role == (Role::Completion { needs_all: true }) && self.awaiting.requests.len() > 1 {
            let mut start = Instant::now();
            for (request, peer) in self.awaiting.requests.iter().flatten().map_while(|it| Some((it.0, it.2?)))
            {
                engine.await_end(request);
                let end = Instant::now();
                self.peers.push((peer, Some(end - std::mem::replace(&mut start, end))));
            }
        }
    }
}

impl Observer {
    fn transfer(&mut self, visit: &mut Visit, args: &Args, side: Side, is_send: bool) -> Option<Transfer> {
        let data = args.data(side.buffer, side.buffer + 1, side.buffer + 2).get().ok()?;
        let buffer = self.journal.is_some().then(|| Buffer::new(&mut self.glossary, data));
        visit.bytes += data.size() as u64;
        let (site, Some(peer)) = (visit.site, side.peer) else {
            return Some(Transfer { buffer, site: visit.site, ..visit.awaiting.reserved.take()? });
        };
        let (rank, tag) = (Rank::decode(args.raw(peer)).ok()?, Tag::decode(args.raw(peer + 1)).ok()?);
        let party =
            visit.party.clone().filter(|party| rank == Rank::ANY || party.job_rank(rank).is_some())?;
        let mode = if let Role::Transfer { mode } = visit.shape.role { mode } else { None };
        Some(Transfer { is_send, mode, party, rank, tag, site, buffer, begun: None, checksum: None })
    }

    /// A transfer that `outlasts` its call has its buffer watched.
    fn begin(&mut self, transfer: &mut Transfer, outlasts: bool) -> Option<()> {
        let (journal, Transfer { party, site, tag, mode, .. }) = (self.journal.as_mut()?, &*transfer);
        let (peer, site) = (party.job_rank(transfer.rank), *site);
        if transfer.is_send {
            let (buffer, scope) = (transfer.buffer.as_ref()?, party.scope);
            let (patient, buffered, data) =
                (*mode == Some(Mode::Synchronous), mode.is_none(), buffer.items.whole());
            transfer.begun = Some(journal.push(Event::Send {
                scope,
                to: peer?,
                tag: tag.0,
                data,
                site,
                patient,
                buffered,
            }));
            transfer.checksum = outlasts.then(|| buffer.checksum());
            return Some(());
        }
        let event = Event::Receive {
            context: party.scope.context,
            from: peer,
            tag: (*tag != Tag::ANY).then_some(tag.0),
        };
        let (begun, buffer) =
            (*transfer.begun.get_or_insert_with(|| journal.push(event)), transfer.buffer.as_ref()?);
        match journal.claims.clash(buffer) {
            Some(pending) => drop(journal.push(Event::Overlap { site, pending })),
            None if outlasts => journal.claims.add(buffer, begun, site),
            None => {}
        }
        Some(())
    }

    /// Gives the buffer back to the user, in the call at `site`.
    fn release(&mut self, transfer: &mut Transfer, site: u32) -> Option<()> {
        let (journal, buffer) = (self.journal.as_mut()?, transfer.buffer.as_ref()?);
        if transfer.checksum.take().is_some_and(|before| before != buffer.checksum()) {
            journal.push(Event::Changed { site: transfer.site, noticed: site });
        }
        journal.claims.remove(buffer, transfer.begun?);
        Some(())
    }

    fn end(
        &mut self,
        visit: &mut Visit,
        transfer: &mut Transfer,
        End { status, needed, failed }: End,
    ) -> Option<()> {
        // A request that is freed may have been complete for long, and its buffer be gone.
        transfer.checksum.take_if(|_| status.is_none());
        self.release(transfer, visit.site);
        let (rank, tag) =
            status.filter(|_| !transfer.is_send).map_or((transfer.rank, transfer.tag), envelope);
        let (peer, outcome) = (transfer.party.job_rank(rank), status.map(StatusPtr::outcome));
        visit.peers.extend(peer.map(|peer| (peer, None)));
        let (begun, items) = (transfer.begun.take()?, &transfer.buffer.as_ref()?.items);
        let completion = Completion { begun, site: visit.site, needed };
        self.journal.as_mut()?.push(match (outcome, peer) {
            (Some((_, true)), _) => Event::Void { begun },
            _ if transfer.is_send => Event::Sent { completion },
            (None, _) => Event::Abandoned { begun },
            (_, None) => Event::Void { begun },
            (Some((bytes, _)), Some(from)) => {
                let (data, full) = (items.start(bytes), failed && bytes == items.size());
                Event::Received { completion, from, tag: tag.0, data, site: transfer.site, full }
            }
        });
        Some(())
    }

    fn note_transfer(&mut self, visit: &mut Visit, args: &Args, failed: bool) -> Vec<Transfer> {
        let shape = visit.shape;
        let sides = [(shape.receive, false), (shape.send, true)];
        let mut transfers: Vec<_> = sides
            .into_iter()
            .filter_map(|(side, is_send)| self.transfer(visit, args, side?, is_send))
            .collect();
        if !shape.is_persistent {
            transfers.iter_mut().for_each(|transfer| _ = self.begin(transfer, shape.made.is_some()));
        }
        if shape.send.zip(shape.receive).is_some_and(|(send, receive)| send.buffer == receive.buffer) {
            transfers.iter_mut().for_each(|transfer| transfer.checksum = None);
        }
        if shape.made.is_none() {
            let end = End { status: status(args, &shape), needed: true, failed };
            transfers.iter_mut().for_each(|transfer| _ = self.end(visit, transfer, end));
        }
        transfers
    }

    fn note_probe(&mut self, visit: &mut Visit, args: &Args, reserves: bool) -> Option<()> {
        let (shape, party) = (visit.shape, visit.party.clone()?);
        let (rank, tag) = envelope(status(args, &shape).filter(|_| shape.is_flagged(args))?);
        visit.peers.push((party.job_rank(rank)?, None));
        if shape.flag.is_some() || shape.get(args, "source") == Some(Rank::ANY) {
            self.journal.as_mut().map(|journal| journal.push(Event::Choice));
        }
        let message = args.raw(shape.message.filter(|_| reserves)?).pointee()?;
        let site = visit.site;
        let mut transfer = Transfer {
            is_send: false,
            mode: None,
            party,
            rank,
            tag,
            site,
            buffer: None,
            begun: None,
            checksum: None,
        };
        self.begin(&mut transfer, false);
        self.messages.reserved.insert(message, transfer).map(drop)
    }

    /// Does `work` on what the given request at `index` stands for, and keeps that if `work` says so.
    fn update(
        &mut self,
        visit: &mut Visit,
        index: usize,
        work: impl FnOnce(&mut Self, &mut Visit, &mut Pending) -> bool,
    ) {
        if let Some(&Some((request, serial, _))) = visit.awaiting.requests.get(index)
            && let Some(mut pending) = self.messages.take(request, serial)
            && work(self, visit, &mut pending)
        {
            self.messages.put(request, pending);
        }
    }

    fn complete(&mut self, visit: &mut Visit, index: usize, end: End, is_gone: bool) {
        self.update(visit, index, |observer, visit, pending| {
            if (is_gone || pending.is_persistent) && std::mem::take(&mut pending.is_active) {
                pending.transfers.iter_mut().for_each(|transfer| _ = observer.end(visit, transfer, end));
            }
            !is_gone
        });
    }

    pub(super) fn note_messages(&mut self, visit: &mut Visit, args: &Args, result: &Result<()>) {
        let (shape, given, failed) = (visit.shape, visit.awaiting.requests.len(), result.is_err());
        let has_outputs =
            result.as_ref().err().is_none_or(|it| matches!(it.class(), Class::Truncate | Class::InStatus));
        let mut transfers = Vec::new();
        match shape.role {
            Role::Transfer { .. } if has_outputs => transfers = self.note_transfer(visit, args, failed),
            Role::Probe { reserves } if has_outputs => drop(self.note_probe(visit, args, reserves)),
            Role::Start if has_outputs => (0..given).for_each(|index| {
                self.update(visit, index, |observer, _, pending| {
                    pending.is_active = true;
                    pending.transfers.iter_mut().for_each(|transfer| _ = observer.begin(transfer, true));
                    true
                });
            }),
            Role::Inspection => (0..given).for_each(|index| {
                let request = visit.awaiting.requests[index].map(|it| it.0);
                if request.is_some_and(|request| self.engine.phase(request) == Ok(Phase::Complete)) {
                    self.update(visit, index, |observer, visit, pending| {
                        pending
                            .transfers
                            .iter_mut()
                            .for_each(|transfer| _ = observer.release(transfer, visit.site));
                        true
                    });
                }
            }),
            Role::Completion { .. } | Role::FreeRequest => {
                let needed = shape.role == Role::Completion { needs_all: true };
                let told = status(args, &shape)
                    .filter(|_| has_outputs)
                    .and_then(|first| Some((first, completed(args, &shape, given)?)));
                if told.as_ref().is_some_and(|(_, indices)| indices.is_empty()) {
                    return;
                }
                let now = shape.given.and_then(|index| requests(args, index).ok()).unwrap_or_default();
                let is_gone = |index| now.get(index) == Some(&None);
                for (first, (place, &index)) in
                    told.iter().flat_map(|(first, all)| std::iter::repeat(first).zip(all.iter().enumerate()))
                {
                    self.complete(
                        visit,
                        index,
                        End { status: Some(first.at(place)), needed, failed },
                        is_gone(index),
                    );
                }
                for index in (0..given).filter(|&index| told.is_none() && is_gone(index)) {
                    self.complete(visit, index, End { status: None, needed: false, failed }, true);
                }
            }
            _ => {}
        }
        if let Some(Ok([Some(request)])) =
            shape.made.filter(|_| !failed).map(|index| requests(args, index)).as_ref().map(Result::as_deref)
        {
            let is_persistent = shape.is_persistent;
            self.messages.put(
                *request,
                Pending { site: visit.site, transfers, is_persistent, is_active: !is_persistent },
            );
        }
    }
}
