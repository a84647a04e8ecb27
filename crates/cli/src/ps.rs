//! `tutti ps`: the user's running jobs, and where the ranks of one are.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::{Context, Result};
use lexopt::prelude::*;
use tutti_diagnosis::words::{clock, printable};
use tutti_diagnosis::{Detail, Snapshot};
use tutti_launch::{PsClient, Summary};

use crate::{Subcommand, print};

pub const PS: Subcommand = Subcommand {
    name: "ps",
    summary: "List your jobs on this host, or show where the ranks of one are",
    arguments: "[--all] [PID]",
    options: Some(&[
        ("PID", "the process of a job's mpirun, or under srun that of its rank 0"),
        ("--all", "show each rank by itself, with its host, its process and its oldest messages"),
    ]),
    run,
};

const HEADING: &str = "    PID  RANKS  HOSTS      TIME  COMMAND\n";

fn line(Summary { pid, ranks, hosts, time, command }: &Summary) -> String {
    format!("{pid:>7}  {ranks:>5}  {hosts:>5}  {:>8}  {}\n", clock(*time), printable(command))
}

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (mut pid, mut detail) = (None, Detail::Folded);
    let mut parser = lexopt::Parser::from_args(arguments);
    while let Some(argument) = parser.next()? {
        match argument {
            Long("all") | Short('a') => detail = Detail::Full,
            Value(word) if pid.is_none() => {
                pid = Some(word.parse::<u32>().context("a job is named by a PID")?)
            }
            _ => return Err(argument.unexpected().into()),
        }
    }
    let jobs = PsClient::all()?;
    let Some(pid) = pid else {
        anyhow::ensure!(detail == Detail::Folded, "--all needs the PID of a job, which `tutti ps` lists");
        return print(&jobs.iter().filter_map(listed).fold(HEADING.to_owned(), |text, line| text + &line));
    };
    let job = jobs.iter().find(|job| job.pid == pid);
    let job =
        job.with_context(|| format!("{pid} is no mpirun of yours on this host; `tutti ps` lists them"))?;
    let (summary, ranks) = job.ranks().with_context(|| format!("mpirun {pid} has ended, or is stopped"))?;
    print(&format!("{HEADING}{}\n{}", line(&summary), Snapshot::new(ranks).table(detail)))
}

/// A job that has just ended has no line.
fn listed(job: &PsClient) -> Option<String> {
    match job.summary() {
        Ok(summary) => Some(line(&summary)),
        Err(error) => (error.kind() == ErrorKind::WouldBlock)
            .then(|| format!("{:>7}  does not answer; it may be stopped\n", job.pid)),
    }
}
