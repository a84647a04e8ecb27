//! Works out from the environment whether a launcher started this process, and which.

use rustix::process::{getpgrp, getsid};
use tutti_params::{Registry, Selection};

use super::job::Foreign;
use super::link::Link;
use super::pmi::Pmi;
use super::pmix::Pmix;
use super::{Identity, Launcher, PMI, PMIX_LIBRARY, TASK_FARM, claim, number, variable};
use crate::local::Notices;
use crate::wire::Version;
use crate::{Error, Job, Result};

/// Together these tell one task from every other on its node, and its descendants inherit them.
const PLACE_VARIABLES: [&str; 12] = [
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "PMIX_SERVER_URI2",
    "PMIX_SERVER_TMPDIR",
    "PMI_FD",
    "PMI_ID",
    "PMI_PORT",
    "PMI_RANK",
    "SLURM_JOB_ID",
    "SLURM_SRUN_COMM_PORT",
    "SLURM_STEP_ID",
    "SLURM_TASK_PID",
];

fn is_offered() -> bool {
    offers_pmix() || ["PMI_FD", "PMI_PORT"].into_iter().any(|name| variable(name).is_some())
}

/// Whether no other project's launcher means this process for a job.
fn is_alone(registry: &Registry) -> bool {
    (!is_offered() && task_count() <= 1)
        || registry.get(&TASK_FARM)
        || is_typed_in_slurm_shell()
        || is_in_batch_script()
}

/// The launcher that a program in this process's place would use, and how that is known, without talking to it.
/// There is none if the program would be a job of its own.
pub fn predict(registry: &Registry) -> Result<Option<(&'static str, String)>> {
    let found =
        |launcher, name: &str| Ok(Some((launcher, format!("It started this process, and set {name}."))));
    let allowed = registry.select(&PMI).map_err(|error| Error(error.0))?;
    let version = wire_version(&allowed).filter(|_| !is_pmi_from_outer_step());
    let problem = match version.filter(|_| variable("PMI_FD").is_some()) {
        _ if crate::native::launched() => {
            return found("Tutti's mpirun", crate::native::protocol::CONTACT_VARIABLE);
        }
        _ if is_alone(registry) => return Ok(None),
        Some(Version::One) => return found("one that speaks PMI-1", "PMI_FD"),
        Some(Version::Two) => return found("one that speaks PMI-2", "PMI_FD"),
        None if variable("PMI_PORT").is_some() && allowed.contains("pmi1") => {
            return found("one that speaks PMI-1", "PMI_PORT");
        }
        None if offers_pmix() && allowed.contains("pmix") => {
            return found("one that speaks PMIx", "PMIX_NAMESPACE");
        }
        None => "the launcher offers no protocol that Tutti speaks and the setting pmi allows",
    };
    if task_count() > 1 { Err(refusal(problem)) } else { Ok(None) }
}

/// Joins the job of another project's launcher. `None` means that this process is a job of its own.
pub(crate) fn join(registry: &Registry) -> Result<Option<Box<dyn Job>>> {
    if is_alone(registry) {
        return Ok(None);
    }
    let allowed = registry.select(&PMI).map_err(|error| Error(error.0))?;
    let version = wire_version(&allowed);

    // A rank's descendants have its variables, but not its descriptor, and find its place claimed.
    let inherited = version.and(number("PMI_FD")).and_then(Link::inherited);
    let claim = claim::claim(&place());
    if claim.is_none() && inherited.is_none() {
        return Ok(None);
    }
    let start = |(launcher, identity)| {
        Ok(Some(Box::new(Foreign::start(launcher, identity, claim, registry.get(&super::MONITOR))?)
            as Box<dyn Job>))
    };

    let problem = if let Some((link, version)) = inherited.zip(version) {
        if link.is_closed() {
            return Ok(warn_of_used_place());
        }
        return start(boxed(Pmi::connect(link, version)?));
    } else if let Some((address, id)) = variable("PMI_PORT").zip(number("PMI_ID"))
        && allowed.contains("pmi1")
    {
        return start(boxed(Pmi::dial(&address, id)?));
    } else if offers_pmix() && allowed.contains("pmix") {
        match Pmix::connect(&registry.get(&PMIX_LIBRARY)) {
            Ok(Some(connected)) => return start(boxed(connected)),
            Ok(None) => return Ok(warn_of_used_place()),
            Err(error) if variable("SLURM_STEP_ID").is_none() && task_count() == 0 => return Err(error),
            Err(error) => error.0,
        }
    } else if !offers_pmix() && (!is_offered() || is_pmi_from_outer_step()) {
        "the launcher offers neither PMI nor PMIx".to_owned()
    } else if let Some(descriptor) = version.and(variable("PMI_FD")) {
        format!(
            "the launcher's descriptor (PMI_FD={descriptor}) was closed on the way to this program, as container \
             runtimes and Python's subprocess do"
        )
    } else {
        "the setting pmi rules out the protocol that the launcher offers".to_owned()
    };
    if task_count() > 1 { Err(refusal(&problem)) } else { Ok(None) }
}

