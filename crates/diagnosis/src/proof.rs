//! Deciding that a job can never go on.
//!
//! Ranks answer at different moments, so one survey proves nothing. But if no rank has moved across several, there
//! was a moment at which all were idle. If each has looked for work since that moment, shared memory holds no
//! frame, and if both ends of every link count the same frames, no network does.
//!
//! That proves a deadlock only if nothing but a message could wake any rank in any of those surveys. Otherwise it is a suspicion.

use std::collections::{BTreeMap, HashMap};

use tutti_evidence::RankId;
use tutti_evidence::status::IdleState;
use tutti_os::thread_states::Actor;

use crate::words;

/// A look that is counted after an answer may have begun before it. The next one cannot have.
const LOOKS: u64 = 2;
/// The first round ends after the moment at which all were idle, so the looks of the second all follow it.
const ROUNDS: u32 = 2;

type IdleStates = BTreeMap<RankId, IdleState>;

/// What the surveys have shown, if every rank is blocked and nothing is in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// No rank can ever go on.
    Deadlock,
    /// Something might still act.
    Suspicion {
        /// A line for each such thing, with its ranks.
        wakeups: String,
        /// Whether one of them is a thread outside MPI.
        has_thread: bool,
    },
}

/// The evidence so far.
#[derive(Default)]
pub struct Proof {
    reference: IdleStates,
    rounds: u32,
}

/// A rank that has ended has seen its frames arrive, and takes no more.
fn is_in_flight(idle_states: &IdleStates) -> bool {
    let mut balance = HashMap::<_, i128>::new();
    for (&id, idle_state) in idle_states {
        for link in idle_state.links.iter().filter(|link| idle_states.contains_key(&link.peer)) {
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
    /// Takes a survey of all ranks that have not ended, unless one was not idle.
    pub fn add(&mut self, idle_states: Option<IdleStates>) -> Option<Finding> {
        let idle_states = idle_states.filter(|idle_states| !is_in_flight(idle_states)).unwrap_or_default();
        let pairs = || idle_states.values().zip(self.reference.values());
        let state = |idle_state: &IdleState| {
            (idle_state.epoch, idle_state.looks.len(), idle_state.possible_wakeup.is_some())
        };
        let is_same = idle_states.keys().eq(self.reference.keys())
            && pairs().all(|(now, then)| state(now) == state(then));
        if idle_states.is_empty() || !is_same {
            *self = Self { reference: idle_states, rounds: 0 };
        } else if pairs()
            .flat_map(|(now, then)| now.looks.iter().zip(&then.looks))
            .all(|(now, then)| *now >= then + LOOKS)
        {
            *self = Self { reference: idle_states, rounds: self.rounds + 1 };
        }
        (self.rounds >= ROUNDS).then(|| self.finding())
    }

    fn finding(&self) -> Finding {
        let mut wakeups = BTreeMap::<&str, Vec<RankId>>::new();
        for (&id, idle_state) in &self.reference {
            idle_state
                .possible_wakeup
                .iter()
                .for_each(|possible_wakeup| wakeups.entry(possible_wakeup).or_default().push(id));
        }
        let line = |(possible_wakeup, ids)| {
            format!("  On {}, {}.\n", words::ranks(ids), words::printable(possible_wakeup))
        };
        if wakeups.is_empty() {
            Finding::Deadlock
        } else {
            let has_thread = wakeups.contains_key(Actor::Thread.to_string().as_str());
            Finding::Suspicion { wakeups: wakeups.into_iter().map(line).collect(), has_thread }
        }
    }
}

#[cfg(test)]
mod tests {
    use tutti_evidence::status::Link;

    use super::*;

    /// In which of six surveys two ranks are first found deadlocked. `change` alters rank 0's answer.
    fn verdict(change: impl Fn(u64, &mut IdleState)) -> Option<u64> {
        let (mut proof, id) = (Proof::default(), |rank| RankId { job: 0, rank });
        (0..6).find(|&survey| {
            let link = |peer| Link { peer: id(peer), sent: 5, received: 5, queued: false };
            let idle_state = |peer| IdleState {
                epoch: 9,
                looks: vec![2 * survey],
                links: vec![link(peer)],
                possible_wakeup: None,
            };
            let mut first = idle_state(1);
            change(survey, &mut first);
            proof.add(Some([(id(0), first), (id(1), idle_state(0))].into())) == Some(Finding::Deadlock)
        })
    }

    #[test]
    fn it_takes_three_still_surveys_with_nothing_in_flight() {
        assert_eq!(verdict(|_, _| ()), Some(2));
        assert_eq!(
            verdict(|survey, idle_state| idle_state.epoch += u64::from(survey >= 2)),
            Some(4),
            "a rank moves"
        );
        assert_eq!(verdict(|_, idle_state| idle_state.looks[0] = 1), None, "a thread is not scheduled");
        assert_eq!(verdict(|_, idle_state| idle_state.links[0].sent += 1), None, "a frame is on the wire");
        assert_eq!(
            verdict(|_, idle_state| idle_state.links[0].queued = true),
            None,
            "a frame waits for room"
        );
        assert_eq!(
            verdict(|_, idle_state| idle_state.possible_wakeup = Some("a handler".into())),
            None,
            "a handler may run"
        );
        let until_the_second = |survey, idle_state: &mut IdleState| {
            idle_state.possible_wakeup = (survey < 2).then(|| "a thread".into())
        };
        assert_eq!(verdict(until_the_second), Some(4), "a thread ends");
    }
}
