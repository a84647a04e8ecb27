//! How a run ends: which events are failures, and the steps from asking ranks to exit to giving up on them.

use std::time::{Duration, Instant};

use super::{Head, Role};
use crate::logic::message::{Down, End, Stage};
use crate::logic::{RankId, verdict};

/// How long ranks get to act on `SIGTERM` after a failure.
const FAILURE_GRACE: Duration = Duration::from_secs(1);
/// How long the ranks of another launcher get to send their last reports after one.
const REPORT_GRACE: Duration = Duration::from_millis(400);
/// How long a killed rank may stay in the kernel before the run ends without it.
const KILL_GRACE: Duration = Duration::from_secs(3);
/// Signals closer together than this are one request: `timeout` signals both its child and its group.
const ECHO: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Running,
    /// Ranks have been asked to exit. `aborted` says that one of them wanted that.
    Ending {
        since: Instant,
        until: Instant,
        aborted: bool,
    },
    Killing {
        until: Instant,
    },
    Over,
}

impl Head {
    /// The exit status of the run, as far as it has gone.
    pub fn status(&self) -> u8 {
        self.status.unwrap_or(0)
    }

    /// Gives the run this exit status, unless it has failed already.
    pub fn fault(&mut self, status: u8) {
        self.status = self.status.filter(|&own| own != 0).or(Some(status));
    }

    /// Whether the ranks have been asked to exit, or have.
    pub fn is_ending(&self) -> bool {
        self.phase != Phase::Running
    }

    /// Ends the run because of `reason`, unless it is ending already.
    pub fn fail(&mut self, status: u8, reason: &str) {
        self.refuse(status, &format!("{reason}. Ending the job."));
    }

    /// Like [`Head::fail`], for a job that has not begun.
    pub(super) fn refuse(&mut self, status: u8, reason: &str) {
        if self.phase == Phase::Running {
            self.say(format!("mpirun: {reason}"));
            self.stop(status);
        }
    }

    /// Ends the run without a word, unless it is ending already.
    pub fn stop(&mut self, status: u8) {
        let grace = if self.only_watches() { REPORT_GRACE } else { FAILURE_GRACE };
        self.begin_ending(status, libc::SIGTERM, grace, false);
    }

    /// Stops watching another launcher's job, whose rank 0 is exiting, once the others have too or their time is over.
    pub fn stop_watching(&mut self) {
        if self.phase == Phase::Running {
            self.phase =
                Phase::Ending { since: self.now, until: self.now + self.policy.grace, aborted: false };
        }
    }

    pub(super) fn abort(&mut self, id: RankId, status: u8, message: String) {
        if self.only_watches() {
            self.stop(0);
        } else if self.phase == Phase::Running {
            let fallback = || format!("mpirun: {id} on host {} aborted the job.", self.host_of(id));
            self.say(if message.is_empty() { fallback() } else { message });
            self.begin_ending(status, libc::SIGTERM, FAILURE_GRACE, true);
        }
    }

    fn begin_ending(&mut self, status: u8, signal: i32, grace: Duration, aborted: bool) {
        if self.phase == Phase::Running {
            (self.status, self.troubled) = (Some(status), status != 0 || !self.only_watches());
            self.phase = Phase::Ending { since: self.now, until: self.now + grace, aborted };
            self.send(Down::Signal { job: None, signal });
            self.send(Down::Signal { job: None, signal: libc::SIGCONT });
        }
    }

    /// Tells the time after a batch of messages. If they began the end, the ranks' grace counts from now, since a
    /// monitor may have taken seconds over its report.
    pub fn settled(&mut self, now: Instant) {
        if let Phase::Ending { since, until, .. } = &mut self.phase
            && *since == self.now
        {
            (*since, *until) = (now, now + (*until - *since));
        }
    }

    /// Handles a signal that `mpirun` got.
    pub fn signal(&mut self, signal: i32) {
        match self.phase {
            _ if signal == libc::SIGTSTP => self.send(Down::Signal { job: None, signal: libc::SIGSTOP }),
            _ if !verdict::ENDING_SIGNALS.contains(&signal) => self.send(Down::Signal { job: None, signal }),
            Phase::Ending { since, .. } if self.now - since > ECHO => self.kill(),
            _ => self.interrupt("", signal),
        }
        self.finish_if_idle();
    }

    /// Ends the run by passing on a `signal` that `who` got.
    pub(super) fn interrupt(&mut self, who: &str, signal: i32) {
        if self.phase == Phase::Running {
            self.say(format!("mpirun: {who}got {}. Ending the job.", verdict::signal_name(signal)));
            self.begin_ending(verdict::status_of_signal(signal), signal, self.policy.grace, false);
        }
    }

    fn kill(&mut self) {
        self.phase = Phase::Killing { until: self.now + KILL_GRACE };
        self.send(Down::Signal { job: None, signal: libc::SIGKILL });
    }

