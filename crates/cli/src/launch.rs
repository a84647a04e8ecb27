//! `mpirun` under its names, and the daemons that it starts.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use tutti_launch::Setup;

use crate::{Subcommand, swap, tree};

pub const RUN: Subcommand = Subcommand {
    name: "run",
    summary: "Run an MPI job, as mpirun does",
    arguments: "[OPTION]... PROGRAM [ARGUMENT]...",
    options: None,
    run: mpirun,
};

fn setup() -> Result<Setup> {
    Ok(Setup {
        prefix: tree::root()?,
        program: std::env::current_exe()?,
        catalogue: tutti_runtime::settings(),
        swap_library: |start, variables| {
            swap::ranks::prepare(start, variables).map_err(|error| error.to_string())
        },
    })
}

pub fn mpirun(arguments: Vec<OsString>) -> Result<ExitCode> {
    Ok(tutti_launch::mpirun(arguments, &setup()?))
}

/// Not listed among the commands, because only `mpirun` and the library start it.
pub fn daemon(arguments: Vec<OsString>) -> Result<ExitCode> {
    Ok(tutti_launch::daemon(arguments, &setup()?))
}
