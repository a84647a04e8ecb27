//! Questions to all ranks, and the collecting of their answers.

use std::time::{Duration, Instant};

use super::Head;
use crate::logic::message::Down;
use crate::logic::{Answer, RankId, Survey};

#[derive(Default)]
pub(super) struct Surveys {
    count: u64,
    open: Vec<Open>,
}

struct Open {
    survey: Survey,
    missing: usize,
    until: Instant,
}

impl Surveys {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.open.iter().map(|open| open.until).min()
    }
}

impl Open {
    fn record(&mut self, id: RankId, answer: Answer) {
        if let Some(slot @ Answer::Silent) = self.survey.answers.get_mut(&id) {
            *slot = answer;
            self.missing -= 1;
        }
    }
}

impl Head {
    /// Puts `question` to every rank. The monitors get a [`Survey`] with the returned number once all have
    /// answered, or after `timeout`.
    pub fn ask(&mut self, question: Vec<u8>, timeout: Duration) -> u64 {
        self.surveys.count += 1;
        let number = self.surveys.count;
        let everyone = self.jobs.iter().flat_map(|job| {
            (0..job.plan.layout.nodes.len() as u32).map(move |rank| {
                let answer = if job.running.contains(&rank) { Answer::Silent } else { Answer::Ended };
                (RankId { job: job.plan.job, rank }, answer)
            })
        });
        let survey = Survey { number, answers: everyone.collect() };
        self.surveys.open.push(Open { survey, missing: self.running().count(), until: self.now + timeout });
        self.send(Down::Query { number, question });
        number
    }

    pub(super) fn answered(&mut self, id: RankId, number: u64, answer: Option<Vec<u8>>) {
        if let Some(open) = self.surveys.open.iter_mut().find(|open| open.survey.number == number) {
            open.record(id, answer.map_or(Answer::Deaf, Answer::Given));
        }
        self.close_surveys();
    }

    /// Stops waiting for answers from a rank that has ended.
    pub(super) fn stop_awaiting(&mut self, id: RankId) {
        self.surveys.open.iter_mut().for_each(|open| open.record(id, Answer::Ended));
        self.close_surveys();
    }

    pub(super) fn close_surveys(&mut self) {
        let now = self.now;
        let done: Vec<_> =
            self.surveys.open.extract_if(.., |open| open.missing == 0 || open.until <= now).collect();
        for Open { survey, .. } in done {
            self.each_monitor(|monitor, head| monitor.surveyed(head, &survey));
        }
    }
}
