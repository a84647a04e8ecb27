//! Keeping the findings, and ending the job within a minute whatever the network does.

use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use tutti_os::sync::lock;

use super::Item;

/// What is left of the minute is for the launcher to start and to end the job.
const LIMIT: Duration = Duration::from_secs(50);
/// How long a rank that gives up leaves the others to say where they are.
const LAST_WORDS: Duration = Duration::from_secs(2);

type Report = dyn Fn(&[Item]) -> Result<ExitCode> + Send + Sync;

#[derive(Default)]
struct State {
    rank: Option<usize>,
    /// What this rank is doing, and whom that needs in particular.
    step: &'static str,
    partners: String,
    items: Vec<Item>,
    is_reported: bool,
}

pub struct Watchdog {
    started: Instant,
    state: Arc<Mutex<State>>,
    report: Arc<Report>,
}

fn give_up(state: &Mutex<State>, report: &Report) -> ! {
    let State { rank, step, partners, items, is_reported } = &mut *lock(state);
    let seconds = LIMIT.as_secs();
    if let Some(rank) = rank.filter(|_| !partners.is_empty()) {
        eprintln!("tutti: rank {rank} is still {step} with {partners}");
    }
    if *rank == Some(0) && !*is_reported {
        let item = Item::new("time", format!("no end after {seconds} s"), format!("The job was {step}."));
        items
            .push(item.error("look at the links of the ranks that say on standard error whom they wait for"));
        let _ = report(items);
    }
    std::thread::sleep(LAST_WORDS);
    tutti_mpi::abort(1, &format!("the check of the network was still {step} after {seconds} s"))
}

impl Watchdog {
    pub fn start(report: impl Fn(&[Item]) -> Result<ExitCode> + Send + Sync + 'static) -> Result<Self> {
        let state = Arc::new(Mutex::new(State { step: "starting", ..State::default() }));
        let report: Arc<Report> = Arc::new(report);
        let shared = (Arc::clone(&state), Arc::clone(&report));
        tutti_os::thread::spawn_quiet("doctor", move || {
            std::thread::sleep(LIMIT);
            give_up(&shared.0, &*shared.1)
        })?;
        Ok(Self { started: Instant::now(), state, report })
    }

    /// The share of the time that has been used.
    pub fn share_used(&self) -> f64 {
        self.started.elapsed().div_duration_f64(LIMIT)
    }

    pub fn set_rank(&self, rank: usize) {
        lock(&self.state).rank = Some(rank);
    }

    pub fn set_step(&self, step: &'static str, partners: &[String]) {
        let mut state = lock(&self.state);
        (state.step, state.partners) = (step, partners.join(" and "));
    }

    pub fn add(&self, items: impl IntoIterator<Item = Item>) {
        lock(&self.state).items.extend(items);
    }

    /// Prints the findings, if this is the first rank.
    pub fn finish(&self) -> Result<ExitCode> {
        self.set_step("ending", &[]);
        let mut state = lock(&self.state);
        state.is_reported = true;
        if state.rank == Some(0) { (self.report)(&state.items) } else { Ok(ExitCode::SUCCESS) }
    }
}
