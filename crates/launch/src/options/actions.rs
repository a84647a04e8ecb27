//! What the options do, where that takes more than a line of their table.

use std::ffi::{OsStr, OsString};

use tutti_evidence::PROFILE;
use tutti_placement::Policy;

use super::values::{count, duration, flag, split_words, text, variable};
use super::{Request, intel};
use crate::settings;

pub(super) fn set(request: &mut Request, name: &str, value: &OsStr) -> Result<(), String> {
    text(value).map(|value| request.settings.push((name.into(), value.into())))
}

pub(super) fn profile_to(request: &mut Request, setting: &str, file: &OsStr) -> Result<(), String> {
    if file.is_empty() || file.as_encoded_bytes().starts_with(b"-") {
        return Err(format!("needs the name of a file, and not `{}`", file.display()));
    }
    set(request, PROFILE.name(), "true".as_ref()).and_then(|()| set(request, setting, file))
}

pub(super) fn export_for_program(request: &mut Request, variables: Vec<(OsString, OsString)>) {
    request.env.extend_from_slice(&variables);
    request.section.exported.extend(variables);
}

pub(super) fn export_list(request: &mut Request, names: &OsStr) -> Result<(), String> {
    text(names)?.split(',').try_for_each(|name| request.export(name.as_ref()))
}

/// Adds to the variable that `name` gives as `PATH[:]`.
pub(super) fn extend_variable(
    request: &mut Request,
    name: &OsStr,
    more: &OsStr,
    in_front: bool,
) -> Result<(), String> {
    let parts = text(name)?.strip_suffix(']').and_then(|name| name.split_once('['));
    let (name, separator) = parts.ok_or("the name needs a separator after it, as in PATH[:]")?;
    let exported =
        request.section.exported.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
    let value = match exported.or_else(|| std::env::var_os(name)).filter(|old| !old.is_empty()) {
        Some(old) if in_front => [more, &old].join(OsStr::new(separator)),
        Some(old) => [&old, more].join(OsStr::new(separator)),
        None => more.into(),
    };
    export_for_program(request, vec![variable(name.as_ref(), &value)?]);
    Ok(())
}

pub(super) fn map_by(request: &mut Request, argument: &str) -> Result<(), String> {
    let lower = argument.trim().to_ascii_lowercase();
    let is_of_hosts =
        ["", "node", "slot", "seq"].contains(&lower.split([':', ',']).next().unwrap_or_default());
    request.binding_requested |= !is_of_hosts || lower.contains("pe=") || lower.contains("pe-list=");
    request.placement.set_map_by(argument).map_err(|error| error.0)
}

/// Changes the policy in a way that speaks of the CPUs within a host.
pub(super) fn bind_with(
    request: &mut Request,
    change: impl FnOnce(&mut Policy) -> tutti_placement::Result<()>,
) -> Result<(), String> {
    request.binding_requested = true;
    change(&mut request.placement).map_err(|error| error.0)
}

pub(super) fn bind_to(request: &mut Request, argument: &str) -> Result<(), String> {
    match argument.split_once('=') {
        Some((key, _)) if !key.contains(':') => intel::binding(request, argument),
        _ => bind_with(request, |policy| policy.set_bind_to(argument)),
    }
}

pub(super) fn cpus_per_rank(request: &mut Request, cpus: u32) -> Result<(), String> {
    bind_with(request, |policy| policy.set_cpus_per_rank(cpus))
}

pub(super) fn is_ascending(order: &str) -> Result<bool, String> {
    match order.to_ascii_lowercase().as_str() {
        "ascending" => Ok(true),
        "descending" => Ok(false),
        _ => Err(format!("`{order}` is not ascending or descending")),
    }
}

pub(super) fn scheduler(request: &mut Request, name: &str) {
    request.ignores_allocation = name == "user";
    if !["user", "slurm", "pbs", "lsf", "sge"].contains(&name) {
        request.ignore(&format!("-rmk {name}"), "Hosts are taken from Slurm, PBS, LSF and Grid Engine.");
    }
}

pub(super) fn universe_size(request: &mut Request, size: &OsStr) -> Result<(), String> {
    match text(size)?.to_ascii_lowercase().as_str() {
        "system" => request.universe_size = None,
        "infinite" => request.ignore("-usize INFINITE", "MPI_UNIVERSE_SIZE is the number of slots."),
        _ => request.universe_size = Some(count(size)?),
    }
    Ok(())
}

pub(super) fn tolerance(mode: &OsStr) -> Result<&OsStr, String> {
    match text(mode)? {
        "ulfm" | "mpi" | "yes" => Ok("true".as_ref()),
        "no" | "none" => Ok("false".as_ref()),
        other => Err(format!("`{other}` is not ulfm or no")),
    }
}

