//! Collects the stacks of ranks that crash or abort, and shows them at the end.

use std::collections::BTreeMap;

use tutti_evidence::Report;
use tutti_evidence::crash::Crash;

use crate::logic::verdict::signal_name;
use crate::logic::{Head, Monitor, RankId};

#[derive(Default)]
pub(super) struct Crashes(BTreeMap<RankId, Crash>);

impl Monitor for Crashes {
    fn reported(&mut self, _: &mut Head, id: RankId, report: &[u8]) {
        if let Some(Report::Crash { crash }) = tutti_evidence::decode(report) {
            self.0.entry(id).or_insert(crash);
        }
    }

    fn finished(&mut self, head: &mut Head) {
        if let Some(report) = tutti_diagnosis::crash::report(&self.0, signal_name) {
            head.say(format!("mpirun: where that happened:\n\n{report}"));
        }
    }
}
