//! The wide benchmark (`bench/wide.c`): choosing its cases, and running many of them in one job.
//!
//! A case is `PLACE/FAMILY/NAME:SIZE`. With `/cold` at its end it is timed in a job's first calls.

pub mod report;

use std::collections::BTreeMap;
use std::thread;

use anyhow::{Context, Result};
use regex_lite::Regex;
use tutti_workbench::{Peer, Run};

use super::placement::HandOff;
use super::stack::Stack;
use super::suites::{Cold, Setting, Suite, YIELDING_PEERS};

/// Two bound ranks, four ranks to a core, and two bound ranks over TCP.
const PLACES: [&str; 3] = ["pair", "crowd", "tcp"];
const RANKS_PER_CORE: usize = 4;
const COLD: &str = "/cold";

/// A case, taken apart.
struct Case<'a> {
    place: &'a str,
    family: &'a str,
    /// What the program calls it: `FAMILY/NAME:SIZE`.
    argument: &'a str,
    is_cold: bool,
}

impl<'a> Case<'a> {
    fn parse(case: &'a str) -> Case<'a> {
        let (place, rest) = case.split_once('/').unwrap_or_default();
        let argument = rest.strip_suffix(COLD).unwrap_or(rest);
        Case {
            place,
            family: rest.split('/').next().unwrap_or_default(),
            argument,
            is_cold: argument != rest,
        }
    }

    fn has_threads(&self) -> bool {
        self.family == "threads"
    }

    /// Open MPI 5 maps a window that it allocates into the node's other ranks, whatever the settings.
    fn bypasses_tcp(&self, stack: &Stack) -> bool {
        let allocates =
            ["rma/allocate-", "threads/shared-put"].iter().any(|name| self.argument.starts_with(name));
        self.place == "tcp" && allocates && matches!(stack, Stack::Peer(Peer::OpenMpi5))
    }

    /// Cases with the same key share a job.
    fn job(&self, cold: Cold) -> (&'a str, bool, &'a str) {
        let apart = match cold {
            Cold::Each if self.is_cold => self.argument,
            _ if self.is_cold || self.has_threads() => self.family,
            _ => "",
        };
        (self.place, self.is_cold, apart)
    }

    fn mpirun(&self, stack: &Stack, hand_off: Option<HandOff>) -> Result<Run> {
        let (setting, ranks) = match (self.place, self.has_threads()) {
            ("crowd", _) => (Setting::Crowded, RANKS_PER_CORE * thread::available_parallelism()?.get()),
            ("tcp", true) => (Setting::CrowdedTcp, 2),
            ("tcp", false) => (Setting::Tcp, 2),
            (_, true) => (Setting::Crowded, 2),
            (_, false) => (Setting::Bound, 2),
        };
        let hand_off = hand_off.filter(|_| !setting.is_crowded());
        let run = stack.mpirun(setting, ranks)?.envs(hand_off.map(HandOff::variable));
        let Stack::Peer(peer @ (Peer::OpenMpi4 | Peer::OpenMpi5)) = stack else { return Ok(run) };
        // Open MPI counts ranks and not threads, and would take shared memory for a window whatever the network.
        let windows = if *peer == Peer::OpenMpi4 { "pt2pt" } else { "rdma" };
        let run = run.envs(setting.is_crowded().then_some(("OMPI_MCA_mpi_yield_when_idle", "1")));
        Ok(run.envs((self.place == "tcp").then_some(("OMPI_MCA_osc", windows))))
    }
}

/// The cases of `listing`, which is what `wide --list` printed, that any of `patterns` matches.
pub fn choose(listing: &str, cold: Cold, patterns: &[String]) -> Result<Vec<String>> {
    let mut cases = Vec::new();
    for place in PLACES {
        for line in listing.lines() {
            let (name, traits) = line.split_once(' ').unwrap_or((line, ""));
            if place == "tcp" && traits.contains("one-node") {
                continue;
            }
            cases.extend((cold == Cold::Sample).then(|| format!("{place}/{name}")));
            cases.extend(
                (cold == Cold::Each || traits.contains("cold")).then(|| format!("{place}/{name}{COLD}")),
            );
        }
    }
    let compile = |pattern: &String| {
        let regex = Regex::new(pattern).with_context(|| format!("{pattern:?} is no regular expression"))?;
        cases.iter().any(|case| regex.is_match(case)).then_some(regex).with_context(|| {
            format!("no case matches {pattern:?}; they are named like pair/p2p/ssend:8 and tcp/coll/bcast:512/cold")
        })
    };
    let patterns = patterns.iter().map(compile).collect::<Result<Vec<_>>>()?;
    cases.retain(|case| patterns.iter().any(|pattern| pattern.is_match(case)));
    Ok(cases)
}

/// Puts the warm cases in the order of a round, which is the same for every stack. The first round keeps theirs.
pub fn shuffle(cases: &mut [String], round: usize) {
    if round > 0 {
        let mut random = fastrand::Rng::with_seed(round as u64);
        cases.sort_by_cached_key(|case| if case.ends_with(COLD) { 0 } else { random.u64(1..) });
    }
}

/// Runs one round. A case that fails, or that the stack lacks, has no figure.
pub fn measure(
    stack: &Stack,
    suite: &Suite,
    cold: Cold,
    cases: &[String],
    hand_off: Option<HandOff>,
) -> Result<BTreeMap<String, f64>> {
    let spins = matches!(stack, Stack::Peer(peer) if !YIELDING_PEERS.contains(peer));
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for name in cases {
        let case = Case::parse(name);
        if !(spins && (case.place == "crowd" || case.has_threads())) && !case.bypasses_tcp(stack) {
            jobs.entry(case.job(cold)).or_default().push(name.as_str());
        }
    }
    let mut figures = BTreeMap::new();
    for job in jobs.values() {
        let launch = |cases: &[&str]| {
            let first = Case::parse(cases[0]);
            let run = first
                .mpirun(stack, hand_off)?
                .arg(stack.program(suite))
                .args(first.is_cold.then_some("--cold"));
            let outcome = run.args(cases.iter().map(|case| Case::parse(case).argument)).try_run()?;
            Ok((outcome.stdout, outcome.stderr))
        };
        for (case, reason) in run_past_failures(job, launch, &mut figures)? {
            eprintln!("{} failed in {case}: {reason}", stack.name());
        }
    }
    Ok(figures)
}

/// Starts a job again after each case that ends it. Returns those cases, each with the first line of its complaint.
fn run_past_failures<'a>(
    mut cases: &[&'a str],
    launch: impl Fn(&[&str]) -> Result<(String, String)>,
    figures: &mut BTreeMap<String, f64>,
) -> Result<Vec<(&'a str, String)>> {
    let mut failures = Vec::new();
    while !cases.is_empty() {
        let (printed, complaint) = launch(cases)?;
        let printed: BTreeMap<_, _> = printed.lines().filter_map(|line| line.split_once(' ')).collect();
        while let Some((&case, rest)) = cases.split_first() {
            cases = rest;
            let Some(figure) = printed.get(Case::parse(case).argument) else {
                let reason = complaint.lines().find(|line| line.contains(char::is_alphabetic));
                failures.push((case, reason.unwrap_or("it hung or crashed").into()));
                break;
            };
            figures.extend(figure.parse().ok().map(|figure| (case.into(), figure)));
        }
    }
    Ok(failures)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "p2p/send:8 cold\nrma/shared-put:8 one-node\n";

    #[test]
    fn patterns_choose_among_places_and_cold_cases() {
        let chosen = |cold, pattern: &str| choose(LISTING, cold, &[pattern.into()]);
        assert_eq!(chosen(Cold::Sample, "^tcp").unwrap(), ["tcp/p2p/send:8", "tcp/p2p/send:8/cold"]);
        assert_eq!(chosen(Cold::Each, "pair/rma").unwrap(), ["pair/rma/shared-put:8/cold"]);
        assert!(chosen(Cold::Sample, "scan").unwrap_err().to_string().contains("no case matches"));
    }

    #[test]
    fn a_case_that_ends_the_job_costs_no_other() {
        let launch = |cases: &[&str]| {
            let lines = cases.iter().map_while(|case| match Case::parse(case).argument {
                "f/crash" => None,
                "f/lacking" => Some("f/lacking absent\n".into()),
                name => Some(format!("{name} 2.5\n")),
            });
            Ok((lines.collect(), "----\nwrong result\n".into()))
        };
        let mut figures = BTreeMap::new();
        let failures =
            run_past_failures(&["p/f/a", "p/f/crash", "p/f/lacking", "p/f/b"], launch, &mut figures);
        assert_eq!(failures.unwrap(), [("p/f/crash", "wrong result".into())]);
        assert_eq!(figures, [("p/f/a".into(), 2.5), ("p/f/b".into(), 2.5)].into());
    }
}
