//! Every info key of `MPI_Comm_spawn` that the standard or another MPI gives a meaning.

use std::path::Path;

use tutti_placement::{Error, Host, Mapper, Policy, hosts};
use tutti_pmi::Program;

use self::Effect::*;
use super::names::{Row, find, row};
use super::values::flag;

/// What the keys of one program ask of its placement.
#[derive(Default)]
pub(crate) struct Asked {
    /// Keys that name hosts, with those hosts.
    pub(crate) hosts: Vec<(String, Vec<Host>)>,
    pub(crate) policy: Policy,
}

pub(super) enum Effect {
    /// The library puts it in a field of [`Program`].
    Field(&'static str),
    Hosts(&'static str, fn(&str, &Path) -> tutti_placement::Result<Vec<Host>>),
    Placement(&'static str, fn(&mut Policy, &str) -> tutti_placement::Result<()>),
    Custom(&'static str, fn(&mut Program, &str)),
    Harmless(&'static str),
    /// It draws a message, unless its value is `none` or false.
    Warns(&'static str),
}

/// Any other key is ignored, as the standard says.
pub(super) static SPAWN_KEYS: &[Row<Effect>] = &[
    row("host", Field("Some of the job's hosts, with commas between them. Any other host is an error.")),
    row("wdir", Field("The working directory.")),
    row("path", Field("Folders to search before `PATH`.")),
    row("env", Field("Lines of `NAME=VALUE`.")),
    row(
        "mpi_initial_errhandler",
        Field("The first error handler, unless `mpirun`'s command line has chosen one."),
    ),
    row(
        "hosts add-host PMIX_HOST pmix.host PMIX_ADD_HOST pmix.addhost",
        Hosts("As `host`, but with a host that the job lacks it draws a message.", |list, _| {
            hosts::parse_list(list)
        }),
    ),
    row(
        "hostfile machinefile add-hostfile PMIX_HOSTFILE pmix.hostfile PMIX_ADD_HOSTFILE pmix.addhostfile",
        Hosts("The same, from a file on `mpirun`'s host.", |path, folder| {
            hosts::read_file(&folder.join(path))
        }),
    ),
    row(
        "map_by PMIX_MAPBY pmix.mapby",
        Placement("As `--map-by`, for the choice of hosts.", Policy::set_map_by),
    ),
    row("rank_by PMIX_RANKBY pmix.rankby", Placement("As `--rank-by`.", Policy::set_rank_by)),
    row(
        "ppr PMIX_PPR pmix.ppr",
        Placement("As `--ppr`.", |policy, pattern| policy.set_map_by(&format!("ppr:{pattern}"))),
    ),
    row(
        "npernode",
        Placement("As `--npernode`.", |policy, count| policy.set_map_by(&format!("ppr:{count}:node"))),
    ),
    row(
        "pernode",
        Placement("As `--pernode`.", |policy, value| match flag(value) {
            Ok(false) => Ok(()),
            _ => policy.set_per_node(1),
        }),
    ),
    row(
        "PMIX_WDIR pmix.wdir",
        Custom("As `wdir`.", |program, folder| {
            program.wdir = Some(program.wdir.take().unwrap_or_default().join(folder))
        }),
    ),
    row(
        "PMIX_ENVAR",
        Custom("As `env`.", |program, lines| {
            let pairs = lines.lines().filter_map(|line| line.split_once('='));
            program.env.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        }),
    ),
    row(
        "ompi_param",
        Custom("`NAME=VALUE` sets a variable, such as `OMPI_MCA_btl`.", |program, pair| {
            program.env.extend(pair.split_once('=').map(|(name, value)| (name.into(), value.into())));
        }),
    ),
    row("soft", Harmless("All of `maxprocs` are started, however few slots are free.")),
    row(
        "personality PMIX_PERSONALITY pmix.pers ompi_prefix PMIX_PREFIX pmix.prefix mpi_memory_alloc_kinds",
        Harmless("These choose how another launcher does its work."),
    ),
    row("bind_to PMIX_BINDTO pmix.bindto", Warns("Spawned ranks cannot be bound by a key.")),
    row(
        "arch file mapper PMIX_MAPPER pmix.mapper",
        Warns("The keys host, hostfile and map_by choose the hosts."),
    ),
    row("display_map PMIX_DISPLAY_MAP pmix.dispmap", Warns("`tutti ps` shows the ranks of a running job.")),
    row(
        "ompi_preload_binary ompi_preload_files PMIX_PRELOAD_BIN PMIX_PRELOAD_FILES pmix.preloadbin pmix.preloadfiles",
        Warns("No files are copied to other hosts."),
    ),
    row("ompi_non_mpi", Warns("Spawned programs must call MPI_Init.")),
    row("ompi_stdin_target PMIX_STDIN_TGT pmix.stdin", Warns("Spawned ranks have no standard input.")),
    row(
        "timeout PMIX_TIMEOUT pmix.timeout",
        Warns("The setting dpm_timeout limits how long a spawn may take."),
    ),
];

/// The message for a `key` that has no effect.
pub(crate) fn ignored(key: &str, why: &str) -> String {
    format!("mpirun: ignoring the info key {key} of MPI_Comm_spawn. {why}")
}

/// Takes the info keys out of `program`, and adds to `notices` a message for each that has no effect.
pub(crate) fn take(program: &mut Program, notices: &mut Vec<String>) -> Asked {
    let mut asked = Asked::default();
    for (key, value) in program.take_info() {
        let Some((_, row)) = find(SPAWN_KEYS, &key) else { continue };
        let applied = match row.effect {
            Hosts(_, read) => {
                let folder = program.wdir.as_deref().unwrap_or(Path::new(""));
                read(&value, folder).map(|hosts| asked.hosts.push((key.clone(), hosts)))
            }
            Placement(_, change) => {
                let mut policy = asked.policy.clone();
                change(&mut policy, &value).and_then(|()| match policy.mapper().0 {
                    Mapper::Slots if !policy.is_no_local() => {
                        asked.policy = policy;
                        Ok(())
                    }
                    _ => Err(Error("seq, rankfile and nolocal are for mpirun's own programs".into())),
                })
            }
            Custom(_, change) => {
                change(program, &value);
                Ok(())
            }
            Warns(why) if value != "none" && flag(&value) != Ok(false) => {
                notices.push(ignored(&key, why));
                Ok(())
            }
            Field(_) | Harmless(_) | Warns(_) => Ok(()),
        };
        notices
            .extend(applied.err().map(|error| ignored(&key, &format!("Its value cannot be used: {error}."))));
    }
    asked
}
