//! Where this rank is, and what is in its queues, in the user's terms.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use tutti_engine::{Awaited, Comm, Context, Group, Queued, Rank, Tag};
use tutti_evidence::status::{
    Activity, Communicator, Kind, Label, Operation, Purpose, Queues, Span, Status, Wait,
};
use tutti_evidence::{Address, Code};
use tutti_os::sample::Thread;
use tutti_os::stack::Frame;

use super::{INTERFACE_HOOKS, Inspector, with_retries};

/// How many entries of each kind and purpose are described.
const OLDEST: usize = 16;
/// How many communicators are described though no operation names them.
const IDLE_COMMUNICATORS: usize = 32;

/// What is kept of a communicator, which another thread may free meanwhile.
struct Known {
    context: Context,
    label: Label,
    rank: Rank,
    local: Group,
    remote: Option<Group>,
    collectives: u32,
}

#[derive(Default)]
struct Catalogue {
    known: Vec<Known>,
    /// For each context: its communicator, its purpose, and whether its ranks are those of a remote group.
    contexts: HashMap<Context, (usize, Purpose, bool)>,
    /// The communicators to describe, by their index in `known`.
    named: Vec<usize>,
}

impl Catalogue {
    fn add(&mut self, comm: &Comm, label: Label) {
        let (index, context) = (self.known.len(), comm.context());
        let own = if label.noun == "communicator" { Purpose::User } else { Purpose::Other };
        let (within, across) = ((Purpose::Collective, false), (Purpose::Collective, true));
        let uses = [(own, true), within, across, within];
        for (number, (purpose, across)) in (0..).zip(uses) {
            self.contexts.insert(context.sibling(number), (index, purpose, across));
        }
        let (local, remote) = (comm.group().clone(), comm.remote_group().cloned());
        self.known.push(Known {
            context,
            label,
            rank: comm.rank(),
            local,
            remote,
            collectives: comm.collectives_begun(),
        });
    }

    fn name(&mut self, index: usize) -> u32 {
        let place = self.named.iter().position(|&named| named == index);
        place.unwrap_or_else(|| {
            self.named.push(index);
            self.named.len() - 1
        }) as u32
    }

    fn purpose(&self, context: Context) -> Purpose {
        self.contexts.get(&context).map_or(Purpose::Other, |found| found.1)
    }
}

fn kind(queued: Queued) -> Kind {
    match queued {
        Queued::Receive => Kind::Receive,
        Queued::Send(..) => Kind::Send,
        Queued::Arrival => Kind::Arrival,
    }
}

