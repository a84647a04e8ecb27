//! `cargo xtask`: Tutti's build, install, test and benchmark tasks.

mod applications;
mod arch;
mod bench;
mod cargo;
mod conformance;
mod dist;
mod example;
mod install;
mod packages;
mod test;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use lexopt::Parser;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A subcommand.
struct Task {
    name: &'static str,
    /// The arguments on the first line, then what the task does.
    help: &'static str,
    run: fn(&mut Parser) -> Result<()>,
}

const TASKS: &[Task] =
    &[example::TASK, install::TASK, test::TASK, conformance::TASK, bench::TASK, dist::TASK];

/// For a task that takes no arguments.
fn refuse_arguments(arguments: &mut Parser) -> Result<()> {
    arguments.next()?.map_or(Ok(()), |argument| Err(argument.unexpected().into()))
}

/// Creates `folder`, or removes all that is in it.
fn empty_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

fn dispatch() -> Result<()> {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let wants_help = words.iter().any(|word| word == "--help" || word == "-h");
    let describe =
        |task: &Task| println!("cargo xtask {} {}\n", task.name, task.help.replace('\n', "\n    "));
    match TASKS.iter().find(|task| words.first().is_some_and(|word| word == task.name)) {
        Some(task) if wants_help => describe(task),
        Some(task) => (task.run)(&mut Parser::from_args(&words[1..]))?,
        None if wants_help || words.is_empty() => TASKS.iter().for_each(describe),
        None => bail!("there is no task {:?}; `cargo xtask --help` lists them", words[0]),
    }
    Ok(())
}

fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
