//! The CPUs of this host's ranks.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tutti_placement::{Level, Policy, Result, Topology, report_binding};
use tutti_pmi::Program;
use tutti_pmi::native::protocol::Call;

use crate::logic::message::{Config, Plan};
use crate::logic::{Node, RankId};
use crate::place::{allowed_cpus, local_topology};

/// The CPUs of each rank. `None` leaves one free to use all.
type Bindings = Vec<Option<Vec<u32>>>;

pub(super) struct Binder {
    topology: LazyCell<Topology>,
    cpus_in_use: u32,
    /// A socket for each core on which an OpenMP runtime will pin a thread of this run. Its name tells other runs
    /// so, and goes when the process does.
    claims: Vec<UnixDatagram>,
}

/// The value that the ranks of `program` have for a variable, unless that is empty.
fn variable(config: &Config, program: &Program, name: &str) -> Option<String> {
    let (_, value) = config.environment.iter().chain(&program.env).rfind(|(own, _)| own == name)?;
    Some(value.to_string_lossy().trim().to_ascii_lowercase()).filter(|value| !value.is_empty())
}

/// Whether an OpenMP runtime pins the threads of `program`. It starts from the first CPU that the process may use,
/// so ranks that are not bound would all end up there.
fn pins_threads(config: &Config, program: &Program) -> bool {
    let variable = |name| variable(config, program, name);
    let is_placed = |kinds: String| !kinds.split(',').any(|kind| ["none", "disabled"].contains(&kind.trim()));
    match variable("OMP_PROC_BIND") {
        Some(policy) => policy != "false",
        None => {
            variable("OMP_PLACES").or_else(|| variable("GOMP_CPU_AFFINITY")).is_some()
                || variable("KMP_AFFINITY").is_some_and(is_placed)
        }
    }
}

impl Binder {
    pub(super) fn new() -> Self {
        Self {
            topology: LazyCell::new(local_topology),
            cpus_in_use: allowed_cpus().len() as u32,
            claims: Vec::new(),
        }
    }

    /// How many CPUs the first job's ranks have between them.
    pub(super) fn cpus_in_use(&self) -> u32 {
        self.cpus_in_use
    }

    /// The CPUs of the ranks `ids`. The user's policy is for the first job, which shares the host out.
    pub(super) fn bind(
        &mut self,
        config: &Config,
        plan: &Plan,
        ids: &[RankId],
        host: &str,
        node: &mut Node,
    ) -> Result<Bindings> {
        let policy: Policy = config.placement.parse()?;
        let ranks: Vec<_> = ids.iter().map(|id| id.rank).collect();
        let programs: Vec<_> = ranks.iter().map(|&rank| &plan.layout.programs[plan.appnum(rank)]).collect();
        let is_first = plan.job == 0;
        let mut bindings =
            if is_first { policy.bind(&self.topology, &ranks)? } else { vec![None; ranks.len()] };
        let is_chosen = is_first && config.binding_requested && bindings.iter().any(Option::is_some);
        if !is_chosen && !policy.binds_to_nothing() {
            let mut distinct = programs.chunk_by(|one, next| std::ptr::eq(*one, *next));
            if distinct.any(|same| pins_threads(config, same[0])) {
                bindings = self.bind_for_openmp(config, &programs, &ranks, bindings)?;
            } else if self.has_one_core(&bindings) {
                // Held to one core, a rank can neither run its threads nor get out of another job's way.
                bindings.fill(None);
            }
        }
        if !is_first {
            return Ok(bindings);
        }

        if let Some(all) = bindings.iter().map(Option::as_ref).collect::<Option<Vec<_>>>() {
            self.cpus_in_use = all.into_iter().flatten().collect::<BTreeSet<_>>().len() as u32;
        }
        if let Some(problem) = policy.unusable_cpus(&self.topology, ranks.len()) {
            node.call(ids[0], 0, Call::Notice { message: format!("mpirun: on host {host}, {problem}") });
        }
        for (&id, cpus) in ids.iter().zip(&bindings).filter(|_| config.report_bindings) {
            let message = report_binding(&self.topology, host, id.rank, cpus.as_deref());
            node.call(id, 0, Call::Notice { message });
        }
        Ok(bindings)
    }

    /// Whether some rank is bound to a single core.
    fn has_one_core(&self, bindings: &Bindings) -> bool {
        let cores = LazyCell::new(|| self.topology.parts(Level::Core));
        bindings
            .iter()
            .flatten()
            .any(|cpus| cores.iter().any(|core| cpus.iter().all(|cpu| core.contains(cpu))))
    }

    /// Gives each rank a share of the host, and takes from it the cores where other ranks' threads are pinned.
    fn bind_for_openmp(
        &mut self,
        config: &Config,
        programs: &[&Program],
        ranks: &[u32],
        mut shares: Bindings,
    ) -> Result<Bindings> {
        if shares.iter().all(Option::is_none) {
            let is_crowded = ranks.len() > self.topology.cpus().len();
            let policy: Policy = if is_crowded { "bind-to=rr" } else { "" }.parse()?;
            shares = policy.bind(&self.topology, ranks)?;
        }
        let cores = self.topology.parts(Level::Core);
        for (share, program) in shares.iter_mut().zip(programs) {
            let cpus = share.clone().unwrap_or_else(|| self.topology.cpus().into());
            let own: Vec<_> = cores.iter().filter(|core| cpus.contains(&core[0])).collect();
            let threads = variable(config, program, "OMP_NUM_THREADS");
            let threads = threads.and_then(|list| list.split(',').next()?.parse().ok()).unwrap_or(usize::MAX);
            let needed = threads.min(own.len());
            let (mut claims, mut taken) = (Vec::new(), Vec::<u32>::new());
            for core in own {
                if claims.len() < needed {
                    claim(core[0]).map_or_else(|| taken.extend(core), |socket| claims.push(socket));
                }
            }
            // With too few free cores, the rank keeps its whole share.
            if claims.len() == needed && !taken.is_empty() {
                *share = Some(cpus.into_iter().filter(|cpu| !taken.contains(cpu)).collect());
            }
            self.claims.extend(claims);
        }
        Ok(shares)
    }
}

/// Takes the name for the core that begins with `cpu`, unless a process in this network namespace has it.
fn claim(cpu: u32) -> Option<UnixDatagram> {
    let address = SocketAddr::from_abstract_name(format!("tutti-openmp-core-{cpu}")).ok()?;
    let socket = UnixDatagram::bind_addr(&address).ok()?;
    socket.shutdown(std::net::Shutdown::Read).ok()?;
    Some(socket)
}
