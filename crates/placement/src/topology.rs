//! A machine's sockets, NUMA nodes, caches, cores and hardware threads, as far as this process may use them.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;
use std::{fmt, fs};

use crate::ranges::{format_numbers, parse_cpus};
use crate::{Error, Result};

/// A kind of part of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// The whole machine.
    Machine,
    /// A processor package.
    Socket,
    /// The CPUs that are nearest to one memory.
    Numa,
    /// The CPUs that share a cache of this level.
    Cache(u8),
    /// A core, with its hardware threads.
    Core,
    /// One CPU, as the kernel counts them.
    HardwareThread,
}

/// The allowed CPUs of one machine, and how they are grouped.
///
/// Each level is read from sysfs when it is first needed. Where sysfs is missing or odd, each CPU is a core,
/// the machine is one socket, and a socket is one NUMA node and shares its third-level cache.
#[derive(Clone, Debug)]
pub struct Topology {
    /// `devices/system` in sysfs, or `None` if the machine was described in text.
    system: Option<PathBuf>,
    allowed: Vec<u32>,
    /// For each of [`GROUPINGS`].
    groups: [OnceLock<Groups>; GROUPINGS.len()],
}

/// The levels that sysfs describes.
const GROUPINGS: [Level; 6] =
    [Level::Socket, Level::Core, Level::Numa, Level::Cache(1), Level::Cache(2), Level::Cache(3)];

/// Maps a CPU to the lowest CPU of its part.
type Groups = HashMap<u32, u32>;

impl Topology {
    /// This machine, cut down to the CPUs `allowed`.
    pub fn detect(allowed: &[u32]) -> Self {
        Self::from_sysfs(Path::new("/sys"), allowed)
    }

    /// The machine that the tree at `root` describes, cut down to the CPUs `allowed`.
    pub fn from_sysfs(root: &Path, allowed: &[u32]) -> Self {
        Self::new(Some(root.join("devices/system")), allowed)
    }

    /// An even machine, whose CPUs are numbered thread by thread.
    pub fn synthetic(sockets: u32, cores_per_socket: u32, threads_per_core: u32) -> Self {
        let mut topology = Self::new(None, &Vec::from_iter(0..sockets * cores_per_socket * threads_per_core));
        for (groups, width) in topology.groups.iter_mut().zip([cores_per_socket, 1]) {
            let width = (width * threads_per_core).max(1);
            *groups = topology.allowed.iter().map(|&cpu| (cpu, cpu - cpu % width)).collect::<Groups>().into();
        }
        topology
    }

    fn new(system: Option<PathBuf>, allowed: &[u32]) -> Self {
        let mut allowed = if allowed.is_empty() { vec![0] } else { allowed.to_vec() };
        allowed.sort_unstable();
        allowed.dedup();
        Self { system, allowed, groups: Default::default() }
    }

    /// The allowed CPUs, ascending.
    pub fn cpus(&self) -> &[u32] {
        &self.allowed
    }

    /// The same machine, with only those CPUs allowed that `keep` accepts. `None` if that leaves none.
    pub(crate) fn narrowed(&self, keep: impl Fn(&u32) -> bool) -> Option<Self> {
        let allowed: Vec<_> = self.allowed.iter().copied().filter(keep).collect();
        (!allowed.is_empty()).then(|| Self { allowed, ..self.clone() })
    }

    /// The parts at `level` that have an allowed CPU, each as those CPUs. Neighbours come together, so the
    /// threads of a core are adjacent however the kernel numbers them.
    pub fn parts(&self, level: Level) -> Vec<Vec<u32>> {
        let place = |&cpu: &u32| {
            [
                self.group_of(cpu, Level::Socket).unwrap_or(0),
                self.group_of(cpu, Level::Core).unwrap_or(cpu),
                cpu,
            ]
        };
        let mut ordered: Vec<_> = self.allowed.iter().map(place).collect();
        ordered.sort_unstable();

        let mut parts: Vec<Vec<u32>> = Vec::new();
        let mut positions = BTreeMap::new();
        for [socket, core, cpu] in ordered {
            let fallback = match level {
                Level::Machine => 0,
                Level::Socket | Level::Numa | Level::Cache(3..) => socket,
                Level::Cache(_) | Level::Core => core,
                Level::HardwareThread => cpu,
            };
            let position = *positions.entry(self.group_of(cpu, level).ok_or(fallback)).or_insert(parts.len());
            parts.resize(parts.len().max(position + 1), Vec::new());
            parts[position].push(cpu);
        }
        parts
    }

