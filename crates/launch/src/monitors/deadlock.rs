//! Finds deadlocks. Nothing is asked of any rank until each has said that it has stalled.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use tutti_diagnosis::{Finding, Proof, RankSnapshot, RankState, Snapshot};
use tutti_evidence::status::{Activity, StallStatus};
use tutti_evidence::{Question, Report, decode, encode};

use super::{FAULTY, TIMEOUT, ask_status, snapshots};
use crate::logic::{Answer, Head, Monitor, RankId, Survey};

/// The time between surveys, in which a sleeping rank looks for work twice.
pub(super) const INTERVAL: Duration = Duration::from_millis(600);
/// Correct programs often have one thread wait while another works, so that is suspected only after this long.
const PATIENCE_WITH_A_THREAD: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
enum Step {
    Idle,
    Pausing(Instant),
    Surveying(u64),
    Explaining(u64, Finding),
    Done,
}

pub(super) struct Deadlock {
    ends_the_run: bool,
    /// The ranks that may be stalled, with the number of the stall.
    stalled: HashMap<RankId, u64>,
    proof: Proof,
    step: Step,
    /// Whether a suspicion has been printed, which is done once in a run.
    has_suspected: bool,
}

fn has_blocked_or_ended(snapshot: &RankSnapshot, least: Duration) -> bool {
    match &snapshot.seen {
        RankState::Inside { status } => {
            matches!(&status.activity, Activity::Waiting { waits } if waits.iter().all(|wait| wait.time >= least))
        }
        seen => *seen == RankState::Ended,
    }
}

impl Deadlock {
    pub(super) fn new(ends_the_run: bool) -> Self {
        Self {
            ends_the_run,
            stalled: HashMap::new(),
            proof: Proof::default(),
            step: Step::Idle,
            has_suspected: false,
        }
    }

    /// Comes back later even if not all have stalled, since the others may end.
    fn pause(&mut self, head: &Head) {
        self.step = if self.stalled.is_empty() { Step::Idle } else { Step::Pausing(head.now() + INTERVAL) };
    }

    fn evaluate(&mut self, survey: &Survey) -> Option<Finding> {
        let mut idle_states = BTreeMap::new();
        for (&id, answer) in survey.answers.iter().filter(|(_, answer)| **answer != Answer::Ended) {
            let stall_status =
                if let Answer::Given(bytes) = answer { decode::<StallStatus>(bytes) } else { None };
            // The report of a later stall may have overtaken this answer.
            if stall_status
                .as_ref()
                .is_some_and(|it| !it.stalled && self.stalled.get(&id) <= Some(&it.stalls))
            {
                self.stalled.remove(&id);
            }
            idle_states.insert(id, stall_status.and_then(|stall_status| stall_status.idle_state));
        }
        self.proof.add(idle_states.into_iter().map(|(id, idle_state)| Some((id, idle_state?))).collect())
    }
}

impl Monitor for Deadlock {
    fn deadline(&self) -> Option<Instant> {
        if let Step::Pausing(until) = self.step { Some(until) } else { None }
    }

    fn wake(&mut self, head: &mut Head) {
        if head.running().all(|id| self.stalled.contains_key(&id)) {
            let question = encode(&Question::StallStatus { jobs: head.job_ids() });
            self.step = Step::Surveying(head.ask(question, TIMEOUT));
        } else {
            self.pause(head);
        }
    }

    fn reported(&mut self, head: &mut Head, id: RankId, report: &[u8]) {
        if let Some(Report::Stalled { stalls }) = decode(report) {
            let latest = self.stalled.entry(id).or_default();
            *latest = stalls.max(*latest);
            if self.step == Step::Idle {
                // Ranks that block at one moment stall within one sleep of each other.
                self.step = Step::Pausing(head.now() + INTERVAL / 2);
            }
        }
    }

    fn surveyed(&mut self, head: &mut Head, survey: &Survey) {
        match self.step.clone() {
            _ if head.is_ending() => {}
            Step::Surveying(number) if number == survey.number => match self.evaluate(survey) {
                Some(finding) if finding == Finding::Deadlock || !self.has_suspected => {
                    self.step = Step::Explaining(ask_status(head), finding);
                }
                _ => self.pause(head),
            },
            Step::Explaining(number, Finding::Deadlock) if number == survey.number => {
                self.step = Step::Done;
                let explanation = Snapshot::new(snapshots(head, survey)).deadlock();
                head.say(format!(
                    "mpirun: deadlock: every rank is blocked in MPI, and nothing is in flight.\n\n{explanation}\n"
                ));
                if self.ends_the_run {
                    head.fail(FAULTY, "no rank can ever go on");
                }
            }
            Step::Explaining(number, Finding::Suspicion { wakeups, has_thread })
                if number == survey.number =>
            {
                // The job may have gone on since the last survey.
                let snapshots = snapshots(head, survey);
                let least = if has_thread { PATIENCE_WITH_A_THREAD } else { Duration::ZERO };
                if snapshots.iter().all(|snapshot| has_blocked_or_ended(snapshot, least)) {
                    self.has_suspected = true;
                    let explanation = Snapshot::new(snapshots).deadlock();
                    head.say(format!(
                        "mpirun: suspected deadlock: every rank is blocked in MPI, and nothing is in flight.\n\n\
                         {explanation}{wakeups}\nmpirun: this is only a suspicion, so the job runs on.\n"
                    ));
                }
                self.pause(head);
            }
            _ => {}
        }
    }
}
