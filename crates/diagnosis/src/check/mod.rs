//! `--check`: finds misuse in the journals of a job's ranks.
//!
//! Within this module ranks are those of the one job, and a place is a position in a rank's journal.

mod accesses;
mod clock;
mod collectives;
mod findings;
mod matching;
mod ordering;
mod replay;
mod wildcards;

use std::collections::{BTreeMap, BTreeSet};

use tutti_evidence::journal::{Data, Effect, Event, JournalChunk, PeerData};
use tutti_evidence::{Fault, RankId};

use crate::sites::{NameTable, Translation};
use crate::words;
use collectives::CollectiveChecker;
use findings::{Findings, Side};
use matching::{Matcher, Receive, Send};
use ordering::Ordering;
use replay::{Need, Replay, Step};

/// What is known of one rank.
#[derive(Default)]
struct RankJournal {
    translation: Translation,
    /// The place of its next event.
    place: u64,
    is_threaded: bool,
    /// Where it finalized, if that is the last that it has done.
    end: Option<u32>,
}

#[derive(Default)]
struct Job {
    ranks: BTreeMap<u32, RankJournal>,
    matcher: Matcher,
    open_collectives: CollectiveChecker,
    replay: Replay,
    ordering: Ordering,
    /// By rank and place.
    suspicions: BTreeMap<(u32, u64), (Fault, Vec<Side>)>,
    unchecked: BTreeSet<String>,
}

/// Checks a run.
#[derive(Default)]
pub struct Checker {
    name_table: NameTable,
    findings: Findings,
    jobs: BTreeMap<u32, Job>,
}

/// Where the parts of the checker put what they find in one job.
struct FindingSink<'a> {
    job: u32,
    name_table: &'a NameTable,
    findings: &'a mut Findings,
}

impl FindingSink<'_> {
    /// A rank's part in a fault. `detail` follows the name of the call.
    fn side(&self, rank: u32, site: u32, detail: &str) -> Side {
        let text = format!("{} {detail}", self.name_table.call(site)).trim_end().replace(" ,", ",");
        Side { id: RankId { job: self.job, rank }, site, text }
    }

    /// For example "of 4 × MPI_INT".
    fn data(&self, data: &Data) -> String {
        format!("of {} × {}", data.count, self.name_table.text(data.datatype))
    }

    fn send(&self, send: &Send) -> Side {
        let (to, on) =
            (words::ranks([RankId { job: self.job, rank: send.to }]), self.name_table.text(send.scope.name));
        self.side(
            send.from,
            send.site,
            &format!("{} to {to}, tag {}, on {on}", self.data(&send.data), send.tag),
        )
    }
}

/// Whether two runs of data cannot be the two ends of one message.
fn differ(one: &Data, other: &Data) -> bool {
    let hashes = one.signature.zip(other.signature).or(one.format.zip(other.format));
    one.bytes != other.bytes || hashes.is_some_and(|(one, other)| one != other)
}

/// Gives an event's sites and texts their common numbers.
fn translate(event: &mut Event, translation: &Translation) {
    let site = |site: &mut u32| *site = translation.site(*site);
    let text = |text: &mut u32| *text = translation.text(*text);
    match event {
        Event::Send { scope, data, site: own, .. } => {
            _ = (site(own), text(&mut scope.name), text(&mut data.datatype))
        }
        Event::Sent { completion } => site(&mut completion.site),
        Event::Received { completion, data, site: own, .. } => {
            _ = (site(own), site(&mut completion.site), text(&mut data.datatype))
        }
        Event::Collective { call } => {
            site(&mut call.site);
            call.operation
                .iter_mut()
                .chain(&mut call.assertions)
                .chain([&mut call.scope.name])
                .for_each(text);
            for shares in [&mut call.gives, &mut call.takes] {
                match shares {
                    PeerData::Nothing => {}
                    PeerData::Same { data } => text(&mut data.datatype),
                    PeerData::Each { data } => data.iter_mut().for_each(|data| text(&mut data.datatype)),
                }
            }
        }
        Event::Access { access } => {
            _ = (site(&mut access.site), text(&mut access.scope.name));
            if let Effect::Atomic { element, .. } = &mut access.effect {
                text(element);
            }
        }
        Event::Locked { scope, site: own, .. }
        | Event::NoPut { scope, site: own }
        | Event::NoStore { scope, site: own, .. } => _ = (site(own), text(&mut scope.name)),
        Event::Notify { handshake } | Event::Await { handshake } => site(&mut handshake.site),
        Event::Finding { sides, .. } | Event::Suspicion { sides, .. } => {
            sides.iter_mut().for_each(|side| site(&mut side.0))
        }
        Event::Probed { site: own, .. } | Event::End { site: own } => site(own),
        Event::Receive { .. }
        | Event::Void { .. }
        | Event::Abandoned { .. }
        | Event::Members { .. }
        | Event::CollectiveStarted { .. }
        | Event::CollectiveAwaited { .. }
        | Event::CollectiveEnded { .. }
        | Event::Interrupted { .. }
        | Event::Completed { .. }
        | Event::Polled { .. }
        | Event::Signal
        | Event::Withdrawn { .. }
        | Event::Unchecked { .. } => {}
    }
}

