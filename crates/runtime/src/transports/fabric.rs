//! Agreeing on libfabric: either every rank of the job uses it, or none does.
//!
//! The first rank of each node probes in a child process, before the job's first fence. If rank 0 found a
//! provider, every rank opens it, and two more fences bring their outcomes to rank 0 and its verdict to them.

pub mod foresee;

use std::sync::Arc;
use std::time::Duration;

use tutti_os::doorbell::Bell;
use tutti_os::reactor::Reactor;
use tutti_params::Registry;
use tutti_pmi::Job;
use tutti_transport::ofi::{self, Ofi, Provider, Purpose, settings};
use tutti_transport::{Directory, Error, PeerId, Result};

const PROBED: &str = "ofi-probed";
const OPENED: &str = "ofi-opened";
const VERDICT: &str = "ofi-verdict";

/// The name of a provider, or none if there is no fabric, or why libfabric cannot be used.
type Outcome = Result<Option<String>>;

fn encode(outcome: &Outcome) -> Vec<u8> {
    match outcome {
        Ok(provider) => format!("+{}", provider.as_deref().unwrap_or_default()).into_bytes(),
        Err(why) => format!("-{why}").into_bytes(),
    }
}

fn decode(bytes: &[u8]) -> Outcome {
    let text = String::from_utf8_lossy(bytes.get(1..).unwrap_or_default()).into_owned();
    if bytes.starts_with(b"+") { Ok(Some(text).filter(|name| !name.is_empty())) } else { Err(Error(text)) }
}

/// A job's attempt to use libfabric.
pub struct Attempt {
    pub registry: Arc<Registry>,
    pub directory: Arc<Directory>,
    pub job: Arc<dyn Job>,
    /// Whether the job cannot do without it. Then any provider will do, and a failure is an error.
    pub is_required: bool,
}

impl Attempt {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.job.put(key, value).map_err(|cause| Error(cause.0))
    }

    fn get(&self, rank: u32, key: &str) -> Outcome {
        decode(&self.directory.address(PeerId(rank), key)?)
    }

    fn fence(&self) -> Result<()> {
        self.job.fence().map_err(|cause| Error(cause.0))
    }

    fn first_on_node(&self) -> u32 {
        (0..).find(|&rank| self.directory.is_nearby(PeerId(rank))).expect("this rank is on its node")
    }

    fn on_host(&self, why: Error) -> Error {
        Error(format!("libfabric cannot be used on {}: {why}", self.job.info().host))
    }

    /// Opens an endpoint for each of `shards` shards, and names their provider.
    fn open(&self, shards: usize, purpose: Purpose) -> Result<Option<(String, Vec<Ofi>)>> {
        let is_named = !self.registry.get(&settings::PROVIDER).is_empty();
        let Some(provider) = Provider::find(&self.registry, &self.directory, self.is_required, purpose)?
        else {
            return if self.is_required || is_named {
                Err(Provider::absence(&self.registry))
            } else {
                Ok(None)
            };
        };
        let ends = (0..shards).map(|shard| Ofi::open(&provider, &self.registry, &self.directory, shard));
        let ends = ends
            .collect::<Result<_>>()
            .map_err(|why| Error(format!("provider {}: {why}", provider.name())))?;
        Ok(Some((provider.name(), ends)))
    }

    /// The step before the job's first fence.
    pub fn probe(&self) -> Result<()> {
        if self.first_on_node() != self.directory.me().0 {
            return Ok(());
        }
        let is_configured =
            [&settings::LIBRARY, &settings::PROVIDER].iter().any(|it| !self.registry.get(it).is_empty());
        let outcome = if self.is_required || is_configured || ofi::has_card() {
            let limit = Duration::from_secs(self.registry.get(&settings::PROBE_TIMEOUT) as u64);
            let probe = || encode(&self.open(1, Purpose::Probe).map(|opened| opened.map(|(name, _)| name)));
            ofi::probe::in_child(limit, probe)
                .and_then(|answer| decode(&answer))
                .map_err(|why| self.on_host(why))
        } else {
            Ok(None)
        };
        self.put(PROBED, &encode(&outcome))
    }

    /// Opens and publishes this rank's endpoints, if the probe on its node found `provider` too.
    fn join(&self, provider: &str, shards: usize) -> Result<Vec<Ofi>> {
        let differs = || Error(format!("it lacks the provider {provider}, which rank 0 has"));
        self.get(self.first_on_node(), PROBED)?
            .filter(|found| found == provider)
            .ok_or_else(|| self.on_host(differs()))?;
        let opened = tutti_os::fork::sealing(|| {
            tutti_os::census::adopting_threads(|| self.open(shards, Purpose::Job))
        })
        .and_then(|opened| opened.filter(|(name, _)| name == provider).ok_or_else(differs));
        let publish = |(_, ends): (_, Vec<Ofi>)| {
            ends.iter()
                .try_for_each(|end| end.address().and_then(|(key, address)| self.put(&key, &address)))
                .map(|()| ends)
        };
        opened.and_then(publish).map_err(|why| self.on_host(why))
    }

    fn agree(&self, shards: usize) -> Result<Option<Vec<Ofi>>> {
        let Some(provider) = self.get(0, PROBED)? else { return Ok(None) };
        let ends = self.join(&provider, shards);
        self.put(OPENED, &encode(&ends.as_ref().map(|_| None).map_err(Clone::clone)))?;
        self.fence()?;
        if self.directory.me().0 == 0 {
            let verdict =
                (0..self.directory.job_size() as u32).try_fold(None, |_, rank| self.get(rank, OPENED));
            self.put(VERDICT, &encode(&verdict))?;
        }
        self.fence()?;
        self.get(0, VERDICT).and(ends).map(Some)
    }

    /// The steps after that fence. Gives the transport of each of `shards` shards, unless the job does without.
    pub fn conclude(&self, shards: usize, bell: &Bell, reactor: &Reactor) -> Result<Option<Vec<Ofi>>> {
        match self.agree(shards) {
            Ok(mut ends) => {
                ends.iter_mut().flatten().try_for_each(|end| end.watch(bell.clone(), reactor)).map(|()| ends)
            }
            Err(why) if self.is_required => Err(Error(format!("{why}. The setting btl asks for it"))),
            Err(why) => {
                if self.directory.me().0 == 0 {
                    self.job.notice(&format!(
                        "{why}. The job goes on over TCP; `--mca btl ^ofi` skips the attempt."
                    ));
                }
                Ok(None)
            }
        }
    }
}
