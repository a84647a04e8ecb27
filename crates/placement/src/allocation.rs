//! The hosts that a batch scheduler has given to the job, read from the environment.

use std::path::Path;

use crate::hosts::{self, Host, Tally};
use crate::{Error, Result, expand_counts, expand_hosts, parse_count};

/// A batch scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    /// Slurm, whose `srun` starts the daemons.
    Slurm,
    /// PBS Professional, OpenPBS or Torque.
    Pbs,
    /// IBM Spectrum LSF.
    Lsf,
    /// Sun Grid Engine and its descendants.
    GridEngine,
}

/// What a scheduler has given to the job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Which scheduler it is.
    pub scheduler: Scheduler,
    /// The hosts, each with the number of tasks that it is meant to run.
    pub hosts: Vec<Host>,
    /// Slurm's `--cpus-per-task`, unless the components of a heterogeneous job differ in it.
    pub cpus_per_task: Option<u32>,
}

/// One component of a heterogeneous Slurm job, or the whole of an ordinary one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmComponent {
    /// Its number for `srun --het-group`, in a heterogeneous job.
    pub het_group: Option<u32>,
    /// Its hosts, each with the number of tasks that it is meant to run.
    pub hosts: Vec<Host>,
    /// Its `--cpus-per-task`.
    pub cpus_per_task: Option<u32>,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Allocation {
    /// Looks for a scheduler's variables, through `variable`.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        if let components @ [first, ..] = &slurm_components(variable)?[..] {
            let mut tally = Tally::default();
            for host in components.iter().flat_map(|component| &component.hosts) {
                tally.add(&host.name, host.slots)?;
            }
            let is_common = |cpus: &u32| components.iter().all(|other| other.cpus_per_task == Some(*cpus));
            let cpus_per_task = first.cpus_per_task.filter(is_common);
            return Ok(Some(Self { scheduler: Scheduler::Slurm, hosts: tally.finish()?, cpus_per_task }));
        }
        let (scheduler, hosts) = if let Some(hosts) =
            read(&variable, "PBS_NODEFILE", |it| hosts::read_lines(Path::new(it), one_slot))?
        {
            (Scheduler::Pbs, hosts)
        } else if let Some(hosts) = lsf_hosts(&variable)? {
            (Scheduler::Lsf, hosts)
        } else if let Some(hosts) =
            read(&variable, "PE_HOSTFILE", |it| hosts::read_lines(Path::new(it), queue_line))?
        {
            (Scheduler::GridEngine, hosts)
        } else {
            return Ok(None);
        };
        Ok(Some(Self { scheduler, hosts, cpus_per_task: None }))
    }
}

/// Parses the variable `name` if it is set, and blames it for any error.
fn read<T>(variable: Variables, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let parse = |value: String| parse(&value).map_err(|error| error.within(format_args!("{name}={value}")));
    variable(name).map(parse).transpose()
}

/// The components of the Slurm job that `variable` describes, if it describes one. Inside a step of a heterogeneous
/// job, these are only the components that the step runs on, unless it is an interactive shell.
pub fn slurm_components(variable: impl Fn(&str) -> Option<String>) -> Result<Vec<SlurmComponent>> {
    let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
    // `srun` still uses only the older word.
    let of_group = |name: &str, group: u32| {
        ["HET", "PACK"].into_iter().find_map(|word| variable(&format!("{name}_{word}_GROUP_{group}")))
    };
    let component = |variable: Variables, het_group| {
        let cpus_per_task = read(variable, "SLURM_CPUS_PER_TASK", |count| parse_count(count, 1));
        let build = |hosts| Ok(SlurmComponent { het_group, hosts, cpus_per_task: cpus_per_task? });
        slurm_hosts(variable)?.map(build).transpose()
    };
    let size = read(&variable, "SLURM_HET_SIZE", |count| parse_count(count, 1))?.unwrap_or(0);
    let groups = || (0..size).take_while(|&group| of_group("SLURM_JOB_NODELIST", group).is_some());
    // A job that was submitted from a heterogeneous one inherits that one's variables.
    let own = variable("SLURM_JOB_ID");
    let is_own =
        |group| of_group("SLURM_JOB_ID", group).is_none_or(|job| own.as_ref().is_none_or(|own| *own == job));
    if !groups().any(is_own) {
        return Ok(component(&variable, None)?.into_iter().collect());
    }
    let mut components = Vec::new();
    for group in groups() {
        let found = component(&|name| of_group(name, group), Some(group));
        components.extend(found.map_err(|error| error.within(format_args!("het group {group}")))?);
    }
    // The shell of `salloc` has a number from the top of the range.
    let is_shell = variable("SLURM_PTY_PORT").is_some()
        || variable("SLURM_STEP_ID").is_some_and(|step| !step.parse::<i32>().is_ok_and(|step| step >= 0));
    let in_step = if is_shell { Vec::new() } else { slurm_step_tasks(variable) };
    let is_in_step =
        |it: &SlurmComponent| it.hosts.iter().any(|host| in_step.iter().any(|(name, _)| *name == host.name));
    if components.iter().any(is_in_step) {
        components.retain(is_in_step);
    }
    Ok(components)
}

