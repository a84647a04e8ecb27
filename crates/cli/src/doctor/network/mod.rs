//! `tutti doctor --network`: a job that examines its own network.

mod checks;
mod links;
mod routes;
mod timing;
mod watchdog;

use std::process::ExitCode;

use anyhow::Result;
use borsh::{BorshDeserialize, BorshSerialize};
use tutti_diagnosis::words::count;
use tutti_mpi::Comm;
use watchdog::Watchdog;

use super::Item;

/// The job, as each of its ranks sees it.
struct Job {
    world: &'static Comm,
    watchdog: Watchdog,
    /// The name of each node, and its ranks.
    hosts: Vec<(String, Vec<usize>)>,
    /// By rank, the place of its node in that list.
    host_of: Vec<usize>,
}

impl Job {
    fn join(watchdog: Watchdog) -> Result<Self> {
        let world = tutti_mpi::init()?;
        watchdog.set_rank(world.rank());
        let mut job = Self { world, watchdog, hosts: Vec::new(), host_of: Vec::new() };
        let instance = instance();
        let info = instance.job().info();
        job.watchdog.set_step("exchanging the names of the hosts", &[]);
        let names = job.share(&info.host)?;
        let mut places = std::collections::HashMap::new();
        for (rank, name) in names.into_iter().enumerate() {
            let place = *places.entry(info.nodes.node(rank as u32)).or_insert(job.hosts.len());
            job.hosts.resize(job.hosts.len().max(place + 1), (name, Vec::new()));
            job.hosts[place].1.push(rank);
            job.host_of.push(place);
        }
        Ok(job)
    }

    /// Gives every rank the `own` of each.
    fn share<T: BorshSerialize + BorshDeserialize>(&self, own: &T) -> Result<Vec<T>> {
        let bytes = borsh::to_vec(own)?;
        let lens = self.world.allgather_one(bytes.len())?;
        let mut all = vec![0; lens.iter().sum()];
        self.world.allgatherv(&bytes, &mut all, &lens)?;
        let mut rest = &all[..];
        Ok(lens.iter().map(|_| T::deserialize(&mut rest)).collect::<Result<_, _>>()?)
    }

    fn host(&self, rank: usize) -> &str {
        &self.hosts[self.host_of[rank]].0
    }

    fn name(&self, rank: usize) -> String {
        format!("rank {rank} on {}", self.host(rank))
    }

    /// The rings that the checks go round, as the next rank and the one before. One stays within hosts where it can,
    /// and the other leaves them.
    fn rings(&self) -> Vec<(usize, usize)> {
        let order: Vec<_> = self.hosts.iter().flat_map(|host| &host.1).copied().collect();
        let (size, place) =
            (order.len(), order.iter().position(|&rank| rank == self.world.rank()).unwrap_or(0));
        let across = Some(self.most_on_a_host()).filter(|&most| 1 < most && most < size);
        let ring = |shift| (order[(place + shift) % size], order[(place + size - shift) % size]);
        [1].into_iter().chain(across).map(ring).collect()
    }

    fn most_on_a_host(&self) -> usize {
        self.hosts.iter().map(|host| host.1.len()).max().unwrap_or(1)
    }

    fn examine(&self) -> Result<()> {
        const RUN_IT: &str =
            "run it on the hosts to be checked, as in `mpirun --host a,b tutti doctor --network`";
        let (size, hosts) = (self.world.size() as u64, self.hosts.len() as u64);
        let job = |why| Item::new("job", format!("{} on {}", count(size, "rank"), count(hosts, "host")), why);
        self.watchdog.add([match (size, hosts) {
            (1, _) => job("One rank has nobody to talk to.").error(RUN_IT),
            (_, 1) => job("Nothing leaves the host.").warning(RUN_IT),
            _ => job("Each link between two hosts is timed, and each rank's data are checked."),
        }]);
        if size > 1 {
            let (routes, switches) = routes::describe(self)?;
            self.watchdog.add(routes);
            let (links, speeds) = links::time(self)?;
            self.watchdog.add(speeds);
            checks::run(self, &switches, links::least_bandwidth(&links))?;
        }
        Ok(())
    }
}

fn instance() -> std::sync::Arc<tutti_runtime::Instance> {
    tutti_runtime::instance().expect("the job has been joined")
}

/// Every rank calls it, and the first prints the findings by `report`.
pub fn run(report: impl Fn(&[Item]) -> Result<ExitCode> + Send + Sync + 'static) -> Result<ExitCode> {
    let job = Job::join(Watchdog::start(report)?)?;
    job.examine()?;
    job.watchdog.finish()
}
