//! Tutti's `mpirun`.
//!
//! [`options`] reads the command line, [`logic`] makes every decision without touching the system, and a private
//! module does the touching. A job on one host is the same machinery with a tree of one node.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod daemon;
pub mod logic;
mod monitors;
pub mod options;
mod place;
mod planner;
mod run;
mod settings;
mod system;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tutti_params::Spec;

pub use place::local_topology;
pub use settings::SETTINGS;
pub use system::limits::Allocator;
pub use system::ps::{PsClient, Summary};

/// Changes the variables that ranks start with, so that they load the right MPI library, or says why they cannot run.
pub type SwapLibrary = fn(&RankStart, &mut BTreeMap<OsString, OsString>) -> Result<(), String>;

/// One of a job's programs, about to start on this host.
pub struct RankStart<'a> {
    /// The root of the installed tree.
    pub prefix: &'a Path,
    /// Whether it is to stay on the MPI library that it was built with.
    pub keep_library: bool,
    /// How many ranks the whole job has.
    pub job_size: usize,
    /// Its file.
    pub program: &'a Path,
    /// What follows its name.
    pub arguments: &'a [OsString],
    /// Its working directory.
    pub directory: &'a Path,
}

/// What the launcher needs to know of the installation that it is part of.
pub struct Setup {
    /// The root of the installed tree.
    pub prefix: PathBuf,
    /// The `tutti` program.
    pub program: PathBuf,
    /// The settings of the library, against which `--mca` is checked.
    pub catalogue: Vec<&'static Spec>,
    /// Called once for each program on each host.
    pub swap_library: SwapLibrary,
}

/// Runs `mpirun` with the arguments after its name. It forks, so no other thread may exist.
pub fn mpirun(arguments: Vec<OsString>, setup: &Setup) -> ExitCode {
    system::limits::prepare();
    run::mpirun(arguments, setup).unwrap_or_else(|error| complain(&error)).into()
}

/// Runs `tutti daemon` with the arguments after those words. It forks, so no other thread may exist.
pub fn daemon(arguments: Vec<OsString>, setup: &Setup) -> ExitCode {
    system::limits::prepare();
    daemon::daemon(&arguments, setup).unwrap_or_else(|error| complain(&error)).into()
}

/// Says what went wrong, and gives the exit status for that.
fn complain(error: &dyn Display) -> u8 {
    // With no standard error, the status is all that can be given.
    let _ = writeln!(io::stderr(), "mpirun: {}", system::limits::explain(&error.to_string()));
    1
}
