//! Intel MPI's ways to pin ranks: the values of `I_MPI_PIN*`, `-binding` and `-cpu-bind`.

use super::Request;
use super::actions::bind_with;
use super::values::flag;

/// `I_MPI_PIN`.
pub(super) fn pin(request: &mut Request, value: &str) -> Result<(), String> {
    let is_on = flag(value)?;
    bind_with(request, |policy| if is_on { Ok(()) } else { policy.set_bind_to("none") })
}

/// `I_MPI_PIN_PROCESSOR_LIST`.
pub(super) fn processor_list(request: &mut Request, value: &str) -> Result<(), String> {
    let value = value.trim().to_ascii_lowercase();
    let (set, map) = value.split_once(":map=").unwrap_or((&value, "compact"));
    bind_with(request, |policy| match set {
        "all" => policy.pin_to_domains("1"),
        "allcores" => policy.set_bind_to("core"),
        "allsocks" => policy.set_bind_to("socket"),
        list => policy.pin_to_each(list),
    })?;
    order(request, map)
}

/// `I_MPI_PIN_DOMAIN`. `threads` is the value of `OMP_NUM_THREADS`.
pub(super) fn domain(request: &mut Request, value: &str, threads: Option<&str>) -> Result<(), String> {
    let value = value.trim().to_ascii_lowercase();
    if let Some(masks) = value.strip_prefix('[').and_then(|masks| masks.strip_suffix(']')) {
        let mut domains = masks.split(',').map(cpus_of_mask).collect::<Result<Vec<_>, _>>()?;
        // Intel MPI gives the domains out in the order of their CPUs, however they were listed.
        domains.sort();
        let list = |cpus: &Vec<usize>| cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let lists: Vec<_> = domains.iter().map(list).collect();
        return bind_with(request, |policy| policy.pin_to_lists(lists.iter().map(String::as_str)));
    }
    let (shape, layout) = value.split_once(':').unwrap_or((&value, "compact"));
    if layout != "compact" {
        return Err(format!("of the layouts only compact is supported, and not {layout}"));
    }
    bind_with(request, |policy| match (shape, threads) {
        ("omp", Some(threads)) => policy.pin_to_domains(threads.split(',').next().unwrap_or(threads)),
        // Equal shares are the default.
        ("auto" | "omp", _) => Ok(()),
        ("cache1", _) => policy.set_bind_to("l1cache"),
        ("cache2", _) => policy.set_bind_to("l2cache"),
        ("cache3" | "cache", _) => policy.set_bind_to("l3cache"),
        ("core" | "socket" | "sock" | "numa" | "node", _) => policy.set_bind_to(shape),
        (size, _) => policy.pin_to_domains(size),
    })
}

/// The CPUs of a hexadecimal mask, ascending.
fn cpus_of_mask(mask: &str) -> Result<Vec<usize>, String> {
    let mut cpus = Vec::new();
    for (position, digit) in mask.trim().trim_start_matches("0x").chars().rev().enumerate() {
        let bits = digit.to_digit(16).ok_or_else(|| format!("`{mask}` is not a hexadecimal mask"))?;
        cpus.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| position * 4 + bit));
    }
    Ok(cpus)
}

/// `I_MPI_PIN_ORDER`.
pub(super) fn order(request: &mut Request, value: &str) -> Result<(), String> {
    let is_bunched = match value.trim().to_ascii_lowercase().as_str() {
        "compact" => return Ok(()),
        "scatter" => false,
        "bunch" | "spread" => true,
        other => return Err(format!("`{other}` is not compact, scatter, bunch or spread")),
    };
    bind_with(request, |policy| {
        policy.deal_to_sockets(is_bunched);
        Ok(())
    })
}

/// The argument of `-binding`, such as `pin=1;domain=socket`.
pub(super) fn binding(request: &mut Request, argument: &str) -> Result<(), String> {
    let threads = std::env::var("OMP_NUM_THREADS").ok();
    argument.split_terminator(';').try_for_each(|item| match item.trim().split_once('=') {
        Some(("pin", value)) => pin(request, value),
        Some(("map", value)) if value.starts_with(|c: char| c.is_ascii_digit()) => {
            processor_list(request, value)
        }
        Some(("map" | "order", value)) => order(request, value),
        Some(("domain", value)) => domain(request, value, threads.as_deref()),
        Some(("cell", "unit")) => Ok(()),
        _ => Err(format!("`{item}` is not pin=, map=, domain=, order= or cell=unit")),
    })
}

/// The argument of `-cpu-bind`.
pub(super) fn cpu_bind(request: &mut Request, argument: &str) -> Result<(), String> {
    bind_with(request, |policy| match argument.strip_prefix("list:") {
        Some(lists) => policy.pin_to_lists(lists.split(':')),
        None => policy.pin_to_domains(argument),
    })
}
