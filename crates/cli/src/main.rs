//! The `tutti` program. Under the names `mpirun`, `mpicc` and their kin it is that tool.

mod doctor;
mod info;
mod launch;
mod manual;
mod ps;
mod swap;
mod tree;
mod wrapper;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use tutti_layout::{LAUNCHERS, WRAPPERS};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[global_allocator]
static ALLOCATOR: tutti_launch::Allocator = tutti_launch::Allocator;

/// A subcommand of `tutti`.
struct Subcommand {
    name: &'static str,
    summary: &'static str,
    /// What follows the name in a usage line.
    arguments: &'static str,
    /// Each option and what it does. `None` if the subcommand answers `--help` itself.
    options: Option<&'static [(&'static str, &'static str)]>,
    run: fn(Vec<OsString>) -> Result<ExitCode>,
}

const SUBCOMMANDS: &[Subcommand] = &[
    launch::RUN,
    swap::EXEC,
    swap::ENV,
    info::INFO,
    ps::PS,
    doctor::DOCTOR,
    manual::MANUAL,
    manual::COMPLETIONS,
];

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    let name = Path::new(&program).file_name().and_then(|name| name.to_str()).unwrap_or("tutti");
    // The Debian package's names, such as `mpirun.tutti`.
    let name = name.strip_suffix(".tutti").unwrap_or(name);
    let arguments = arguments.collect();
    let result = match WRAPPERS.iter().find(|wrapper| wrapper.0 == name) {
        Some(&(_, language, abi)) => wrapper::run(name, language, abi, arguments),
        None if LAUNCHERS.contains(&name) => launch::mpirun(arguments),
        None => dispatch(arguments),
    };
    result.unwrap_or_else(|error| {
        eprintln!("{name}: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch(mut arguments: Vec<OsString>) -> Result<ExitCode> {
    let first = if arguments.is_empty() { "--help".into() } else { arguments.remove(0) };
    let is_help = |word: &OsString| word == "--help" || word == "-h";
    match SUBCOMMANDS.iter().find(|subcommand| first == subcommand.name) {
        Some(Subcommand { name, summary, arguments: usage, options: Some(options), .. })
            if arguments.first().is_some_and(is_help) =>
        {
            print(&format!("Usage: tutti {name} {usage}\n\n{summary}.\n{}", columns(options.iter().copied())))
        }
        Some(subcommand) => (subcommand.run)(arguments),
        None if first == "daemon" => launch::daemon(arguments),
        None if first == "restart" => swap::restart::run(arguments),
        None if is_help(&first) || first == "help" => {
            let list = columns(SUBCOMMANDS.iter().map(|subcommand| (subcommand.name, subcommand.summary)));
            print(&format!("Usage: tutti COMMAND [ARGUMENT]...\n{list}\nEach command answers --help.\n"))
        }
        None if first == "--version" || first == "-V" => print(&format!("Tutti {VERSION}\n")),
        None => bail!("there is no command {first:?}; `tutti --help` lists them"),
    }
}

/// Names beside their explanations, after a blank line.
fn columns<'a>(rows: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> String {
    let Some(width) = rows.clone().map(|(name, _)| name.len()).max() else { return String::new() };
    rows.fold("\n".into(), |text, (name, help)| text + &format!("  {name:width$}  {help}\n"))
}

/// Writes a command's whole answer. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}
