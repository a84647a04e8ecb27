//! Adds up where a rank's time goes. Its memory is bounded however long the program runs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use rustc_hash::FxHashMap;
use tutti_engine::{Engine, Statistics};
use tutti_evidence::profile::{CollectiveCall, Delay, Profile, Span, Total, Traffic};
use tutti_evidence::{NameList, PROFILE_EVENTS, PROFILE_HTML, PROFILE_TRACE};

use crate::Call;
use crate::record::ActiveCall;

/// A rank sends its totals now and then from this time on, in case it ends in a way that Tutti does not see.
const FIRST_REPORT: Duration = Duration::from_millis(100);
/// How many collective calls a job's ranks keep between them.
const MOST_COLLECTIVES: usize = 1 << 19;
/// Whatever the job's size, a rank keeps this many calls of each sort.
const FEWEST: usize = 64;
/// And no more than this many, which fit in one report.
const MOST: usize = 1 << 19;

/// What a call adds to the profile.
#[derive(Default)]
pub struct Sample {
    pub time: Option<Duration>,
    pub bytes: u64,
    /// The name of its communicator.
    pub communicator: Option<u32>,
    /// The ranks that it sent to or waited for, each with the time that is known to be theirs.
    pub peers: Vec<(u32, Option<Duration>)>,
    /// For a blocking collective call: a key that is the same on all ranks, and whether they leave together.
    pub collective: Option<(u64, bool)>,
}

pub struct Profiler {
    /// Whether the launcher has the final profile, and no call has been made since.
    pub is_delivered: bool,
    is_complete: bool,
    job_size: usize,
    /// When the traffic is next counted.
    next_update: u64,
    traffic: Vec<Traffic>,
    start: Instant,
    origin: SystemTime,
    totals: Vec<Total>,
    delays: FxHashMap<(u32, u32), u64>,
    collectives: Vec<CollectiveCall>,
    room_for_collectives: usize,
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
            is_delivered: false,
            is_complete: false,
            job_size: ranks,
            next_update: 0,
            traffic: Vec::new(),
            start: Instant::now(),
            origin: SystemTime::now(),
            totals: Vec::new(),
            delays: FxHashMap::default(),
            collectives: Vec::new(),
            room_for_collectives: share(MOST_COLLECTIVES),
            sparsity: 0,
            spans: Vec::new(),
            room_for_spans: share(registry.get(&PROFILE_EVENTS) as usize),
            shortest: if has_timeline { 0 } else { u64::MAX },
        }
    }

    /// Adds a call that has ended, and says whether an [`update`](Self::update) is due.
    pub fn add(&mut self, call: &Call) -> bool {
        let (site, sample) = (call.site, &call.sample);
        let (start, time) = (nanos(call.start - self.start), nanos(sample.time.unwrap_or_default()));
        self.totals.resize(self.totals.len().max(site as usize + 1), Total::default());
        let total = &mut self.totals[site as usize];
        (total.calls, total.time, total.bytes) =
            (total.calls + 1, total.time + time, total.bytes + sample.bytes);

        // What was not timed by itself goes to the first peer that was not, which is a receive's if there is one.
        let timed = sample.peers.iter().map_while(|&(peer, time)| Some((peer, nanos(time?))));
        let rest = time.saturating_sub(timed.clone().map(|it| it.1).sum());
        let last = sample.peers.get(2 * timed.clone().count()).map(|&(peer, _)| (peer, rest));
        timed.chain(last).for_each(|(peer, time)| *self.delays.entry((site, peer)).or_default() += time);

        if let Some((key, synchronizing)) = sample.collective {
            self.keep_collective(CollectiveCall { key, site, start, time, synchronizing });
        }
        if time >= self.shortest {
            let (communicator, peer) = (sample.communicator, sample.peers.first().map(|it| it.0));
            self.keep(Span {
                site,
                thread: call.thread,
                start,
                time,
                communicator,
                peer,
                bytes: sample.bytes,
            });
        }
        start + time >= self.next_update
    }

    /// All ranks thin out the same calls, so those that are left can be compared.
    fn keep_collective(&mut self, call: CollectiveCall) {
        if self.collectives.len() >= self.room_for_collectives {
            self.sparsity += 1;
            self.collectives.retain(|it| it.key.trailing_zeros() >= self.sparsity);
        }
        self.collectives.extend(Some(call).filter(|it| it.key.trailing_zeros() >= self.sparsity));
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

    /// Takes in the engine's counts, and says whether to send the profile. The intervals grow with the run.
    pub fn update(&mut self, statistics: Statistics, is_complete: bool) -> bool {
        let mut traffic = BTreeMap::new();
        for (peer, _, sent) in statistics.sent.into_iter().filter(|it| it.0.index() < self.job_size) {
            let total = traffic.entry(peer).or_insert(Traffic { to: peer.0, messages: 0, bytes: 0 });
            (total.messages, total.bytes) = (total.messages + sent.messages, total.bytes + sent.bytes);
        }
        let now = self.start.elapsed();
        (self.traffic, self.next_update) = (traffic.into_values().collect(), nanos(now + now / 4));
        // Once a whole profile has gone, one without the single calls must not replace it.
        let is_sent = is_complete || (now >= FIRST_REPORT && !self.is_complete);
        (self.is_delivered, self.is_complete) = (false, self.is_complete || is_complete);
        is_sent
    }

    /// The profile so far, in which the `active` calls end now. Only a `whole` one has the single calls.
    pub fn profile(&self, names: NameList, active: &[ActiveCall], whole: bool) -> Profile {
        let mut totals = self.totals.clone();
        totals.resize(names.sites.len(), Total::default());
        let (collectives, mut spans) =
            if whole { (self.collectives.clone(), self.spans.clone()) } else { Default::default() };
        for &ActiveCall { thread, site, start, .. } in active {
            let (total, time) = (&mut totals[site as usize], nanos(start.elapsed()));
            (total.calls, total.time) = (total.calls + 1, total.time + time);
            let span = Span {
                site,
                thread,
                start: nanos(start - self.start),
                time,
                communicator: None,
                peer: None,
                bytes: 0,
            };
            spans.extend((whole && time >= self.shortest).then_some(span));
        }
        Profile {
            names,
            origin: nanos(self.origin.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
            end: nanos(self.start.elapsed()),
            is_complete: self.is_complete,
            totals,
            traffic: self.traffic.clone(),
            delays: self.delays.iter().map(|(&(site, peer), &time)| Delay { site, peer, time }).collect(),
            collectives,
            sparsity: self.sparsity,
            spans,
        }
    }
}