fn boxed((launcher, identity): (impl Launcher + 'static, Identity)) -> (Box<dyn Launcher>, Identity) {
    (Box::new(launcher), identity)
}

/// How many processes the innermost launcher started, or 0 if none says.
fn task_count() -> u32 {
    let pmi_size = number("PMI_SIZE").filter(|_| !is_pmi_from_outer_step());
    number("OMPI_COMM_WORLD_SIZE").or(pmi_size).or(number("SLURM_STEP_NUM_TASKS")).unwrap_or(0)
}

fn offers_pmix() -> bool {
    variable("PMIX_NAMESPACE")
        .is_some_and(|name| !name.strip_prefix("slurm.pmix.").is_some_and(is_outer_step))
}

fn is_pmi_from_outer_step() -> bool {
    !is_under_mpirun() && variable("PMI_JOBID").is_some_and(|step| is_outer_step(&step))
}

/// Whether `JOB.STEP` is not this process's step. An `srun` inside a step passes on that step's variables, and
/// replaces only those of its own protocol.
fn is_outer_step(name: &str) -> bool {
    name.rsplit_once('.').zip(variable("SLURM_STEP_ID")).is_some_and(|((_, step), own)| step != own)
}

/// Slurm and Hydra both speak either version, but each is best at its own.
fn wire_version(allowed: &Selection) -> Option<Version> {
    match (allowed.contains("pmi1"), allowed.contains("pmi2")) {
        (false, false) => None,
        (true, true) if variable("PMI_JOBID").is_some() && !is_under_mpirun() => Some(Version::Two),
        (true, _) => Some(Version::One),
        (false, true) => Some(Version::Two),
    }
}

/// Whether the launcher that this process talks to is `srun`.
pub(super) fn is_under_srun() -> bool {
    variable("SLURM_STEP_ID").is_some() && !is_under_mpirun()
}

fn is_under_mpirun() -> bool {
    ["OMPI_COMM_WORLD_SIZE", "HYDI_CONTROL_FD", "HYDRA_BSTRAP_PGID"]
        .into_iter()
        .any(|name| variable(name).is_some())
}

/// Whether this is a command in the interactive shell of `srun --pty`. The step's other tasks, if it has any, are
/// not running that command. Such a shell gives each command a process group of its own.
fn is_typed_in_slurm_shell() -> bool {
    variable("SLURM_PTY_PORT").is_some()
        && !is_under_mpirun()
        && getsid(None).is_ok_and(|session| session != getpgrp())
        // The tasks of an `srun` that was typed in that shell inherit the variable, but have no terminal.
        && std::fs::File::open("/dev/tty").is_ok()
}

/// Whether a batch script ran this process itself. If `sbatch` was called inside a step, the script has all of that
/// step's variables, and only the title of the daemon above it tells the truth.
fn is_in_batch_script() -> bool {
    let read = |process: u32, file| std::fs::read_to_string(format!("/proc/{process}/{file}")).ok();
    let daemon_title = || {
        let status = read(number("SLURM_TASK_PID")?, "status")?;
        read(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?, "cmdline")
    };
    variable("SLURM_STEP_ID").is_some()
        && !is_under_mpirun()
        && daemon_title().is_some_and(|it| it.contains(".batch]"))
}

fn place() -> String {
    let mut place = format!("{:?}", PLACE_VARIABLES.map(variable));
    // Nothing in Hydra's variables tells two jobs apart, but it gives each rank a session.
    if variable("HYDI_CONTROL_FD").is_some() && variable("PMI_PORT").is_none() {
        place += &format!("{:?}", getsid(None));
    }
    place
}

/// A place in a job serves one program, and an earlier one of this task has had it.
fn warn_of_used_place() -> Option<Box<dyn Job>> {
    if task_count() > 1 && ["PMI_RANK", "PMIX_RANK"].into_iter().find_map(number) == Some(0) {
        Notices::default().show(
            "an earlier MPI program has used this task's place in the job, so this one runs as a one-rank job; \
             to run it on all ranks, launch it separately",
        );
    }
    None
}

fn refusal(problem: &str) -> Error {
    let remedy = if variable("SLURM_STEP_NUM_TASKS").is_some() && !is_under_mpirun() {
        "Pass --mpi=pmi2 or --mpi=pmix to srun (`srun --mpi=list` shows what it has), or use Tutti's mpirun"
    } else {
        "Use Tutti's mpirun"
    };
    Error(format!(
        "this process is one of {} tasks and cannot find the others: {problem}. {remedy}. To run each task as a \
         one-rank job, set TUTTI_MCA_{}=1",
        task_count(),
        TASK_FARM.name()
    ))
}
