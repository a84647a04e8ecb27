//! When a job uses UCX, and opening it for that.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;

use tutti_params::Registry;

use super::context::Context;
use super::{Ucx, has_card, settings};
use crate::fabric::{self, Network, Opened, Opening};
use crate::{Description, Result};

/// How the runtime loads UCX.
pub static NETWORK: Network = Network {
    btl: "ucx",
    library: "UCX",
    probe_timeout: &settings::PROBE_TIMEOUT,
    is_likely: |registry| pml_names_ucx(registry).unwrap_or_else(has_card),
    open: |opening| passing_on_thread_name(|| open(opening)),
};

/// Whether the setting `pml` asks for UCX or rules it out, if it names it.
pub fn pml_names_ucx(registry: &Registry) -> Option<bool> {
    let pml = registry.get(&settings::PML);
    let is_named = pml.split([',', '^']).any(|name| name.trim().eq_ignore_ascii_case("ucx"));
    is_named.then(|| !pml.trim_start().starts_with('^'))
}

/// Runs `open`, and gives the thread that UCX starts the name of this one, which UCX has replaced. That name tells the
/// deadlock detector that the thread is not the user's.
fn passing_on_thread_name<T>(open: impl FnOnce() -> T) -> T {
    let name_files = || -> HashSet<_> {
        fs::read_dir("/proc/self/task")
            .into_iter()
            .flatten()
            .flatten()
            .map(|thread| thread.path().join("comm"))
            .collect()
    };
    let (before, opened) = (name_files(), open());
    for file in
        name_files().difference(&before).filter(|file| fs::read(file).is_ok_and(|name| name == b"async\n"))
    {
        // If this fails, a deadlock is only suspected and not proved.
        let _ = rustix::thread::name().map(|name| fs::write(file, name.as_bytes()));
    }
    opened
}

fn open(opening: &Opening<'_>) -> Result<Option<Opened>> {
    let Opening { registry, directory, shards, .. } = *opening;
    let needs_card = !opening.is_required && pml_names_ucx(registry) != Some(true);
    let Some(context) = Context::open(opening, needs_card)?.map(Arc::new) else { return Ok(None) };
    if !context.has_card {
        // Each pair of ranks may have a socket each way.
        tutti_os::descriptors::make_room_for(2 * (shards * directory.job_size()) as u64);
    }
    let Description { provider, nics, protocol, reasons, .. } = context.describe();
    if opening.purpose == fabric::Purpose::Job {
        tutti_params::verbose!(
            Transport,
            "{provider} on {}: {protocol} ({})",
            nics.join(", "),
            reasons.join("; ")
        );
    }
    let open = |shard| Ucx::open(&context, directory, shard).map(|end| Box::new(end) as _);
    Ok(Some(Opened {
        provider: context.provider().into(),
        endpoints: (0..shards).map(open).collect::<Result<_>>()?,
    }))
}
