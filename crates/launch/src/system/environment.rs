//! The environment that a rank starts with.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tutti_pmi::native::protocol::Contact;

use super::process::c_string;
use crate::logic::message::{Agent, Config, Withheld};

pub(super) type Variables = BTreeMap<OsString, OsString>;

/// Variables that describe a host or a login to it. A name that ends in `_` stands for all that begin so.
const OF_THE_HOST: &[&str] = &[
    "HOSTNAME",
    "HOST",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "SSH_",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_",
    "DBUS_SESSION_BUS_ADDRESS",
    "KRB5CCNAME",
    "SLURMD_",
    "SLURM_NODEID",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_GTIDS",
    "SLURM_TASK_PID",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_TOPOLOGY_",
    "SLURM_CPU_BIND",
    "SLURM_CPU_BIND_",
];

/// Variables that Slurm sets for each host, and that elsewhere are the user's choice.
const SET_BY_SLURM: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "SLURM_STEP_GPUS",
];

/// What an outer launcher told `mpirun` itself. It would mislead the ranks.
const OF_A_LAUNCHER: &[&str] = &[
    "TUTTI_LAUNCHER",
    "TUTTI_LAUNCHER_",
    "APPTAINERENV_TUTTI_LAUNCHER",
    "APPTAINERENV_TUTTI_LAUNCHER_",
    "PMI_FD",
    "PMI_PORT",
    "PMI_ID",
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_JOBID",
    "PMI_SPAWNED",
    "PMIX_RANK",
    "PMIX_NAMESPACE",
    "PMIX_SERVER_",
    "OMPI_COMM_WORLD_",
    "OMPI_UNIVERSE_SIZE",
    "MPI_LOCALRANKID",
    "MPI_LOCALNRANKS",
];

pub(super) fn is_among(name: &OsStr, patterns: &[&str]) -> bool {
    let matches = |pattern: &&str| {
        name == *pattern || pattern.ends_with('_') && name.as_bytes().starts_with(pattern.as_bytes())
    };
    patterns.iter().any(matches)
}

/// What all ranks on this host start from: the user's environment, with a daemon's own for what is the host's.
pub(super) fn base(config: &Config, is_daemon: bool) -> Variables {
    let mut variables: Variables = config.environment.iter().cloned().collect();
    if is_daemon {
        let under_slurm = matches!(config.agent, Agent::Slurm { .. });
        let lacks_tmpdir =
            variables.get(OsStr::new("TMPDIR")).is_none_or(|folder| !Path::new(folder).is_dir());
        let is_local = |name: &OsStr| {
            is_among(name, OF_THE_HOST)
                || (under_slurm && is_among(name, SET_BY_SLURM))
                || (lacks_tmpdir && name == "TMPDIR")
        };
        variables.retain(|name, _| !is_local(name));
        variables.extend(env::vars_os().filter(|(name, _)| is_local(name)));
    }
    variables.retain(|name, _| !is_among(name, OF_A_LAUNCHER));
    variables
}

/// What is left of `base` without the variables that are `withheld` from a program.
pub(super) fn without(base: &Variables, withheld: Option<&Withheld>, is_daemon: bool) -> Variables {
    let mut variables = base.clone();
    let Some(Withheld { everywhere, on_other_hosts }) = withheld else { return variables };
    for name in on_other_hosts.iter().filter(|&name| is_daemon && base.contains_key(name)) {
        variables.remove(name);
        variables.extend(env::var_os(name).map(|own| (name.clone(), own)));
    }
    variables.retain(|name, _| !everywhere.contains(name));
    variables
}

/// For each rank, the variable that shows it only its nearest GPUs, if the user wants that.
pub(super) fn gpus(
    config: &Config,
    base: &Variables,
    bindings: &[Option<Vec<u32>>],
) -> tutti_placement::Result<Vec<(&'static str, String)>> {
    if config.gpus_per_rank == 0 || bindings.is_empty() {
        return Ok(Vec::new());
    }
    let gpus = tutti_placement::Gpus::find(Path::new("/"), |name| {
        Some(base.get(OsStr::new(name))?.to_string_lossy().into())
    });
    let values = gpus.assign(
        bindings.iter().map(|cpus| cpus.as_deref().unwrap_or_default()),
        config.gpus_per_rank as usize,
    )?;
    Ok(values.into_iter().map(|value| (gpus.variable, value)).collect())
}

/// A rank's place, under the names that scripts written for other launchers read.
pub(super) fn identity(
    (rank, size): (u32, usize),
    (local_rank, local_size): (usize, usize),
    universe_size: u32,
) -> impl Iterator<Item = (&'static str, String)> {
    let values: [(&[&str], usize); 5] = [
        (&["OMPI_COMM_WORLD_RANK"], rank as usize),
        (&["OMPI_COMM_WORLD_SIZE"], size),
        (&["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"], local_rank),
        (&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"], local_size),
        (&["OMPI_UNIVERSE_SIZE"], universe_size as usize),
    ];
    values.into_iter().flat_map(|(names, value)| names.iter().map(move |&name| (name, value.to_string())))
}

/// The variables that lead to the launcher and give its clock, also in the form that survives Apptainer's `--cleanenv`.
pub(super) fn contact(contact: &Contact) -> impl Iterator<Item = (String, String)> + use<> {
    let both = |(name, value): (&str, String)| {
        [(format!("APPTAINERENV_{name}"), value.clone()), (name.into(), value)]
    };
    // One origin for all the jobs that this process starts, spawned ones too.
    static CLOCK_ORIGIN: std::sync::LazyLock<i64> = std::sync::LazyLock::new(tutti_os::clock::present);
    let clock = (tutti_os::clock::ORIGIN_VARIABLE, CLOCK_ORIGIN.to_string());
    contact.variables().into_iter().chain([clock]).flat_map(both)
}

/// Each variable as `NAME=VALUE`.
pub(super) fn encode<N: AsRef<OsStr>, V: AsRef<OsStr>>(
    variables: impl IntoIterator<Item = (N, V)>,
) -> io::Result<Vec<CString>> {
    variables
        .into_iter()
        .map(|(name, value)| c_string([name.as_ref(), value.as_ref()].join(OsStr::new("="))))
        .collect()
}
