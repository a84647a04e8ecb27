//! What a job would get on this host. Each answer comes from the code that the job would run, or from trying.

use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Resource, getrlimit};
use tutti_diagnosis::words::{count, size};
use tutti_os::cross::{self, Process};
use tutti_os::fence::{self, Reach};
use tutti_os::memory::SharedMemory;
use tutti_params::{Registry, Selection};
use tutti_placement::{Allocation, Level, Scheduler};
use tutti_runtime::Foreseen;
use tutti_transport::{BTL, ofi, probe, sm, tcp, ucx};

use super::Item;

/// What `mpirun` holds open for each rank on its host.
const DESCRIPTORS_PER_RANK: u64 = 5;
/// The user's thread, the progress thread and the I/O thread.
const THREADS_PER_RANK: u64 = 3;
/// Fabric drivers pin their own buffers, and each long message.
const LEAST_LOCKED: u64 = 256 << 20;

pub fn examine(registry: &Arc<Registry>) -> Vec<Item> {
    let topology = tutti_launch::local_topology();
    let cores = topology.parts(Level::Core).len() as u64;
    let mut items = vec![launcher(registry), hosts(), processors(&topology, cores)];
    match registry.select(&BTL) {
        Ok(chosen) => {
            items.extend([within_a_host(&chosen), copying(registry)]);
            items.extend(fabric(registry, &chosen));
            items.push(network(registry, &chosen));
        }
        Err(error) => {
            items.push(Item::new("transports", "cannot be chosen", error.0).error("correct the setting btl"))
        }
    }
    items.extend([fences(), limit_on_files(cores), limit_on_threads(cores), limit_on_locking()]);
    items.extend(limit_on_sizes());
    items
}

fn launcher(registry: &Registry) -> Item {
    let item = |value: &str, why: &str| Item::new("launcher", value, why);
    match tutti_pmi::predict(registry) {
        Ok(Some((launcher, why))) => item(launcher, &why),
        Ok(None) => item(
            "Tutti's mpirun, when you use it",
            "No launcher started this process, so a program run from here has one rank.",
        ),
        Err(error) => {
            let (why, fix) = error.0.split_once(". ").unwrap_or((&error.0, "use Tutti's mpirun"));
            item("none that Tutti can use", why).error(fix)
        }
    }
}

fn hosts() -> Item {
    let allocation = match Allocation::detect(|name| env::var(name).ok()) {
        Ok(Some(allocation)) => allocation,
        Ok(None) => {
            return Item::new(
                "hosts",
                "this one",
                "There is no batch allocation. --host and --hostfile add others, through ssh.",
            );
        }
        Err(error) => {
            return Item::new("hosts", "unknown", error.0)
                .error("correct or unset the scheduler's variables");
        }
    };
    let slots: u64 = allocation.hosts.iter().filter_map(|host| host.slots).map(u64::from).sum();
    let agent = if allocation.scheduler == Scheduler::Slurm { "srun" } else { "ssh" };
    let value = format!("{}, with {}", count(allocation.hosts.len() as u64, "host"), count(slots, "slot"));
    Item::new(
        "hosts",
        value,
        format!(
            "They are this {:?} allocation's. By default mpirun reaches them through {agent}.",
            allocation.scheduler
        ),
    )
}

fn processors(topology: &tutti_placement::Topology, cores: u64) -> Item {
    let (cpus, online) = (topology.cpus().len() as u64, u64::from(tutti_os::cpus::online()));
    let sockets = count(topology.parts(Level::Socket).len() as u64, "socket");
    let value = format!("{} in {sockets}, with {}", count(cores, "core"), count(cpus, "hardware thread"));
    let confined = if cpus < online {
        format!("This process may use only {cpus} of the host's {online} CPUs. ")
    } else {
        String::new()
    };
    match tutti_os::cpus::quota().filter(|&quota| quota < cpus as f64) {
        None => Item::new(
            "cores",
            value,
            format!("{confined}Up to {} spin while they wait, and more take turns.", count(cpus, "rank")),
        ),
        Some(quota) => Item::new(
            "cores",
            value,
            format!(
                "{confined}The cgroup allows only {quota} CPUs' worth of time, so more ranks take turns."
            ),
        )
        .warning(format!(
            "run at most {} here, or raise the quota, as with --cpus",
            count(quota.max(1.0) as u64, "rank")
        )),
    }
}

