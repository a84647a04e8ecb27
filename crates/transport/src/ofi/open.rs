//! Opening a rank's endpoints, and saying what they are.

use std::collections::HashSet;
use std::sync::Arc;

use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_params::verbose;

use super::buffers::Buffers;
use super::endpoint::Endpoint;
use super::outbound::longest_gathered;
use super::packet::HEAD;
use super::peer::{self, Listing};
use super::provider::{Choice, has_card};
use super::registrations::{Registrations, hides_memory};
use super::remote::Operations;
use super::tuning::Tuning;
use super::{Fabric, Ofi, Watch, settings};
use crate::burst::Reminder;
use crate::fabric::{self, Network, Opened, Opening, Purpose};
use crate::fork_safety::kernel_copies_pinned_pages;
use crate::framing::PREFIX;
use crate::liveness::Liveness;
use crate::wakeup::Wakeup;
use crate::{Description, Error, Result};

/// libfabric.
pub static NETWORK: Network = Network {
    btl: "ofi",
    library: "libfabric",
    probe_timeout: &settings::PROBE_TIMEOUT,
    is_likely: |registry| {
        [&settings::LIBRARY, &settings::PROVIDER, &settings::NICS]
            .iter()
            .any(|it| !registry.get(it).is_empty())
            || has_card()
    },
    open,
};

fn open(opening: &Opening<'_>) -> Result<Option<Opened>> {
    let Some(choice) = Choice::make(opening)? else { return Ok(None) };
    let (tuning, provider) = (Tuning::new(&choice, opening.registry), choice.offers[0].title().to_owned());
    let open = |shard| Ofi::open(&choice, tuning, opening, shard).map(|end| Box::new(end) as _);
    let endpoints = (0..opening.shards).map(open).collect::<Result<_>>();
    Ok(Some(Opened {
        endpoints: endpoints.map_err(|why| Error(format!("provider {provider}: {why}")))?,
        provider,
    }))
}

impl Ofi {
    fn open(choice: &Choice, tuning: Tuning, opening: &Opening<'_>, shard: usize) -> Result<Self> {
        let (directory, mut reasons) = (opening.directory, choice.reasons.clone());
        // Some providers open a socket for each peer.
        tutti_os::descriptors::make_room_for(
            ((shard + 1) * choice.offers.len() * directory.job_size()) as u64,
        );
        let open = |offer| Endpoint::open(offer, directory.job_size(), tuning.may_wait);
        let (mut rails, mut nics) = (vec![open(&choice.offers[0])?], vec![choice.offers[0].nic.clone()]);
        for offer in choice.offers[1..].iter().filter(|_| tuning.may_register) {
            match open(offer) {
                Ok(rail) => (rails.push(rail), nics.push(offer.nic.clone())).0,
                Err(why) => (opening.notice)(&format!("libfabric does without {}: {why}", offer.nic)),
            }
        }
        if rails[0].longest_send < 256 {
            return Err(Error(format!(
                "its sends end at {} bytes, which is too short",
                rails[0].longest_send
            )));
        }
        let is_at_risk = opening.purpose == Purpose::Job && tuning.pins && tuning.may_register;
        let must_show = is_at_risk && kernel_copies_pinned_pages() && hides_memory(&rails[0]);
        reasons.extend(
            must_show.then(|| "the provider's MADV_DONTFORK is undone, since this kernel needs none".into()),
        );
        let atomics =
            [4, 8].map(|width| tuning.may_register && tuning.has_atomics && rails[0].has_atomics(width));
        let mut ofi = Self {
            peers: std::iter::repeat_with(|| None).take(directory.job_size()).collect(),
            fabric: Fabric {
                registrations: Registrations::new(&tuning, must_show, Arc::clone(&opening.notice)),
                // SAFETY: they come before the rails among the fields.
                buffers: unsafe { Buffers::new(&rails[0], &tuning) }?,
                rails,
                tuning,
                me: directory.me(),
            },
            operations: Operations::new(atomics),
            busy: Vec::new(),
            dead: HashSet::new(),
            directory: Arc::clone(directory),
            shard,
            token: peer::token(directory, directory.me()),
            watch: None,
            polls: 0,
            must_retry: false,
            is_leaving: false,
            tolerates_failures: opening.tolerates_failures,
            explains_copying: opening.registry.get(&settings::RMA) == "auto",
            is_verbs: choice.offers[0].core() == "verbs",
            description: Description::default(),
        };
        ofi.fabric.buffers.post_receives(&ofi.fabric.rails[0])?;
        ofi.description = ofi.describe_as(choice, nics, reasons);
        if shard == 0 && opening.purpose == Purpose::Job {
            let Description { provider, nics, protocol, reasons, .. } = &ofi.description;
            verbose!(Transport, "{provider} on {}: {protocol} ({})", nics.join(" and "), reasons.join("; "));
        }
        Ok(ofi)
    }