impl Job {
    fn read(&mut self, sink: &mut FindingSink, rank: u32, place: u64, event: Event) {
        let own = |sink: &FindingSink, sides: Vec<(u32, String)>| {
            sides
                .into_iter()
                .map(|(site, detail)| sink.side(rank, site, &words::printable(&detail)))
                .collect()
        };
        self.ordering.push(rank, place, event.clone());
        self.ranks.entry(rank).or_default().end = None;
        match event {
            Event::Send { scope, to, tag, data, site, synchronous, buffered } => {
                let send = Send {
                    scope,
                    from: rank,
                    to,
                    tag,
                    data,
                    site,
                    place,
                    synchronous,
                    buffered,
                    is_awaited: false,
                };
                self.matcher.send(send);
            }
            Event::Receive { context, from, tag } => {
                self.matcher.post(rank, place, context, from, tag);
                self.replay.post(rank, place, from.is_none());
            }
            Event::Sent { completion } => {
                if let Some(send) =
                    self.matcher.sent(rank, completion.begun).filter(|it| completion.needed && !it.buffered)
                {
                    send.is_awaited = true;
                    let need = Need::Receiver { begun: completion.begun, is_optional: !send.synchronous };
                    self.replay.push(rank, Step { place, site: completion.site, need, is_certain: true });
                }
            }
            Event::Received { completion, from, tag, data, site, full } => {
                let receive = Receive { rank, place: completion.begun, data, site, full };
                self.matcher.received(receive, from, tag);
                let need = Need::Sender { begun: completion.begun };
                self.replay
                    .push(rank, Step { place, site: completion.site, need, is_certain: completion.needed });
                self.replay.settle(rank, completion.begun);
            }
            Event::Void { begun } => {
                self.matcher.void(rank, begun);
                self.replay.settle(rank, begun);
            }
            Event::Abandoned { begun } => {
                self.matcher.abandon(rank, begun);
                self.ordering.give_up();
                self.unchecked.insert("messages to a rank after a cancelled send to it was freed".into());
            }
            Event::Probed { is_choice: true, .. } => self.replay.choose(rank),
            Event::Members { context, members } => self.open_collectives.add_members(context, members),
            Event::Interrupted { context } => self.open_collectives.interrupt(context),
            Event::CollectiveAwaited { context, number } => {
                self.open_collectives.add_wait(rank, (context, number))
            }
            Event::Collective { call } => {
                self.replay.add_call(rank, place, &call);
                self.open_collectives.add_call(sink, rank, call);
            }
            Event::Finding { fault, sides } => sink.findings.add(fault, own(sink, sides)),
            Event::Suspicion { fault, sides } => {
                _ = self.suspicions.insert((rank, place), (fault, own(sink, sides)))
            }
            Event::Withdrawn { begun } => _ = self.suspicions.remove(&(rank, begun)),
            Event::Unchecked { what } => _ = self.unchecked.insert(words::printable(&what)),
            Event::End { site } => self.ranks.entry(rank).or_default().end = Some(site),
            // Only their order matters.
            _ => {}
        }
    }

