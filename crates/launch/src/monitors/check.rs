//! `--check`: fetches the ranks' journals, and reports on them at the end.

use std::time::Instant;

use tutti_diagnosis::Checker;
use tutti_evidence::{PULL_INTERVAL, Question, Report, encode};

use super::{FAULTY, NO_CALLS};
use crate::logic::{Head, Monitor, RankId};

pub(super) struct Check {
    checker: Checker,
    /// Ranks send full pages by themselves, but the job may crash or hang before a chunk is full.
    next_pull: Instant,
}

impl Check {
    pub(super) fn new(start: Instant) -> Self {
        Self { checker: Checker::default(), next_pull: start + PULL_INTERVAL }
    }
}

impl Monitor for Check {
    fn deadline(&self) -> Option<Instant> {
        Some(self.next_pull)
    }

    fn wake(&mut self, head: &mut Head) {
        head.ask(encode(&Question::Journal), PULL_INTERVAL);
        self.next_pull = head.now() + PULL_INTERVAL;
    }

    fn reported(&mut self, _: &mut Head, id: RankId, report: &[u8]) {
        if let Some(Report::Journal { chunk, is_threaded }) = tutti_evidence::decode(report) {
            self.checker.read(id, chunk, is_threaded);
        }
    }

    fn finished(&mut self, head: &mut Head) {
        match std::mem::take(&mut self.checker).conclude() {
            Some((report, has_errors)) => {
                head.say(format!("mpirun: {report}"));
                has_errors.then(|| head.fault(FAULTY));
            }
            None => head.say(format!("mpirun: --check had nothing to check: {NO_CALLS}.")),
        }
    }
}