    /// The lowest CPU, allowed or not, of the one part at `level` that has all the allowed ones, if sysfs shows one.
    pub fn enclosing(&self, level: Level) -> Option<u32> {
        let first = self.group_of(self.allowed[0], level)?;
        self.allowed.iter().all(|&cpu| self.group_of(cpu, level) == Some(first)).then_some(first)
    }

    fn group_of(&self, cpu: u32, level: Level) -> Option<u32> {
        let groups = &self.groups[GROUPINGS.iter().position(|&it| it == level)?];
        let read =
            || self.system.as_ref().map(|it| read_groups(it, level, &self.allowed)).unwrap_or_default();
        groups.get_or_init(read).get(&cpu).copied()
    }
}

/// The form in which a topology travels: the allowed CPUs, and then the parts of each level, such as
/// `0-3 socket=0-1/2-3 core=0/1/2/3`.
impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_numbers(&self.allowed))?;
        GROUPINGS.into_iter().try_for_each(|level| {
            let parts: Vec<_> = self.parts(level).iter().map(|part| format_numbers(part)).collect();
            write!(f, " {level}={}", parts.join("/"))
        })
    }
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut words = text.split_whitespace();
            let mut topology = Self::new(None, &parse_cpus(words.next()?)?);
            for word in words {
                let (name, parts) = word.split_once('=')?;
                let mut groups = Groups::new();
                for part in parts.split('/') {
                    add_group(&mut groups, &parse_cpus(part)?);
                }
                topology.groups[GROUPINGS.iter().position(|level| level.to_string() == name)?] =
                    groups.into();
            }
            Some(topology)
        };
        parse().ok_or_else(|| Error(format!("{text:?} does not describe a topology")))
    }
}

fn add_group(groups: &mut Groups, cpus: &[u32]) {
    groups.extend(cpus.iter().map(|&cpu| (cpu, cpus[0])));
}

/// Reads one file for each part, not one for each CPU.
fn read_groups(system: &Path, level: Level, allowed: &[u32]) -> Groups {
    let mut groups = Groups::new();
    if level == Level::Numa {
        let nodes = entries(&system.join("node")).filter_map(|node| read_cpus(&node.join("cpulist")));
        nodes.for_each(|cpus| add_group(&mut groups, &cpus));
        return groups;
    }
    for cpu in allowed {
        if !groups.contains_key(cpu)
            && let Some(list) = siblings_file(&system.join(format!("cpu/cpu{cpu}")), level)
            && let Some(siblings) = read_cpus(&list).filter(|siblings| siblings.contains(cpu))
        {
            add_group(&mut groups, &siblings);
        }
    }
    groups
}

fn siblings_file(cpu: &Path, level: Level) -> Option<PathBuf> {
    match level {
        Level::Socket => Some(cpu.join("topology/core_siblings_list")),
        Level::Cache(depth) => {
            let is_at_depth = |cache: &PathBuf| {
                fs::read_to_string(cache.join("level")).is_ok_and(|level| level.trim().parse() == Ok(depth))
            };
            Some(entries(&cpu.join("cache")).find(is_at_depth)?.join("shared_cpu_list"))
        }
        _ => Some(cpu.join("topology/thread_siblings_list")),
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn read_cpus(path: &Path) -> Option<Vec<u32>> {
    parse_cpus(&fs::read_to_string(path).ok()?)
}
