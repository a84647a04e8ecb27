//! Reports the hangs that end no job: a deadlock among some ranks, and a job whose ranks all block or poll in vain.
//!
//! While any rank has stalled, it asks those that have where they are: soon at first, and then more and more seldom.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tutti_diagnosis::{Detail, Finding, Proof, RankSnapshot, RankState, Snapshot};
use tutti_evidence::status::{Activity, StallStatus};
use tutti_evidence::{Question, Report, decode, encode};

use super::deadlock::INTERVAL;
use super::{TIMEOUT, snapshots};
use crate::logic::{Answer, Head, Monitor, RankId, Survey};

/// The shortest and the longest pause. The first leaves a deadlock of all ranks to its own monitor.
const PAUSES: (Duration, Duration) = (Duration::from_secs(4), Duration::from_secs(120));
/// The head takes an answer from each rank, so a large job adds this much to the longest pause for each.
const PAUSE_FOR_A_RANK: Duration = Duration::from_millis(10);
/// A job whose ranks have all blocked or polled in vain for this long is suspected.
const IN_VAIN: Duration = Duration::from_secs(10);
/// How many surveys a proof may take.
const ATTEMPTS: u32 = 12;

/// Ranks that seem to wait only for each other, and the proof so far.
struct Suspects {
    ranks: BTreeSet<RankId>,
    explanation: String,
    proof: Proof,
    attempts: u32,
}

#[derive(Default)]
pub(super) struct Hangs {
    due: Option<Instant>,
    survey: Option<u64>,
    pause: Duration,
    /// Whether a stall has been reported since the last survey began.
    has_news: bool,
    suspects: Option<Suspects>,
    reported: BTreeSet<RankId>,
    has_suspected: bool,
}

/// For how long a rank has got nowhere, and whether it polls.
fn time_in_vain(snapshot: &RankSnapshot) -> Option<(Duration, bool)> {
    match &snapshot.seen {
        RankState::Inside { status } => match &status.activity {
            Activity::Waiting { waits } => Some((waits.iter().map(|wait| wait.time).min()?, false)),
            Activity::Polling { poll } => Some((poll.time, true)),
            _ => None,
        },
        _ => None,
    }
}

impl Hangs {
    fn back_off(&mut self, head: &Head) {
        let longest = PAUSES.1 + PAUSE_FOR_A_RANK * head.running().count() as u32;
        self.pause = (2 * self.pause).clamp(PAUSES.0, longest);
        self.due = Some(head.now() + self.pause);
    }

    fn inspect(&mut self, head: &mut Head, snapshots: Vec<RankSnapshot>) {
        let times: Vec<_> =
            snapshots.iter().filter(|it| it.seen != RankState::Ended).map(time_in_vain).collect();
        let all_in_vain = times.iter().all(Option::is_some);
        let any_polls = times.iter().flatten().any(|&(_, polls)| polls);
        if all_in_vain && any_polls && !self.has_suspected {
            let shortest = times.iter().flatten().map(|&(time, _)| time).min().unwrap_or_default();
            if shortest < IN_VAIN {
                self.due = Some(head.now() + (IN_VAIN - shortest).max(INTERVAL));
                return;
            }
            self.has_suspected = true;
            head.say(format!(
                "mpirun: suspected hang: for {} s every rank has been blocked in MPI, or has polled in vain.\n\n{}\n\
                 mpirun: this is only a suspicion, so the job runs on.\n",
                shortest.as_secs(),
                Snapshot::new(snapshots.clone()).table(Detail::Folded)
            ));
        }
        // Ranks that come to wait for those of an earlier report are no news.
        let unreported = snapshots.into_iter().filter(|it| !self.reported.contains(&it.id)).collect();
        let stuck = Snapshot::of_deadlocked_ranks(unreported).filter(|(ranks, _)| ranks.len() < times.len());
        if let Some((ranks, snapshot)) = stuck {
            self.suspects = Some(Suspects {
                ranks,
                explanation: snapshot.deadlock(),
                proof: Proof::default(),
                attempts: 0,
            });
            self.due = Some(head.now());
        } else if self.has_news || times.iter().any(Option::is_some) {
            self.back_off(head);
        }
    }

    /// Takes the proof a step further. Ranks outside it are not asked to be still, since none of them can end its waits.
    fn prove(&mut self, head: &mut Head, mut suspects: Suspects, survey: &Survey) {
        let idle_state = |&id: &RankId| match survey.answers.get(&id)? {
            Answer::Given(bytes) => Some((id, decode::<StallStatus>(bytes)?.idle_state?)),
            _ => None,
        };
        suspects.attempts += 1;
        let (kind, wakeups) = match suspects.proof.add(suspects.ranks.iter().map(idle_state).collect()) {
            None if suspects.attempts < ATTEMPTS => {
                (self.suspects, self.due) = (Some(suspects), Some(head.now() + INTERVAL));
                return;
            }
            Some(Finding::Deadlock) => ("deadlock", String::new()),
            // Threads that listen for each other while others compute are common, and right.
            Some(Finding::Suspicion { wakeups, has_thread: false }) => ("suspected deadlock", wakeups),
            _ => return self.back_off(head),
        };
        head.say(format!(
            "mpirun: {kind} among some ranks: these wait only for each other.\n\n{}{wakeups}\n\
             mpirun: the other ranks still run, so the job goes on.\n",
            suspects.explanation
        ));
        self.reported.extend(suspects.ranks);
        self.back_off(head);
    }
}

impl Monitor for Hangs {
    fn deadline(&self) -> Option<Instant> {
        self.due
    }

    fn wake(&mut self, head: &mut Head) {
        let jobs = head.job_ids();
        let question = if self.suspects.is_some() {
            Question::StallStatus { jobs }
        } else {
            Question::StatusIfStalled { jobs }
        };
        (self.due, self.survey, self.has_news) = (None, Some(head.ask(encode(&question), TIMEOUT)), false);
    }

    fn reported(&mut self, head: &mut Head, _: RankId, report: &[u8]) {
        if matches!(decode(report), Some(Report::Stalled { .. })) {
            self.has_news = true;
            if self.due.is_none() && self.survey.is_none() {
                self.back_off(head);
            }
        }
    }

    fn surveyed(&mut self, head: &mut Head, survey: &Survey) {
        if self.survey.take_if(|number| *number == survey.number).is_some() && !head.is_ending() {
            match self.suspects.take() {
                Some(suspects) => self.prove(head, suspects, survey),
                None => self.inspect(head, snapshots(head, survey)),
            }
        }
    }
}
