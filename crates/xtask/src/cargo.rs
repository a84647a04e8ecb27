//! Running Cargo and other tools whose output the user should see.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tutti_workbench::repository;

/// `cargo SUBCOMMAND` in the checkout.
pub fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(repository()).arg(subcommand);
    command
}

/// Runs a command on our own stdio. Anything but success is an error.
pub fn show(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Like [`show`], for `cargo test`. It adds what the failed tests printed to `failures`.
pub fn show_tests(command: &mut Command, failures: &mut String) -> Result<()> {
    let mut tests =
        command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot start {command:?}"))?;
    let mut is_failure = false;
    for line in BufReader::new(tests.stdout.take().expect("stdout is piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        is_failure = line == "failures:" || (is_failure && !line.starts_with("test result:"));
        if is_failure {
            *failures += &format!("{line}\n");
        }
    }
    let status = tests.wait()?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
