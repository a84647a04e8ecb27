//! Choosing a provider and NICs, and what to ask of them.

use std::cmp::Reverse;
use std::{env, fs};

use tutti_params::Registry;

use super::environment::{self, ProviderMonitor};
use super::info::{Hints, Offer};
use super::settings;
use super::sys::{self, Library};
use crate::fabric::Opening;
use crate::nics::{self, Nic};
use crate::{Error, Result};

/// Providers that Tutti's own transports outdo.
const SOFTWARE: &[&str] = &["tcp", "udp", "net", "sockets", "shm", "sm2", "lnx"];
/// Providers for cards that are installed only to be a cluster's fabric. Any Ethernet port may offer verbs.
const DEDICATED: &[&str] = &["cxi", "efa", "gni", "opx", "psm2", "psm"];

/// Whether a fabric card shows in `/dev` or `/sys`.
pub fn has_card() -> bool {
    let names = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let is_card =
        |name: &str| ["infiniband", "hfi1", "ipath", "cxi", "kgni"].iter().any(|it| name.starts_with(it));
    names("/sys/class/infiniband").next().is_some()
        || names("/dev").any(|name| is_card(&name.to_string_lossy()))
}

pub fn is_hardware(offer: &Offer) -> bool {
    // psm3 also runs over sockets.
    !SOFTWARE.contains(&offer.core()) && (offer.core() != "psm3" || has_card())
}

/// The lower, the better. Among equals libfabric's own order decides.
fn class(offer: &Offer) -> u8 {
    match offer.title() {
        _ if !is_hardware(offer) => 4,
        // This emulates reliability, and EFA's other fabric has atomics and flow control.
        name if name.ends_with("ofi_rxd") => 3,
        "efa-direct" => 1,
        name if DEDICATED.contains(&name) => 0,
        _ => 2,
    }
}

