//! Which transport, NIC and protocol each rank has got, and why.

use std::collections::BTreeSet;

use anyhow::Result;
use borsh::{BorshDeserialize, BorshSerialize};
use tutti_engine::RouteInfo;
use tutti_transport::{BTL, Description, Limits, PeerId, ofi, ucx};

use super::{Item, Job, instance};

/// What one rank uses within its host, or between hosts.
#[derive(Clone, PartialEq, BorshSerialize, BorshDeserialize)]
struct Finding {
    what: String,
    why: String,
    /// The remedy, if it is not what the host's hardware calls for.
    fix: Option<String>,
}

/// Why a rank uses `transport`, and how to get something better, if it should have.
fn explain(transport: &str, is_nearby: bool) -> Result<(String, Option<String>)> {
    let instance = instance();
    let registry = instance.engine().registry();
    let (chosen, failures) = (registry.select(&BTL)?, instance.fabric_failures());
    let may_use_card = chosen.contains("ucx") || chosen.contains("ofi");
    let why = match transport {
        "sm" => "The ranks share a host".into(),
        _ if !failures.is_empty() => failures.join(". "),
        _ if chosen.was_requested(transport) => format!("The setting btl names {transport}"),
        "ucx" if ucx::pml_names_ucx(registry) == Some(true) => "The setting pml prefers UCX".into(),
        "ucx" => "UCX is the default on InfiniBand and RoCE".into(),
        "ofi" if ofi::has_card() => "libfabric drives this host's card".into(),
        _ if is_nearby && !chosen.contains("sm") => "The setting btl leaves out sm".into(),
        _ if is_nearby => "Shared memory cannot reach the other rank".into(),
        "ofi" => "The settings ask for libfabric".into(),
        _ if !may_use_card => "The setting btl leaves out ucx and ofi".into(),
        _ if ofi::has_card() => {
            "There is a fabric card, but neither UCX nor libfabric drives it on every host".into()
        }
        _ => "This host has no fabric card".into(),
    };
    let wastes_card =
        transport == "tcp" && !is_nearby && may_use_card && ofi::has_card() && !chosen.was_requested("tcp");
    let is_second_best = wastes_card || (transport != "sm" && !failures.is_empty());
    Ok((
        why,
        is_second_best.then(|| "run `tutti doctor` on each host, which says what its libraries lack".into()),
    ))
}

fn finding(route: &RouteInfo, is_nearby: bool) -> Result<Finding> {
    let Description { provider, nics, mut protocol, reasons, .. } =
        route.description.clone().unwrap_or_default();
    if protocol.is_empty() {
        let rest = match route.remote {
            Some(remote) if remote.uses_processor => "in frames or by a cross-memory copy",
            Some(_) => "by a get",
            None => "in frames",
        };
        protocol =
            format!("up to {} bytes at once, and longer ones by rendezvous, {rest}", route.limits.eager);
    }
    let (why, fix) = explain(route.transport, is_nearby)?;
    let mut what =
        format!("{} {}", route.transport, if is_nearby { "within the host" } else { "between hosts" });
    what.extend((!provider.is_empty()).then(|| format!(", by {provider}")));
    what.extend((!nics.is_empty()).then(|| format!(", on the NIC {}", nics.join(" and "))));
    let why = [why].into_iter().chain(reasons).collect::<Vec<_>>().join("; ");
    Ok(Finding { what, why: format!("{why}. Protocol: {protocol}."), fix })
}

/// The lengths at which a message takes another way.
fn switches(route: &RouteInfo) -> Vec<usize> {
    let Limits { frame, piece, eager, nonblocking_eager } = route.limits;
    let remote = route.remote.iter().flat_map(|it| [it.shortest, it.piece]);
    let own = route.description.iter().flat_map(|it| it.switches.iter().copied());
    [frame, piece, eager, nonblocking_eager].into_iter().chain(remote).chain(own).collect()
}

/// Such as `0-3, 8`. The numbers ascend.
fn ranges(numbers: &[usize]) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        run => run[0].to_string(),
    };
    numbers.chunk_by(|left, right| left + 1 == *right).map(range).collect::<Vec<_>>().join(", ")
}

/// One item for all the ranks that have found the same, and the lengths at which any rank switches protocols.
pub fn describe(job: &Job) -> Result<(Vec<Item>, BTreeSet<usize>)> {
    let (me, mut own, mut lengths) = (job.world.rank(), Vec::new(), Vec::new());
    let (here, mut asked) = (job.host_of[me], Vec::new());
    // The NIC is known only once a connection has been made.
    for (next, previous) in job.rings() {
        job.watchdog.set_step("exchanging a first message", &[job.name(next), job.name(previous)]);
        job.world.sendrecv(&[0_u8], next, &mut [0_u8], previous, 0)?;
        asked.extend([next, previous]);
    }
    job.watchdog.set_step("asking which transports the ranks have", &[]);
    // Where hosts have unequal numbers of ranks, the rings may leave some within their own.
    let stays = job.share(&asked.iter().all(|&peer| job.host_of[peer] == here))?;
    for rank in (0..stays.len()).filter(|&rank| stays[rank] && job.hosts.len() > 1) {
        let other = job.hosts[(job.host_of[rank] + 1) % job.hosts.len()].1[0];
        if let Some(partner) =
            [(rank, other), (other, rank)].iter().find(|pair| pair.0 == me).map(|pair| pair.1)
        {
            job.world.sendrecv(&[0_u8], partner, &mut [0_u8], partner, 0)?;
            asked.push(partner);
        }
    }
    asked.extend(job.hosts[here].1.iter().find(|&&rank| rank != me));
    for peer in asked {
        if let Some(route) = instance().engine().route_to(PeerId(peer as u32)) {
            lengths.extend(switches(&route));
            let finding = finding(&route, job.host_of[peer] == here)?;
            own.extend((!own.contains(&finding)).then_some(finding));
        }
    }
    let (mut groups, mut all_lengths) = (Vec::<(Finding, Vec<usize>)>::new(), BTreeSet::new());
    for (rank, (findings, lengths)) in job.share(&(own, lengths))?.into_iter().enumerate() {
        all_lengths.extend(lengths);
        for finding in findings {
            match groups.iter_mut().find(|group| group.0 == finding) {
                Some((_, ranks)) => ranks.push(rank),
                None => groups.push((finding, vec![rank])),
            }
        }
    }
    let item = |(Finding { what, why, fix }, ranks): (Finding, Vec<usize>)| {
        let hosts: BTreeSet<_> = ranks.iter().map(|&rank| job.host_of[rank]).collect();
        let hosts = match hosts.len() {
            all @ 5.. if all == job.hosts.len() => "every host".into(),
            _ => hosts.iter().map(|&host| job.hosts[host].0.as_str()).collect::<Vec<_>>().join(", "),
        };
        let who = format!("rank{} {} on {hosts}", if ranks.len() > 1 { "s" } else { "" }, ranges(&ranks));
        fix.into_iter().fold(Item::new("transport", format!("{who}: {what}"), why), Item::warning)
    };
    Ok((groups.into_iter().map(item).collect(), all_lengths))
}
