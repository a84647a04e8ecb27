//! Which hosts a run has, and which of them each rank goes to.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::mem;

use tutti_placement::{
    Allocation, Error, Host, HostList, Mapper, Order, Policy, Rankfile, Result, Scheduler, Topology, hosts,
};
use tutti_pmi::Program;

use crate::logic::Planner;
use crate::logic::message::Layout;
use crate::options::spawn_keys;
use crate::system::network::{is_same_host, is_this_host};

/// The CPUs that this process may run on.
pub(crate) fn allowed_cpus() -> Vec<u32> {
    let cpus = tutti_os::cpus::allowed_list();
    if cpus.is_empty() { (0..tutti_os::cpus::online()).collect() } else { cpus }
}

/// This host, as far as this process may use it.
pub fn local_topology() -> Topology {
    Topology::detect(&allowed_cpus())
}

/// What the user said about hosts.
#[derive(Default)]
pub(crate) struct HostOptions {
    /// The hosts of programs that have none of their own.
    pub(crate) shared: Option<HostList>,
    /// Each program's own hosts.
    pub(crate) programs: Vec<Option<HostList>>,
    pub(crate) rankfile: Option<Rankfile>,
    /// The index of each rank's host.
    pub(crate) rankmap: Option<Vec<u32>>,
    pub(crate) universe_size: Option<u32>,
    /// Whether the user gave each rank several CPUs. A scheduler that does so has counted the slots to suit.
    pub(crate) is_limited_by_cpus: bool,
    /// Whether to say which hosts the run has.
    pub(crate) report: bool,
}

/// The hosts of a run.
pub(crate) struct Cluster {
    /// The host of each node. Node 0 is `mpirun`'s, whether or not it takes ranks.
    pub(crate) names: Vec<String>,
    /// Whether the hosts are a Slurm allocation's.
    pub(crate) is_slurm: bool,
    /// The hosts that take ranks, in the user's order.
    pool: HostList,
    /// The node of each of those.
    nodes: HashMap<String, u32>,
    /// Until the first job is placed: for each of its programs, the hosts that it has in place of `pool`.
    first_job: Option<Vec<Option<HostList>>>,
    policy: Policy,
    universe_size: Option<u32>,
    is_limited_by_cpus: bool,
    report: bool,
    notices: Vec<String>,
    local: LazyCell<Topology>,
    /// The topology of each other node, as an index into `kinds`. Most clusters have one kind of host.
    remote: HashMap<u32, usize>,
    kinds: Vec<(String, Topology)>,
}

/// Whether this process is a task of a Slurm step, and so may be confined to a part of its host's share.
fn is_in_slurm_step() -> bool {
    // The batch script and the shell of `salloc` have numbers from the top of the range.
    std::env::var("SLURM_STEP_ID").is_ok_and(|step| step.parse::<i32>().is_ok_and(|step| step >= 0))
}

impl HostOptions {
    /// All hosts that the run has within any `allocation`. Each program's list comes to use their names.
    fn pool(&mut self, allocation: Option<Vec<Host>>, policy: &Policy) -> Result<HostList> {
        let narrow = |list: &mut HostList| {
            if let Some(allocated) = &allocation {
                list.hosts = hosts::restrict(allocated, &list.hosts)?;
            }
            Ok(())
        };
        self.shared.iter_mut().chain(self.programs.iter_mut().flatten()).try_for_each(narrow)?;
        let order = if policy.mapper().0 == Mapper::Sequential { Order::Sequence } else { Order::Blocks };
        let given = self.shared.take().or_else(|| allocation.clone().map(|hosts| HostList { hosts, order }));
        let mut pool = given.or_else(|| self.programs.iter().flatten().next().cloned());
        for list in self.programs.iter_mut().flatten() {
            pool.iter_mut().for_each(|pool| join(pool, list));
        }

        let this_host = || HostList { hosts: vec![Host::new(tutti_os::host::name())], order };
        let known = pool.clone().unwrap_or_else(this_host);
        let known: Vec<_> = distinct(&known.hosts).map(|host| host.name.as_str()).collect();
        let indexed = |&index: &u32| match known.get(index as usize) {
            Some(&name) => Ok(Host::new(name.into())),
            None => Err(Error(format!("-rankmap names host {index}, but the last is {}", known.len() - 1))),
        };
        let by_rank = match (&self.rankfile, &self.rankmap) {
            (Some(rankfile), _) => Some(rankfile.hosts(&known)?),
            (None, Some(indices)) => Some(indices.iter().map(indexed).collect::<Result<_>>()?),
            (None, None) => None,
        };
        if let Some(hosts) = by_rank {
            if policy.is_no_local() && hosts.iter().any(|host| is_this_host(&host.name)) {
                return Err(Error("nolocal is set, but the rankfile or -rankmap names this host".into()));
            }
            let mut list = HostList { hosts, order: Order::Sequence };
            narrow(&mut list)?;
            join(pool.get_or_insert_with(|| list.clone()), &mut list);
            self.programs.fill(Some(list));
        }

        let mut pool = pool.unwrap_or_else(this_host);
        if policy.is_no_local() {
            for list in self.programs.iter_mut().flatten().chain([&mut pool]) {
                list.hosts.retain(|host| !is_this_host(&host.name));
                if list.hosts.is_empty() {
                    return Err(Error("nolocal is set, and there is no host to run on but this one".into()));
                }
            }
        }
        Ok(pool)
    }
}

