//! Placing a job on a [`Cluster`], within what its hosts can hold and around the tasks of a Slurm step.

use std::env;

use tutti_placement::{Allocation, slurm_step_tasks};
use tutti_pmi::Program;
use tutti_pmi::native::protocol::TASK_VARIABLE;

use crate::complain;
use crate::logic::Planner;
use crate::logic::message::{HostLimits, Layout};
use crate::place::Cluster;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

/// Where a process that has started its own launcher may spawn. A task of `srun` has the job's hosts, with its own
/// first. Any other process has only this host.
pub(crate) fn allocation_of_adopted() -> tutti_placement::Result<Option<Allocation>> {
    if env::var_os(TASK_VARIABLE).is_none() || env::var_os("SLURM_STEP_NODELIST").is_none() {
        return Ok(None);
    }
    let search = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    if !env::split_paths(&search).any(|folder| folder.join("srun").is_file()) {
        complain(&"srun is not in PATH, so spawned processes run on the spawner's host, with its CPUs");
        return Ok(None);
    }
    // The step's hosts and counts of tasks say nothing of the room that the job has left.
    let of_the_job = |name: &str| {
        variable(name).filter(|_| name != "SLURM_STEP_NODELIST" && !name.starts_with("SLURM_TASKS_PER_NODE"))
    };
    let (mut allocation, own) = (Allocation::detect(of_the_job)?, variable("SLURMD_NODENAME"));
    if let Some(Allocation { hosts, .. }) = &mut allocation {
        let place = hosts.iter().position(|host| Some(&host.name) == own.as_ref());
        hosts.rotate_left(place.unwrap_or(0));
    }
    Ok(allocation)
}

/// The [`Planner`] of a real run.
pub(crate) struct HostPlanner {
    cluster: Cluster,
    /// Whether the next job is the process that started this launcher.
    adopting: bool,
    /// For each node, how many tasks of the spawner's Slurm step hold slots there.
    tasks: Vec<u32>,
    /// What each node allows. Every daemon has said so before the first job is placed.
    limits: Vec<HostLimits>,
}

impl HostPlanner {
    pub(crate) fn new(cluster: Cluster, adopting: bool) -> Self {
        let mut tasks = vec![0; cluster.names.len()];
        for (host, count) in
            (adopting && cluster.is_slurm).then(|| slurm_step_tasks(variable)).into_iter().flatten()
        {
            // Node 0 may have the same name as the daemon on its host.
            if let Some(node) = cluster.names.iter().rposition(|name| *name == host) {
                tasks[node] += count;
            }
        }
        Self { limits: vec![HostLimits::here(); tasks.len()], cluster, adopting, tasks }
    }

    /// Refuses `ranks` ranks on `node` if its host cannot run that many.
    fn check(&self, node: usize, ranks: u64) -> Result<(), String> {
        self.limits[node].check(ranks).map_err(|why| format!("on host {}, {why}", self.cluster.names[node]))
    }

    /// Refuses more ranks than all hosts can run together, since placing them would take much time and memory.
    fn check_total(&self, ranks: u64) -> Result<(), String> {
        let most: u64 = self.limits.iter().map(|limits| limits.most_ranks()).sum();
        match self.limits.len() {
            // The cluster refuses that many by itself.
            _ if ranks > u64::from(tutti_placement::MAX_RANKS) => Ok(()),
            1 => self.check(0, ranks),
            _ if ranks <= most => Ok(()),
            _ => Err(format!(
                "{ranks} ranks are more than the {most} that ulimit -Hn and kernel.pid_max allow on the job's hosts"
            )),
        }
    }
}

impl Planner for HostPlanner {
    fn learn(&mut self, node: u32, topology: &str) {
        self.cluster.learn(node, topology);
    }

    fn learn_limits(&mut self, node: u32, limits: HostLimits) {
        self.limits.get_mut(node as usize).into_iter().for_each(|known| *known = limits);
    }

    fn take_notices(&mut self) -> Vec<String> {
        self.cluster.take_notices()
    }

    fn place(&mut self, programs: Vec<Program>, load: &[u32]) -> Result<Layout, String> {
        if std::mem::take(&mut self.adopting) {
            return Ok(Layout { nodes: vec![0], ..self.cluster.place(programs, load)? });
        }
        self.check_total(programs.iter().map(|program| u64::from(program.count)).sum())?;
        let held: Vec<_> = load.iter().zip(&self.tasks).map(|(ranks, tasks)| ranks + tasks).collect();
        let layout = self.cluster.place(programs, &held)?;
        let mut counts: Vec<_> = load.iter().copied().map(u64::from).collect();
        layout.nodes.iter().for_each(|&node| counts[node as usize] += 1);
        counts.into_iter().enumerate().try_for_each(|(node, ranks)| self.check(node, ranks))?;
        Ok(layout)
    }
}
