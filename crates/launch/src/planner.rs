//! Placing a job on a [`Cluster`], within what this host can hold and around the tasks of a Slurm step.

use std::env;

use tutti_placement::{Allocation, slurm_step_tasks};
use tutti_pmi::Program;
use tutti_pmi::native::protocol::TASK_VARIABLE;

use crate::complain;
use crate::logic::Planner;
use crate::logic::message::Layout;
use crate::place::Cluster;
use crate::system::limits;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

/// Where a process that has started its own launcher may spawn. A task of `srun` has the job's hosts, with its own
/// first. Any other process has only this host.
pub(crate) fn allocation_of_adopted() -> tutti_placement::Result<Option<Allocation>> {
    if env::var_os(TASK_VARIABLE).is_none() || env::var_os("SLURM_STEP_NODELIST").is_none() {
        return Ok(None);
    }
    let search = env::var_os("PATH").unwrap_or_default();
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
        Self { cluster, adopting, tasks }
    }
}

impl Planner for HostPlanner {
    fn learn(&mut self, node: u32, topology: &str) {
        self.cluster.learn(node, topology);
    }

    fn take_notices(&mut self) -> Vec<String> {
        self.cluster.take_notices()
    }

    fn place(&mut self, programs: Vec<Program>, load: &[u32]) -> Result<Layout, String> {
        if std::mem::take(&mut self.adopting) {
            return Ok(Layout { nodes: vec![0], ..self.cluster.place(programs, load)? });
        }
        let host = self.cluster.names[0].clone();
        let check = |ranks: u64| {
            limits::check_rank_count(ranks + u64::from(load[0]))
                .map_err(|why| format!("on host {host}, {why}"))
        };
        let asked = programs.iter().map(|program| u64::from(program.count)).sum();
        if self.cluster.names.len() == 1 && asked <= u64::from(tutti_placement::MAX_RANKS) {
            check(asked)?;
        }
        let held: Vec<_> = load.iter().zip(&self.tasks).map(|(ranks, tasks)| ranks + tasks).collect();
        let layout = self.cluster.place(programs, &held)?;
        check(layout.nodes.iter().filter(|&&node| node == 0).count() as u64)?;
        Ok(layout)
    }
}
