//! What watches a run: for deadlocks and crashes, for misuse, for its profile, and for its time limit.

mod check;
mod crash;
mod deadlock;
mod hangs;
mod profile;
mod time_limit;

use std::time::{Duration, Instant};

use tutti_diagnosis::{RankSnapshot, RankState};
use tutti_evidence::{CHECK, CRASH_REPORT, DEADLOCK, PROFILE, Question, decode, encode};
use tutti_params::Registry;
use tutti_pmi::Program;

use crate::logic::{Answer, Head, Monitor, Survey};
use crate::options::Request;

/// The exit status of a run that has deadlocked or misused MPI: `EX_SOFTWARE`.
const FAULTY: u8 = 70;
const NO_CALLS: &str = "no rank initialized Tutti's MPI or OpenSHMEM";
/// How long a rank gets to answer a question.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The monitors that the user has asked for, or has not turned off.
pub(crate) fn choose(request: &Request, registry: &Registry) -> Result<Vec<Box<dyn Monitor>>, String> {
    let mut monitors: Vec<Box<dyn Monitor>> = Vec::new();
    if let Some(limit) = request.timeout {
        monitors.push(Box::new(time_limit::TimeLimit::new(Instant::now(), limit)));
    }
    match registry.get(&DEADLOCK) {
        "ignore" => {}
        action => {
            monitors.push(Box::new(deadlock::Deadlock::new(action == "end")));
            monitors.push(Box::new(hangs::Hangs::default()));
        }
    }
    if registry.get(&CRASH_REPORT) {
        monitors.push(Box::new(crash::Crashes::default()));
    }
    if registry.get(&CHECK) {
        monitors.push(Box::new(check::Check::new(Instant::now())));
    }
    if registry.get(&PROFILE) {
        monitors.push(Box::new(profile::Profiler::new(command_line(&request.programs), registry)?));
    }
    Ok(monitors)
}

/// The programs with their arguments, in a line.
pub(crate) fn command_line(programs: &[Program]) -> String {
    let words = |program: &Program| {
        let words = [&program.command].into_iter().chain(&program.args);
        words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
    };
    programs.iter().map(words).collect::<Vec<_>>().join(" : ")
}

/// Asks every rank where it is.
pub(crate) fn ask_status(head: &mut Head) -> u64 {
    head.ask(encode(&Question::Status { jobs: head.job_ids() }), TIMEOUT)
}

/// The answers to [`ask_status`].
pub(crate) fn snapshots(head: &Head, survey: &Survey) -> Vec<RankSnapshot> {
    let snapshot = |(&id, answer): (_, &Answer)| {
        let seen = match answer {
            Answer::Given(bytes) => {
                decode(bytes).map_or(RankState::Starting, |status| RankState::Inside { status })
            }
            Answer::Deaf => RankState::Outside,
            Answer::Ended => RankState::Ended,
            Answer::Silent => RankState::Silent,
        };
        RankSnapshot { id, host: head.host_of(id).into(), seen }
    };
    survey.answers.iter().map(snapshot).collect()
}
