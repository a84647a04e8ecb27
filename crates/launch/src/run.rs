//! From a command line to a running head: settings, hosts, environment and the monitors.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, mem};

use tutti_os::secret::{Secret, to_hex};
use tutti_params::{ENCRYPT, Registry, Setting, Source};
use tutti_placement::Allocation;
use tutti_pmi::native::TMPDIR_BASE;
use tutti_pmi::native::protocol::TASK_VARIABLE;

use crate::logic::message::{Agent, Config, Input};
use crate::logic::{Head, Policy, Role};
use crate::options::{self, Information, Request};
use crate::place::Cluster;
use crate::planner::{HostPlanner, allocation_of_adopted};
use crate::system::context;
use crate::system::head_driver::HeadDriver;
use crate::system::ps::PsServer;
use crate::system::supervisor::{Above, Supervisor};
use crate::system::watchdog::run_with_watchdog;
use crate::{Setup, complain, monitors, settings};

/// Kubeflow's mpi-operator sets it in the launcher's pod, which it may start before the workers have names.
const OPERATOR_VARIABLE: &str = "K_MPI_JOB_ROLE";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What mpi4py needs to outlive a rank, unless the user says otherwise. Only its module for Open MPI makes the calls
/// for that, and its fast reductions wait on a hidden communicator that the program cannot revoke.
const FOR_SURVIVORS: [(&str, &str); 2] = [("MPI4PY_MPIABI", "openmpi"), ("MPI4PY_RC_FAST_REDUCE", "false")];