/// Keeps the offers on the NICs that the setting allows. Returns whether it names those to use.
fn apply_nic_setting(offers: &mut Vec<Offer>, opening: &Opening<'_>) -> Result<bool> {
    let setting = opening.registry.get(&settings::NICS);
    let (list, is_excluding) =
        setting.trim().strip_prefix('^').map_or((&*setting, false), |rest| (rest, true));
    let names: Vec<_> = list.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if names.is_empty() || offers.is_empty() {
        return Ok(false);
    }
    let has_name = |offer: &Offer, name: &str| {
        [&offer.nic, &offer.domain].iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    let mut known: Vec<_> = offers.iter().map(|offer| offer.nic.clone()).collect();
    known.sort();
    known.dedup();
    let unknown = names.iter().find(|name| !offers.iter().any(|offer| has_name(offer, name)));
    offers.retain(|offer| names.iter().any(|name| has_name(offer, name)) != is_excluding);
    if offers.is_empty() {
        return Err(Error(format!(
            "btl_ofi_nics={setting} leaves none of its NICs, which are {}",
            known.join(", ")
        )));
    }
    if let Some(name) = unknown {
        (opening.notice)(&format!(
            "btl_ofi_nics names {name}, which is not among the NICs: {}",
            known.join(", ")
        ));
    }
    Ok(!is_excluding)
}

/// Keeps one offer for each NIC that is as good as the best, and says why those.
fn keep_best(offers: &mut Vec<Offer>, spans_nodes: bool, are_named: bool) -> Option<String> {
    let title = offers.iter().min_by_key(|offer| class(offer))?.title().to_owned();
    let mut others: Vec<_> = offers.iter().map(Offer::title).filter(|&other| other != title).collect();
    others.sort_unstable();
    others.dedup();
    let reason = match others.join(", ") {
        others if others.is_empty() => format!("{title} is the only provider that suits"),
        others => format!("{title} is preferred to {others}"),
    };
    offers.retain(|offer| offer.title() == title);
    let merit = |offer: &Offer| {
        ((offer.domain == "lo") == spans_nodes, Reverse(offer.link.speed), offer.link.is_ethernet)
    };
    // psm3 lists first a domain in which it chooses for itself, by the same rules and by its own variables.
    if !offers[0].domain.starts_with("autoselect") {
        offers.sort_by_key(merit);
    }
    let (best, fabric, format) = (merit(&offers[0]), offers[0].fabric.clone(), offers[0].address_format);
    let (mut seen, chooses_itself) = (Vec::new(), offers[0].domain.starts_with("autoselect"));
    offers.retain(|offer| {
        // NICs on different subnets may not reach each other.
        let is_equal = are_named || (merit(offer) == best && offer.fabric == fabric);
        let is_kept = seen.is_empty()
            || (is_equal && !chooses_itself && offer.address_format == format && !seen.contains(&offer.nic));
        seen.extend(is_kept.then(|| offer.nic.clone()));
        is_kept
    });
    Some(reason)
}

/// Whether the program has loaded a GPU's runtime.
fn uses_gpu() -> bool {
    let mappings = fs::read("/proc/self/maps").unwrap_or_default();
    ["/libcuda.so", "/libcudart.so", "/libamdhip64.so"]
        .iter()
        .any(|name| String::from_utf8_lossy(&mappings).contains(name))
}

/// What a rank will open.
pub struct Choice {
    /// One for each of its NICs. The first carries the frames.
    pub offers: Vec<Offer>,
    pub monitor: ProviderMonitor,
    pub reasons: Vec<String>,
}

impl Choice {
    /// Loads libfabric and chooses. Unless it is required or a provider is named, only hardware will do.
    pub fn make(opening: &Opening<'_>) -> Result<Option<Self>> {
        let &Opening { registry, directory, .. } = opening;
        environment::prepare(opening);
        let path = Some(registry.get(&settings::LIBRARY)).filter(|path| !path.is_empty());
        let library = Library::load(path.as_deref().unwrap_or("libfabric.so.1"))?;
        let monitor =
            environment::choose_monitor(&library, opening.provider, registry.get(&settings::CACHE_SIZE) > 0);

        let named = registry.get(&settings::PROVIDER);
        let (is_direct, spans_nodes) =
            (named == "efa-direct", directory.ranks_on_node() < directory.job_size());
        let directions =
            sys::SEND | sys::RECV | sys::READ | sys::WRITE | sys::REMOTE_READ | sys::REMOTE_WRITE;
        let hints = Hints {
            provider: if is_direct { "efa".into() } else { named.clone() },
            caps: sys::MSG | sys::RMA | directions | if spans_nodes { sys::REMOTE_COMM } else { 0 },
            mr_mode: sys::MR_LOCAL
                | sys::MR_VIRT_ADDR
                | sys::MR_ALLOCATED
                | sys::MR_PROV_KEY
                | sys::MR_ENDPOINT,
        };
        let mut offers = Offer::list(&library, &hints)?;
        let takes_any = opening.is_required || !named.is_empty();
        offers.retain(|it| {
            !it.link.is_down && (takes_any || is_hardware(it)) && (!is_direct || it.title() == named)
        });
        let are_named = apply_nic_setting(&mut offers, opening)?;
        let Some(reason) = keep_best(&mut offers, spans_nodes, are_named) else {
            return if takes_any { Err(absence(registry)) } else { Ok(None) };
        };

        let located: Vec<_> =
            offers.iter().map(|it| Nic::locate(&it.nic, it.link.pci_address.as_deref())).collect();
        let (cpus, place) =
            if offers.len() > 1 { ((opening.cpus)(), opening.place.0) } else { (vec![Vec::new()], 0) };
        let assignment = nics::assign(&located, &cpus, place, registry.get(&settings::MOST_NICS) as usize);
        let mut offers: Vec<_> = offers.into_iter().map(Some).collect();
        let offers = assignment.nics.iter().filter_map(|&index| offers[index].take()).collect();
        let mut choice = Self { offers, monitor, reasons: vec![reason, assignment.reason] };
        choice.refine(hints, opening)?;
        Ok(Some(choice))
    }

    /// Asks the chosen provider for what Tutti can do without. To ask at first would rule out some that are better.
    fn refine(&mut self, hints: Hints, opening: &Opening<'_>) -> Result<()> {
        let mut hints = Hints { provider: self.offers[0].provider.clone(), ..hints };
        // EFA caches registrations only without this duty, and then fails unless its monitor starts.
        let spares_duty = self.offers[0].title() == "efa" && self.monitor == ProviderMonitor::Userfaultfd;
        let mut ask = |caps, mr_mode: &dyn Fn(i32) -> i32| {
            let more = Hints { caps: hints.caps | caps, mr_mode: mr_mode(hints.mr_mode), ..hints.clone() };
            let mut offered = Offer::list(&self.offers[0].library, &more)?;
            let take = |old: &Offer| {
                Some(
                    offered
                        .remove(offered.iter().position(|new| new.is_like(old) && new.caps & caps == caps)?),
                )
            };
            let granted: Option<Vec<_>> = self.offers.iter().map(take).collect();
            Result::Ok(granted.map(|granted| (self.offers, hints) = (granted, more)).is_some())
        };
        if spares_duty {
            ask(0, &|mode| mode & !sys::MR_LOCAL)?;
        }
        ask(sys::ATOMIC, &|mode| mode)?;
        // With this, several providers stop injecting, which slows every short message.
        let devices = opening.registry.get(&settings::DEVICE_MEMORY);
        if (devices == "always" || (devices == "auto" && uses_gpu()))
            && !ask(sys::HMEM, &|mode| mode | sys::MR_HMEM)?
        {
            let reason = format!("{} cannot register device memory", self.offers[0].title());
            if devices == "always" {
                (opening.notice)(&format!("btl_ofi_device_memory is `always`, but {reason}"));
            }
            self.reasons.push(reason);
        }
        Ok(())
    }
}

/// Why there is nothing to choose from.
fn absence(registry: &Registry) -> Error {
    let limits = [
        ("FI_PROVIDER", env::var("FI_PROVIDER").unwrap_or_default()),
        ("btl_ofi_provider_include", registry.get(&settings::PROVIDER)),
    ];
    let limits =
        limits.map(|(name, value)| if value.is_empty() { value } else { format!(", given {name}={value}") });
    Error(format!(
        "it has no provider with reliable datagrams and RMA that suits this job{}",
        limits.concat()
    ))
}
