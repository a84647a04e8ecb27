//! Splitting a communicator by the hardware that its ranks are bound to.

use std::cell::LazyCell;
use std::ffi::CString;

use tutti_engine::{Context, Group, Result};
use tutti_os::sync::lock;
use tutti_placement::{Level, Topology};

use super::{Made, child};
use crate::abi::constants::SplitType;
use crate::arguments::{Arg, Decode};
use crate::communicators::Communicator;
use crate::handle::Handle;
use crate::info::{Hints, Info, info_set};

const RESOURCE_KEY: &str = "mpi_hw_resource_type";
/// The kinds of resource are named as in hwloc.
const SCHEME: &str = "hwloc://";

/// The kinds of resource, widest first. The first name of each is the one that is reported.
const RESOURCES: [(Level, &[&str]); 8] = [
    (Level::Machine, &["Machine", "mpi_shared_memory", "node", "host"]),
    (Level::Socket, &["Package", "socket"]),
    (Level::Numa, &["NUMANode", "numa"]),
    (Level::Cache(3), &["L3Cache"]),
    (Level::Cache(2), &["L2Cache"]),
    (Level::Cache(1), &["L1Cache", "L1dCache"]),
    (Level::Core, &["Core"]),
    (Level::HardwareThread, &["PU", "hwthread"]),
];

fn level_named(name: &str) -> Option<Level> {
    let name = name.strip_prefix(SCHEME).unwrap_or(name);
    let found =
        RESOURCES.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
    found.map(|&(level, _)| level)
}

/// The CPUs that this thread may run on, and the machine that they are part of.
struct Binding {
    cpus: Vec<u32>,
    machine: Topology,
}

impl Binding {
    fn detect() -> Self {
        let cpus = tutti_os::cpus::allowed_list();
        // SAFETY: `sysconf` has no preconditions.
        let configured = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) };
        let all: Vec<_> = (0..u32::try_from(configured).unwrap_or(0)).chain(cpus.iter().copied()).collect();
        Self { cpus, machine: Topology::detect(&all) }
    }

    /// The first CPU of the one part at `level` that the thread stays within, if it does.
    fn part(&self, level: Level) -> Option<u32> {
        let holds = |part: &Vec<u32>| self.cpus.iter().all(|cpu| part.contains(cpu));
        self.machine.parts(level).into_iter().find(holds).map(|part| part[0])
    }
}

fn hash(parts: &[&[u8]]) -> u64 {
    Context::ROOT.derive(parts).0[0] >> 1
}

/// A name for this node that all members of `comm` spell alike. Each job numbers its nodes in its own way.
fn node_name(comm: &Communicator) -> Vec<u8> {
    let directory = comm.engine().directory();
    let mut members =
        comm.group().members().iter().chain(comm.remote_group().into_iter().flat_map(Group::members));
    match directory.node(directory.me()) {
        Some(node) if members.all(|&peer| directory.node(peer).is_some()) => node.to_le_bytes().into(),
        _ => tutti_os::host::name().into(),
    }
}

/// `MPI_Comm_split_type`.
pub fn comm_split_type(comm: &Communicator, split_type: Option<SplitType>, key: i32, info: Arg) -> Made {
    let (answer, info) = (Option::<Handle<Info>>::decode(info)?, Hints::decode(info)?);
    let (engine, node, binding) = (comm.engine(), node_name(comm), LazyCell::new(Binding::detect));
    let color = |level: Level| {
        let part = if level == Level::Machine { 0 } else { binding.part(level)? };
        Some(hash(&[&node, level.to_string().as_bytes(), &part.to_le_bytes()]))
    };

    // Ranks that give `MPI_UNDEFINED` cannot know what the others ask for, so this round is always made.
    let unguided = split_type == Some(SplitType::HwUnguided);
    let own =
        RESOURCES.map(|(level, _)| unguided.then(|| color(level)).flatten().map_or(-1, |color| color as i64));
    let all = engine.block_on(comm.allgather_integers(own))?;
    let divides = |&index: &usize| own[index] >= 0 && all.iter().any(|other| other[index] != own[index]);
    let widest = (0..RESOURCES.len()).find(divides).map(|index| RESOURCES[index]);

    let me = engine.directory().identity(engine.directory().me());
    let guided = || color(level_named(info.get(RESOURCE_KEY)?)?);
    let color = split_type.and_then(|split_type| match split_type {
        SplitType::Shared | SplitType::Host | SplitType::Board => color(Level::Machine),
        SplitType::HwUnguided => color(widest?.0),
        SplitType::HwGuided => guided(),
        SplitType::ResourceGuided => match info.get("mpi_pset_name") {
            Some("mpi://WORLD") => Some(hash(&[&me.job])),
            Some("mpi://SELF") => Some(hash(&[&me.to_bytes()])),
            _ => guided(),
        },
        SplitType::Socket => color(Level::Socket),
        SplitType::Numa => color(Level::Numa),
        SplitType::L3cache => color(Level::Cache(3)),
        SplitType::L2cache => color(Level::Cache(2)),
        SplitType::L1cache => color(Level::Cache(1)),
        SplitType::Core => color(Level::Core),
        SplitType::Hwthread => color(Level::HardwareThread),
        SplitType::Cu | SplitType::Cluster => Some(0),
    });
    let made = child(comm, engine.block_on(comm.split_by_hash(color, key))?);
    if let Some(made) = made {
        made.take_hints(&info);
        let found = widest.map(|(_, names)| format!("{SCHEME}{}", names[0]));
        if let Some(resource) = found.as_deref().or(info.get(RESOURCE_KEY)) {
            lock(&made.hints).set(RESOURCE_KEY, resource);
        }
        if let Some((answer, found)) = answer.zip(found.and_then(|found| CString::new(found).ok())) {
            info_set(&answer, RESOURCE_KEY.into(), &found)?;
        }
    }
    Ok(made)
}

/// `MPI_Get_hw_resource_info`: for each kind of resource, whether this thread stays within one.
pub fn get_hw_resource_info() -> Result<Hints> {
    let (binding, mut hints) = (Binding::detect(), Hints::default());
    for (level, names) in RESOURCES {
        hints.set(&format!("{SCHEME}{}", names[0]), binding.part(level).is_some());
    }
    Ok(hints)
}
