//! What `srun` must be told so that a daemon gets all that the job has on its host.
//!
//! A step takes its GPUs from the job's request unless it makes its own. With one task on each host, a request for
//! each task or for the whole job then gives it too few. So the daemons make a request of their own.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::process::{Command, Stdio};
use std::{env, str};

use tutti_placement::{expand_hosts, slurm_components};

use super::{environment, plain};
use crate::complain;
use crate::logic::message::SrunOptions;
use crate::place::Cluster;

/// What srun would take as options, although they describe the job's tasks or an outer step, not the daemons.
const NOT_FOR_SRUN: &[&str] = &[
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_NNODES",
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_CPUS_PER_GPU",
    "SLURM_TRES",
    "SLURM_GPUS",
    "SLURM_GPU_BIND",
    "SLURM_GRES",
    "SLURM_STEP_GRES",
    "SLURM_CPU_BIND",
    "SLURM_MEM_BIND",
    "SLURM_MEM_PER",
    "SLURM_HINT",
    "SLURM_DISTRIBUTION",
    "SLURM_HOSTFILE",
    "SLURM_ARBITRARY_NODELIST",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_OVERCOMMIT",
    "SLURM_LABELIO",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
    "SLURM_SRUN_MULTI",
    "SLURM_WAIT",
];