pub(super) fn launcher(request: &mut Request, name: &str) -> Result<(), String> {
    let agent = match name {
        "ssh" | "rsh" => name,
        // This is what happens by default in an allocation.
        "slurm" | "srun" => "",
        // As in Hydra, whatever a host is called, its ranks run here.
        "fork" => r#"sh -c 'shift; eval "exec $*"' fork"#,
        _ => {
            return Err(format!(
                "`{name}` is not ssh, rsh, slurm or fork; --launcher-exec takes any command"
            ));
        }
    };
    // It goes first, so that a command from `-launcher-exec` holds wherever that stands.
    request.settings.insert(0, (settings::AGENT.name().into(), agent.into()));
    Ok(())
}

pub(super) fn start_timeout(request: &mut Request, limit: &OsStr) -> Result<(), String> {
    let Some(limit) = duration(limit)? else { return Ok(()) };
    set(request, settings::START_TIMEOUT.name(), limit.as_secs_f64().ceil().to_string().as_ref())
}

pub(super) fn output_folder(request: &mut Request, argument: &str) {
    let folder = argument.strip_suffix(":nocopy");
    output_files(request, folder.unwrap_or(argument), "/%G/rank.%R/%s", folder.is_none());
}

fn output_files(request: &mut Request, start: &str, pattern: &str, copy: bool) {
    let pattern = start.replace('%', "%%") + pattern;
    request.style.files = [Some(pattern.clone()), Some(pattern)];
    request.style.copy = copy;
}

/// Each item of one of Open MPI 5's lists, such as `tag,dir=logs`: the first of `known` that it abbreviates, and its value.
fn directives<'a>(list: &'a str, known: &'static str) -> Result<Vec<(&'static str, &'a str)>, String> {
    let directive = |item: &'a str| {
        let (word, value) = item.split_once('=').unwrap_or((item, ""));
        let full = known.split(' ').find(|full| full.starts_with(&word.to_ascii_lowercase()));
        full.map(|full| (full, value))
            .ok_or_else(|| format!("`{word}` is not one of {}", known.replace(' ', ", ")))
    };
    tutti_params::text::items(list).map(directive).collect()
}

pub(super) fn output(request: &mut Request, argument: &str) -> Result<(), String> {
    let known = "tag tag-detailed tag-fullname rank timestamp merge-stderr-to-stdout directory filename xml copy \
                 nocopy raw";
    let list = argument.replace(':', ",");
    let asked = directives(&list, known)?;
    let copy = !asked.iter().any(|&(word, _)| word == "nocopy");
    for directive in asked {
        match directive {
            ("tag" | "tag-fullname", _) => request.style.prefix += "[%G,%r]<%s>:",
            ("tag-detailed", _) => request.style.prefix += "[%G,%r][%h]<%s>:",
            ("rank", _) => request.style.prefix += "[%r]<%s>:",
            ("timestamp", _) => request.style.prefix.insert_str(0, "[%t]"),
            ("merge-stderr-to-stdout", _) => request.style.merge = true,
            (word @ ("directory" | "filename"), "") => return Err(format!("{word} needs =PATH")),
            ("directory", folder) => output_files(request, folder, "/%G/rank.%R/%s", copy),
            ("filename", name) => output_files(request, name, ".%G.%R.%s", copy),
            ("xml", _) => request.ignore("--output xml", "Output is plain text."),
            // For `raw`, an unfinished line is shown anyway once its rank is quiet.
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn display(request: &mut Request, argument: &str) -> Result<(), String> {
    for (word, _) in
        directives(&argument.replace(':', ","), "allocation bindings map map-devel topo cpus parseable")?
    {
        match word {
            "allocation" => request.report_hosts = true,
            "parseable" => request.ignore("--display :parseable", "The report has one form."),
            _ => request.report_bindings = true,
        }
    }
    Ok(())
}

pub(super) fn runtime_options(request: &mut Request, list: &str) -> Result<(), String> {
    let known = "recoverable exec-agent timeout spawn-timeout donotlaunch stop-on-exec stop-in-init stop-in-app \
                 default-exec-agent show-progress report-state-on-timeout aggregate-help fwd-environment \
                 error-nonzero-status abort-nonzero-status notifyerrors autorestart continuous max-restarts \
                 output-proctable get-stack-traces report-child-jobs-separately";
    for (word, value) in directives(list, known)? {
        match word {
            "recoverable" => {
                let survives = value.is_empty() || flag(value)?;
                set(request, settings::SURVIVE.name(), survives.to_string().as_ref())?;
            }
            "exec-agent" => request.exec_agent = split_words(value)?,
            "timeout" => request.timeout = duration(value.as_ref())?,
            "spawn-timeout" => start_timeout(request, value.as_ref())?,
            "donotlaunch" | "stop-on-exec" | "stop-in-init" | "stop-in-app" => {
                return Err(format!("{word} is not supported"));
            }
            "default-exec-agent"
            | "show-progress"
            | "report-state-on-timeout"
            | "aggregate-help"
            | "fwd-environment" => {}
            _ => request.ignore(&format!("the runtime option {word}"), "Tutti has nothing like it."),
        }
    }
    Ok(())
}