/// Adds to `pool` the hosts of `list` that it lacks, and gives the others the names and limits that they have there.
fn join(pool: &mut HostList, list: &mut HostList) {
    let limits: HashMap<_, _> = pool.hosts.iter().map(|host| (host.name.clone(), host.max_slots)).collect();
    for host in &mut list.hosts {
        if let Some(&limit) = limits.get(&host.name) {
            host.max_slots = host.max_slots.or(limit);
        } else if let Some(own) = find(&pool.hosts, &host.name) {
            (host.name, host.max_slots) = (own.name.clone(), host.max_slots.or(own.max_slots));
        } else {
            pool.hosts.push(host.clone());
        }
    }
}

/// The first entry for each host.
fn distinct(hosts: &[Host]) -> impl Iterator<Item = &Host> {
    let mut seen = HashSet::new();
    hosts.iter().filter(move |host| seen.insert(&host.name))
}

impl Cluster {
    /// The hosts that the user asked for, within any `allocation`.
    pub(crate) fn new(
        mut host_options: HostOptions,
        allocation: Option<Allocation>,
        policy: Policy,
    ) -> Result<Self> {
        let is_slurm = allocation.as_ref().is_some_and(|allocation| allocation.scheduler == Scheduler::Slurm);
        let pool = host_options.pool(allocation.map(|allocation| allocation.hosts), &policy)?;

        // From inside a step, a daemon is needed even here to get at the host's other CPUs.
        let is_confined = is_slurm && is_in_slurm_step();
        let mut names = vec![tutti_os::host::name()];
        let mut nodes = HashMap::new();
        for Host { name, .. } in distinct(&pool.hosts) {
            if name.starts_with('-') {
                return Err(Error(format!("`{name}` is not a host name")));
            }
            let is_local = !is_confined && is_this_host(name);
            nodes.insert(name.clone(), if is_local { 0 } else { names.len() as u32 });
            names.extend((!is_local).then(|| name.clone()));
        }
        Ok(Self {
            names,
            is_slurm,
            pool,
            nodes,
            first_job: Some(host_options.programs),
            policy,
            universe_size: host_options.universe_size,
            is_limited_by_cpus: host_options.is_limited_by_cpus,
            report: host_options.report,
            notices: Vec::new(),
            local: LazyCell::new(local_topology),
            remote: HashMap::new(),
            kinds: Vec::new(),
        })
    }

    /// The run's hosts that `named` means, with the slots that it gives them, if any.
    fn select(&self, named: Vec<Host>) -> Result<HostList> {
        let known = |host: Host| match find(&self.pool.hosts, &host.name) {
            Some(own) => Ok(Host { slots: host.slots.or(own.slots), ..own.clone() }),
            None => Err(Error(format!(
                "host {} is not one of this job's; name it to mpirun with --host or --hostfile",
                host.name
            ))),
        };
        Ok(HostList { hosts: named.into_iter().map(known).collect::<Result<_>>()?, order: Order::Blocks })
    }

    fn topology(&self, host: &Host) -> &Topology {
        self.remote.get(&self.nodes[&host.name]).map_or_else(|| &*self.local, |&kind| &self.kinds[kind].1)
    }

