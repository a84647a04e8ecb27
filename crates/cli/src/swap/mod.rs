//! The variables that make any MPI binary load Tutti, and `tutti exec` and `tutti env`, which set them.

pub mod listing;
pub mod ranks;
pub mod restart;
mod scrubbing;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use lexopt::prelude::*;
use tutti_layout::{REDIRECT_MODULE, SWAP_FOLDER};

use crate::{Subcommand, print, tree};

pub const EXEC: Subcommand = Subcommand {
    name: "exec",
    summary: "Run a program built for any MPI on Tutti, under another launcher: srun tutti exec ./a.out",
    arguments: "PROGRAM [ARGUMENT]...",
    options: Some(&[]),
    run: exec,
};

pub const ENV: Subcommand = Subcommand {
    name: "env",
    summary: "Print the commands that put a whole shell on Tutti: eval \"$(tutti env)\"",
    arguments: "[--shell NAME]",
    options: Some(&[("--shell NAME", "sh (the default, also for bash and zsh), csh or fish")]),
    run: print_environment,
};

/// The new values of the loader's variables, given a way to read the current ones.
pub fn variables(
    root: &Path,
    current: impl Fn(&str) -> Option<OsString>,
) -> Result<[(&'static str, OsString); 2]> {
    ensure!(
        !root.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte)),
        "the loader cannot search {}, because it splits paths at `:` and `;`: move Tutti",
        root.display()
    );
    let put_first = |name, entry| (name, prepend(root, entry, current(name)));
    Ok([put_first("LD_LIBRARY_PATH", SWAP_FOLDER), put_first("LD_AUDIT", REDIRECT_MODULE)])
}

/// Puts `root/entry` first in a search path, and drops what an earlier call added for this or another Tutti.
fn prepend(root: &Path, entry: &str, list: Option<OsString>) -> OsString {
    let first = root.join(entry);
    let is_replaced = |old: &Path| old == first || (entry.starts_with(SWAP_FOLDER) && old.ends_with(entry));
    let mut joined = first.clone().into_os_string();
    for old in list.iter().filter(|list| !list.is_empty()).flat_map(env::split_paths) {
        if !is_replaced(&old) {
            joined.extend([OsStr::new(":"), old.as_os_str()]);
        }
    }
    joined
}

/// A search path without any Tutti's `entry`.
fn without(entry: &str, list: Option<OsString>) -> OsString {
    let others = list.iter().flat_map(env::split_paths).filter(|old| !old.ends_with(entry));
    others.map(OsString::from).collect::<Vec<_>>().join(OsStr::new(":"))
}

fn exec(arguments: Vec<OsString>) -> Result<ExitCode> {
    let arguments = arguments.strip_prefix(&["--".into()]).unwrap_or(&arguments);
    let (program, arguments) = arguments.split_first().context("say what to run: tutti exec PROGRAM")?;
    let swap = variables(&tree::root()?, |name| env::var_os(name))?;
    let error = Command::new(program).args(arguments).envs(swap).exec();
    eprintln!("tutti: cannot run {}: {error}", program.display());
    // The statuses that a shell gives.
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

fn print_environment(arguments: Vec<OsString>) -> Result<ExitCode> {
    let mut shell = String::from("sh");
    let mut parser = lexopt::Parser::from_args(arguments);
    while let Some(argument) = parser.next()? {
        match argument {
            Long("shell") => shell = parser.value()?.string()?,
            _ => return Err(argument.unexpected().into()),
        }
    }
    let root = tree::root()?;
    let path = ("PATH", prepend(&root, "bin", env::var_os("PATH")));
    let mut script = String::new();
    for (name, value) in [path].into_iter().chain(variables(&root, |name| env::var_os(name))?) {
        let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?;
        let quoted = value.replace('\'', r"'\''");
        script += &match shell.as_str() {
            "sh" | "bash" | "zsh" => format!("export {name}='{quoted}';\n"),
            "csh" | "tcsh" => format!("setenv {name} '{}';\n", quoted.replace('!', r"\!")),
            "fish" => format!("set -gx {name} '{}';\n", value.replace('\\', r"\\").replace('\'', r"\'")),
            _ => bail!("there is no shell {shell:?}; the shells are sh, csh and fish"),
        };
    }
    print(&script)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn library_path(before: Option<&str>) -> OsString {
        let [(_, value), _] = variables(Path::new("/new"), |_| before.map(OsString::from)).unwrap();
        value
    }

    #[test]
    fn an_empty_path_does_not_gain_the_working_directory() {
        assert_eq!(library_path(None), "/new/lib/tutti/swap");
        assert_eq!(library_path(Some("")), "/new/lib/tutti/swap");
    }

    #[test]
    fn the_users_entries_stay_and_another_tuttis_go() {
        assert_eq!(library_path(Some("/a:/old/lib/tutti/swap::/b")), "/new/lib/tutti/swap:/a::/b");
    }

    #[test]
    fn a_root_that_the_loader_would_split_is_refused() {
        assert!(variables(Path::new("/a:b"), |_| None).unwrap_err().to_string().contains("/a:b"));
    }
}