fn left_out(topic: &'static str, name: &str) -> Item {
    Item::new(topic, "not used", format!("The setting btl leaves out {name}."))
}

fn within_a_host(chosen: &Selection) -> Item {
    const TOPIC: &str = "shared memory";
    let page = tutti_os::memory::page_size();
    match SharedMemory::new("tutti-doctor", page).and_then(|memory| memory.map(0, page)) {
        Err(error) => Item::new(TOPIC, "cannot be had", format!("memfd_create failed: {error}."))
            .error("allow memfd_create in the container's seccomp profile"),
        Ok(_) if !chosen.contains("sm") => {
            left_out(TOPIC, "sm").warning("add sm to btl, or unset it: it is the fastest within a host")
        }
        Ok(_) => {
            Item::new(TOPIC, "used within a host", "It has no name, so the size of /dev/shm does not matter.")
        }
    }
}

fn copying(registry: &Registry) -> Item {
    const TOPIC: &str = "copy method";
    const TWICE: &str = "two copies, through shared memory";
    let setting = &sm::settings::SINGLE_COPY;
    if matches!(registry.get(setting), "none" | "emulated") {
        return Item::new(TOPIC, TWICE, format!("The setting {} rules out a direct copy.", setting.name()));
    }
    // A child has no more right to its parent's memory than one rank has to another's.
    let (pid, cookie) = (std::process::id() as i32, *b"tutti doctor cma");
    cross::allow_peers();
    let read = || vec![u8::from(Process::open(pid, cookie.as_ptr() as u64, cookie).is_some())];
    if probe::in_child(Duration::from_secs(10), "ptrace", read).is_ok_and(|answer| answer == [1]) {
        let why = "process_vm_readv works, so a long message moves while one side computes.";
        return Item::new(TOPIC, "direct, or through shared memory while both sides wait", why);
    }
    match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").as_deref().map(str::trim) {
        Ok(scope @ ("2" | "3")) => Item::new(
            TOPIC,
            TWICE,
            format!("Yama's ptrace_scope is {scope}, which forbids process_vm_readv."),
        )
        .warning("sysctl kernel.yama.ptrace_scope=1"),
        _ => Item::new(
            TOPIC,
            TWICE,
            "process_vm_readv is refused, so a long message moves only while its sender is in MPI or served.",
        )
        .warning("allow it in the seccomp profile, as with --cap-add SYS_PTRACE"),
    }
}

/// One item for each library that fails, and one for what a job would then get.
fn fabric(registry: &Arc<Registry>, chosen: &Selection) -> Vec<Item> {
    const TOPIC: &str = "fabric";
    let tried = match tutti_runtime::predict_fabric(registry, chosen) {
        Ok(_) if registry.get(&tutti_params::ENCRYPT) => {
            return vec![Item::new(
                TOPIC,
                "not used",
                "The setting mpi_encrypt is on, and only TCP can encrypt.",
            )];
        }
        Ok(tried) => tried,
        Err(why) => {
            return vec![Item::new(TOPIC, "cannot be used", format!("{why}.")).error("change the settings")];
        }
    };
    let is_found = tried.iter().any(|it| matches!(it.provider, Ok(Some(_))));
    let judge = |Foreseen { network, is_required, provider }: &Foreseen| {
        let (library, btl) = (network.library, network.btl);
        let (has_card, lister) =
            if btl == "ucx" { (ucx::has_card(), "ucx_info -d") } else { (ofi::has_card(), "fi_info") };
        let fix = format!(
            "install {library} with support for the card, and see what `{lister}` lists; or do without it, with --mca btl ^{btl}"
        );
        Some(match provider {
            Ok(Some(provider)) => Item::new(
                TOPIC,
                format!("{library}'s {provider}, between hosts"),
                "An endpoint was opened in a child process.",
            ),
            Ok(None) if has_card && !is_found => {
                Item::new(TOPIC, "not used", format!("There is a card, but {library} does not drive it."))
                    .warning(fix)
            }
            Ok(None) => return None,
            Err(why) if *is_required && !is_found => {
                Item::new(TOPIC, "cannot be used", format!("{why}.")).error(fix)
            }
            Err(why) => Item::new(TOPIC, "not used", format!("{why}.")).warning(fix),
        })
    };
    match tried.iter().filter_map(judge).collect::<Vec<_>>() {
        _ if tried.is_empty() => vec![left_out(TOPIC, "ucx and ofi")],
        items if items.is_empty() => {
            vec![Item::new(TOPIC, "none", "There is no fabric card in /sys/class/infiniband or /dev.")]
        }
        items => items,
    }
}