    /// The hosts of `list`, each with the slots that its own hardware gives it if it has no count.
    fn with_slots(&self, policy: &Policy, list: &HostList) -> Vec<Host> {
        // Open MPI goes on to the next host when this one has no CPUs left for a rank of several.
        let is_limited = self.is_limited_by_cpus && list.order == Order::Blocks;
        let mut by_kind = HashMap::new();
        let count = |host: &Host| {
            if host.slots.is_some() && !is_limited {
                return host.clone();
            }
            let (default, room) =
                *by_kind.entry(self.remote.get(&self.nodes[&host.name])).or_insert_with(|| {
                    (policy.default_slots(self.topology(host)), policy.room(self.topology(host)))
                });
            let slots = host.slots.unwrap_or(default);
            Host { slots: Some(if is_limited { slots.min(room) } else { slots }), ..host.clone() }
        };
        list.hosts.iter().map(count).collect()
    }

    /// The node of each of `count` ranks on hosts that run none yet. With no count there is one for each slot.
    fn fill(&self, policy: &Policy, count: Option<u32>, list: &HostList) -> Result<Vec<u32>> {
        let (hosts, topology) = (self.with_slots(policy, list), self.topology(&list.hosts[0]));
        let indices = match list.order {
            Order::Blocks => policy.assign(count, &hosts, topology),
            Order::Rounds | Order::Sequence => policy.assign_in_rounds(count, &hosts, topology),
        };
        Ok(indices?.into_iter().map(|index| self.nodes[&hosts[index as usize].name]).collect())
    }

    /// The node of each of `count` more ranks on `list`, where those that `load` counts hold slots already.
    fn fill_around(&self, policy: &Policy, count: u32, list: &HostList, load: &[u32]) -> Result<Vec<u32>> {
        let used: HashSet<_> = list.hosts.iter().map(|host| self.nodes[&host.name]).collect();
        let held: u32 = used.into_iter().map(|node| load[node as usize]).sum();
        let mut nodes = self.fill(policy, (count > 0).then(|| count.saturating_add(held)), list)?;
        let mut load = load.to_vec();
        nodes.retain(|&node| {
            let left = load[node as usize].checked_sub(1);
            load[node as usize] = left.unwrap_or(0);
            left.is_none()
        });
        match count {
            0 if nodes.is_empty() => self.fill(policy, Some(1), list),
            0 => Ok(nodes),
            _ => Ok(nodes[..count as usize].to_vec()),
        }
    }

    /// Open MPI maps each further program to the free slots. Unless by node, it starts where the one before ended.
    fn fill_from(&self, last: u32, count: u32, list: &HostList, load: &[u32]) -> Result<Vec<u32>> {
        let (mut free, mut left) = (self.with_slots(&self.policy, list), load.to_vec());
        for host in &mut free {
            let (slots, held) = (host.slots.unwrap_or(0), &mut left[self.nodes[&host.name] as usize]);
            host.slots = Some(slots.saturating_sub(*held));
            *held = held.saturating_sub(slots);
        }
        let room: u64 = free.iter().filter_map(|host| host.slots).map(u64::from).sum();
        if self.policy.overrules_slots() || !(1..=room).contains(&count.into()) {
            return self.fill_around(&self.policy, count, list, load);
        }
        let start = free.iter().position(|host| self.nodes[&host.name] == last);
        free.rotate_left(start.filter(|_| !self.policy.maps_by_node()).unwrap_or(0));
        self.fill(&self.policy, Some(count), &HostList { hosts: free, order: Order::Blocks })
    }

    /// The node of each of `count` ranks on a list of which earlier programs have used `skipped` places.
    fn fill_after(&self, skipped: u32, count: u32, list: &HostList) -> Result<Vec<u32>> {
        let end = |places: usize| {
            if count == 0 { places.max(skipped as usize + 1) } else { skipped as usize + count as usize }
        };
        if list.order == Order::Rounds {
            let end = end(self.fill(&self.policy, None, list)?.len()).try_into().unwrap_or(u32::MAX);
            return Ok(self.fill(&self.policy, Some(end), list)?.split_off(skipped as usize));
        }
        let (places, end) = (list.hosts.len(), end(list.hosts.len()));
        let hosts = list.hosts.get(skipped as usize..end).ok_or_else(|| {
            let source = match self.policy.mapper().0 {
                Mapper::Rankfile => "the rankfile",
                Mapper::Sequential => "sequential mapping",
                Mapper::Slots => "-rankmap",
            };
            Error(format!("{end} ranks need a host each, but {source} has only {places} entries"))
        })?;
        Ok(hosts.iter().map(|host| self.nodes[&host.name]).collect())
    }