pub(crate) fn mpirun(arguments: Vec<OsString>, setup: &Setup) -> Result<u8> {
    let request = Request::parse(arguments)?;
    let text = match request.information {
        None => return run(request, setup, None),
        Some(Information::Help) => options::help(),
        // Tools choose their flags by looking for a vendor's name here.
        Some(Information::Version) => {
            format!(
                "mpirun (Tutti) {}\nIt accepts the options of Open MPI and of MPICH.\n",
                env!("CARGO_PKG_VERSION")
            )
        }
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

/// Runs a job. With an `adopted` secret, its one rank is the process that started this one.
pub(crate) fn run(mut request: Request, setup: &Setup, adopted: Option<Secret>) -> Result<u8> {
    let is_adopted = adopted.is_some();
    let secret = adopted.map_or_else(Secret::random, Ok)?;
    let registry = read_settings(&mut request, setup)?;
    if registry.get(&ENCRYPT) {
        if request.keep_library {
            return Err(
                "--encrypt cannot go with --keep-library: another MPI would send its messages in plain text"
                    .into(),
            );
        }
        // The ranks get it from here, since another host may lack the file that has set it.
        registry.set(ENCRYPT.name(), "true", Source::CommandLine)?;
    }
    let mut warnings = registry.take_warnings();
    // An adopted process has shown those itself, and has chosen where its sockets are.
    warnings.retain(|_| !is_adopted);
    // A task of another launcher, such as srun, has been placed by that one's rules.
    if !is_adopted || env::var_os(TASK_VARIABLE).is_none() {
        request.take_variables(&registry, env::vars_os())?;
    }
    let folder = if is_adopted { None } else { choose_folder(&registry, &secret)? };

    let allocation = match (is_adopted, request.ignores_allocation) {
        (true, _) => allocation_of_adopted()?,
        (false, true) => None,
        (false, false) => Allocation::detect(|name| env::var(name).ok())?,
    };
    let host_options = request.resolve_hosts(allocation.is_some());
    warnings.append(&mut request.warnings);
    for warning in &warnings {
        complain(warning);
    }
    let mut placement = request.placement.clone();
    let cpus_per_task = allocation.as_ref().and_then(|allocation| allocation.cpus_per_task);
    if let Some(cpus) = cpus_per_task.filter(|&cpus| cpus > 1 && !request.binding_requested) {
        placement.set_cpus_per_rank(cpus)?;
    }
    let cluster = Cluster::new(host_options?, allocation, placement.clone())?;
    let directory = working_directory()?;
    for program in &mut request.programs {
        program.wdir = program.wdir.as_ref().or(request.wdir.as_ref()).map(|wdir| directory.join(wdir));
        program.path = program.path.take().or_else(|| request.path.clone());
        program.env.splice(..0, request.env.iter().cloned());
        if let Some((agent, arguments)) = request.exec_agent.split_first() {
            let command = mem::replace(&mut program.command, agent.into());
            program.args.splice(..0, arguments.iter().map(Into::into).chain([command]));
        }
    }
    request.report_pid.as_deref().map(report_pid).transpose()?;
    let is_tolerant = registry.get(&settings::SURVIVE) && !request.keep_library;
    let defaults =
        FOR_SURVIVORS.iter().filter(|_| is_tolerant).map(|(name, value)| (name.into(), value.into()));
    let inherited = defaults.chain(env::vars_os().filter(|(name, _)| !request.withheld.contains(name)));
    let config = Config {
        hosts: cluster.names.clone(),
        agent: agent(&registry, cluster.is_slurm && !request.prefers_ssh)?,
        srun_options: crate::system::slurm::srun_options(&cluster),
        terminals: crate::system::terminal::for_all(&registry),
        program: setup.program.clone(),
        // Spawned ranks get the variables for all programs too.
        environment: inherited
            .chain(request.env.iter().cloned())
            .chain(registry.export().map(|(name, value)| (name.into(), value.into())))
            .collect(),
        withheld: request.withheld_by_program(),
        directory,
        keep_library: request.keep_library,
        placement: placement.to_string(),
        binding_requested: request.binding_requested,
        report_bindings: request.report_bindings,
        gpus_per_rank: registry.get(&settings::GPUS_PER_RANK) as u32,
        ..tree_config(&registry)?
    };
    let mut monitors = if is_adopted { Vec::new() } else { monitors::choose(&request, &registry)? };
    let policy = Policy {
        programs: request.programs,
        input: request.input.unwrap_or(Input::Rank { rank: 0 }),
        role: Role::Launcher { has_debugger: crate::system::mpir::is_being_debugged() },
        adopted: is_adopted,
        survive: registry.get(&settings::SURVIVE),
        statistics: registry.get(&settings::STATISTICS),
        grace: seconds(&registry, &settings::SIGNAL_GRACE),
    };

    Ok(run_with_watchdog(folder.as_deref(), policy.input != Input::Nobody, |watchdog| {
        let supervise = || {
            let ps = PsServer::new(watchdog.pid(), &secret, &policy.programs, config.hosts.len());
            monitors.push(ps.monitor());
            let planner = Box::new(HostPlanner::new(cluster, is_adopted));
            let head = Head::new(&config, secret.clone(), policy, planner, monitors, Instant::now());
            let above = Above::Head(Box::new(HeadDriver::new(head, request.style, ps)?));
            Supervisor::new(watchdog, setup, &config, &secret, folder.as_deref(), above)?.run()
        };
        supervise().unwrap_or_else(|error| complain(&error))
    })?)
}

fn seconds(registry: &Registry, setting: &Setting<i64>) -> Duration {
    Duration::from_secs(registry.get(setting).unsigned_abs())
}

/// A configuration that has only what the links between daemons need.
pub(crate) fn tree_config(registry: &Registry) -> Result<Config> {
    Ok(Config {
        radix: registry.get(&settings::RADIX) as u32,
        ports: ports(&registry.get(&settings::PORTS))?,
        start_timeout: seconds(registry, &settings::START_TIMEOUT),
        link_timeout: seconds(registry, &settings::LINK_TIMEOUT),
        waits_for_hosts: registry.get(&settings::WAIT_FOR_HOSTS) || env::var_os(OPERATOR_VARIABLE).is_some(),
        encrypts: registry.get(&ENCRYPT),
        ..Config::default()
    })
}

pub(crate) fn read_settings(request: &mut Request, setup: &Setup) -> Result<Registry> {
    // Settings in variables that are given to all ranks are the launcher's too.
    let variables: std::collections::BTreeMap<_, _> =
        env::vars_os().chain(request.env.iter().cloned()).collect();
    let registry = Registry::from_variables(variables)?;
    let from_the_command_line = mem::take(&mut request.env);
    for file in mem::take(&mut request.tune_files) {
        registry.load_tune_file(&file)?.iter().try_for_each(|variable| request.export(variable.as_ref()))?;
    }
    request.env.extend(from_the_command_line);
    for (name, value) in &request.settings {
        registry.set(name, value, Source::CommandLine)?;
    }
    for settings in [settings::SETTINGS, tutti_pmi::SETTINGS, &setup.catalogue] {
        registry.register(settings)?;
    }
    Ok(registry)
}

fn report_pid(place: &OsStr) -> io::Result<()> {
    let line = format!("{}\n", std::process::id());
    let written = match place.to_str() {
        Some("-") => io::stdout().write_all(line.as_bytes()),
        Some("+") => io::stderr().write_all(line.as_bytes()),
        _ => fs::write(place, line),
    };
    written.map_err(context(format_args!("--report-pid: cannot write {}", place.display())))
}

/// The job's own folder within `tmpdir_base`. Ranks are told to use that, so removing it removes all their files.
fn choose_folder(registry: &Registry, secret: &Secret) -> Result<Option<PathBuf>> {
    let base = registry.get(&TMPDIR_BASE);
    if base.is_empty() {
        return Ok(None);
    }
    let folder = std::path::absolute(base)?.join(format!("tutti-{}", to_hex(&secret.derive("folder")[..6])));
    registry.set(TMPDIR_BASE.name(), &folder.to_string_lossy(), Source::CommandLine)?;
    Ok(Some(folder))
}

/// The working directory as the user's shell names it, since links may lead elsewhere on other hosts.
fn working_directory() -> io::Result<PathBuf> {
    let identity = |path: &PathBuf| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let real = env::current_dir().map_err(context("cannot tell the working directory"))?;
    let named = env::var_os("PWD").map(PathBuf::from).filter(|named| named.is_absolute());
    Ok(named.filter(|named| *named == real || identity(named) == identity(&real)).unwrap_or(real))
}

fn agent(registry: &Registry, is_slurm: bool) -> Result<Agent> {
    let words = |setting: &Setting<String>| {
        options::split_words(&registry.get(setting)).map_err(|reason| format!("{}: {reason}", setting.name()))
    };
    // Open MPI's setting may list alternatives, as in `ssh : rsh`.
    let mut command: Vec<_> = words(&settings::AGENT)?.into_iter().take_while(|word| word != ":").collect();
    let mut arguments = words(&settings::AGENT_ARGUMENTS)?;
    match command.is_empty() {
        true if is_slurm => return Ok(Agent::Slurm { arguments }),
        true => command.push("ssh".into()),
        false => {}
    }
    // Slurm puts this option of srun into every launcher's variable for the agent's arguments.
    arguments.retain(|word| word != "--external-launcher");
    Ok(Agent::Shell { words: [command, arguments].concat() })
}

pub(crate) fn ports(range: &str) -> Result<(u16, u16)> {
    if range.is_empty() {
        return Ok((0, 0));
    }
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let ports = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
    Ok(ports.ok_or_else(|| format!("launch_ports: `{range}` is not a range of ports such as 50000-50100"))?)
}