fn network(registry: &Registry, chosen: &Selection) -> Item {
    const TOPIC: &str = "TCP";
    if !chosen.contains("tcp") {
        return left_out(TOPIC, "tcp");
    }
    match tcp::addresses(registry) {
        Err(why) => Item::new(TOPIC, "cannot be used", format!("{why}."))
            .warning("to reach other hosts, bring up an interface, and let btl_tcp_if_include and btl_tcp_if_exclude allow it"),
        Ok(addresses) if addresses.iter().all(|address| address.is_loopback()) => {
            Item::new(TOPIC, "within this host only", "The loopback is the only interface that is up and allowed.")
        }
        Ok(addresses) => {
            let list: Vec<_> = addresses.iter().filter(|it| !it.is_loopback()).map(ToString::to_string).collect();
            Item::new(TOPIC, "used between hosts, where no fabric is", format!("Peers try {}.", list.join(", ")))
        }
    }
}

fn fences() -> Item {
    if fence::available(Reach::Process) && fence::available(Reach::Machine) {
        return Item::new("locks", "free for a rank with one thread", "membarrier works.");
    }
    Item::new("locks", "ordinary, which slows short messages", "membarrier is missing or refused.")
        .warning("use Linux 4.16 or later, and allow membarrier in the seccomp profile")
}

/// A limit that each rank on this host uses `each` of. `option` is that of `ulimit`.
fn per_rank(topic: &'static str, limit: Option<u64>, each: u64, cores: u64, option: &str) -> Item {
    let Some(limit) = limit else {
        return Item::new(topic, "unlimited", format!("A rank takes about {each}."));
    };
    let ranks = limit.saturating_sub(16) / each;
    let item = Item::new(
        topic,
        format!("at most {limit}"),
        format!("That is enough for about {} on this host.", count(ranks, "rank")),
    );
    if ranks < 4 * cores {
        item.warning(format!("raise it with `ulimit {option}`, or in /etc/security/limits.conf"))
    } else {
        item
    }
}

/// `mpirun` raises its own soft limit.
fn limit_on_files(cores: u64) -> Item {
    per_rank("open files", getrlimit(Resource::Nofile).maximum, DESCRIPTORS_PER_RANK, cores, "-Hn")
}

fn limit_on_threads(cores: u64) -> Item {
    per_rank("threads", getrlimit(Resource::Nproc).current, THREADS_PER_RANK, cores, "-u")
}

fn limit_on_locking() -> Item {
    let limit = getrlimit(Resource::Memlock).current;
    let value = limit.map_or("unlimited".into(), |limit| format!("at most {}", size(limit)));
    let item = Item::new("locked memory", value, "Only a fabric card needs any.");
    match limit.is_some_and(|limit| limit < LEAST_LOCKED) && ofi::has_card() {
        true => item.warning("`ulimit -l unlimited`, or memlock in /etc/security/limits.conf"),
        false => item,
    }
}

/// These are rarely set, and shown only if they are.
fn limit_on_sizes() -> impl Iterator<Item = Item> {
    [("file size", Resource::Fsize, "-f"), ("address space", Resource::As, "-v")].into_iter().filter_map(
        |(topic, resource, option)| {
            let item = Item::new(
                topic,
                format!("at most {}", size(getrlimit(resource).current?)),
                "Shared memory and windows count against it.",
            );
            Some(item.warning(format!("`ulimit {option} unlimited`, if a job runs out")))
        },
    )
}
