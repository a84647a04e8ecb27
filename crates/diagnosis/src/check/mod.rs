//! `--check`: finds misuse in the journals of a job's ranks. It only reads, so the program runs as it otherwise would.
//!
//! Within this module ranks are those of the one job, and a place is a position in a rank's journal.

mod collectives;
mod findings;
mod matching;
mod replay;

use std::collections::BTreeMap;

use tutti_evidence::RankId;
use tutti_evidence::journal::{Data, Event, Page, Shares};

use crate::sites::{NameTable, Translation};
use crate::words;
use collectives::CollectiveChecker;
use findings::{Fault, Findings, Side};
use matching::{Matcher, Receive, Send};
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
    one.bytes != other.bytes || one.signature.zip(other.signature).is_some_and(|(one, other)| one != other)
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
            call.operation.iter_mut().chain([&mut call.scope.name]).for_each(text);
            for shares in [&mut call.gives, &mut call.takes] {
                match shares {
                    Shares::Nothing => {}
                    Shares::Same { data } => text(&mut data.datatype),
                    Shares::Each { data } => data.iter_mut().for_each(|data| text(&mut data.datatype)),
                }
            }
        }
        Event::Changed { site: one, noticed: other } | Event::Overlap { site: one, pending: other } => {
            _ = (site(one), site(other))
        }
        Event::Left { site: own, noun, .. } => _ = (site(own), text(noun)),
        Event::End { site: own } => site(own),
        Event::Receive { .. } | Event::Void { .. } | Event::Abandoned { .. } | Event::Choice => {}
    }
}

impl Job {
    fn read(&mut self, sink: &mut FindingSink, rank: u32, place: u64, event: Event) {
        match event {
            Event::Send { scope, to, tag, data, site, patient, buffered } => {
                let send = Send {
                    scope,
                    from: rank,
                    to,
                    tag,
                    data,
                    site,
                    place,
                    patient,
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
                    let need = Need::Receiver { begun: completion.begun, is_optional: !send.patient };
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
            Event::Abandoned { begun } => self.matcher.abandon(rank, begun),
            Event::Choice => self.replay.choose(rank),
            Event::Collective { call } => {
                self.replay.add_call(rank, place, &call);
                self.open_collectives.add_call(sink, rank, call);
            }
            Event::Changed { site, noticed } => {
                let sides =
                    vec![sink.side(rank, site, ""), sink.side(rank, noticed, "found the buffer changed")];
                sink.findings.add(Fault::ChangedBuffer, sides);
            }
            Event::Overlap { site, pending } => {
                let sides = vec![
                    sink.side(rank, pending, ", not yet complete"),
                    sink.side(rank, site, "into some of the same memory"),
                ];
                sink.findings.add(Fault::OverlappingReceives, sides);
            }
            Event::Left { site, noun, count, active } => {
                let side = sink.side(
                    rank,
                    site,
                    &format!("made {}", words::count(count, sink.name_table.text(noun))),
                );
                sink.findings.add(if active { Fault::RequestLeft } else { Fault::HandleLeft }, vec![side]);
            }
            Event::End { site } => self.ranks.entry(rank).or_default().end = Some(site),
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
            self.replay.pair(send, &receive);
        }
        self.replay.advance(sink);
    }

    fn conclude(&mut self, sink: &mut FindingSink) {
        self.open_collectives.conclude(sink);
        self.matcher.trust_sends();
        self.advance(sink);
        for send in self.matcher.unreceived() {
            if let Some(end) = self.ranks.get(&send.to).and_then(|rank| rank.end) {
                let sides = vec![sink.send(send), sink.side(send.to, end, "")];
                sink.findings.add(Fault::MessageLeft, sides);
            }
        }
    }
}

impl Checker {
    /// Reads the next page of a rank's journal.
    pub fn read(&mut self, id: RankId, page: Page, is_threaded: bool) {
        let job = self.jobs.entry(id.job).or_default();
        let mut journal = job.ranks.remove(&id.rank).unwrap_or_default();
        self.name_table.learn(&page.glossary, &mut journal.translation);
        let (first, mut events) = (journal.place, page.events);
        events.iter_mut().for_each(|event| translate(event, &journal.translation));
        job.ranks.insert(
            id.rank,
            RankJournal { place: first + events.len() as u64, is_threaded, end: None, ..journal },
        );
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
        (!self.jobs.is_empty()).then(|| self.findings.report(&self.name_table))
    }
}