/// Variables that show that the job has GPUs.
const WITH_GPUS: &[&str] =
    &["SLURM_GPUS", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES"];

/// Whether `name` is one of `stems`, or has more words after one, such as `_PER_TASK` or `_HET_GROUP_1`.
fn begins_with_any(name: &OsStr, stems: &[&str]) -> bool {
    stems.iter().any(|stem| environment::is_among(name, &[stem, &format!("{stem}_")]))
}

pub(super) fn is_for_srun(name: &OsStr) -> bool {
    !name.as_encoded_bytes().starts_with(b"S") || !begins_with_any(name, NOT_FOR_SRUN)
}

fn has_generic_resources() -> bool {
    env::vars_os().any(|(name, value)| {
        name.as_encoded_bytes().starts_with(b"SLURM_")
            && (begins_with_any(&name, WITH_GPUS)
                || begins_with_any(&name, &["SLURM_TRES"]) && value.to_string_lossy().contains("gres"))
    })
}

fn describe_job() -> io::Result<String> {
    let job = env::var("SLURM_JOB_ID").map_err(|_| io::Error::other("SLURM_JOB_ID is not set"))?;
    let output =
        Command::new("scontrol").args(["--details", "show", "job", &job]).stdin(Stdio::null()).output()?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}

/// The name and count of each entry in a list such as `gpu:a100:2(IDX:0,3),bandwidth(CNT:4)`.
fn count_resources(list: &str) -> BTreeMap<&str, u64> {
    let mut counts = BTreeMap::new();
    for (entry, detail) in list.split(')').filter_map(|entry| entry.trim_start_matches(',').split_once('(')) {
        let count = detail.strip_prefix("CNT:").or(entry.rsplit(':').next());
        let name = entry.split(':').next().unwrap_or(entry);
        *counts.entry(name).or_default() += count.and_then(|count| count.parse().ok()).unwrap_or(0);
    }
    counts.retain(|_, count| *count > 0);
    counts
}

/// For each host in `record`, which is what `scontrol` says of one job, the options that ask for all of its generic
/// resources. There are none if the job asked by node, since a step then does the same by default.
fn gres_by_host(record: &str) -> Vec<(String, Vec<String>)> {
    let field = |text, name: &str| {
        str::split_whitespace(text).find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    };
    let requests = |name| {
        let entries = field(record, name).into_iter().flat_map(|list| list.split(','));
        entries.filter_map(|entry| entry.strip_prefix("gres:").or(entry.strip_prefix("gres/")))
    };
    let name_of = |entry| str::split(entry, [':', '=']).next().unwrap_or_default();
    let mut wanted: Vec<_> =
        ["TresPerJob", "TresPerTask", "TresPerSocket"].into_iter().flat_map(requests).map(name_of).collect();
    wanted.extend(field(record, "NtasksPerTRES").map(|_| "gpu"));
    wanted.retain(|&name| !requests("TresPerNode").any(|entry| name_of(entry) == name));

    let mut found = Vec::new();
    for (nodes, list) in record.lines().filter_map(|line| field(line, "Nodes").zip(field(line, "GRES"))) {
        let mut counts = count_resources(list);
        counts.retain(|name, _| wanted.contains(name));
        if counts.is_empty() {
            continue;
        }
        // Steps do not count GPUs by socket, and so get all that the host has. Slurm refuses a count by node that
        // any other host of the job falls short of.
        let mut options: Vec<_> =
            counts.remove("gpu").map(|_| "--gpus-per-socket=1".to_owned()).into_iter().collect();
        let by_node = requests("TresPerNode").map(|entry| entry.replace('=', ":"));
        let others: Vec<_> =
            counts.iter().map(|(name, count)| format!("{name}:{count}")).chain(by_node).collect();
        options.extend((!others.is_empty()).then(|| format!("--gres={}", others.join(","))));
        found.extend(expand_hosts(nodes).unwrap_or_default().into_iter().map(|host| (host, options.clone())));
    }
    found
}

/// The options that the daemons on some hosts need, beyond those that all get.
pub(crate) fn srun_options(cluster: &Cluster) -> Vec<SrunOptions> {
    if !cluster.is_slurm || cluster.names.len() == 1 {
        return Vec::new();
    }
    let description = has_generic_resources().then(describe_job).transpose().unwrap_or_else(|error| {
        let reason = plain(&error);
        complain(&format!(
            "scontrol cannot tell which GPUs the job has, so ranks may not see them all: {reason}"
        ));
        None
    });
    let records: Vec<_> = description.iter().flat_map(|text| text.split("\n\n")).collect();

    // The allocation has been read without an error already. A spawn may go beyond the components of its step.
    let of_the_job = |name: &str| env::var(name).ok().filter(|_| name != "SLURM_STEP_NODELIST");
    let components = slurm_components(of_the_job).unwrap_or_default();
    let mut by_host = BTreeMap::<String, Vec<String>>::new();
    let mut shared = None;
    for component in components {
        let (group, offset) =
            (component.het_group, component.het_group.map(|it| format!("HetJobOffset={it}")));
        let is_its = |record: &&&str| {
            offset.as_ref().is_none_or(|it| record.split_whitespace().any(|word| word == it))
        };
        let gres: BTreeMap<_, _> =
            records.iter().find(is_its).into_iter().flat_map(|it| gres_by_host(it)).collect();
        for host in component.hosts.into_iter().map(|host| host.name) {
            let own = gres.get(&host).cloned().unwrap_or_default();
            if by_host.contains_key(&host) && cluster.names.contains(&host) {
                shared = Some(host.clone());
            }
            let options = group.map(|it| format!("--het-group={it}")).into_iter().chain(own);
            by_host.entry(host).or_insert_with(|| options.collect());
        }
    }
    if let Some(host) = shared {
        complain(&format!(
            "host {host} is in several components of the job, and its ranks get the CPUs and GPUs of the first"
        ));
    }
    let mut by_options = BTreeMap::<_, Vec<_>>::new();
    for (host, options) in by_host.into_iter().filter(|(_, options)| !options.is_empty()) {
        by_options.entry(options).or_default().push(host);
    }
    by_options.into_iter().map(|(options, hosts)| SrunOptions { hosts, options }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_asks_for_all_that_it_has_unless_the_job_asked_by_node() {
        let hosts = "NumNodes=3\n Nodes=n[1-2] CPU_IDs=0-3 GRES=gpu:a:1(IDX:0),gpu:b:2(IDX:1,3),nic(CNT:2),mps(CNT:9)\n \
                     Nodes=n3 CPU_IDs=0 GRES=gpu:a:1(IDX:2),nic(CNT:2)\n";
        let found = |request: &str| {
            let pairs = gres_by_host(&format!("{hosts} {request}"));
            pairs.iter().map(|(host, options)| format!("{host} {}", options.join(" "))).collect::<Vec<_>>()
        };
        let everywhere = |options: &str| ["n1", "n2", "n3"].map(|host| format!("{host} {options}"));
        assert_eq!(found("TresPerTask=gres:gpu:1"), everywhere("--gpus-per-socket=1"));
        let with_cards = everywhere("--gpus-per-socket=1 --gres=nic:2");
        assert_eq!(found("TresPerNode=gres/nic:2\n TresPerTask=cpu=2,gres/gpu=1"), with_cards);
        assert_eq!(found("TresPerTask=gres/gpu=1,gres/nic=1"), with_cards);
        assert!(found("TresPerNode=gres:gpu:1 TresPerJob=gres:gpu:3").is_empty());
    }
}
