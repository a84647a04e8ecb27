//! Finds receives and probes from `MPI_ANY_SOURCE` that could have matched another sender.
//!
//! That is so if another rank's message fits the pattern, went to no receive that was posted earlier, and was not sent
//! in consequence of the first.

use std::collections::{HashMap, VecDeque};

use tutti_evidence::Fault;

use super::FindingSink;
use super::clock::Clock;
use super::matching::Send;

/// How many of a rank's latest receives on a communicator are compared with each other.
const KEPT: usize = 64;

/// A receive or a probe that has found its message.
pub struct Match {
    pub posted: u64,
    pub completed: u64,
    /// The source and the tag that it asked for.
    pub wanted: (Option<u32>, Option<u32>),
    pub from: u32,
    pub site: u32,
    /// What a receive has taken, and its sender's clock.
    pub send: Option<(Send, Clock)>,
}

/// By the receiver and the communicator, for those that have had a wildcard.
#[derive(Default)]
pub struct Wildcards(HashMap<(u32, [u8; 16]), VecDeque<Match>>);

impl Match {
    fn could_match(&self, send: &Send, sent: &Clock) -> bool {
        let (source, tag) = self.wanted;
        source.is_none()
            && send.from != self.from
            && tag.is_none_or(|tag| tag == send.tag)
            && !sent.knows(send.to, self.completed)
    }

    fn report(&self, sink: &mut FindingSink, send: &Send) {
        let own =
            sink.side(send.to, self.site, &format!("from any source, which matched rank {}", self.from));
        sink.findings.add(Fault::WildcardRace, vec![own, sink.send(send)]);
    }
}

impl Wildcards {
    pub fn expect(&mut self, rank: u32, context: [u8; 16]) {
        self.0.entry((rank, context)).or_default();
    }

    pub fn add(&mut self, sink: &mut FindingSink, clock: &mut Clock, context: [u8; 16], new: Match) {
        let Some(matches) = self.0.get_mut(&(clock.rank, context)) else { return };
        new.wanted.0.is_none().then(|| clock.mark());
        let pairs =
            matches.iter().rev().map(|old| if old.posted < new.posted { (old, &new) } else { (&new, old) });
        let mut races = pairs.filter_map(|(first, second)| Some((first, second.send.as_ref()?)));
        if let Some((first, (send, _))) = races.find(|(first, (send, sent))| first.could_match(send, sent)) {
            first.report(sink, send);
        }
        (matches.len() == KEPT).then(|| matches.pop_front());
        matches.push_back(new);
    }

    pub fn add_unreceived(&self, sink: &mut FindingSink, send: &Send, sent: &Clock) {
        let mut matches = self.0.get(&(send.to, send.scope.context)).into_iter().flatten();
        matches.rfind(|it| it.could_match(send, sent)).inspect(|it| it.report(sink, send));
    }
}