    pub(super) fn escalate(&mut self) {
        match self.phase {
            Phase::Ending { until, .. } if until <= self.now && self.only_watches() => {
                self.jobs.iter_mut().for_each(|job| job.running.clear());
            }
            Phase::Ending { until, .. } if until <= self.now => self.kill(),
            Phase::Killing { until } if until <= self.now => {
                let first = self.running().next();
                if let Some(id) = first {
                    self.say(format!(
                        "mpirun: no word has come that {id} on host {} has ended.",
                        self.host_of(id)
                    ));
                }
                self.jobs.iter_mut().for_each(|job| job.running.clear());
            }
            _ => {}
        }
    }

    pub(super) fn finish_if_idle(&mut self) {
        let waiting_to_start = self.jobs.is_empty() && self.phase == Phase::Running;
        if self.phase != Phase::Over && !waiting_to_start && self.running().next().is_none() {
            self.phase = Phase::Over;
            self.each_monitor(|monitor, head| monitor.finished(head));
            self.send(Down::Shutdown { sweep: self.troubled });
        }
    }

    fn describe_end(&self, id: RankId, stage: Stage, end: End) -> String {
        // Under another launcher, the adopted process has a rank that this one does not know.
        let who = if self.policy.adopted && id.job == 0 { "the spawner".into() } else { id.to_string() };
        format!("{who} on host {} {}", self.host_of(id), verdict::describe(stage, end))
    }

    pub(super) fn joined(&mut self, number: u32) {
        let Some(job) = self.jobs.get_mut(number as usize) else { return };
        job.uses_mpi = true;
        if let Some((rank, end)) = job.early_exit {
            self.fail(
                verdict::status(end),
                &self.describe_end(RankId { job: number, rank }, Stage::Outside, end),
            );
        }
    }

    pub(super) fn exited(&mut self, id: RankId, stage: Stage, end: End) {
        let Some(job) = self.jobs.get_mut(id.job as usize) else { return };
        if !job.running.remove(&id.rank) || job.cancelled {
            return;
        }
        if matches!(self.policy.role, Role::Monitor { .. }) {
            if stage != Stage::Finalized {
                self.stop(0);
            }
            return self.stop_awaiting(id);
        }
        let fatal = verdict::is_fatal(stage, end) || (stage == Stage::Outside && job.uses_mpi);
        let is_dispensable = self.policy.survive && job.established;
        if stage == Stage::Outside {
            job.early_exit.get_or_insert((id.rank, end));
        }
        if is_dispensable && stage == Stage::Finalized && !std::mem::replace(&mut job.has_one_left, true) {
            self.send(Down::Left { job: id.job });
        }
        match self.phase {
            Phase::Running if fatal && is_dispensable => {
                self.say(format!("mpirun: {}. The other ranks go on.", self.describe_end(id, stage, end)));
                self.survive(id, verdict::status(end));
            }
            Phase::Running if fatal => self.fail(verdict::status(end), &self.describe_end(id, stage, end)),
            Phase::Running => match end {
                End::Exit { status } if status != 0 && self.status.is_none() => {
                    self.status = Some(verdict::status(end));
                    self.say(format!("mpirun: {}.", self.describe_end(id, Stage::Finalized, end)));
                }
                _ => self.jobs[id.job as usize].has_survivor = true,
            },
            // A peer can notice a crash, and abort, before the news of the crash itself is here.
            Phase::Ending { since, until, aborted: true } if matches!(end, End::Signal { .. }) => {
                self.phase = Phase::Ending { since, until, aborted: false };
                self.say(format!("mpirun: {}.", self.describe_end(id, stage, end)));
            }
            _ => {}
        }
        self.stop_awaiting(id);
    }

    /// Lets the run go on without a rank. That is a failure only if no rank of its job comes through.
    fn survive(&mut self, id: RankId, status: u8) {
        self.troubled = true;
        self.send(Down::Failed { id });
        let job = &self.jobs[id.job as usize];
        if job.running.is_empty() && !job.has_survivor {
            self.status.get_or_insert(status);
        }
    }

    pub(super) fn lose(&mut self, node: u32, reason: &str) {
        let below = |other| self.tree.path_to_root(other).any(|ancestor| ancestor == node);
        let gone: Vec<_> = self.running().filter(|&id| below(self.node_of(id))).collect();
        (0..).zip(&mut self.lost).for_each(|(other, lost)| *lost |= below(other));
        for id in &gone {
            self.jobs[id.job as usize].running.remove(&id.rank);
        }
        let established = |id: &RankId| self.jobs[id.job as usize].established;
        if let Role::Monitor { has_final_report } = self.policy.role {
            // With some ranks out of sight, no verdict would be sound.
            if has_final_report && self.phase == Phase::Running {
                self.say(format!("mpirun: {reason}. Checking and profiling end here."));
            }
            self.stop(0);
        } else if self.jobs.is_empty() {
            self.refuse(1, reason);
        } else if self.policy.survive
            && node != 0
            && self.phase == Phase::Running
            && gone.iter().all(established)
        {
            self.say(format!("mpirun: {reason}. The other ranks go on."));
            for id in gone {
                self.survive(id, 1);
                self.stop_awaiting(id);
            }
        } else {
            self.fail(1, reason);
        }
    }
}
