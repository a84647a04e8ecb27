//! Adds up where a rank's time goes. Its memory is bounded however long the program runs.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant, SystemTime};

use tutti_engine::Engine;
use tutti_evidence::profile::{Attendance, Delay, Profile, Span, Total, Traffic};
use tutti_evidence::{Glossary, PROFILE_EVENTS, PROFILE_HTML, PROFILE_TRACE};

use super::{THREAD, Visit};
use crate::call::{Pattern, Role};

/// How many collective calls a job's ranks keep between them.
const MOST_ATTENDANCES: usize = 1 << 19;
/// Whatever the job's size, a rank keeps this many calls of each sort.
const FEWEST: usize = 64;
/// And no more than this many, which fit in one report.
const MOST: usize = 1 << 19;

pub struct Profiler {
    start: Instant,
    origin: SystemTime,
    totals: Vec<Total>,
    delays: HashMap<(u32, u32), u64>,
    attendances: Vec<Attendance>,
    room_for_attendances: usize,
    sparsity: u32,
    spans: Vec<Span>,
    room_for_spans: usize,
    /// No call that is shorter is kept.
    shortest: u64,
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

impl Profiler {
    pub fn new(engine: &Engine) -> Self {
        let (registry, ranks) = (engine.registry(), engine.directory().job_size());
        let has_timeline = [&PROFILE_HTML, &PROFILE_TRACE].iter().any(|file| !registry.get(file).is_empty());
        let share = |all: usize| (all / ranks).clamp(FEWEST, MOST);
        Self {
            start: Instant::now(),
            origin: SystemTime::now(),
            totals: Vec::new(),
            delays: HashMap::new(),
            attendances: Vec::new(),
            room_for_attendances: share(MOST_ATTENDANCES),
            sparsity: 0,
            spans: Vec::new(),
            room_for_spans: share(registry.get(&PROFILE_EVENTS) as usize),
            shortest: if has_timeline { 0 } else { u64::MAX },
        }
    }

    pub(super) fn record(&mut self, visit: &Visit, start: Instant, time: Duration) {
        let (site, start, time) = (visit.site, nanos(start - self.start), nanos(time));
        self.totals.resize(self.totals.len().max(site as usize + 1), Total::default());
        let total = &mut self.totals[site as usize];
        (total.calls, total.time, total.bytes) =
            (total.calls + 1, total.time + time, total.bytes + visit.bytes);

        // What was not timed by itself goes to the first peer that was not, which is a receive's if there is one.
        let timed = visit.peers.iter().map_while(|&(peer, time)| Some((peer, nanos(time?))));
        let rest = time.saturating_sub(timed.clone().map(|it| it.1).sum());
        let last = visit.peers.get(2 * timed.clone().count()).map(|&(peer, _)| (peer, rest));
        timed.chain(last).for_each(|(peer, time)| *self.delays.entry((site, peer)).or_default() += time);

        let mut hasher = DefaultHasher::new();
        match (visit.shape.role, &visit.party) {
            (Role::Collective { pattern, synchronizing }, Some(party))
                if visit.shape.made.is_none() && pattern != Pattern::Neighbor =>
            {
                (party.scope.context, visit.occasion).hash(&mut hasher);
                self.attend(Attendance { key: hasher.finish(), site, start, time, synchronizing });
            }
            _ if visit.shape.role == Role::Finalize && visit.shape.call.params.is_empty() => {
                self.attend(Attendance { key: 0, site, start, time, synchronizing: true });
            }
            _ => {}
        }
        if time >= self.shortest {
            let (communicator, peer) =
                (visit.party.as_ref().map(|it| it.scope.name), visit.peers.first().map(|it| it.0));
            self.keep(Span {
                site,
                thread: THREAD.with(|&it| it),
                start,
                time,
                communicator,
                peer,
                bytes: visit.bytes,
            });
        }
    }

    /// All ranks thin out the same calls, so those that are left can be compared.
    fn attend(&mut self, attendance: Attendance) {
        if self.attendances.len() >= self.room_for_attendances {
            self.sparsity += 1;
            self.attendances.retain(|it| it.key.trailing_zeros() >= self.sparsity);
        }
        self.attendances.extend(Some(attendance).filter(|it| it.key.trailing_zeros() >= self.sparsity));
    }

    /// When there is no room the shorter half goes, so the timeline still covers the whole run.
    fn keep(&mut self, span: Span) {
        if self.spans.len() >= self.room_for_spans {
            let middle = self.spans.len() / 2;
            self.shortest = self.spans.select_nth_unstable_by_key(middle, |span| span.time).1.time + 1;
            self.spans.retain(|span| span.time >= self.shortest);
        }
        self.spans.push(span);
    }

    pub fn conclude(&self, engine: &Engine, glossary: Glossary) -> Profile {
        let mut traffic = BTreeMap::new();
        for (peer, _, sent) in
            engine.statistics().sent.into_iter().filter(|it| it.0.index() < engine.directory().job_size())
        {
            let total = traffic.entry(peer).or_insert(Traffic { to: peer.0, messages: 0, bytes: 0 });
            (total.messages, total.bytes) = (total.messages + sent.messages, total.bytes + sent.bytes);
        }
        Profile {
            glossary,
            origin: nanos(self.origin.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
            end: nanos(self.start.elapsed()),
            totals: self.totals.clone(),
            traffic: traffic.into_values().collect(),
            delays: self.delays.iter().map(|(&(site, peer), &time)| Delay { site, peer, time }).collect(),
            attendances: self.attendances.clone(),
            sparsity: self.sparsity,
            spans: self.spans.clone(),
        }
    }
}