    fn describe_as(&self, choice: &Choice, nics: Vec<String>, mut reasons: Vec<String>) -> Description {
        let (Fabric { rails, buffers, tuning, registrations, .. }, offer) = (&self.fabric, &choice.offers[0]);
        // SAFETY: the function only returns a number.
        let version = unsafe { (offer.library.version)() };
        let long = match (tuning.may_register, self.operations.atomics) {
            (false, _) => {
                format!("rendezvous and one-sided operations in packets of {}", buffers.large_packet)
            }
            (true, [true, true]) => "rendezvous, puts, gets and atomics by RMA".into(),
            (true, _) => "rendezvous, puts and gets by RMA, atomics in packets".into(),
        };
        let memory = match (tuning.may_register, registrations.cache.is_on()) {
            (false, _) if self.explains_copying => {
                "a forked child would lose registered memory on this kernel"
            }
            (false, _) => "btl_ofi_rma is `never`",
            (true, true) => "Tutti caches registrations",
            (true, false) => "registrations are cached only if the provider does that",
        };
        let has_wait_object = rails[0].wait_object().is_some();
        let waking = if has_wait_object {
            "the provider's wait object wakes the rank"
        } else {
            "a timer wakes the rank"
        };
        reasons.extend([memory.into(), waking.into()]);
        let payloads = [rails[0].longest_inject, buffers.packet, buffers.large_packet]
            .map(|len| len.saturating_sub(HEAD + PREFIX));
        let mut switches: Vec<_> = payloads
            .into_iter()
            .chain([longest_gathered(tuning.packet), tuning.longest_split])
            .filter(|&len| len > 0)
            .collect();
        switches.sort_unstable();
        switches.dedup();
        Description {
            provider: format!("libfabric {}.{} with {}", version >> 16, version & 0xffff, offer.title()),
            nics,
            protocol: format!(
                "eager up to {} bytes in packets of {}; {long}",
                tuning.eager_limit, buffers.packet
            ),
            reasons,
            switches,
        }
    }
}

impl fabric::Endpoint for Ofi {
    fn address(&self) -> Result<(String, Vec<u8>)> {
        let names = self.fabric.rails.iter().map(Endpoint::name).collect::<Result<_>>()?;
        Ok((
            self.key(),
            tutti_codec::encode(&Listing { longest_packet: self.fabric.buffers.large_packet, names }),
        ))
    }

    fn watch(&mut self, bell: Bell, reactor: &Reactor, liveness: &Arc<Liveness>) -> Result<()> {
        let descriptors: Vec<_> = self.fabric.rails.iter().filter_map(Endpoint::wait_object).collect();
        let wakeup = Wakeup::start(&descriptors, bell.clone(), reactor)?;
        let reminder =
            Reminder::start(bell, reactor).map_err(|error| Error(format!("cannot make a timer: {error}")))?;
        self.watch = Some(Watch { monitor: liveness.monitor(&wakeup), wakeup, reminder });
        Ok(())
    }
}