impl Inspector<'_> {
    fn catalogue(&self) -> Catalogue {
        let mut catalogue = Catalogue::default();
        match INTERFACE_HOOKS.get() {
            Some(hooks) => (hooks.communicators)(&mut |comm, label| catalogue.add(comm, label)),
            None => {
                let label = Label { noun: "communicator".into(), name: "the world".into(), number: 0 };
                catalogue.add(&Comm::world(self.engine, "world"), label);
                // This is not the program's own copy, so it has counted no collective operation.
                catalogue.known[0].collectives = u32::MAX;
            }
        }
        catalogue
    }

    fn describe(&self, catalogue: &mut Catalogue, entry: &tutti_engine::Operation) -> Operation {
        let (envelope, found) = (entry.envelope, catalogue.contexts.get(&entry.envelope.context).copied());
        let group = found.map(|(index, _, across)| {
            let known = &catalogue.known[index];
            known.remote.as_ref().filter(|_| across).unwrap_or(&known.local)
        });
        let (rank, peer) = match entry.queued {
            Queued::Send(peer, _) => (group.and_then(|group| group.rank_of(peer)), Some(peer)),
            _ => (Some(envelope.source), group.and_then(|group| group.get(envelope.source))),
        };
        Operation {
            kind: kind(entry.queued),
            purpose: catalogue.purpose(envelope.context),
            communicator: found.map(|(index, ..)| catalogue.name(index)),
            rank: rank.filter(|&rank| rank != Rank::ANY).map(|rank| rank.0),
            peer: peer.and_then(|peer| self.name(peer)),
            tag: (envelope.tag != Tag::ANY).then_some(envelope.tag.0),
            bytes: entry.bytes as u64,
        }
    }

    fn communicator(&self, known: &Known) -> Communicator {
        let mut members: Vec<Span> = Vec::new();
        let all = known.local.members().iter().chain(known.remote.iter().flat_map(Group::members));
        for first in all.filter_map(|&peer| self.name(peer)) {
            match members.last_mut() {
                Some(last) if (last.first.job, last.first.rank + last.count) == (first.job, first.rank) => {
                    last.count += 1;
                }
                _ => members.push(Span { first, count: 1 }),
            }
        }
        Communicator {
            context: known.context.to_bytes(),
            label: known.label.clone(),
            rank: known.rank.0,
            size: known.remote.as_ref().unwrap_or(&known.local).size() as u32,
            members,
            collectives: known.collectives,
        }
    }

    /// The queues, and the entry of each of `awaited` that has one.
    fn queues(
        &self,
        catalogue: &mut Catalogue,
        awaited: &[Awaited],
    ) -> Option<(Queues, Vec<Option<Operation>>)> {
        let (mut counts, mut oldest, mut found) = (BTreeMap::new(), Vec::new(), vec![None; awaited.len()]);
        self.engine.inspect_queues(Some(&mut |entry| {
            let is_it = |&it: &Awaited| entry.request.map(Awaited::Request) == Some(it);
            awaited.iter().position(is_it).inspect(|&index| found[index] = Some(entry));
            let class = (kind(entry.queued), catalogue.purpose(entry.envelope.context));
            let count: &mut usize = counts.entry(class).or_default();
            *count += 1;
            oldest.extend((*count <= OLDEST && class.1 != Purpose::Other).then_some(entry));
        }))?;
        let count = |kind| counts.get(&(kind, Purpose::User)).map_or(0, |&count| count as u64);
        let queues = Queues {
            receives: count(Kind::Receive),
            sends: count(Kind::Send),
            arrivals: count(Kind::Arrival),
            oldest: oldest.iter().map(|entry| self.describe(catalogue, entry)).collect(),
        };
        let entries = awaited.iter().zip(found).map(|(awaited, found)| match *awaited {
            Awaited::Message(envelope) => {
                Some(tutti_engine::Operation { queued: Queued::Receive, envelope, bytes: 0, request: None })
            }
            _ => found,
        });
        Some((queues, entries.map(|entry| Some(self.describe(catalogue, &entry?))).collect()))
    }

    pub(super) fn status(&self, started: Instant, main_thread: Option<Thread>) -> Status {
        let (engine, mut catalogue, mut code) = (self.engine, self.catalogue(), Code::default());
        let blocked_threads = engine.long_waits().blocked_threads();
        let poller = engine.long_waits().poller().filter(|_| blocked_threads.is_empty());
        let awaited: Vec<_> = blocked_threads
            .iter()
            .map(|blocked| blocked.awaited)
            .chain(poller.iter().map(|it| it.awaited))
            .collect();
        let (queues, entries) = with_retries(|| self.queues(&mut catalogue, &awaited)).unzip();
        let mut entries = entries.into_iter().flatten();
        let mut locate = |stack: &[Frame]| -> Vec<Address> {
            stack.iter().map(|frame| code.locate(frame.address, Some(frame.function))).collect()
        };
        let activity = if !blocked_threads.is_empty() {
            let waits = blocked_threads.iter().map(|blocked| Wait {
                time: blocked.since.elapsed(),
                stack: locate(&blocked.stack),
                python: blocked.python.clone(),
                awaited: entries.next().flatten(),
            });
            Activity::Waiting { waits: waits.collect() }
        } else if let Some(poller) = poller {
            let (time, stack, awaited) =
                (poller.since.elapsed(), locate(&poller.stack), entries.next().flatten());
            Activity::Polling { poll: Wait { time, stack, python: poller.python, awaited } }
        } else if engine.bell().is_waiting() {
            Activity::Communicating
        } else {
            let (since, last) = engine.long_waits().last_wait().unwrap_or((started, Default::default()));
            let sample = main_thread.and_then(Thread::sample);
            Activity::Running {
                time: since.elapsed(),
                stack: locate(sample.as_ref().map_or(&last, |sample| &sample.frames)),
                is_current: sample.is_some(),
                python: sample.map(|sample| sample.python).unwrap_or_default(),
            }
        };
        (0..catalogue.known.len().min(IDLE_COMMUNICATORS)).for_each(|index| _ = catalogue.name(index));
        let communicators = catalogue.named.iter().map(|&index| self.communicator(&catalogue.known[index]));
        let (communicators, modules) = (communicators.collect(), code.modules());
        Status { pid: std::process::id(), activity, queues, communicators, modules }
    }
}