    /// Draws what conclusions the journals so far allow.
    fn advance(&mut self, sink: &mut FindingSink) {
        while let Some((send, receive)) = self.matcher.next_pair() {
            // The messages of threads may have gone in another order than their events.
            let is_ordered = [send.from, send.to].iter().all(|rank| !self.ranks[rank].is_threaded);
            let is_cut = receive.full && receive.data.bytes < send.data.bytes;
            if is_ordered
                && (is_cut || (send.data.bytes == receive.data.bytes && differ(&send.data, &receive.data)))
            {
                let sides =
                    vec![sink.send(&send), sink.side(receive.rank, receive.site, &sink.data(&receive.data))];
                sink.findings.add(if is_cut { Fault::Truncated } else { Fault::Types }, sides);
            }
            self.ordering.pair(&send, &receive);
            self.replay.pair(send, &receive);
        }
        self.replay.advance(sink);
        self.ordering.advance(sink);
    }

    fn conclude(&mut self, sink: &mut FindingSink) {
        self.open_collectives.conclude(sink, &|rank| self.ranks.get(&rank)?.end);
        self.matcher.trust_sends();
        self.advance(sink);
        let unreceived = self.matcher.unreceived();
        self.ordering.conclude(sink, &unreceived);
        std::mem::take(&mut self.suspicions)
            .into_values()
            .for_each(|(fault, sides)| sink.findings.add(fault, sides));
        for send in unreceived {
            if let Some(end) = self.ranks.get(&send.to).and_then(|rank| rank.end) {
                let sides = vec![sink.send(send), sink.side(send.to, end, "")];
                sink.findings.add(Fault::MessageLeft, sides);
            }
        }
    }
}

impl Checker {
    /// The last line of the report.
    fn unchecked(&self) -> String {
        let ranks = |is_it: fn(&RankJournal) -> bool| {
            let jobs = self
                .jobs
                .iter()
                .flat_map(|(&job, it)| it.ranks.iter().map(move |(&rank, it)| (RankId { job, rank }, it)));
            let ids: Vec<_> = jobs.filter(|it| is_it(it.1)).map(|it| it.0).collect();
            (!ids.is_empty()).then(|| words::ranks(ids))
        };
        let mut parts = vec!["the program's own loads".to_owned(), "paths that this run did not take".into()];
        parts.extend(
            ranks(|it| it.end.is_none())
                .map(|ranks| format!("what was left unfinished on {ranks}, which did not finalize")),
        );
        parts.extend(ranks(|it| it.is_threaded).map(|ranks| {
            format!("types, buffering and stores on {ranks}, where several threads communicated")
        }));
        let is_lost = self.jobs.values().any(|job| job.ordering.is_lost());
        parts.extend(is_lost.then(|| "races after a message that could not be followed".into()));
        parts.extend(
            BTreeSet::from_iter(self.jobs.values().flat_map(|job| &job.unchecked)).into_iter().cloned(),
        );
        format!("Not checked: {}.\n", parts.join("; "))
    }

    /// Reads the next chunk of a rank's journal.
    pub fn read(&mut self, id: RankId, chunk: JournalChunk, is_threaded: bool) {
        let job = self.jobs.entry(id.job).or_default();
        let mut journal = job.ranks.remove(&id.rank).unwrap_or_default();
        self.name_table.learn(&chunk.names, &mut journal.translation);
        let (first, mut events) = (journal.place, chunk.events);
        events.iter_mut().for_each(|event| translate(event, &journal.translation));
        job.ranks.insert(id.rank, RankJournal { place: first + events.len() as u64, is_threaded, ..journal });
        if is_threaded {
            job.replay.stop_awaiting(id.rank);
        }
        let sink =
            &mut FindingSink { job: id.job, name_table: &self.name_table, findings: &mut self.findings };
        (first..).zip(events).for_each(|(place, event)| job.read(sink, id.rank, place, event));
        job.advance(sink);
    }

    /// The report on all that was read, and whether it has any error. There is none if nothing was read.
    pub fn conclude(mut self) -> Option<(String, bool)> {
        for (&number, job) in &mut self.jobs {
            job.conclude(&mut FindingSink {
                job: number,
                name_table: &self.name_table,
                findings: &mut self.findings,
            });
        }
        let (report, has_errors) = self.findings.report(&self.name_table);
        let gap = if report.lines().count() > 1 { "\n" } else { "" };
        (!self.jobs.is_empty()).then(|| (format!("{report}{gap}{}", self.unchecked()), has_errors))
    }
}
