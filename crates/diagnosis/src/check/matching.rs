//! Pairs each send with the receive that took it.
//!
//! Messages with one envelope go to receives in the order of posting. But a receive tells its envelope only when it is
//! found complete, and a send may be cancelled until then, so a pair is known once nothing before it is in doubt.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tutti_evidence::journal::{Data, Scope};

/// A context, and the receiving rank.
type Inbox = ([u8; 16], u32);
/// And a source and a tag, which in a pattern may be wildcards.
type Envelope = (Inbox, Option<u32>, Option<u32>);

#[derive(Clone)]
pub struct Send {
    pub scope: Scope,
    pub from: u32,
    pub to: u32,
    pub tag: u32,
    pub data: Data,
    pub site: u32,
    pub place: u64,
    pub synchronous: bool,
    pub buffered: bool,
    /// Whether a call waited for it.
    pub is_awaited: bool,
}

pub struct Receive {
    pub rank: u32,
    pub place: u64,
    pub data: Data,
    pub site: u32,
    pub full: bool,
}

/// The operations with one envelope that have no partner yet, by place.
#[derive(Default)]
struct Line {
    sends: BTreeMap<u64, Send>,
    receives: BTreeMap<u64, Receive>,
}

#[derive(Default)]
pub struct Matcher {
    lines: HashMap<Envelope, Line>,
    /// The lines that have both sends and receives.
    promising: BTreeSet<Envelope>,
    /// The operations that have not ended, by rank and place.
    open_sends: HashMap<(u32, u64), Envelope>,
    open_receives: HashMap<(u32, u64), Envelope>,
    /// The places of those receives, by pattern.
    patterns: HashMap<Envelope, BTreeSet<u64>>,
    /// Those in which a message went to a receive that cannot be known.
    muddled: HashSet<Inbox>,
    /// Where the search for the next pair goes on.
    cursor: Option<Envelope>,
}

fn patterns((inbox, from, tag): Envelope) -> [Envelope; 4] {
    [(inbox, from, tag), (inbox, None, tag), (inbox, from, None), (inbox, None, None)]
}

impl Matcher {
    fn change(&mut self, envelope: Envelope, change: impl FnOnce(&mut Line)) {
        let line = self.lines.entry(envelope).or_default();
        change(line);
        match (line.sends.is_empty(), line.receives.is_empty()) {
            (false, false) => {
                self.promising.insert(envelope);
                return;
            }
            (true, true) => drop(self.lines.remove(&envelope)),
            _ => {}
        }
        self.promising.remove(&envelope);
    }

    pub fn send(&mut self, send: Send) {
        let envelope = ((send.scope.context, send.to), Some(send.from), Some(send.tag));
        if !self.muddled.contains(&envelope.0) {
            self.open_sends.insert((send.from, send.place), envelope);
            self.change(envelope, |line| _ = line.sends.insert(send.place, send));
        }
    }

    /// Ends the send that `rank` began at `place`.
    pub fn sent(&mut self, rank: u32, place: u64) -> Option<&mut Send> {
        self.lines.get_mut(&self.open_sends.remove(&(rank, place))?)?.sends.get_mut(&place)
    }

    pub fn post(&mut self, rank: u32, place: u64, context: [u8; 16], from: Option<u32>, tag: Option<u32>) {
        self.open_receives.insert((rank, place), ((context, rank), from, tag));
        self.patterns.entry(((context, rank), from, tag)).or_default().insert(place);
    }

    fn unpost(&mut self, rank: u32, place: u64) -> Option<Envelope> {
        let pattern = self.open_receives.remove(&(rank, place))?;
        if self.patterns.get_mut(&pattern).is_some_and(|places| places.remove(&place) && places.is_empty()) {
            self.patterns.remove(&pattern);
        }
        Some(pattern).filter(|pattern| !self.muddled.contains(&pattern.0))
    }

    pub fn received(&mut self, receive: Receive, from: u32, tag: u32) {
        if let Some((inbox, ..)) = self.unpost(receive.rank, receive.place) {
            self.change((inbox, Some(from), Some(tag)), |line| {
                _ = line.receives.insert(receive.place, receive)
            });
        }
    }

    pub fn void(&mut self, rank: u32, place: u64) {
        self.unpost(rank, place);
        if let Some(envelope) = self.open_sends.remove(&(rank, place)) {
            self.change(envelope, |line| _ = line.sends.remove(&place));
        }
    }

    /// Nobody knows whether the operation has moved a message, so no later one that it could affect is paired.
    pub fn abandon(&mut self, rank: u32, place: u64) {
        if let Some((inbox, ..)) = self.unpost(rank, place).or_else(|| self.open_sends.remove(&(rank, place)))
        {
            self.muddled.insert(inbox);
            self.lines.retain(|envelope, _| envelope.0 != inbox);
            self.promising.retain(|envelope| envelope.0 != inbox);
        }
    }

    /// The first place at which a receive that is still open could have taken a message with `envelope`.
    fn first_open_receive(&self, envelope: Envelope) -> Option<u64> {
        patterns(envelope).iter().filter_map(|pattern| self.patterns.get(pattern)?.first().copied()).min()
    }

    /// The next pair that is certain. After `None` the search starts afresh.
    pub fn next_pair(&mut self) -> Option<(Send, Receive)> {
        let is_certain = |envelope: &&Envelope| {
            let line = &self.lines[*envelope];
            let (send, receive) = (line.sends.values().next(), line.receives.keys().next());
            send.zip(receive).is_some_and(|(send, &place)| {
                !self.open_sends.contains_key(&(send.from, send.place))
                    && self.first_open_receive(**envelope).is_none_or(|first| first > place)
            })
        };
        let start = self.cursor.unwrap_or_default();
        self.cursor = self.promising.range(start..).find(is_certain).copied();
        let mut pair = None;
        self.change(self.cursor?, |line| pair = line.sends.pop_first().zip(line.receives.pop_first()));
        pair.map(|(send, receive)| (send.1, receive.1))
    }

    /// At the end, takes the sends that never ended to have been sent.
    pub fn trust_sends(&mut self) {
        self.open_sends.clear();
    }

    /// The sends that no receive can have taken.
    pub fn unreceived(&self) -> Vec<&Send> {
        let lines = self.lines.iter().filter(|(envelope, _)| self.first_open_receive(**envelope).is_none());
        let mut sends: Vec<_> = lines.flat_map(|(_, line)| line.sends.values()).collect();
        sends.sort_by_key(|send| (send.from, send.place));
        sends
    }
}