    fn place_first_job(&self, programs: &mut [Program], own: &[Option<HostList>]) -> Result<Vec<u32>> {
        let list_of = |index: usize| own.get(index).and_then(Option::as_ref).unwrap_or(&self.pool);
        let (mut nodes, mut load) = (Vec::new(), vec![0; self.names.len()]);
        for index in 0..programs.len() {
            let (count, list) = (programs[index].count, list_of(index));
            let placed = match (list.order, nodes.last()) {
                (Order::Blocks, None) => self.fill(&self.policy, Some(count).filter(|&it| it > 0), list),
                (Order::Blocks, Some(&last)) => self.fill_from(last, count, list, &load),
                _ => {
                    let sharers = (0..index).filter(|&earlier| list_of(earlier) == list);
                    self.fill_after(sharers.map(|earlier| programs[earlier].count).sum(), count, list)
                }
            }?;
            placed.iter().for_each(|&node| load[node as usize] += 1);
            programs[index].count = placed.len() as u32;
            nodes.extend(placed);
        }
        Ok(nodes)
    }

    fn place_spawned(&mut self, programs: &mut [Program], load: &[u32]) -> Result<Vec<u32>> {
        let (mut nodes, mut load) = (Vec::new(), load.to_vec());
        for program in programs {
            let asked = spawn_keys::take(program, &mut self.notices);
            let mut selected = None;
            for (key, named) in asked.hosts {
                match self.select(named) {
                    Ok(list) => selected = Some(list),
                    Err(error) => self.notices.push(spawn_keys::ignored(&key, &format!("The {error}."))),
                }
            }
            if let Some(list) = &program.host {
                selected = Some(self.select(hosts::parse_list(list)?)?);
            }
            let policy = asked.policy.or(self.policy.clone());
            let placed =
                self.fill_around(&policy, program.count, selected.as_ref().unwrap_or(&self.pool), &load)?;
            placed.iter().for_each(|&node| load[node as usize] += 1);
            program.count = placed.len() as u32;
            nodes.extend(placed);
        }
        Ok(nodes)
    }

    fn lay_out(&mut self, mut programs: Vec<Program>, load: &[u32]) -> Result<Layout> {
        let slots = self.fill(&self.policy, None, &self.pool).unwrap_or_default();
        if mem::take(&mut self.report) {
            let mut counts = vec![0; self.names.len()];
            slots.iter().for_each(|&node| counts[node as usize] += 1);
            let hosts = self.names.iter().zip(counts).filter(|&(_, count)| count > 0);
            self.notices.extend(hosts.map(|(name, count)| format!("[{name}] slots={count}")));
        }
        let nodes = match self.first_job.take().filter(|_| load.iter().all(|&ranks| ranks == 0)) {
            Some(own) => self.place_first_job(&mut programs, &own)?,
            None => self.place_spawned(&mut programs, load)?,
        };
        let running = load.iter().sum::<u32>() + nodes.len() as u32;
        let universe_size = self.universe_size.unwrap_or((slots.len() as u32).max(running));
        Ok(Layout { programs, universe_size, nodes })
    }
}

/// The one of `hosts` that `name` means.
fn find<'a>(hosts: &'a [Host], name: &str) -> Option<&'a Host> {
    let by_name = || hosts.iter().find(|host| host.name == name);
    let by_short_name = || hosts.iter().find(|host| is_same_host(&host.name, name));
    let as_this_host = || is_this_host(name).then(|| hosts.iter().find(|host| is_this_host(&host.name)))?;
    by_name().or_else(by_short_name).or_else(as_this_host)
}

impl Planner for Cluster {
    fn learn(&mut self, node: u32, topology: &str) {
        let kind = self.kinds.iter().position(|(text, _)| text == topology).or_else(|| {
            self.kinds.push((topology.into(), topology.parse().ok()?));
            Some(self.kinds.len() - 1)
        });
        self.remote.extend(kind.map(|kind| (node, kind)));
    }

    fn place(&mut self, programs: Vec<Program>, load: &[u32]) -> std::result::Result<Layout, String> {
        self.lay_out(programs, load).map_err(|error| error.0)
    }

    fn take_notices(&mut self) -> Vec<String> {
        mem::take(&mut self.notices)
    }
}
