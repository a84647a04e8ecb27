//! Ends a run that takes too long, and first says where its ranks are.

use std::time::{Duration, Instant};

use tutti_diagnosis::{Detail, RankState, Snapshot};

use super::{ask_status, snapshots};
use crate::logic::{Head, Monitor, Survey};

/// The exit status of a run that ran out of time, as `timeout` has it.
const STATUS: u8 = 124;

pub(super) struct TimeLimit {
    start: Instant,
    limit: Duration,
    survey: Option<u64>,
}

impl TimeLimit {
    pub(super) fn new(start: Instant, limit: Duration) -> Self {
        Self { start, limit, survey: None }
    }
}

impl Monitor for TimeLimit {
    fn deadline(&self) -> Option<Instant> {
        self.start.checked_add(self.limit).filter(|_| self.survey.is_none())
    }

    fn wake(&mut self, head: &mut Head) {
        self.survey = Some(ask_status(head));
    }

    fn surveyed(&mut self, head: &mut Head, survey: &Survey) {
        if self.survey == Some(survey.number) {
            let snapshots = snapshots(head, survey);
            if snapshots.iter().any(|it| !matches!(it.seen, RankState::Outside | RankState::Ended)) {
                let table = Snapshot::new(snapshots).table(Detail::Folded);
                head.say(format!("mpirun: at the time limit, the ranks are here:\n\n{table}\n"));
            }
            head.fail(STATUS, &format!("the time limit of {} s is over", self.limit.as_secs_f64()));
        }
    }
}
