//! Deciding that a job can never go on.
//!
//! Ranks answer at different moments, so one survey proves nothing. But if no rank has moved across several, there
//! was a moment at which all were at rest. If each has looked for work since that moment, shared memory holds no
//! frame, and if both ends of every link count the same frames, no network does.
//!
//! That proves a deadlock only if no rank had a doubt in any of those surveys. Otherwise it is a suspicion.

use std::collections::{BTreeMap, HashMap};

use tutti_evidence::RankId;
use tutti_evidence::status::Rest;

use crate::words;

/// A look that is counted after an answer may have begun before it. The next one cannot have.
const LOOKS: u64 = 2;
/// The first round ends after the moment of rest, so the looks of the second all follow it.
const ROUNDS: u32 = 2;

type Rests = BTreeMap<RankId, Rest>;

/// What the surveys have shown, if every rank is blocked and nothing is in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// No rank can ever go on.
    Deadlock,
    /// Something might still act. The text has a line for each such thing, with its ranks.
    Suspicion(String),
}

/// The evidence so far.
#[derive(Default)]
pub struct Proof {
    reference: Rests,
    rounds: u32,
}

/// A rank that has ended has seen its frames arrive, and takes no more.
fn is_in_flight(rests: &Rests) -> bool {
    let mut balance = HashMap::<_, i128>::new();
    for (&id, rest) in rests {
        for link in rest.links.iter().filter(|link| rests.contains_key(&link.peer)) {
            if link.queued {
                return true;
            }
            *balance.entry((id, link.peer)).or_default() += i128::from(link.sent);
            *balance.entry((link.peer, id)).or_default() -= i128::from(link.received);
        }
    }
    balance.values().any(|&frames| frames != 0)
}

impl Proof {
    /// Takes a survey of all ranks that have not ended, unless one was not at rest.
    pub fn add(&mut self, rests: Option<Rests>) -> Option<Finding> {
        let rests = rests.filter(|rests| !is_in_flight(rests)).unwrap_or_default();
        let pairs = || rests.values().zip(self.reference.values());
        let state = |rest: &Rest| (rest.epoch, rest.looks.len(), rest.doubt.is_some());
        let is_same =
            rests.keys().eq(self.reference.keys()) && pairs().all(|(now, then)| state(now) == state(then));
        if rests.is_empty() || !is_same {
            *self = Self { reference: rests, rounds: 0 };
        } else if pairs()
            .flat_map(|(now, then)| now.looks.iter().zip(&then.looks))
            .all(|(now, then)| *now >= then + LOOKS)
        {
            *self = Self { reference: rests, rounds: self.rounds + 1 };
        }
        (self.rounds >= ROUNDS).then(|| self.finding())
    }

    fn finding(&self) -> Finding {
        let mut doubts = BTreeMap::<&str, Vec<RankId>>::new();
        for (&id, rest) in &self.reference {
            rest.doubt.iter().for_each(|doubt| doubts.entry(doubt).or_default().push(id));
        }
        let line = |(doubt, ids)| format!("  On {}, {}.\n", words::ranks(ids), words::printable(doubt));
        if doubts.is_empty() {
            Finding::Deadlock
        } else {
            Finding::Suspicion(doubts.into_iter().map(line).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use tutti_evidence::status::Link;

    use super::*;

    /// In which of six surveys two ranks are first found deadlocked. `change` alters rank 0's answer.
    fn verdict(change: impl Fn(u64, &mut Rest)) -> Option<u64> {
        let (mut proof, id) = (Proof::default(), |rank| RankId { job: 0, rank });
        (0..6).find(|&survey| {
            let link = |peer| Link { peer: id(peer), sent: 5, received: 5, queued: false };
            let rest =
                |peer| Rest { epoch: 9, looks: vec![2 * survey], links: vec![link(peer)], doubt: None };
            let mut first = rest(1);
            change(survey, &mut first);
            proof.add(Some([(id(0), first), (id(1), rest(0))].into())) == Some(Finding::Deadlock)
        })
    }

    #[test]
    fn it_takes_three_still_surveys_with_nothing_in_flight() {
        assert_eq!(verdict(|_, _| ()), Some(2));
        assert_eq!(verdict(|survey, rest| rest.epoch += u64::from(survey >= 2)), Some(4), "a rank stirs");
        assert_eq!(verdict(|_, rest| rest.looks[0] = 1), None, "a thread is not scheduled");
        assert_eq!(verdict(|_, rest| rest.links[0].sent += 1), None, "a frame is on the wire");
        assert_eq!(verdict(|_, rest| rest.links[0].queued = true), None, "a frame waits for room");
        assert_eq!(verdict(|_, rest| rest.doubt = Some("a handler".into())), None, "a handler may run");
        let until_the_second = |survey, rest: &mut Rest| rest.doubt = (survey < 2).then(|| "a thread".into());
        assert_eq!(verdict(until_the_second), Some(4), "a thread ends");
    }
}
