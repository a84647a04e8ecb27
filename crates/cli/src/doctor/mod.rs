//! `tutti doctor`: what a job would get here and why, and whether a program can run on Tutti.

mod gpu;
mod host;
mod network;
mod program;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use lexopt::prelude::*;
use tutti_diagnosis::words::{count, printable};
use tutti_params::report::json_string;
use tutti_params::{Registry, Source};

use crate::{Subcommand, VERSION, print, tree};

pub const DOCTOR: Subcommand = Subcommand {
    name: "doctor",
    summary: "Say what a job would get here and why, and whether a program can run on Tutti",
    arguments: "[OPTION]... [PROGRAM]",
    options: Some(&[
        ("--json", "one JSON object"),
        ("--mca NAME VALUE", "judge as if mpirun had this option"),
        ("--network", "under mpirun: check and time the transports between the job's ranks"),
    ]),
    run,
};

/// Changes whenever a field of the JSON goes, or means something else.
const JSON_VERSION: u32 = 1;

/// Something wrong, with its remedy.
struct Problem {
    /// Whether it keeps a job from running. Otherwise it slows or limits one.
    is_fatal: bool,
    fix: String,
}

/// One finding.
struct Item {
    topic: &'static str,
    value: String,
    why: String,
    problem: Option<Problem>,
}

impl Item {
    fn new(topic: &'static str, value: impl Into<String>, why: impl Into<String>) -> Self {
        Self { topic, value: value.into(), why: why.into(), problem: None }
    }

    fn warning(self, fix: impl Into<String>) -> Self {
        Self { problem: Some(Problem { is_fatal: false, fix: fix.into() }), ..self }
    }

    fn error(self, fix: impl Into<String>) -> Self {
        Self { problem: Some(Problem { is_fatal: true, fix: fix.into() }), ..self }
    }

    fn status(&self) -> &'static str {
        self.problem.as_ref().map_or("ok", |problem| if problem.is_fatal { "error" } else { "warning" })
    }

    fn text(&self) -> String {
        let fix = self.problem.as_ref().map(|problem| format!("Fix: {}", problem.fix));
        let details =
            [self.why.clone()].into_iter().chain(fix).map(|line| format!("{:23}{}\n", "", printable(&line)));
        format!(
            "{:9}{:14}{}\n{}",
            self.status(),
            self.topic,
            printable(&self.value),
            details.collect::<String>()
        )
    }

    fn json(&self) -> String {
        let [topic, status, value, why] =
            [self.topic, self.status(), &self.value, &self.why].map(json_string);
        let fix = self.problem.as_ref().map_or("null".into(), |problem| json_string(&problem.fix));
        format!(
            r#"    {{"topic": {topic}, "status": {status}, "value": {value}, "why": {why}, "fix": {fix}}}"#
        )
    }
}

/// The settings as a job would have them.
fn settings(given: &[(String, String)]) -> Result<Registry> {
    let registry = Registry::from_environment()?;
    given.iter().try_for_each(|(name, value)| registry.set(name, value, Source::CommandLine))?;
    registry.register(&tutti_runtime::settings())?;
    registry.register(tutti_launch::SETTINGS)?;
    Ok(registry)
}

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (mut is_json, mut is_network, mut given, mut program) = (false, false, Vec::new(), None);
    let mut parser = lexopt::Parser::from_args(arguments);
    while let Some(argument) = parser.next()? {
        match argument {
            Long("json") => is_json = true,
            Long("network") => is_network = true,
            Long("mca") => given.push((parser.value()?.string()?, parser.value()?.string()?)),
            Value(word) if program.is_none() => program = Some(word),
            _ => return Err(argument.unexpected().into()),
        }
    }
    let root = tree::root()?;
    if is_network {
        ensure!(given.is_empty(), "with --network, give --mca to mpirun, so that the job is started with it");
        ensure!(program.is_none(), "--network checks no program; run `tutti doctor PROGRAM` for that");
        return network::run(move |items| report(&root, items, is_json));
    }
    let fix = "correct or remove the setting; `tutti info` lists the names and their values";
    let mut items = match settings(&given) {
        Ok(registry) => {
            let odd = |warning| Item::new("settings", "one is not used as given", warning).warning(fix);
            let warnings: Vec<_> = registry.take_warnings().into_iter().map(odd).collect();
            let gpus = gpu::examine(&registry);
            warnings.into_iter().chain(host::examine(&registry.into())).chain(gpus).collect()
        }
        Err(error) => vec![Item::new("settings", "cannot be used", error.to_string()).error(fix)],
    };
    items.extend(program.into_iter().flat_map(|program| program::examine(&root, &program)));
    report(&root, &items, is_json)
}

/// Prints the findings, and fails if any is an error.
fn report(root: &Path, items: &[Item], is_json: bool) -> Result<ExitCode> {
    let tally = |status| items.iter().filter(|item| item.status() == status).count() as u64;
    let (errors, warnings) = (tally("error"), tally("warning"));
    print(&if is_json {
        let items = items.iter().map(Item::json).collect::<Vec<_>>().join(",\n");
        format!(
            "{{\n  \"version\": {JSON_VERSION},\n  \"ok\": {},\n  \"items\": [\n{items}\n  ]\n}}\n",
            errors == 0
        )
    } else {
        let (items, errors, warnings) =
            (items.iter().map(Item::text), count(errors, "error"), count(warnings, "warning"));
        format!(
            "Tutti {VERSION}, in {}\n\n{}\n{errors}, {warnings}.\n",
            root.display(),
            items.collect::<String>()
        )
    })?;
    Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