/// How many tasks the Slurm step that `variable` describes has on each of its hosts. It is empty outside a step.
pub fn slurm_step_tasks(variable: impl Fn(&str) -> Option<String>) -> Vec<(String, u32)> {
    let hosts = variable("SLURM_STEP_NODELIST").and_then(|list| expand_hosts(&list).ok());
    let counts = variable("SLURM_STEP_TASKS_PER_NODE").and_then(|list| expand_counts(&list).ok());
    hosts.into_iter().flatten().zip(counts.into_iter().flatten()).collect()
}

fn slurm_hosts(variable: Variables) -> Result<Option<Vec<Host>>> {
    let list = ["SLURM_JOB_NODELIST", "SLURM_NODELIST"].into_iter().find(|name| variable(name).is_some());
    let Some(list) = list else { return Ok(None) };
    let names = read(variable, list, expand_hosts)?.unwrap_or_default();
    let tasks = read(variable, "SLURM_TASKS_PER_NODE", expand_counts)?;
    let cpus = read(variable, "SLURM_JOB_CPUS_PER_NODE", expand_counts)?;
    let cpus_per_task = read(variable, "SLURM_CPUS_PER_TASK", |count| parse_count(count, 1))?.unwrap_or(1);

    // Inside a step the task counts are the step's. One task, such as a shell, says nothing of the job's size,
    // and the counts of a step on fewer nodes do not line up with the job's.
    let in_step = variable("SLURM_STEP_NUM_TASKS");
    let lines_up = |counts: &Vec<u32>| counts.len() == names.len();
    let tasks = tasks.filter(|tasks| in_step.is_none() || tasks[..] != [1] || cpus.is_none());
    let slots = match (tasks, cpus) {
        (Some(tasks), _) if lines_up(&tasks) => Some(tasks),
        (_, Some(cpus)) if lines_up(&cpus) => {
            Some(cpus.iter().map(|it| (it / cpus_per_task).max(1)).collect())
        }
        (None, None) => None,
        _ => {
            return Err(Error(format!(
                "{list} names {} nodes, but neither SLURM_TASKS_PER_NODE nor SLURM_JOB_CPUS_PER_NODE has that \
                 many counts",
                names.len()
            )));
        }
    };
    let mut tally = Tally::default();
    let added = (0..).zip(&names).try_for_each(|(i, name)| tally.add(name, slots.as_ref().map(|it| it[i])));
    added.and_then(|()| tally.finish()).map(Some).map_err(|error| error.within(list))
}

fn lsf_hosts(variable: Variables) -> Result<Option<Vec<Host>>> {
    let pairs = |list: &str| {
        let mut tally = Tally::default();
        let mut words = list.split_whitespace();
        while let Some(name) = words.next() {
            tally.add(name, Some(parse_count(words.next().unwrap_or_default(), 0)?))?;
        }
        tally.finish()
    };
    let names = |list: &str| {
        let mut tally = Tally::default();
        list.split_whitespace().try_for_each(|name| one_slot(&mut tally, name))?;
        tally.finish()
    };
    if let Some(hosts) = read(variable, "LSB_MCPU_HOSTS", pairs)? {
        return Ok(Some(hosts));
    }
    match read(variable, "LSB_DJOB_HOSTFILE", |path| hosts::read_lines(Path::new(path), one_slot))? {
        None => read(variable, "LSB_HOSTS", names),
        hosts => Ok(hosts),
    }
}

/// PBS and LSF name a host once for each slot.
fn one_slot(tally: &mut Tally, line: &str) -> Result<()> {
    tally.add(line.trim(), Some(1))
}

/// Grid Engine writes `host slots queue processors`.
fn queue_line(tally: &mut Tally, line: &str) -> Result<()> {
    let mut words = line.split_whitespace();
    let name = words.next().unwrap_or_default();
    tally.add(name, Some(parse_count(words.next().unwrap_or_default(), 0)?))
}
